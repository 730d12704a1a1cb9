"""A GraphDef arranged for questions: who feeds whom, with which dtype. It needs no successful import."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tfctl.runtime import protos, registry
from tfctl.runtime.graph import CONTROL, Ref

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
BACK_EDGES = frozenset({"NextIteration", "RefNextIteration"})


class Edge(NamedTuple):
    """`node` takes output `source_index` of some node as its input number `position`."""

    node: str
    position: int
    source_index: int


def attribute(node: protos.NodeDef, name: str, definition: protos.OpDef | None = None) -> protos.AttrValue:
    """A node's attribute, else its default, else an empty value. Plain indexing would add it to the node."""
    if name in node.attr:
        return node.attr[name]
    definition = definition or registry.op_def(node.op)
    return next(
        (a.default_value for a in (definition.attr if definition else ()) if a.name == name), protos.AttrValue()
    )


def text_attribute(node: protos.NodeDef, name: str) -> str:
    return attribute(node, name).s.decode(errors="backslashreplace")


def _argument_types(node: protos.NodeDef, argument: protos.OpDef.ArgDef, definition: protos.OpDef) -> list[int]:
    types: list[int]
    if argument.type_list_attr:
        types = list(attribute(node, argument.type_list_attr, definition).list.type)
    else:
        types = [attribute(node, argument.type_attr, definition).type if argument.type_attr else argument.type]
        if argument.number_attr:
            types *= min(attribute(node, argument.number_attr, definition).i, 2**20)
    return [dtype + 100 if dtype else 0 for dtype in types] if argument.is_ref else types


class Scope:
    """The nodes of the graph itself, or of one function body. A function's arguments count as absent nodes."""

    def __init__(
        self,
        node_list: Sequence[protos.NodeDef],
        functions: dict[str, protos.FunctionDef],
        function: protos.FunctionDef | None = None,
    ) -> None:
        self.node_list, self.functions, self.function = node_list, functions, function
        self.nodes: dict[str, protos.NodeDef] = {}
        for node in node_list:
            self.nodes.setdefault(node.name, node)
        self.ops = {name: node.op for name, node in self.nodes.items()}
        self.arguments = {argument.name: argument for argument in function.signature.input_arg} if function else {}
        self._output_types: dict[str, list[int] | None] = {}

    def label(self, name: str) -> str:
        """A node's name for messages; TensorFlow writes one inside a function as node@function."""
        return f"{name}@{self.function.signature.name}" if self.function else name

    def definition(self, op: str) -> protos.OpDef | None:
        return self.functions[op].signature if op in self.functions else registry.op_def(op)

    def resolve(self, text: str) -> Ref:
        """An input as written, as a Ref. In a function body, node:argument:n becomes an index over all outputs."""
        if not self.function or text.startswith("^"):
            return Ref.parse(text)
        name, _, rest = text.partition(":")
        argument_name, _, number = rest.partition(":")
        index = int(number) if number.isdecimal() and len(number) < 10 else 0
        definition = self.definition(self.ops[name]) if name in self.ops else None
        for argument in definition.output_arg if definition else ():
            if argument.name == argument_name or not definition:
                break
            index += len(_argument_types(self.nodes[name], argument, definition))
        return Ref(name, index)

    @cached_property
    def inputs(self) -> dict[str, list[Ref]]:
        resolve = self.resolve if self.function else Ref.parse
        return {name: list(map(resolve, node.input)) for name, node in self.nodes.items()}

    @cached_property
    def consumers(self) -> dict[str, list[Edge]]:
        edges: dict[str, list[Edge]] = defaultdict(list)
        for name, refs in self.inputs.items():
            for position, (source, index) in enumerate(refs):
                edges[source].append(Edge(name, position, index))
        return dict(edges)

    def readers_of(self, ref: Ref) -> list[Edge]:
        return [edge for edge in self.consumers.get(ref.node, ()) if edge.source_index == ref.index]

    def data_inputs(self, name: str) -> list[Ref]:
        return [ref for ref in self.inputs[name] if ref.index != CONTROL]

    @cached_property
    def by_op(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, op in self.ops.items():
            names[op].append(name)
        return dict(names)

    def with_op(self, ops: Container[str]) -> list[str]:
        return [name for name, op in self.ops.items() if op in ops] if any(op in ops for op in self.by_op) else []

    def output_types(self, name: str) -> list[int] | None:
        """DataType values, with 0 where one is unknown. None if the node or its op is unknown."""
        if name not in self._output_types:
            types: list[int] | None = [self.arguments[name].type] if name in self.arguments else None
            if name in self.ops and (definition := self.definition(self.ops[name])):
                types = [t for arg in definition.output_arg for t in _argument_types(self.nodes[name], arg, definition)]
            self._output_types[name] = types
        return self._output_types[name]

    def input_types(self, name: str) -> list[int] | None:
        definition = self.definition(self.ops[name])
        if definition is None:
            return None
        return [t for argument in definition.input_arg for t in _argument_types(self.nodes[name], argument, definition)]

    def input_type(self, name: str, position: int) -> int:
        """The DataType that a node wants for one input; 0 if that is unknown."""
        types = self.input_types(name) or []
        return types[position] if position < len(types) else 0

    def type_of(self, ref: Ref) -> int:
        types = self.output_types(ref.node) or []
        return types[ref.index] if 0 <= ref.index < len(types) else 0

    def has(self, ref: Ref) -> bool:
        if ref.node not in self.nodes and ref.node not in self.arguments:
            return False
        types = self.output_types(ref.node)
        return types is None or ref.index < len(types)

    def is_in_order(self) -> bool:
        """Whether every node comes after its inputs, which rules out a cycle. Far quicker than sorting."""
        seen: set[str] = set()
        for name, node in self.nodes.items():
            for text in node.input:
                if text not in seen and text.lstrip("^").partition(":")[0] not in seen:
                    return False
            seen.add(name)
        return True

    def sorted_without(self, cut: Container[Ref] = ()) -> list[str]:
        """Producers before consumers, ignoring loops' back edges and `cut`. Nodes on or behind a cycle are left out."""
        ops, done, order = self.ops, set[str](), []
        waiting: dict[str, list[str]] = {}
        for first in self.nodes:  # most files are already in order, and then this is one pass
            stack = [first]
            while stack:
                name = stack.pop()
                for ref in self.inputs[name]:
                    if ref.node not in done and ref.node in ops and ops[ref.node] not in BACK_EDGES and ref not in cut:
                        waiting.setdefault(ref.node, []).append(name)
                        break
                else:
                    done.add(name)
                    order.append(name)
                    if name in waiting:
                        stack += reversed(waiting.pop(name))
        return order

    @cached_property
    def order(self) -> list[str]:
        return self.sorted_without()

    def ancestors(self, roots: Iterable[str], cut: Container[Ref] = ()) -> set[str]:
        """The roots and every node that they need, not looking behind the tensors in `cut`."""
        seen = {root for root in roots if root in self.nodes}
        stack = list(seen)
        while stack:
            for ref in self.inputs[stack.pop()]:
                if ref.node not in seen and ref.node in self.nodes and ref not in cut:
                    seen.add(ref.node)
                    stack.append(ref.node)
        return seen

    def descendants(self, roots: Iterable[str], stop: Container[str] = ()) -> set[str]:
        """The roots and every node that takes data from them, short of the nodes in `stop`."""
        seen = set(roots)
        stack = list(seen)
        while stack:
            for edge in self.consumers.get(stack.pop(), ()):
                if edge.source_index != CONTROL and edge.node not in seen and edge.node not in stop:
                    seen.add(edge.node)
                    stack.append(edge.node)
        return seen


def mentioned_functions(node: protos.NodeDef) -> Iterator[str]:
    """Every name by which a node could call a function: its op, and its function-valued attributes."""
    yield node.op
    values = list(node.attr.values())
    while values:
        value = values.pop()
        kind = value.WhichOneof("value")
        for function in [value.func] if kind == "func" else value.list.func if kind == "list" else ():
            yield function.name
            values += function.attr.values()


class GraphIndex(Scope):
    """Built once per GraphDef. After changing the nodes, build another."""

    def __init__(self, graph_def: protos.GraphDef) -> None:
        super().__init__(graph_def.node, {function.signature.name: function for function in graph_def.library.function})
        self.graph_def = graph_def

    @cached_property
    def bodies(self) -> dict[str, Scope]:
        return {name: Scope(function.node_def, self.functions, function) for name, function in self.functions.items()}

    @property
    def scopes(self) -> list[Scope]:
        return [self, *self.bodies.values()]

    def functions_called_by(self, names: Iterable[str]) -> set[str]:
        called: set[str] = set()
        nodes = [self.nodes[name] for name in names] if self.functions else []
        while nodes:
            for name in mentioned_functions(nodes.pop()):
                if name in self.functions and name not in called:
                    called.add(name)
                    nodes += self.functions[name].node_def
        return called

    def scopes_run_by(self, names: set[str]) -> list[tuple[Scope, Container[str]]]:
        """The graph with these nodes, then the body of each function that they call with all of its own."""
        bodies = (self.bodies[function] for function in self.functions_called_by(names))
        return [(self, names), *((body, body.nodes) for body in bodies)]

    def clear_devices(self) -> None:
        for scope in self.scopes:
            for node in scope.node_list:
                node.ClearField("device")

    def ops_needed_by(self, names: Iterable[str]) -> set[str]:
        """The ops of these nodes, and of every function that they call."""
        names = list(names)
        inside = (op for function in self.functions_called_by(names) for op in self.bodies[function].by_op)
        return {*(self.ops[name] for name in names), *inside}
