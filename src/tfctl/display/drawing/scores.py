"""The plot of `eval`: a confusion matrix, or answers against labels, beside the worst mistakes."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING, Any

from tfctl.display.drawing.contact_sheet import tiles_of
from tfctl.display.drawing.plots import figure_in
from tfctl.files.outputs import FileOutput
from tfctl.findings import printable

if TYPE_CHECKING:
    from tfctl.evaluating.evaluate import EvalReport
    from tfctl.files.npy import Array
    from tfctl.staging.outputs.scoring import Scorer

_MOST_CLASSES, _MOST_WITH_NUMBERS = 30, 16


def _short(text: str) -> str:
    return printable(text if len(text) <= 20 else text[:19] + "…")


def _plot_matrix(axes: Any, scorer: Scorer) -> None:
    """Each row is coloured by its own records, so that a small class shows as well as a large one."""
    import numpy as np

    matrix, mistakes, totals = scorer.matrix(), Counter[Any](), Counter[Any]()
    for (label, answer), records in matrix.items():
        totals[label] += records
        for each in (label, answer):
            mistakes[each] += records * (label != answer)
    shown = sorted((each for each, _ in mistakes.most_common(_MOST_CLASSES)), key=lambda each: (each is None, each))
    counts = np.array([[matrix[label, answer] for answer in shown] for label in shown])
    shares = counts / np.maximum(1, [[totals[label]] for label in shown])
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [_short(scorer.name_of(each)) for each in shown]
    axes.set_xticks(range(len(shown)), names, rotation=90 if max(map(len, names)) * len(names) > 60 else 0, fontsize=8)
    axes.set_yticks(range(len(shown)), names, fontsize=8)
    title = f"The {len(shown)} most confused of {len(mistakes):,} classes" if len(shown) < len(mistakes) else ""
    axes.set(xlabel="predicted", ylabel="label", title=title)
    for row, column in np.argwhere(counts) if len(shown) <= _MOST_WITH_NUMBERS else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", fontsize=7, color=colour)


def _plot_points(axes: Any, points: Array) -> None:
    axes.scatter(*points.T, s=10, alpha=0.5, linewidth=0)
    axes.axline((points[0, 0], points[0, 0]), slope=1, color="C3", linestyle="--", linewidth=1, label="no error")
    axes.set(xlabel="label", ylabel="predicted")
    axes.legend(frameon=False)


def _plot_worst(figure: Any, report: EvalReport) -> None:
    figure.suptitle("Worst mistakes: label → predicted" if report.worst else "No mistakes", fontsize=10)
    places = [_short(os.path.basename(each.path)) if report.is_folder else f"#{each.record}" for each in report.worst]
    rows = [
        [place, _short(each.label), _short(each.predicted)] for place, each in zip(places, report.worst, strict=True)
    ]
    if all(each.picture is None for each in report.worst):
        axes = figure.subplots()
        axes.axis("off")
        if rows:
            axes.table(
                rows, colLabels=["record", "label", "predicted"], loc="center", cellLoc="center", edges="horizontal"
            ).scale(1, 1.6)
        return
    cells = figure.subplots(3, 4).ravel()
    for axes in cells:
        axes.axis("off")
    for axes, tile, (place, label, answer) in zip(
        cells, tiles_of([each.picture for each in report.worst]), rows, strict=False
    ):
        if tile:
            axes.imshow(tile.convert("RGB"))
        axes.set_title(f"{place}\n{label}\n→ {answer}", fontsize=8)


def save_score(report: EvalReport, output: FileOutput) -> None:
    accuracy, errors, score = report.accuracy, report.error, report.score
    assert score is not None
    said = f"accuracy {accuracy.score:.2%}" if accuracy else f"mean absolute error {errors.mae:.6g}" if errors else ""
    with figure_in(output, f"{report.scored}: {said} on {report.records:,} records", 5.5) as figure:
        left, right = figure.subfigures(1, 2)
        if score.classifying:
            _plot_matrix(left.subplots(), score.classifying.scorer)
        else:
            _plot_points(left.subplots(), score.regressing.points)
        _plot_worst(right, report)
