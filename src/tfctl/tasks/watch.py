"""`tfctl watch`: which areas of a running job to look at, and how often."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfctl.findings import Finding, usage, warning
from tfctl.graphs.analysis.areas import survey
from tfctl.notation import did_you_mean
from tfctl.runtime.devices import resolve
from tfctl.staging.area import Area
from tfctl.staging.watching import Sample, Watched, sampler
from tfctl.tasks.context import Context
from tfctl.tasks.loading import LoadOptions, load_model


@dataclass(frozen=True, kw_only=True)
class DescribedArea:
    area: Area
    dtypes: Sequence[str]
    #: The flags that were left out, so that their defaults stand in for the job's own values.
    defaulted: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class AreasOfGraph:
    path: str
    loading: LoadOptions
    #: The one area to watch. None for all.
    shared_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class WatchRequest:
    target: str
    areas: DescribedArea | AreasOfGraph
    #: For areas that are not pinned to one.
    device: str = "cpu"
    interval: float = 1.0
    #: With None the watch goes on until it is stopped, and keeps no samples.
    count: int | None = None


@dataclass(frozen=True, kw_only=True)
class WatchReport:
    samples: list[Sample]


def _described(described: DescribedArea) -> tuple[list[Watched], list[Finding]]:
    findings = []
    if described.defaulted:
        message = f"the area's attributes come from defaults ({' and '.join(described.defaulted)} not given)"
        hint = "If the job has not touched the area yet, this watch fixes them for it. Give the job's own, or --graph."
        findings.append(warning("default-attrs", message, hint))
    return [Watched(area=described.area, dtypes=described.dtypes)], findings


def _of_graph(wanted: AreasOfGraph, context: Context) -> tuple[list[Watched], list[Finding]]:
    model = load_model(wanted.path, wanted.loading, context)
    areas, findings = survey(model.index)
    if not areas:
        raise usage(f"{model.path} has no staging area", "Is it the job's own graph?", model.path, "not-found")
    watched = []
    for found in areas:
        ops = [*found.filled_by, *found.drained_by, *found.other_ops]
        name = found.shared_name or ops[0]  # with no shared name, an area has that of its one op
        area = Area(
            capacity=found.capacity, memory_limit=found.memory_limit, container=found.container, shared_name=name
        )
        for device in found.devices or [""]:
            watched.append(Watched(area=area, dtypes=found.dtypes, kind=found.kind, device=device))
    only = wanted.shared_name
    if only is None:
        return watched, findings
    names = [each.area.shared_name for each in watched]
    if only not in names:
        raise usage(f"{model.path} has no area '{only}'", did_you_mean(only, names), only, "unknown-name")
    return [each for each in watched if each.area.shared_name == only], findings


def watch(
    request: WatchRequest, context: Context, show: Callable[[list[Sample]], None] | None = None
) -> WatchReport | None:
    """`show` gets each round of samples as it is taken. There is no report if --strict forbids the first."""
    if isinstance(request.areas, AreasOfGraph):
        areas, findings = _of_graph(request.areas, context)
    else:
        areas, findings = _described(request.areas)
    place = resolve(request.device, request.target)
    context.findings += findings
    if context.strict and any(
        finding.severity != "info" for finding in findings
    ):  # the warning is about what the first sample would do to the job
        return None
    if request.count is None:  # such a watch has no end at which to say it
        context.warn_now(context.findings)
    samples = []
    rounds = itertools.count() if request.count is None else range(request.count)
    with sampler(areas, place) as take_samples:
        started = time.monotonic()
        for number in rounds:
            time.sleep(max(0.0, started + number * request.interval - time.monotonic()))
            latest = take_samples()
            if show:
                show(latest)
            if request.count is not None:
                samples += latest
    return WatchReport(samples=samples)
