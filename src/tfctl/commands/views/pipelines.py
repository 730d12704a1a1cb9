"""The chain, the gauge and the verdict of `pipeline`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tfctl.display.console import facts, heading, level_bar, paragraph, say, show_seconds, table
from tfctl.display.progress import live_lines, status_line
from tfctl.notation import listing, show_size
from tfctl.pipelines.chain import Stage

if TYPE_CHECKING:
    from tfctl.buffers.history import FillHistory
    from tfctl.pipelines.driver import Driver
    from tfctl.pipelines.report import DatasetReport, PipelineReport, Tuning

_MOST_SHOWN = 4
_ENDS = {
    "steps": "",
    "end-of-data": ", to the end of the data",
    "deadlock": ", then a deadlock",
    "stopped": ", until it was stopped",
    "error": ", then an error",
}


def _level(size: float, buffer: FillHistory, width: int) -> str:
    return level_bar(size, buffer.capacity or buffer.peak_size, width)


def _of(buffer: FillHistory) -> str:
    room = f" of {buffer.capacity:,}" if buffer.capacity else ""
    return f"{room}, keeps {buffer.reserve:,}" if buffer.reserve else room


def gauge(driver: Driver) -> AbstractContextManager[None]:
    def render() -> list[str]:
        lines = [f"step {driver.steps:,}   {driver.steps_per_second:,.1f} a second"]
        return lines + [f"{_level(b.size, b, 24)} {b.size:,}{_of(b)}  {b.name}" for b in driver.buffers()]

    return live_lines(render)


def _bytes(buffer: FillHistory) -> str:
    now = f"{show_size(buffer.bytes)} now" if buffer.bytes else ""
    return ", ".join(filter(None, [now, f"{show_size(buffer.full_bytes)} when full" if buffer.full_bytes else ""]))


def _rows(link: Stage | FillHistory, name: str, file: str) -> Iterator[list[object]]:
    tuned = " (AUTOTUNE)" if link.autotuned else ""
    if not isinstance(link, Stage):
        size = f"{min(link.mean_size, link.capacity or link.mean_size):,.1f}".removesuffix(".0")
        yield [name, "", "", f"{_level(link.mean_size, link, 8)} {size}{_of(link)}{tuned}"]
        if _bytes(link):
            yield ["", "", "", _bytes(link)]
        return
    each = show_seconds(link.seconds / link.elements) if link.elements and link.seconds else ""
    threads = f"{link.parallelism} at once{tuned}" if link.parallelism > 1 or tuned else ""
    name = f"{name} + batch" if link.op == "MapAndBatchDataset" else name
    if link.source:
        line = os.path.basename(link.source)
        name += f" (line {line.rpartition(':')[2]})" if link.source.rpartition(":")[0] == file else f" ({line})"
    yield [name, f"{link.elements:,}", each, threads]


def show_chain(chain: Sequence[Stage | FillHistory], file: str = "") -> None:
    """A scope that all the scoped names share is said once, and the reader knows of `file` already."""
    scoped = [link.name for link in chain if "/" in link.name and not link.name.rpartition("/")[2].startswith("_")]
    scope = posixpath.commonpath(list(map(posixpath.dirname, scoped))) if len(scoped) > 1 else ""
    if scope in (link.name for link in chain):
        scope = scope.rpartition("/")[0]
    title = "From the files to the model" + (f", under {scope}/" if scope else "")
    rows = (row for link in chain for row in _rows(link, link.name.removeprefix(scope + "/"), file))
    table(title, ["stage or buffer", ">elements", ">each", "threads or mean fill"], rows)


def _show_tuning(tuning: Sequence[Tuning] | None) -> None:
    if tuning is None:
        return
    heading("Changes that were tried, and gave the same elements faster")
    for each in tuning:
        say(f"  {each.gain:.1f} times  {each.change} at {each.stage}" + (f" ({each.source})" if each.source else ""))
        say(f"    {each.line}")
    if not tuning:
        say("  none")


def _show_dataset(report: DatasetReport, first: tuple[str, str], ended: str, has_model: bool = True) -> None:
    facts(
        first,
        ("steps", f"{report.steps:,}{_ENDS[ended]}"),
        ("speed", f"{report.steps_per_second:,.1f} steps a second" if report.steps_per_second else ""),
        ("input wait", f"{report.input_wait:.0%}" if report.steps_per_second and has_model else ""),
    )
    show_chain(report.chain, (report.source or "").rpartition(":")[0])
    if report.steps and ended not in ("deadlock", "error"):
        say()
        paragraph(report.verdict)


def show_pipeline(report: PipelineReport) -> None:
    _show_dataset(report, ("step", listing(report.step)), report.ended, report.has_model)
    _show_tuning(report.tuning)


def program_gauge(first: Callable[[], DatasetReport | None]) -> AbstractContextManager[None]:
    def render() -> str:
        if (report := first()) is None:
            return "tfctl: no dataset has been read yet"
        slowest = "" if report.bottleneck in (None, "consumer") else f", slowest: {report.bottleneck}"
        speed = f"step {report.steps:,}, {report.steps_per_second:,.1f} a second"
        return f"tfctl: {report.source}: {speed}, input wait {report.input_wait:.0%}{slowest}"

    return status_line(render)


def show_program(report: PipelineReport) -> None:
    shown = [*report.datasets[:1], *(each for each in report.datasets[1:_MOST_SHOWN] if each.bottleneck)]
    for number, dataset in enumerate(shown):
        say()
        _show_dataset(
            dataset, ("dataset", dataset.source or ""), "steps" if report.ended == "end-of-data" else report.ended
        )
        if not number:
            _show_tuning(report.tuning)
    rows = ([each.source, f"{each.steps:,}"] for each in report.datasets if not any(each is other for other in shown))
    table("Other datasets", ["dataset", ">steps"], rows, most=10)
