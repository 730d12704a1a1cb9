"""Things that move. They go to stderr, and only on a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tfctl.display.console import rich_console
from tfctl.findings import printable

_QUIET_SECONDS = 0.3


@contextmanager
def live_lines(render: Callable[[], list[str]]) -> Iterator[None]:
    """Redraw some lines ten times a second, and remove them at the end."""
    terminal = rich_console(sys.stderr)
    if terminal is None:
        yield
        return
    from rich.live import Live
    from rich.text import Text

    def draw() -> Text:
        return Text("\n".join(map(printable, render())), no_wrap=True, overflow="ellipsis")

    with Live(
        get_renderable=draw,
        console=terminal,
        transient=True,
        refresh_per_second=10,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield


@contextmanager
def progress_bar(unit: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A function to call with each amount done. The bar appears only once the work has lasted a moment."""
    done, started = 0, time.monotonic()
    waiting = sys.stderr.isatty()

    with ExitStack() as stack:
        update: Callable[[], None] | None = None

        def advance(amount: int) -> None:
            nonlocal done, waiting, update
            done += amount
            if waiting and time.monotonic() - started > _QUIET_SECONDS:
                waiting = False
                if terminal := rich_console(sys.stderr):
                    from rich import progress

                    counter = progress.TextColumn("{task.completed:,} " + unit)
                    columns = (
                        progress.BarColumn(),
                        progress.TaskProgressColumn(),
                        counter,
                        progress.TimeRemainingColumn(),
                    )
                    bars = stack.enter_context(
                        progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
                    )
                    task = bars.add_task(unit, total=total)
                    update = lambda: bars.update(task, completed=done)  # noqa: E731
            if update:
                update()

        yield advance
