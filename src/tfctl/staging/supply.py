"""Where a pipeline's items come from: generated from their keys, or batches from the record reader."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.files.npy import Array
from tfctl.findings import Finding, usage
from tfctl.notation import did_you_mean, show_size
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items import MAX_ITEM_BYTES, ItemTensor, Keys

if TYPE_CHECKING:
    from tfctl.records.sources.source import Source


@dataclass(frozen=True)
class Item:
    key: int
    bytes: int
    #: The batch, for records. Generated items are made inside the graph.
    feeds: tuple[Array, ...] = ()


def add_filled(builder: Builder, keys: str, leading: Sequence[int], tensor: ItemTensor) -> str:
    """A tensor of shape leading + tensor.shape in which each item is filled with its key."""
    shape = tensor.full_shape
    if tensor.dtype == "string":
        value = builder.add("AsString", "item/text", [keys], T=Type("int64"))
    else:
        value = builder.cast("item/cast", keys, "int64", tensor.dtype)
    if not shape:
        return value
    value = builder.reshape("item/column", value, tensor.dtype, [*leading, *[1] * len(shape)])
    if len(leading) + len(shape) > 4:  # BroadcastTo stops at rank 5
        return builder.reshape(
            "item/value",
            add_filled(builder, keys, leading, ItemTensor(tensor.dtype, (math.prod(shape),))),
            tensor.dtype,
            [*leading, *shape],
        )
    dims = builder.constant("item/shape", [*leading, *shape], "int64")
    return builder.add("BroadcastTo", "item/value", [value, dims], T=Type(tensor.dtype), Tidx=Type("int64"))


class Generated:
    batch_size = 0
    findings: Sequence[Finding] = ()

    def __init__(self, tensors: Sequence[ItemTensor], keys: Keys) -> None:
        self.tensors, self.keys = tensors, keys
        self.total: int | None = keys.count
        self.dtypes = [tensor.dtype for tensor in tensors]
        self.names = [f"tensor_{number}" for number in range(len(tensors))]
        self.largest_item = self._bytes(keys.widest())

    def _bytes(self, key: int) -> int:
        return sum(tensor.bytes_for(key) for tensor in self.tensors)

    def items(self) -> Generator[Item, None, None]:
        varies = "string" in self.dtypes
        return (
            Item(key, self._bytes(key) if varies else self.largest_item)
            for chunk in self.keys.chunks()
            for key in chunk.tolist()
        )

    def add_values(self, builder: Builder, key: str, host: str | None) -> tuple[list[str], list[str]]:
        """The tensors to put, and those of them that each put feeds."""
        return [add_filled(builder, key, (), tensor) for tensor in self.tensors], []

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        number = {
            "": 0,
            **{name: n for n, name in enumerate(self.names)},
            **{str(n): n for n in range(len(taken))},
        }.get(part)
        if number is None:
            raise usage(
                f"an item has no tensor '{part}'", f"Use record.0 to record.{len(taken) - 1}.", "--feed", "unknown-name"
            )
        return TensorSpec(taken[number], self.dtypes[number], self.tensors[number].shape)

    def decode(self, taken: list[Array]) -> list[Array]:
        return taken


class Batches:
    """An item is one tensor of whole records, so TensorFlow counts its bytes rightly."""

    def __init__(self, source: Source, batch_size: int) -> None:
        self._source, self.batch_size = source, batch_size
        self.total = None if source.total is None else -(-source.total // batch_size)
        self.keys = Keys(count=2**62 if self.total is None else self.total)
        self.dtypes = [source.batch_dtype]
        self.names = [field.name for field in source.fields]
        most_records = batch_size if source.total is None else min(batch_size, source.total)
        self.largest_item = most_records * source.record_bytes
        if self.largest_item > MAX_ITEM_BYTES:
            raise usage(
                f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}",
                "",
                "--batch-size",
                "too-large",
            )

    @property
    def findings(self) -> Sequence[Finding]:
        return self._source.findings

    @property
    def repeatable(self) -> bool:
        return self._source.total is not None

    def items(self) -> Generator[Item, None, None]:
        batches = self._source.batches(self.batch_size)
        return (Item(key, batch.nbytes, (batch,)) for key, batch in enumerate(batches))

    def add_values(self, builder: Builder, key: str, host: str | None) -> tuple[list[str], list[str]]:
        """With `host`, for a saved graph, the batch comes from a reader there unless it is fed."""
        batch = self._source.add_batch(builder, self.batch_size, host)
        return [batch], [batch]

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        """One field of each record, decoded on the area's device. The shape is one record's."""
        fields = {field.name: field for field in self._source.fields}
        if not part and len(fields) == 1:
            part = self.names[0]
        if part not in fields:
            message = "a record has several fields, so name one as record.FIELD"
            if part:
                message = f"a record has no field '{part}'"
            raise usage(message, did_you_mean(part, fields), "--feed", "unknown-name")
        return self._source.add_column(builder, taken[0], fields[part])

    def decode(self, taken: list[Array]) -> list[Array]:
        return list(self._source.decode(taken[0]).values())


Supply = Generated | Batches
