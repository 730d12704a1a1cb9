"""The links of a pipeline, as they were measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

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
    #: What to change if this stage is the bottleneck, as a sentence.
    advice: str = field(default="", metadata=NOT_IN_JSON)
    #: Whether a buffer lies between it and the model, so that it can work while the model does.
    runs_ahead: bool = field(default=True, metadata=NOT_IN_JSON)


class Held(NamedTuple):
    """What a buffer of the chain holds at one moment."""

    buffer: BufferSpec
    size: int


#: From the files to the model.
Chain = list[Stage | Held]
