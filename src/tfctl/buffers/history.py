"""How full a buffer has been, in memory that does not grow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tfctl.buffers.spec import BufferSpec
from tfctl.findings import NOT_IN_JSON

_MOST_POINTS = 1024


class Level(NamedTuple):
    """The fewest and the most items that a buffer held from one moment until the next level's."""

    seconds: float
    low: int
    high: int

    def widened(self, later: Level) -> Level:
        return Level(self.seconds, min(self.low, later.low), max(self.high, later.high))


@dataclass
class FillHistory:
    name: str
    kind: str
    #: 0 if it is unbounded. It is the latest, since tf.data may tune it.
    capacity: int
    size: int = 0
    mean_size: float = 0.0
    peak_size: int = 0
    autotuned: bool = False
    #: What it takes now and when full, where that is known.
    bytes: int | None = None
    full_bytes: int | None = None
    reserve: int = field(default=0, metadata=NOT_IN_JSON)
    #: They merge as the run gets longer, so that their number stays bounded.
    levels: list[Level] = field(default_factory=list, metadata=NOT_IN_JSON)

    def __post_init__(self) -> None:
        self._last = self._averaged = self._level_seconds = 0.0

    @classmethod
    def of(cls, spec: BufferSpec) -> FillHistory:
        return cls(spec.shared_name, spec.kind, spec.capacity, autotuned=spec.autotuned, reserve=spec.reserve)

    @property
    def smallest_size(self) -> int:
        return min(level.low for level in self.levels)

    @property
    def fullness(self) -> float:
        """From 0 to 1, on average. An unbounded buffer is never full."""
        room = self.capacity - self.reserve
        return min(1.0, max(0.0, self.mean_size - self.reserve) / room) if room > 0 else 0.0

    def restart_mean(self) -> None:
        """Every buffer is empty at first, which says nothing of the pipeline."""
        self._averaged = 0.0

    def add(self, seconds: float, size: int, low: int | None = None, high: int | None = None) -> None:
        """In the mean, a size stands for the time since the one before. `low` and `high` bound the sizes between."""
        level = Level(seconds, size if low is None else low, size if high is None else high)
        span, self._last = max(0.0, seconds - self._last), max(seconds, self._last)
        self._averaged += span
        self.mean_size += (size - self.mean_size) * (span / self._averaged if self._averaged else 1)
        self.size, self.peak_size, levels = size, max(self.peak_size, level.high), self.levels
        if levels and seconds - levels[-1].seconds < self._level_seconds:
            levels[-1] = levels[-1].widened(level)
            return
        levels.append(level)
        if len(levels) >= _MOST_POINTS:
            self._level_seconds = 2 * (seconds - levels[0].seconds) / _MOST_POINTS
            self.levels = [first.widened(second) for first, second in zip(levels[::2], levels[1::2], strict=True)]
