"""Keeping a session's set-up linear on the graphs for which TensorFlow's own would take quadratic time."""

from __future__ import annotations

from dataclasses import replace

from tfctl.execution.plan import Plan
from tfctl.graphs.analysis.calls import calls_in
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.inline import inline
from tfctl.runtime import protos

MANY_FUNCTIONS = 100
MANY_INPUTS = 2000


def _is_marked(message: protos.NodeDef | protos.FunctionDef, mark: str) -> bool:
    return mark in message.attr and message.attr[mark].b


def _must_stay(graph: GraphIndex, call: protos.NodeDef) -> bool:
    """Whether inlining could change a result. XLA rounds differently, and calls that stay share a random op's state."""
    functions = [graph.functions[name] for name in graph.functions_reached_from([call])]
    nodes = [call, *(node for function in functions for node in function.node_def)]
    marked: list[protos.NodeDef | protos.FunctionDef] = [*functions, *nodes]
    if any(_is_marked(each, "_XlaMustCompile") for each in marked):
        return True
    has_state = any(function.signature.is_stateful for function in functions)
    return has_state and any(_is_marked(each, "_noinline") for each in marked)


def with_few_functions(plan: Plan) -> Plan:
    """TensorFlow optimises each function on its own, with a copy of the library. Many are inlined first, on a copy."""
    graph = plan.editor.graph
    if len(graph.functions) < MANY_FUNCTIONS:
        return plan
    calls = {name for name in calls_in(graph, graph) if name in plan.needed}
    calls = {name for name in calls if not _must_stay(graph, graph.nodes[name])}
    if len(graph.functions_called_by(calls)) < MANY_FUNCTIONS:
        return plan
    editor = Editor.on_copy(graph)
    inline(editor, path=plan.model.label, only=calls, keeps_paired=True)
    return replace(plan, editor=editor)


def _is_wide(graph: GraphIndex, node: protos.NodeDef) -> bool:
    """A call does not count: it takes each of a model's variables, and TensorFlow inlines it before it optimises."""
    if len(node.input) <= MANY_INPUTS or node.input[MANY_INPUTS].startswith("^"):
        return False
    return node.op not in traits.CALLS and node.op not in graph.functions and node.op != "IdentityN"


def has_wide_node(plan: Plan) -> bool:
    graph = plan.editor.graph
    running = [node for name, node in graph.nodes.items() if name in plan.needed]
    if any(_is_wide(graph, node) for node in running):
        return True
    wide = {name for name, each in graph.functions.items() if any(_is_wide(graph, node) for node in each.node_def)}
    return bool(wide) and not wide.isdisjoint(graph.functions_reached_from(running))


def drop_quadratic_optimizers(config: protos.ConfigProto) -> None:
    """Each of these goes through all of a node's inputs for every one of them."""
    options = config.graph_options.rewrite_options
    options.arithmetic_optimization = options.OFF
    options.common_subgraph_elimination = options.OFF
    options.constant_folding = options.OFF
    options.dependency_optimization = options.OFF
    options.remapping = options.OFF
    options.memory_optimization = options.NO_MEM_OPT
