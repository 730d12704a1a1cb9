"""A source of batches of records, keyed by position."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tfctl.files.inputs import label
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, usage
from tfctl.notation import did_you_mean, listing, show_size
from tfctl.records.layout import Field
from tfctl.records.sources.labels import LABEL, LabelledSource
from tfctl.records.sources.source import Source, stored_bytes
from tfctl.records.sources.tfrecords import TFRecordSource
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.items.keys import MAX_ITEM_BYTES, ItemTensor, Keys
from tfctl.staging.items.source import Item

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature


class Batches:
    """An item is one tensor of whole records, so TensorFlow counts its bytes rightly."""

    def __init__(self, source: Source, batch_size: int, skipped: int) -> None:
        self._source, self.batch_size, self._skipped = source, batch_size, skipped
        unlabelled = source.records if isinstance(source, LabelledSource) else source
        self._tfrecords = unlabelled if isinstance(unlabelled, TFRecordSource) else None
        self.total = None if source.total is None else -(-source.total // batch_size)
        self.keys = Keys(count=2**62 if self.total is None else self.total)
        self.dtypes = [source.batch_dtype]
        self.fields = {field.name: field for field in source.fields}
        self.names = list(self.fields)
        self.made_from_key: Sequence[ItemTensor] = ()
        self.repeatable = source.total is not None
        #: What TensorFlow charges for a record beside its bytes.
        self._overhead = dtypes.size("string") if self._tfrecords else 0
        most_records = batch_size if source.total is None else min(batch_size, source.total)
        self.largest_item = most_records * (source.record_bytes + self._overhead)
        self.largest_is_exact = self._tfrecords is None
        if self.largest_is_exact and self.largest_item > MAX_ITEM_BYTES:
            message = f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "", "--batch-size", "too-large")

    @property
    def findings(self) -> Sequence[Finding]:
        return self._source.findings

    def items(self) -> Iterator[Item]:
        for key, batch in enumerate(self._source.batches(self.batch_size)):
            yield Item(key, stored_bytes(batch) + self._overhead * len(batch), (batch,), len(batch))

    def add_values(self, builder: Builder, key: str, host: str | None) -> tuple[list[str], list[str]]:
        batch = self._source.add_batch(builder, self.batch_size, host)
        return [batch], [batch]

    def _field(self, part: str) -> Field:
        if part in self.fields:
            return self.fields[part]
        if part:
            raise usage(f"a record has no field '{part}'", did_you_mean(part, self.fields), "--feed", "unknown-name")
        if self._source.main_field is None:
            hint = f"Use one of {', '.join(f'record.{name}' for name in self.fields)}."
            raise usage("a record has several fields, so name one", hint, "--feed", "unknown-name")
        return self._source.main_field

    @property
    def likely_feed(self) -> str:
        """The largest field is most often the model's input."""
        if self._source.main_field or not self.fields:
            return "record"
        return "record." + max(self.fields, key=lambda name: self.fields[name].bytes)

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        return self._source.add_column(builder, taken[0], self._field(part))

    def decode(self, taken: list[Array]) -> list[Array]:
        return list(self._source.decode(taken[0]).values())

    def label_name(self) -> str:
        """The field that `--accuracy` compares with. Many TFRecord files call it `image/class/label`."""
        names = [LABEL] if LABEL in self.fields else [name for name in self.fields if name.endswith("/" + LABEL)]
        if len(names) != 1:
            message = f"--accuracy needs a field '{LABEL}', and the records have {listing(self.fields) or 'none'}"
            raise usage(message, "Join a file of labels with --labels FILE.", "--accuracy", "unknown-name")
        return names[0]

    def number_of(self, position: int) -> int:
        """A selected record's number within all the files. Skipped and damaged records have numbers too."""
        sound, earlier = self._skipped + position, 0
        for file in self._tfrecords.files if self._tfrecords else ():
            if sound < file.records:
                return earlier + file.number_of(sound)
            sound -= file.records
            earlier += file.records + len(file.lost)
        return earlier + sound

    def _features(self, source: TFRecordSource, parts: Mapping[str, Sequence[Feature]]) -> list[Feature]:
        """Those that the model parses, and those that are parsed for it."""
        from tfctl.graphs.analysis.features import Feature

        features: list[Feature] = []
        for part, parsed in parts.items():
            field = self._field(part)
            if field is source.main_field or source.schema.is_opaque:
                features += parsed
            elif field in source.fields and field.name not in source.schema.storages:
                key = source.schema.key_of(field)
                features.append(Feature(name=key.name, dtype=key.dtype, shape=field.value_shape, required=True))
        return features

    def _name_record(self, position: int) -> tuple[str, str]:
        """In words, and its file."""
        path, number = self._source.locate(position)
        return f"{label(path)}: record {number}", path

    def _wrong_example(self, item: Item, features: Sequence[Feature]) -> TfctlError | None:
        from tfctl.execution.feeds.examples import first_misfit

        (batch,) = item.feeds
        records = self._source.split(batch)[0] if isinstance(self._source, LabelledSource) else batch
        if not (misfit := first_misfit(features, records)):
            return None
        record, path = self._name_record(item.key * self.batch_size + misfit.index)
        hint = "The inspect command lists the model's features, and read-records those of the file."
        return TfctlError(Exit.FAILED, error("feature-mismatch", f"{record}: {misfit.message}", hint, path))

    def _wrong_value(self, item: Item, field: Field, target: TensorSpec) -> TfctlError | None:
        if not field.is_numeric or field.dtype == target.dtype:
            return None
        values = self._source.decode(item.feeds[0])[field.name]
        lost = dtypes.changed_by_cast(values, target.dtype)
        if not lost.any():
            return None
        record, path = self._name_record(item.key * self.batch_size + int(lost.nonzero()[0][0]))
        message = f"{record}: {target.name} takes {target.dtype}, and {values[lost][0]} does not fit in it"
        return bad_file("dtype-mismatch", message, "Check the layout. To cast all the same, add: --cast", path)

    def misfit(
        self, items: Sequence[Item], parts: Mapping[str, Sequence[Feature]], casts: Sequence[tuple[str, TensorSpec]]
    ) -> TfctlError | None:
        features = self._features(self._tfrecords, parts) if self._tfrecords else []
        for item in items:
            if features and (failure := self._wrong_example(item, features)):
                return failure
            for part, target in casts:
                if failure := self._wrong_value(item, self._field(part), target):
                    return failure
        return None
