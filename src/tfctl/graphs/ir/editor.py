"""The one way to change a graph. It takes Refs, writes them as the scope spells them, and keeps the index current."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tfctl.graphs.ir.attributes import COLOCATED, colocated_with
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import Namer
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.builder import Attr, Type, set_attr
from tfctl.runtime.graph import CONTROL, Ref

#: These attributes tie a function to others that compute the same, or its gradient.
_PAIRINGS = ("api_implements", "api_preferred_device", "forward_function_name", "backward_function_name")


def drop_colocation(node: protos.NodeDef, keep: Container[str]) -> list[str]:
    """Forget colocation with every node that is not in `keep`, and return the names of those."""
    partners = colocated_with(node)
    stale = [name for name in partners if name not in keep]
    if stale:
        del node.attr["_class"]
        if kept := [COLOCATED + name.encode() for name in partners if name in keep]:
            node.attr["_class"].list.s.extend(kept)
    return stale


def _stays(gradient: Any, kept: Container[str], gone: Container[str]) -> bool:
    """What it is the gradient of may be an op, and so neither kept nor gone."""
    return gradient.gradient_func in kept and gradient.function_name not in gone


class Editor:
    """Edits the graph's own nodes in place. `body` gives the editor of a function, which works the same way."""

    def __init__(self, graph: GraphIndex, scope: Scope | None = None, top: Editor | None = None) -> None:
        self.graph = graph
        #: The scope that this editor changes.
        self.index: Scope = scope or graph
        self._top = top or self
        self._bodies: dict[str, Editor] = {}

    @classmethod
    def on_copy(cls, source: GraphIndex, keep: Collection[str] | None = None) -> Editor:
        """An editor of a new graph: all of `source`, or the nodes in `keep` with the functions that they call."""
        copy = protos.GraphDef()
        if keep is None:
            copy.CopyFrom(source.graph_def)
            return cls(GraphIndex(copy))
        if source.graph_def.HasField("versions"):
            copy.versions.CopyFrom(source.graph_def.versions)
        for name, node in source.nodes.items():
            if name in keep:
                copy.node.add().CopyFrom(node)
        called = set(source.functions_available_to(source.nodes[name] for name in keep))
        copy.library.function.extend(function for name, function in source.functions.items() if name in called)
        left_out = source.functions.keys() - called
        copy.library.gradient.extend(g for g in source.graph_def.library.gradient if _stays(g, called, left_out))
        editor = cls(GraphIndex(copy))
        editor._drop_ties_to(source.nodes.keys() - keep)
        return editor

    @property
    def graph_def(self) -> protos.GraphDef:
        return self.graph.graph_def

    @property
    def _node_list(self) -> Any:
        return self.index.function.node_def if self.index.function else self.graph_def.node

    def body(self, function: str) -> Editor:
        scope, editors = self.graph.body(function), self._top._bodies
        if function not in editors or editors[function].index is not scope:
            editors[function] = Editor(self.graph, scope, self._top)
        return editors[function]

    def of(self, scope: Scope) -> Editor:
        """The editor of any scope of this graph."""
        return self.body(scope.function.signature.name) if scope.function else self._top

    def scopes(self) -> list[Editor]:
        """The editor of the graph's own nodes, then that of each function."""
        return [self._top, *map(self.body, self.graph.functions)]

    # Names

    @cached_property
    def _node_names(self) -> Namer:
        return Namer(ChainMap[str, Any](self.index.nodes, self.index.arguments))

    @cached_property
    def _function_names(self) -> Namer:
        return Namer(self.graph.functions)

    def unique_name(self, wanted: str) -> str:
        """Reserve a node name: `wanted`, or that with a number."""
        return self._node_names.claim(wanted)

    def _spell(self, ref: Ref) -> str:
        if ref.index == CONTROL:
            return str(ref)
        if self.index.function:
            for word, numbers in self.index.named_outputs(ref.node).items():
                if ref.index in numbers:
                    return f"{ref.node}:{word}:{ref.index - numbers.start}"
        return str(ref) if ref.index else ref.node

    def _is_spelled_by_author(self, ref: Ref) -> bool:
        """Whether the text that stands for a Ref can stay. In a body it depends on the op, if that is known."""
        return not self.index.function or not self.index.named_outputs(ref.node)

    # Nodes

    def node(self, name: str) -> protos.NodeDef:
        return self.index.nodes[name]

    def dtype(self, ref: Ref) -> str:
        return dtypes.name(self.index.type_of(ref))

    def set_inputs(self, name: str, inputs: Iterable[Ref]) -> None:
        """Control inputs go last, where TensorFlow wants them."""
        node, old = self.index.nodes[name], self.index.inputs.get(name, [])
        refs = sorted(inputs, key=lambda ref: ref.index == CONTROL)
        written: dict[Ref, list[str]] = {}
        if len(old) == len(node.input):
            for ref, text in zip(old, node.input, strict=True):
                if self._is_spelled_by_author(ref):
                    written.setdefault(ref, []).append(text)
        node.input[:] = [written[ref].pop(0) if written.get(ref) else self._spell(ref) for ref in refs]
        self.index.learn(node, refs)
        self.graph.forget_calls()

    def insert(self, node: protos.NodeDef, name: str, inputs: Iterable[Ref] = ()) -> protos.NodeDef:
        """Add a copy of a node, under a name from `unique_name`."""
        self.index.forget(name)
        self.index.node_list.append(node)
        copy = self.index.node_list[-1]
        copy.name = name
        copy.ClearField("input")
        self.index.learn(copy, [])
        self.set_inputs(name, inputs)
        return copy

    def add(self, op: str, name: str, inputs: Iterable[Ref] = (), device: str = "", **attrs: Attr) -> str:
        """Returns the new node's name, made unique if need be."""
        node = protos.NodeDef(op=op, device=device)
        for key, value in attrs.items():
            set_attr(node, key, value)
        return self.insert(node, self.unique_name(name), inputs).name

    def add_constant(self, name: str, value: object, dtype: str, after: Sequence[Ref] = (), device: str = "") -> str:
        name = self.add("Const", name, after, device, dtype=Type(dtype))
        constants.write_tensor(self.index.nodes[name].attr["value"].tensor, value, dtype)
        return name

    def replace(self, name: str, op: str, inputs: Iterable[Ref], **attrs: Attr) -> None:
        """Turn a node into another op. It keeps its name, its device and its consumers."""
        node = self.index.nodes[name]
        self._change(name, op, attrs, cleared=True)
        node.ClearField("experimental_type")
        self.set_inputs(name, inputs)

    def replace_with_constant(self, name: str, value: object, dtype: str) -> None:
        """It still waits for its control inputs."""
        self.replace(name, "Const", self.index.control_inputs(name), dtype=Type(dtype))
        constants.write_tensor(self.index.nodes[name].attr["value"].tensor, value, dtype)

    def update(self, name: str, op: str = "", **attrs: Attr) -> None:
        """Change a node's op or some of its attributes, and keep the rest."""
        self._change(name, op or self.index.ops[name], attrs, cleared=False)

    def _change(self, name: str, op: str, attrs: Mapping[str, Attr], cleared: bool) -> None:
        index = self.index
        node, inputs, results = index.nodes[name], index.inputs[name], index.results()
        words = index.named_outputs(name) if index.function else {}
        node.op = op
        if cleared:
            node.ClearField("attr")
        for key, value in attrs.items():
            set_attr(node, key, value)
        index.learn(node, inputs)
        self.graph.forget_calls()
        if index.function and index.named_outputs(name) != words:  # a body names an output by the op's word for it
            self._respell_uses(name)
            self._set_results(results, [ref.node == name for ref in results])

    def _respell_uses(self, name: str) -> None:
        """Only the inputs that come from this node are written, since a user may have thousands."""
        index = self.index
        for user in dict.fromkeys(index.data_users(name)):
            if len(index.nodes[user].input) != len(index.inputs[user]):  # one text stands for several tensors
                self.set_inputs(user, index.inputs[user])
        for user, position, number in index.consumers.get(name, ()):
            if number != CONTROL and not self._is_spelled_by_author(Ref(name, number)):
                index.nodes[user].input[position] = self._spell(Ref(name, number))

    def _set_results(self, results: Sequence[Ref], changed: Sequence[bool]) -> None:
        if function := self.index.function:
            for argument, ref, is_changed in zip(function.signature.output_arg, results, changed, strict=False):
                if is_changed:
                    function.ret[argument.name] = self._spell(ref)

    def replace_uses(self, replacements: Mapping[Ref, Ref]) -> None:
        """Have all that takes one of the keys take its value instead. That includes a function's results."""
        index = self.index
        sources = dict.fromkeys(ref.node for ref in replacements)
        edges = ((Ref(name, e.source_index), e.node) for name in sources for e in index.consumers.get(name, ()))
        for user in dict.fromkeys(user for ref, user in edges if ref in replacements):
            self.set_inputs(user, [replacements.get(ref, ref) for ref in index.inputs[user]])
        if index.function:
            results = index.results()
            self._set_results([replacements.get(ref, ref) for ref in results], [ref in replacements for ref in results])
            for key, name in list(index.function.control_ret.items()):
                index.function.control_ret[key] = replacements.get(Ref(name, CONTROL), Ref(name, CONTROL)).node

    def remove(self, names: Collection[str]) -> None:
        """Control edges from them and colocation with them go too. Data inputs are the caller's to replace first."""
        if not names:
            return
        index, gone = self.index, set(names)
        for name in gone:
            index.forget(name)
            del index.nodes[name], index.ops[name], index.inputs[name]
        # Deleting one at a time would shift the rest each time. Sorting moves the messages without copying them.
        nodes = self._node_list
        nodes.sort(key=lambda node: node.name in gone)
        del nodes[sum(node.name not in gone for node in nodes) :]
        self.graph.forget_calls()
        self._drop_ties_to(gone)

    def sort(self) -> None:
        """Put each node after its inputs, as other tools expect."""
        order = {name: number for number, name in enumerate(self.index.order)}
        self._node_list.sort(key=lambda node: order.get(node.name, len(order)))

    def keep_only(self, names: Container[str]) -> None:
        self.remove([name for name in self.index.nodes if name not in names])

    def _drop_ties_to(self, gone: Container[str]) -> None:
        index = self.index
        for name, node in index.nodes.items():
            drop_colocation(node, index.nodes)
            if any(ref.index == CONTROL and ref.node in gone for ref in index.inputs[name]):
                self.set_inputs(name, [r for r in index.inputs[name] if r.index != CONTROL or r.node not in gone])

    # Functions

    def add_function(self, wanted_name: str, arguments: Mapping[str, str]) -> Editor:
        """The editor of a new function with these arguments and dtypes. It is stateful, and sessions keep it a call."""
        function = self.graph_def.library.function.add()
        function.signature.name = name = self._top._function_names.claim(wanted_name, suffix="_")
        function.signature.is_stateful = True
        function.attr["_noinline"].b = True
        for argument, dtype in arguments.items():
            function.signature.input_arg.add(name=argument, type=dtypes.code(dtype))
        self.graph.functions[name] = function
        return self.body(name)

    def finish_function(self, results: Sequence[Ref]) -> str:
        """Give this editor's new function its results, and return its name."""
        function = self.index.function
        assert function is not None
        for number, ref in enumerate(results):
            function.signature.output_arg.add(name=f"result_{number}", type=self.index.type_of(ref))
            function.ret[f"result_{number}"] = self._spell(ref)
        return function.signature.name

    def copy_function(self, name: str, suffix: str) -> str:
        """Add a copy of a function, and return its name. It is made to be changed, so it is paired with no other."""
        copy = self.graph_def.library.function.add()
        copy.CopyFrom(self.graph.functions[name])
        copy.signature.name = self._top._function_names.claim(re.sub(r"\W", "_", name) + suffix, suffix="_")
        for pairing in _PAIRINGS:
            copy.attr.pop(pairing, None)
        self.graph.functions[copy.signature.name] = copy
        self.graph.forget_calls()
        return copy.signature.name

    def remove_uncalled_functions(self) -> None:
        graph, library = self.graph, self.graph_def.library
        called = set(graph.functions_available_to(graph.nodes.values()))
        uncalled = graph.functions.keys() - called
        for name in uncalled:
            del graph.functions[name]
        for position in reversed(range(len(library.function))):
            if library.function[position].signature.name not in called:
                del library.function[position]
        for position in reversed(range(len(library.gradient))):
            if not _stays(library.gradient[position], called, uncalled):
                del library.gradient[position]
        graph.forget_calls()
