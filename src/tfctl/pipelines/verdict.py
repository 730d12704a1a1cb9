"""What a run of a pipeline measured, and the verdict on it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tfctl.buffers.history import FillHistory
from tfctl.notation import count
from tfctl.pipelines.chain import Stage

CONSUMER = "consumer"
_LITTLE_WAIT = 0.1
_FULL = 0.8
_PLENTY = 100
_MOSTLY_IDLE = 0.25
_OVERHEAD = "The time goes into starting each run, and larger batches need fewer runs."
_PREFETCH = "End the dataset with .prefetch(tf.data.AUTOTUNE), so that it works while the model does."


class Verdict(NamedTuple):
    bottleneck: str | None
    text: str


def _of_input(stages: Sequence[Stage], seconds: float, input_wait: float, has_model: bool) -> Verdict:
    waits = f"The model waits for its input {input_wait:.0%} of the time. " if has_model else ""
    if not any(stage.seconds for stage in stages):
        return Verdict(None, f"{waits}No stage was timed, so none can be named.")
    slowest = max(stages, key=lambda stage: stage.busy_seconds)
    advice_lines = [slowest.advice]
    if sum(stage.busy_seconds for stage in stages) < _MOSTLY_IDLE * input_wait * seconds:
        return Verdict(slowest.name, f"{waits}Even the slowest stage, {slowest.name}, is mostly idle. {_OVERHEAD}")
    if has_model and not slowest.runs_ahead:
        advice_lines.insert(0, _PREFETCH)
    named = slowest.name if slowest.name == slowest.op else f"{slowest.name} ({slowest.source or slowest.op})"
    return Verdict(slowest.name, f"{waits}The bottleneck is {named}. {' '.join(advice_lines)}".strip())


def _of_model(evidence: str) -> Verdict:
    return Verdict(CONSUMER, f"The input waits for the model: {evidence}. A faster pipeline would gain nothing.")


def _of_no_step(stages: Sequence[Stage]) -> Verdict:
    for before, stage in pairwise(stages):
        if before.elements >= _PLENTY and not stage.elements:
            text = f"{stage.name} has given nothing, though {before.name} gave {count(before.elements, 'element')}."
            cause = "Unless it is still filling a buffer, the files hold no whole record or a filter passes none."
            return Verdict(stage.name, f"{text} {cause}")
    return Verdict(None, "No step ended, so there is nothing to judge.")


def judge(
    chain: Sequence[Stage | FillHistory], steps: int, seconds: float, input_wait: float, *, has_model: bool
) -> Verdict:
    """`has_model` says that the step does more than take a batch, or is followed by a pause."""
    stages = [link for link in chain if isinstance(link, Stage)]
    if not steps:
        return _of_no_step(stages)
    if input_wait < _LITTLE_WAIT:
        return _of_model(f"the model spends {input_wait:.0%} of its time waiting")
    last = chain[-1] if chain else None
    if isinstance(last, FillHistory) and last.fullness > _FULL:
        if has_model:
            return _of_model(f"{last.name} is {last.fullness:.0%} full on average")
        text = f"The input waits for its reader: {last.name} stays full even with no model to slow it."
        return Verdict(CONSUMER, text)
    return _of_input(stages, seconds, input_wait, has_model)
