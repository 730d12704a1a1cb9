"""The nodes of a graph and of its loops, branches and calls, as one graph with one tree of names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.call_edges import ScopedRef, bodies_of, passed_at
from tfctl.graphs.ir.index import Scope
from tfctl.inspecting.layers import Path, path_of
from tfctl.runtime.graph import CONTROL, Ref


@dataclass(eq=False)
class ShownNode:
    scope: Scope
    name: str
    op: str
    path: Path
    sources: list[Tensor] = field(default_factory=list, repr=False)


class Tensor(NamedTuple):
    step: ShownNode
    number: int


class Steps:
    """A function's body is placed under the first node that runs it, so that no graph can multiply here."""

    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.index
        self.all: list[ShownNode] = []
        self.at: dict[tuple[Scope, str], ShownNode] = {}
        self._callers: dict[Scope, ShownNode] = {}
        for name in self._graph.nodes:
            self._add(self._graph, name, path_of(model, name))
        for step in self.all:  # the list grows as it is read
            for body in self._bodies(step):
                if body not in self._callers:
                    self._place(body, step)
        for step in self.all:
            step.sources = [tensor for scope, ref in self._inputs(step) for tensor in self.tensors(scope, ref)]
        self._join_namesakes()

    def _add(self, scope: Scope, name: str, path: Path) -> None:
        step = self.at[scope, name] = ShownNode(scope, name, scope.ops[name], path)
        self.all.append(step)

    def _bodies(self, step: ShownNode) -> list[Scope]:
        return bodies_of(self._graph, step.scope, step.name)

    def _place(self, body: Scope, caller: ShownNode) -> None:
        self._callers[body] = caller
        outer = caller.path
        if len(self._bodies(caller)) > 1 and body.function:
            outer = (*outer, body.function.signature.name)
        for name in body.nodes:
            parts = name.split("/")
            if caller.path[-1] in parts[:-1]:  # TensorFlow repeats the caller's name in those of a body
                parts = parts[parts.index(caller.path[-1]) + 1 :]
            self._add(body, name, (*outer, *parts))

    def _inputs(self, step: ShownNode) -> list[ScopedRef]:
        """A node that runs a body comes after that body."""
        given = [(step.scope, ref) for ref in step.scope.data_inputs(step.name)]
        bodies = [body for body in self._bodies(step) if self._callers[body] is step]
        if not bodies:
            return given
        first = self._graph.callees(step.scope.nodes[step.name])[1]
        return given[:first] + [(body, ref) for body in bodies for ref in body.results()]

    def _bound_to(self, body: Scope, argument: str) -> list[ScopedRef]:
        caller = self._callers[body]
        return passed_at(self._graph, caller.scope, caller.name, body.argument_positions[argument])

    def tensors(self, scope: Scope, ref: Ref) -> list[Tensor]:
        """What a tensor stands for, behind arguments and behind the IdentityN that is left of a call."""
        found, pending, seen = [], [(scope, ref)], {(scope, ref)}
        while pending:
            scope, ref = pending.pop()
            behind = []
            if ref.node in scope.arguments:
                behind = self._bound_to(scope, ref.node)
            elif scope.ops.get(ref.node) == "IdentityN" and ref.index != CONTROL:
                behind = [(scope, each) for each in scope.data_inputs(ref.node)[ref.index :][:1]]
            elif step := self.at.get((scope, ref.node)):
                found.append(Tensor(step, ref.index))
            pending += [place for place in behind if place not in seen]
            seen.update(behind)
        return found

    def _join_namesakes(self) -> None:
        """A node with the name of a scope is that scope's result, and goes inside it."""
        parents = {step.path[:-1] for step in self.all}
        for step in self.all:
            if step.path in parents:
                step.path = (*step.path, step.path[-1])

    def only_hands_on(self, step: ShownNode) -> bool:
        """Whether it is an Identity that TensorFlow or inlining added, and that the author would not know."""
        is_inner = step.scope.function is not None or self._model.is_inner(step.name)
        return step.op == "Identity" and (is_inner or self._model.is_glue(step.name))
