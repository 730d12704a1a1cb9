"""What a pass is, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tfctl.findings import TfctlError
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
    """A bug in one of them is reported under its name."""
    changes = []
    for each in passes:
        try:
            changes += each(editor)
        except (TfctlError, MemoryError, OSError):
            raise
        except Exception as problem:
            name = getattr(each, "func", each).__name__  # a partial has no name of its own
            failure = RuntimeError(f"in the pass {name}: {type(problem).__name__}: {problem}")
            raise failure.with_traceback(problem.__traceback__) from None
    return changes
