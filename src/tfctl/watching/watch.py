"""`tfctl watch`: which areas and queues of a running job to look at, and how often."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace

from tfctl.buffers.in_graph import spec_of, survey
from tfctl.buffers.spec import AREA_KINDS, BufferSpec
from tfctl.findings import Finding, TfctlError, note, usage, warning
from tfctl.graphs.analysis.resources import Buffer, Kind, find_buffers
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.loading import load_model
from tfctl.notation import did_you_mean, flag, listing
from tfctl.process.context import Context
from tfctl.runtime.devices import resolve
from tfctl.watching.options import WatchOptions
from tfctl.watching.samples import ANY_QUEUE, Sample, Summary
from tfctl.watching.size_readers import SizeReader, open_size_readers
from tfctl.watching.states import StateTally

#: A watch with no end says after this many samples that a name may be wrong.
_SAMPLES_BEFORE_DOUBT = 3


def _areas_of(graph: GraphIndex) -> tuple[list[BufferSpec], list[Finding]]:
    areas, findings = survey(graph)
    watched = []
    for found in areas:
        name = found.buffer.name  # with no shared name, an area has that of its one op
        if found.has_conflicts:  # a look would make the area, with attributes that the job might not have given it
            message = f"area '{name}' is not watched, since the graph does not settle its attributes"
            hint = (
                f"To watch it, leave out --graph, and give {flag('--shared-name', name)} with --capacity and --tensor."
            )
            findings.append(warning("default-attrs", message, hint, name))
        else:
            watched += [replace(found.area, shared_name=name, device=device) for device in found.devices or [""]]
    return watched, findings


def _pins(queue: Buffer) -> list[str]:
    """A queue that is not pinned itself is placed with the ops that use it."""
    own = [maker.scope.nodes[maker.node].device for maker in queue.makers]
    users = [use.scope.nodes[use.node].device for use in queue.uses]
    return sorted(set(filter(None, own))) or [next(filter(None, users), "")]


def _queues_of(graph: GraphIndex) -> tuple[list[BufferSpec], list[Finding]]:
    watched, private = [], []
    for queue in find_buffers(graph):
        if queue.kind is not Kind.QUEUE:
            continue
        if (spec := spec_of(queue)).shared_name:
            watched += [replace(spec, device=device) for device in _pins(queue)]
        else:
            private.append(queue.name)
    if not private:
        return watched, []
    message = f"a queue with no shared_name cannot be seen from outside its session: {listing(private)}"
    return watched, [note("private-queue", message, "Give it a shared_name in the job.", ", ".join(private[:100]))]


@dataclass(frozen=True, kw_only=True)
class WatchReport:
    samples: list[Sample]
    summary: list[Summary]
    findings: list[Finding]


def _require_attributes(name: str, defaulted: Sequence[str], reader: SizeReader) -> None:
    """A look at an area that the job has not yet touched would fix its attributes. A queue needs none."""
    if not reader.finds_queue():
        message = f"the job has no queue '{name}', and looking at an area needs its attributes"
        hint = [
            f"Give the job's graph with --graph, or the area's own {' and '.join(defaulted)}.",
            "--capacity 0 stands for an area with no limit.",
        ]
        raise usage(message, hint, defaulted[0], "default-attrs")
    reader.leave_areas_alone()


def _of_graph(model: Model, only: str | None, context: Context) -> list[BufferSpec]:
    areas, faults = _areas_of(model.index)
    queues, unseen = _queues_of(model.index)
    watched = areas + queues
    names = [each.shared_name for each in watched]
    if only not in names:  # all are wanted, or the one that is wanted may be a private queue
        context.findings += unseen
    context.findings += faults
    if not watched:
        message = f"{model.label} has no staging area or shared queue that can be watched"
        raise usage(message, "Is it the job's own graph?", model.label, "not-found")
    if only is not None and only not in names:
        message = f"{model.label} has no area or shared queue '{only}'"
        raise usage(message, did_you_mean(only, names), only, "unknown-name")
    return [each for each in watched if only in (None, each.shared_name)]


def _ticks(request: WatchOptions) -> Iterator[int]:
    """Counts from 1, once an interval. The ticks that a slow answer has missed are not made up for."""
    due = time.monotonic()
    for number in itertools.islice(itertools.count(1), request.count):
        time.sleep(max(0.0, due - time.monotonic()))
        yield number
        due = max(due + request.interval, time.monotonic())


def _doubts(tallies: Sequence[StateTally]) -> list[Finding]:
    return [finding for tally in tallies for finding in tally.doubts()]


def _report(samples: list[Sample], tallies: Sequence[StateTally]) -> WatchReport:
    summary = [tally.summary() for tally in tallies]
    return WatchReport(samples=samples, summary=summary, findings=_doubts(tallies))


def _sample(
    readers: Sequence[SizeReader], request: WatchOptions, context: Context, show: Callable[[list[Sample]], None] | None
) -> WatchReport:
    samples: list[Sample] = []
    tallies = [StateTally(guessed=request.graph is None) for _ in readers]
    for number in _ticks(request):
        try:
            readings = [probe.read() for probe in readers]
        except TfctlError as failure:
            if samples:
                failure.report = _report(samples, tallies)
            raise
        now = time.time()
        latest = [tally.add(own, now) for tally, own in zip(tallies, readings, strict=True)]
        if show:
            show(latest)
        if request.count is not None:
            samples += latest
        elif number == _SAMPLES_BEFORE_DOUBT:
            context.warn_now(_doubts(tallies))
    return _report(samples, tallies)


def watch(
    request: WatchOptions, typed: Container[str], context: Context, show: Callable[[list[Sample]], None] | None
) -> WatchReport | None:
    """`typed` are the flags that were given, and `show` gets each round of samples as it is taken.

    There is no report if --strict forbids the first.
    """
    area, defaulted = request.area, []
    if request.graph is None:
        dtypes = tuple(tensor.dtype for tensor in request.tensors)
        candidates = [replace(area, kind=kind, dtypes=dtypes) for kind in (*AREA_KINDS, ANY_QUEUE)]
        defaulted = [name for name in ("--capacity", "--tensor") if name not in typed]
        if "--memory-limit" in typed and "--capacity" in defaulted:
            defaulted.remove("--capacity")
    else:
        model = load_model(request.graph, request.loading, context)
        candidates = _of_graph(model, area.shared_name if "--shared-name" in typed else None, context)
    with open_size_readers(
        candidates, resolve(request.device, request.target), guessed=request.graph is None
    ) as readers:
        if defaulted:
            _require_attributes(area.shared_name, defaulted, readers[0])
        if context.strict and any(finding.severity != "info" for finding in context.findings):
            return None  # a watch may have no end at which to fail
        if request.count is None:  # such a watch has no end at which to say it
            context.warn_now(context.findings)
        return _sample(readers, request, context, show)
