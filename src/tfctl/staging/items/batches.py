"""Items that are batches of records, keyed by position."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from tfctl.buffers.spec import MAX_ITEM_BYTES, ItemTensor
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, usage
from tfctl.notation import did_you_mean, listing, show_size
from tfctl.records.layout import Field
from tfctl.records.sources.datasets import Dataset
from tfctl.records.sources.graph_decoding import column_spec
from tfctl.records.sources.source import LABEL, Source, objects, stored_bytes
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items.keys import Keys
from tfctl.staging.items.passes import Part, Passes
from tfctl.staging.items.source import Item

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature


def _as_tensor(column: Array) -> Array:
    return objects(column.ravel().tolist()).reshape(column.shape) if column.dtype.kind in "SV" else column


class Batches:
    """An item has a tensor of whole records, and one for each column that is joined to them, such as the labels."""

    def __init__(self, source: Source, batch_size: int, passes: Passes, most: int | None = None) -> None:
        """There are at `most` so many batches."""
        self._ragged = [field.name for field in source.added if field.is_ragged]
        source = source.with_only([field.name for field in source.added if not field.is_ragged])
        self._source, self.batch_size, self._passes, self._most, rows = source, batch_size, passes, most, source.rows
        records = None if source.total is None else source.total * passes.epochs
        self.total = None if records is None else -(-records // batch_size)
        if self.total and most is not None:
            self.total = min(self.total, most)
        self.stages: Mapping[str, str] = {}
        self.keys = Keys(count=2**62 if self.total is None else self.total)
        self._added = [column_spec(field.name, field) for field in source.added]
        self.dtypes = [rows.dtype, *(spec.dtype for spec in self._added)]
        self.fields = {field.name: field for field in source.fields}
        self.names = list(self.fields)
        self.made_from_key: Sequence[ItemTensor] = ()
        self.repeatable = source.total is not None
        #: What a record takes beside its own bytes.
        self._overhead = self.dtypes.count("string") * dtypes.size("string") + sum(each.bytes for each in source.added)
        self.most_records = batch_size if records is None else min(batch_size, records)
        self.largest_item = self.most_records * (rows.record_bytes + self._overhead)
        self.largest_is_exact = "string" not in self.dtypes
        if self.largest_is_exact and self.largest_item > MAX_ITEM_BYTES:
            message = f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "", "--batch-size", "too-large")

    @property
    def findings(self) -> Sequence[Finding]:
        return self._source.findings()

    def parts(self) -> Iterator[Part]:
        """One pass: the records' numbers, and then an item's tensors."""
        for block in self._source.blocks():
            yield [np.arange(block.index, block.index + len(block)), block.rows, *map(_as_tensor, block.added.values())]

    def items(self) -> Iterator[Item]:
        batches = self._passes.batches(self.parts, self._source.total, self.batch_size)
        for key, (numbers, *tensors) in enumerate(islice(batches, self._most)):
            yield Item(key, stored_bytes(tensors[0]) + self._overhead * len(numbers), tuple(tensors), numbers)

    def add_dataset(self, builder: Builder) -> Dataset:
        records = self._source.rows.add_dataset(builder)
        for number, spec in enumerate(self._added, start=2):
            column = np.concatenate([part[number] for part in self.parts()] or [self._source.added[number - 2].empty()])
            values = builder.constant(column, spec.dtype, name=spec.name)
            records = records.zip(Dataset.slices(builder, values, spec.dtype, spec.shape))
        keys = Dataset.range(builder, range(self.total or 0))
        return keys.zip(self._passes.of(records, self._source.total or 0).batches(self.batch_size))

    def add_values(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[str], list[str]]:
        rows = self._source.rows
        shape = () if rows.dtype == "string" else (rows.record_bytes,)
        if read and shape:
            decoded = builder.add("DecodeRaw", "decode", read[:1], out_type=Type("uint8"))
            read = [builder.reshape(decoded, [-1, *shape], dtype="uint8", name="rows"), *read[1:]]
        specs = [TensorSpec("batch", rows.dtype, shape), *(replace(spec, name="column") for spec in self._added)]
        tensors = [
            builder.placeholder(spec.name, spec.dtype, (None, *(spec.shape or ())), default=default)
            for spec, default in zip_longest(specs, read, fillvalue=None)
            if spec
        ]
        return tensors, tensors

    def field(self, part: str) -> Field:
        if part in self.fields:
            return self.fields[part]
        if part in self._ragged:
            raise usage(f"'{part}' has no one length, so it cannot be fed", "", "--feed", "shape-mismatch")
        if part:
            raise usage(f"a record has no field '{part}'", did_you_mean(part, self.fields), "--feed", "unknown-name")
        if self._source.rows.main_field is None:
            hint = f"Use one of {', '.join(f'record.{name}' for name in self.fields)}."
            raise usage("a record has several fields, so name one", hint, "--feed", "unknown-name")
        return self._source.rows.main_field

    @property
    def likely_feed(self) -> str:
        """The largest field is most often the model's input."""
        if self._source.rows.main_field or not self.fields:
            return "record"
        return "record." + max(self.fields, key=lambda name: self.fields[name].bytes)

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        field = self.field(part)
        if field in self._source.added:
            return column_spec(taken[1 + self._source.added.index(field)], field)
        return self._source.rows.add_column(builder, taken[0], field)

    def decode(self, taken: Sequence[Array]) -> list[Array]:
        return [*self._source.rows.decode(taken[0]).values(), *taken[1:]]

    def label_name(self) -> str:
        """The field that `--accuracy` compares with."""
        if (field := self._source.label_field()) is None:
            message = f"--accuracy needs a field '{LABEL}', and the records have {listing(self.fields) or 'none'}"
            raise usage(message, "Join a file of labels with --labels FILE.", "--accuracy", "unknown-name")
        return field.name

    def name_record(self, item: Item, position: int) -> tuple[str, str]:
        """In words, and its file."""
        return self._source.name_record(int(item.numbers[position]))

    def column(self, item: Item, name: str) -> Array:
        """Only if it is inside the records are those decoded."""
        added = [field.name for field in self._source.added]
        return item.feeds[1 + added.index(name)] if name in added else self._source.rows.decode(item.feeds[0])[name]

    def _wrong_example(self, item: Item, features: Sequence[Feature], records: Array) -> TfctlError | None:
        from tfctl.execution.feeds.examples import first_misfit

        if not (misfit := first_misfit(features, records)):
            return None
        record, path = self.name_record(item, misfit.index)
        hint = "The inspect command lists the model's features, and read-records those of the file."
        return TfctlError(Exit.FAILED, error("feature-mismatch", f"{record}: {misfit.message}", hint, path))

    def _wrong_value(self, item: Item, field: Field, target: TensorSpec) -> TfctlError | None:
        if not field.is_numeric or field.dtype == target.dtype:
            return None
        values = self.column(item, field.name)
        lost = dtypes.changed_by_cast(values, target.dtype)
        if not lost.any():
            return None
        record, path = self.name_record(item, int(lost.nonzero()[0][0]))
        message = f"{record}: {target.name} takes {target.dtype}, and {values[lost][0]} does not fit in it"
        return bad_file("dtype-mismatch", message, "Check the layout. To cast all the same, add: --cast", path)

    def misfit(
        self, items: Sequence[Item], parts: Mapping[str, Sequence[Feature]], casts: Sequence[tuple[str, TensorSpec]]
    ) -> TfctlError | None:
        stored = (
            (field, parsed) for part, parsed in parts.items() if (field := self.field(part)) not in self._source.added
        )
        features = [each for field, parsed in stored for each in self._source.rows.parsed_features(field, parsed)]
        for item in items:
            if features and (failure := self._wrong_example(item, features, item.feeds[0])):
                return failure
            for part, parsed in parts.items():
                is_column = parsed and (field := self.field(part)) in self._source.added
                if is_column and (failure := self._wrong_example(item, parsed, self.column(item, field.name))):
                    return failure
            for part, target in casts:
                if failure := self._wrong_value(item, self.field(part), target):
                    return failure
        return None
