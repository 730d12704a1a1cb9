"""Batches of records after the steps of --map. An item holds the fields that are used, each as a tensor."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from tfctl.buffers.spec import MAX_ITEM_BYTES, ItemTensor
from tfctl.execution.feeds.field_steps import FieldSteps
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.notation import listing, show_size
from tfctl.records.layout import Field
from tfctl.records.sources.datasets import Dataset
from tfctl.records.steps import mapping
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph, Ref, TensorSpec
from tfctl.runtime.session import Call, Session
from tfctl.staging.items.batches import Batches
from tfctl.staging.items.source import Item

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature


def mapped_field(batches: Batches, fed: Sequence[str]) -> Field:
    """The field that the model takes, or else the one that holds pictures. `fed` are the parts that it takes."""
    fields = list(dict.fromkeys(map(batches.field, fed))) or list(batches.fields.values())
    pictures = [each for each in fields if each.is_image or (each.is_numeric and mapping.is_picture(each.shape))]
    for candidates in (fields, pictures):
        if len(candidates) == 1:
            return candidates[0]
    message = f"--map needs one field to work on, and there are {listing(each.name for each in pictures or fields)}"
    hint = (
        "It takes the one that a model is fed, or else the one with pictures. --field NAME:DTYPE:SHAPE gives a shape."
    )
    raise usage(message, hint, "--map", "shape-mismatch")


class Mapped:
    def __init__(self, batches: Batches, field: Field, how: FieldSteps, used: Sequence[str]) -> None:
        """`used` are the parts that an item must hold."""
        self._batches, self._field, self._how = batches, field, replace(how, usual_size=self._first_size)
        self._fields = list(dict.fromkeys(map(batches.field, used)))
        self.keys, self.total, self.batch_size = batches.keys, batches.total, batches.batch_size
        self.repeatable, self.names = batches.repeatable, [field.name for field in self._fields]
        self.made_from_key: Sequence[ItemTensor] = ()
        self.stages: Mapping[str, str] = {}
        self._alone = Builder()
        key = self._alone.placeholder("key", "int64", ())
        self._specs, fed = self._add_fields(self._alone, key, ())
        self._feeds = [key, *fed]
        try:
            self._graph = Graph(self._alone.graph_def)
        except TfctlError as failure:
            reason = failure.findings[0].message.partition(";")[0]
            raise usage(f"the steps do not work on '{field.name}': {reason}", "", "--map", "dtype-mismatch") from None
        self.dtypes = [spec.dtype for spec in self._specs]
        self._record_bytes = sum(
            math.prod(size or 1 for size in spec.shape or ()) * dtypes.size(spec.dtype)
            + (field.bytes if spec.dtype == "string" else 0)
            for spec, field in zip(self._specs, self._fields, strict=True)
        )
        self.largest_item, self.largest_is_exact = (
            batches.most_records * self._record_bytes,
            "string" not in self.dtypes,
        )
        if self.largest_item > MAX_ITEM_BYTES:
            message = f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "", "--batch-size", "too-large")

    def _first_size(self) -> tuple[int, int]:
        from tfctl.execution.feeds.picture_files import open_picture

        for item in islice(self._batches.items(), 1):
            for data in self._batches.column(item, self._field.name):
                with suppress(TfctlError):
                    if picture := open_picture(io.BytesIO(data or b""), ""):
                        return picture.image.height, picture.image.width
        return 1, 1

    def _add_fields(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[TensorSpec], list[str]]:
        rows, fed = self._batches.add_values(builder, key, read)
        specs = []
        for field in self._fields:
            column = self._batches.add_part(builder, rows, field.name if field.name in self._batches.fields else "")
            shape = [size or 1 for size in column.shape or ()]
            batch = replace(
                column, name=builder.reshape(column.name, [-1, *shape], dtype=column.dtype, name="field/rows")
            )
            if field == self._field:
                batch, self.stages = self._how.add(builder, builder.graph_def, key, batch)
            specs.append(batch)
        return specs, fed

    @property
    def findings(self) -> Sequence[Finding]:
        return self._batches.findings

    def items(self) -> Iterator[Item]:
        return (replace(item, bytes=len(item.numbers) * self._record_bytes) for item in self._batches.items())

    def add_dataset(self, builder: Builder) -> Dataset:
        return self._batches.add_dataset(builder)

    def add_values(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[str], list[str]]:
        specs, fed = self._add_fields(builder, key, read)
        return [spec.name for spec in specs], fed

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        number = self._fields.index(self._batches.field(part))
        return replace(self._specs[number], name=taken[number])

    def decode(self, taken: Sequence[Array]) -> list[Array]:
        return list(taken)

    @cached_property
    def _try(self) -> Call:
        return Call(
            Session(self._graph),
            [],
            self._feeds,
            [Ref.parse(spec.name).node for spec in self._specs if spec.name not in self._feeds],
        )

    def _fails(self, item: Item) -> TensorFlowError | None:
        try:
            self._try(item.key, *item.feeds)
        except TensorFlowError as problem:
            return problem
        return None

    def _bad_record(self, record: Item, problem: TensorFlowError) -> TfctlError:
        from tfctl.records.checking.pictures import PictureCheck

        (place, path), name = self._batches.name_record(record, 0), self._field.name
        fault = PictureCheck().fault(self._batches.column(record, name).item()) if self._field.is_image else ""
        hint = "Pictures of several sizes need --map resize:HxW." if "EnsureShape" in problem.text else ""
        message = f"{place}: '{name}' {fault or f'cannot be used: {problem.summary}'}"
        return TfctlError(Exit.FAILED, error("bad-record", message, hint, path))

    def misfit(
        self, items: Sequence[Item], parts: Mapping[str, Sequence[Feature]], casts: Sequence[tuple[str, TensorSpec]]
    ) -> TfctlError | None:
        others = [(part, target) for part, target in casts if self._batches.field(part) != self._field]
        read = {name: () for name in self.names if name in self._batches.fields}
        if failure := self._batches.misfit(items, {**read, **parts}, others):
            return failure
        for item in filter(self._fails, items):
            for record in (item.part([position]) for position in range(len(item.numbers))):
                if problem := self._fails(record):
                    return self._bad_record(record, problem)
        return None
