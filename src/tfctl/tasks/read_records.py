"""`tfctl read-records`: one pass over the records, feeding everything that was asked for."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfctl.files.outputs import FileOutput
from tfctl.findings import NOT_IN_JSON, Finding, usage
from tfctl.records.layout import Field, Layout
from tfctl.records.sample import Sample
from tfctl.records.sinks.by_suffix import export_findings, exporter
from tfctl.records.sources.fixed_length import Block, Dataset
from tfctl.records.sources.reader_op import Reader, add_batch_reader
from tfctl.records.sources.record_file import Source
from tfctl.records.stats import FieldStats, Tally
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import Place
from tfctl.runtime.tensor_report import SHOWN_VALUES, to_lists

#: `head` shows no more of a record than this.
MOST_HEX_BYTES = 2**20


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
    sample: Sample | None = field(metadata=NOT_IN_JSON)


def _head_records(block: Block, most: int, layout: Layout) -> list[HeadRecord]:
    rows = block.rows[:most]
    columns = (
        list(zip((each for each, _ in layout.placed()), layout.decode(rows), strict=True)) if layout.fields else []
    )
    return [
        HeadRecord(
            f"{block.source.path}:{block.first + n}",
            row[:MOST_HEX_BYTES].tobytes().hex(),
            {f.name: to_lists(a[n].reshape(-1)[:SHOWN_VALUES] if f.value_shape else a[n, ...]) for f, a in columns}
            or None,
        )
        for n, row in enumerate(rows)
    ]


def files_for_graph(dataset: Dataset) -> list[str]:
    """The files, for a saved graph, whose one reader has one layout."""
    if any(source.is_pipe or source.layout != dataset.layout for source in dataset.sources):
        raise usage("--emit-graph needs regular files that share one header, footer and encoding", "", "--emit-graph")
    return [os.path.abspath(source.path) for source in dataset.sources]


def reader_graph(dataset: Dataset, place: Place, container: str, shared_name: str) -> protos.GraphDef:
    builder, host = Builder(), Place(place.host, place.target).portable
    batch = add_batch_reader(builder, dataset.layout, files_for_graph(dataset), host, 128, container, shared_name)
    builder.add("Identity", "records", [batch], place.portable, T=Type("uint8"))
    return builder.graph_def


def read_records(
    dataset: Dataset,
    reader: Reader,
    *,
    head: int = 5,
    checksum: bool = False,
    stats: bool = False,
    preview: bool = False,
    output: FileOutput | None = None,
    progress: Callable[[int], None] = lambda records: None,
) -> RecordsReport:
    layout = dataset.layout
    digest = hashlib.sha256() if checksum else None
    tallies = {each.name: Tally(each) for each, _ in layout.placed()} if stats else {}
    sample = Sample(layout) if preview else None
    shown: list[HeadRecord] = []
    counts = Counter[Source]()
    with exporter(output, layout) if output else nullcontext() as write:
        for block in dataset.blocks(reader):
            counts[block.source] += len(block.rows)
            if len(shown) < head:
                shown += _head_records(block, head - len(shown), layout)
            if digest:
                digest.update(np.ascontiguousarray(block.rows).data)
            for tally, values in zip(tallies.values(), layout.decode(block.rows) if tallies else (), strict=True):
                tally.add(values)
            if sample:
                sample.add(block.rows)
            if write:
                write(block.rows)
            progress(len(block.rows))
    records = counts.total()
    return RecordsReport(
        reader.device,
        layout,
        tuple(each for each, _ in layout.placed()) if layout.fields else (),
        records,
        records * layout.record_bytes,
        [FileReport(s.path, counts[s], 0 if s.records is None else s.layout.trailing(s.size)) for s in dataset.sources],
        shown,
        digest.hexdigest() if digest else None,
        {name: tally.result() for name, tally in tallies.items()} if stats else None,
        reader.stopwatch.seconds,
        [*dataset.findings, *(export_findings(output, layout) if output else ())],
        sample,
    )
