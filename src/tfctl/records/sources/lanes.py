"""Reader ops that take turns, each in a thread of its own."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
_MOST_LANES = 4


def lanes_for(turns: int) -> int:
    return 1 if turns < 2 * _MOST_LANES else min(_MOST_LANES, os.cpu_count() or 1)


class Stopwatch:
    """Runs while at least one thread is inside it."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._inside, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self.seconds -= time.perf_counter()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self.seconds += time.perf_counter()


class _Lane(Generic[T]):
    """A thread that reads ahead with one reader op. In a pool, the op would wait for each hand-off."""

    def __init__(self, read: Callable[[], T], turns: int, ahead: int) -> None:
        self._results: SimpleQueue[T | Exception] = SimpleQueue()
        #: Has a token for each turn that may be read ahead.
        self._room: SimpleQueue[None] = SimpleQueue()
        for _ in range(ahead):
            self._room.put(None)
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, args=(read, turns), daemon=True)
        self._thread.start()

    def _run(self, read: Callable[[], T], turns: int) -> None:
        try:
            for _ in range(turns):
                self._room.get()
                if self._is_closed:
                    return
                self._results.put(read())
        except Exception as problem:
            self._results.put(problem)

    def take(self) -> T:
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        self._room.put(None)
        return result

    def close(self) -> None:
        self._is_closed = True
        self._room.put(None)
        self._thread.join()


def in_turns(reads: Sequence[Callable[[], T]], turns: int, ahead: int) -> Generator[T, None, None]:
    """The results of calling each of `reads` in turn, and round again, `turns` times in all.

    A lane may have up to `ahead` results waiting.
    """
    lanes, takes = len(reads), list(reads)
    # Of several lanes this thread is the first, since one thread more than cores keeps them all waiting.
    first_threaded = 1 if lanes > 1 else 0
    with ExitStack() as stack:
        for lane in range(first_threaded, lanes):
            threaded = _Lane(reads[lane], len(range(lane, turns, lanes)), ahead)
            takes[lane] = stack.enter_context(closing(threaded)).take
        for turn in range(turns):
            yield takes[turn % lanes]()
