"""What two models gave for the same inputs, round by round."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tfctl.comparing.rounds import Round
from tfctl.comparing.trial import OutputDifference, Results, Trial
from tfctl.files.npy import Array, is_fractional, storable
from tfctl.findings import Exit, Finding, TfctlError
from tfctl.graphs.analysis.differences import distances

_FAR_APART = 0.05


@dataclass(frozen=True)
class Comparison:
    #: Those of the trial's rounds that the first model could run.
    inputs: list[Round]
    results: tuple[Results, Results]
    #: For each round, how each output differs.
    rounds: list[dict[str, OutputDifference]]
    #: What the rounds have left out.
    gaps: list[Finding]

    @property
    def worst(self) -> list[OutputDifference]:
        """For each output, the round in which it differs most."""
        return [max((each[name] for each in self.rounds), key=_severity) for name in self.rounds[0]]

    @property
    def apart(self) -> list[str]:
        """The outputs that differ in any round."""
        return [output.name for output in self.worst if not output.close]

    def apart_in(self, number: int) -> list[str]:
        return [output.name for output in self.rounds[number].values() if not output.close]


def _severity(output: OutputDifference) -> tuple[bool, float]:
    return not output.close, output.max_abs_diff or 0


class _Attempts:
    """Runs rounds on one model. The values of a round that it fails on are taken to be outside its domain."""

    def __init__(self, run: Callable[[Round], dict[str, Array]]) -> None:
        self._run = run
        self.results: dict[Round, dict[str, Array]] = {}
        self.failures: list[TfctlError] = []

    def attempt(self, rounds: Sequence[Round]) -> list[Round]:
        for each in rounds:
            try:
                self.results[each] = self._run(each)
            except TfctlError as failure:
                if failure.status != Exit.FAILED:
                    raise
                self.failures.append(failure)
        return [each for each in rounds if each in self.results]


def has_no_number(arrays: Iterable[Array]) -> bool:
    return all(is_fractional(array) and array.size and not np.isfinite(storable(array)).any() for array in arrays)


def _is_far_apart(a: Array, b: Array) -> bool:
    """By more than rounding can explain, even where a large input has magnified it or turned a close call."""
    if a.shape != b.shape:
        return True
    if not (is_fractional(a) and is_fractional(b)):
        return bool(a.size and np.mean(a != b) > _FAR_APART)
    a, b = storable(a), storable(b)
    is_finite = np.isfinite(a) & np.isfinite(b)
    return bool(distances(a, b)[is_finite].max(initial=0) > _FAR_APART * np.abs(b[is_finite]).max(initial=0))


def run_both(trial: Trial) -> Comparison:
    usual, single = trial.rounds.first(), trial.rounds.first(rows=1)
    with trial.running(0, usual[0]) as run:
        first = _Attempts(run)
        taken = first.attempt(usual)
        if not taken and trial.is_seeded:  # some models declare an open batch, and work only on one row
            taken = first.attempt(single)
        if not taken:
            raise first.failures[0]
        outputs = first.results[taken[0]].values()
        if not all(map(is_fractional, outputs)):
            first.attempt(trial.rounds.many_rows(taken[0]))
        every_id = first.attempt(trial.rounds.through_every_id(taken[0], sum(array.nbytes for array in outputs)))
        inputs = list(first.results)
        # A tolerance marks an approximate copy, such as a quantised one, which is not meant for such values.
        is_exact = trial.request.atol is None and trial.request.rtol is None
        far_out = first.attempt(trial.rounds.far_out(taken[0]) if is_exact and not has_no_number(outputs) else ())
    with trial.running(1, inputs[0]) as run:
        second = _Attempts(run)
        second.results = {each: run(each) for each in inputs}
        expected = [first.results[each] for each in inputs]
        if not trial.differ(expected, list(second.results.values()), list(trial.pairing.outputs)):
            for each in second.attempt(far_out):
                if any(map(_is_far_apart, first.results[each].values(), second.results[each].values())):
                    inputs.append(each)
    a, b = ([side.results[each] for each in inputs] for side in (first, second))
    rounds = [{name: trial.compare(name, x[name], y[name]) for name in x} for x, y in zip(a, b, strict=True)]
    return Comparison(inputs=inputs, results=(a, b), rounds=rounds, gaps=list(trial.rounds.ids_left_out(every_id)))
