"""The chain, the gauge and the verdict of `pipeline`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tfctl.display.console import facts, level_bar, paragraph, say, show_seconds, table
from tfctl.display.progress import live_lines
from tfctl.notation import listing
from tfctl.pipelines.chain import Stage

if TYPE_CHECKING:
    from tfctl.buffers.history import FillHistory
    from tfctl.pipelines.driver import Driver
    from tfctl.pipelines.verdict import PipelineReport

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


def _row(link: Stage | FillHistory) -> list[object]:
    tuned = " (AUTOTUNE)" if link.autotuned else ""
    if not isinstance(link, Stage):
        size = f"{link.mean_size:,.1f}".removesuffix(".0")
        return [link.name, "", "", f"{_level(link.mean_size, link, 8)} {size}{_of(link)}{tuned}"]
    each = show_seconds(link.seconds / link.elements) if link.elements and link.seconds else ""
    threads = f"{link.parallelism} at once{tuned}" if link.parallelism > 1 or tuned else ""
    name = f"{link.name} + batch" if link.op == "MapAndBatchDataset" else link.name
    return [name, f"{link.elements:,}", each, threads]


def show_chain(chain: Sequence[Stage | FillHistory]) -> None:
    table(
        "From the files to the model",
        ["stage or buffer", ">elements", ">each", "threads or mean fill"],
        map(_row, chain),
    )


def show_pipeline(report: PipelineReport) -> None:
    facts(
        ("step", listing(report.step)),
        ("steps", f"{report.steps:,}{_ENDS[report.ended]}"),
        ("speed", f"{report.steps_per_second:,.1f} steps a second" if report.steps else ""),
        ("input wait", f"{report.input_wait:.0%}" if report.steps and report.has_model else ""),
    )
    show_chain(report.chain)
    if report.steps and report.ended not in ("deadlock", "error"):
        say()
        paragraph(report.verdict)
