"""What export, preview, statistics and staging need of records, whatever kind of file holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import Finding
from tfctl.records.layout import Field

if TYPE_CHECKING:
    from tfctl.runtime.builder import Builder
    from tfctl.runtime.graph import TensorSpec

#: By field name, in the fields' order: an array with one entry of its first axis for each record.
Columns = dict[str, Array]


@dataclass(frozen=True)
class Block:
    """Consecutive records of one file. They are decoded only if `columns` is asked for."""

    path: str
    #: The number of its first record within its file.
    first: int
    #: The records as they are stored, one an entry of the first axis.
    rows: Array
    decode: Callable[[Array], Columns]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def columns(self) -> Columns:
        return self.decode(self.rows)

    def joined(self) -> memoryview:
        """The records' bytes, end to end."""
        return np.ascontiguousarray(self.rows).data

    def part(self, start: int, stop: int) -> Block:
        return replace(self, first=self.first + start, rows=self.rows[start:stop])

    def pieces(self, size: int) -> Iterator[Block]:
        """The same records in blocks of about `size` bytes."""
        records = max(1, size * len(self) // self.rows.nbytes)
        for start in range(0, len(self), records):
            yield self.part(start, start + records)


class Source(Protocol):
    """A sequence of records. For staging, a batch of them is one tensor, which a graph or `decode` takes apart."""

    @property
    def fields(self) -> Sequence[Field]:
        """The named columns of a record."""

    @property
    def total(self) -> int | None:
        """The number of records. None for a pipe, which can be read only once."""

    @property
    def findings(self) -> list[Finding]:
        """What is wrong with the files. Reading may add to it."""

    @property
    def record_bytes(self) -> int:
        """The size of the largest record."""

    @property
    def batch_dtype(self) -> str: ...

    def blocks(self) -> Iterator[Block]:
        """Every record, in blocks of whatever size is fastest to read."""

    def batches(self, size: int) -> Iterator[Array]:
        """The value of the batch tensor, for each `size` records. The last batch may be short."""

    def decode(self, batch: Array) -> Columns: ...

    def add_batch(self, builder: Builder, size: int, host: str | None = None) -> str:
        """Add the batch tensor, to be fed. With `host`, for a saved graph, a reader there fills it unless it is fed."""

    def add_column(self, builder: Builder, batch: str, field: Field) -> TensorSpec:
        """Add the nodes that decode one field of a batch. The shape is one record's; the tensor's own may differ."""
