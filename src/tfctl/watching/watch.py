"""`tfctl watch`: which areas and queues of a running job to look at, and how often."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tfctl.buffers.area_faults import survey
from tfctl.buffers.area_ops import Area
from tfctl.findings import Finding, TfctlError, note, usage, warning
from tfctl.graphs.analysis.resources import Buffer, Kind, find_buffers
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.loading import LoadOptions, load_model
from tfctl.notation import did_you_mean, flag, listing
from tfctl.process.context import Context
from tfctl.runtime.devices import resolve
from tfctl.watching.history import History
from tfctl.watching.probes import SizeReader, open_probes
from tfctl.watching.samples import ANY_QUEUE, AREA_KINDS, Sample, Summary, Watched

#: A watch with no end says after this many samples that a name may be wrong.
_SAMPLES_BEFORE_DOUBT = 3


def areas_of(graph: GraphIndex) -> tuple[list[Watched], list[Finding]]:
    areas, findings = survey(graph)
    watched = []
    for found in areas:
        ops = [*found.filled_by, *found.drained_by, *found.other_ops]
        name = found.shared_name or ops[0]  # with no shared name, an area has that of its one op
        if found.has_conflicts:  # a look would make the area, with attributes that the job might not have given it
            message = f"area '{name}' is not watched, since the graph does not settle its attributes"
            hint = (
                f"To watch it, leave out --graph, and give {flag('--shared-name', name)} with --capacity and --tensor."
            )
            findings.append(warning("default-attrs", message, hint, name))
            continue
        area = Area(
            capacity=found.capacity, memory_limit=found.memory_limit, container=found.container, shared_name=name
        )
        for device in found.devices or [""]:
            watched.append(Watched(area=area, dtypes=found.dtypes, kind=found.kind, device=device))
    return watched, findings


def _pins(queue: Buffer) -> list[str]:
    """A queue that is not pinned itself is placed with the ops that use it."""
    own = [maker.scope.nodes[maker.node].device for maker in queue.makers]
    users = [use.scope.nodes[use.node].device for use in queue.uses]
    return sorted(set(filter(None, own))) or [next(filter(None, users), "")]


def queues_of(graph: GraphIndex) -> tuple[list[Watched], list[Finding]]:
    watched, private = [], []
    for queue in find_buffers(graph):
        if queue.kind is not Kind.QUEUE:
            continue
        node = queue.makers[0].scope.nodes[queue.makers[0].node]
        if not text_attribute(node, "shared_name"):
            private.append(queue.name)
            continue
        capacity = max(0, attribute(node, "capacity").i)  # an unbounded queue says -1
        area = Area(capacity=capacity, container=text_attribute(node, "container"), shared_name=queue.name)
        held_back = attribute(node, "min_after_dequeue").i
        for device in _pins(queue):
            watched.append(Watched(area=area, kind=queue.type_name, device=device, min_after_dequeue=held_back))
    if not private:
        return watched, []
    message = f"a queue with no shared_name cannot be seen from outside its session: {listing(private)}"
    return watched, [note("private-queue", message, "Give it a shared_name in the job.", ", ".join(private[:100]))]


@dataclass(frozen=True, kw_only=True)
class DescribedArea:
    area: Area
    dtypes: Sequence[str]
    #: The flags that were left out. Without them, only a queue is looked for.
    defaulted: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class AreasOfGraph:
    path: str
    loading: LoadOptions
    #: The one area or queue to watch. None for all.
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
    summary: list[Summary]
    findings: list[Finding]


def _every_kind(described: DescribedArea) -> list[Watched]:
    kinds = (*AREA_KINDS, ANY_QUEUE)
    return [Watched(area=described.area, dtypes=described.dtypes, kind=kind, guessed=True) for kind in kinds]


def _require_attributes(described: DescribedArea, probe: SizeReader) -> None:
    """A look at an area that the job has not yet touched would fix its attributes. A queue needs none."""
    if not described.defaulted:
        return
    if not probe.finds_queue():
        message = f"the job has no queue '{described.area.shared_name}', and looking at an area needs its attributes"
        hint = [
            f"Give the job's graph with --graph, or the area's own {' and '.join(described.defaulted)}.",
            "--capacity 0 stands for an area with no limit.",
        ]
        raise usage(message, hint, described.defaulted[0], "default-attrs")
    probe.leave_areas_alone()


def _of_graph(wanted: AreasOfGraph, context: Context) -> list[Watched]:
    model = load_model(wanted.path, wanted.loading, context)
    areas, faults = areas_of(model.index)
    queues, unseen = queues_of(model.index)
    watched, only = areas + queues, wanted.shared_name
    names = [each.area.shared_name for each in watched]
    if only not in names:  # all are wanted, or the one that is wanted may be a private queue
        context.findings += unseen
    context.findings += faults
    if not watched:
        message = f"{model.path} has no staging area or shared queue that can be watched"
        raise usage(message, "Is it the job's own graph?", model.path, "not-found")
    if only is not None and only not in names:
        message = f"{model.path} has no area or shared queue '{only}'"
        raise usage(message, did_you_mean(only, names), only, "unknown-name")
    return [each for each in watched if only in (None, each.area.shared_name)]


def _ticks(request: WatchRequest) -> Iterator[int]:
    """Counts from 1, once an interval. The ticks that a slow answer has missed are not made up for."""
    due = time.monotonic()
    for number in itertools.islice(itertools.count(1), request.count):
        time.sleep(max(0.0, due - time.monotonic()))
        yield number
        due = max(due + request.interval, time.monotonic())


def _doubts(histories: Sequence[History]) -> list[Finding]:
    return [finding for history in histories for finding in history.doubts()]


def _report(samples: list[Sample], histories: Sequence[History]) -> WatchReport:
    summary = [history.summary() for history in histories]
    return WatchReport(samples=samples, summary=summary, findings=_doubts(histories))


def _sample(
    probes: Sequence[SizeReader], request: WatchRequest, context: Context, show: Callable[[list[Sample]], None] | None
) -> WatchReport:
    samples: list[Sample] = []
    histories = [History() for _ in probes]
    for number in _ticks(request):
        try:
            readings = [probe.read() for probe in probes]
        except TfctlError as failure:
            if samples:
                failure.report = _report(samples, histories)
            raise
        now = time.time()
        latest = [history.add(own, now) for history, own in zip(histories, readings, strict=True)]
        if show:
            show(latest)
        if request.count is not None:
            samples += latest
        elif number == _SAMPLES_BEFORE_DOUBT:
            context.warn_now(_doubts(histories))
    return _report(samples, histories)


def watch(
    request: WatchRequest, context: Context, show: Callable[[list[Sample]], None] | None = None
) -> WatchReport | None:
    """`show` gets each round of samples as it is taken. There is no report if --strict forbids the first."""
    wanted = request.areas
    candidates = _of_graph(wanted, context) if isinstance(wanted, AreasOfGraph) else _every_kind(wanted)
    with open_probes(candidates, resolve(request.device, request.target)) as probes:
        if isinstance(wanted, DescribedArea):
            _require_attributes(wanted, probes[0])
        if context.strict and any(finding.severity != "info" for finding in context.findings):
            return None  # a watch may have no end at which to fail
        if request.count is None:  # such a watch has no end at which to say it
            context.warn_now(context.findings)
        return _sample(probes, request, context, show)
