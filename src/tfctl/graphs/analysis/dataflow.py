"""Which nodes the values of some outputs depend on. Control edges do not count, nor a loop's unused state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.call_edges import ScopedRef, passed_at, returned_as
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.walk import walk
from tfctl.runtime.graph import CONTROL, Ref


class Sources:
    """Gives the tensors that one tensor is made from. `running` are the top-level nodes that run."""

    def __init__(self, graph: GraphIndex, running: set[str], fed: Collection[Ref] = ()) -> None:
        self._graph, self._running, self._fed = graph, running, fed

    def _loop_condition(self, scope: Scope, caller: str) -> list[ScopedRef]:
        """It decides the number of rounds, so each of a loop's variables depends on it. Other callers have none."""
        function = attribute(scope.nodes[caller], "cond").func.name
        if scope.ops[caller] not in traits.LOOPS or function not in self._graph.functions:
            return []
        condition = self._graph.body(function)
        return [(condition, ref) for ref in condition.results()[:1]]

    def _passed_at(self, scope: Scope, caller: str, position: int) -> list[ScopedRef]:
        return passed_at(self._graph, scope, caller, position) + self._loop_condition(scope, caller)

    def _of_argument(self, body: Scope, name: str) -> Iterator[ScopedRef]:
        for scope, caller in self._graph.calls_of(body):
            if scope.function or caller in self._running:
                yield from self._passed_at(scope, caller, body.argument_positions[name])

    def __call__(self, tensor: ScopedRef) -> Iterator[ScopedRef]:
        scope, (name, number) = tensor
        if name in scope.arguments:
            yield from self._of_argument(scope, name)
        if name not in scope.nodes or (scope is self._graph and Ref(name, number) in self._fed):
            return
        op, inputs = scope.ops[name], [(scope, ref) for ref in scope.data_inputs(name)]
        functions, first = self._graph.callees(scope.nodes[name])
        if number == CONTROL or not (functions or op == "IdentityN"):
            yield from inputs
        elif op == "IdentityN":
            yield from inputs[number : number + 1]
        elif op in traits.LOOPS:  # it gives what it would have passed to the next round
            yield from self._passed_at(scope, name, number)
        else:
            yield from inputs[:first]
            yield from returned_as(self._graph, scope, name, number)


def value_sources(
    graph: GraphIndex,
    outputs: Iterable[Ref],
    also: Iterable[tuple[Scope, str]] = (),
    fed: Collection[Ref] = (),
    stop: Container[str] = (),
) -> dict[Scope, set[str]]:
    """By scope, the nodes whose values reach `outputs`, or any input of the nodes in `also`.

    The walk does not look behind the ops in `stop`.
    """
    outputs = list(outputs)
    roots: list[ScopedRef] = [(graph, ref) for ref in outputs]
    roots += [(scope, Ref(name, CONTROL)) for scope, name in also]
    found: dict[Scope, set[str]] = defaultdict(set)
    sources = Sources(graph, graph.needed_by(outputs, fed), fed)
    for scope, ref in walk(roots, lambda each: () if each[0].ops.get(each[1].node) in stop else sources(each)):
        if ref.node in scope.nodes:
            found[scope].add(ref.node)
    return found


def ops_with_effect(graph: GraphIndex, nodes: Iterable[str]) -> set[str]:
    """Among the ops of these nodes and of the functions that they call."""
    return {op for op in graph.ops_needed_by(list(nodes)) if op not in graph.functions and traits.has_effect(op)}
