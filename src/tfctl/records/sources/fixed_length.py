"""Files of fixed-length records as one source."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING

from tfctl.files.npy import Array
from tfctl.files.random_access import Input
from tfctl.files.scratch import scratch_folder
from tfctl.findings import Finding, bad_file, usage, warning
from tfctl.notation import count
from tfctl.records.layout import TENSOR, Field
from tfctl.records.sources.datasets import Dataset, read_files
from tfctl.records.sources.graph_decoding import add_field, column_spec
from tfctl.records.sources.reader_op import Reader, add_batch_reader
from tfctl.records.sources.record_file import RecordFile
from tfctl.records.sources.source import Block, Columns, FileReport, Opening, Source, Summary
from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import encode
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import TensorSpec

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature


class _FixedLengthFiles:
    """Every file is checked before any record is read, so a damaged one cannot leave half an answer."""

    #: A batch is one tensor of whole records, so a staging area counts its bytes rightly.
    dtype = "uint8"

    def __init__(self, inputs: Sequence[Input], opening: Opening) -> None:
        options = opening.options
        if any(field.dtype == TENSOR for field in options.layout.fields):
            raise usage("--field NAME:tensor is for TFRecords, and these are fixed-length records", "", "--field")
        scratch = cache(lambda: opening.stack.enter_context(scratch_folder()))
        may_stream = not (
            options.is_sharded or opening.counts_all or opening.rereads
        )  # or a pipe is read to its end first
        self.files = [
            RecordFile(each, options.layout, scratch, may_stream, checks_period=number == 0)
            for number, each in enumerate(inputs)
        ]
        self.layout, self._reader = self.files[0].layout, opening.reader or Reader(LOCAL_CPU)
        self._check_alike()
        self.fields = [field for field, _ in self.layout.placed()]
        self.main_field = self.fields[0] if len(self.fields) == 1 else None
        self.record_bytes = self.layout.record_bytes
        counts = [file.records for file in self.files if file.records is not None]
        available = sum(counts) if len(counts) == len(self.files) else None
        self._start, self._stop = options.span(available)
        self.total = None if available is None or self._stop is None else self._stop - self._start

    def _check_alike(self) -> None:
        for other in self.files:
            if (other.layout.record_bytes, other.layout.fields) != (self.layout.record_bytes, self.layout.fields):
                message = f"the records of {other.name} differ in size or type from those of {self.files[0].name}"
                raise bad_file("wrong-format", message, "Read the files one at a time.", other.path)

    def findings(self) -> list[Finding]:
        return [finding for file in self.files for finding in file.findings] + self._mixed_rates()

    def _mixed_rates(self) -> list[Finding]:
        names: dict[int, list[str]] = {}
        for file in self.files:
            if file.sample_rate is not None:
                names.setdefault(file.sample_rate, []).append(file.name)
        if len(names) < 2:
            return []
        rates = [
            f"{rate:,} Hz in {first}" + (f" and {count(len(others), 'other file')}" if others else "")
            for rate, (first, *others) in names.items()
        ]
        message = f"the files differ in sample rate: {', '.join(rates)}"
        return [warning("wrong-format", message, "tfctl does not resample.")]

    def summary(self) -> Summary:
        rates, records = {file.sample_rate for file in self.files}, sum(file.records_read for file in self.files)
        return Summary(
            device=self._reader.device,
            input_format="fixed-length",
            layout=self.layout,
            records=records,
            bytes=records * self.record_bytes,
            files=[FileReport(file.path, file.records_read, file.trailing_bytes) for file in self.files],
            suggested_record_bytes=self.files[0].periods,
            sample_rate=rates.pop() if len(rates) == 1 else None,
            seconds=self._reader.stopwatch.seconds,
        )

    def decode(self, rows: Array) -> Columns:
        return self.layout.decode(rows)

    def blocks(self) -> Iterator[Block]:
        position = 0  # records before this segment, in all the files
        for file in self.files:
            ordinal = 0  # and in this file
            for segment in file.segments(self._reader.is_on_server):
                first = max(0, self._start - position)
                stop = segment.records if self._stop is None else min(segment.records, self._stop - position)
                if first < stop:
                    with closing(self._reader.read(segment, file.name, first, stop - first)) as read:
                        for rows in read:
                            file.records_read += len(rows)
                            yield Block(file.path, ordinal + first, position + first, rows, self.decode)
                            first += len(rows)
                position += segment.records
                ordinal += segment.records
                if self._stop is not None and position >= self._stop:
                    return

    def _refuse_unreadable(self) -> None:
        for file in self.files:
            if file.is_pipe:
                raise usage(f"a saved graph cannot read {file.name} again", "Save it to a file first.", "--emit-graph")
            if file.has_empty_member:
                message = f"{file.name} has an empty gzip member, where the reader in a saved graph may stop"
                raise bad_file("wrong-format", message, "Decompress the file, and use that.", file.path)

    def add_reader(self, builder: Builder, size: int, host: str, container: str = "", shared_name: str = "") -> str:
        """For a saved graph: one reader, with one layout, that gives batches of all the files."""
        if any(file.is_pipe or file.layout != self.layout for file in self.files):
            message = "--emit-graph needs regular files that share one header, footer and encoding"
            raise usage(message, "", "--emit-graph")
        self._refuse_unreadable()
        paths = [file.path for file in self.files]
        return add_batch_reader(builder, self.layout, paths, host, size, container, shared_name)

    def add_dataset(self, builder: Builder) -> Dataset:
        """tf.data's reader has no hop, so records that overlap or lie apart are windows over smaller pieces."""
        self._refuse_unreadable()
        size, step, parts = self.record_bytes, self.layout.step, []
        piece = math.gcd(size, step)
        for file in [file for file in self.files if file.records] or self.files[:1]:
            settings = (file.layout.header_bytes, piece, max(0, file.unread_bytes), 0, encode(file.layout.encoding))
            pieces = read_files(builder, "FixedLengthRecordDatasetV2", [encode(file.path)], *settings)
            parts.append(pieces if step == size else pieces.windows(size // piece, step // piece))
        return Dataset.joined(parts).between(self._start, self._stop or 0)

    def add_column(self, builder: Builder, rows: str, field: Field) -> TensorSpec:
        return column_spec(add_field(builder, rows, self.layout, field), field)

    def parsed_features(self, field: Field, by_model: Sequence[Feature]) -> Sequence[Feature]:
        return ()


def open_fixed_length(inputs: Sequence[Input], opening: Opening) -> Source:
    files = _FixedLengthFiles(inputs, opening)
    return Source(
        fields=files.fields,
        blocks=files.blocks,
        total=files.total,
        files=[(file.path, file.records) for file in files.files],
        findings=files.findings,
        summary=files.summary,
        rows=files,
        is_opaque=not files.layout.fields,
    )
