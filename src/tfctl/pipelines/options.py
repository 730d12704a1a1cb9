"""What `tfctl pipeline` is asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.graphs.loading import LoadOptions


@dataclass(frozen=True)
class PipelineRequest:
    graph: str
    loading: LoadOptions
    device: str
    #: As typed. With none, the batch that the model reads.
    step: Sequence[str]
    init: Sequence[str]
    feeds: Sequence[tuple[str, str]]
    files: Sequence[str]
    checkpoint: str | None
    deny_ops: Sequence[str]
    #: Whether the steps' tensors go to a file.
    saves: bool
    steps: int
    pause_seconds: float
