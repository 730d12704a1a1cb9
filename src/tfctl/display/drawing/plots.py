"""Plots of records, and of how full an area or a buffer was."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tfctl.display.drawing.contact_sheet import save_contact_sheet
from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import picture_format
from tfctl.findings import printable

if TYPE_CHECKING:
    from tfctl.buffers.history import FillHistory
    from tfctl.pipelines.report import PipelineReport
    from tfctl.records.sample import Sample
    from tfctl.staging.report import StageReport


_MOST_STEPS = 120


@contextmanager
def figure_in(output: FileOutput, title: str, height: float = 4.5) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    # Names come from files, so a dollar sign must not start a formula.
    with (
        matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        figure = Figure(figsize=(10, height), dpi=110, layout="constrained")
        figure.suptitle(printable(title))
        yield figure
        picture = io.BytesIO()  # some formats seek, and the output may be a pipe
        figure.savefig(picture, format=picture_format(output.path))
        output.write(picture.getvalue())


def _plot_rows(sample: Sample, title: str, output: FileOutput) -> None:
    with figure_in(output, f"{title}: {sample.extent}") as figure:
        axes = figure.subplots()
        for number, row in zip(sample.numbers, sample.first_records(), strict=True):
            if row is not None:
                axes.plot(row.real.reshape(-1)[:100_000], linewidth=0.9, label=f"record {number}")
        axes.set(xlabel="position in the record", ylabel=printable(sample.main.name))
        if sample.records:
            figure.legend(loc="outside right center", frameon=False)


def _plot_series(sample: Sample, title: str, output: FileOutput) -> None:
    import numpy as np

    with figure_in(output, f"{title}: {sample.records:,} records", max(4.0, 1.6 * len(sample.lines))) as figure:
        position = np.arange(len(sample.low)) * sample.per_point
        rows = figure.subplots(len(sample.lines), sharex=True, squeeze=False)[:, 0]
        for number, (axes, name) in enumerate(zip(rows, sample.lines, strict=True)):
            zigzag = np.stack([sample.low[:, number], sample.high[:, number]], axis=1).reshape(-1)
            axes.plot(position.repeat(2), zigzag, linewidth=0.8, color=f"C{number}")
            axes.set_ylabel(printable(name))
        rows[-1].set(xlabel="record", xlim=(0, max(1, sample.records - 1)))


def save_preview(sample: Sample, title: str, output: FileOutput) -> None:
    if len(title) >= 70:
        title = "..." + title[-66:]
    draw = {"images": save_contact_sheet, "rows": _plot_rows, "series": _plot_series}[sample.kind]
    draw(sample, title, output)


def _plot_fill(axes: Any, buffer: FillHistory, holds_before: bool) -> None:
    """Many levels would be a barcode, so each stretch of time gets its mean and a band from its least to its most."""
    import numpy as np
    from matplotlib.ticker import MaxNLocator

    times, lows, highs = np.array(sorted(buffer.levels), float).reshape(-1, 3).T
    if len(times) > _MOST_STEPS:
        starts = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], _MOST_STEPS // 2, endpoint=False)))
        spans = (np.diff(times, prepend=times[0]) if holds_before else np.diff(times, append=times[-1])) + 1e-12
        means = np.add.reduceat(spans * (lows + highs) / 2, starts) / np.add.reduceat(spans, starts)
        band = np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)
        axes.fill_between(times[starts], *band, alpha=0.2, linewidth=0, label="fewest to most")
        axes.plot(times[starts], means, linewidth=1.5, label="mean")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0, fontsize=9)
    else:
        side = "pre" if holds_before else "post"
        axes.fill_between(times, highs, step=side, alpha=0.25, linewidth=0)
        axes.step(times, highs, where=side, linewidth=1)
    room = f"room for {buffer.capacity:,}" if buffer.capacity else "unbounded"
    if buffer.capacity:
        axes.axhline(buffer.capacity, color="C3", linestyle="--", linewidth=1)
    if buffer.reserve:
        axes.axhline(buffer.reserve, color="C7", linestyle=":", linewidth=1)
        room += f", keeps back {buffer.reserve:,}"
    axes.set_title(printable(f"{buffer.name} ({buffer.kind}, {room})"), loc="left", fontsize=10)
    axes.set(ylabel="items", ylim=(0, 1.1 * max(buffer.capacity, buffer.peak_size, 1)))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _plot_fills(buffers: Sequence[FillHistory], title: str, output: FileOutput, *, holds_before: bool) -> None:
    """A level that `holds_before` stands for the time up to it, and otherwise for the time after."""
    with figure_in(output, title, max(3.5, 1.8 * len(buffers))) as figure:
        rows = figure.subplots(max(1, len(buffers)), sharex=True, squeeze=False)[:, 0]
        for axes, buffer in zip(rows, buffers, strict=False):
            _plot_fill(axes, buffer, holds_before)
        if not buffers:
            rows[0].text(0.5, 0.5, "This pipeline has no buffer.", ha="center", transform=rows[0].transAxes)
        rows[-1].set(xlabel="seconds", xlim=(0, None))


def save_occupancy(report: StageReport, output: FileOutput) -> None:
    _plot_fills(report.buffers, textwrap.fill(report.verdict, 110), output, holds_before=bool(report.chain))


def save_sweep(report: StageReport, output: FileOutput) -> None:
    with figure_in(output, "Throughput by capacity: the median run, the slowest and the fastest") as figure:
        axes, rows = figure.subplots(), report.sweep or []
        colours = ["C2" if row.capacity == report.recommended_capacity else "C0" for row in rows]
        speeds = [row.items_per_second or 0 for row in rows]
        below = [(row.items_per_second or 0) - (row.min_items_per_second or 0) for row in rows]
        above = [(row.max_items_per_second or 0) - (row.items_per_second or 0) for row in rows]
        names = [str(row.capacity or "unbounded") for row in rows]
        bars = axes.bar(names, speeds, color=colours, yerr=[below, above])
        notes = []
        for row in rows:
            if row.deadlock:
                notes.append("deadlock")
            elif row.capacity == report.recommended_capacity:
                notes.append("recommended")
            else:
                notes.append("")
        axes.bar_label(bars, notes)
        axes.set(xlabel="capacity", ylabel="items per second")


def save_levels(report: PipelineReport, output: FileOutput) -> None:
    title = f"Buffers, from the files to the model. Bottleneck: {report.bottleneck or 'none found'}"
    _plot_fills(report.buffers, title, output, holds_before=True)
