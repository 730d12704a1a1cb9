"""One pass over the records, feeding everything that was asked for."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass

from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import GRAPH
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, usage
from tfctl.notation import GIB, MIB, show_size
from tfctl.process.context import Context
from tfctl.records.features import FoundFeature
from tfctl.records.head import HeadRecord, check_head, head_records
from tfctl.records.layout import Field, Layout, LayoutRequest
from tfctl.records.sample import Sample
from tfctl.records.sinks.export import Export, open_export
from tfctl.records.sinks.table import RAW
from tfctl.records.sources.fixed_length import FixedLengthSource
from tfctl.records.sources.labels import LabelledSource
from tfctl.records.sources.opening import open_source
from tfctl.records.sources.reader_op import Reader
from tfctl.records.sources.selection import Selection
from tfctl.records.sources.source import Block, Source
from tfctl.records.sources.tfrecords import ALWAYS_PARSED, TFRecordSource
from tfctl.records.stats import FieldStats, Statistics
from tfctl.records.suggestions import Suggestions, UnknownLayout
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import LOCAL_CPU, Place, resolve

#: An export over 1 GiB may be this many times the size of the records that were padded for it.
_MOST_PADDING = 100
_EMITTED_BATCH = 128

#: Given the number of records, a context in which a function is told of each amount that was read.
Progress = Callable[[int | None], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class RecordsRequest:
    files: Sequence[str]
    layout: LayoutRequest
    selection: Selection
    labels: str | None = None
    salvage: bool = False
    device: str = "cpu"
    target: str = ""
    container: str = ""
    shared_name: str = ""
    head: int = 5
    checksum: bool = False
    stats: bool = False
    output: str | None = None
    #: Such as "csv" or "csv.gz". Without it, the name of the output decides.
    output_format: str | None = None
    emit_graph: str | None = None


@dataclass(frozen=True)
class FileReport:
    path: str
    records: int
    trailing_bytes: int


@dataclass(frozen=True)
class DamageReport:
    """What --salvage left out of one file."""

    path: str
    stretches: int
    bytes: int


@dataclass(frozen=True)
class RecordsReport:
    device: str
    #: "fixed-length" or "tfrecord".
    input_format: str
    #: For TFRecords, `record_bytes` is the size of the largest.
    layout: Layout
    fields: tuple[Field, ...]
    features: list[FoundFeature] | None
    #: How many records were parsed to find the features.
    parsed_records: int | None
    records: int
    bytes: int
    files: list[FileReport]
    damage: list[DamageReport]
    head: list[HeadRecord]
    sha256: str | None
    stats: dict[str, FieldStats] | None
    #: The file that -o named, and the format that it got.
    output: str | None
    output_format: str | None
    #: The periods of the bytes, best first, where the layout came from flags.
    suggested_record_bytes: list[int]
    #: Of a WAV file, in Hz.
    sample_rate: int | None
    seconds: float
    findings: list[Finding]


def _check_width(source: Source, export: Export, from_flags: bool) -> None:
    sink = export.sink
    most = sink.most_names if source.total == 0 else sink.most_values
    values = sum(math.prod(field.value_shape) for field in source.fields)
    if most is not None and values > most:
        message = f"a record has {values:,} values, and the limit for {sink.name} is {most:,}"
        if source.total == 0:
            message += " when there are no records"
        finding = error("too-large", message, "Export to a name that ends in .npy or .npz.", export.output.path)
        raise TfctlError(Exit.USAGE if from_flags else Exit.BAD_FILE, finding)


def _check_padding(records: FixedLengthSource | TFRecordSource, export: Export) -> None:
    if not export.sink.pads or not isinstance(records, TFRecordSource):
        return
    padded = records.total * sum(field.bytes for field in records.fields)
    if padded > GIB and padded > _MOST_PADDING * records.payload_bytes:
        message = f"padded to the longest, {show_size(records.payload_bytes)} of records would take {show_size(padded)}"
        raise bad_file("too-large", message, "Export to a name that ends in .parquet or .jsonl.", export.output.path)


def _emit_graph(
    records: FixedLengthSource | TFRecordSource, request: RecordsRequest, place: Place, output: FileOutput
) -> None:
    from tfctl.graphs.formats.write_graph_def import save_graph

    if request.labels:
        raise usage("the reader in a saved graph cannot join labels", "Leave out --labels.", "--emit-graph")
    builder = Builder()
    host = place.portable_host
    batch = records.add_reader(builder, _EMITTED_BATCH, host, request.container, request.shared_name)
    device = host if records.batch_dtype == "string" else place.portable
    builder.add("Identity", "records", [batch], device, T=Type(records.batch_dtype))
    save_graph(builder.graph_def, output)


def _blocks(source: Source, records: FixedLengthSource | TFRecordSource, reader: Reader) -> Iterator[Block]:
    if isinstance(records, FixedLengthSource):
        blocks = records.blocks(reader)
    else:  # a column takes room for every record, also for those that lack its feature
        blocks = (piece for block in records.blocks() for piece in block.pieces(2 * MIB, 8 * len(records.fields)))
    return source.join(blocks) if isinstance(source, LabelledSource) else blocks


def _shown_fields(source: Source) -> Sequence[Field]:
    """Empty if nothing is known of a record but its bytes."""
    if isinstance(source, FixedLengthSource) and not source.layout.fields:
        return ()
    if isinstance(source, TFRecordSource) and source.schema.is_opaque and source.fields[0].dtype == "bytes":
        return source.fields if source.fields[0].is_image else ()
    return source.fields


def _refuse_idle_flags(request: RecordsRequest, is_tfrecord: bool, place: Place, export: Export | None) -> None:
    if request.labels and export and export.sink is RAW:
        hint = "A raw export has only the records' own bytes. Export to a name that ends in .npz or .tfrecord."
        raise usage("--labels cannot be used with a raw export", hint, "--labels")
    if is_tfrecord and not request.emit_graph and (place.target or place.device != LOCAL_CPU.device):
        name = "--target" if place.target else "--device"
        raise usage(f"{name} cannot be used on TFRecords, which tfctl reads itself", f"Leave out {name}.", name)


def _file_reports(records: FixedLengthSource | TFRecordSource) -> list[FileReport]:
    if isinstance(records, FixedLengthSource):
        return [FileReport(path=f.path, records=f.records_read, trailing_bytes=f.trailing_bytes) for f in records.files]
    return [FileReport(path=f.path, records=stop - start, trailing_bytes=0) for f, start, stop in records.spans()]


def _damage_reports(records: TFRecordSource) -> list[DamageReport]:
    return [DamageReport(path=f.path, stretches=len(f.lost), bytes=f.lost_bytes) for f in records.files if f.lost]


def _open(request: RecordsRequest, parse_all: bool, stack: ExitStack) -> Source:
    opening = open_source(
        request.files,
        request.layout,
        request.selection,
        labels=request.labels,
        salvage=request.salvage,
        parse_all=parse_all,
        whole=request.output is not None,
    )
    try:
        return stack.enter_context(opening)
    except UnknownLayout as unknown:
        unknown.report = Suggestions(suggested_record_bytes=unknown.periods)
        raise


class _Gathered:
    """What the report and the preview keep of the records that pass."""

    def __init__(self, request: RecordsRequest, source: Source, keeps_sample: bool) -> None:
        self._wanted = request.head
        self.shown_fields = _shown_fields(source)
        self.head: list[HeadRecord] = []
        self.digest = hashlib.sha256() if request.checksum else None
        self.statistics = Statistics(source.fields) if request.stats else None
        self.sample = Sample(source.fields) if keeps_sample else None

    @property
    def keeps_head_only(self) -> bool:
        return not (self.digest or self.statistics or self.sample)

    @property
    def has_enough(self) -> bool:
        return self.keeps_head_only and len(self.head) == self._wanted

    def add(self, block: Block) -> None:
        if missing := self._wanted - len(self.head):
            self.head += head_records(block.part(0, missing), self.shown_fields)
        if self.digest:
            self.digest.update(block.joined())
        if self.statistics:
            self.statistics.add(block)
        if self.sample:
            self.sample.add(block)


def _report(
    request: RecordsRequest,
    records: FixedLengthSource | TFRecordSource,
    reader: Reader,
    gathered: _Gathered,
    export: Export | None,
    findings: list[Finding],
) -> RecordsReport:
    tfrecords = records if isinstance(records, TFRecordSource) else None
    fixed = records if isinstance(records, FixedLengthSource) else None
    files = _file_reports(records)
    total = sum(file.records for file in files)
    return RecordsReport(
        device=LOCAL_CPU.device if tfrecords else reader.device,
        input_format="tfrecord" if tfrecords else "fixed-length",
        layout=records.layout,
        fields=tuple(gathered.shown_fields),
        features=tfrecords.schema.features if tfrecords else None,
        parsed_records=tfrecords.schema.records if tfrecords else None,
        records=total,
        bytes=tfrecords.payload_bytes if tfrecords else total * records.record_bytes,
        files=files,
        damage=_damage_reports(tfrecords) if tfrecords else [],
        head=gathered.head,
        sha256=gathered.digest.hexdigest() if gathered.digest else None,
        stats=gathered.statistics.result() if gathered.statistics else None,
        output=request.output,
        output_format=export.format if export else None,
        suggested_record_bytes=fixed.periods if fixed else [],
        sample_rate=fixed.sample_rate if fixed else None,
        seconds=tfrecords.seconds if tfrecords else reader.stopwatch.seconds,
        findings=findings,
    )


def read_records(
    request: RecordsRequest,
    context: Context,
    progress: Progress = lambda total: nullcontext(lambda records: None),
    draw: Callable[[Sample], None] | None = None,
) -> RecordsReport:
    """`draw`, if there is one, gets a sample of the records once they are all read."""
    context.files.reads([*request.files, request.labels] if request.labels else request.files)
    export = None if request.output is None else open_export(request.output, request.output_format, context.files)
    graph_output = context.files.file(request.emit_graph, GRAPH)
    exports_fields = export is not None and (export.sink.parses or request.labels is not None)
    parse_all = exports_fields or request.stats or draw is not None or request.head > ALWAYS_PARSED
    with ExitStack() as stack:
        source = _open(request, parse_all, stack)
        records = source.records if isinstance(source, LabelledSource) else source
        assert isinstance(records, FixedLengthSource | TFRecordSource)
        is_tfrecord = isinstance(records, TFRecordSource)
        check_head(source, request.head)
        if export:
            export = export.of_tfrecords() if is_tfrecord else export
            _check_width(source, export, request.layout.says_record_size)
            _check_padding(records, export)
        place = resolve(request.device, request.target)
        _refuse_idle_flags(request, is_tfrecord, place, export)
        reader = Reader(place, request.container, request.shared_name)
        if graph_output:
            _emit_graph(records, request, place, graph_output)

        gathered = _Gathered(request, source, keeps_sample=draw is not None)
        advance = stack.enter_context(progress(source.total))
        write = stack.enter_context(export.open(source.fields)) if export else None
        if isinstance(source, FixedLengthSource) and gathered.keeps_head_only and not write:
            blocks = source.leading_blocks(reader, request.head, advance)
        else:
            blocks = _blocks(source, records, reader)
        for block in blocks:
            gathered.add(block)
            if write:
                write(block)
            elif is_tfrecord and gathered.has_enough:  # opening them has counted and verified the rest
                break
            advance(len(block))

        findings = list(source.findings)
        if export:
            findings += export.sink.findings(source.fields)
        report = _report(request, records, reader, gathered, export, findings)
    if draw and gathered.sample:
        draw(gathered.sample)
    return report
