"""A staging area as TensorFlow really keeps it, miscounts included, so that an op's wait is known beforehand."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from tfctl.buffers import wording
from tfctl.buffers.spec import BufferSpec

_WRAP = 2**64  # TensorFlow's count is unsigned, and refunds can take it below zero
#: By its number in the item, the bytes of each tensor.
Sizes = Mapping[int, int]


class Wait(Enum):
    KEY = auto()
    CAPACITY = auto()
    MEMORY = auto()


def charge(sizes: Sizes) -> int:
    """A put is charged for its last tensor only."""
    return sizes[max(sizes)]


@dataclass
class AreaModel:
    area: BufferSpec
    #: How many tensors make an item.
    tensors: int = 1
    held: dict[int, dict[int, int]] = field(default_factory=dict)
    incomplete: dict[int, dict[int, int]] = field(default_factory=dict)
    true_bytes: int = 0
    #: What TensorFlow takes `true_bytes` to be.
    counted: int = 0
    #: Why `counted` has drifted from the truth, each reason once.
    miscounts: dict[str, None] = field(default_factory=dict)

    def has(self, key: int | None) -> bool:
        """None stands for any key."""
        return bool(self.held) if key is None else key in self.held

    def put_waits_for(self, sizes: Sizes) -> Wait | None:
        """None if the put would return, if only with an error."""
        limit = self.area.memory_limit
        if 0 < limit < charge(sizes):
            return None  # it is refused at once
        if 0 < self.area.capacity <= len(self.held) and len(sizes) == self.tensors:
            return Wait.CAPACITY
        return Wait.MEMORY if 0 < limit < (self.counted + charge(sizes)) % _WRAP else None

    def put(self, key: int, sizes: Sizes) -> bool:
        """Returns whether a duplicate key's value was dropped."""
        item, size = dict(sizes), sum(sizes.values())
        self.true_bytes += size
        self.counted += charge(sizes)
        if charge(sizes) != size:
            self.miscounts[wording.LAST_TENSOR_ONLY] = None
        if len(item) < self.tensors:
            item = self.incomplete.pop(key, {}) | item
            if len(item) < self.tensors:
                self.incomplete[key] = item
                return False
        if key in self.held:
            self.true_bytes -= sum(item.values())
            self.miscounts[wording.DUPLICATE_LEAKS] = None
            return True
        self.held[key] = item
        return False

    def _taken(self, key: int, only: Collection[int]) -> dict[int, int]:
        return {number: size for number, size in self.held.get(key, {}).items() if not only or number in only}

    def take(self, key: int, only: Collection[int] = ()) -> None:
        """`only` numbers the tensors of a partial get. The item stays until its last tensor has been taken."""
        taken = self._taken(key, only)
        self.true_bytes -= sum(taken.values())
        self.counted -= sum(taken.values())
        if rest := {number: size for number, size in self.held.pop(key, {}).items() if number not in taken}:
            self.held[key] = rest

    def peek(self, key: int, only: Collection[int] = ()) -> None:
        self.counted -= sum(self._taken(key, only).values())
        self.miscounts[wording.PEEK_REFUNDS] = None

    def clear(self) -> None:
        self.held, self.incomplete, self.miscounts = {}, {}, {}
        self.true_bytes = self.counted = 0
