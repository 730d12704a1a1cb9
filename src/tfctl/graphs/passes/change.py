"""What a pass is, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tfctl.graphs.ir.editor import Editor


@dataclass(frozen=True)
class Change:
    code: str
    node: str
    change: str
    #: Whether the graph may now behave otherwise than its author meant.
    changes_behaviour: bool = False


#: One that needs more, such as the outputs or a way to read values, takes it by keyword and is bound with `partial`.
Pass = Callable[[Editor], list[Change]]


def run_passes(editor: Editor, passes: Iterable[Pass]) -> list[Change]:
    return [change for each in passes for change in each(editor)]
