"""The running totals of a pipeline, in bounded memory. A live gauge reads them while the workers write."""

from __future__ import annotations

import time
from collections.abc import Sequence

from tfctl.buffers.history import FillHistory
from tfctl.staging.options import Workers

KEYS_KEPT = 1000


class Meter:
    def __init__(self) -> None:
        self.start(0, None)

    def start(self, room: int, total: int | None) -> None:
        self.room, self.total = room, total
        self.staged = self.unstaged = self.dropped = self.peak_size = self.peak_bytes = 0
        self.blocked_seconds = self.starved_seconds = self.last_put = self.seconds = 0.0
        #: The part of `starved_seconds` in which other items than the awaited one were ready.
        self.key_wait_seconds = 0.0
        self.keys: list[int] = []
        self.in_order = True
        self._last_key: int | None = None
        self.fill = FillHistory("", "", room)
        self._origin = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._origin

    def stop(self) -> None:
        self.seconds = self.now()

    def rate(self, count: int) -> float:
        return count / self.seconds if self.seconds else 0.0

    def put(self, when: float, size: int, held_bytes: int) -> None:
        """Count one item, after whose put the area held this much."""
        self.staged += 1
        self.peak_size = self.fill.peak_size = max(self.peak_size, size)
        self.peak_bytes = max(self.peak_bytes, held_bytes)
        self.last_put = when

    def took(self, keys: Sequence[int]) -> None:
        if not keys:
            return
        self.unstaged += len(keys)
        self.keys += keys[: KEYS_KEPT - len(self.keys)]
        if self.in_order:
            follows = self._last_key is None or self._last_key <= keys[0]
            self.in_order = follows and list(keys) == sorted(keys)
            self._last_key = keys[-1]

    def shares(self, workers: Workers) -> tuple[float, float]:
        """Of their time, how much the producers were blocked and the consumers starved."""
        seconds = self.seconds or 1.0
        blocked = self.blocked_seconds / workers.producers / seconds
        starved = self.starved_seconds / workers.consumers / seconds
        return min(1.0, blocked), min(1.0, starved)

    def key_wait_share(self, workers: Workers) -> float:
        return min(self.key_wait_seconds, self.starved_seconds) / workers.consumers / (self.seconds or 1.0)
