"""Calls: whether they fit their functions, and how large they get when expanded. TensorFlow checks neither."""

from __future__ import annotations

from collections.abc import Iterable

from tfctl.findings import TfctlError, bad_file
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import count
from tfctl.runtime import protos

#: How many nodes the calls of one graph may add up to.
MOST_EXPANDED_NODES = 1_000_000
MOST_NESTED_CALLS = 200


def callee(graph: GraphIndex, node: protos.NodeDef) -> str | None:
    """The function that a plain call runs. A loop or a branch has none."""
    if node.op in graph.functions:
        return node.op
    name = attribute(node, "f").func.name if node.op in traits.CALLS else None
    return name if name in graph.functions else None


def calls_in(graph: GraphIndex, scope: Scope) -> list[str]:
    candidates = scope.with_op({*traits.CALLS, *(op for op in scope.by_op if op in graph.functions)})
    return [name for name in candidates if callee(graph, scope.nodes[name])]


def takes_lists(function: protos.FunctionDef) -> bool:
    """Whether one argument or result stands for several tensors. TensorFlow's Python API writes no such function."""
    arguments = [*function.signature.input_arg, *function.signature.output_arg]
    return any(argument.number_attr or argument.type_list_attr for argument in arguments)


class _Expansion:
    """Counts nodes as if each call were replaced by its function's body."""

    def __init__(self, graph: GraphIndex, path: str, through_control_flow: bool) -> None:
        self._graph, self._path, self._through_control_flow = graph, path, through_control_flow
        self._sizes: dict[str, int] = {}
        self._depths: dict[str, int] = {}
        #: The functions being counted, each with whether a plain call led to it.
        self._open: dict[str, bool] = {}

    def _refuse(self, what: str, where: str) -> TfctlError:
        hint = "TensorFlow would not come to an end with it. Export the model again without that."
        return bad_file("too-large", f"{self._path}: {what}", hint, where)

    def _size(self, function: str, is_plain_call: bool) -> int:
        if function in self._open:
            loop = list(self._open.values())[list(self._open).index(function) + 1 :]
            if is_plain_call and all(loop):
                raise self._refuse(f"the function {function} calls itself without a condition", function)
            return 0
        if len(self._open) + self._depths.get(function, 1) > MOST_NESTED_CALLS:
            raise self._refuse(f"its calls are nested more than {MOST_NESTED_CALLS} deep", function)
        if function not in self._sizes:
            self._open[function], self._depths[function] = is_plain_call, 1
            nodes = self._graph.functions[function].node_def
            self._sizes[function] = len(nodes) + self.added_by(nodes)
            del self._open[function]
        if caller := next(reversed(self._open), None):
            self._depths[caller] = max(self._depths[caller], self._depths[function] + 1)
        return self._sizes[function]

    def added_by(self, nodes: Iterable[protos.NodeDef]) -> int:
        total = 0
        for node in nodes:
            if function := callee(self._graph, node):
                total += self._size(function, is_plain_call=True)
            elif self._through_control_flow:
                for function in self._graph.callees(node)[0]:
                    total += self._size(function, is_plain_call=False)
            if total > MOST_EXPANDED_NODES:
                raise self._refuse(f"its calls expand to more than {MOST_EXPANDED_NODES:,} nodes", node.name)
        return total


def check_expansion(graph: GraphIndex, nodes: Iterable[protos.NodeDef], path: str, *, to_run: bool = False) -> None:
    """TensorFlow's importer goes into every plain call, and a session into loops and branches too."""
    if graph.functions:
        _Expansion(graph, path, through_control_flow=to_run).added_by(nodes)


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
        if takes_lists(graph.functions[function]):
            continue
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
