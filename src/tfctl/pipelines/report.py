"""What a run of a pipeline measured, and the verdict on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfctl.findings import NOT_IN_JSON, Finding
from tfctl.graphs.execution.hangs.explanation import Blocked
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.levels import BufferUse

CONSUMER = "consumer"
_LITTLE_WAIT = 0.1
_FULL = 0.8
_MOSTLY_IDLE = 0.25
_OVERHEAD = "But all stages are mostly idle: the time goes into starting each run, so use larger batches."
_PREFETCH = "End the dataset with .prefetch(tf.data.AUTOTUNE), so that it works while the model does."


@dataclass(frozen=True)
class PipelineReport:
    steps: int
    ended: str
    #: After the first step, which fills the buffers.
    steps_per_second: float
    input_wait: float
    buffers: list[BufferUse]
    stages: list[Stage]
    bottleneck: str | None
    verdict: str
    blocked: list[Blocked]
    findings: list[Finding]
    step: list[str] = field(metadata=NOT_IN_JSON)
    #: From the files to the model.
    chain: list[Stage | BufferUse] = field(metadata=NOT_IN_JSON)


class Verdict(NamedTuple):
    bottleneck: str | None
    text: str


def _busy_seconds(stage: Stage) -> float:
    return stage.seconds / max(1, stage.parallelism)


def _of_input(stages: Sequence[Stage], seconds: float, input_wait: float, has_model: bool) -> Verdict:
    waits = f"The model waits for its input {input_wait:.0%} of the time. " if has_model else ""
    if not any(stage.seconds for stage in stages):
        return Verdict(None, f"{waits}No stage was timed, so none can be named.")
    slowest = max(stages, key=_busy_seconds)
    cures = [slowest.cure]
    if sum(map(_busy_seconds, stages)) < _MOSTLY_IDLE * input_wait * seconds:
        cures = [_OVERHEAD]
    elif has_model and not slowest.runs_ahead:
        cures.insert(0, _PREFETCH)
    return Verdict(slowest.name, f"{waits}The bottleneck is {slowest.name} ({slowest.op}). {' '.join(cures)}".strip())


def judge(
    chain: Sequence[Stage | BufferUse], steps: int, seconds: float, input_wait: float, *, has_model: bool
) -> Verdict:
    """`has_model` says that the step does more than take a batch, or is followed by a pause."""
    if not steps:
        return Verdict(None, "No step ended, so there is nothing to judge.")
    last = chain[-1] if chain else None
    is_full = isinstance(last, BufferUse) and last.fullness > _FULL
    if input_wait < _LITTLE_WAIT or (is_full and has_model):
        text = f"The input waits for the model, which waits for it only {input_wait:.0%} of the time."
        return Verdict(CONSUMER, f"{text} A faster pipeline would gain nothing.")
    if last and is_full:
        return Verdict(
            CONSUMER, f"The input waits for its reader: {last.name} stays full even with no model to slow it."
        )
    return _of_input([link for link in chain if isinstance(link, Stage)], seconds, input_wait, has_model)
