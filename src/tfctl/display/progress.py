"""Things that move. They go to stderr, and only on a terminal."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from tfctl.display.console import rich_console
from tfctl.findings import printable

if TYPE_CHECKING:
    from rich.console import Console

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
def status_line(render: Callable[[], str]) -> Iterator[None]:
    """Keeps the terminal's last row for one line, while another program writes above it."""
    if rich_console(sys.stderr) is None:
        yield
        return
    done = threading.Event()

    def write(text: str) -> None:
        sys.stderr.write(f"\x1b7{text}\x1b8")  # the cursor goes back to where it was
        sys.stderr.flush()

    def keep_drawing() -> None:
        while not done.wait(0.25):
            columns, rows = os.get_terminal_size(sys.stderr.fileno())
            write(f"\x1b[1;{rows - 1}r\x1b[{rows}H\x1b[2K\x1b[7m{printable(render())[: columns - 1]}\x1b[0m")

    sys.stderr.write("\n\x1b[A")
    drawing = threading.Thread(target=keep_drawing, daemon=True)
    drawing.start()
    try:
        yield
    finally:
        done.set()
        drawing.join()
        write("\x1b[r\x1b[999H\x1b[2K")


@contextmanager
def _bar(terminal: Console, unit: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A function to call with the whole amount done so far."""
    from rich import progress

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.completed:,} " + unit),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(unit, total=total)
        yield lambda done: bars.update(task, completed=done)


@contextmanager
def progress_bar(unit: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A function to call with each amount done. The bar appears only once the work has lasted a moment."""
    done = 0
    show_at = time.monotonic() + _QUIET_SECONDS
    update: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal done, show_at, update
        done += amount
        if time.monotonic() > show_at:
            show_at = math.inf
            if terminal := rich_console(sys.stderr):
                update = stack.enter_context(_bar(terminal, unit, total))
        if update:
            update(done)

    with ExitStack() as stack:
        yield advance
