"""Finding tensors and nodes by the names that people type: a node's own, a signature's key, or an inner name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.graphs.analysis.calls import callee
from tfctl.graphs.analysis.checking.faults import MOST_SUGGESTIONS
from tfctl.graphs.analysis.endpoints import Endpoints, default_outputs, likely_endpoints
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, Signature
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import mentioned_functions
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.ir.walk import walk
from tfctl.graphs.passes.inline import inlined
from tfctl.notation import Assignment, Value, count, listing, nearest
from tfctl.runtime import dtypes
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec

_MOST_LISTED = 8


class Side(Enum):
    """What a name is wanted for. That decides which of a signature's keys come first."""

    INPUT = "input"
    OUTPUT = "output"


class Enclosed(NamedTuple):
    """A node inside a loop, a branch or another op that runs a function."""

    path: str
    scope: Scope
    name: str
    #: The top-level node that it is in.
    outermost: str


def ambiguous(typed: str, role: str, matches: Sequence[str]) -> Finding:
    hint = ["Give more of the one that you mean:", *matches[:_MOST_LISTED]]
    if len(matches) > _MOST_LISTED:
        hint.append(f"and {len(matches) - _MOST_LISTED:,} more")
    return error("unknown-name", f"{role} '{typed}' fits {len(matches):,} inner nodes", hint, typed)


def _last_part(path: str) -> str:
    return path.rpartition("/")[2]


class _Pool:
    """Some of a model's top-level nodes, arranged for finding inner names among them and inside them."""

    def __init__(self, model: Model, among: Sequence[str]) -> None:
        self._model, self._among = model, among
        self._inner = [name for name in among if model.is_inner(name)]
        self._inner_by_last_part = defaultdict[str, list[str]](list)
        for name in self._inner:
            self._inner_by_last_part[_last_part(name)].append(name)

    def _fits(self, typed: str, path: str, name: str, scope: Scope) -> bool:
        if "@" in typed:
            return typed in (str(self._model.origin(name, scope)), scope.label(name))
        return path == typed or path.endswith("/" + typed)

    def inner_matches(self, typed: str) -> list[str]:
        names = self._inner if "@" in typed else self._inner_by_last_part[_last_part(typed)]
        return [name for name in names if self._fits(typed, name, name, self._model.index)]

    @cached_property
    def _enclosed(self) -> list[Enclosed]:
        graph, found = self._model.index, list[Enclosed]()
        paths: dict[Scope, tuple[str, str]] = {graph: ("", "")}

        def inside(scope: Scope) -> Iterator[Scope]:
            prefix, outermost = paths[scope]
            for name in scope.nodes if scope.function else self._among:
                for function in mentioned_functions(scope.nodes[name]):
                    if function in graph.functions:
                        paths.setdefault(graph.body(function), (f"{prefix}{name}/", outermost or name))
                        yield graph.body(function)

        for scope in walk(list(paths), inside):
            if scope.function:
                prefix, outermost = paths[scope]
                found += (Enclosed(prefix + name, scope, name, outermost) for name in scope.nodes)
        return found

    def enclosed_matches(self, typed: str) -> list[Enclosed]:
        matches = [each for each in self._enclosed if self._fits(typed, each.path, each.name, each.scope)]
        return [each for each in matches if each.path == typed] or matches


class Names:
    """Resolves names, and reports all the wrong ones at once in `check`.

    An inner name is only a node's once its call is inlined. So go on with `model`, which may by then be a copy.
    """

    def __init__(self, model: Model, signature: Signature | None = None) -> None:
        self.model = self._given = model
        self._signature = signature or NO_SIGNATURE
        self._lacks_default = signature is None and bool(model.signatures) and not model.signature()
        self._has_inlined_signature = self._has_inlined_all = False
        self._wrong: list[Finding] = []
        self._pools: dict[str, _Pool] = {}
        self._searches_for_near_names = 0

    def _keys(self, side: Side) -> Mapping[str, TensorSpec]:
        return self._signature.inputs if side is Side.INPUT else self._signature.outputs

    # Inner names

    def _needed(self) -> set[str]:
        """By the signature. Without one, any node may be meant."""
        index = self.model.index
        if not self._signature.outputs:
            return set(index.nodes)
        return index.ancestors(Ref.parse(spec.name).node for spec in self._signature.outputs.values())

    def _of_signature(self) -> list[str]:
        """The nodes that it needs, with its calls inlined."""
        if not self._has_inlined_signature:
            self.model, self._has_inlined_signature = inlined(self.model, self._needed(), keeps_paired=True), True
        needed = self._needed()
        return [name for name in self.model.index.nodes if name in needed]

    def _pool(self, key: str, nodes: Callable[[], list[str]]) -> _Pool:
        if key not in self._pools:
            among = nodes()  # first, since that may change the model
            self._pools[key] = _Pool(self.model, among)
        return self._pools[key]

    def _searches(self) -> Iterator[_Pool]:
        """The nodes to look among: those that the signature needs, then the rest of its calls, then all."""
        yield self._pool("signature", self._of_signature)
        # Keras traces a recurrent cell once outside its loop, and never uses that.
        yield self._pool("graph", lambda: list(self.model.index.nodes))
        if not self._has_inlined_all:
            self.model, self._has_inlined_all = inlined(self.model), True
            self._pools.clear()
            yield self._pool("graph", lambda: list(self.model.index.nodes))

    def find_enclosed(self, typed: str) -> list[Enclosed]:
        for among in self._searches():
            if among.inner_matches(typed):
                break
            if found := among.enclosed_matches(typed):
                return found
        return []

    def _inner(self, typed: str, role: str, side: Side) -> str | Finding | None:
        if not self.model.original.index.functions:
            return None
        for among in self._searches():
            matches = among.inner_matches(typed)
            if typed in matches or len(matches) == 1:
                return typed if typed in matches else matches[0]
            if matches:
                return ambiguous(typed, role, matches)
            inside = among.enclosed_matches(typed)
            if inside and (
                self._has_inlined_all or not callee(self.model.index, self.model.index.nodes[inside[0].outermost])
            ):
                return self._out_of_reach(typed, role, side, inside[0].outermost)
        return None

    def _out_of_reach(self, typed: str, role: str, side: Side, outermost: str) -> Finding:
        op = self.model.index.ops[outermost]
        reason = f"the function of {outermost} ({op}), which runs on its own"
        if op in traits.LOOPS:
            reason = f"the loop {outermost}, so it has a value for each round and none outside it"
        elif op in traits.BRANCHES:
            reason = f"a branch of {outermost}, so it has a value only when that branch is taken"
        hint = [f"Name an input or an output of that node instead. tfctl inspect lists them: --node {outermost}"]
        # A guess at an input's name, such as x, often ends the name of some inner node by chance.
        if side is Side.INPUT and (inputs := self._listed_ends(side)):
            hint.append(f"The graph's inputs are {inputs}.")
        return error("unknown-name", f"{role} '{typed}' is inside {reason}", hint, typed)

    # Any name

    def find(self, name: str, role: str, side: Side, *, inner: bool = True) -> Ref | Finding | None:
        """A key of that side, else a top-level node, another key or an inner node. None if nothing has that name.

        A node that has a key's name is still reached as name:0.
        """
        ref = Ref.parse(name)
        other = Side.OUTPUT if side is Side.INPUT else Side.INPUT
        own, others = self._keys(side), self._keys(other)
        if ref.node in self.model.original.index.nodes and name.removeprefix("^") not in own:
            return ref
        if spec := own.get(name) or others.get(name):
            return Ref.parse(spec.name)
        if ref.index <= 0 and (spec := own.get(ref.node) or others.get(ref.node)):
            tensor = Ref.parse(spec.name)
            return Ref(tensor.node, CONTROL) if ref.index == CONTROL else tensor
        if self._lacks_default and any(
            name in (*each.inputs, *each.outputs) for each in self.model.signatures.values()
        ):
            return None  # and not an inner node whose name ends so by chance
        found = self._inner(ref.node, role, side) if inner else None
        return Ref(found, ref.index) if isinstance(found, str) else found

    @cached_property
    def _suggestible(self) -> list[str]:
        """The signature's nodes, without the weights and what is computed from them alone."""
        names = self._of_signature()
        index = self.model.index
        inputs = [Ref.parse(spec.name).node for spec in self._signature.inputs.values()]
        starts = index.with_op(traits.INPUTS | traits.PIPELINE_ENDS)
        fed = index.descendants([*inputs, *starts])
        weights = index.descendants(index.with_op({"Const", *traits.VARIABLES}), stop=fed)
        chores = {name for name in names if index.outputs(name) == [] and not self.model.is_inner(name)}
        return [name for name in names if name not in weights or name in chores or not starts]

    def _ends_of_layer(self, typed: str) -> list[str]:
        """For each scope called `typed`, the last node whose value leaves it. A float goes before a mask."""
        suggestible = set(self._suggestible)
        index, ends = self.model.index, dict[str, list[str]]()
        for name in index.order:
            before, found, _ = f"/{name}".partition(f"/{typed}/")
            if found and name in suggestible and index.outputs(name):
                scope = (before + found)[1:]
                users = [user for user in index.data_users(name) if user in suggestible]
                if not users or not all(user.startswith(scope) for user in users):
                    ends.setdefault(scope, []).append(name)

        def is_float(name: str) -> bool:
            return dtypes.is_float(dtypes.name(index.type_of(Ref(name, 0))))

        return [max(reversed(names), key=is_float) for names in ends.values()]

    @cached_property
    def _endpoints(self) -> Endpoints:
        return likely_endpoints(self.model.original)

    def suggest(self, typed: str, side: Side) -> list[str]:
        """Only for the first few wrong names, since each takes a search of the whole graph."""
        self._searches_for_near_names += 1
        if self._searches_for_near_names > MOST_SUGGESTIONS:
            return []
        keys = list(self._keys(side))
        if side is Side.INPUT:
            inputs = keys or [ref.node for ref in self._endpoints.inputs]
            if close := nearest(typed, inputs):
                return close
        if ends := self._ends_of_layer(typed):
            return ends[:3]
        # An inner node is compared by as many parts of its path as were typed.
        by_tail: dict[str, list[str]] = {key: [key] for key in keys}
        parts = typed.count("/") + 1
        for name in self._suggestible:
            tail = "/".join(name.split("/")[-parts:]) if self.model.is_inner(name) else name
            by_tail.setdefault(tail, []).append(name)
        return [name for tail in nearest(typed, by_tail) for name in by_tail[tail]][:3]

    def _listed_ends(self, side: Side) -> str:
        ends = self._endpoints.inputs if side is Side.INPUT else self._endpoints.outputs
        names = list(self._keys(side)) or [str(ref) for ref in ends]
        return listing(names, _MOST_LISTED) if names else ""

    def _advice(self, typed: str, side: Side) -> str:
        if self._lacks_default:
            names = listing(self.model.signatures, _MOST_LISTED)
            return f"It has no default signature. To use keys, pick one with {self.model.flag('signature')}: {names}."
        if close := self.suggest(typed, side):
            return f"Did you mean {' or '.join(close)}?"
        ends = self._listed_ends(side)
        return f"Its {side.value}s are {ends}." if ends else ""

    def explain(self, name: str, ref: Ref | None, role: str, side: Side) -> Finding:
        """Why `name` is wrong. `ref` is what `find` gave for it."""
        if ref is None or ref.node not in self.model.index.nodes:
            hint = self._advice(Ref.parse(name).node, side)
            return error("unknown-name", f"{role} '{name}' is not in {self.model.label}", hint, name)
        outputs = len(self.model.index.outputs(ref.node))
        message = f"{role} '{name}' does not exist: {ref.node} has {count(outputs, 'output')}"
        hint = f"The last is {ref.node}:{outputs - 1}." if outputs else "It can only be named as a node."
        return error("unknown-name", message, hint, name)

    def _checked(self, name: str, found: Ref | Finding | None, role: str, side: Side) -> Ref:
        if isinstance(found, Ref) and self.model.index.has(found):
            return found
        self._wrong.append(found if isinstance(found, Finding) else self.explain(name, found, role, side))
        return Ref.parse(name)

    def tensor(self, name: str, role: str, side: Side) -> Ref:
        keys = self._keys(side)
        ref = Ref.parse(keys[name].name if name in keys else name)
        if ref.index == CONTROL:
            self._wrong.append(error("unknown-name", f"{role} '{name}' is a control input, not a tensor", "", name))
            return ref
        if side is Side.INPUT and self.model.index.readers_of(ref):  # it may be absent, and mend a dangling input
            return ref
        return self._checked(name, ref if name in keys else self.find(name, role, side), role, side)

    def tensor_or_node(self, name: str, role: str) -> Ref:
        """A node with no output, such as a training step, stands for itself."""
        found = None if name in self._keys(Side.OUTPUT) or ":" in name else self.find(name, role, Side.OUTPUT)
        if isinstance(found, Ref) and found.index == 0 and self.model.index.output_types(found.node) == []:
            return Ref(found.node, CONTROL)
        return self.tensor(name, role, Side.OUTPUT)

    def node(self, name: str, role: str) -> str:
        found = self.find(str(Ref(Ref.parse(name).node, CONTROL)), role, Side.OUTPUT)
        return self._checked(name, found, role, Side.OUTPUT).node

    def feeds(self, typed: Sequence[Assignment]) -> dict[Ref, Value]:
        """Each --feed's tensor, and its VALUE."""
        fed: dict[Ref, Value] = {}
        for name, value in typed:
            ref = self.tensor(name, "feed", Side.INPUT)
            if ref in fed and not self._wrong:
                raise usage(f"{ref} is fed twice", "", "--feed")
            fed[ref] = value
        return fed

    def default_outputs(self) -> list[tuple[Ref, str | None]]:
        """What to compute when nothing is named, each with its key. A signature may name what the graph lacks."""
        signature = None if self._signature is NO_SIGNATURE else self._signature
        outputs = default_outputs(self._given, signature)
        for ref, _ in outputs:
            self.tensor(str(ref), "the signature's output", Side.OUTPUT)
        self.check()
        return outputs

    def check(self) -> None:
        if self._wrong:
            raise TfctlError(Exit.USAGE, *self._wrong)
