"""The score of `eval`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.commands.views.devices import unless_default
from tfctl.display.console import facts, show_number, table
from tfctl.notation import count, listing

if TYPE_CHECKING:
    from tfctl.evaluating.evaluate import EvalReport

_MOST_CLASSES = 20


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.2%}"


def show_evaluation(report: EvalReport) -> None:
    accuracy, errors = report.accuracy, report.error
    facts(
        ("accuracy", accuracy and f"{_share(accuracy.score)} ({accuracy.correct:,} of {accuracy.total:,})"),
        ("top 5", accuracy and _share(accuracy.top5)),
        ("error", errors and f"MAE {show_number(errors.mae)}, RMSE {show_number(errors.rmse)}"),
        ("scored", report.scored and f"{report.scored} against {report.label}"),
        *((f"input {name}", words) for name, words in report.inputs.items()),
        ("speed", f"{count(report.records, 'record')}, {report.records_per_second:,.0f} a second"),
        ("devices", listing(report.devices) if len(report.devices) > 1 else unless_default(report.devices[0])),
    )
    if accuracy:
        classes, title = accuracy.classes, "Classes"
        if len(classes) > _MOST_CLASSES:
            classes, title = (
                sorted(classes, key=lambda each: (each.recall is None, each.recall)),
                "Classes, worst first",
            )
        rows = ([each.name, f"{each.records:,}", _share(each.precision), _share(each.recall)] for each in classes)
        table(title, ["class", ">records", ">precision", ">recall"], rows, most=_MOST_CLASSES)
    worst = ([each.path if report.is_folder else each.record, each.label, each.predicted] for each in report.worst[:5])
    table("Worst mistakes", ["record" if report.is_folder else ">record", "label", "predicted"], worst)
