"""Epochs and shuffling. The order is tf.data's own, so that a saved graph gives the same batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfctl.files.npy import Array
from tfctl.records.sources.datasets import Dataset
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session

#: Several arrays of one length, with a row for each record.
Part = Sequence[Array]
_POSITIONS_AT_ONCE = 8192


def in_batches(parts: Iterable[Part], size: int) -> Iterator[list[Array]]:
    """The last batch may be short."""
    waiting: list[Part] = []
    missing = size
    for arrays in parts:
        while len(arrays[0]) >= missing:
            rest = [array[:missing] for array in arrays]
            yield [np.concatenate(each) for each in zip(*waiting, rest, strict=True)] if waiting else rest
            waiting, arrays, missing = [], [array[missing:] for array in arrays], size
        if len(arrays[0]):
            waiting.append(arrays)
            missing -= len(arrays[0])
    if missing < size:
        yield [np.concatenate(each) for each in zip(*waiting, strict=True)]


class _Pool:
    """The records that have been read and not yet drawn. They are numbered as they come."""

    def __init__(self, parts: Iterator[Part], room: int) -> None:
        self._parts, self._room = parts, room
        self._arrays: list[Array] = []
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self._read = 0

    def _add(self, part: Part) -> None:
        records = len(part[0])
        if not self._arrays:
            self._arrays = [np.empty((self._room, *array.shape[1:]), array.dtype) for array in part]
        held = len(self._slots) + len(self._free)
        slots = self._free[-records:]
        del self._free[-records:]
        slots += range(held, held + records - len(slots))
        places = np.array(slots)
        for stored, array in zip(self._arrays, part, strict=True):
            stored[places] = array
        self._slots.update(zip(range(self._read, self._read + records), slots, strict=True))
        self._read += records

    def draw(self, positions: list[int]) -> Part:
        last = max(positions)
        while self._read <= last:
            self._add(next(self._parts))
        slots = list(map(self._slots.pop, positions))
        self._free += slots
        places = np.array(slots)
        return [array.take(places, axis=0) for array in self._arrays]


@dataclass(frozen=True)
class Passes:
    epochs: int = 1
    #: The records in the shuffle buffer, or 0.
    shuffle: int = 0
    seed: int = 0

    def of(self, dataset: Dataset, records: int) -> Dataset:
        """tf.data takes the memory for a whole buffer at once, however few records there are."""
        return dataset.passes(self.epochs, min(self.shuffle, records), self.seed)

    def _positions(self, records: int) -> Iterator[Array]:
        """Counted on through all the passes."""
        builder = Builder()
        start, (element,) = (
            self.of(Dataset.range(builder, range(records)), records).batches(_POSITIONS_AT_ONCE).iterate()
        )
        with Session(Graph(builder.graph_def)) as session:
            session.run([], targets=[start])
            next_positions = Call(session, [element])
            for first in range(0, records * self.epochs, _POSITIONS_AT_ONCE):
                (positions,) = next_positions()
                yield positions + np.arange(first, first + len(positions)) // records * records

    def batches(self, read: Callable[[], Iterable[Part]], records: int | None, size: int) -> Iterator[Part]:
        """`read` gives one pass. A batch may hold the end of one and the beginning of the next."""
        batches = in_batches((part for _ in range(self.epochs if records != 0 else 1) for part in read()), size)
        if self.shuffle and records:
            pool = _Pool(batches, min(min(self.shuffle, records) + 2 * size, records * self.epochs))
            for (positions,) in in_batches(([each] for each in self._positions(records)), size):
                yield pool.draw(positions.tolist())
        yield from batches  # after a shuffle there are none, and this closes the files
