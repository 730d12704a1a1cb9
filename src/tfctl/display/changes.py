"""Tables for `convert` and `diff`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tfctl.display.console import say, show_number, table
from tfctl.display.graphs import show_specs
from tfctl.notation import count, listing

if TYPE_CHECKING:
    from tfctl.graphs.analysis.differences import Differences
    from tfctl.tasks.convert.task import ConvertReport
    from tfctl.tasks.diff.task import DiffReport
    from tfctl.tasks.diff.variables import VariableDifferences


def show_conversion(report: ConvertReport) -> None:
    say(f"The result has {count(report.nodes, 'node')}, and imports.")
    show_specs("Inputs", report.inputs)
    show_specs("Outputs", report.outputs)
    summed_up = ("frozen", "inlined")
    table("Changes", ["", ""], ((each.node, each.change) for each in report.changes if each.code not in summed_up))
    frozen, inlined = (sum(change.code == code for change in report.changes) for code in summed_up)
    done = []
    if frozen:
        done.append(f"froze {count(frozen, 'variable')}")
    if inlined:
        done.append(f"inlined {count(inlined, 'call')}")
    if done:
        say()
        say(listing(done).capitalize() + ".")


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


def show_diff(report: DiffReport) -> None:
    say(f"{len(report.added):,} added, {len(report.removed):,} removed, {count(len(report.changed), 'node')} changed.")
    if report.outputs:
        rows = (
            (o.name, "" if o.max_abs_diff is None else show_number(o.max_abs_diff), "close" if o.close else "DIFFERENT")
            for o in report.outputs
        )
        table("Outputs", ["tensor", ">largest difference", "result"], rows)
        return
    table("Nodes", ["", "", ""], _rows(report))
    table("Functions", ["", "", ""], _function_rows(report))
    table("Variables", ["", "", ""], _variable_rows(report.variables))
    table("Signatures", ["", "", ""], _rows(report.signatures))
    table("Assets", ["", "", ""], _rows(report.assets))
