"""Dropping writes to variables that no output's value depends on, such as the seed of an unused dropout mask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tfctl.graphs.analysis.dataflow import ops_with_effect, value_sources
from tfctl.graphs.analysis.resources import variable_uses
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import text_attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.passes.change import Change
from tfctl.runtime.graph import Ref


def _unread_variables(graph: GraphIndex, outputs: Sequence[Ref], needed: set[str]) -> set[str]:
    # A value may also reach an output through a table, a queue or a file.
    carriers = ops_with_effect(graph, needed) - traits.VARIABLE_WRITES - traits.CHECKS
    read = value_sources(graph, outputs, also=graph.run_by(needed, carriers))[graph]
    # Nodes with one shared name are one variable.
    shared = {
        name: text_attribute(graph.nodes[name], "shared_name") or name for name in graph.with_op(traits.VARIABLES)
    }
    read_names = {shared[name] for name in shared if name in read}
    return {name for name in shared if shared[name] not in read_names}


def drop_unread_writes(editor: Editor, *, outputs: Sequence[Ref]) -> list[Change]:
    """A write that only a later run would read, as in a stateful RNN, is still read, and stays."""
    graph = editor.graph
    needed = graph.needed_by(outputs)
    writes = graph.run_by(needed, traits.VARIABLE_WRITES)
    if not writes:
        return []
    unread = _unread_variables(graph, outputs, needed)
    written: dict[tuple[Scope, str], list[str]] = defaultdict(list)
    for variable, uses in variable_uses(graph).items():
        for use in uses:
            written[use.scope, use.node].append(variable)
    changes = []
    for scope, name in writes:
        variables = written[scope, name]
        is_used = scope.data_users(name) or any(ref.node == name for ref in scope.results())
        if variables and unread.issuperset(variables) and not is_used and all(ref.node != name for ref in outputs):
            text = f"dropped this write to {variables[0]}, which no output reads"
            changes.append(Change("variable-write", scope.label(name), text))
            editor.of(scope).replace(name, "NoOp", scope.control_inputs(name))
    return changes
