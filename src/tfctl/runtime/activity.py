"""What the process is doing: in words for a timeout's message, whether any thread is at work, and work in the
background.
"""

from __future__ import annotations

import glob
import os
import threading
import time
from collections.abc import Callable, Container
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

#: Told of each new phase. The supervisor listens, since only it is left to speak after a timeout.
listeners: list[Callable[[str], None]] = []
_MOST_IDLE_CPU_SHARE = 0.2
T = TypeVar("T")


def start(work: Callable[[], T]) -> Future[T]:
    """For work that may never end, in a thread that the process does not wait for. An executor would wait for it."""
    future: Future[T] = Future()

    def attempt() -> None:
        try:
            future.set_result(work())
        except BaseException as problem:
            future.set_exception(problem)

    Worker(target=attempt, daemon=True).start()
    return future


def announce(doing: str) -> None:
    """`doing` ends the sentence "It was still ..."."""
    for listener in listeners:
        listener(doing)


def _has_runnable_thread(ignored: Container[int | None]) -> bool:
    """On a busy machine a thread with work to do may get no time at all. Linux still shows that it wants some."""
    for path in glob.glob("/proc/self/task/*/stat"):
        with suppress(OSError), open(path, "rb") as file:
            state = file.read().rpartition(b")")[2][1:2]
            if state in (b"R", b"D") and int(os.path.basename(os.path.dirname(path))) not in ignored:
                return True
    return False


class Worker(threading.Thread):
    """A thread whose work counts. Python's other threads only draw and watch."""


class IdleTest:
    """Tells whether the other threads have done next to nothing since it was last asked."""

    def __init__(self) -> None:
        self._last = self._clocks()

    @staticmethod
    def _clocks() -> tuple[float, float]:
        return time.monotonic(), time.process_time() - time.thread_time()

    def __call__(self) -> bool:
        (then, used_then), (now, used) = self._last, self._clocks()
        self._last = now, used
        onlookers = {thread.native_id for thread in threading.enumerate() if not isinstance(thread, Worker)}
        onlookers.add(threading.get_native_id())  # after a fork, the main thread's object has the parent's
        return used - used_then < _MOST_IDLE_CPU_SHARE * (now - then) and not _has_runnable_thread(onlookers)
