"""One pass over the records, feeding everything that was asked for."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import GRAPH
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, has_error, usage
from tfctl.notation import GIB, MIB, count, listing, show_size
from tfctl.process.context import Context
from tfctl.records.head import HeadRecord, check_head, head_records
from tfctl.records.layout import Field
from tfctl.records.options import ReadOptions, RecordOptions
from tfctl.records.sample import Sample
from tfctl.records.sinks.export import Export, open_export
from tfctl.records.sinks.table import RAW
from tfctl.records.sources.reader_op import Reader
from tfctl.records.sources.source import Block, Source, Summary
from tfctl.records.sources.table import open_source
from tfctl.records.sources.tfrecords import ALWAYS_PARSED
from tfctl.records.stats import FieldStats, Statistics
from tfctl.records.suggestions import Suggestions, UnknownLayout
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import LOCAL_CPU, Place, resolve

if TYPE_CHECKING:
    from tfctl.records.checking.overlap import Overlap, OverlapSearch
    from tfctl.records.checking.verify import BadRecord, Verifier

#: An export over 1 GiB may be this many times the size of the records that were padded for it.
_MOST_PADDING = 100
_EMITTED_BATCH = 128

#: Given the number of records, a context in which a function is told of each amount that was read.
Progress = Callable[[int | None], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True, kw_only=True)
class RecordsReport(Summary):
    #: Empty if nothing is known of a record but its bytes.
    fields: tuple[Field, ...]
    head: list[HeadRecord]
    sha256: str | None
    stats: dict[str, FieldStats] | None
    bad_records: list[BadRecord] | None
    duplicates: int | None
    overlap: Overlap | None
    #: The file that -o named, and the format that it got.
    output: str | None
    output_format: str | None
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


def _check_padding(source: Source, export: Export) -> None:
    padded = (source.total or 0) * sum(field.bytes for field in source.fields)
    if not (export.sink.pads and source.is_verified and padded > GIB):
        return
    if padded > _MOST_PADDING * (stored := source.summary().bytes):
        message = f"padded to the longest, {show_size(stored)} of records would take {show_size(padded)}"
        raise bad_file("too-large", message, "Export to a name that ends in .parquet or .jsonl.", export.output.path)


def _emit_graph(source: Source, request: ReadOptions, place: Place, output: FileOutput) -> None:
    from tfctl.graphs.formats.write_graph_def import save_graph

    if source.added and source.has_rows:
        raise usage("the reader in a saved graph cannot join labels", "Leave out --labels.", "--emit-graph")
    builder, host, dtype = Builder(), place.portable_host, source.rows.dtype
    batch = source.rows.add_reader(builder, _EMITTED_BATCH, host, request.container, request.shared_name)
    builder.add("Identity", "records", [batch], host if dtype == "string" else place.portable, T=Type(dtype))
    save_graph(builder.graph_def, output)


def _blocks(source: Source) -> Iterator[Block]:
    """A decoded column takes room for every record, also for those that lack its feature."""
    for block in source.blocks():
        yield from block.pieces(2 * MIB, 8 * len(source.fields)) if block.is_serialized else [block]


def _refuse_idle_flags(request: ReadOptions, source: Source, place: Place, export: Export | None) -> None:
    if not source.has_rows and (request.checksum or (export and export.sink is RAW)):
        name = "--checksum" if request.checksum else "a raw export"
        hint = "Export to a name that ends in .tfrecord, .parquet or .npz."
        raise usage(f"{name} needs records of bytes, and these are columns", hint, "-o")
    if source.added and export and export.sink is RAW:
        hint = "A raw export has only the records' own bytes. Export to a name that ends in .npz or .tfrecord."
        raise usage("--labels cannot be used with a raw export", hint, "--labels")
    if source.is_verified and not request.emit_graph and (place.target or place.device != LOCAL_CPU.device):
        name = "--target" if place.target else "--device"
        raise usage(f"{name} cannot be used on these records, which tfctl reads itself", f"Leave out {name}.", name)


class _Gathered:
    """What the report and the preview keep of the records that pass."""

    def __init__(self, request: ReadOptions, source: Source, keeps_sample: bool, other: Source | None) -> None:
        self._wanted = request.head
        self.shown_fields = () if source.is_opaque else tuple(source.fields)
        self.head: list[HeadRecord] = []
        self.digest = hashlib.sha256() if request.checksum else None
        self.statistics = Statistics(source) if request.stats else None
        self.sample = Sample(source.fields) if keeps_sample else None
        self.verifier: Verifier | None = None
        self.overlap: OverlapSearch | None = None
        if request.verify:
            from tfctl.records.checking import verify

            self.verifier = verify.Verifier(source)
        if other:
            from tfctl.records.checking import overlap

            self.overlap = overlap.OverlapSearch(source, other)
        self._of_all = list(filter(None, [self.statistics, self.sample, self.verifier, self.overlap]))

    @property
    def has_enough(self) -> bool:
        return not (self.digest or self._of_all) and len(self.head) == self._wanted

    def add(self, block: Block) -> None:
        if missing := self._wanted - len(self.head):
            self.head += head_records(block.part(0, missing), self.shown_fields)
        if self.digest:
            self.digest.update(block.joined())
        for each in self._of_all:
            each.add(block)


def read_records(
    request: ReadOptions, context: Context, progress: Progress, draw: Callable[[Sample], None] | None
) -> RecordsReport:
    """`draw`, if there is one, gets a sample of the records once they are all read."""
    labels = request.records.labels
    context.files.reads(filter(None, [*request.files, *request.against, labels]))
    export = None if request.output is None else open_export(request.output, request.output_format, context.files)
    graph_output = context.files.file(request.emit_graph, GRAPH)
    exports_fields = export is not None and (export.sink.parses or labels is not None)
    parse_all = exports_fields or request.stats or draw is not None or request.head > ALWAYS_PARSED
    parse_all |= request.verify or bool(request.against)
    place = resolve(request.device, request.target)
    reader = Reader(place, request.container, request.shared_name)
    with ExitStack() as stack:
        opening = open_source(
            request.files,
            request.records,
            parse_all=parse_all,
            whole=bool(export or request.against or request.verify),
            reader=reader,
        )
        try:
            source = stack.enter_context(opening)
        except UnknownLayout as unknown:
            unknown.report = Suggestions(suggested_record_bytes=unknown.periods)
            raise
        context.files.reads(path for path, _ in source.files)
        check_head(source, request.head)
        if export:
            export = export.of_tfrecords() if source.rows.dtype == "string" else export
            _check_width(source, export, request.records.layout.says_record_size)
            _check_padding(source, export)
        _refuse_idle_flags(request, source, place, export)
        if graph_output:
            _emit_graph(source, request, place, graph_output)

        whole_set = RecordOptions(layout=request.records.layout, salvage=request.records.salvage)
        other = (
            stack.enter_context(open_source(request.against, whole_set, parse_all=True, whole=True))
            if request.against
            else None
        )
        gathered = _Gathered(request, source, draw is not None, other)
        advance = stack.enter_context(progress(source.total))
        write = stack.enter_context(export.open(source.fields)) if export else None
        for block in _blocks(source):
            gathered.add(block)
            if write:
                write(block)
            elif source.is_verified and gathered.has_enough:
                break
            advance(len(block))
        verifier, overlap = gathered.verifier, gathered.overlap.result() if gathered.overlap else None
        report = RecordsReport(
            **vars(source.summary()),
            fields=gathered.shown_fields,
            head=gathered.head,
            sha256=gathered.digest.hexdigest() if gathered.digest else None,
            stats=gathered.statistics.result() if gathered.statistics else None,
            bad_records=verifier.bad_records if verifier else None,
            duplicates=verifier.duplicates if verifier else None,
            overlap=overlap,
            output=request.output,
            output_format=export.format if export else None,
            findings=source.findings() + (export.sink.findings(source.fields) if export else []),
        )
    if draw and gathered.sample:
        draw(gathered.sample)
    if overlap and overlap.records:
        message = (
            f"{overlap.records:,} of the {count(report.records, 'record')} are also in {listing(request.against, 3)}"
        )
        report.findings.append(error("overlap", message, "A score on them is too good."))
    faults = list(verifier.findings()) if verifier else []
    if has_error(faults):
        raise TfctlError(Exit.BAD_FILE, *faults, report=report)
    report.findings.extend(faults)
    return report
