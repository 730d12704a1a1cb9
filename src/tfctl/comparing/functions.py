"""Which function of one graph stands for which of the other, and how they differ. Their names do not tell."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tfctl.comparing.exported import ExportView, saver_functions, stem
from tfctl.comparing.matching import match
from tfctl.graphs.analysis.differences import (
    IGNORED_ATTRIBUTES,
    Changed,
    Differences,
    changed_by,
    compare_bodies,
    returned,
    shared_nodes,
)
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.walk import walk

#: A function of each graph.
Pair = tuple[str, str]


def call_sites(first: ExportView, second: ExportView) -> Iterator[tuple[str, str, Pair]]:
    """Wherever a node of both names a function: the node, the place in it, and the two functions."""
    for name, other in shared_nodes(first, second):
        if ours := first.callees(name):
            theirs = second.callees(other)
            yield from ((name, place, (ours[place], theirs[place])) for place in ours if place in theirs)


class _Library:
    def __init__(self, model: Model) -> None:
        self._model, self.graph = model, model.index
        #: Shorter names first, so that those with one stem are in the order of their counters.
        self.names = sorted(self.graph.functions.keys() - saver_functions(self.graph), key=lambda n: (len(n), n))
        self._outlines: dict[str, tuple[bytes, list[str]]] = {}

    def view(self, function: str, *, by_position: bool = True) -> ExportView:
        body = self.graph.body(function)
        labels = {name: f"argument {number}" for number, name in enumerate(body.arguments, 1)} if by_position else {}
        return ExportView(self._model, body, labels)

    def _outline(self, function: str) -> tuple[bytes, list[str]]:
        """A digest of its own body, and the functions that it names."""
        if function not in self._outlines:
            view, callees = self.view(function), list[str]()
            types = [argument.type for argument in view.scope.arguments.values()]
            digest = hashlib.sha256(repr((types, returned(view))).encode())
            for label, name in sorted(view.names.items()):
                node, scope = view.node(name), view.scope
                edges = view.labelled(scope.data_inputs(name)), sorted(view.labelled(scope.control_inputs(name)))
                digest.update(repr((label, node.op, node.device, edges)).encode())
                for key in sorted(set(node.attr).difference(IGNORED_ATTRIBUTES)):
                    digest.update(key.encode() + node.attr[key].SerializeToString(deterministic=True))
                callees += view.callees(name).values()
            self._outlines[function] = digest.digest(), callees
        return self._outlines[function]

    def content(self, function: str) -> tuple[bytes, ...]:
        """Many functions only call another, so what they call is part of what they are."""
        return tuple(self._outline(each)[0] for each in walk([function], lambda name: self._outline(name)[1]))

    def outermost(self, functions: list[str]) -> list[str]:
        called = {callee for function in functions for callee in self._outline(function)[1]}
        return [function for function in functions if function not in called]


class FunctionPairing:
    """Pairs by call site, from the `called` pairs inwards; and what nothing calls, by content and name stem."""

    def __init__(self, a: Model, b: Model, called: Iterable[Pair]) -> None:
        self._libraries = _Library(a), _Library(b)
        self._pairs: dict[Pair, list[Changed]] = {}
        self._callers: dict[Pair, list[Pair]] = defaultdict(list)
        self._follow(called)
        self._pair_uncalled(*(self._libraries[side].outermost(self._unpaired(side)) for side in (0, 1)))
        self._pair_uncalled(self._unpaired(0), self._unpaired(1))

    def _compare(self, pair: Pair) -> list[Pair]:
        """Returns the pairs that this one calls."""
        if pair in self._pairs:
            return []
        sides = list(zip(self._libraries, pair, strict=True))
        # One more argument moves all that follow it. The function then differs anyway, and names say better where.
        by_position = len({len(library.graph.body(name).arguments) for library, name in sides}) == 1
        first, second = (library.view(name, by_position=by_position) for library, name in sides)
        self._pairs[pair] = changed_by(pair[0], compare_bodies(first, second))
        called = [inner for _, _, inner in call_sites(first, second)]
        for inner in called:
            self._callers[inner].append(pair)
        return called

    def _follow(self, pairs: Iterable[Pair]) -> None:
        for _ in walk(pairs, self._compare):
            pass

    def _unpaired(self, side: int) -> list[str]:
        paired = {pair[side] for pair in self._pairs}
        return [name for name in self._libraries[side].names if name not in paired]

    def _pair_uncalled(self, first: list[str], second: list[str]) -> None:
        likenesses = [
            lambda side, name: (stem(name), self._libraries[side].content(name)),
            lambda side, name: stem(name),
            lambda side, name: self._libraries[side].content(name),
        ]
        self._follow(match(first, second, likenesses).items())

    def affected(self) -> set[Pair]:
        """The pairs that differ, and those that call them."""
        return set(walk((pair for pair, changes in self._pairs.items() if changes), self._callers.__getitem__))

    def differences(self) -> Differences:
        changed = [change for pair in sorted(self._pairs) for change in self._pairs[pair]]
        return Differences(added=sorted(self._unpaired(1)), removed=sorted(self._unpaired(0)), changed=changed)
