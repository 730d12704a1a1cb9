"""The links of a pipeline, as they were measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tfctl.buffers.history import FillHistory
from tfctl.buffers.spec import BufferSpec
from tfctl.findings import NOT_IN_JSON


@dataclass(frozen=True)
class Stage:
    name: str
    op: str
    #: How many it gave.
    elements: int
    #: Its own time for all of them, summed over its threads, without what it spent waiting for other stages.
    seconds: float
    parallelism: int
    #: Whether tf.data chose the parallelism.
    autotuned: bool = False
    #: FILE:LINE, in a program.
    source: str | None = None
    #: The elements that it gave before the first step ended, to fill a buffer.
    paid_once: int = field(default=0, metadata=NOT_IN_JSON)
    #: What to change if this stage is the bottleneck, as a sentence.
    advice: str = field(default="", metadata=NOT_IN_JSON)
    #: Whether a buffer lies between it and the model, so that it can work while the model does.
    runs_ahead: bool = field(default=True, metadata=NOT_IN_JSON)

    @property
    def busy_seconds(self) -> float:
        """Of each of its threads, since the buffers were filled."""
        share = max(0.0, 1 - self.paid_once / self.elements) if self.elements else 1.0
        return self.seconds * share / max(1, self.parallelism)


class Held(NamedTuple):
    """What a buffer of the chain holds at one moment."""

    buffer: BufferSpec
    size: int
    #: Of one element, and how many it will come to hold; None where that is not known.
    element_bytes: float | None = None
    full_size: float | None = None


#: From the files to the model.
Chain = list[Stage | Held]


class Histories:
    """How full the buffers of some chains have been."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, str], FillHistory] = {}

    def _of(self, buffer: BufferSpec) -> FillHistory:
        return self.all.setdefault((buffer.shared_name, buffer.kind), FillHistory.of(buffer))

    def add(self, chain: Chain, seconds: float) -> list[FillHistory]:
        """Returns those that it added to."""
        held = [link for link in chain if isinstance(link, Held)]
        for buffer, size, element_bytes, full_size in held:
            history = self._of(buffer)
            history.capacity = buffer.capacity
            history.add(seconds, size)
            if element_bytes is not None:
                history.bytes = round(size * element_bytes)
                history.full_bytes = None if full_size is None else round(full_size * element_bytes)
        return [self._of(link.buffer) for link in held]

    def of(self, chain: Chain) -> list[Stage | FillHistory]:
        return [self._of(link.buffer) if isinstance(link, Held) else link for link in chain]
