"""Tables, the gauge and the chart for `stage` and `watch`."""

from __future__ import annotations

import json
import sys
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import TYPE_CHECKING

from tfctl.display.console import bar, facts, heading, say, show_number, show_seconds, table
from tfctl.display.progress import live_lines
from tfctl.notation import count, show_size

if TYPE_CHECKING:
    from tfctl.staging.area import Area
    from tfctl.staging.meter import Meter
    from tfctl.staging.report import StageReport
    from tfctl.staging.scripts.interpreter import ScriptReport
    from tfctl.staging.watching import Sample

_CHART_COLUMNS, _CHART_ROWS = 60, 4
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def _area(area: Area) -> str:
    limits = [f"capacity {area.capacity:,}"] * bool(area.capacity) + [
        f"memory limit {show_size(area.memory_limit)}"
    ] * bool(area.memory_limit)
    return ", ".join(
        [area.shared_name + (f" in {area.container}" if area.container else ""), *(limits or ["unbounded"])]
    )


def _level(size: int, room: int, width: int) -> str:
    return f"[{bar(size / max(1, room), width).ljust(width)}]"


def gauge(meter: Meter) -> AbstractContextManager[None]:
    def render() -> list[str]:
        room = f" of {meter.room:,}" if meter.room else ""
        total = "" if meter.total is None else f" of {meter.total:,}"
        level = _level(meter.size, meter.room or meter.peak_size, 24)
        return [f"area {level} {meter.size:,}{room}   put {meter.staged:,}   taken {meter.unstaged:,}{total}"]

    return live_lines(render)


def _chart(report: StageReport) -> None:
    times, top = [when for when, _, _ in report.occupancy], max(report.room, report.peak_size, 1)
    edges = [bisect_right(times, report.seconds * column / _CHART_COLUMNS) for column in range(_CHART_COLUMNS + 1)]
    spans = (report.occupancy[min(start, max(0, stop - 1)) : stop] for start, stop in pairwise(edges))
    levels = [round(max((high for _, _, high in span), default=0) / top * 8 * _CHART_ROWS) for span in spans]
    heading("Items in the area")
    for row in reversed(range(_CHART_ROWS)):
        label = f"{top:,}" if row == _CHART_ROWS - 1 else "0" if row == 0 else ""
        say(
            f"  {label.rjust(len(f'{top:,}'))} "
            f"│{''.join(_EIGHTHS[max(0, min(8, level - 8 * row))] for level in levels)}"
        )
    say(f"  {' ' * len(f'{top:,}')}  0{show_seconds(report.seconds).rjust(_CHART_COLUMNS - 1)}")


def _show_sweep(report: StageReport) -> None:
    rows = report.sweep or []
    best = max(row.items_per_second or 0 for row in rows) or 1.0
    facts(
        ("device", report.device),
        (
            "recommended",
            "none; every capacity deadlocks"
            if report.recommended_capacity is None
            else f"--capacity {report.recommended_capacity}, the smallest within 5% of the best",
        ),
    )
    cells = (
        [row.capacity or "unbounded", "deadlock", "", "", "", ""]
        if row.items_per_second is None
        else [
            row.capacity or "unbounded",
            f"{row.items_per_second:,.0f}",
            show_size(row.peak_bytes),
            f"{row.producer_blocked:.0%}",
            f"{row.consumer_starved:.0%}",
            bar(row.items_per_second / best),
        ]
        for row in rows
    )
    table("Capacities", [">capacity", ">items/s", ">peak", ">blocked", ">starved", " "], cells)


def show_pipeline(report: StageReport) -> None:
    if report.sweep:
        _show_sweep(report)
        return
    stuck = report.verdict == "deadlock"
    first = " ".join(map(str, report.keys[:10])) + (" ..." if report.unstaged > 10 else "")
    facts(
        ("area", _area(report.area)),
        ("device", report.device),
        (
            "items",
            f"{report.staged:,} staged, {report.unstaged:,} unstaged"
            + (f", {report.dropped:,} dropped" if report.dropped else ""),
        ),
        ("keys", first and f"{first} ({'in order' if report.in_order else 'out of order'})"),
        ("peak", f"{count(report.peak_size, 'item')}, {show_size(report.peak_bytes)}"),
        ("speed", "" if stuck else f"{report.items_per_second:,.0f} items/s over {show_seconds(report.seconds)}"),
        (
            "waiting",
            ""
            if stuck
            else f"producers blocked {report.producer_blocked:.0%}, consumers starved {report.consumer_starved:.0%}",
        ),
        ("verdict", report.verdict),
    )
    if sys.stdout.isatty() and report.occupancy and not stuck and sys.stdout.encoding.lower().startswith("utf"):
        _chart(report)


def _cell(value: object) -> str:
    text = (
        "_"
        if value is None
        else json.dumps(value, ensure_ascii=False)
        if isinstance(value, str)
        else show_number(value)
    )
    return text if len(text) <= 60 or not sys.stdout.isatty() else text[:57] + "..."


def show_script(report: ScriptReport) -> None:
    facts(("area", _area(report.area)), ("device", report.device))
    rows = (
        (
            step.line,
            step.op,
            step.key,
            f"{step.shared_name} {step.container}" if step.op == "use" else " ".join(map(_cell, step.values or ())),
            step.size,
            step.incomplete,
        )
        for step in report.steps
    )
    table("Steps", [">line", "op", ">key", "values", ">size", ">incomplete"], rows)


def sample_printer() -> Callable[[list[Sample]], None]:
    """Prints a line for each area as its sample arrives. An unbounded area's bar is scaled to its peak so far."""
    peak = 1

    def show(samples: list[Sample]) -> None:
        nonlocal peak
        peak = max(peak, *(sample.size for sample in samples))
        names = [
            f"{s.container}/{s.shared_name}".lstrip("/")
            + " "
            + s.device.replace("/replica:0", "").replace("/device:", "/")
            for s in samples
        ]
        for name, sample in zip(names, samples, strict=True):
            size = f"{sample.size:,}" + (f" of {sample.capacity:,}" if sample.capacity else "")
            level = _level(sample.size, sample.capacity or peak, 12)
            incomplete = f", {sample.incomplete:,} incomplete" if sample.incomplete else ""
            say(
                f"{time.strftime('%H:%M:%S', time.localtime(sample.time))}  {name.ljust(max(map(len, names)))}  "
                f"{level} {size}{incomplete}"
            )
        sys.stdout.flush()

    return show
