"""Making a graph run its nodes in one fixed order. Otherwise the order varies, and the peak memory with it."""

from __future__ import annotations

from collections.abc import Container
from itertools import pairwise

from tfctl.findings import Finding, warning
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import listing
from tfctl.runtime import protos

_DATAFLOW_CONTROL = frozenset({"Switch", "RefSwitch", "Merge", "RefMerge", "Enter", "RefEnter"})
_FUNCTIONAL_CONTROL = frozenset({"While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase"})


def _chain(scope: Scope, chosen: Container[str]) -> None:
    names = [name for name in scope.order if name in chosen and scope.inputs[name]]
    for before, name in pairwise(names):
        if all(ref.node != before for ref in scope.inputs[name]):
            scope.nodes[name].input.append("^" + before)


def fix_order(graph_def: protos.GraphDef, nodes: set[str]) -> list[Finding]:
    """Chain `nodes`, and the bodies of the functions that they call, by control edges."""
    index = GraphIndex(graph_def)
    nodes = nodes & index.nodes.keys()
    # A control edge out of a branch that is not taken would stop the node at its other end from running at all.
    branching = index.descendants(index.with_op(_DATAFLOW_CONTROL))
    while more := {
        name
        for name, refs in index.inputs.items()
        if name not in branching and any(ref.node in branching for ref in refs)
    }:
        branching |= index.descendants(more)
    _chain(index, nodes - branching)
    for name in index.functions_called_by(nodes):
        if not (body := index.bodies[name]).with_op(_DATAFLOW_CONTROL):
            # Only what runs anyway: a control edge would otherwise bring dead nodes to life.
            results = [*index.functions[name].ret.values(), *index.functions[name].control_ret.values()]
            _chain(body, body.ancestors(body.resolve(result).node for result in results))
    if flow := sorted(index.ops_needed_by(nodes) & (_DATAFLOW_CONTROL | _FUNCTIONAL_CONTROL)):
        message = f"control flow ({listing(flow)}) keeps part of this graph from running in one fixed order"
        return [
            warning(
                "unordered", message, "Its memory use can differ from run to run, so leave some room above a limit."
            )
        ]
    return []
