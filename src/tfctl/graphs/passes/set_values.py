"""Turning tensors into constants, and removing the branches that can then no longer run.

A function that gets such a value is copied before it changes, since another call may give it another.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfctl.findings import usage
from tfctl.graphs.analysis.calls import require_fit
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, passed_functions
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.passes.change import Change
from tfctl.graphs.passes.known_values import Known, is_pure
from tfctl.notation import count, show_shape
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Type, Types
from tfctl.runtime.graph import CONTROL, Ref

if TYPE_CHECKING:
    from tfctl.files.npy import Array

#: The known ones among some arguments or results, by position.
Positions = dict[int, Known]


def never_runs(scope: Scope, name: str, dead: Container[Ref]) -> bool:
    """TensorFlow's rule: one dead input is enough, except that a Merge needs only one live tensor."""
    if scope.ops[name] in traits.MERGES:
        entries = [ref for ref in scope.data_inputs(name) if scope.ops.get(ref.node) not in traits.BACK_EDGES]
        return bool(entries) and all(ref in dead for ref in entries)
    return scope.ops[name] != "ControlTrigger" and any(ref in dead for ref in scope.inputs[name])


def _become_identity(editor: Editor, name: str, inputs: Sequence[Ref]) -> None:
    node = editor.index.nodes[name]
    op = "RefIdentity" if node.op in traits.WITHOUT_REFERENCE else "Identity"
    editor.replace(name, op, inputs, T=Type(dtype_attribute(node, "T")))


def settle_switch(editor: Editor, name: str, port: int, waits: Sequence[Ref], kept: Container[Ref]) -> None:
    """The readers of the other port must be gone already."""
    scope = editor.index
    data, waits = scope.data_inputs(name)[0], [*scope.control_inputs(name), *waits]
    if Ref(name, 1) in kept:
        dtype = dtype_attribute(scope.nodes[name], "T")
        editor.replace(name, "IdentityN", [data, data, *waits], T=Types([dtype, dtype]))
        return
    editor.replace_uses({Ref(name, port): Ref(name, 0)})
    _become_identity(editor, name, [data, *waits])


def settle_merge(editor: Editor, name: str, dead: Container[Ref], kept: Container[Ref]) -> None:
    """Drops the dead inputs. The second output still numbers the inputs as they were."""
    scope = editor.index
    node, waits = scope.nodes[name], scope.control_inputs(name)
    live = {position: ref for position, ref in enumerate(scope.data_inputs(name)) if ref not in dead}
    inputs, dtype = list(live.values()), dtype_attribute(node, "T")
    if Ref(name, 1) in kept or scope.readers_of(Ref(name, 1)):
        if len(live) == 1:
            value = inputs[0]
            number = editor.add_constant(f"{name}/index", next(iter(live)), "int32", [Ref(value.node, CONTROL)])
        else:
            value = Ref(editor.add("Merge", f"{name}/live", inputs, node.device, T=Type(dtype), N=len(live)), 0)
            numbers = editor.add_constant(f"{name}/indexes", list(live), "int32", [Ref(value.node, CONTROL)])
            lookup, int32 = [Ref(numbers, 0), Ref(value.node, 1)], Type("int32")
            number = editor.add("Gather", f"{name}/index", lookup, Tparams=int32, Tindices=int32)
        editor.replace(name, "IdentityN", [value, Ref(number, 0), *waits], T=Types([dtype, "int32"]))
    elif len(live) == 1:
        _become_identity(editor, name, [*inputs, *waits])
    else:
        editor.update(name, N=len(live))
        editor.set_inputs(name, [*inputs, *waits])


@dataclass(frozen=True)
class Setting:
    value: Array
    dtype: str


@dataclass(frozen=True)
class _Specialised:
    """A function as it is for some known arguments. It keeps its name if nothing in it changed."""

    name: str
    results: Positions = field(default_factory=dict)


def _taken_branch(node: protos.NodeDef, condition: Array) -> protos.NameAttrList | None:
    if "branches" in node.attr:
        branches = node.attr["branches"].list.func
        if condition.ndim or not branches:
            return None
        return branches[int(condition)] if 0 <= int(condition) < len(branches) else branches[-1]
    is_true = bool(condition.size) if condition.ndim else bool(condition.item())
    return attribute(node, "then_branch" if is_true else "else_branch").func


def _unchanged_by(body: Scope) -> set[int]:
    """The positions at which a loop's body hands its argument back."""
    positions = set()
    for position, (argument, ref) in enumerate(zip(body.arguments, body.results(), strict=False)):
        for _ in body.nodes:  # bounded, since a damaged body may hold a cycle
            if body.ops.get(ref.node) not in ("Identity", "IdentityN") or ref.index >= len(body.inputs[ref.node]):
                break
            ref = body.inputs[ref.node][ref.index]
        if ref == Ref(argument, 0):
            positions.add(position)
    return positions


class _Functions:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.made: dict[tuple[str, tuple[tuple[int, Known], ...]], _Specialised] = {}
        self._open: set[str] = set()
        self.changes: list[Change] = []

    def specialise(self, name: str, arguments: Positions) -> _Specialised:
        editor, key = self._editor, (name, tuple(arguments.items()))
        if name in self._open or name not in editor.graph.functions or editor.graph.functions[name].signature.attr:
            return _Specialised(name)
        if name in editor.graph.substitutes:  # a changed copy would lose its gradient and its twins
            return _Specialised(name)
        if key not in self.made:
            copy = editor.copy_function(name, "_set")
            body = editor.body(copy)
            known = {Ref(each, 0): arguments[n] for n, each in enumerate(body.index.arguments) if n in arguments}
            self._open.add(name)
            has_changed = _Settling(body, known, self, body.index.results(), f"@{name}").run()
            self._open.remove(name)
            results = {position: known[ref] for position, ref in enumerate(body.index.results()) if ref in known}
            self.made[key] = _Specialised(copy if has_changed else name, results)
        return self.made[key]


class _Settling:
    """One walk through the graph or a function's body, producers first. `known` grows on the way."""

    def __init__(
        self, editor: Editor, known: dict[Ref, Known], functions: _Functions, kept: Collection[Ref], suffix: str = ""
    ) -> None:
        self._editor, self._scope, self._known = editor, editor.index, known
        self._functions, self._kept, self._suffix = functions, kept, suffix
        #: Tensors that never get a value, and as control inputs the nodes that never run.
        self._dead: set[Ref] = set()
        #: The port that each settled Switch takes.
        self._ports: dict[str, int] = {}
        #: The nodes that always run and wait for no effect, so that nothing is lost by not waiting for them.
        self._plain = set(self._scope.arguments)
        self._has_changed = False

    def _report(self, name: str, text: str) -> None:
        self._functions.changes.append(Change("dead-branch", name + self._suffix, text))
        self._has_changed = True

    def _decided(self, ref: Ref) -> Array | None:
        known = self._known.get(ref)
        return known.value if known and known.is_set else None

    def _wait_for(self, condition: Ref) -> list[Ref]:
        """A condition may also be what keeps its reader inside an outer loop or branch."""
        if condition.node in self._plain:
            return []
        name = condition.node
        if self._scope.ops.get(name) in traits.SWITCHES and name not in self._ports:
            dtype = Type(dtypes.name(self._scope.type_of(condition)))
            name = self._editor.add("Identity", f"{name}/taken", [condition], T=dtype)  # a control edge has no port
        return [Ref(name, CONTROL)]

    def _hand_on(self, source: Ref, target: Ref) -> None:
        if source in self._known:
            self._known[target] = self._known[source]

    def _switch(self, name: str, data: Ref, condition: Ref) -> None:
        for port in (0, 1):
            self._hand_on(data, Ref(name, port))
        value = self._decided(condition)
        if value is not None and value.ndim == 0:
            self._ports[name] = int(bool(value))
            self._dead.add(Ref(name, 1 - self._ports[name]))

    def _become_call(self, name: str, branch: protos.NameAttrList) -> None:
        scope, node = self._scope, self._scope.nodes[name]
        condition, *arguments = scope.data_inputs(name)
        kept = {"f": protos.AttrValue(func=branch)}
        for key in ("_output_shapes", "_class"):
            if key in node.attr:
                kept[key] = protos.AttrValue()
                kept[key].CopyFrom(node.attr[key])
        types = {key: Types([dtypes.name(each) for each in attribute(node, key).list.type]) for key in ("Tin", "Tout")}
        self._report(name, f"{node.op} always takes {branch.name}")
        op = "PartitionedCall" if node.op in ("StatelessIf", "StatelessCase") else "StatefulPartitionedCall"
        self._editor.replace(name, op, [*arguments, *scope.control_inputs(name), *self._wait_for(condition)], **types)
        for key, value in kept.items():
            node.attr[key].CopyFrom(value)
        self._editor.update(name)

    def _call(self, name: str) -> None:
        """A call, a branch or a loop that gets a value that was set."""
        scope, graph, node = self._scope, self._editor.graph, self._scope.nodes[name]
        require_fit(graph, scope, name)
        condition = self._decided(scope.data_inputs(name)[0]) if node.op in traits.BRANCHES else None
        if condition is not None and (branch := _taken_branch(node, condition)):
            self._become_call(name, branch)
        called, first = graph.callees(node)
        given = scope.data_inputs(name)[first:]
        arguments = {position: self._known[ref] for position, ref in enumerate(given) if ref in self._known}
        results: Positions = {}
        if node.op in traits.LOOPS:
            body = attribute(node, "body").func.name
            unchanged = _unchanged_by(graph.body(body)) if body in graph.functions else set()
            results = arguments = {position: each for position, each in arguments.items() if position in unchanged}
        copies = {function: self._functions.specialise(function, arguments) for function in called}
        if called and node.op not in traits.FUNCTIONAL_CONTROL:
            results = copies[called[0]].results
        is_renamed = any(copy.name != function for function, copy in copies.items())
        for position, each in results.items():
            # What a settled branch returns follows from the setting, even if it is a constant of its own.
            follows = not each.is_set and (is_renamed or condition is not None)
            self._known[Ref(name, position)] = replace(each, is_set=True) if follows else each
        if is_renamed:
            self._has_changed = True
            for function in passed_functions(node):
                function.name = copies[function.name].name if function.name in copies else function.name
            self._editor.update(name, copies[node.op].name if node.op in copies else "")

    def _merge(self, name: str, inputs: Sequence[Ref]) -> None:
        live = [ref for ref in inputs if ref not in self._dead]
        if len(live) == 1 and len(inputs) > 1 and (each := self._known.get(live[0])):
            self._known[Ref(name, 0)] = replace(each, is_set=True)

    def _visit(self, name: str) -> None:
        scope, known = self._scope, self._known
        node, inputs = scope.nodes[name], scope.data_inputs(name)
        sources = [known[ref] for ref in inputs if ref in known]
        is_set = any(source.is_set for source in sources)
        if never_runs(scope, name, self._dead):
            self._dead.update(scope.outputs(name), [Ref(name, CONTROL)])
        elif node.op in traits.SWITCHES and len(inputs) == 2:
            self._switch(name, *inputs)
        elif node.op in traits.MERGES:
            self._merge(name, inputs)
        elif node.op in ("Identity", "IdentityN", "Enter"):
            for number, ref in enumerate(inputs):
                self._hand_on(ref, Ref(name, number))
        elif node.op in traits.CALLING or node.op in self._editor.graph.functions:
            if is_set:
                self._call(name)
        elif len(sources) == len(inputs) and is_pure(node):
            for ref in scope.outputs(name):
                known.setdefault(ref, Known(node, ref.index, sources, is_set))
        if all(ref.node in self._plain for ref in scope.inputs[name]) and (name in self._ports or is_pure(node)):
            self._plain.add(name)

    def _remove_dead(self) -> None:
        scope, editor, dead = self._scope, self._editor, self._dead
        for ref in self._kept:
            if ref in dead:
                label = str(ref).removeprefix("^") + self._suffix
                message = f"{label} is in a branch that never runs with the values of --set"
                raise usage(message, "Name a tensor outside that branch, or set another value.", label, "dead-branch")
        gone = {ref.node for ref in dead if ref.index == CONTROL}
        for name in scope.with_op(traits.MERGES):
            if name not in gone and not dead.isdisjoint(scope.data_inputs(name)):
                settle_merge(editor, name, dead, self._kept)
        editor.remove(gone)
        if function := scope.function:
            for key in [key for key, name in function.control_ret.items() if name in gone]:
                del function.control_ret[key]
                function.signature.control_output.remove(key)
        by_condition: dict[str, list[str]] = {}
        for name in self._ports:
            by_condition.setdefault(scope.data_inputs(name)[1].node, []).append(name)
        for name, port in self._ports.items():
            settle_switch(editor, name, port, self._wait_for(scope.data_inputs(name)[1]), self._kept)
        for condition, names in by_condition.items():
            side = "true" if self._ports[names[0]] else "false"
            self._report(condition, f"is always {side}, which settles {count(len(names), 'Switch node')}")

    def run(self) -> bool:
        """Returns whether anything changed."""
        for name in list(self._scope.order):
            self._visit(name)
        if self._ports:
            self._remove_dead()
        return self._has_changed


def _make_constant(editor: Editor, ref: Ref, setting: Setting) -> str:
    """It takes the node's name, unless the node has other outputs."""
    if ref.node not in editor.index.nodes or editor.index.outputs(ref.node) != [ref]:
        name = editor.add_constant(f"{ref.node}_{ref.index}", setting.value, setting.dtype)
        editor.replace_uses({ref: Ref(name, 0)})
        return name
    editor.set_inputs(ref.node, [])
    editor.replace_with_constant(ref.node, setting.value, setting.dtype)
    return ref.node


def set_values(editor: Editor, *, settings: Mapping[Ref, Setting], kept: Collection[Ref]) -> list[Change]:
    """The tensors and nodes in `kept` keep their names, and one that could never run is refused."""
    known, changes = {}, []
    for ref, setting in settings.items():
        name = _make_constant(editor, ref, setting)
        known[Ref(name, 0)] = Known(editor.index.nodes[name], 0, (), is_set=True)
        text = f"set to a constant ({setting.dtype}, {show_shape(setting.value.shape)})"
        changes.append(Change("set", name, text))
    functions = _Functions(editor)
    _Settling(editor, known, functions, kept).run()
    if functions.made:
        editor.remove_uncalled_functions()
    return changes + list(dict.fromkeys(functions.changes))
