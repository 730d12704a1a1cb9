"""Whether a call, a branch or a loop fits the functions that it names. TensorFlow's importer does not look."""

from __future__ import annotations

from tfctl.findings import bad_file
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import count


def misfit(graph: GraphIndex, scope: Scope, name: str) -> str:
    """Why the node cannot call its functions; empty if it can."""
    node = scope.nodes[name]
    functions, first = graph.callees(node)
    given, taken = len(scope.data_inputs(name)) - first, len(scope.outputs(name))
    if node.op in traits.CALLING:
        listed = len(attribute(node, traits.CALLING[node.op].argument_types).list.type)
        if listed != given:
            return f"it lists {count(listed, 'type')} for {count(given, 'argument')}"
    for function in functions:
        body, signature = graph.body(function), graph.functions[function].signature
        is_condition = node.op in traits.LOOPS and function == attribute(node, "cond").func.name
        results = 1 if is_condition else taken
        if not len(signature.input_arg) == len(body.arguments) == given:
            return f"it passes {count(given, 'argument')} to {function}, which takes {len(signature.input_arg)}"
        if not len(signature.output_arg) == len(body.results()) == results:
            return f"it wants {count(results, 'result')} of {function}, which gives {len(signature.output_arg)}"
    return ""


def require_fit(graph: GraphIndex, scope: Scope, name: str) -> None:
    if reason := misfit(graph, scope, name):
        label = scope.label(name)
        raise bad_file("corrupt", f"the call {label} is damaged: {reason}", "Export the model again.", label)
