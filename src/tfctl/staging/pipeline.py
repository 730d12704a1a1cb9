"""`tfctl stage`: producers and consumers on one area, once or over a sweep of capacities."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfctl.files.npy import Array
from tfctl.files.outputs import FileOutput
from tfctl.files.perfetto import Trace, tracing
from tfctl.findings import Exit, Finding, TfctlError, error, note, usage, warning
from tfctl.notation import count, listing, show_size
from tfctl.runtime import protos
from tfctl.runtime.devices import Place
from tfctl.staging import deadlocks
from tfctl.staging.area import Area
from tfctl.staging.collector import Collector
from tfctl.staging.drivers.gated import Gate
from tfctl.staging.drivers.single_ops import PipelineGraph, SingleOps
from tfctl.staging.drivers.unrolled import Unrolled
from tfctl.staging.guard import borrowed
from tfctl.staging.meter import KEYS_KEPT, Meter
from tfctl.staging.report import StageReport, SweepRow, Workers
from tfctl.staging.supply import Batches, Generated, Supply

if TYPE_CHECKING:
    from tfctl.staging.splice import Splice

_WITHIN_BEST = 0.95


@dataclass(frozen=True)
class Pipeline:
    area: Area
    supply: Supply
    workers: Workers
    place: Place
    splice: Splice | None = None
    #: On a server, whether the area is one that other clients can see.
    shared: bool = False

    @property
    def room(self) -> int:
        by_memory = self.area.memory_limit // self.supply.largest_item if self.supply.largest_item else 0
        return min(filter(None, (self.area.capacity, by_memory)), default=0)

    @property
    def area_in_tensorflow(self) -> Area:
        """TensorFlow miscounts an item of several tensors, so it gets the capacity that the limit comes to."""
        if len(self.supply.dtypes) == 1 or not self.area.memory_limit:
            return self.area
        varies = "string" in self.supply.dtypes  # then only the gate can keep the limit
        return replace(self.area, memory_limit=0, capacity=self.area.capacity if varies else self.room)

    def graph(self, to_save: bool = False) -> PipelineGraph:
        # With a model the get runs outside the gate's lock, so it must name its key.
        by_key = self.workers.in_order or (self.splice is not None and not to_save)
        return PipelineGraph(self.area_in_tensorflow, self.supply, self.place, by_key, self.splice, to_save)

    def graph_def(self) -> protos.GraphDef:
        return self.graph(to_save=True).graph_def()

    def is_doomed(self) -> bool:
        """Whether it is sure to deadlock. It is still run, so that the report shows TensorFlow's real area."""
        supply = self.supply
        if supply.keys.has_duplicates or "string" in supply.dtypes or not self.room:
            return False
        return self.room + isinstance(supply, Batches) < (deadlocks.room_needed(self.workers, supply) or 0)

    def can_unroll(self) -> bool:
        supply, workers = self.supply, self.workers
        if (
            not isinstance(supply, Generated)
            or self.splice
            or self.place.target
            or "string" in supply.dtypes
            or supply.keys.has_duplicates
        ):
            return False
        if (
            workers.in_order
            or workers.produce_seconds
            or workers.consume_seconds
            or (workers.fill_first and 0 < self.room < supply.keys.count)
        ):
            return False
        # The order of several consumers' takes is only known from their clocks there, so a short run is gated.
        return supply.keys.count > (KEYS_KEPT if workers.consumers > 1 or workers.fill_first else 0)


def _advice(pipeline: Pipeline) -> Iterator[Finding]:
    area, supply, workers = pipeline.area, pipeline.supply, pipeline.workers
    yield from supply.findings
    yield from pipeline.splice.findings if pipeline.splice else ()
    if area.memory_limit and (len(supply.dtypes) > 1 or supply.keys.has_duplicates):
        reason = (
            "charges a put for its last tensor only, but refunds all"
            if len(supply.dtypes) > 1
            else "never refunds a duplicate key's bytes"
        )
        message = f"tfctl keeps the memory limit, but your own graph would not: TensorFlow {reason}"
        hint = (
            "A put can then block on an empty area. Bound it by capacity, or stage one tensor an item under unique "
            "keys."
        )
        yield warning("memory-limit-miscount", message, hint, area.shared_name)
    if workers.in_order and workers.producers > 1 and pipeline.room and not workers.fill_first:
        message = "these producers put in turn; in your own graph a late one can let the others fill the area"
        yield note(
            "producer-race", message, "The consumer would then wait for ever, whatever the capacity.", area.shared_name
        )


def _duplicates(listed: Sequence[int], dropped: Counter[int]) -> Finding:
    if dropped:
        message = (
            f"{count(dropped.total(), 'put was', 'puts were')} dropped, because the area already held "
            f"{deadlocks.show_keys(dropped)}"
        )
    else:
        repeated = [key for key, times in Counter(listed).items() if times > 1]
        message = (
            f"there is more than one put of {deadlocks.show_keys(repeated)}; none was dropped, only because the first "
            "had been taken"
        )
    return warning(
        "duplicate-key",
        message,
        "TensorFlow keeps the first value and reports no error. Use unique keys.",
        listing(dropped),
    )


def _run_gated(
    pipeline: Pipeline, meter: Meter, deliver: Callable[[int, list[Array]], None] | None, trace: Trace | None
) -> tuple[Gate, str]:
    place, splice, supply = pipeline.place, pipeline.splice, pipeline.supply
    graph = pipeline.graph()
    with graph.session(private=not pipeline.shared) as session, borrowed(session, [graph.guard]):
        ops = SingleOps(graph, session, splice is not None, pipeline.shared and bool(place.target))
        ops.warm_up(len(supply.dtypes))
        items = supply.items()
        gate = Gate(ops, pipeline.area, pipeline.workers, items, supply.keys.ascending(), meter, deliver, trace)
        meter.start(pipeline.room, supply.total)
        gate.run()
        meter.stop()
    return gate, ops.device or place.device


def _run(
    pipeline: Pipeline,
    meter: Meter,
    deliver: Callable[[int, list[Array]], None] | None = None,
    trace: Trace | None = None,
) -> StageReport:
    """One run. A deadlock is in the report, not raised."""
    area, supply, workers = pipeline.area, pipeline.supply, pipeline.workers
    if 0 < area.memory_limit < supply.largest_item and supply.total != 0:
        message = f"an item takes {supply.largest_item:,} bytes, more than the memory limit of {area.memory_limit:,}"
        hint = (
            f"It can never be staged. Raise --memory-limit to {show_size(supply.largest_item)} or more "
            f"({supply.largest_item})."
        )
        raise TfctlError(Exit.FAILED, error("item-too-large", message, hint, area.shared_name))
    if pipeline.is_doomed():  # the delays would only put the answer off
        pipeline = replace(pipeline, workers=replace(workers, produce_seconds=0.0, consume_seconds=0.0))
    gate = None
    if pipeline.can_unroll() and not deliver and isinstance(supply, Generated):
        driver = Unrolled(pipeline.area_in_tensorflow, supply, workers, pipeline.place, meter, trace)
        driver.run(pipeline.room)
        device = driver.device
    else:
        gate, device = _run_gated(pipeline, meter, deliver, trace)
    seconds = meter.seconds
    findings, capacity, limit = list(_advice(pipeline)), None, None
    bottleneck, verdict = meter.verdict(workers)
    if gate and supply.keys.has_duplicates:
        findings.append(_duplicates(supply.keys.listed or (), gate.dropped))
    if gate and gate.deadlock:
        finding, capacity, limit = deadlocks.explain(gate.deadlock, area, workers, supply)
        findings, bottleneck, verdict = [finding, *findings], "none", "deadlock"
    return StageReport(
        device,
        area,
        meter.staged,
        meter.unstaged,
        meter.dropped,
        meter.keys,
        meter.in_order,
        meter.peak_size,
        meter.peak_bytes,
        seconds,
        meter.unstaged / seconds if seconds else 0.0,
        *meter.shares(workers),
        bottleneck,
        verdict,
        findings,
        pipeline.room,
        sorted(meter.occupancy),
        capacity,
        limit,
    )


def run_pipeline(
    pipeline: Pipeline, meter: Meter, output: FileOutput | None = None, trace: FileOutput | None = None
) -> StageReport:
    supply, splice = pipeline.supply, pipeline.splice
    with ExitStack() as stack:
        collector, deliver = None, None
        if output:
            spool = stack.enter_context(tempfile.TemporaryFile())
            collector = keep = Collector(
                output, splice.labels if splice else supply.names, isinstance(supply, Batches), spool
            )

            def deliver(key: int, arrays: list[Array]) -> None:
                keep.add(key, arrays if splice else supply.decode(arrays))

        with tracing(trace) as events:
            report = _run(pipeline, meter, deliver, events)
        if report.verdict == "deadlock":
            raise TfctlError(Exit.STUCK, *report.findings, report=report)
        if collector:
            collector.save()
    return report


def sweep(pipeline: Pipeline, capacities: Sequence[int], meter: Meter) -> StageReport:
    """The report is that of the recommended capacity's run, with the table added."""
    if isinstance(pipeline.supply, Batches) and not pipeline.supply.repeatable:
        raise usage(
            "a sweep reads the records once for each capacity, which a pipe does not allow",
            "Save them to a file first.",
            "--sweep-capacity",
        )
    reports = [
        _run(replace(pipeline, area=replace(pipeline.area, capacity=capacity)), meter) for capacity in capacities
    ]
    rows = [
        SweepRow(
            r.area.capacity,
            stuck,
            None if stuck else r.items_per_second,
            r.peak_size,
            r.peak_bytes,
            r.producer_blocked,
            r.consumer_starved,
        )
        for r in reports
        for stuck in [r.verdict == "deadlock"]
    ]
    sound = [report for report in reports if report.verdict != "deadlock"]
    if not sound:
        largest = max(reports, key=lambda report: report.area.capacity)
        return replace(
            largest, sweep=rows, findings=[f.at("warning") if f.code == "deadlock" else f for f in largest.findings]
        )
    best = max(report.items_per_second for report in sound)
    chosen = min(
        (r for r in sound if r.items_per_second >= _WITHIN_BEST * best), key=lambda r: r.area.capacity or float("inf")
    )
    return replace(chosen, sweep=rows, recommended_capacity=chosen.area.capacity)
