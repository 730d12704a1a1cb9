"""Handing out a chain's items and keys to its threads."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from tfctl.runtime.activity import Worker
from tfctl.runtime.tensors import Tensor
from tfctl.staging.setup import StageSetup

_READ_AHEAD = 2


class Supply:
    """Hands out the items, and to the takers of each area one key for each item that has been begun."""

    def __init__(self, setup: StageSetup) -> None:
        self._reading = threading.Lock()
        self._read: queue.Queue[list[Tensor] | BaseException | None] = queue.Queue(_READ_AHEAD)
        self._changed = threading.Condition(threading.Lock())
        self._begun, self._has_ended = 0, False
        self._keys = [enumerate(setup.source.keys.ascending()) for _ in setup.areas]
        self.read_seconds = 0.0

    def start(self, items: Iterator[list[Tensor]]) -> None:
        """Each item comes as the tensors that its put is fed.

        The first is read at once, since opening files and filling a shuffle buffer are paid only once.
        """
        first = list(islice(items, 1))
        Worker(target=self._read_all, args=(chain(first, items),), daemon=True).start()

    def _read_all(self, items: Iterator[list[Tensor]]) -> None:
        """In a thread of its own, so that the steps need not wait for the files."""
        try:
            started = time.perf_counter()
            for item in items:
                self.read_seconds += time.perf_counter() - started
                self._read.put(item)
                started = time.perf_counter()
            self._read.put(None)
        except BaseException as failure:
            self._read.put(failure)

    def next_item(self) -> list[Tensor] | None:
        with self._reading:
            item = None if self._has_ended else self._read.get()
            if isinstance(item, BaseException):
                raise item
            with self._changed:
                self._begun, self._has_ended = self._begun + (item is not None), item is None
                self._changed.notify_all()
        return item

    def next_key(self, area: int, asked: deque[int] | None = None) -> int | None:
        """`asked` gets the keys in the order in which they are handed out."""
        with self._changed:
            position, key = next(self._keys[area], (0, None))
            if key is None:
                return None
            if asked is not None:
                asked.append(key)
            self._changed.wait_for(lambda: position < self._begun or self._has_ended)
            return key if position < self._begun else None
