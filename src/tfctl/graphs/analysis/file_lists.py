"""The nodes that say which data files a pipeline reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from tfctl.graphs.analysis.strings import Place, Strings, places_run_by
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import text_attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import dtypes

_READERS = traits.RECORD_DATASETS | traits.READS | {"ReadFile", "RecordInput"}
_MATCHERS = traits.MATCHING_DATASETS | {"MatchingFiles"}
_JOINS = {"StringJoin", "Add", "AddV2"}
#: They hand a whole list on, perhaps shuffled or once for each epoch, so they stay when the list is replaced.
#: The empty op is that of a function's argument.
_HAND_ON = {*traits.PASS_THROUGH, *traits.CALLS, "IdentityN", "RandomShuffle", "Reshape", ""}


class FileName(NamedTuple):
    text: str
    is_pattern: bool


@dataclass(frozen=True)
class FileList:
    #: The tensor that holds the whole list; or a RecordInput, which has it in an attribute.
    holder: Place
    #: From the holder to the reader's input.
    trail: list[Place]
    reader: Place
    #: Empty if they are computed or fed.
    names: list[FileName]
    #: Whether a pattern is expected of the holder.
    is_matched: bool = False
    #: Each op on the trail that puts a folder or a suffix around a name, with the input that brings the name.
    joins: tuple[tuple[Place, Place], ...] = ()
    #: Other nodes that match the same patterns. A one-shot iterator has one to size its shuffle, and TFX more to
    #: choose a compression.
    twins: tuple[Place, ...] = ()

    @property
    def whole_list(self) -> list[Place]:
        """The start of the trail, before the names become the elements of a dataset or a queue."""
        return list(takewhile(lambda place: place.part is None, self.trail))

    @property
    def is_picked(self) -> bool:
        """Whether each name is taken out of the list by its number."""
        return any(place.op in traits.PLAIN_GATHERS for place in self.trail[1:])


class _Finder:
    def __init__(self, graph: GraphIndex, nodes: Collection[str]) -> None:
        self._graph, self._strings = graph, Strings(graph, nodes)
        self._matchers = places_run_by(graph, nodes, {"MatchingFiles"})

    def _streams(self, place: Place) -> bool:
        """Whether it is computed anew for each element of a dataset or a queue."""

        def causes(each: Place) -> list[Place]:
            if each.op in traits.PLAIN_GATHERS:  # the number counts too
                return each.inputs()
            return list(self._strings.sources(each)) or each.inputs()

        return any(each.part is not None for each in walk([place], causes))

    def _is_holder(self, place: Place) -> bool:
        is_text = dtypes.name(place.scope.type_of(place.ref)).startswith("string")
        return place.part is None and is_text and place.op not in _HAND_ON and not self._streams(place)

    def _towards_list(self, place: Place) -> list[Place]:
        if self._is_holder(place):
            return []
        if place.op in _MATCHERS:
            return place.inputs()[:1]
        if place.op in _JOINS:
            names = [each for each in place.inputs() if self._streams(each)]
            return names if len(names) == 1 else []
        return list(self._strings.sources(place))

    def _held_by(self, origin: Place, is_pattern: bool) -> list[FileName]:
        return [FileName(text, is_pattern) for text in self._strings.held_by(origin) or () if text]

    def _names(self, holder: Place, is_pattern: bool) -> Iterator[FileName]:
        for origin in self._strings.origins(holder):
            if origin.op == "MatchingFiles":
                for given in origin.inputs():
                    for source in self._strings.origins(given):
                        yield from self._held_by(source, is_pattern=True)
            else:
                yield from self._held_by(origin, is_pattern)

    def lists(self, reader: Place) -> Iterator[FileList]:
        if reader.op == "RecordInput":
            patterns = text_attribute(reader.node, "file_pattern").split(",")
            yield FileList(holder=reader, trail=[], reader=reader, names=[FileName(text, True) for text in patterns])
            return
        for trail in self._trails(reader):
            yield self._file_list(reader, trail)

    def _trails(self, reader: Place) -> Iterator[list[Place]]:
        """For each holder behind a reader, the shortest way from it to the reader's input."""
        position = 1 if reader.op in traits.READS else 0
        first = reader.inputs()[position : position + 1]
        reached_from: dict[Place, Place | None] = dict.fromkeys(first)
        for place in walk(first, self._towards_list):
            for source in self._towards_list(place):
                reached_from.setdefault(source, place)
        for holder in filter(self._is_holder, reached_from):
            trail = [holder]
            while following := reached_from[trail[-1]]:
                trail.append(following)
            yield trail

    def _twins(self, trail: list[Place], names: list[FileName]) -> tuple[Place, ...]:
        if not names:
            return ()
        others = (each for each in self._matchers if each not in trail and not self._streams(each))
        return tuple(each for each in others if list(self._names(each, is_pattern=True)) == names)

    def _file_list(self, reader: Place, trail: list[Place]) -> FileList:
        joins = tuple((place, name) for name, place in pairwise(trail) if place.op in _JOINS)
        is_matched = any(place.op in _MATCHERS for place in trail[1:])
        names = [] if joins else list(self._names(trail[0], is_matched))
        return FileList(
            holder=trail[0],
            trail=trail,
            reader=reader,
            names=names,
            is_matched=is_matched,
            joins=joins,
            twins=self._twins(trail, names),
        )

    def only_sets_up(self, reader: Place) -> bool:
        """Whether what it reads goes into a lookup table or a variable, as a vocabulary does, and into no buffer."""

        def users(place: tuple[Scope, str]) -> list[tuple[Scope, str]]:
            scope, name = place
            is_returned = any(ref.node == name for ref in scope.results())
            callers = self._graph.calls_of(scope) if is_returned else []
            return [*((scope, user) for user in scope.data_users(name)), *callers]

        ops = {scope.ops[name] for scope, name in walk([(reader.scope, reader.ref.node)], users)}
        if reader.op in traits.READS or ops & (traits.PUTS | traits.ITERATOR_INITIALIZERS | {"OneShotIterator"}):
            return False
        return bool(ops & (traits.TABLE_INITIALIZERS | traits.ASSIGNMENTS))


def _is_one_off(found: FileList) -> bool:
    """Whether it is a single file that is read whole, such as a mean image."""
    return found.reader.op == "ReadFile" and all(place.part is None for place in found.trail)


def file_lists(graph: GraphIndex, nodes: Collection[str]) -> list[FileList]:
    """For these top-level nodes and the functions that they call. Names that come out of the data are no list."""
    finder = _Finder(graph, nodes)
    readers = places_run_by(graph, nodes, _READERS)
    found = [each for reader in readers if not finder.only_sets_up(reader) for each in finder.lists(reader)]
    return [each for each in found if each.is_picked or not _is_one_off(each)] or found
