"""Running producers and consumers as threads."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence


def run_all(works: Sequence[Callable[[], None]]) -> None:
    """Return when all are done, or raise as soon as one fails: the others may then be blocked for good."""
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(work: Callable[[], None]) -> None:
        try:
            work()
            outcomes.put(None)
        except BaseException as failure:
            outcomes.put(failure)

    for work in works:
        threading.Thread(target=run, args=(work,), daemon=True).start()
    for _ in works:
        if failure := outcomes.get():
            raise failure
