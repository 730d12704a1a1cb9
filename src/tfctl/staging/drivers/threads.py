"""Running producers and consumers as threads."""

from __future__ import annotations

import queue
from collections.abc import Callable, Sequence

from tfctl.runtime.activity import Worker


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
        Worker(target=run, args=(work,), daemon=True).start()
    for _ in works:
        if failure := outcomes.get():
            raise failure
