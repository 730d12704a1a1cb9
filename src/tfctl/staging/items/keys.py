"""What is put: the tensors of an item, and the order of the keys."""

from __future__ import annotations

import random
from collections.abc import Iterator

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.records.sources.datasets import Dataset
from tfctl.runtime.builder import Builder

_CHUNK = 8192
_MOST_SAVED = 10**7


class _Shuffle:
    """A seeded permutation of range(size) that needs no table: a Feistel network, reapplied until it lands in range."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = np.uint64(size)
        self._half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))  # the bits in each half of a number
        generator = random.Random(seed)
        self._round_keys = [np.uint64(generator.getrandbits(64)) for _ in range(8)]

    def __call__(self, numbers: Array, inverse: bool = False) -> Array:
        result, half = numbers.astype(np.uint64), self._half
        round_keys = self._round_keys[::-1] if inverse else self._round_keys
        pending = np.arange(len(result))
        while len(pending):
            left, right = result[pending] >> half, result[pending] & ((np.uint64(1) << half) - np.uint64(1))
            for key in round_keys:
                mixed = (right ^ key) * np.uint64(0x9E3779B97F4A7C15)
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
                left, right = right, left ^ (mixed >> (np.uint64(64) - half))
            result[pending] = (right << half) | left
            pending = pending[result[pending] >= self._size]
        return result.astype(np.int64)


class Keys:
    """The keys in the order that they are put. Only a list that was typed out takes memory."""

    def __init__(self, order: str | list[int] = "ascending", count: int | None = None, seed: int = 0) -> None:
        """`order` is ascending, descending, shuffled, or the keys themselves."""
        self.order, self.listed = order, order if isinstance(order, list) else None
        self.count = len(self.listed) if self.listed else 100 if count is None else count
        if count not in (None, self.count):
            raise usage(f"--keys lists {self.count} keys, but --items is {count}", "Leave out --items.", "--items")
        self._shuffle = _Shuffle(max(1, self.count), seed)

    @property
    def has_duplicates(self) -> bool:
        return self.listed is not None and len(set(self.listed)) < self.count

    def widest(self) -> int:
        """The key with the longest text."""
        return max(self.listed or [self.count - 1], key=lambda key: len(str(key)))

    def between(self, start: int, stop: int) -> Array:
        if self.listed is not None:
            return np.array(self.listed[start:stop], np.int64)
        positions = np.arange(start, min(stop, self.count), dtype=np.int64)
        if self.order == "shuffled":
            return self._shuffle(positions)
        if self.order == "descending":
            return self.count - 1 - positions
        return positions

    def chunks(self, size: int = _CHUNK) -> Iterator[Array]:
        at_once = max(1, _CHUNK // size) * size  # shuffling is quicker on many keys
        for start in range(0, self.count, at_once):
            keys = self.between(start, start + at_once)
            for at in range(0, len(keys), size):
                yield keys[at : at + size]

    def ascending(self) -> Iterator[int]:
        return iter(range(self.count) if self.listed is None else sorted(self.listed))

    def ascending_chunks(self, size: int) -> Iterator[Array]:
        listed = None if self.listed is None else np.sort(np.array(self.listed, np.int64))
        for start in range(0, self.count, size):
            stop = min(start + size, self.count)
            yield np.arange(start, stop, dtype=np.int64) if listed is None else listed[start:stop]

    def add_dataset(self, builder: Builder, ascending: bool = False) -> Dataset:
        """For a saved graph."""
        if self.listed is None and (ascending or self.order != "shuffled"):
            is_reversed = self.order == "descending" and not ascending
            return Dataset.range(builder, range(self.count)[:: -1 if is_reversed else 1])
        if self.count > _MOST_SAVED:
            raise usage(f"a saved graph holds at most {_MOST_SAVED:,} shuffled keys", "", "--emit-graph", "too-large")
        keys = self.between(0, self.count)
        return Dataset.slices(builder, builder.constant(np.sort(keys) if ascending else keys, "int64"), "int64", ())

    def room_to_take_in_order(self) -> int:
        """When the j-th smallest key arrives, the area holds all that came before it, less the j already taken."""
        if self.listed is not None:
            return int((np.argsort(self.listed, kind="stable") + 1 - np.arange(self.count)).max())
        if self.order != "shuffled":
            return 1 if self.order == "ascending" else self.count
        room = 1
        for start in range(0, self.count, _CHUNK):
            if self.count - start <= room:
                break
            ranks = np.arange(start, min(start + _CHUNK, self.count))
            room = max(room, int((self._shuffle(ranks, inverse=True) + 1 - ranks).max()))
        return room
