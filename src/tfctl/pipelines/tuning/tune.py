"""Trying each change beside an unchanged copy, and keeping those that are faster and give the same elements."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import Finding, note
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import MIB, listing
from tfctl.pipelines.report import Tuning
from tfctl.pipelines.tf_data.measuring import DatasetMeter
from tfctl.pipelines.tuning.changes import Change, Copy, changes_for
from tfctl.pipelines.tuning.trials import Outcome, Trial
from tfctl.runtime import activity

_BUDGET_SECONDS, _TRIAL_SECONDS, _ROUNDS = 50, 0.4, 3
#: An unchanged copy can seem 15% faster than itself.
_LEAST_GAIN = 1.2
_MOST_COMPARED, _FEWEST_COMPARED, _COMPARED_BYTES = 256, 4, 32 * MIB


class _CannotRunError(Exception):
    pass


def _are_alike(first: Array, second: Array, only_shapes: bool) -> bool:
    """Work on a whole batch may round otherwise."""
    if (first.shape, first.dtype) != (second.shape, second.dtype) or only_shapes:
        return (first.shape, first.dtype) == (second.shape, second.dtype)
    if first.dtype.kind not in "fc":
        return bool(np.array_equal(first, second))
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=1e-5, atol=1e-6 * scale, equal_nan=True))


def _same_elements(first: Sequence[list[Array]], second: Sequence[list[Array]], only_shapes: bool) -> bool:
    pairs = (pair for one, other in zip(first, second, strict=False) for pair in zip(one, other, strict=True))
    return len(first) == len(second) > 0 and all(_are_alike(*pair, only_shapes) for pair in pairs)


class _Tuner:
    def __init__(self, meter: DatasetMeter, graph: GraphIndex, run: Callable[[Trial], Outcome], pause: float) -> None:
        self._meter, self._graph, self._run, self._pause = meter, graph, run, pause
        self._last = meter.last.ref.node
        #: Of the change that was last compared.
        self.draws_in_python = False

    def _copies(self, change: Change) -> tuple[Copy, Copy]:
        unchanged, changed = Copy(self._graph, self._last), Copy(self._graph, self._last)
        change.edit(changed)
        return unchanged, changed

    def _per_second(self, change: Change) -> float:
        """How many elements the stage at its end can give."""
        meter = self._meter
        measured = [
            meter.stages[each] for each in (change.end, *meter.datasets.upstream(change.end)) if each in meter.stages
        ]
        return measured[0].elements / max(1e-6, sum(each.seconds for each in measured)) if measured else 0.0

    def gives_the_same(self, change: Change) -> bool:
        """Random draws cannot be compared. Only threads or a buffer are tried with those, and can change no more."""
        datasets, end = self._meter.datasets, change.end.ref.node
        self.draws_in_python = False
        size = self._meter.memory.element_bytes(change.end) or 1
        keep = max(_FEWEST_COMPARED, int(min(_MOST_COMPARED, _COMPARED_BYTES / size, self._per_second(change))))
        unchanged, changed = (self._run(copy.trial(end, keep=keep)) for copy in self._copies(change))
        if unchanged.failure:
            raise _CannotRunError(unchanged.failure)
        is_random = any(map(datasets.draws, [change.end, *datasets.upstream(change.end)]))
        if datasets.calls_python(change.end) and not is_random:  # NumPy's draws show only in the elements
            again = self._run(Copy(self._graph, self._last).trial(end, keep=keep))
            is_random = self.draws_in_python = not _same_elements(unchanged.kept, again.kept, only_shapes=False)
        if is_random and change.kind in ("batch-first", "cache"):
            return False
        return not changed.failure and _same_elements(unchanged.kept, changed.kept, only_shapes=is_random)

    def _trials(self, change: Change) -> list[Trial]:
        stage, copies = change.stage.ref.node, self._copies(change)
        if change.kind != "cache":
            for copy in copies:
                copy.endless()
            pause = self._pause if change.kind == "prefetch" else 0.0
            return [copy.trial(self._last, seconds=_TRIAL_SECONDS, pause=pause) for copy in copies]
        unchanged, changed = Copy(self._graph, self._last), Copy(self._graph, self._last)
        later = [each.ref.node for each in self._meter.advisor.downstream(change.stage)]
        batch = max(
            (
                self._meter.datasets.setting(each, "batch_size") or 1
                for each in self._meter.advisor.downstream(change.stage)
            ),
            default=1,
        )
        elements = max(4 * batch, 64, round(self._per_second(change) * _TRIAL_SECONDS / 2))
        unchanged.few_epochs(stage, elements, later, is_cached=False)
        changed.few_epochs(stage, elements, later, is_cached=True)
        return [copy.trial(self._last, seconds=10 * _TRIAL_SECONDS) for copy in (unchanged, changed)]

    def gain(self, change: Change) -> float | None:
        """None unless it won every round by more than the unchanged copy's rounds differ."""
        trials, rounds = self._trials(change), []
        for _ in range(_ROUNDS):
            rounds.append([self._run(trial).rate for trial in trials])
            if not rounds[-1][0] or rounds[-1][1] < rounds[-1][0]:
                return None
        unchanged, changed = zip(*rounds, strict=True)
        gain = statistics.median(changed) / statistics.median(unchanged)
        return gain if gain > _LEAST_GAIN and min(changed) > max(unchanged) else None


def tune(
    meter: DatasetMeter, graph: GraphIndex, run: Callable[[Trial], Outcome], pause: float, notes: list[Finding]
) -> list[Tuning]:
    """Best first. `graph` is the one to copy, and `pause` the model's time for a step."""
    tuner, until, found = _Tuner(meter, graph, run, pause), time.monotonic() + _BUDGET_SECONDS, []
    waiting, why_not = changes_for(meter), f"the {_BUDGET_SECONDS} s ran out"
    try:
        while waiting and time.monotonic() < until:
            change = waiting[0]
            activity.announce(f"trying {change.kind} at {meter.label(change.stage)}")
            if tuner.gives_the_same(change) and (gain := tuner.gain(change)):
                name, source = meter.name_and_source(change.stage)
                caution = (
                    "; its Python gives other values each time, so it must be safe in threads" * tuner.draws_in_python
                )
                found.append(
                    Tuning(change=change.kind, stage=name, source=source, gain=gain, line=change.line + caution)
                )
            waiting.pop(0)
    except TimeoutError:
        why_not = "a copy of the dataset gave no element in time"
    except _CannotRunError as problem:
        why_not = f"a copy of the dataset does not run by itself ({str(problem)[:200]})"
    if waiting:
        untried = listing(f"{change.kind} at {meter.label(change.stage)}" for change in waiting)
        notes.append(note("not-measured", f"--tune did not try {untried}: {why_not}"))
    return sorted(found, key=lambda each: -each.gain)
