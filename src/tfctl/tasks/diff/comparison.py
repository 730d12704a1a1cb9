"""What two models gave for the same inputs, round by round."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfctl.files.npy import Array, is_fractional
from tfctl.findings import Exit, Finding, TfctlError
from tfctl.tasks.diff.rounds import Round
from tfctl.tasks.diff.trial import OutputDifference, Results, Trial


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


class _FirstModel:
    """Runs rounds on A. The values of one that it fails on are taken to be outside its domain."""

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


def run_both(trial: Trial) -> Comparison:
    usual, single = trial.rounds.first(), trial.rounds.first(rows=1)
    with trial.running(0, usual[0]) as run:
        first = _FirstModel(run)
        taken = first.attempt(usual)
        if not taken and trial.is_seeded:  # some models declare an open batch, and work only on one row
            taken = first.attempt(single)
        if not taken:
            raise first.failures[0]
        outputs = first.results[taken[0]].values()
        if not all(map(is_fractional, outputs)):
            first.attempt(trial.rounds.many_rows(taken[0]))
        every_id = first.attempt(trial.rounds.through_every_id(taken[0], sum(array.nbytes for array in outputs)))
    inputs, a = list(first.results), list(first.results.values())
    b = trial.run(1, inputs)
    rounds = [{name: trial.compare(name, x[name], y[name]) for name in x} for x, y in zip(a, b, strict=True)]
    return Comparison(inputs=inputs, results=(a, b), rounds=rounds, gaps=list(trial.rounds.ids_left_out(every_id)))
