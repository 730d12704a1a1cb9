"""What `convert` has made."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.commands.views.graphs import show_specs
from tfctl.display.console import say, table
from tfctl.notation import count, listing

if TYPE_CHECKING:
    from tfctl.converting.convert import ConvertReport


def show_conversion(report: ConvertReport) -> None:
    say(f"The result has {count(report.nodes, 'node')}, and imports.")
    show_specs("Inputs", report.inputs)
    show_specs("Outputs", report.outputs)
    listed = [(change.node, change.change) for change in report.changes if change.code not in ("frozen", "inlined")]
    table("Changes", ["", ""], listed)
    codes = [change.code for change in report.changes]
    done = []
    if frozen := codes.count("frozen"):
        done.append(f"froze {count(frozen, 'variable')}")
    if inlined := codes.count("inlined"):
        done.append(f"inlined {count(inlined, 'call')}")
    if done:
        say()
        say(listing(done).capitalize() + ".")
