"""The names in an import request, turned into the graphs' own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tfctl.converting.settings import find_settings, parse_settings, refuse_unused_settings
from tfctl.findings import Finding, error, usage
from tfctl.graphs.analysis.checking.faults import convert_command
from tfctl.graphs.formats.model import Model, keys_by_tensor
from tfctl.graphs.names import Names, Side
from tfctl.graphs.passes.set_values import set_values
from tfctl.importing.options import ImportOptions
from tfctl.notation import Assignment, Value
from tfctl.process.context import Context
from tfctl.runtime.graph import CONTROL, Ref


@dataclass(frozen=True)
class Named:
    """Wrong names are left out, so that the import can still report on everything else."""

    #: With calls inlined, if an inner name needs that.
    model: Model
    base: Model | None
    input_map: dict[Ref, Ref | str]
    #: How each of its keys was typed.
    requested: dict[Ref, str]
    #: Those that a SavedModel keeps, if it keeps them all.
    signatures: list[str]
    #: Each as typed, and as found.
    tensors: list[tuple[str, Ref]]
    nodes: list[tuple[str, str]]
    init: list[str]
    base_init: list[str]
    wrong: list[Finding]


def _in_map(names: Names, typed: str, role: str, side: Side) -> Ref | Finding:
    """A name that fits nothing stays: it is a missing key, or it mends a dangling input."""
    index, ref = names.model.original.index, Ref.parse(typed)
    if ref.node not in index.nodes and index.readers_of(ref):
        return ref
    # A bare word that happens to end an inner name is far more often a key that is missing.
    may_be_inner = "/" in ref.node or "@" in ref.node
    return names.find(typed, role, side, inner=may_be_inner) or ref


def _input_map(
    names: Names, base_names: Names | None, request: ImportOptions
) -> tuple[dict[Ref, Ref | str], dict[Ref, str], list[Finding]]:
    """The mappings whose names are right, each of their keys as it was typed, and what is wrong with the others."""
    declared = {spec.name for spec in request.placeholders}
    input_map, requested, wrong = dict[Ref, Ref | str](), dict[Ref, str](), list[Finding]()
    for typed, typed_target, file in request.input_map:
        key = _in_map(names, typed, "input-map key", Side.INPUT)
        target: Ref | str | Finding = Ref.parse(typed_target) if file is None else file
        if base_names and isinstance(target, Ref) and target.node not in declared:
            target = _in_map(base_names, typed_target, "input-map target", Side.OUTPUT)
        if isinstance(key, Finding) or isinstance(target, Finding):
            wrong += [each for each in (key, target) if isinstance(each, Finding)]
        elif key in input_map:
            raise usage(f"--input-map: '{key}' is mapped twice", "", "--input-map")
        else:
            input_map[key], requested[key] = target, typed
    return input_map, requested, wrong


def _out_of_a_programs_reach(model: Model, typed: Iterable[tuple[str, Ref]]) -> list[Finding]:
    """TensorFlow's importer knows only top-level nodes."""
    findings = []
    for text, ref in typed:
        if model.is_inner(ref.node):
            message = f"'{text}' is inside a function of {model.label}, where a program's import cannot reach it"
            command = f"{convert_command(model.label)} --inline -o flat.pb"
            hint = [f"Write a flat graph, in which it is called {ref.node}:", command]
            findings.append(error("unknown-name", message, hint, text))
    return findings


def _used(names: Names, refs: list[Ref]) -> Model:
    """A search that found nothing leaves the graph as it came."""
    return names.model if any(names.model.is_inner(ref.node) for ref in refs) else names.model.original


def _settings(
    names: Names, base_names: Names | None, request: ImportOptions
) -> tuple[dict[Ref, Value], dict[Ref, Value]]:
    """Those of the graph, and those of the base, which also gets the names of --set that only it has."""

    def has(side: Names, setting: Assignment) -> bool:
        return side.find(setting.name, "input", Side.INPUT) is not None

    settings = request.own.settings
    of_base = [each for each in settings if base_names and not has(names, each) and has(base_names, each)]
    own = find_settings(names, [each for each in settings if each not in of_base])
    names.check()
    if base_names is None:
        return own, {}
    others = find_settings(base_names, [*of_base, *request.base.settings])
    base_names.check()
    return own, others


def _drop_idle_notes(model: Model, kept: list[Ref]) -> None:
    """A stale shape on a node that is not saved, such as a gradient from TensorFlow 1, must not stop the import."""
    index = model.index
    idle = index.nodes.keys() - index.needed_by([ref for ref in kept if index.has(ref)])
    if noted := [name for name in idle if "_output_shapes" in index.nodes[name].attr]:
        nodes = model.edit().index.nodes
        for name in noted:
            del nodes[name].attr["_output_shapes"]


def _prepare(
    model: Model, settings: dict[Ref, Value], kept: list[Ref], request: ImportOptions, context: Context
) -> None:
    """What is done to each side before the import. `kept` is what the request names in it."""
    saves_a_part = request.freezes or (request.prune and request.output is not None)
    if settings:
        values = parse_settings(model, settings, context)
        refuse_unused_settings(model, settings, kept if saves_a_part else ())
        set_values(model.edit(), settings=values, kept=kept)
    if saves_a_part:
        _drop_idle_notes(model, kept)


def find_names(model: Model, base: Model | None, request: ImportOptions, context: Context) -> Named:
    names = Names(model, model.signature(request.own.signature))
    base_names = Names(base, base.signature(request.base.signature)) if base else None
    input_map, requested, wrong = _input_map(names, base_names, request)

    def returned(text: str, ref: Ref, role: str) -> list[Ref]:
        typed = str(ref) if ref.index == CONTROL else text.strip()
        found = ref if ref in input_map and ref.index != CONTROL else names.find(typed, role, Side.OUTPUT)
        if isinstance(found, Ref) and (found in input_map or names.model.index.has(found)):
            return [found]
        wrong.append(found if isinstance(found, Finding) else names.explain(text, found, role, Side.OUTPUT))
        return []

    tensors = [
        (text, found)
        for text in request.return_tensors
        for found in returned(text, Ref.parse(text.strip()), "return tensor")
    ]
    nodes = [(text, ref) for text in request.return_nodes for ref in returned(text, Ref(text, CONTROL), "return node")]
    keeps_all = request.to_saved_model and not (
        base or request.return_tensors or request.return_nodes or request.own.signature
    )
    wants_defaults = (
        request.freezes and not request.return_tensors and (request.to_saved_model or not request.return_nodes)
    )
    if wants_defaults and not (keeps_all and model.signatures and model.signature() is None):
        tensors = [(key or str(ref).removesuffix(":0"), ref) for ref, key in names.default_outputs()]
    signatures = list(model.signatures) if keeps_all else []
    results = [ref for _, ref in tensors + nodes]
    results += [ref for name in signatures for ref in keys_by_tensor(model.signatures[name].outputs)]
    if request.output is None:
        wrong += _out_of_a_programs_reach(
            names.model, [*((text, ref) for ref, text in requested.items()), *tensors, *nodes]
        )
        if base_names:
            targets = [(str(target), target) for target in input_map.values() if isinstance(target, Ref)]
            wrong += _out_of_a_programs_reach(base_names.model, targets)
    init = [names.node(name, "init node") for name in request.own.init]
    base_init = [base_names.node(name, "init node") for name in request.base.init] if base_names else []
    settings, base_settings = _settings(names, base_names, request)
    if both := [ref for ref in settings if ref in input_map]:
        raise usage(f"{both[0]} is in both --input-map and --set", "Leave it out of one.", "--set")
    model = _used(names, [*input_map, *results, *settings, *(Ref(name, CONTROL) for name in init)])
    _prepare(model, settings, [*input_map, *results], request, context)
    if base_names:
        wanted = [target for target in input_map.values() if isinstance(target, Ref)]
        base = _used(base_names, [*wanted, *base_settings, *(Ref(name, CONTROL) for name in base_init)])
        _prepare(base, base_settings, wanted, request, context)
    node_names = [(text, ref.node) for text, ref in nodes]
    return Named(
        model=model,
        base=base,
        input_map=input_map,
        requested=requested,
        signatures=signatures,
        tensors=tensors,
        nodes=node_names,
        init=init,
        base_init=base_init,
        wrong=wrong,
    )
