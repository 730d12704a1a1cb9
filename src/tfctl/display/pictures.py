"""Contact sheets and plots."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tfctl.files.outputs import FileOutput
from tfctl.findings import printable, usage

if TYPE_CHECKING:
    from tfctl.files.npy import Array
    from tfctl.pipelines.report import PipelineReport
    from tfctl.records.sample import Sample
    from tfctl.staging.report import StageReport

_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".pdf": "pdf", ".svg": "svg"}
_TILE, _GAP, _CAPTION = 96, 10, 18
_TILES_A_ROW = 8


def picture_output(output: FileOutput | None) -> FileOutput | None:
    if output and not output.direct and output.suffix not in _FORMATS:
        raise usage(
            f"cannot tell the picture format of {output.path}", f"End the name in {', '.join(_FORMATS)}.", output.path
        )
    return output


@contextmanager
def _figure(output: FileOutput, title: str, height: float = 4.5) -> Iterator[Any]:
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
        figure.savefig(picture, format=_FORMATS.get(output.suffix, "png"))
        output.write(picture.getvalue())


def _to_bytes(images: Array) -> Array:
    import numpy as np

    if images.dtype == np.uint8 and images.max(initial=0) > 31:
        return images
    with np.errstate(all="ignore"):
        values = np.abs(images) if images.dtype.kind == "c" else images.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        scaled: Array = np.nan_to_num((values - low) / ((high - low) or 1.0), posinf=1.0, neginf=0.0)
        return (scaled * 255).round().astype(np.uint8)


def _tile_scale(longest_side: int) -> float:
    """A small image grows by a whole factor, and a large one shrinks."""
    if longest_side > 2 * _TILE:
        return 2 * _TILE / longest_side
    return max(1, round(_TILE / longest_side))


def _contact_sheet(sample: Sample, title: str, output: FileOutput) -> None:
    from PIL import Image, ImageDraw, ImageFont

    from tfctl.display.console import show_number
    from tfctl.records.sample import as_images
    from tfctl.runtime.tensor_report import to_lists

    arrays = sample.first_records()
    images = as_images(arrays[sample.main.name])
    assert images is not None
    labels = [(f.name, to_lists(arrays[f.name])) for f in sample.fields if not f.value_shape][-2:]

    height, width = images.shape[1:3]
    scale = _tile_scale(max(height, width))
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    tile_width, tile_height = max(1, round(width * scale)), max(1, round(height * scale))
    cell_width = max(tile_width, _TILE) + _GAP
    cell_height = tile_height + _CAPTION * max(1, len(labels)) + _GAP
    rows = math.ceil(len(images) / _TILES_A_ROW)

    sheet = Image.new("RGB", (_TILES_A_ROW * cell_width + _GAP, rows * cell_height + 2 * _CAPTION), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    draw.text((_GAP, _GAP), printable(f"{title}: the first {len(images)} of {sample.records:,} records"), "black", font)
    for number, pixels in enumerate(_to_bytes(images)):
        row, column = divmod(number, _TILES_A_ROW)
        x, y = _GAP + column * cell_width, 2 * _CAPTION + row * cell_height
        tile = Image.fromarray(pixels.copy()).convert("RGB").resize((tile_width, tile_height), resampling)
        sheet.paste(tile, (x, y))
        lines = [printable(f"{name} {show_number(values[number])}")[:16] for name, values in labels] or [f"#{number}"]
        draw.multiline_text((x, y + tile_height + 2), "\n".join(lines), "#333333", font)
    if output.suffix == ".svg":
        raise usage("a contact sheet cannot be saved as .svg", "Use .png.", output.path)
    picture = io.BytesIO()
    sheet.save(picture, _FORMATS.get(output.suffix, "png"))
    output.write(picture.getvalue())


def _plot_rows(sample: Sample, title: str, output: FileOutput) -> None:
    with _figure(output, f"{title}: the first of {sample.records:,} records") as figure:
        axes = figure.subplots()
        for number, row in enumerate(sample.first_records()[sample.main.name]):
            axes.plot(row.real.reshape(-1)[:100_000], linewidth=0.9, label=f"record {number}")
        axes.set(xlabel="position in the record", ylabel=printable(sample.main.name))
        if sample.records:
            figure.legend(loc="outside right center", frameon=False)


def _plot_series(sample: Sample, title: str, output: FileOutput) -> None:
    import numpy as np

    with _figure(output, f"{title}: {sample.records:,} records", max(4.0, 1.6 * len(sample.lines))) as figure:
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
    draw = {"images": _contact_sheet, "rows": _plot_rows, "series": _plot_series}[sample.kind]
    draw(sample, title, output)


def save_occupancy(report: StageReport, output: FileOutput) -> None:
    from matplotlib.ticker import MaxNLocator

    with _figure(output, f"Staging area '{report.area.shared_name}': {report.verdict}") as figure:
        axes = figure.subplots()
        times = [time for time, _, _ in report.occupancy]
        lows = [low for _, low, _ in report.occupancy]
        highs = [high for _, _, high in report.occupancy]
        axes.fill_between(times, highs, step="post", alpha=0.25, linewidth=0)
        axes.fill_between(times, lows, highs, step="post", alpha=0.5, color="C0", linewidth=0)
        axes.step(times, highs, where="post", linewidth=1, label="items held")
        if report.room:
            by = "capacity" if report.room == report.area.capacity else "memory limit"
            axes.axhline(report.room, color="C3", linestyle="--", label=f"{by}: {report.room:,} items")
        axes.set(
            xlabel="seconds",
            ylabel="items in the area",
            xlim=(0, None),
            ylim=(0, 1.1 * max(report.room, report.peak_size, 1)),
        )
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside lower center", ncols=2, frameon=False)


def save_sweep(report: StageReport, output: FileOutput) -> None:
    with _figure(output, "Throughput by capacity: the median run, the slowest and the fastest") as figure:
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
    from matplotlib.ticker import MaxNLocator

    title = f"Buffers, from the files to the model. Bottleneck: {report.bottleneck or 'none found'}"
    with _figure(output, title, max(3.5, 1.8 * len(report.buffers))) as figure:
        rows = figure.subplots(max(1, len(report.buffers)), sharex=True, squeeze=False)[:, 0]
        for axes, buffer in zip(rows, report.buffers, strict=False):
            times, sizes = zip(*buffer.history, strict=True) if buffer.history else ((), ())
            axes.fill_between(times, sizes, step="pre", alpha=0.25, linewidth=0)
            axes.step(times, sizes, where="pre", linewidth=1)
            room = f"capacity {buffer.capacity:,}" if buffer.capacity else "unbounded"
            if buffer.capacity:
                axes.axhline(buffer.capacity, color="C3", linestyle="--", linewidth=1)
            if buffer.reserve:
                axes.axhline(buffer.reserve, color="C7", linestyle=":", linewidth=1)
                room += f", keeps back {buffer.reserve:,}"
            axes.set_title(printable(f"{buffer.name} ({buffer.kind}, {room})"), loc="left", fontsize=10)
            axes.set(ylabel="items", ylim=(0, 1.1 * max(buffer.capacity, buffer.peak_size, 1)))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        if not report.buffers:
            rows[0].text(0.5, 0.5, "This pipeline has no buffer.", ha="center", transform=rows[0].transAxes)
        rows[-1].set(xlabel="seconds", xlim=(0, None))
