"""TFRecord files as one source."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

from tfctl.files.npy import Array
from tfctl.findings import Finding, bad_file, note, usage, warning
from tfctl.notation import MIB
from tfctl.records.declared_features import Storage
from tfctl.records.features import PAYLOAD, Schema
from tfctl.records.layout import Field, Layout, LayoutRequest
from tfctl.records.sources.graph_decoding import add_exact_cast, add_feature, add_packed
from tfctl.records.sources.reader_op import add_file_queue
from tfctl.records.sources.selection import Selection
from tfctl.records.sources.source import Block, Columns, in_batches, objects
from tfctl.records.sources.tfrecord_file import TFRecordFile
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.graph import TensorSpec

#: Parsing is far slower than verifying, so beyond these the features are taken from the first records only.
_SMALL_RECORDS, _SMALL_BYTES = 20_000, 64 * MIB
_SAMPLE_RECORDS, _SAMPLE_BYTES = 1000, 8 * MIB
#: So many are parsed whatever their size.
ALWAYS_PARSED = 64


@dataclass(frozen=True)
class Gap:
    """Damage that has taken an unknown number of records."""

    #: Such as "record 5 of train.tfrecord".
    place: str
    #: The records before it in all the files, lost ones too.
    index: int
    #: The selected records before it.
    selected: int


class TFRecordSource:
    """The files are verified first, as far as the selection reaches, so that damage cannot leave half an answer."""

    batch_dtype = "string"

    def __init__(
        self,
        files: Sequence[TFRecordFile],
        selection: Selection,
        count_all: bool,
        parse_all: bool,
        layout: LayoutRequest,
    ) -> None:
        self._declared = [replace(field, big_endian=bool(layout.big_endian)) for field in layout.fields]
        self.files, self._parse_all = files, parse_all
        self.record_bytes = self._bytes = 0
        started = time.perf_counter()
        self._verify(*selection.span(None), count_all)
        #: The time that it took to verify them.
        self.seconds = time.perf_counter() - started
        start, stop = selection.span(sum(file.records for file in files))
        assert stop is not None
        self._start, self._stop, self._is_shard = start, stop, selection.shards > 1
        self.total = stop - start
        self.available = sum(file.records + len(file.lost) for file in files)
        self.layout = Layout(self.record_bytes, encoding=files[0].encoding)
        self.main_field = Field("record", "bytes", (self.record_bytes,), width_varies=True)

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

    @cached_property
    def payload_bytes(self) -> int:
        return sum(block.bytes for block in self.blocks()) if self._is_shard else self._bytes

    def _surveyed(self) -> Iterator[bytes]:
        takes_all = self._parse_all or (self.total <= _SMALL_RECORDS and self._bytes <= _SMALL_BYTES)
        records = size = 0
        for block in self.blocks():
            for payload in block.rows:
                yield payload
                records, size = records + 1, size + len(payload)
                if not takes_all and records >= ALWAYS_PARSED and (records >= _SAMPLE_RECORDS or size >= _SAMPLE_BYTES):
                    return

    @cached_property
    def schema(self) -> Schema:
        return Schema(self._surveyed(), self._declared)

    @property
    def fields(self) -> Sequence[Field]:
        return self.schema.fields

    def _name_record(self, position: int) -> str:
        path, number = self.locate(position)
        return f"record {number} of {next(file.name for file in self.files if file.path == path)}"

    @property
    def file_findings(self) -> list[Finding]:
        return [finding for file in self.files for finding in file.findings]

    @property
    def findings(self) -> list[Finding]:
        findings = self.file_findings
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

    def decode(self, batch: Array) -> Columns:
        return self.schema.decode(batch)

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

    def batches(self, size: int) -> Iterator[Array]:
        return in_batches((block.rows for block in self.blocks()), size)

    def add_reader(self, builder: Builder, size: int, host: str, container: str = "", shared_name: str = "") -> str:
        """For a saved graph: one reader that gives batches of all the files."""
        encoding = self.files[0].encoding
        if any(file.is_pipe or file.lost or file.encoding != encoding for file in self.files):
            raise usage("--emit-graph needs regular, undamaged files that share one encoding", "", "--emit-graph")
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
        records = builder.constant("read/size", size, "int64", host)
        return builder.add("ReaderReadUpToV2", "read", [reader, queue, records], host) + ":1"

    def add_batch(self, builder: Builder, size: int, host: str | None = None) -> str:
        if host is None:
            return builder.placeholder("batch", "string", (None,))
        read = self.add_reader(builder, size, host)
        return builder.add("PlaceholderWithDefault", "batch", [read], host, dtype=Type("string"), shape=Dims((None,)))

    def add_column(self, builder: Builder, batch: str, field: Field) -> TensorSpec:
        if field is self.main_field or self.schema.is_opaque:
            return TensorSpec(batch, "string", ())
        key = self.schema.key_of(field)
        whole = "Feed the whole record to a model that parses it."
        if key.kind != "feature":
            what = "not a feature" if key is PAYLOAD else "part of a feature list"
            raise usage(f"'{field.name}' is {what}, so it cannot be fed on its own", whole, "--feed", "dtype-mismatch")
        feature = next(f for f in self.schema.features if (f.name, f.dtype, f.sequence) == (*key[1:], False))
        if feature.first_odd is not None:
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
            values = add_packed(builder, add_feature(builder, batch, key.name, "string", ()), field, storage)
            return TensorSpec(values, key.dtype, field.value_shape)
        values = add_feature(builder, batch, key.name, storage.dtype, field.value_shape)
        if (storage.dtype, key.dtype) == ("int64", "uint64"):
            return TensorSpec(builder.cast("feature/cast", values, "int64", "uint64"), key.dtype, field.value_shape)
        return TensorSpec(add_exact_cast(builder, values, storage.dtype, key.dtype), key.dtype, field.value_shape)
