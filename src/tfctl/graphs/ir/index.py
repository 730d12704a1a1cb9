"""A GraphDef arranged for questions: who feeds whom, with which dtype. It needs no successful import."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, MutableSequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, function_values, mentioned_functions, passed_functions
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import dtypes, protos, registry
from tfctl.runtime.graph import CONTROL, Ref

_LONGEST_LIST = 2**31 - 1


class Edge(NamedTuple):
    """`node` takes output `source_index` of some node as its input number `position`."""

    node: str
    position: int
    source_index: int


def argument_types(node: protos.NodeDef, argument: protos.OpDef.ArgDef, definition: protos.OpDef) -> list[int]:
    """The DataType of each tensor in one of an op's named inputs or outputs; 0 where it is unknown."""
    types: list[int]
    if argument.type_list_attr:
        types = list(attribute(node, argument.type_list_attr, definition).list.type)
    elif argument.type_attr:
        types = [attribute(node, argument.type_attr, definition).type]
    else:
        types = [argument.type]
    if argument.number_attr:
        number = attribute(node, argument.number_attr, definition).i
        types *= number if number <= _LONGEST_LIST else 1  # TensorFlow refuses such a node
    if argument.is_ref:
        return [dtypes.reference_to(dtype) for dtype in types]
    return types


class Scope:
    """The nodes of the graph itself, or of one function body. A function's arguments count as absent nodes."""

    def __init__(
        self,
        node_list: MutableSequence[protos.NodeDef],
        functions: dict[str, protos.FunctionDef],
        function: protos.FunctionDef | None = None,
    ) -> None:
        self.node_list, self.functions, self.function = node_list, functions, function
        self.nodes: dict[str, protos.NodeDef] = {}
        for node in node_list:
            self.nodes.setdefault(node.name, node)
        self.ops = {name: node.op for name, node in self.nodes.items()}
        self.arguments = {argument.name: argument for argument in function.signature.input_arg} if function else {}
        self.argument_positions = {name: position for position, name in enumerate(self.arguments)}
        self._output_types: dict[str, list[int] | None] = {}
        self._named_outputs: dict[str, dict[str, range]] = {}
        self._readers: dict[str, dict[int, list[Edge]]] = {}

    def label(self, name: str) -> str:
        """A node's name for messages; TensorFlow writes one inside a function as node@function."""
        return f"{name}@{self.function.signature.name}" if self.function else name

    def definition(self, op: str) -> protos.OpDef | None:
        return self.functions[op].signature if op in self.functions else registry.op_def(op)

    # Edges

    def named_outputs(self, name: str) -> dict[str, range]:
        """The numbers of a node's outputs under each of the op's own words for them. Empty if the op is unknown."""
        if name in self._named_outputs:
            return self._named_outputs[name]
        definition = self.definition(self.ops[name]) if name in self.ops else None
        if definition is None:
            return {}
        numbers = self._named_outputs[name] = {}
        start = 0
        for argument in definition.output_arg:
            length = len(argument_types(self.nodes[name], argument, definition))
            numbers[argument.name] = range(start, start + length)
            start += length
        return numbers

    def resolve(self, text: str) -> list[Ref]:
        """An input as written. A function body writes node:word:n, or node:word for all the outputs of that word."""
        if not self.function or text.startswith("^"):
            return [Ref.parse(text)]
        name, _, rest = text.partition(":")
        word, _, number = rest.partition(":")
        offset = int(number) if number.isdecimal() and len(number) < 10 else 0
        outputs = self.named_outputs(name)
        if word not in outputs:  # past the last output, where a check will find it
            return [Ref(name, sum(map(len, outputs.values())) + offset)]
        if number:
            return [Ref(name, outputs[word].start + offset)]
        return [Ref(name, index) for index in outputs[word]]

    def _inputs_of(self, node: protos.NodeDef) -> list[Ref]:
        if not self.function:
            return list(map(Ref.parse, node.input))
        return [ref for text in node.input for ref in self.resolve(text)]

    @cached_property
    def inputs(self) -> dict[str, list[Ref]]:
        return {name: self._inputs_of(node) for name, node in self.nodes.items()}

    @cached_property
    def consumers(self) -> dict[str, dict[Edge, None]]:
        """For each node that has any, its outgoing edges. A dict keeps them in order and drops one at no cost."""
        edges: dict[str, dict[Edge, None]] = defaultdict(dict)
        for name, refs in self.inputs.items():
            for position, (source, index) in enumerate(refs):
                edges[source][Edge(name, position, index)] = None
        return dict(edges)

    def readers_of(self, ref: Ref) -> list[Edge]:
        if ref.node not in self._readers:  # sorted out once, since a restore op has an output for every variable
            by_output = self._readers[ref.node] = {}
            for edge in self.consumers.get(ref.node, ()):
                by_output.setdefault(edge.source_index, []).append(edge)
        return list(self._readers[ref.node].get(ref.index, ()))

    def data_inputs(self, name: str) -> list[Ref]:
        return [ref for ref in self.inputs[name] if ref.index != CONTROL]

    def control_inputs(self, name: str) -> list[Ref]:
        return [ref for ref in self.inputs[name] if ref.index == CONTROL]

    def with_early_control_input(self) -> list[str]:
        """The nodes that list a control input before a data input, which TensorFlow refuses."""
        return [
            name
            for name, refs in self.inputs.items()
            if len(refs) > 1 and any(a.index == CONTROL and b.index != CONTROL for a, b in pairwise(refs))
        ]

    def data_users(self, name: str) -> list[str]:
        return [edge.node for edge in self.consumers.get(name, ()) if edge.source_index != CONTROL]

    def results(self) -> list[Ref]:
        """What a function returns, in order."""
        if self.function is None:
            return []
        texts = (self.function.ret.get(result.name, "") for result in self.function.signature.output_arg)
        return [ref for text in texts for ref in self.resolve(text)]

    def control_results(self) -> list[str]:
        """The nodes that a call of this function waits for, besides its results."""
        return sorted(self.function.control_ret.values()) if self.function else []

    # Ops and types

    @cached_property
    def by_op(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, op in self.ops.items():
            names[op].append(name)
        return dict(names)

    def with_op(self, ops: Container[str]) -> list[str]:
        if not any(op in ops for op in self.by_op):
            return []
        return [name for name, op in self.ops.items() if op in ops]

    def pins(self) -> dict[str, list[str]]:
        """The nodes that are pinned to each device."""
        names: dict[str, list[str]] = defaultdict(list)
        for name, node in self.nodes.items():
            if device := node.device:
                names[device].append(name)
        return names

    def output_types(self, name: str) -> list[int] | None:
        """DataType values, with 0 where one is unknown. None if the node or its op is unknown."""
        if name not in self._output_types:
            types: list[int] | None = [self.arguments[name].type] if name in self.arguments else None
            if name in self.ops and (definition := self.definition(self.ops[name])):
                types = [t for arg in definition.output_arg for t in argument_types(self.nodes[name], arg, definition)]
            self._output_types[name] = types
        return self._output_types[name]

    def outputs(self, name: str) -> list[Ref]:
        """A node's tensors. One whose op is unknown is taken to have one."""
        types = self.output_types(name)
        return [Ref(name, number) for number in range(1 if types is None else len(types))]

    def input_types(self, name: str) -> list[int] | None:
        definition = self.definition(self.ops[name])
        if definition is None:
            return None
        return [t for argument in definition.input_arg for t in argument_types(self.nodes[name], argument, definition)]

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

    def constant(self, ref: Ref) -> protos.TensorProto | None:
        if self.ops.get(ref.node) != "Const":
            return None
        return attribute(self.nodes[ref.node], "value").tensor

    # Order and reach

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
        #: Under each node that is not done, the nodes that wait for it, with their inputs still to be looked at.
        waiting: dict[str, list[tuple[str, Iterable[Ref]]]] = {}
        for first in self.nodes:  # most files are already in order, and then this is one pass
            stack: list[tuple[str, Iterable[Ref]]] = [(first, iter(self.inputs[first]))]
            while stack:
                name, unchecked = stack.pop()
                for ref in unchecked:
                    is_pending = ref.node not in done and ref.node in ops
                    if is_pending and ops[ref.node] not in traits.BACK_EDGES and ref not in cut:
                        waiting.setdefault(ref.node, []).append((name, unchecked))
                        break
                else:
                    done.add(name)
                    order.append(name)
                    stack += reversed(waiting.pop(name, ()))
        return order

    @cached_property
    def order(self) -> list[str]:
        return self.sorted_without()

    def ancestors(self, roots: Iterable[str], cut: Container[Ref] = ()) -> set[str]:
        """The roots and every node that they need, not looking behind the tensors in `cut`."""

        def producers(name: str) -> list[str]:
            return [ref.node for ref in self.inputs[name] if ref.node in self.nodes and ref not in cut]

        return set(walk((root for root in roots if root in self.nodes), producers))

    def descendants(self, roots: Iterable[str], stop: Container[str] = ()) -> set[str]:
        """The roots and every node that takes data from them, short of the nodes in `stop`."""
        return set(walk(roots, lambda name: [user for user in self.data_users(name) if user not in stop]))

    def dependents(self, roots: Iterable[str]) -> set[str]:
        """The roots and every node that waits for them, by data or by a control edge."""
        return set(walk(roots, lambda name: [edge.node for edge in self.consumers.get(name, ())]))

    def stops_at(self, fed: Collection[Ref]) -> set[Ref]:
        """Where a walk back ends when these tensors are given. A node with no other output does not run at all."""
        return {*fed, *(Ref(ref.node, CONTROL) for ref in fed if self.outputs(ref.node) == [ref])}

    def needed_by(self, wanted: Iterable[Ref], fed: Collection[Ref] = ()) -> set[str]:
        """The nodes that run when `wanted` is asked for and the tensors in `fed` are given."""
        stops = self.stops_at(fed)
        return self.ancestors((ref.node for ref in wanted if ref not in stops), stops)

    # For the Editor, which keeps the index current through these two.

    def forget(self, name: str) -> None:
        """Drop what is known of a node, before it changes or goes."""
        consumers = self.consumers
        for position, (source, index) in enumerate(self.inputs.get(name, ())):
            del consumers[source][Edge(name, position, index)]
            self._readers.pop(source, None)
            if not consumers[source]:
                del consumers[source]
        self.inputs[name] = []
        self._output_types.pop(name, None)
        self._named_outputs.pop(name, None)
        for derived in ("by_op", "order"):
            self.__dict__.pop(derived, None)

    def learn(self, node: protos.NodeDef, inputs: list[Ref]) -> None:
        self.forget(node.name)
        self.nodes[node.name], self.ops[node.name], self.inputs[node.name] = node, node.op, inputs
        for position, (source, index) in enumerate(inputs):
            self.consumers.setdefault(source, {})[Edge(node.name, position, index)] = None
            self._readers.pop(source, None)


class GraphIndex(Scope):
    """The top-level nodes, and the way to each function's. Change the graph only through an Editor."""

    def __init__(self, graph_def: protos.GraphDef) -> None:
        super().__init__(graph_def.node, {function.signature.name: function for function in graph_def.library.function})
        self.graph_def = graph_def
        self._bodies: dict[str, Scope] = {}
        self._named_in_body: dict[str, list[str]] = {}

    def body(self, name: str) -> Scope:
        function = self.functions[name]
        if name not in self._bodies or self._bodies[name].function is not function:
            self._bodies[name] = Scope(function.node_def, self.functions, function)
        return self._bodies[name]

    @property
    def bodies(self) -> dict[str, Scope]:
        return {name: self.body(name) for name in self.functions}

    @property
    def scopes(self) -> list[Scope]:
        return [self, *self.bodies.values()]

    def has_op(self, ops: Container[str]) -> bool:
        """Whether one of these ops is anywhere in the graph or its functions."""
        return any(op in ops for scope in self.scopes for op in scope.by_op)

    def callees(self, node: protos.NodeDef) -> tuple[list[str], int]:
        """The functions to which a call, branch or loop passes its inputs, and the position of the first it passes."""
        if node.op in self.functions:
            return [node.op], 0
        if node.op not in traits.CALLING:
            return [], 0
        names = [function.name for function in passed_functions(node) if function.name in self.functions]
        return names, traits.CALLING[node.op].first_argument

    @cached_property
    def _calls(self) -> dict[str, list[tuple[Scope, str]]]:
        calls: dict[str, list[tuple[Scope, str]]] = defaultdict(list)
        for scope in self.scopes:
            for name, node in scope.nodes.items():
                for function in self._functions_named_in([node]):
                    calls[function].append((scope, name))
        return calls

    def calls_of(self, scope: Scope) -> list[tuple[Scope, str]]:
        """The nodes, of any scope, that name this scope's function."""
        return self._calls.get(scope.function.signature.name, []) if scope.function else []

    def forget_calls(self) -> None:
        self.__dict__.pop("_calls", None)
        self.__dict__.pop("substitutes", None)
        self._named_in_body.clear()

    def _functions_named_in(self, nodes: Iterable[protos.NodeDef]) -> list[str]:
        return [name for node in nodes for name in mentioned_functions(node) if name in self.functions]

    def _functions_named_by(self, function: str) -> list[str]:
        if function not in self._named_in_body:
            self._named_in_body[function] = self._functions_named_in(self.functions[function].node_def)
        return self._named_in_body[function]

    def functions_reached_from(self, nodes: Iterable[protos.NodeDef]) -> list[str]:
        """The functions that these nodes, of any scope, call directly or not."""
        if not self.functions:
            return []
        first = self._functions_named_in(nodes)
        return sorted(walk(first, self._functions_named_by))

    def functions_called_by(self, names: Iterable[str]) -> list[str]:
        return self.functions_reached_from(self.nodes[name] for name in names)

    @cached_property
    def substitutes(self) -> dict[str, list[str]]:
        """For a function or an op, the functions that TensorFlow may run for it, although no node names them.

        They are its gradient, its twins of the same `api_implements`, and the defaults of its attributes.
        """
        found: dict[str, list[str]] = defaultdict(list)
        twins: dict[bytes, list[str]] = defaultdict(list)
        for gradient in self.graph_def.library.gradient:
            found[gradient.function_name].append(gradient.gradient_func)
        for name, function in self.functions.items():
            if "api_implements" in function.attr:
                twins[function.attr["api_implements"].s].append(name)
            for declared in function.signature.attr:
                found[name] += [each.name for each in function_values([declared.default_value])]
        for names in twins.values():
            for name in names:
                found[name] += [twin for twin in names if twin != name]
        return {name: others for name, others in found.items() if others}

    def functions_available_to(self, nodes: Iterable[protos.NodeDef]) -> list[str]:
        """The functions that these nodes call, and every one that TensorFlow may run in their place or beside them."""
        if not self.substitutes:
            return self.functions_reached_from(nodes)

        def named_by(name: str) -> list[str]:
            body = self.functions[name].node_def if name in self.functions else ()
            return [*self.substitutes.get(name, ()), *(each for node in body for each in mentioned_functions(node))]

        first = (name for node in nodes for name in mentioned_functions(node))
        return sorted(name for name in walk(first, named_by) if name in self.functions)

    def may_run(self, names: Collection[str], ops: Container[str]) -> list[tuple[Scope, str]]:
        """Like `run_by`, with the functions that are only available to these nodes."""
        bodies = map(self.body, self.functions_available_to(self.nodes[name] for name in names))
        own: list[tuple[Scope, str]] = [(self, name) for name in self.with_op(ops) if name in names]
        return own + [(body, name) for body in bodies for name in body.with_op(ops)]

    def scopes_run_by(self, names: Collection[str]) -> list[tuple[Scope, Container[str]]]:
        """The graph with these nodes, then the body of each function that they call with all of its own."""
        bodies = map(self.body, self.functions_called_by(names))
        return [(self, names), *((body, body.nodes) for body in bodies)]

    def run_by(self, names: Collection[str], ops: Container[str]) -> list[tuple[Scope, str]]:
        """The nodes with one of `ops` among these nodes, and in the functions that they call."""
        scopes = self.scopes_run_by(names)
        return [(scope, name) for scope, running in scopes for name in scope.with_op(ops) if name in running]

    def ops_needed_by(self, names: Collection[str]) -> set[str]:
        """The ops of these nodes, and of every function that they call."""
        inside = (op for function in self.functions_called_by(names) for op in self.body(function).by_op)
        return {*(self.ops[name] for name in names), *inside}
