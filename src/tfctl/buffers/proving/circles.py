"""Circles of gets and puts that wait for each other. Where a wait is not certain, it is taken not to happen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from tfctl.graphs.analysis.calls import callee, takes_lists
from tfctl.graphs.analysis.resources import Use
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.call_edges import always_passed_as
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.walk import walk
from tfctl.runtime.graph import CONTROL, Ref


class _Kind(Enum):
    #: A node has ended, or an argument has its value.
    NODE = auto()
    #: The body of some call of a function may start.
    BODY = auto()
    #: A call's control inputs have ended.
    START = auto()
    #: A call has given one of its results.
    RESULT = auto()
    #: The buffer of a get has had an item.
    ITEM = auto()


class _Event(NamedTuple):
    kind: _Kind
    scope: Scope
    node: str = ""
    number: int = 0


class _Needs(NamedTuple):
    events: list[_Event]
    is_one_enough: bool = False

    @property
    def number(self) -> int:
        """How many of the events have to happen first."""
        return 1 if self.events and self.is_one_enough else len(self.events)


@dataclass(frozen=True)
class GetsAndPuts:
    """Gets, and the only puts that can give them an item."""

    gets: Sequence[Use]
    puts: Sequence[Use]


class _Events:
    """Which events must come before which. All the calls of a function count as one, the one that waits least."""

    def __init__(self, graph: GraphIndex, groups: Sequence[GetsAndPuts]) -> None:
        self._graph, self._groups = graph, groups
        self._group_of = {(get.scope, get.node): number for number, each in enumerate(groups) for get in each.gets}

    def _body(self, scope: Scope, name: str) -> Scope | None:
        function = callee(self._graph, scope.nodes[name]) if name in scope.nodes else None
        return self._graph.body(function) if function and not takes_lists(self._graph.functions[function]) else None

    def _made(self, scope: Scope, refs: Iterable[Ref]) -> list[_Event]:
        return [
            _Event(_Kind.RESULT, scope, ref.node, ref.index)
            if ref.index != CONTROL and self._body(scope, ref.node)
            else _Event(_Kind.NODE, scope, ref.node)
            for ref in refs
        ]

    def _of_argument(self, scope: Scope, name: str) -> _Needs:
        inputs = always_passed_as(self._graph, scope, name)
        return _Needs([event for outer, ref in inputs for event in self._made(outer, [ref])], is_one_enough=True)

    def _of_node(self, scope: Scope, name: str) -> _Needs:
        if name in scope.arguments:
            return self._of_argument(scope, name)
        if name not in scope.nodes or scope.ops[name] in traits.NEED_NOT_WAIT:
            return _Needs([])
        if body := self._body(scope, name):
            effects = [_Event(_Kind.NODE, body, effect) for effect in body.control_results()]
            return _Needs([_Event(_Kind.START, scope, name), *effects])
        if scope.ops[name] in traits.CALLING:  # TensorFlow expands a branch or loop, so a result may not need them all
            return _Needs([_Event(_Kind.START, scope, name)])
        events = self._made(scope, scope.inputs[name])
        if scope.function:
            events.append(_Event(_Kind.BODY, scope))
        if (scope, name) in self._group_of:
            events.append(_Event(_Kind.ITEM, self._graph, number=self._group_of[scope, name]))
        return _Needs(events)

    def needs(self, event: _Event) -> _Needs:
        kind, scope, name, number = event
        match kind:
            case _Kind.NODE:
                return self._of_node(scope, name)
            case _Kind.BODY:
                starts = [_Event(_Kind.START, outer, call) for outer, call in self._graph.calls_of(scope)]
                return _Needs(starts, is_one_enough=True)
            case _Kind.START:
                outer_body = [_Event(_Kind.BODY, scope)] if scope.function else []
                return _Needs(self._made(scope, scope.control_inputs(name)) + outer_body)
            case _Kind.RESULT:
                body = self._body(scope, name)
                return _Needs(self._made(body, body.results()[number : number + 1]) if body else [])
            case _Kind.ITEM:
                puts = self._groups[number].puts
                return _Needs([_Event(_Kind.NODE, put.scope, put.node) for put in puts], is_one_enough=True)


def _never_happening(events: _Events, roots: Iterable[_Event]) -> dict[_Event, _Needs]:
    """The events, among the roots and what they need, that no order of runs can bring about."""
    needs: dict[_Event, _Needs] = {}
    waiting: dict[_Event, list[_Event]] = defaultdict(list)
    for event in walk(roots, lambda event: needs[event].events):
        needs[event] = events.needs(event)
        for needed in needs[event].events:
            waiting[needed].append(event)
    lacking = {event: before.number for event, before in needs.items()}

    def released(event: _Event) -> Iterator[_Event]:
        for later in waiting[event]:
            lacking[later] -= 1
            if lacking[later] == 0:
                yield later

    happening = set(walk([event for event, number in lacking.items() if number == 0], released))
    return {event: before for event, before in needs.items() if event not in happening}


def circular_waits(graph: GraphIndex, groups: Sequence[GetsAndPuts]) -> Iterator[list[tuple[int, Use]]]:
    """Each circle of gets whose puts all wait for the next, with each get's position in `groups`."""
    gets = {_Event(_Kind.NODE, get.scope, get.node): get for group in groups for get in group.gets}
    stuck, seen = _never_happening(_Events(graph, groups), gets), set[_Event]()

    def cause(event: _Event) -> list[_Event]:
        return [before for before in stuck[event].events if before in stuck][:1]

    for start in gets:
        if start not in stuck or start in seen:
            continue
        path = list(walk([start], lambda event: [before for before in cause(event) if before not in seen]))
        (closing,) = cause(path[-1])
        if closing not in seen:  # otherwise it only waits behind a circle that is known
            circle = path[path.index(closing) :]
            steps = zip(circle, [*circle[1:], closing], strict=True)
            if found := [(item.number, gets[get]) for get, item in steps if item.kind is _Kind.ITEM]:
                yield found
        seen.update(path)
