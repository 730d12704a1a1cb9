"""`tfctl read-records`: one pass over the records, feeding everything that was asked for."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

from tfctl.files.npy import Array
from tfctl.files.outputs import FileOutput
from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.notation import GIB, MIB
from tfctl.records.layout import Field, Layout, LayoutRequest
from tfctl.records.sample import Sample
from tfctl.records.sinks.table import sink_for
from tfctl.records.sources.fixed_length import FixedLengthSource
from tfctl.records.sources.reader_op import Reader
from tfctl.records.sources.selection import Selection
from tfctl.records.sources.source import Block, Source
from tfctl.records.stats import FieldStats, Statistics
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import Place, resolve
from tfctl.runtime.tensor_report import SHOWN_VALUES, to_lists
from tfctl.tasks.context import Context

#: `head` shows no more of a record than this.
MOST_HEX_BYTES = MIB
MOST_HEAD_BYTES = GIB
_EMITTED_BATCH = 128

#: Given the number of records, a context in which a function is told of each amount that was read.
Progress = Callable[[int | None], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class RecordsRequest:
    files: Sequence[str]
    layout: LayoutRequest
    selection: Selection
    device: str = "cpu"
    target: str = ""
    container: str = ""
    shared_name: str = ""
    head: int = 5
    checksum: bool = False
    stats: bool = False
    output: str | None = None
    emit_graph: str | None = None


@dataclass(frozen=True)
class FileReport:
    path: str
    records: int
    trailing_bytes: int


@dataclass(frozen=True)
class HeadRecord:
    key: str
    hex: str
    #: By field: a scalar, or the first 100 values, flat.
    values: dict[str, Any] | None


@dataclass(frozen=True)
class RecordsReport:
    device: str
    layout: Layout
    fields: tuple[Field, ...]
    records: int
    bytes: int
    files: list[FileReport]
    head: list[HeadRecord]
    sha256: str | None
    stats: dict[str, FieldStats] | None
    seconds: float
    findings: list[Finding]


def _shown_values(value: Array) -> Any:
    return to_lists(value.reshape(-1)[:SHOWN_VALUES] if value.shape else value)


def _head_records(block: Block, typed: bool) -> list[HeadRecord]:
    records = []
    for number, row in enumerate(block.rows):
        values = None
        if typed:
            values = {name: _shown_values(column[number, ...]) for name, column in block.columns.items()}
        key = f"{block.path}:{block.first + number}"
        records.append(HeadRecord(key=key, hex=row[:MOST_HEX_BYTES].tobytes().hex(), values=values))
    return records


def _check_head(source: Source, head: int) -> None:
    most = MOST_HEAD_BYTES // min(source.record_bytes, MOST_HEX_BYTES)
    if head > most and (source.total is None or source.total > most):
        raise usage(f"--head {head} would show more than 1 GiB", f"Use --head {most} or less.", "--head", "too-large")


def _check_width(source: Source, output: FileOutput, from_flags: bool) -> None:
    sink = sink_for(output)
    most = sink.most_names if source.total == 0 else sink.most_values
    values = sum(math.prod(field.value_shape) for field in source.fields)
    if most is not None and values > most:
        message = f"a record has {values:,} values, and the limit for {sink.name} is {most:,}"
        if source.total == 0:
            message += " when there are no records"
        finding = error("too-large", message, "Export to a name that ends in .npy or .npz.", output.path)
        raise TfctlError(Exit.USAGE if from_flags else Exit.BAD_FILE, finding)


def _emit_graph(source: FixedLengthSource, request: RecordsRequest, place: Place, output: FileOutput) -> None:
    from tfctl.graphs.formats.write_graph_def import save_graph

    builder = Builder()
    host = Place(place.host, place.target).portable
    batch = source.add_reader(builder, _EMITTED_BATCH, host, request.container, request.shared_name)
    builder.add("Identity", "records", [batch], place.portable, T=Type("uint8"))
    save_graph(builder.graph_def, output)


def read_records(
    request: RecordsRequest,
    context: Context,
    progress: Progress = lambda total: nullcontext(lambda records: None),
    draw: Callable[[Sample], None] | None = None,
) -> RecordsReport:
    """`draw`, if there is one, gets a sample of the records once they are all read."""
    context.files.reads(request.files)
    output = context.files.file(request.output)
    graph_output = context.files.file(request.emit_graph)
    with ExitStack() as stack:
        source = stack.enter_context(FixedLengthSource(request.files, request.layout, request.selection))
        _check_head(source, request.head)
        if output:
            _check_width(source, output, request.layout.says_record_size)
        place = resolve(request.device, request.target)
        reader = Reader(place, request.container, request.shared_name)
        if graph_output:
            _emit_graph(source, request, place, graph_output)

        typed = bool(source.layout.fields)
        head: list[HeadRecord] = []
        digest = hashlib.sha256() if request.checksum else None
        statistics = Statistics(source.fields) if request.stats else None
        sample = Sample(source.fields) if draw else None
        advance = stack.enter_context(progress(source.total))
        write = stack.enter_context(sink_for(output).open(output, source.fields)) if output else None
        for block in source.blocks(reader):
            if len(head) < request.head:
                head += _head_records(block.part(0, request.head - len(head)), typed)
            if digest:
                digest.update(block.joined())
            if statistics:
                statistics.add(block)
            if sample:
                sample.add(block)
            if write:
                write(block)
            advance(len(block))
    if draw and sample:
        draw(sample)

    findings = source.findings
    if output:
        findings += sink_for(output).findings(source.fields)
    files = [FileReport(path=f.path, records=f.records_read, trailing_bytes=f.trailing_bytes) for f in source.files]
    records = sum(file.records for file in files)
    return RecordsReport(
        device=reader.device,
        layout=source.layout,
        fields=tuple(source.fields) if typed else (),
        records=records,
        bytes=records * source.record_bytes,
        files=files,
        head=head,
        sha256=digest.hexdigest() if digest else None,
        stats=statistics.result() if statistics else None,
        seconds=reader.stopwatch.seconds,
        findings=findings,
    )
