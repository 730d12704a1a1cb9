"""Importing a graph, and finding every reason when TensorFlow, which stops at the first, refuses it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tfctl.findings import Exit, Finding, TfctlError, as_warnings, error
from tfctl.graphs.analysis.calls import check_expansion
from tfctl.graphs.analysis.checking import checks
from tfctl.graphs.analysis.checking.faults import MOST_FINDINGS, Check, Fault, Subject, group
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import flag
from tfctl.runtime import protos
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph, ImporterOptions, ImportResults

_SEARCH_SECONDS = 1.5
_LARGE_NODES = 1000
_PROBE = "tfctl_probe"


@dataclass(frozen=True)
class Attempt:
    #: The destination with the graph in it. After a failure, with the part of the graph that does import.
    graph: Graph
    results: ImportResults | None
    findings: list[Finding]
    tensorflow_message: str = ""


def _faults(subject: Subject, scopes: Iterable[Scope], which: Sequence[Check]) -> list[Fault]:
    return [fault for scope in scopes for check in which for fault in check(subject, scope)]


def _rejection(subject: Subject, problem: TensorFlowError, node: str) -> Finding:
    text = problem.summary.replace(_PROBE + "/", "")
    if re.search(r"[Dd]imension|[Ss]hape|\brank\b", text.partition("NodeDef")[0]):
        hint = f"Compare its inputs' shapes: {subject.command('inspect')} {flag('--node', node)}" if node else ""
        if "_output_shapes attribute" in text and not subject.mapped:
            hint = f"The file records a shape that this TensorFlow infers otherwise. {subject.fix}"
        text = re.sub(r" = \w+\[.*?\]\(.*?\)'", "'", text)
        return error("shape-mismatch", text.rstrip("."), hint, node)
    what = f"node {node}" if node else "the graph"
    return error("import-rejected", f"TensorFlow rejects {what}: {text}", "", node)


def _blamed_node(problem: TensorFlowError, index: GraphIndex) -> str:
    names = re.findall(r"[Nn]ode '?([^\s'}]+)", problem.text.replace(_PROBE + "/", ""))
    return next((name for name in names if name in index.nodes), "")


def _search(
    subject: Subject, broken: set[str], options: ImporterOptions, destination: Callable[[], Graph]
) -> tuple[Graph, list[Finding]]:
    """Import without the broken nodes, again and again, to hear of each error that only TensorFlow can see."""
    probe = ImporterOptions(prefix=_PROBE, input_map=options.input_map) if options != ImporterOptions() else options
    index, findings = subject.index, list[Finding]()
    deadline = time.monotonic() + _SEARCH_SECONDS
    while True:
        part = Editor.on_copy(index, index.nodes.keys() - index.descendants(broken)).graph_def
        part.versions.CopyFrom(protos.VersionDef(producer=max(0, part.versions.producer)))
        graph = destination()
        try:
            graph.import_graph_def(part.SerializeToString(), probe)
            return graph, findings
        except TensorFlowError as problem:
            node = _blamed_node(problem, index)
            if not node or node in broken:
                return graph, findings
            findings.append(_rejection(subject, problem, node))
            if len(findings) >= MOST_FINDINGS or (len(findings) > 2 and time.monotonic() > deadline):
                return graph, findings
            broken.add(node)


def _start_import(graph: Graph, data: bytes, options: ImporterOptions, large: bool) -> Callable[[], ImportResults]:
    """A function that gives the results. A large graph is imported meanwhile, so that the checks cost no time."""
    if not large:
        return partial(graph.import_graph_def, data, options)
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1).submit(graph.import_graph_def, data, options).result


def _explain_refusal(
    subject: Subject,
    problem: TensorFlowError | None,
    options: ImporterOptions,
    destination: Callable[[], Graph],
    blamed: list[str] | None,
) -> Attempt:
    index, every_check = subject.index, checks.REJECTIONS + checks.WARNINGS
    in_graph = _faults(subject, [index], every_check)
    in_bodies = _faults(subject, index.bodies.values(), every_check)
    errors = [fault for fault in in_graph if fault.severity == "error"]
    # A copy of the graph has neither of these two faults, so their nodes can stay in it.
    broken = {fault.node for fault in errors if fault.code not in ("stale-colocation", "duplicate-name")}
    graph, unseen = _search(subject, broken.union(blamed or ()), options, destination)
    findings = group(in_graph + in_bodies) + unseen
    is_explained = errors or unseen or any(fault.code == "import-rejected" for fault in in_bodies)
    if problem and not is_explained and blamed is None:
        findings.append(_rejection(subject, problem, _blamed_node(problem, index)))
    return Attempt(graph=graph, results=None, findings=findings, tensorflow_message=problem.summary if problem else "")


def _hazards(subject: Subject) -> list[Finding]:
    index = subject.index
    index.consumers  # noqa: B018 - every caller needs this next, and now it is built while TensorFlow imports
    faults = _faults(subject, index.scopes, checks.WARNINGS)
    faults += _faults(subject, index.bodies.values(), checks.REJECTIONS)
    return as_warnings(group(faults))


def attempt_import(
    subject: Subject,
    data: bytes,
    options: ImporterOptions | None = None,
    destination: Callable[[], Graph] = Graph,
    explained: Callable[[], list[str] | None] = lambda: None,
    warn: bool = True,
) -> Attempt:
    """TensorFlow judges; the checks explain. If the caller knows why it fails, `explained` gives the nodes to blame."""
    index, options = subject.index, options or ImporterOptions()
    check_expansion(index, index.node_list, subject.path)
    large = len(index.nodes) >= _LARGE_NODES
    # TensorFlow describes a cycle recursively, and a long one overflows its stack.
    has_long_cycle = large and not index.is_in_order() and any(checks.cycles(subject, index))
    if has_long_cycle or _faults(subject, [index], checks.ABORTS):
        return _explain_refusal(subject, None, options, destination, explained())
    graph = destination()
    results = _start_import(graph, data, options, large)
    findings = _hazards(subject) if warn else []
    try:
        return Attempt(graph=graph, results=results(), findings=findings)
    except TensorFlowError as problem:
        return _explain_refusal(subject, problem, options, destination, explained())


def import_or_explain(
    subject: Subject,
    what: str,
    options: ImporterOptions | None = None,
    data: bytes | None = None,
    destination: Callable[[], Graph] = Graph,
) -> tuple[Graph, ImportResults]:
    """The imported graph, or exit 1 with every reason. Each message starts with `what`."""
    data = data or subject.index.graph_def.SerializeToString()
    attempt = attempt_import(subject, data, options, destination, warn=False)
    if attempt.results is None:
        errors = [finding for finding in attempt.findings if finding.severity == "error"]
        raise TfctlError(Exit.NO, *(replace(finding, message=f"{what}: {finding.message}") for finding in errors))
    return attempt.graph, attempt.results
