"""A source of items that the graph makes itself, each filled with its key."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from tfctl.buffers.spec import ItemTensor
from tfctl.files.npy import Array
from tfctl.findings import Finding, usage
from tfctl.notation import listing
from tfctl.records.sources.datasets import Dataset
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items.keys import Keys
from tfctl.staging.items.source import Item


def add_filled(builder: Builder, keys: str, leading: Sequence[int], tensor: ItemTensor) -> str:
    """A tensor of shape leading + tensor.shape in which each item is filled with its key."""
    shape = tensor.full_shape
    if len(leading) + len(shape) > 4:  # BroadcastTo stops at rank 5
        flat = add_filled(builder, keys, leading, ItemTensor(tensor.dtype, (math.prod(shape),)))
        return builder.reshape(flat, [*leading, *shape], dtype=tensor.dtype, name="item/value")
    if tensor.dtype == "string":
        value = builder.add("AsString", "item/text", [keys], T=Type("int64"))
    else:
        value = builder.cast(keys, tensor.dtype, source="int64", name="item/cast")
    if not shape:
        return value
    column = builder.reshape(value, [*leading, *[1] * len(shape)], dtype=tensor.dtype, name="item/column")
    dims = builder.constant([*leading, *shape], "int64", name="item/shape")
    return builder.add("BroadcastTo", "item/value", [column, dims], T=Type(tensor.dtype), Tidx=Type("int64"))


class Generated:
    def __init__(self, tensors: Sequence[ItemTensor], keys: Keys) -> None:
        self.made_from_key: Sequence[ItemTensor] = [ItemTensor(each.dtype, each.full_shape) for each in tensors]
        self.keys = keys
        self.total: int | None = keys.count
        self.dtypes = [tensor.dtype for tensor in tensors]
        self.names = [f"tensor_{number}" for number in range(len(tensors))]
        self.largest_item = self._bytes(keys.widest())
        self.largest_is_exact = True
        self.batch_size = 0
        self.repeatable = True
        self.stages: Mapping[str, str] = {}
        self.findings: Sequence[Finding] = ()

    def _bytes(self, key: int) -> int:
        return sum(tensor.bytes_for(str(key)) for tensor in self.made_from_key)

    def items(self) -> Iterator[Item]:
        size_varies = "string" in self.dtypes
        for chunk in self.keys.chunks():
            for key in chunk.tolist():
                yield Item(key, self._bytes(key) if size_varies else self.largest_item)

    def add_dataset(self, builder: Builder) -> Dataset:
        return self.keys.add_dataset(builder)

    def add_values(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[str], list[str]]:
        return [add_filled(builder, key, (), tensor) for tensor in self.made_from_key], []

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        numbers = {"": 0}
        for number, name in enumerate(self.names):
            numbers[name] = numbers[str(number)] = number
        if part not in numbers:
            choices = listing(f"record.{number}" for number in range(len(taken)))
            raise usage(f"an item has no tensor '{part}'", f"It has {choices}.", "--feed", "unknown-name")
        number = numbers[part]
        return TensorSpec(taken[number], self.dtypes[number], self.made_from_key[number].shape)

    def decode(self, taken: Sequence[Array]) -> list[Array]:
        return list(taken)

    def misfit(self, items: Sequence[Item], parts: Mapping[str, object], casts: Sequence[object]) -> None:
        """Generated items are not Examples."""
