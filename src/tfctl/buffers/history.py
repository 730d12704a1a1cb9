"""Each buffer's size over time, in memory that does not grow."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tfctl.findings import NOT_IN_JSON
from tfctl.pipelines.chain import Level

_MOST_POINTS = 2000


@dataclass
class BufferUse:
    name: str
    kind: str
    #: 0 if it is unbounded.
    capacity: int
    size: int = 0
    mean_size: float = 0.0
    peak_size: int = 0
    #: Whether tf.data chose the capacity.
    autotuned: bool = False
    #: What a shuffle keeps back, which is of no use to its reader.
    reserve: int = field(default=0, metadata=NOT_IN_JSON)
    #: Seconds and size.
    history: list[tuple[float, int]] = field(default_factory=list, metadata=NOT_IN_JSON)

    @property
    def fullness(self) -> float:
        """From 0 to 1, on average. An unbounded buffer is never full."""
        room = self.capacity - self.reserve
        return max(0.0, self.mean_size - self.reserve) / room if room > 0 else 0.0


class Levels:
    """A sample stands for the time since the one before it."""

    def __init__(self) -> None:
        self.of: dict[tuple[str, str], BufferUse] = {}
        self._last = self._total = 0.0
        self._samples, self._stride = 0, 1

    def restart_means(self) -> None:
        """Every buffer is empty at first, which says nothing of the pipeline."""
        self._total = 0.0

    def add(self, seconds: float, levels: Iterable[Level]) -> None:
        span, self._last = seconds - self._last, seconds
        self._total += span
        for level in levels:
            use = self.of.setdefault((level.name, level.kind), BufferUse(level.name, level.kind, level.capacity))
            use.capacity, use.size, use.autotuned = level.capacity, level.size, level.autotuned
            use.reserve = level.reserve
            use.peak_size = max(use.peak_size, level.size)
            use.mean_size += (level.size - use.mean_size) * (span / self._total if self._total else 1)
            if self._samples % self._stride == 0:
                use.history.append((seconds, level.size))
        self._samples += 1
        if self._samples == _MOST_POINTS * self._stride:
            self._stride *= 2
            for use in self.of.values():
                del use.history[1::2]
