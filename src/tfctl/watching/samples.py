"""What `watch` sees."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfctl.buffers.spec import Holding
from tfctl.findings import NOT_IN_JSON

#: A queue that was found by its name. No op tells which kind of queue it is.
ANY_QUEUE = "Queue"

State = Literal["unseen", "empty", "incomplete", "low", "holding", "full", "closed"]


@dataclass(frozen=True)
class Reading(Holding):
    #: Whether the job is known to have it. An area that a probe has just made looks like any empty one.
    exists: bool = False

    @property
    def holds_items(self) -> bool:
        return bool(self.size or self.incomplete)


@dataclass(frozen=True, kw_only=True)
class Sample:
    time: float
    shared_name: str
    container: str
    device: str
    kind: str
    size: int
    incomplete: int
    capacity: int
    state: State
    #: What the state means for the job. Empty if nothing has to wait.
    meaning: str
    #: Since the first of the samples in a row that were all like this one.
    unchanged_seconds: float
    #: The most items in any sample so far.
    peak: int = field(metadata=NOT_IN_JSON)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """One name over the whole watch."""

    shared_name: str
    container: str
    device: str
    kind: str
    min_size: int
    max_size: int
    #: The shares of the samples in which puts, and gets, would have had to wait.
    full: float
    starved: float
    unchanged_seconds: float
    verdict: str
