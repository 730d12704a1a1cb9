"""Where a pipeline's items come from: generated from their keys, or batches from the record reader."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.files.npy import Array
from tfctl.findings import Finding, usage
from tfctl.notation import did_you_mean, show_size
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items import MAX_ITEM_BYTES, ItemTensor, Keys

if TYPE_CHECKING:
    from tfctl.records.sources.fixed_length import Dataset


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
    """An item is one uint8 tensor of whole records, so TensorFlow counts its bytes rightly."""

    def __init__(self, dataset: Dataset, batch_size: int) -> None:
        self._dataset, self.batch_size = dataset, batch_size
        self.total = None if dataset.total is None else -(-dataset.total // batch_size)
        self.keys = Keys(count=2**62 if self.total is None else self.total)
        self.dtypes = ["uint8"]
        self.names = [field.name for field, _ in dataset.layout.placed()]
        self.largest_item = (
            min(batch_size, batch_size if dataset.total is None else dataset.total) * dataset.layout.record_bytes
        )
        if self.largest_item > MAX_ITEM_BYTES:
            raise usage(
                f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}",
                "",
                "--batch-size",
                "too-large",
            )

    @property
    def findings(self) -> Sequence[Finding]:
        return self._dataset.findings

    @property
    def repeatable(self) -> bool:
        return self._dataset.total is not None

    def items(self) -> Generator[Item, None, None]:
        from tfctl.records.sources.reader_op import Reader
        from tfctl.runtime.devices import LOCAL_CPU

        return (
            Item(key, batch.nbytes, (batch,))
            for key, batch in enumerate(self._dataset.batches(Reader(LOCAL_CPU), self.batch_size))
        )

    def add_values(self, builder: Builder, key: str, host: str | None) -> tuple[list[str], list[str]]:
        """With `host`, for a saved graph, the batch comes from a reader there unless it is fed."""
        from tfctl.records.sources.reader_op import add_batch_reader
        from tfctl.tasks.read_records import files_for_graph

        layout = self._dataset.layout
        if host is None:
            batch = builder.placeholder("batch", "uint8", (None, layout.record_bytes))
        else:
            read = add_batch_reader(builder, layout, files_for_graph(self._dataset), host, self.batch_size)
            batch = builder.add(
                "PlaceholderWithDefault", "batch", [read], dtype=Type("uint8"), shape=Dims((None, layout.record_bytes))
            )
        return [batch], [batch]

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        """One field of each record, decoded on the area's device. The shape is one record's."""
        layout = self._dataset.layout
        placed = {field.name: (field, offset) for field, offset in layout.placed()}
        if part not in placed and (part or len(placed) > 1):
            message = (
                f"a record has no field '{part}'"
                if part
                else "a record has several fields, so name one as record.FIELD"
            )
            raise usage(message, did_you_mean(part, placed), "--feed", "unknown-name")
        field, offset = placed[part or self.names[0]]
        if field.dtype in ("string", "int24"):
            raise usage(f"a {field.dtype} field cannot be fed to a model", "", "--feed", "dtype-mismatch")
        raw, uint8, size = taken[0], Type("uint8"), dtypes.size(field.dtype)
        if field.bytes < layout.record_bytes:
            bounds = [
                builder.constant("field/begin", [0, offset], "int64"),
                builder.constant("field/size", [-1, field.bytes], "int64"),
            ]
            raw = builder.add("Slice", "field/bytes", [raw, *bounds], T=uint8, Index=Type("int64"))
        if field.big_endian and size > 1:
            raw = builder.reshape("field/words", raw, "uint8", [-1, size // 2 if "complex" in field.dtype else size])
            raw = builder.add(
                "ReverseV2", "field/swapped", [raw, builder.constant("field/axis", [1], "int32")], T=uint8
            )
        if size > 1:
            raw = builder.reshape("field/elements", raw, "uint8", [-1, size])
        if field.dtype == "bool":
            raw = builder.cast("field/value", raw, "uint8", "bool")
        elif field.dtype != "uint8":
            raw = builder.add("Bitcast", "field/value", [raw], T=uint8, type=Type(field.dtype))
        return TensorSpec(raw, field.dtype, field.shape if layout.fields else (field.bytes,))

    def decode(self, taken: list[Array]) -> list[Array]:
        return self._dataset.layout.decode(taken[0])


Supply = Generated | Batches
