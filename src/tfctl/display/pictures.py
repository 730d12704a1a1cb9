"""Contact sheets and plots."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tfctl.files.outputs import FileOutput
from tfctl.findings import printable, usage

if TYPE_CHECKING:
    from tfctl.files.npy import Array
    from tfctl.records.sample import Sample
    from tfctl.staging.report import StageReport

_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".pdf": "pdf", ".svg": "svg"}
_TILE, _GAP, _CAPTION = 96, 10, 18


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
        with output.open() as file:
            figure.savefig(file, format=_FORMATS.get(output.suffix, "png"))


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
    scale = (
        max(1, round(_TILE / max(height, width))) if max(height, width) <= 2 * _TILE else 2 * _TILE / max(height, width)
    )
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    cell = (max(size[0], _TILE) + _GAP, size[1] + _CAPTION * max(1, len(labels)) + _GAP)
    sheet = Image.new("RGB", (8 * cell[0] + _GAP, math.ceil(len(images) / 8) * cell[1] + 2 * _CAPTION), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    draw.text((_GAP, _GAP), printable(f"{title}: the first {len(images)} of {sample.records:,} records"), "black", font)
    for number, pixels in enumerate(_to_bytes(images)):
        x, y = _GAP + number % 8 * cell[0], 2 * _CAPTION + number // 8 * cell[1]
        resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
        sheet.paste(Image.fromarray(pixels.copy()).convert("RGB").resize(size, resampling), (x, y))
        lines = [printable(f"{name} {show_number(values[number])}")[:16] for name, values in labels] or [f"#{number}"]
        draw.multiline_text((x, y + size[1] + 2), "\n".join(lines), "#333333", font)
    if output.suffix == ".svg":
        raise usage("a contact sheet cannot be saved as .svg", "Use .png.", output.path)
    with output.open() as file:
        sheet.save(file, _FORMATS.get(output.suffix, "png"))


def save_preview(sample: Sample, title: str, output: FileOutput) -> None:
    import numpy as np

    title = title if len(title) < 70 else "..." + title[-66:]
    if sample.kind == "images":
        _contact_sheet(sample, title, output)
    elif sample.kind == "rows":
        with _figure(output, f"{title}: the first of {sample.records:,} records") as figure:
            axes, values = figure.subplots(), sample.first_records()[sample.main.name]
            for number, row in enumerate(values):
                axes.plot(row.real.reshape(-1)[:100_000], linewidth=0.9, label=f"record {number}")
            axes.set(xlabel="position in the record", ylabel=printable(sample.main.name))
            if len(values):
                figure.legend(loc="outside right center", frameon=False)
    else:
        with _figure(output, f"{title}: {sample.records:,} records", max(4.0, 1.6 * len(sample.lines))) as figure:
            position = np.arange(len(sample.low)) * sample.per_point
            rows = figure.subplots(len(sample.lines), sharex=True, squeeze=False)[:, 0]
            for number, (axes, name) in enumerate(zip(rows, sample.lines, strict=True)):
                zigzag = np.stack([sample.low[:, number], sample.high[:, number]], axis=1).reshape(-1)
                axes.plot(position.repeat(2), zigzag, linewidth=0.8, color=f"C{number}")
                axes.set_ylabel(printable(name))
            rows[-1].set(xlabel="record", xlim=(0, max(1, sample.records - 1)))


def save_occupancy(report: StageReport, output: FileOutput) -> None:
    from matplotlib.ticker import MaxNLocator

    with _figure(output, f"Staging area '{report.area.shared_name}': {report.verdict}") as figure:
        axes = figure.subplots()
        times, lows, highs = zip(*report.occupancy, strict=True) if report.occupancy else ((), (), ())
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
    with _figure(output, "Throughput by capacity") as figure:
        axes, rows = figure.subplots(), report.sweep or []
        colours = ["C2" if row.capacity == report.recommended_capacity else "C0" for row in rows]
        bars = axes.bar(
            [str(row.capacity or "unbounded") for row in rows],
            [row.items_per_second or 0 for row in rows],
            color=colours,
        )
        notes = [
            "deadlock" if row.deadlock else "recommended" if row.capacity == report.recommended_capacity else ""
            for row in rows
        ]
        axes.bar_label(bars, notes)
        axes.set(xlabel="capacity", ylabel="items per second")
