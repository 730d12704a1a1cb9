"""Tables for `read-records`."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

from tfctl.display.console import bar, facts, show_number, show_seconds, show_values, table
from tfctl.notation import MIB, count, show_shape, show_size

if TYPE_CHECKING:
    from tfctl.records.layout import Field, Layout
    from tfctl.records.stats import FieldStats
    from tfctl.tasks.read_records import HeadRecord, RecordsReport


def _layout(layout: Layout) -> str:
    sizes = {"header": layout.header_bytes, "footer": layout.footer_bytes, "hop": layout.hop_bytes}
    parts = [f"{layout.record_bytes:,}-byte records"]
    parts += [f"{name} {size:,}" for name, size in sizes.items() if size]
    if layout.encoding:
        parts.append(layout.encoding.lower())
    return ", ".join(parts)


def _type(field: Field) -> str:
    text = field.dtype
    if field.big_endian and field.bytes > math.prod(field.shape):
        text += " big-endian"
    if field.shape:
        text += f", {show_shape(field.shape)}"
    return f"{field.name} ({text})"


def _amount(report: RecordsReport) -> str:
    text = f"{count(report.records, 'record')}, {show_size(report.bytes)}, in {show_seconds(report.seconds)}"
    if report.bytes >= 64 * MIB:
        text += f" at {show_size(int(report.bytes / report.seconds))}/s"
    return text


def _hex_dump(record: HeadRecord) -> str:
    dump = bytes.fromhex(record.hex[:32]).hex(" ")
    return dump + " ..." if len(record.hex) > 32 else dump


def _value_cells(record: HeadRecord, fields: tuple[Field, ...]) -> list[str]:
    values_a_row = 12 if all("int" in field.dtype for field in fields) else 6
    most = max(2, values_a_row // len(fields))
    cells = []
    for field, value in zip(fields, (record.values or {}).values(), strict=True):
        if field.value_shape:
            cells.append(show_values(value, math.prod(field.value_shape), most))
        else:
            cells.append(show_number(value))
    return cells


def _column_title(field: Field) -> str:
    """A leading > would be taken as the column's alignment."""
    return " " + field.name if field.name.startswith(">") else field.name


def _show_head(report: RecordsReport) -> None:
    rows = []
    for record in report.head:
        key = os.path.basename(record.key) if len(report.files) > 1 else record.key.rpartition(":")[2]
        cells = _value_cells(record, report.fields) if report.fields else [_hex_dump(record)]
        rows.append([key, *cells])
    titles = [_column_title(field) for field in report.fields] or ["bytes"]
    table("First records", [">record", *titles], rows)


def _show_stats(stats: dict[str, FieldStats]) -> None:
    rows = []
    for name, figures in stats.items():
        cells = ["" if value is None else show_number(value) for value in (figures.min, figures.max, figures.mean)]
        rows.append([name, *cells, f"{figures.nan:,}"])
    table("Statistics", ["field", ">min", ">max", ">mean", ">NaN"], rows)
    for name, figures in stats.items():
        if figures.histogram:
            top = max(figures.histogram.values())
            rows = [[value, f"{n:,}", bar(n / top, 30)] for value, n in figures.histogram.items()]
            table(f"Values of {name}", [">value", ">records", " "], rows, most=20)


def show_records(report: RecordsReport) -> None:
    facts(
        ("read", _amount(report)),
        ("layout", _layout(report.layout)),
        ("fields", ", ".join(map(_type, report.fields))),
        ("device", report.device),
        ("sha256", report.sha256),
    )
    if len(report.files) > 1:
        rows = ((file.path, f"{file.records:,}", file.trailing_bytes) for file in report.files)
        table("Files", ["path", ">records", ">trailing bytes"], rows, most=20)
    _show_head(report)
    if report.stats:
        _show_stats(report.stats)
