"""The lines that `watch` prints as it runs, and its summary."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from tfctl.display.console import level_bar, say, table

if TYPE_CHECKING:
    from tfctl.watching.samples import Sample, Summary
    from tfctl.watching.watch import WatchReport


def _name(seen: Sample | Summary) -> str:
    name = f"{seen.container}/{seen.shared_name}" if seen.container else seen.shared_name
    device = seen.device.replace("/replica:0", "").replace("/device:", "/")
    return f"{name} {device}"


def _kind(sample: Sample) -> str:
    return "?" if sample.state == "unseen" else sample.kind


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 2):.2g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes:,} min {rest} s" if minutes else f"{rest} s"


def _fill(sample: Sample) -> str:
    """An unbounded area's bar is scaled to its peak so far."""
    text = f"{level_bar(sample.size, sample.capacity or sample.peak, 12)} {sample.size:,}"
    if sample.capacity:
        text += f" of {sample.capacity:,}"
    if sample.incomplete:
        text += f", {sample.incomplete:,} incomplete"
    if sample.unchanged_seconds:
        text += f", unchanged for {_duration(sample.unchanged_seconds)}"
    return text


def show_samples(samples: list[Sample]) -> None:
    """A line for each name, as soon as its sample arrives."""
    name_width = max(len(_name(sample)) for sample in samples)
    kind_width = max(len(_kind(sample)) for sample in samples)
    for sample in samples:
        clock = time.strftime("%H:%M:%S", time.localtime(sample.time))
        cells = [clock, _name(sample).ljust(name_width), _kind(sample).ljust(kind_width), _fill(sample)]
        say("  ".join([*cells, sample.meaning]).rstrip())
    sys.stdout.flush()


def _summary_cells(summary: Summary) -> list[object]:
    size = f"{summary.min_size:,}"
    if summary.max_size > summary.min_size:
        size += f" to {summary.max_size:,}"
    shares = f"{summary.full:.0%}", f"{summary.starved:.0%}"
    return [_name(summary), size, *shares, _duration(summary.unchanged_seconds), summary.verdict]


def show_watch(report: WatchReport) -> None:
    """The samples have been printed already, and a single one says all that there is to say."""
    if len(report.samples) > len(report.summary):
        columns = ["name", ">size", ">full", ">starved", ">unchanged", "verdict"]
        table("Summary", columns, map(_summary_cells, report.summary))
