"""Importing a graph, and finding every reason when TensorFlow, which stops at the first, refuses it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from tfctl.findings import Exit, Finding, TfctlError, as_warnings, error
from tfctl.graphs.analysis import checks
from tfctl.graphs.analysis.checks import Check, Fault, Subject
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.passes.cut import subgraph
from tfctl.notation import flag
from tfctl.runtime import protos
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph, ImportOptions, ImportResults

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


def _faults(subject: Subject, scopes: Iterable[Scope], which: Iterable[Check]) -> list[tuple[Fault, str]]:
    pairs = [(check, scope) for scope in scopes for check in which]
    return [
        (fault, scope.label(fault.node) if fault.node else "")
        for check, scope in pairs
        for fault in check(subject, scope)
    ]


def _rejection(subject: Subject, problem: TensorFlowError, node: str) -> Finding:
    text = problem.summary.replace(_PROBE + "/", "")
    if re.search(r"[Dd]imension|[Ss]hape|\brank\b", text.partition("NodeDef")[0]):
        hint = f"Compare its inputs' shapes: {subject.command('inspect')} {flag('--node', node or 'NAME')}"
        text = re.sub(r" = \w+\[.*?\]\(.*?\)'", "'", text)
        return error("shape-mismatch", text.rstrip("."), hint, node)
    return error("import-rejected", f"TensorFlow rejects {f'node {node}' if node else 'the graph'}: {text}", "", node)


def _blamed_node(problem: TensorFlowError, index: GraphIndex) -> str:
    names = re.findall(r"[Nn]ode '?([^\s'}]+)", problem.text.replace(_PROBE + "/", ""))
    return next((name for name in names if name in index.nodes), "")


def _search(
    subject: Subject, broken: set[str], options: ImportOptions, destination: Callable[[], Graph]
) -> tuple[Graph, list[Finding]]:
    """Import without the broken nodes, again and again, to hear of each error that only TensorFlow can see."""
    probe = ImportOptions(prefix=_PROBE, input_map=options.input_map) if options != ImportOptions() else options
    index, findings = subject.index, list[Finding]()
    deadline = time.monotonic() + _SEARCH_SECONDS
    while True:
        part = subgraph(index, index.nodes.keys() - index.descendants(broken))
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
            if len(findings) >= 50 or (len(findings) > 2 and time.monotonic() > deadline):
                return graph, findings
            broken.add(node)


def _start_import(graph: Graph, data: bytes, options: ImportOptions, large: bool) -> Callable[[], ImportResults]:
    """A function that gives the results. A large graph is imported meanwhile, so that the checks cost no time."""
    if not large:
        return partial(graph.import_graph_def, data, options)
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1).submit(graph.import_graph_def, data, options).result


def attempt_import(
    subject: Subject,
    data: bytes,
    options: ImportOptions | None = None,
    destination: Callable[[], Graph] = Graph,
    explained: Callable[[], list[str] | None] = lambda: None,
    warn: bool = True,
) -> Attempt:
    """TensorFlow judges; the checks explain. If the caller knows why it fails, `explained` gives the nodes to blame."""
    index, options = subject.index, options or ImportOptions()
    large, problem = len(index.nodes) >= _LARGE_NODES, None
    # TensorFlow describes a cycle recursively, and a long one overflows its stack.
    if not large or index.is_in_order() or not next(checks.cycles(subject, index), None):
        graph = destination()
        results = _start_import(graph, data, options, large)
        faults = []
        if warn:
            index.consumers  # noqa: B018 - every caller that wants warnings needs this next
            faults = _faults(subject, index.scopes, checks.WARNINGS) + _faults(
                subject, index.bodies.values(), checks.REJECTIONS
            )
        try:
            return Attempt(graph, results(), as_warnings(checks.group(faults)))
        except TensorFlowError as failure:
            problem = failure
    blamed = explained()
    in_graph = _faults(subject, [index], checks.REJECTIONS + checks.WARNINGS)
    in_bodies = _faults(subject, index.bodies.values(), checks.REJECTIONS + checks.WARNINGS)
    errors = [fault for fault, _ in in_graph if fault.severity == "error"]
    broken = {fault.node for fault in errors if fault.code not in ("stale-colocation", "duplicate-name")} | set(
        blamed or ()
    )
    graph, unseen = _search(subject, broken, options, destination)
    findings = checks.group(in_graph + in_bodies) + unseen
    if problem and not errors and not unseen and blamed is None:
        findings.append(_rejection(subject, problem, _blamed_node(problem, index)))
    return Attempt(graph, None, findings, problem.summary if problem else "")


def import_or_explain(
    graph_def: protos.GraphDef, what: str, options: ImportOptions | None = None, data: bytes | None = None
) -> Graph:
    """The imported graph, or exit 1 with every reason."""
    attempt = attempt_import(Subject(GraphIndex(graph_def)), data or graph_def.SerializeToString(), options, warn=False)
    if attempt.results is None:
        findings = [replace(finding, message=f"{what}: {finding.message}") for finding in attempt.findings]
        raise TfctlError(Exit.NO, *(finding for finding in findings if finding.severity == "error"))
    return attempt.graph
