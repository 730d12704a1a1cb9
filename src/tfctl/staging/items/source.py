"""What a pipeline needs to know of its items, wherever they come from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from tfctl.buffers.spec import ItemTensor
from tfctl.files.npy import Array
from tfctl.findings import Finding, TfctlError
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items.keys import Keys

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature
    from tfctl.records.sources.datasets import Dataset


@dataclass(frozen=True)
class Item:
    key: int
    bytes: int
    #: The values of the tensors that `ItemSource.add_values` leaves to be fed.
    feeds: tuple[Array, ...] = ()
    #: If it is a batch, each record's number within all the files.
    numbers: Sequence[int] | Array = ()

    def part(self, positions: list[int]) -> Item:
        """Some records of a batch."""
        size, numbers = self.bytes * len(positions) // len(self.numbers), np.asarray(self.numbers)
        return Item(self.key, size, tuple(each[positions] for each in self.feeds), numbers[positions])


class ItemSource(Protocol):
    keys: Keys
    #: The number of items. None while a pipe's length is unknown.
    total: int | None
    #: Of the tensors that are put.
    dtypes: list[str]
    #: Of the arrays that `decode` gives.
    names: list[str]
    #: In bytes.
    largest_item: int
    #: Whether an item is really that large. Otherwise none is larger.
    largest_is_exact: bool
    #: Records in an item, of which the last may have fewer. 0 if items are not batches.
    batch_size: int
    #: An item's tensors, if a graph can make them from its key alone. Otherwise empty.
    made_from_key: Sequence[ItemTensor]
    #: Whether `items` can be called more than once.
    repeatable: bool
    #: The name scope of each step that `add_values` adds, and what a report calls it.
    stages: Mapping[str, str]

    @property
    def findings(self) -> Sequence[Finding]:
        """What is wrong with the items' source. Reading may add to it."""

    def items(self) -> Iterator[Item]: ...

    def add_dataset(self, builder: Builder) -> Dataset:
        """For a saved graph: each item's key, and then what `add_values` makes its tensors from."""

    def add_values(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[str], list[str]]:
        """Add the tensors to put. Returns them, and what each put feeds, unless that is `read` from the dataset."""

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        """The tensor that `record.PART` names, made from those of an item taken. The shape is one record's."""

    def decode(self, taken: Sequence[Array]) -> list[Array]:
        """An item taken, as the arrays that are saved."""

    def misfit(
        self, items: Sequence[Item], parts: Mapping[str, Sequence[Feature]], casts: Sequence[tuple[str, TensorSpec]]
    ) -> TfctlError | None:
        """The first record that a model cannot take.

        `parts` are those fed, each with what is parsed from it, and `casts` those that must fit an input's dtype.
        """


def with_items(source: ItemSource, items: Callable[[], Iterator[Item]]) -> ItemSource:
    """The same source with other batches, which are keyed by their position."""
    other: Any = copy(source)
    other.total, other.items = None, lambda: (replace(item, key=key) for key, item in enumerate(items()))
    return cast(ItemSource, other)
