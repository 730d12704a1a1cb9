"""Running one pipeline at several capacities, and recommending one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tfctl.findings import as_warnings, usage
from tfctl.staging.meter import Meter
from tfctl.staging.pipeline import Pipeline, run_once
from tfctl.staging.report import StageReport, SweepRow

_WITHIN_BEST = 0.95


def _row(report: StageReport) -> SweepRow:
    return SweepRow(
        capacity=report.area.capacity,
        deadlock=report.deadlocked,
        items_per_second=None if report.deadlocked else report.items_per_second,
        peak_size=report.peak_size,
        peak_bytes=report.peak_bytes,
        producer_blocked=report.producer_blocked,
        consumer_starved=report.consumer_starved,
    )


def sweep(pipeline: Pipeline, capacities: Sequence[int], meter: Meter) -> StageReport:
    """The report is that of the recommended capacity's run, with the table added."""
    if not pipeline.supply.repeatable:
        message = "a sweep reads the records once for each capacity, which a pipe does not allow"
        raise usage(message, "Save them to a file first.", "--sweep-capacity")
    reports = []
    for capacity in capacities:
        area = replace(pipeline.area, capacity=capacity)
        reports.append(run_once(replace(pipeline, area=area), meter))
    rows = [_row(report) for report in reports]
    finished = [report for report in reports if not report.deadlocked]
    if not finished:
        largest = max(reports, key=lambda report: report.area.capacity)
        return replace(largest, sweep=rows, findings=as_warnings(largest.findings))
    best = max(report.items_per_second for report in finished)
    good = [report for report in finished if report.items_per_second >= _WITHIN_BEST * best]
    chosen = min(good, key=lambda report: report.area.capacity or math.inf)
    return replace(chosen, sweep=rows, recommended_capacity=chosen.area.capacity)
