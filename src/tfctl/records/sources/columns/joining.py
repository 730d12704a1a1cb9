"""Files of named columns as one source."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from tfctl.files.inputs import label
from tfctl.files.npy import Array
from tfctl.findings import Finding, bad_file, usage
from tfctl.notation import listing, show_shape
from tfctl.records.layout import Field, Layout
from tfctl.records.sources.source import Block, Columns, FileReport, Opening, Source, Summary
from tfctl.runtime import dtypes


@dataclass(frozen=True)
class Table:
    path: str
    fields: Sequence[Field]
    records: int
    #: Given the first record that is wanted, each run of records from it or before it on, with its own first's number.
    parts: Callable[[int], Iterator[tuple[int, Columns]]]
    bytes: int
    findings: Sequence[Finding] = ()


class _NoRows:
    dtype, record_bytes = "uint8", 0

    def __init__(self, fields: Sequence[Field]) -> None:
        self.main_field = fields[0] if len(fields) == 1 else None

    def decode(self, rows: Array) -> Columns:
        return {}

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        hint = "Export them first: tfctl read-records DATA -o data.tfrecord"
        raise usage("a saved graph can read only TFRecords and fixed-length records", hint, "--emit-graph")

    add_reader = add_dataset = add_column = _refuse

    def parsed_features(self, field: Field, by_model: object) -> tuple[()]:
        return ()


def _joint(first: Field, other: Field, table: Table) -> Field:
    """Numbers take the wider dtype, and strings the greater width."""
    if (first.is_numeric, first.value_shape, first.is_ragged) != (other.is_numeric, other.value_shape, other.is_ragged):
        kinds = [f"{each.dtype} {show_shape(each.value_shape)}" for each in (other, first)]
        message = f"'{first.name}' is {kinds[0]} in {label(table.path)}, and {kinds[1]} in the files before it"
        raise bad_file("schema-drift", message, "Read the files one at a time.", table.path)
    if first.is_numeric:
        return replace(first, dtype=np.promote_types(dtypes.to_numpy(first.dtype), dtypes.to_numpy(other.dtype)).name)
    return replace(first, shape=max(first.shape, other.shape))


def _joint_fields(tables: Sequence[Table]) -> list[Field]:
    fields = {field.name: field for field in tables[0].fields}
    for table in tables[1:]:
        if odd := sorted(fields.keys() ^ {field.name for field in table.fields}):
            message = f"{label(table.path)} and {label(tables[0].path)} differ in the columns {listing(odd)}"
            raise bad_file("schema-drift", message, "Read the files one at a time.", table.path)
        fields |= {field.name: _joint(fields[field.name], field, table) for field in table.fields}
    return list(fields.values())


def open_columns(
    format: str, tables: Sequence[Table], opening: Opening, classes: Sequence[str] | None = None
) -> Source:
    options, started = opening.options, time.perf_counter()
    if options.layout.sizes or options.layout.fields:
        raise usage(f"the layout flags are for records of bytes, and these are {format}", "Leave them out.")
    fields = _joint_fields(tables)
    rows, (start, stop) = _NoRows(fields), options.span(sum(table.records for table in tables))
    assert stop is not None

    def spans() -> Iterator[tuple[Table, int, int, int]]:
        """Each table, the records before it, and the start and stop of the selection in it."""
        before = 0
        for table in tables:
            yield table, before, *(min(max(0, edge - before), table.records) for edge in (start, stop))  # type: ignore[misc]
            before += table.records

    def blocks() -> Iterator[Block]:
        for table, before, first, last in spans():
            for number, columns in table.parts(first) if first < last else ():
                added = {
                    each.name: columns[each.name].astype(dtypes.to_numpy(each.dtype), copy=False)
                    if each.is_numeric and not each.is_ragged
                    else columns[each.name]
                    for each in fields
                }
                records = len(added[fields[0].name])
                block = Block(table.path, number, before + number, np.empty((records, 0), np.uint8), rows.decode, added)
                if len(part := block.part(max(0, first - number), last - number)):
                    yield part
                if number + records >= last:
                    break

    def summary() -> Summary:
        return Summary(
            input_format=format,
            layout=Layout(0),
            records=stop - start,
            bytes=sum(table.bytes for table in tables),
            files=[FileReport(table.path, last - first) for table, _, first, last in spans()],
            classes=classes,
            seconds=time.perf_counter() - started,
        )

    return Source(
        fields=fields,
        added=fields,
        blocks=blocks,
        total=stop - start,
        files=[(table.path, table.records) for table in tables],
        findings=lambda: [finding for table in tables for finding in table.findings],
        summary=summary,
        rows=rows,
        is_verified=True,
        classes=classes or (),
    )
