"""Tables for `diff`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tfctl.commands.views.blame import show_first_difference, show_repro
from tfctl.display.console import say, show_number, table
from tfctl.notation import count

if TYPE_CHECKING:
    from tfctl.comparing.diff import DiffReport
    from tfctl.comparing.variables import VariableDifferences
    from tfctl.graphs.analysis.differences import Differences


def _rows(part: Differences | DiffReport) -> Iterator[tuple[str, str, str]]:
    yield from (("-", name, "") for name in part.removed)
    yield from (("+", name, "") for name in part.added)
    for change in part.changed:
        first, *rest = change.differences
        yield "~", change.name, first
        yield from (("", "", text) for text in rest)


def _function_rows(report: DiffReport) -> Iterator[tuple[str, str, str]]:
    """What the nodes' table has said is not said again."""
    changed = [
        replace(change, differences=["its nodes are listed above"]) if change.name in report.expanded else change
        for change in report.functions.changed
    ]
    return _rows(replace(report.functions, changed=changed))


def _variable_rows(part: VariableDifferences) -> Iterator[tuple[str, str, str]]:
    for sign, key, text in _rows(part):
        name = (part.names_b if sign == "+" else part.names_a).get(key)
        yield sign, f"{name} ({key.partition('/.ATTRIBUTES/')[0]})" if name else key, text


def _show_checkpoints(part: VariableDifferences, tensors: int) -> None:
    same = tensors - len(part.removed) - len(part.changed)
    changed = count(len(part.changed), "variable")
    say(f"{len(part.added):,} added, {len(part.removed):,} removed, {changed} changed, {same:,} the same.")
    table("Variables", ["", "", ""], _variable_rows(part))
    largest = part.largest
    if largest and largest.max_abs_diff:
        name = part.names_a.get(largest.name, largest.name)
        say()
        say(f"The largest difference is {show_number(largest.max_abs_diff)}, in {name}.")


def _show_outputs(report: DiffReport) -> None:
    columns = ["signature", "key", "tensor", ">largest difference", "result"]
    rows = [
        (
            o.signature,
            o.key,
            o.name,
            "" if o.max_abs_diff is None else show_number(o.max_abs_diff),
            "close" if o.close else "DIFFERENT",
        )
        for o in report.outputs
    ]
    first = 0 if len({output.signature for output in report.outputs}) > 1 else 2
    table("Outputs", columns[first:], (row[first:] for row in rows))
    for output in (each for each in report.outputs if each.records is not None):
        name = output.key or output.name
        if output.agreement is not None:
            say(f"  {name}: the best class is the same for {output.agreement:.2%} of the records")
        parted = ([each.record, each.path, show_number(each.max_abs_diff)] for each in (output.records or [])[:5])
        table(f"Where {name} differs most", [">record", "file", ">difference"], [] if output.close else parted)
    if report.first_difference:
        show_first_difference(report.first_difference)
    show_repro(report.repro)


def _headline(report: DiffReport) -> str:
    changed = count(len(report.changed), "node")
    nodes = f"{len(report.added):,} added, {len(report.removed):,} removed, {changed} changed."
    variables = report.variables
    if differing := len(variables.added) + len(variables.removed) + len(variables.changed):
        return f"{nodes} {count(differing, 'variable differs', 'variables differ')}."
    return nodes


def show_diff(report: DiffReport) -> None:
    if report.checkpoint_tensors is not None:
        _show_checkpoints(report.variables, report.checkpoint_tensors)
        return
    say(_headline(report) if report.has_structure else "A TFLite model is compared only by what it computes.")
    if report.outputs:
        _show_outputs(report)
        return
    table("Nodes", ["", "", ""], _rows(report))
    table("Functions", ["", "", ""], _function_rows(report))
    table("Variables", ["", "", ""], _variable_rows(report.variables))
    table("Signatures", ["", "", ""], _rows(report.signatures))
    table("Assets", ["", "", ""], _rows(report.assets))
