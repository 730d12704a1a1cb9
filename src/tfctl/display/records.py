"""Tables for `read-records`."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

from tfctl.display.console import bar, facts, show_number, show_seconds, show_values, table
from tfctl.notation import count, show_shape, show_size

if TYPE_CHECKING:
    from tfctl.records.layout import Field, Layout
    from tfctl.tasks.read_records import RecordsReport


def _layout(layout: Layout) -> str:
    sizes = {"header": layout.header_bytes, "footer": layout.footer_bytes, "hop": layout.hop_bytes}
    parts = [f"{layout.record_bytes:,}-byte records", *(f"{name} {size:,}" for name, size in sizes.items() if size)]
    return ", ".join([*parts, *filter(None, [layout.encoding.lower()])])


def _type(field: Field) -> str:
    order = " big-endian" if field.big_endian and field.bytes > math.prod(field.shape) else ""
    return f"{field.name} ({field.dtype}{order}{', ' + show_shape(field.shape) if field.shape else ''})"


def show_records(report: RecordsReport) -> None:
    speed = f" at {show_size(int(report.bytes / report.seconds))}/s" if report.bytes >= 2**26 else ""
    facts(
        (
            "read",
            f"{count(report.records, 'record')}, {show_size(report.bytes)}, in {show_seconds(report.seconds)}{speed}",
        ),
        ("layout", _layout(report.layout)),
        ("fields", ", ".join(map(_type, report.fields))),
        ("device", report.device),
        ("sha256", report.sha256),
    )
    if len(report.files) > 1:
        table(
            "Files",
            ["path", ">records", ">trailing bytes"],
            ((f.path, f"{f.records:,}", f.trailing_bytes) for f in report.files),
            most=20,
        )
    keys = [os.path.basename(r.key) if len(report.files) > 1 else r.key.rpartition(":")[2] for r in report.head]
    if report.fields:
        most = (
            max(2, 12 // len(report.fields))
            if all("int" in f.dtype for f in report.fields)
            else max(2, 6 // len(report.fields))
        )
        rows = (
            [
                key,
                *(
                    show_values(v, math.prod(f.value_shape), most) if f.value_shape else show_number(v)
                    for f, v in zip(report.fields, (r.values or {}).values(), strict=True)
                ),
            ]
            for key, r in zip(keys, report.head, strict=True)
        )
        table("First records", [">record", *(" " * f.name.startswith(">") + f.name for f in report.fields)], rows)
    else:
        dumps = (bytes.fromhex(r.hex[:32]).hex(" ") + (" ..." if len(r.hex) > 32 else "") for r in report.head)
        table("First records", [">record", "bytes"], zip(keys, dumps, strict=True))
    stats = report.stats or {}
    figures = (
        [name, *("" if v is None else show_number(v) for v in (s.min, s.max, s.mean)), f"{s.nan:,}"]
        for name, s in stats.items()
    )
    table("Statistics", ["field", ">min", ">max", ">mean", ">NaN"], figures)
    for name, field_stats in stats.items():
        histogram = field_stats.histogram or {}
        top = max(histogram.values(), default=1)
        table(
            f"Values of {name}",
            [">value", ">records", " "],
            ((v, f"{n:,}", bar(n / top, 30)) for v, n in histogram.items()),
            most=20,
        )
