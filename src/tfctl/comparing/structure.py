"""How the nodes and functions of two graphs differ, with their calls inlined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from tfctl.comparing.exported import ExportView, saver_nodes, stem
from tfctl.comparing.functions import FunctionPairing, call_sites
from tfctl.comparing.matching import match
from tfctl.findings import Finding, TfctlError, note
from tfctl.graphs.analysis.calls import callee, calls_in
from tfctl.graphs.analysis.differences import NO_DIFFERENCES, Differences, Gap, View, compare_nodes
from tfctl.graphs.formats.model import DEFAULT_SIGNATURE, Model
from tfctl.graphs.passes.inline import inlined
from tfctl.runtime.graph import Ref


@dataclass(frozen=True)
class Structure:
    nodes: Differences
    functions: Differences
    #: The functions of the first graph whose nodes were compared where they are called.
    expanded: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def _signature_calls(model: Model) -> dict[str, str]:
    """The calls that compute signatures, and the signature of each. The default comes first."""
    calls, found = set(calls_in(model.index, model.index)), dict[str, str]()
    for name in sorted(model.signatures, key=lambda name: name != DEFAULT_SIGNATURE):
        for spec in model.signatures[name].outputs.values():
            if (node := Ref.parse(spec.name).node) in calls:
                found.setdefault(node, name)
    return found


def _call_labels(models: Sequence[Model], savers: Sequence[set[str]]) -> list[dict[str, str]]:
    """A TF2 SavedModel numbers its calls, so one more signature renames the rest. They pair by what they are for."""
    if not all(model.meta and model.meta.HasField("object_graph_def") for model in models):
        return [{}, {}]
    graphs, signatures = [model.index for model in models], list(map(_signature_calls, models))
    first, second = (
        [name for name in calls_in(graph, graph) if name not in hidden]
        for graph, hidden in zip(graphs, savers, strict=True)
    )
    likenesses = [
        lambda side, name: signatures[side].get(name),
        lambda side, name: stem(callee(graphs[side], graphs[side].nodes[name]) or ""),
        lambda side, name: name,
    ]
    partners = {other: name for name, other in match(first, second, likenesses).items()}
    return [{}, {name: partners.get(name, f"new {name}") for name in second if partners.get(name) != name}]


def _view(model: Model, calls: Mapping[str, str], hidden: set[str]) -> ExportView:
    """An inner node's label starts with that of its call."""
    labels = {}
    for name in model.index.nodes:
        call, slash, path = name.partition("/")
        if call in calls:
            labels[name] = calls[call] + slash + path
    return ExportView(model, model.index, labels, hidden)


def _repeats(model: Model, reports: Mapping[str, Sequence[str]]) -> set[str]:
    """Among the nodes with these differences, those of which an earlier signature says the same."""
    calls = list(_signature_calls(model.original))
    by_call: dict[str, list[str]] = defaultdict(list)
    for name in filter(model.is_inner, reports):
        by_call[name.partition("/")[0]].append(name)
    said, repeats = set[Hashable](), set()
    for call in calls:
        new = set[Hashable]()
        for name in by_call[call]:
            texts = tuple(text.replace(call + "/", "") for text in reports[name])
            # Each signature has inputs of its own, so one node of one function reads other tensors in each.
            kinds = tuple(text.partition(":")[0] for text in texts)
            marks = {(model.origin(name), kinds), (name.removeprefix(call), model.index.ops[name], texts)}
            if marks & said:
                repeats.add(name)
            new |= marks
        said |= new
    return repeats


def _once_each(nodes: Differences, a: Model, b: Model) -> Differences:
    added, removed = _repeats(b, dict.fromkeys(nodes.added, ())), _repeats(a, dict.fromkeys(nodes.removed, ()))
    changed = _repeats(a, {change.name: change.differences for change in nodes.changed})
    return Differences(
        added=[name for name in nodes.added if name not in added],
        removed=[name for name in nodes.removed if name not in removed],
        changed=[change for change in nodes.changed if change.name not in changed],
    )


def compare_structure(a: Model, b: Model) -> Structure:
    if not a.index.functions and not b.index.functions:
        return Structure(nodes=compare_nodes(View(a.index), View(b.index)), functions=NO_DIFFERENCES)
    models = [a, b]
    savers = [saver_nodes(model.index) for model in models]
    calls = _call_labels(models, savers)
    written = list(map(_view, models, calls, savers))
    called = [pair for _, _, pair in call_sites(*written)]
    try:
        flat = [inlined(model, model.index.nodes.keys() - hidden) for model, hidden in zip(models, savers, strict=True)]
    except TfctlError as refusal:
        reason = refusal.findings[0]
        unexpanded = note(reason.code, f"{reason.message}, so no call is inlined", "", reason.where)
        functions = FunctionPairing(a, b, called).differences()
        return Structure(nodes=compare_nodes(written[0], written[1]), functions=functions, findings=[unexpanded])

    first, second = map(_view, flat, calls, savers)
    sites = list(call_sites(first, second))
    pairing = FunctionPairing(a, b, called + [pair for _, _, pair in sites])
    affected, inside = pairing.affected(), defaultdict(list)
    for name, place, pair in sites:
        if pair in affected:
            inside[name].append(Gap(f"{place}: the function {pair[0]} differs"))
    inner = filter(flat[0].is_inner, flat[0].index.nodes)
    return Structure(
        nodes=_once_each(compare_nodes(first, second, inside), flat[0], flat[1]),
        functions=pairing.differences(),
        expanded=sorted({flat[0].origin(name).function for name in inner}),
    )
