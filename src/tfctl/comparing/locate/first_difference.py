"""Running both models again with their tensors watched, up to the first round in which they differ."""

from __future__ import annotations

from collections.abc import Sequence

from tfctl.comparing.comparison import Comparison
from tfctl.comparing.locate.partners import Pair
from tfctl.comparing.locate.search import FirstDifference, Search
from tfctl.comparing.locate.subject import Subject
from tfctl.comparing.rounds import Round
from tfctl.comparing.trial import Trial
from tfctl.execution.blame.flow import Site
from tfctl.execution.blame.repro import ReproFolder


def _subject(trial: Trial, side: int, seed: int, rounds: Sequence[Round]) -> Subject:
    return Subject(trial.plan(side, seed=seed, inline=True), [trial.values(side, each) for each in rounds])


def _fed_in_both(trial: Trial, a: Subject, b: Subject) -> list[Pair]:
    return [
        (Site(a.flow.graph, a.flow.plan.feeds[mine]), Site(b.flow.graph, b.flow.plan.feeds[theirs]))
        for mine, theirs in trial.pairing.inputs.values()
        if mine and theirs
    ]


def locate(
    trial: Trial, comparison: Comparison, seeds: Sequence[int], repro: ReproFolder | None
) -> FirstDifference | None:
    """Some output must differ. None if the models agree when each node runs as it is written."""
    failing = next(number for number in range(len(comparison.rounds)) if comparison.apart_in(number))
    has_state = any(trial.plan(side).state_changes() for side in (0, 1))
    rounds = comparison.inputs[0 if has_state else failing : failing + 1]
    a, b = (_subject(trial, side, seeds[side], rounds) for side in (0, 1))
    outputs = dict(zip(trial.pairing.outputs, zip(a.flow.outputs, b.flow.outputs, strict=True), strict=True))
    search = Search(a, b, _fed_in_both(trial, a, b), [outputs[name] for name in comparison.apart_in(failing)])
    mine, theirs = (results[failing] for results in comparison.results)
    site = search.find(
        *min(trial.request.tolerances(mine[name], theirs[name]) for name in comparison.apart_in(failing))
    )
    return search.examine(site, repro) if site else None
