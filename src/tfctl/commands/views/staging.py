"""Tables, the gauge and the chart for `stage`."""

from __future__ import annotations

import json
import sys
from bisect import bisect_right
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import TYPE_CHECKING

from tfctl.commands.views.devices import unless_default
from tfctl.commands.views.pipelines import show_chain
from tfctl.commands.views.tensors import show_tensor
from tfctl.display.console import (
    bar,
    facts,
    has_blocks,
    heading,
    level_bar,
    paragraph,
    say,
    show_number,
    show_seconds,
    show_values,
    table,
)
from tfctl.display.progress import live_lines
from tfctl.notation import count, show_size

if TYPE_CHECKING:
    from tfctl.buffers.spec import BufferSpec
    from tfctl.staging.meter import Meter
    from tfctl.staging.report import Accuracy, StageReport, SweepRow
    from tfctl.staging.scripts.results import ScriptReport, StepResult

_CHART_COLUMNS, _CHART_ROWS = 60, 4
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def _area(area: BufferSpec) -> str:
    name = f"{area.shared_name} in {area.container}" if area.container else area.shared_name
    if not area.container and area.shared_name == type(area).shared_name:  # the default goes without saying
        name = ""
    limits = []
    if area.capacity:
        limits.append(f"capacity {area.capacity:,}")
    if area.memory_limit:
        limits.append(f"memory limit {show_size(area.memory_limit)}")
    return ", ".join(filter(None, [name, *(limits or ["unbounded"])]))


def gauge(meter: Meter) -> AbstractContextManager[None]:
    def render() -> list[str]:
        room = f" of {meter.room:,}" if meter.room else ""
        total = "" if meter.total is None else f" of {meter.total:,}"
        level = level_bar(meter.fill.size, meter.room or meter.peak_size, 24)
        return [f"area {level} {meter.fill.size:,}{room}   put {meter.staged:,}   taken {meter.unstaged:,}{total}"]

    return live_lines(render)


def _column_peaks(report: StageReport) -> list[int]:
    """The most items held in each column's stretch of time. A stretch with no point has the level before it."""
    occupancy = sorted(report.buffers[-1].levels)
    times = [level.seconds for level in occupancy]
    edges = [bisect_right(times, report.seconds * column / _CHART_COLUMNS) for column in range(_CHART_COLUMNS + 1)]
    peaks = []
    for start, stop in pairwise(edges):
        levels = occupancy[min(start, max(0, stop - 1)) : stop]
        peaks.append(max((level.high for level in levels), default=0))
    return peaks


def _chart(report: StageReport) -> None:
    top = max(report.room, report.peak_size, 1)
    heights = [round(peak / top * 8 * _CHART_ROWS) for peak in _column_peaks(report)]  # in eighths of a row
    labels = {0: "0", _CHART_ROWS - 1: f"{top:,}"}
    width = len(f"{top:,}")
    heading("Items in the area")
    for row in reversed(range(_CHART_ROWS)):
        blocks = "".join(_EIGHTHS[max(0, min(8, height - 8 * row))] for height in heights)
        say(f"  {labels.get(row, '').rjust(width)} │{blocks}")
    say(f"  {' ' * width}  0{show_seconds(report.seconds).rjust(_CHART_COLUMNS - 1)}")


def _sweep_cells(row: SweepRow, best: float) -> list[object]:
    capacity = row.capacity or "unbounded"
    if row.items_per_second is None:
        return [capacity, "deadlock", "", "", "", "", "", ""]
    return [
        capacity,
        f"{row.items_per_second:,.0f}",
        f"{row.min_items_per_second:,.0f} to {row.max_items_per_second:,.0f}",
        row.runs,
        show_size(row.peak_bytes),
        f"{row.producer_blocked:.0%}",
        f"{row.consumer_starved:.0%}",
        bar(row.items_per_second / best),
    ]


def _show_sweep(report: StageReport, rows: list[SweepRow]) -> None:
    if report.recommended_capacity is None:
        recommended = "none; every capacity deadlocks"
    else:
        recommended = f"--capacity {report.recommended_capacity}, {report.recommended_because}"
    facts(("device", unless_default(report.device)), ("copy", _copy(report)), ("recommended", recommended))
    best = max(row.items_per_second or 0 for row in rows) or 1.0
    columns = [">capacity", ">items/s", ">spread", ">runs", ">peak", ">blocked", ">starved", " "]
    table("Capacities", columns, (_sweep_cells(row, best) for row in rows))


def _keys_taken(report: StageReport) -> str:
    if not report.keys or (report.records is not None and report.in_order):  # a batch's key is only its position
        return ""
    order = "in order" if report.in_order else "out of order"
    return f"{show_values(report.keys, report.unstaged, most=10)} ({order})"


def _copy(report: StageReport) -> str:
    return "" if report.copy_seconds is None else f"{show_seconds(report.copy_seconds)} an item, to the device"


def _show_outputs(report: StageReport) -> None:
    for output in report.outputs or ():
        say()
        show_tensor(output, output.key)
        if output.averaged:
            say("  the mean of the batches, weighted by their sizes")


def _show_accuracy(accuracy: Accuracy) -> None:
    score = "" if accuracy.score is None else f" ({accuracy.score:.2%})"
    wrong = accuracy.total - accuracy.correct
    say()
    facts(
        ("accuracy", f"{accuracy.correct:,} of {accuracy.total:,}{score}, by {accuracy.scored}"),
        ("misclassified", show_values(accuracy.misclassified, wrong, most=8)),
    )
    rows = [
        (each.label, "NaN" if each.predicted is None else each.predicted, each.count) for each in accuracy.confusions
    ]
    table("Worst confusions", [">label", ">predicted", ">records"], rows[:5])


def show_pipeline(report: StageReport) -> None:
    if report.sweep:
        _show_sweep(report, report.sweep)
        if report.accuracy:
            _show_accuracy(report.accuracy)
        return
    items = f"{report.staged:,} staged, {report.unstaged:,} unstaged"
    if report.dropped:
        items += f", {report.dropped:,} dropped"
    if report.records is not None:
        items += f" ({count(report.records, 'record')})"
    speed = waiting = ""
    if not report.deadlocked:
        speed = f"{report.items_per_second:,.0f} items/s over {show_seconds(report.seconds)}"
        if report.records_per_second is not None:
            speed = f"{report.records_per_second:,.0f} records/s, {speed}"
        waiting = f"producers blocked {report.producer_blocked:.0%}, consumers starved {report.consumer_starved:.0%}"
    facts(
        ("area", "" if report.chain else _area(report.area)),
        ("device", unless_default(report.device)),
        ("items", items),
        ("keys", _keys_taken(report)),
        ("peak", f"{count(report.peak_size, 'item')}, {show_size(report.peak_bytes)}"),
        ("speed", speed),
        ("copy", _copy(report)),
        ("waiting", waiting),
        ("verdict", "" if report.chain else report.verdict),
    )
    can_draw = sys.stdout.isatty() and has_blocks()
    if report.chain:
        show_chain(report.chain)
        say()
        paragraph(report.verdict)
    elif can_draw and report.buffers[-1].levels and not report.deadlocked:
        _chart(report)
    _show_outputs(report)
    if report.accuracy:
        _show_accuracy(report.accuracy)


def _cell(value: object) -> str:
    if value is None:
        return "_"
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else show_number(value)
    if len(text) > 60 and sys.stdout.isatty():
        return text[:57] + "..."
    return text


def _step_values(step: StepResult) -> str:
    if step.op == "use":
        return f"{step.shared_name} {step.container}"
    return " ".join(map(_cell, step.values or ()))


def show_script(report: ScriptReport) -> None:
    facts(("area", _area(report.area)), ("device", unless_default(report.device)))
    rows = ((step.line, step.op, step.key, _step_values(step), step.size, step.incomplete) for step in report.steps)
    table("Steps", [">line", "op", ">key", "values", ">size", ">incomplete"], rows)
