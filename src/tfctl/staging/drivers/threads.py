"""Running producers and consumers as threads, and tracing their ops."""

from __future__ import annotations

import queue
from collections.abc import Callable, Sequence

from tfctl.files.perfetto import Trace
from tfctl.runtime.activity import Worker


def trace_op(
    trace: Trace, lane: str, op: str, *, key: int, start: float, end: float, waited: float, size: int | None
) -> None:
    """`size` is the area's once the op is done, if that is known."""
    trace.span(lane, op, start, end, {"key": key, "waited_ms": round(waited * 1e3, 3)})
    if size is not None:
        trace.counter("size", end, size)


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
