"""Replacing calls by the bodies of their functions.

A node of the body is named `call/node`, as in TensorFlow's own inliner. The call itself stays, as an IdentityN of the
results, so whatever used it or waited for it needs no change.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, replace
from functools import cache

from tfctl.graphs.analysis.calls import callee, calls_in, check_expansion, require_fit, takes_lists
from tfctl.graphs.analysis.checking.recursion import recursing_functions
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import COLOCATED, Origin, attribute, colocated_with, functions_in, origin_of
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.passes.change import Change
from tfctl.runtime import dtypes, protos, registry
from tfctl.runtime.builder import Type, Types
from tfctl.runtime.graph import CONTROL, Ref

_ALWAYS_READY = traits.PLACEHOLDERS | traits.VARIABLES | {"Const"}


@cache
def _needs_compiler(op: str) -> bool:
    is_computed = registry.op_def(op) is not None and op not in traits.CALLING
    return is_computed and not registry.kernel_devices(op) & {"CPU", "DEFAULT"}


def _is_compiled(graph: GraphIndex, call: protos.NodeDef, function: str) -> bool:
    marks = (call.attr, graph.functions[function].attr)
    return any("_XlaMustCompile" in mark and mark["_XlaMustCompile"].b for mark in marks)


def _can_inline(graph: GraphIndex, call: protos.NodeDef, function: str) -> bool:
    """Inlining drops the call's wish to be compiled by XLA. Some ops run in no other way, or draw other numbers."""
    if takes_lists(graph.functions[function]):
        return False
    if not _is_compiled(graph, call, function):
        return True
    inside = {op for name in graph.functions_reached_from([call]) for op in graph.body(name).by_op}
    return not (inside & (traits.RANDOM | traits.SEEDED_RANDOM) or any(map(_needs_compiler, inside)))


def _fill_in(attributes: Mapping[str, protos.AttrValue], values: Mapping[str, protos.AttrValue]) -> None:
    for value in attributes.values():
        if value.placeholder in values:
            value.CopyFrom(values[value.placeholder])
        else:
            for function in functions_in(value):
                _fill_in(function.attr, values)


def _instance(graph: GraphIndex, call: protos.NodeDef, function: str) -> Scope:
    """A function may have attributes of its own, such as a dtype, whose values each call gives."""
    declared = graph.functions[function].signature.attr
    if not declared:
        return graph.body(function)
    given = call.attr if call.op == function else attribute(call, "f").func.attr
    values = {each.name: given.get(each.name, each.default_value) for each in declared}
    copy = protos.FunctionDef()
    copy.CopyFrom(graph.functions[function])
    for node in copy.node_def:
        _fill_in(node.attr, values)
    return Scope(copy.node_def, graph.functions, copy)


def _merged_device(own: str, callers: str) -> str:
    """The parts that a node's own pin leaves open come from its caller's."""
    if not own or not callers:
        return own or callers
    from tfctl.runtime.device_names import DeviceName

    mine, theirs = DeviceName.parse(own), DeviceName.parse(callers)
    if mine is None or theirs is None:
        return own
    if mine.type not in ("", theirs.type):  # the number of a device means nothing under another type
        theirs = replace(theirs, index="")
    return str(replace(theirs, **{part: value for part, value in asdict(mine).items() if value}))


def _remember(node: protos.NodeDef, origin: Origin) -> None:
    node.ClearField("experimental_debug_info")
    node.experimental_debug_info.original_node_names.append(origin.node)
    node.experimental_debug_info.original_func_names.append(origin.function)


class _Call:
    """One call being replaced. `strict` is for one among TF1 loops and branches."""

    def __init__(self, editor: Editor, name: str, function: str, strict: bool) -> None:
        self._editor, self._name, self._function, self._strict = editor, name, function, strict
        self._node = editor.index.nodes[name]
        self._body = body = _instance(editor.graph, self._node, function)
        self._names = {inner: editor.unique_name(f"{name}/{inner}") for inner in body.nodes}
        given = editor.index.data_inputs(name)
        self._arguments = {argument: self._passed(ref) for argument, ref in zip(body.arguments, given, strict=True)}
        self._gate = self._add_gate()

    def _add_glue(self, op: str, name: str, inputs: Iterable[Ref], **attrs: Type) -> str:
        name = self._editor.add(op, f"{self._name}/{name}", inputs, self._node.device, **attrs)
        _remember(self._editor.index.nodes[name], Origin("", self._function))
        return name

    def _passed(self, ref: Ref) -> Ref:
        """A control edge from a Switch does not say which way it went, and a reference must be read just once."""
        dtype = self._editor.index.type_of(ref)
        if not dtype or not (self._strict or dtypes.is_ref(dtype)):
            return ref
        inputs = [ref, *self._editor.index.control_inputs(self._name)]
        return Ref(self._add_glue("Identity", "input", inputs, T=Type(dtypes.name(dtype))), 0)

    def _add_gate(self) -> list[Ref]:
        """What the body's first nodes wait for. In a TF1 loop or branch, even a constant must hang on the inputs."""
        waits = self._editor.index.control_inputs(self._name)
        if self._strict:
            waits += [Ref(ref.node, CONTROL) for ref in self._arguments.values()]
        return [Ref(self._add_glue("NoOp", "input_control", waits), CONTROL)] if waits else []

    def _outside(self, ref: Ref) -> Ref:
        if argument := self._arguments.get(ref.node):
            return Ref(argument.node, CONTROL) if ref.index == CONTROL else argument
        return Ref(self._names.get(ref.node) or f"{self._name}/{ref.node}", ref.index)

    def _copy(self, inner: str) -> None:
        copy = self._editor.insert(self._body.nodes[inner], self._names[inner])
        if self._node.device:
            copy.device = _merged_device(copy.device, self._node.device)
        if origin_of(copy).function not in self._editor.graph.functions:
            _remember(copy, Origin(inner, self._function))
        if "_class" in copy.attr:
            partners = [self._names[partner] for partner in colocated_with(copy) if partner in self._names]
            del copy.attr["_class"]
            if partners:
                copy.attr["_class"].list.s.extend(COLOCATED + partner.encode() for partner in partners)

    def _must_run(self) -> list[Ref]:
        """What the call's users wait for, besides its results. Without this they would be silently wrong."""
        body, index = self._body, self._editor.index
        inner = body.control_results()
        if self._node.op == self._function:  # this old form of call runs every op that has an effect
            inner += [name for name, op in body.ops.items() if traits.has_effect(op)]
        waits = [self._outside(Ref(name, CONTROL)) for name in inner]
        for argument, ref in self._arguments.items():
            if argument not in body.consumers and ref.node in index.nodes and index.ops[ref.node] not in _ALWAYS_READY:
                waits.append(Ref(ref.node, CONTROL))
        return list(dict.fromkeys([*waits, *self._gate]))

    def expand(self) -> list[str]:
        """Returns the calls that were inside this one."""
        editor, body = self._editor, self._body
        for inner in body.nodes:
            self._copy(inner)
        runs_function = {op for op in body.by_op if op in traits.CALLING or op in editor.graph.functions}
        for inner, refs in body.inputs.items():  # only now, since a body spells an input by its producer's op
            inputs = list(map(self._outside, refs))
            # A call, a loop or a branch can start on some inputs before it has the others, so it must wait itself.
            if body.ops[inner] in runs_function or all(ref.node in self._arguments for ref in refs):
                inputs += self._gate
            editor.set_inputs(self._names[inner], inputs)
        types = [dtypes.name(dtype) for dtype in editor.index.output_types(self._name) or ()]
        shapes = protos.AttrValue()
        shapes.CopyFrom(attribute(self._node, "_output_shapes"))
        if types:
            results = list(map(self._outside, body.results()))
            editor.replace(self._name, "IdentityN", results + self._must_run(), T=Types(types))
            if shapes.list.shape:
                self._node.attr["_output_shapes"].CopyFrom(shapes)
        else:
            editor.replace(self._name, "NoOp", self._must_run())
        return [self._names[inner] for inner in calls_in(editor.graph, body)]


def _expand(editor: Editor, calls: Iterable[str], staying: Container[str]) -> list[str]:
    """Expands these calls and those within them, from the outside in, so that each node is copied once."""
    graph, index = editor.graph, editor.index
    strict = index.dependents(index.with_op(traits.DATAFLOW_CONTROL))
    expanded, pending = [], [(name, name in strict) for name in calls]
    for name, is_strict in pending:  # the list grows as it is read
        function = callee(graph, index.nodes[name])
        if function and function not in staying and _can_inline(graph, index.nodes[name], function):
            require_fit(graph, index, name)
            has_own_flow = bool(graph.body(function).with_op(traits.DATAFLOW_CONTROL))
            inner_calls = _Call(editor, name, function, is_strict).expand()
            pending += [(inner, is_strict or has_own_flow) for inner in inner_calls]
            expanded.append(name)
    return expanded


def inline(
    editor: Editor, *, path: str, only: Container[str] | None = None, keeps_paired: bool = False
) -> list[Change]:
    """Expands the calls among the nodes in `only`, or all. Loops and branches stay, with the calls in them expanded.

    With `keeps_paired`, so do the calls of a function that has a gradient or a twin, which only a call can have,
    and compiled calls: XLA clamps a cast or an index where the plain op wraps or fails.
    """
    graph = editor.graph
    chosen = [node for name, node in graph.nodes.items() if only is None or name in only]
    reached = graph.functions_reached_from(chosen)
    within = [node for function in reached for node in graph.functions[function].node_def]
    flow = [node for node in chosen + within if node.op in traits.FUNCTIONAL_CONTROL]
    bodies = list(dict.fromkeys(function for node in flow for function in graph.callees(node)[0]))
    check_expansion(graph, chosen + [node for body in bodies for node in graph.functions[body].node_def], path)

    calls = {node.name: function for node in chosen if (function := callee(graph, node))}
    staying = set(recursing_functions(graph, chosen + within))
    if keeps_paired:
        called = ((node, callee(graph, node)) for node in chosen + within)
        staying |= {*graph.substitutes, *(name for node, name in called if name and _is_compiled(graph, node, name))}
    expanded = set(_expand(editor, calls, staying))
    for body in map(editor.body, bodies):
        _expand(body, calls_in(graph, body.index), staying)
    editor.remove_uncalled_functions()
    return [Change("inlined", name, f"the call of {calls[name]} was expanded") for name in calls if name in expanded]


def inlined(model: Model, only: Container[str] | None = None, *, keeps_paired: bool = False) -> Model:
    """The model with those calls expanded. It is a copy, unless it has no function or is such a copy already."""
    if not model.index.functions:
        return model
    if model.inlined_from is None:
        copy = protos.GraphDef()
        copy.CopyFrom(model.graph_def)
        model = replace(model, graph_def=copy, data=None, inlined_from=model)
    inline(model.edit(), path=model.label, only=only, keeps_paired=keeps_paired)
    return model
