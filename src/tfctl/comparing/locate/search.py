"""Going back from the outputs that differ to the first node with a reason of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfctl.comparing.comparison import Comparison
from tfctl.comparing.locate.causes import Cause, Causes
from tfctl.comparing.locate.partners import Pair, find_partners
from tfctl.comparing.locate.subject import Subject
from tfctl.comparing.rounds import Round
from tfctl.comparing.trial import Trial
from tfctl.execution.blame.flow import Site
from tfctl.execution.blame.repro import ReproFolder
from tfctl.execution.blame.taps import Snapshot
from tfctl.graphs.analysis.differences import compare_values, distances
from tfctl.graphs.ir.walk import walk
from tfctl.notation import show_shape


@dataclass(frozen=True)
class FirstDifference:
    #: The tensor, as each model names it.
    a: str
    b: str
    op: str
    #: None where the shapes differ, or the values are not numbers.
    max_abs_diff: float | None
    #: op, attribute, weight, inputs or random. None if the two nodes look the same.
    cause: str | None
    differences: list[str]
    #: The loop or branch that it is in.
    inside: str | None


def _largest_gap(first: Snapshot, second: Snapshot) -> float | None:
    a, b = first.output, second.output
    if a.shape != b.shape or object in (a.dtype, b.dtype):
        return None
    return float(distances(a, b).max(initial=0.0))


def _size_of_gap(snapshots: tuple[Snapshot, Snapshot]) -> float:
    gap = _largest_gap(*snapshots)
    if gap is not None:
        return gap
    a, b = (snapshot.output for snapshot in snapshots)
    return math.inf if a.dtype != b.dtype or compare_values(a, b) else 0.0


def _described(cause: Cause, first: Snapshot, second: Snapshot) -> str:
    """With the size of a weight's difference, which only the real values tell."""
    if cause.position not in first.inputs or cause.position not in second.inputs:
        return cause.text
    a, b = first.inputs[cause.position], second.inputs[cause.position]
    if a.dtype != b.dtype:
        return f"{cause.text} in dtype"
    if a.size == b.size == 1 and a.shape == b.shape:
        return f"{cause.text}: {a.flat[0]!s} -> {b.flat[0]!s}"
    gap = compare_values(a, b)
    if gap is None:
        return cause.text
    if gap.text.startswith("differs"):
        return cause.text + gap.text.removeprefix("differs")
    return f"{cause.text}: {gap.text}"


class Search:
    def __init__(self, a: Subject, b: Subject, fed: Sequence[Pair], outputs: Sequence[Pair]) -> None:
        """`outputs` are those that differ."""
        self._a, self._b = a, b
        ends = [(a.computed(mine), b.computed(theirs)) for mine, theirs in outputs]
        self._starts = a.flow.nearest((mine for mine, _ in outputs), a.sketches)
        ending = [pair for mine, theirs in ends if len(mine) == len(theirs) for pair in zip(mine, theirs, strict=True)]
        known = [(mine, theirs) for mine, theirs in fed if mine in a.sketches and theirs in b.sketches]
        self._partners = find_partners(a, b, known, ending)
        self._causes = Causes(a, b, self._partners)

    def _is_comparable(self, site: Site) -> bool:
        """Not in a branch that only one model took."""
        other = self._partners.get(site)
        return other is not None and self._a.sketches[site].has_run and self._b.sketches[other].has_run

    def _distance(self, site: Site) -> float:
        return self._a.sketches[site].distance(self._b.sketches[self._partners[site]])

    def _is_changed(self, site: Site) -> bool:
        return not self._a.sketches[site].is_identical(self._b.sketches[self._partners[site]])

    def _on_the_way(self, differs: Callable[[Site], bool]) -> list[Site]:
        """The tensors that differ, with nothing that agrees between them and an output. Producers come first."""
        a = self._a

        def behind(site: Site) -> list[Site]:
            if self._is_comparable(site) and not differs(site) and site not in self._starts:
                return []
            return a.flow.nearest(a.flow.sources(site), a.sketches)

        reached = set(walk(self._starts, behind))
        return [site for site in a.sketches if site in reached and self._is_comparable(site) and differs(site)]

    def _is_computed(self, site: Site) -> bool:
        return not (self._a.is_weight(site) or self._b.is_weight(self._partners[site]) or site in self._a.flow.fed)

    def _has_cause(self, site: Site) -> bool:
        return self._is_computed(site) and bool(self._causes.of(site, self._partners[site]))

    def find(self, atol: float, rtol: float) -> Site | None:
        """Differences within the tolerance are passed over, unless nothing else explains the outputs."""

        def is_apart(site: Site) -> bool:
            distance = self._distance(site)
            return distance == math.inf or distance > atol + rtol * self._b.sketches[self._partners[site]].norm

        if site := next(filter(self._has_cause, self._on_the_way(is_apart)), None):
            return site
        changed = self._on_the_way(self._is_changed)
        if slight := [site for site in changed if not is_apart(site) and self._has_cause(site)]:
            return max(slight, key=lambda site: self._distance(site) / (self._a.sketches[site].norm or 1))
        computed = list(filter(self._is_computed, changed))
        suspects = list(filter(self._has_cause, computed)) or computed or changed
        return suspects[0] if suspects else None

    def examine(self, site: Site, repro: ReproFolder | None) -> FirstDifference:
        a, b, other = self._a, self._b, self._partners[site]
        first, second = max(zip(a.snapshots(site), b.snapshots(other), strict=False), key=_size_of_gap)
        causes = self._causes.of(site, other)
        differences = [_described(cause, first, second) for cause in causes]
        if first.output.shape != second.output.shape:
            differences.append(
                f"the shape is {show_shape(first.output.shape)} in A, and {show_shape(second.output.shape)} in B"
            )
        if repro:
            repro.add(a.flow, site, first, "repro_a")
            repro.add(b.flow, other, second, "repro_b")
        return FirstDifference(
            a=site.tensor_label,
            b=other.tensor_label,
            op=site.op,
            max_abs_diff=_largest_gap(first, second),
            cause=causes[0].kind.value if causes else None,
            differences=differences,
            inside=a.flow.inside(site),
        )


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
    site = search.find(*min(trial.tolerances(mine[name], theirs[name]) for name in comparison.apart_in(failing)))
    return search.examine(site, repro) if site else None
