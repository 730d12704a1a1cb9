"""Running one pipeline at several capacities, round after round, and recommending one."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from tfctl.findings import as_warnings, usage
from tfctl.staging.meter import Meter
from tfctl.staging.report import FEWEST_ITEMS_TO_JUDGE, StageReport, SweepRow
from tfctl.staging.run_once import run_once
from tfctl.staging.setup import StageSetup

_FEWEST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 3, 5, 30
#: Once the fewest rounds are done, no other is begun that would end after this.
_BUDGET_SECONDS = 20.0

#: Each capacity's runs so far. A deadlock is its last.
_Runs = dict[int, list[StageReport]]
#: A capacity with this share of the best speed is as good as the best.
_GOOD_ENOUGH = 0.95
#: The chance that a true median lies beyond one end of its interval. Three rounds can just reach it.
_DOUBT = 1 / 8
#: A sweep asks after every round whether it may stop, so luck has many chances to rule a capacity out.
_DOUBT_TO_STOP = 1 / 100


@dataclass(frozen=True, kw_only=True)
class Choice:
    capacity: int
    #: Whether it is shown to be as good as the best, and every smaller one to be clearly worse.
    settled: bool


def by_size(capacity: int) -> float:
    return capacity or math.inf


def _median_interval(values: Sequence[float], doubt: float) -> tuple[float, float]:
    """The sign test's interval. It assumes no distribution, and more rounds let it leave out more outliers."""
    ordered, total = sorted(values), len(values)
    outliers = 0
    while sum(math.comb(total, fewer) for fewer in range(outliers + 2)) <= doubt * 2**total:
        outliers += 1
    return ordered[outliers], ordered[-1 - outliers]


def choose(speeds: Mapping[int, Sequence[float]]) -> Choice:
    """The smallest capacity that is about as fast as the best. `speeds` has each one's speed in every round."""
    best = max(speeds, key=lambda capacity: median(speeds[capacity]))
    smaller_are_out = True
    for capacity in sorted(speeds, key=by_size):
        shares = [mine / theirs for mine, theirs in zip(speeds[capacity], speeds[best], strict=True)]
        low, high = _median_interval(shares, _DOUBT)
        if high >= _GOOD_ENOUGH:
            break
        smaller_are_out &= _median_interval(shares, _DOUBT_TO_STOP)[1] < _GOOD_ENOUGH
    return Choice(capacity=capacity, settled=smaller_are_out and low >= _GOOD_ENOUGH)


def _typical(runs: Sequence[StageReport]) -> StageReport:
    """The deadlock if there was one, else the run of median speed."""
    if runs[-1].deadlocked:
        return runs[-1]
    return sorted(runs, key=lambda run: run.items_per_second)[len(runs) // 2]


def _row(capacity: int, runs: Sequence[StageReport]) -> SweepRow:
    report = _typical(runs)
    speeds = [] if report.deadlocked else [run.items_per_second for run in runs]
    return SweepRow(
        capacity=capacity,
        deadlock=report.deadlocked,
        runs=len(runs),
        items_per_second=report.items_per_second if speeds else None,
        min_items_per_second=min(speeds, default=None),
        max_items_per_second=max(speeds, default=None),
        peak_size=report.peak_size,
        peak_bytes=report.peak_bytes,
        producer_blocked=report.producer_blocked,
        consumer_starved=report.consumer_starved,
    )


def _speeds(runs: _Runs) -> dict[int, list[float]]:
    """Of the capacities that do not deadlock."""
    return {capacity: [run.items_per_second for run in own] for capacity, own in runs.items() if not own[-1].deadlocked}


def _can_judge(runs: _Runs) -> bool:
    return all(own[-1].deadlocked or own[-1].unstaged >= FEWEST_ITEMS_TO_JUDGE for own in runs.values())


def _is_enough(runs: _Runs, rounds: int, seconds: float) -> bool:
    if rounds < _FEWEST_ROUNDS:
        return False
    speeds = _speeds(runs)
    if not speeds or not _can_judge(runs) or seconds + seconds / rounds > _BUDGET_SECONDS:
        return True
    return rounds >= _USUAL_ROUNDS and choose(speeds).settled


def _measure(setup: StageSetup, capacities: Sequence[int], meter: Meter) -> _Runs:
    runs: _Runs = {capacity: [] for capacity in capacities}
    order = list(capacities)
    started = time.monotonic()
    for rounds in range(1, _MOST_ROUNDS + 1):
        for capacity in order:
            runs[capacity].append(run_once(setup.with_capacity(capacity), meter))
        if _is_enough(runs, rounds, time.monotonic() - started):
            break
        # Back and forth, so that a steady drift favours neither end of the list.
        order = [capacity for capacity in reversed(order) if not runs[capacity][-1].deadlocked]
    return runs


def _recommend(runs: _Runs) -> tuple[int, str]:
    """A capacity, and the reason for it."""
    speeds = _speeds(runs)
    if not _can_judge(runs):
        reason = f"the smallest that finishes; comparing speeds takes {FEWEST_ITEMS_TO_JUDGE} items"
        return min(speeds, key=by_size), reason
    choice = choose(speeds)
    reason = "the smallest that is about as fast as the best"
    if not choice.settled:
        reason += "; it is a close call, so another sweep may name its neighbour"
    return choice.capacity, reason


def sweep(setup: StageSetup, capacities: Sequence[int], meter: Meter) -> StageReport:
    """The report is that of a typical run at the recommended capacity, with the table added."""
    if not setup.source.repeatable:
        message = "a sweep reads the records several times for each capacity, which a pipe does not allow"
        raise usage(message, "Save them to a file first.", "--sweep-capacity")
    if not any(area.is_open for area in setup.areas):
        raise usage("every area has a capacity, so there is none to sweep", "Leave one out.", "--sweep-capacity")
    runs = _measure(setup, capacities, meter)
    rows = [_row(capacity, own) for capacity, own in runs.items()]
    if all(row.deadlock for row in rows):
        largest = runs[max(capacities)][-1]
        return replace(largest, sweep=rows, findings=as_warnings(largest.findings))
    capacity, reason = _recommend(runs)
    return replace(_typical(runs[capacity]), sweep=rows, recommended_capacity=capacity, recommended_because=reason)
