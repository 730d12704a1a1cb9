"""Files of fixed-length records as one source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache

from tfctl.files.npy import Array
from tfctl.files.random_access import Input
from tfctl.files.scratch import scratch_folder
from tfctl.findings import Finding, bad_file, usage, warning
from tfctl.notation import count
from tfctl.records.layout import TENSOR, Field, LayoutRequest
from tfctl.records.sources.graph_decoding import add_field, column_spec
from tfctl.records.sources.reader_op import Reader, add_batch_reader
from tfctl.records.sources.record_data import Segment
from tfctl.records.sources.record_file import RecordFile
from tfctl.records.sources.selection import Selection
from tfctl.records.sources.source import Block, Columns, in_batches
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import TensorSpec


@dataclass(frozen=True)
class _Stretch:
    """The selected records of a segment, from `first` up to `stop`."""

    file: RecordFile
    segment: Segment
    first: int
    stop: int
    #: How many records come before the segment: in its file, and in all the files.
    ordinal: int
    index: int


class FixedLengthSource(ExitStack):
    """Every file is checked before any record is read, so a damaged one cannot leave half an answer."""

    #: A batch is one tensor of whole records, so a staging area counts its bytes rightly.
    batch_dtype = "uint8"

    def __init__(self, inputs: Sequence[Input], request: LayoutRequest, selection: Selection, count_all: bool) -> None:
        """With `count_all`, a pipe is read to its end first, so that its records can be counted."""
        super().__init__()
        if any(field.dtype == TENSOR for field in request.fields):
            raise usage("--field NAME:tensor is for TFRecords, and these are fixed-length records", "", "--field")
        scratch = cache(lambda: self.enter_context(scratch_folder()))
        try:
            may_stream = selection.shards == 1 and not count_all
            self.files = [
                RecordFile(each, request, scratch, may_stream, checks_period=number == 0)
                for number, each in enumerate(inputs)
            ]
            self.layout = self.files[0].layout
            self._check_alike()
        except BaseException:
            self.close()
            raise
        self.fields = [field for field, _ in self.layout.placed()]
        self.main_field = self.fields[0] if len(self.fields) == 1 else None
        self.record_bytes = self.layout.record_bytes
        counts = [file.records for file in self.files if file.records is not None]
        self.available = available = sum(counts) if len(counts) == len(self.files) else None
        self._start, self._stop = selection.span(available)
        self.total = None if available is None or self._stop is None else self._stop - self._start

    def _check_alike(self) -> None:
        for other in self.files:
            if (other.layout.record_bytes, other.layout.fields) != (self.layout.record_bytes, self.layout.fields):
                message = f"the records of {other.name} differ in size or type from those of {self.files[0].name}"
                raise bad_file("wrong-format", message, "Read the files one at a time.", other.path)

    @property
    def file_findings(self) -> list[Finding]:
        return [finding for file in self.files for finding in file.findings] + self._mixed_rates()

    findings = file_findings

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

    @property
    def periods(self) -> list[int]:
        """The record sizes that the first file's bytes suggest, best first."""
        return self.files[0].periods

    @property
    def sample_rate(self) -> int | None:
        """Of WAV files that all have the same."""
        rates = {file.sample_rate for file in self.files}
        return rates.pop() if len(rates) == 1 else None

    def locate(self, position: int) -> tuple[str, int]:
        number = self._start + position
        for file in self.files:
            if file.records is None or number < file.records:
                return file.path, number
            number -= file.records
        raise IndexError(position)

    def decode(self, batch: Array) -> Columns:
        return self.layout.decode(batch)

    def _stretches(self, reader: Reader) -> Iterator[_Stretch]:
        position = 0  # records before this segment, in all the files
        for file in self.files:
            ordinal = 0  # and in this file
            for segment in file.segments(reader.is_on_server):
                first = max(0, self._start - position)
                stop = segment.records if self._stop is None else min(segment.records, self._stop - position)
                if first < stop:
                    yield _Stretch(file=file, segment=segment, first=first, stop=stop, ordinal=ordinal, index=position)
                position += segment.records
                ordinal += segment.records
                if self._stop is not None and position >= self._stop:
                    return

    def _blocks_of(self, stretch: _Stretch, reader: Reader) -> Iterator[Block]:
        file, first = stretch.file, stretch.first
        with closing(reader.read(stretch.segment, file.name, first, stretch.stop - first)) as blocks:
            for rows in blocks:
                file.records_read += len(rows)
                ordinal, index = stretch.ordinal + first, stretch.index + first
                yield Block(path=file.path, first=ordinal, index=index, rows=rows, decode=self.decode)
                first += len(rows)

    def blocks(self, reader: Reader | None = None) -> Iterator[Block]:
        reader = reader or Reader(LOCAL_CPU)
        for stretch in self._stretches(reader):
            yield from self._blocks_of(stretch, reader)

    def leading_blocks(self, reader: Reader, wanted: int, skimmed: Callable[[int], None]) -> Iterator[Block]:
        """Blocks with at least the first `wanted` records. The op reads all, and `skimmed` is told of the others."""
        for stretch in self._stretches(reader):
            file, cut = stretch.file, min(stretch.first + wanted, stretch.stop)
            wanted -= cut - stretch.first
            if not reader.can_skim(stretch.segment.layout, stretch.stop - cut):
                yield from self._blocks_of(stretch, reader)
                continue
            if cut > stretch.first:
                yield from self._blocks_of(replace(stretch, stop=cut), reader)
            with closing(reader.skim(stretch.segment, file.name, cut, stretch.stop - cut)) as counts:
                for records in counts:
                    file.records_read += records
                    skimmed(records)

    def batches(self, size: int) -> Iterator[Array]:
        return in_batches((block.rows for block in self.blocks()), size)

    def add_reader(self, builder: Builder, size: int, host: str, container: str = "", shared_name: str = "") -> str:
        """For a saved graph: one reader, with one layout, that gives batches of all the files."""
        if any(file.is_pipe or file.layout != self.layout for file in self.files):
            message = "--emit-graph needs regular files that share one header, footer and encoding"
            raise usage(message, "", "--emit-graph")
        for file in self.files:
            if file.has_empty_member:
                message = f"{file.name} has an empty gzip member, where the reader in a saved graph may stop"
                raise bad_file("wrong-format", message, "Decompress the file, and use that.", file.path)
        paths = [file.path for file in self.files]
        return add_batch_reader(builder, self.layout, paths, host, size, container, shared_name)

    def add_batch(self, builder: Builder, size: int, host: str | None = None) -> str:
        shape = (None, self.record_bytes)
        if host is None:
            return builder.placeholder("batch", "uint8", shape)
        read = self.add_reader(builder, size, host)
        return builder.add("PlaceholderWithDefault", "batch", [read], dtype=Type("uint8"), shape=Dims(shape))

    def add_column(self, builder: Builder, batch: str, field: Field) -> TensorSpec:
        return column_spec(add_field(builder, batch, self.layout, field), field)
