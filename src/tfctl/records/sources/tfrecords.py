"""TFRecord files as one source."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from tfctl.files.npy import Array
from tfctl.files.random_access import Input
from tfctl.findings import Finding, bad_file, note, usage, warning
from tfctl.notation import MIB
from tfctl.records.declared_features import Storage
from tfctl.records.features import PAYLOAD, Schema
from tfctl.records.layout import Field, Layout
from tfctl.records.options import RecordOptions
from tfctl.records.sources.datasets import Dataset, read_files
from tfctl.records.sources.graph_decoding import add_exact_cast, add_feature, add_packed
from tfctl.records.sources.reader_op import add_file_queue
from tfctl.records.sources.source import (
    Block,
    Columns,
    DamageReport,
    FileReport,
    Gap,
    Opening,
    Source,
    Summary,
    objects,
)
from tfctl.records.sources.tfrecord_file import TFRecordFile, is_tfrecord
from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import TensorSpec

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature

#: Parsing is far slower than verifying, so beyond these the features are taken from the first records only.
_SMALL_RECORDS, _SMALL_BYTES = 20_000, 64 * MIB
_SAMPLE_RECORDS, _SAMPLE_BYTES = 1000, 8 * MIB
#: So many are parsed whatever their size.
ALWAYS_PARSED = 64


class _TFRecordFiles:
    """The files are verified first, as far as the selection reaches, so that damage cannot leave half an answer."""

    dtype = "string"

    def __init__(self, inputs: Sequence[Input], opening: Opening) -> None:
        options, layout = opening.options, opening.options.layout
        self._declared = [replace(field, big_endian=bool(layout.big_endian)) for field in layout.fields]
        self.files = [TFRecordFile(file, layout.encoding, options.salvage) for file in inputs]
        self._parse_all, self._salvages = opening.parse_all, options.salvage
        self.record_bytes = self._bytes = 0
        started = time.perf_counter()
        self._verify(*options.span(None), opening.counts_all)
        self._seconds = time.perf_counter() - started
        start, stop = options.span(sum(file.records for file in self.files))
        assert stop is not None
        self._start, self._stop, self._is_shard = start, stop, options.is_sharded
        self.total = stop - start
        self.main_field = Field("record", "bytes", (self.record_bytes,), width_varies=True)
        self.schema = Schema(self._surveyed(), self._declared)

    def _verify(self, start: int, stop: int | None, count_all: bool) -> None:
        position = 0
        for file in self.files:
            with closing(file.verify()) as runs:
                for run in runs:
                    end = None if stop is None else max(0, stop - position)
                    sizes = run.sizes()[max(0, start - position) : end]
                    self._bytes += int(sizes.sum())
                    self.record_bytes = max(self.record_bytes, int(sizes.max(initial=0)))
                    position += len(run)
                    if stop is not None and position >= stop and not count_all:
                        return

    def spans(self) -> Iterator[tuple[TFRecordFile, int, int]]:
        """Each file, with the start and stop of the selection among its sound records."""
        position = 0
        for file in self.files:
            start, stop = (min(max(0, edge - position), file.records) for edge in (self._start, self._stop))
            yield file, start, stop
            position += file.records

    def first_gap(self) -> Gap | None:
        numbered = sound = 0  # records in the earlier files
        for file in self.files:
            if (number := file.first_gap()) is not None:
                sound += number - file.lost.index(number)
                selected = min(max(0, sound - self._start), self.total)
                return Gap(place=f"record {number} of {file.name}", index=numbered + number, selected=selected)
            numbered += file.records + len(file.lost)
            sound += file.records
        return None

    def summary(self) -> Summary:
        return Summary(
            input_format="tfrecord",
            layout=Layout(self.record_bytes, encoding=self.files[0].encoding),
            features=self.schema.features,
            parsed_records=self.schema.records,
            records=self.total,
            bytes=sum(block.bytes for block in self.blocks()) if self._is_shard else self._bytes,
            files=[FileReport(file.path, stop - start) for file, start, stop in self.spans()],
            damage=[DamageReport(file.path, len(file.lost), file.lost_bytes) for file in self.files if file.lost],
            seconds=self._seconds,
        )

    def _surveyed(self) -> Iterator[bytes]:
        takes_all = self._parse_all or (self.total <= _SMALL_RECORDS and self._bytes <= _SMALL_BYTES)
        records = size = 0
        for block in self.blocks():
            for payload in block.rows:
                yield payload
                records, size = records + 1, size + len(payload)
                if not takes_all and records >= ALWAYS_PARSED and (records >= _SAMPLE_RECORDS or size >= _SAMPLE_BYTES):
                    return

    def _name_record(self, position: int) -> str:
        path, number = self.locate(position)
        return f"record {number} of {next(file.name for file in self.files if file.path == path)}"

    def findings(self) -> list[Finding]:
        findings = [finding for file in self.files for finding in file.findings]
        if (position := self.schema.first_valueless) is not None:
            message = f"TensorFlow's parser fails on {self._name_record(position)}: a feature has a name and no value"
            findings.append(
                warning("feature-mismatch", message, "Write it with an empty list.", self.locate(position)[0])
            )
        if not self.schema.is_opaque and self.schema.first_other is not None:
            message = f"{self._name_record(self.schema.first_other)} is not an Example, though others are"
            hint = "The bytes of such a record are a field of their own, and its features count as absent."
            findings.append(note("feature-mismatch", message, hint, self.locate(self.schema.first_other)[0]))
        return findings

    def locate(self, position: int) -> tuple[str, int]:
        for file, start, stop in self.spans():
            if position < stop - start:
                return file.path, file.number_of(start + position)
            position -= stop - start
        raise IndexError(position)

    def decode(self, rows: Array) -> Columns:
        return self.schema.decode(rows)

    def blocks(self) -> Iterator[Block]:
        numbered = 0  # records in the earlier files, lost ones too
        for file, start, stop in self.spans():
            if start < stop:
                yield from self._blocks_of(file, start, stop, numbered)
            numbered += file.records + len(file.lost)

    def _blocks_of(self, file: TFRecordFile, start: int, stop: int, numbered: int) -> Iterator[Block]:
        position = 0
        with closing(file.runs()) as runs:
            for number, run in runs:
                skipped = max(0, start - position)
                if skipped < len(run):
                    rows, first = objects(run.payloads(skipped, stop - position)), number + skipped
                    yield Block(path=file.path, first=first, index=numbered + first, rows=rows, decode=self.decode)
                position += len(run)
                if position >= stop:
                    return

    def _common_encoding(self) -> str:
        encoding = self.files[0].encoding
        if any(file.is_pipe or file.lost or file.encoding != encoding for file in self.files):
            raise usage("--emit-graph needs regular, undamaged files that share one encoding", "", "--emit-graph")
        return encoding

    def add_dataset(self, builder: Builder) -> Dataset:
        paths = [encode(file.path) for file in self.files]
        return read_files(builder, "TFRecordDataset", paths, encode(self._common_encoding()), MIB).between(
            self._start, self._stop
        )

    def add_reader(self, builder: Builder, size: int, host: str, container: str = "", shared_name: str = "") -> str:
        """For a saved graph: one reader that gives batches of all the files."""
        encoding = self._common_encoding()
        queue, filled = add_file_queue(builder, [file.path for file in self.files], host)
        builder.add("QueueCloseV2", "files/start", [queue, "^" + filled], host)
        reader = builder.add(
            "TFRecordReaderV2",
            "reader",
            (),
            host,
            compression_type=encoding,
            container=container,
            shared_name=shared_name,
        )
        records = builder.constant(size, "int64", name="read/size", device=host)
        return builder.add("ReaderReadUpToV2", "read", [reader, queue, records], host) + ":1"

    def add_column(self, builder: Builder, rows: str, field: Field) -> TensorSpec:
        if field is self.main_field or self.schema.is_opaque:
            return TensorSpec(rows, "string", ())
        key = self.schema.key_of(field)
        whole = "Feed the whole record to a model that parses it."
        if key.kind != "feature":
            what = "not a feature" if key is PAYLOAD else "part of a feature list"
            raise usage(f"'{field.name}' is {what}, so it cannot be fed on its own", whole, "--feed", "dtype-mismatch")
        feature = next(f for f in self.schema.features if (f.name, f.dtype, f.sequence) == (*key[1:], False))
        is_only_absent = self._salvages and feature.min_length == feature.max_length  # such records are left out
        if feature.first_odd is not None and not is_only_absent:
            message = f"'{field.name}' is absent or of another length in {self._name_record(feature.first_odd)}"
            if feature.records < self.schema.records:
                message = (
                    f"'{field.name}' is in {feature.records:,} of {self.schema.records:,} records: "
                    f"{self._name_record(feature.first_odd)} is the first that differs in it"
                )
            hint = f"Only a feature with one length in every record can be fed on its own. {whole}"
            raise bad_file("feature-mismatch", message, hint, self.locate(feature.first_odd)[0])
        storage, *others = self.schema.storages.get(key.name) or [Storage(key.dtype)]
        if others or key.name in self.schema.of_several_shapes:
            message = f"'{field.name}' is stored in several ways or shapes, so it cannot be fed on its own"
            raise bad_file("feature-mismatch", message, whole, field.name)
        if storage.is_packed:
            values = add_packed(builder, add_feature(builder, rows, key.name, "string", ()), field, storage)
            return TensorSpec(values, key.dtype, field.value_shape)
        values = add_feature(builder, rows, key.name, storage.dtype, field.value_shape)
        if (storage.dtype, key.dtype) == ("int64", "uint64"):
            return TensorSpec(
                builder.cast(values, "uint64", source="int64", name="feature/cast"), key.dtype, field.value_shape
            )
        return TensorSpec(add_exact_cast(builder, values, storage.dtype, key.dtype), key.dtype, field.value_shape)

    def parsed_features(self, field: Field, by_model: Sequence[Feature]) -> Sequence[Feature]:
        from tfctl.graphs.analysis.features import Feature

        if field is self.main_field or self.schema.is_opaque:
            return by_model
        if field.name in self.schema.storages:
            return ()
        key = self.schema.key_of(field)
        return [Feature(name=key.name, dtype=key.dtype, shape=field.value_shape, required=True)]


def are_tfrecords(inputs: Sequence[Input], options: RecordOptions) -> bool:
    layout = options.layout
    if layout.sizes or layout.preset:
        return False
    verdicts = [is_tfrecord(file, layout.encoding, options.salvage and not layout.fields) for file in inputs]
    if not any(verdicts):
        return False
    for file, verdict in zip(inputs, verdicts, strict=True):
        if file.head and not verdict:
            message = f"{file.name} is not a TFRecord file, as {inputs[verdicts.index(True)].name} is"
            raise bad_file("wrong-format", message, "Read the files one at a time.", file.path)
    return True


def open_tfrecords(inputs: Sequence[Input], opening: Opening) -> Source:
    files = _TFRecordFiles(inputs, opening)
    fields = files.schema.fields
    return Source(
        fields=fields,
        blocks=files.blocks,
        total=files.total,
        files=[(file.path, file.records + len(file.lost)) for file in files.files],
        findings=files.findings,
        summary=files.summary,
        rows=files,
        is_opaque=files.schema.is_opaque and fields[0].dtype == "bytes" and not fields[0].is_image,
        is_verified=True,
        gap=files.first_gap(),
        present=files.schema.present if any(field.is_ragged for field in fields) else None,
    )
