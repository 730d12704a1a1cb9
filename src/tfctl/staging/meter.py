"""The running totals of a pipeline, in bounded memory. A live gauge reads them while the workers write."""

from __future__ import annotations

import time
from collections.abc import Sequence

from tfctl.staging.report import Workers

KEYS_KEPT = 1000
_MOST_POINTS = 1024
#: A side that waits for less of its time than this is not being held up.
_NOTABLE_SHARE = 0.1


class Meter:
    def __init__(self) -> None:
        self.start(0, None)

    def start(self, room: int, total: int | None) -> None:
        self.room, self.total = room, total
        self.staged = self.unstaged = self.dropped = self.size = self.peak_size = self.peak_bytes = 0
        self.blocked_seconds = self.starved_seconds = self.last_put = self.seconds = 0.0
        self.keys: list[int] = []
        self.in_order = True
        self._last_key: int | None = None
        self.occupancy: list[tuple[float, int, int]] = []
        self._point_seconds = 0.0
        self._origin = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._origin

    def stop(self) -> None:
        self.seconds = self.now()

    def sized(self, when: float, low: int, high: int, latest: int) -> None:
        self.size, points = latest, self.occupancy
        if points and when - points[-1][0] < self._point_seconds:
            points[-1] = (points[-1][0], min(low, points[-1][1]), max(high, points[-1][2]))
            return
        points.append((when, low, high))
        if len(points) >= _MOST_POINTS:
            self._point_seconds = 2 * when / _MOST_POINTS
            self.occupancy = [
                (a[0], min(a[1], b[1]), max(a[2], b[2])) for a, b in zip(points[::2], points[1::2], strict=True)
            ]

    def took(self, keys: Sequence[int]) -> None:
        if not keys:
            return
        self.unstaged += len(keys)
        self.keys += keys[: KEYS_KEPT - len(self.keys)]
        if self.in_order:
            self.in_order = (self._last_key is None or self._last_key <= keys[0]) and list(keys) == sorted(keys)
            self._last_key = keys[-1]

    def shares(self, workers: Workers) -> tuple[float, float]:
        """Of their time, how much the producers were blocked and the consumers starved."""
        seconds = self.seconds or 1.0
        return min(1.0, self.blocked_seconds / workers.producers / seconds), min(
            1.0, self.starved_seconds / workers.consumers / seconds
        )

    def verdict(self, workers: Workers) -> tuple[str, str]:
        blocked, starved = self.shares(workers)
        if workers.fill_first:
            return "none", "the area was filled, then drained"
        if blocked > starved + _NOTABLE_SHARE:
            return "consumer", f"consumers are the bottleneck (producers blocked {blocked:.0%})"
        if starved > blocked + _NOTABLE_SHARE:
            return "producer", f"producers are the bottleneck (consumers starved {starved:.0%})"
        # With room to spare a slow consumer blocks nobody, and shows as a backlog.
        if self.peak_size > 1 and self.seconds > 0.05 and self.last_put < 0.7 * self.seconds:
            return "consumer", f"consumers are the bottleneck (a backlog of {self.peak_size:,} built up)"
        if min(blocked, starved) > 2 * _NOTABLE_SHARE:
            return "none", "both sides wait for each other; more capacity may help"
        return "none", "neither side holds the other up"
