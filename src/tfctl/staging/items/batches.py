"""Items that are batches of records, keyed by position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfctl.buffers.spec import MAX_ITEM_BYTES, ItemTensor
from tfctl.files.inputs import label
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, usage
from tfctl.notation import did_you_mean, listing, show_size
from tfctl.records.layout import Field
from tfctl.records.sources.graph_decoding import column_spec
from tfctl.records.sources.labels import LABEL
from tfctl.records.sources.source import Source, objects, stored_bytes
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items.keys import Keys
from tfctl.staging.items.source import Item

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature


def in_batches(parts: Iterable[Sequence[Array]], size: int) -> Iterator[list[Array]]:
    """Each part has several arrays of one length. The last batch may be short."""
    waiting: list[Sequence[Array]] = []
    missing = size
    for arrays in parts:
        while len(arrays[0]) >= missing:
            rest = [array[:missing] for array in arrays]
            yield [np.concatenate(each) for each in zip(*waiting, rest, strict=True)] if waiting else rest
            waiting, arrays, missing = [], [array[missing:] for array in arrays], size
        waiting.append(arrays)
        missing -= len(arrays[0])
    if missing < size:
        yield [np.concatenate(each) for each in zip(*waiting, strict=True)]


def _as_tensor(column: Array) -> Array:
    return objects(column.ravel().tolist()).reshape(column.shape) if column.dtype.kind in "SV" else column


class Batches:
    """An item has a tensor of whole records, and one for each column that is joined to them, such as the labels."""

    def __init__(self, source: Source, batch_size: int) -> None:
        self._source, self.batch_size, rows = source, batch_size, source.rows
        self.total = None if source.total is None else -(-source.total // batch_size)
        self.keys = Keys(count=2**62 if self.total is None else self.total)
        self._added = [column_spec(field.name, field) for field in source.added]
        self.dtypes = [rows.dtype, *(spec.dtype for spec in self._added)]
        self.fields = {field.name: field for field in source.fields}
        self.names = list(self.fields)
        self.made_from_key: Sequence[ItemTensor] = ()
        self.repeatable = source.total is not None
        #: What a record takes beside its own bytes.
        self._overhead = self.dtypes.count("string") * dtypes.size("string") + sum(each.bytes for each in source.added)
        most_records = batch_size if source.total is None else min(batch_size, source.total)
        self.largest_item = most_records * (rows.record_bytes + self._overhead)
        self.largest_is_exact = rows.dtype != "string"
        if self.largest_is_exact and self.largest_item > MAX_ITEM_BYTES:
            message = f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "", "--batch-size", "too-large")

    @property
    def findings(self) -> Sequence[Finding]:
        return self._source.findings()

    def items(self) -> Iterator[Item]:
        parts = (
            [np.arange(block.index, block.index + len(block)), block.rows, *map(_as_tensor, block.added.values())]
            for block in self._source.blocks()
        )
        for key, (numbers, *tensors) in enumerate(in_batches(parts, self.batch_size)):
            yield Item(key, stored_bytes(tensors[0]) + self._overhead * len(numbers), tuple(tensors), numbers)

    def add_values(self, builder: Builder, key: str, host: str | None) -> tuple[list[str], list[str]]:
        rows = self._source.rows
        shape = (None,) if rows.dtype == "string" else (None, rows.record_bytes)
        if host is None:
            added = [builder.placeholder("column", spec.dtype, (None, *(spec.shape or ()))) for spec in self._added]
            tensors = [builder.placeholder("batch", rows.dtype, shape), *added]
            return tensors, tensors
        if self._added:
            raise usage("the reader in a saved graph cannot join labels", "Leave out --labels.", "--emit-graph")
        read, device = rows.add_reader(builder, self.batch_size, host), host if rows.dtype == "string" else None
        batch = builder.add(
            "PlaceholderWithDefault", "batch", [read], device, dtype=Type(rows.dtype), shape=Dims(shape)
        )
        return [batch], [batch]

    def _field(self, part: str) -> Field:
        if part in self.fields:
            return self.fields[part]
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
        field = self._field(part)
        if field in self._source.added:
            return column_spec(taken[1 + self._source.added.index(field)], field)
        return self._source.rows.add_column(builder, taken[0], field)

    def decode(self, taken: Sequence[Array]) -> list[Array]:
        return [*self._source.rows.decode(taken[0]).values(), *taken[1:]]

    def label_name(self) -> str:
        """The field that `--accuracy` compares with. Many TFRecord files call it `image/class/label`."""
        names = [LABEL] if LABEL in self.fields else [name for name in self.fields if name.endswith("/" + LABEL)]
        if len(names) != 1:
            message = f"--accuracy needs a field '{LABEL}', and the records have {listing(self.fields) or 'none'}"
            raise usage(message, "Join a file of labels with --labels FILE.", "--accuracy", "unknown-name")
        return names[0]

    def _name_record(self, item: Item, position: int) -> tuple[str, str]:
        """In words, and its file."""
        path, number = self._source.locate(int(item.numbers[position]))
        return f"{label(path)}: record {number}", path

    def _wrong_example(self, item: Item, features: Sequence[Feature]) -> TfctlError | None:
        from tfctl.execution.feeds.examples import first_misfit

        if not (misfit := first_misfit(features, item.feeds[0])):
            return None
        record, path = self._name_record(item, misfit.index)
        hint = "The inspect command lists the model's features, and read-records those of the file."
        return TfctlError(Exit.FAILED, error("feature-mismatch", f"{record}: {misfit.message}", hint, path))

    def _wrong_value(self, item: Item, field: Field, target: TensorSpec) -> TfctlError | None:
        if not field.is_numeric or field.dtype == target.dtype:
            return None
        values = self.decode(item.feeds)[self.names.index(field.name)]
        lost = dtypes.changed_by_cast(values, target.dtype)
        if not lost.any():
            return None
        record, path = self._name_record(item, int(lost.nonzero()[0][0]))
        message = f"{record}: {target.name} takes {target.dtype}, and {values[lost][0]} does not fit in it"
        return bad_file("dtype-mismatch", message, "Check the layout. To cast all the same, add: --cast", path)

    def misfit(
        self, items: Sequence[Item], parts: Mapping[str, Sequence[Feature]], casts: Sequence[tuple[str, TensorSpec]]
    ) -> TfctlError | None:
        stored = (
            (field, parsed) for part, parsed in parts.items() if (field := self._field(part)) not in self._source.added
        )
        features = [each for field, parsed in stored for each in self._source.rows.parsed_features(field, parsed)]
        for item in items:
            if features and (failure := self._wrong_example(item, features)):
                return failure
            for part, target in casts:
                if failure := self._wrong_value(item, self._field(part), target):
                    return failure
        return None
