"""Producers and consumers on one area: choosing a driver for them, and one run."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfctl.buffers.spec import BufferSpec
from tfctl.files.perfetto import Trace
from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.notation import show_size
from tfctl.runtime import protos
from tfctl.runtime.devices import Place
from tfctl.staging import advice, copies, deadlocks
from tfctl.staging.drivers.gated import Deadlock, Gate
from tfctl.staging.drivers.single_ops import PipelineGraph, SingleOps
from tfctl.staging.drivers.streamed import Streamed
from tfctl.staging.drivers.unrolled import Unrolled
from tfctl.staging.guard import borrowed
from tfctl.staging.items.source import Item, ItemSource
from tfctl.staging.meter import KEYS_KEPT, Meter
from tfctl.staging.options import Workers
from tfctl.staging.outputs.results import Deliver, Results
from tfctl.staging.report import StageReport
from tfctl.staging.verdict import judge

if TYPE_CHECKING:
    from tfctl.staging.outputs.scoring import Scorer
    from tfctl.staging.splice import Splice

#: With fewer batches for each consumer, too much of a run is its end, when some of them have nothing left to do.
_BATCHES_TO_KEEP_BUSY = 8


@dataclass(frozen=True, kw_only=True)
class StageSetup:
    area: BufferSpec
    source: ItemSource
    workers: Workers
    place: Place
    splice: Splice | None = None
    #: Makes a scorer for each run, if the accuracy is wanted.
    new_scorer: Callable[[], Scorer] | None = None
    #: On a server, whether the area is one that other clients can see.
    shared: bool = False

    @property
    def room(self) -> int:
        """The most items that fit, by either limit; 0 if unbounded."""
        limit, largest = self.area.memory_limit, self.source.largest_item
        by_memory = max(1, limit // largest) if limit and largest else 0
        return min((items for items in (self.area.capacity, by_memory) if items), default=0)

    @property
    def area_in_tensorflow(self) -> BufferSpec:
        """TensorFlow miscounts an item of several tensors, so it gets the capacity that the limit comes to."""
        if len(self.source.dtypes) == 1 or not self.area.memory_limit:
            return self.area
        varies = "string" in self.source.dtypes  # then only the gate can keep the limit
        return replace(self.area, memory_limit=0, capacity=self.area.capacity if varies else self.room)

    def graph(self, to_save: bool = False) -> PipelineGraph:
        # With a model the get runs outside the gate's lock, so it must name its key.
        by_key = self.workers.in_order or (self.splice is not None and not to_save)
        return PipelineGraph(
            self.area_in_tensorflow, self.source, self.place, self.splice, by_key=by_key, to_save=to_save
        )

    def graph_def(self) -> protos.GraphDef:
        return self.graph(to_save=True).graph_def()

    def is_doomed(self) -> bool:
        """Whether it is sure to deadlock. It is still run, so that the report shows TensorFlow's real area."""
        source = self.source
        if source.keys.has_duplicates or "string" in source.dtypes or not self.room:
            return False
        short_items = 1 if source.batch_size else 0  # a last batch that is short may fit as well
        return self.room + short_items < (deadlocks.room_needed(self.workers, source) or 0)

    def can_unroll(self) -> bool:
        """Whether the fast driver, whose ops really block, is sure to finish and to measure rightly."""
        source, workers = self.source, self.workers
        if self.splice or self.place.target or not source.made_from_key:
            return False
        if self.place.is_gpu:  # its clocks would cross to the host at each op, and a GPU may have few threads to block
            return False
        if "string" in source.dtypes or source.keys.has_duplicates:
            return False
        if workers.has_delay:
            return False
        if self.room and self.room < (deadlocks.room_needed(workers, source) or 0):
            return False  # the gate proves the deadlock
        if workers.consumers > 1 or workers.fill_first or workers.in_order:
            # The order of several consumers' takes is only known from their clocks there, and a wait is estimated.
            return source.keys.count > KEYS_KEPT
        return source.keys.count > 0

    def can_stream(self) -> bool:
        """Whether the driver for batches, whose puts really block, is sure to finish."""
        workers = self.workers
        if not self.source.batch_size or self.place.target or self.place.is_gpu:
            return False
        if workers.producers > 1 or workers.fill_first or workers.has_delay:
            return False
        if self.area.memory_limit and len(self.source.dtypes) > 1 and "string" in self.source.dtypes:
            return False  # only the gate can keep that limit
        return not (self.splice and self.splice.can_block)

    @property
    def threads_per_op(self) -> int:
        """1 if the consumers keep every core busy, since sharing out an op would then only add work. Otherwise 0."""
        consumers, total = self.workers.consumers, self.source.total
        is_long = total is None or total >= _BATCHES_TO_KEEP_BUSY * consumers
        return 1 if is_long and consumers >= (os.cpu_count() or 1) else 0


@dataclass(frozen=True, kw_only=True)
class _Outcome:
    """What a driver learned, beside the meter's totals."""

    device: str
    dropped: Counter[int] = field(default_factory=Counter)
    deadlock: Deadlock | None = None
    copy_seconds: float | None = None


def _check_item_fits(setup: StageSetup, size: int) -> None:
    area, largest = setup.area, setup.source.largest_item
    if 0 < area.memory_limit < size:
        message = f"an item takes {size:,} bytes, more than the memory limit of {area.memory_limit:,}"
        hint = f"It can never be staged. A limit of {show_size(largest)} fits every item: --memory-limit {largest}"
        raise TfctlError(Exit.FAILED, error("item-too-large", message, hint, area.shared_name))


def _fitting_items(setup: StageSetup) -> Iterator[Item]:
    for item in setup.source.items():
        _check_item_fits(setup, item.bytes)
        yield item


def _run_unrolled(setup: StageSetup, meter: Meter, trace: Trace | None) -> _Outcome:
    driver = Unrolled(setup.area_in_tensorflow, setup.source, setup.workers, setup.place, meter, trace)
    driver.run(setup.room)
    return _Outcome(device=driver.device)


def _run_streamed(setup: StageSetup, meter: Meter, results: Results, trace: Trace | None) -> _Outcome:
    source, consumers = setup.source, setup.workers.consumers
    graph = PipelineGraph(setup.area_in_tensorflow, source, setup.place, setup.splice, by_key=True, timed=True)
    with graph.session(private=True, consumers=consumers, threads_per_op=setup.threads_per_op) as session:
        results.expect(graph.fetch_dtypes, graph.check_shapes)
        driver = Streamed(
            graph=graph,
            session=session,
            consumers=consumers,
            items=results.noted(_fitting_items(setup)),
            meter=meter,
            deliver=results.add,
            trace=trace,
        )
        meter.start(setup.room, source.total)
        graph.watch(driver.run, may_go_on=lambda waiting: False)
        meter.stop()
    return _Outcome(device=driver.device or setup.place.device)


def _run_gated(setup: StageSetup, meter: Meter, results: Results, trace: Trace | None) -> _Outcome:
    place, splice, source = setup.place, setup.splice, setup.source
    graph = setup.graph()
    with (
        graph.session(private=not setup.shared, consumers=setup.workers.consumers) as session,
        borrowed(session, [graph.guard]),
    ):
        ops = SingleOps(
            graph,
            session,
            has_model=splice is not None,
            shared=setup.shared and bool(place.target),
            fetches=results.wants_tensors or not place.is_gpu,
        )
        ops.warm_up()
        results.expect(graph.fetch_dtypes, graph.check_shapes)
        gate = Gate(
            ops=ops,
            area=setup.area,
            workers=setup.workers,
            items=results.noted(_fitting_items(setup)),
            ascending=source.keys.ascending(),
            meter=meter,
            deliver=results.add,
            trace=trace,
        )
        meter.start(setup.room, source.total)
        # Inside a model, one consumer's run may free another's, once it has an item.
        graph.watch(
            gate.run, may_go_on=lambda waiting: waiting < setup.workers.consumers and meter.unstaged != source.total
        )
        meter.stop()
    return _Outcome(
        device=ops.device or place.device,
        dropped=gate.dropped,
        deadlock=gate.deadlock,
        copy_seconds=graph.copy_timer.median_seconds,
    )


def _findings(setup: StageSetup, meter: Meter, results: Results, outcome: _Outcome) -> list[Finding]:
    findings = list(setup.source.findings)
    if setup.splice:
        findings += setup.splice.findings
    if results.scorer:
        findings += results.scorer.findings
    findings += advice.memory_limit_miscount(setup.area, setup.source)
    findings += advice.producer_race(setup.area, setup.workers, setup.room)
    findings += advice.duplicate_keys(setup.source.keys.listed or (), outcome.dropped)
    findings += advice.unbounded_growth(setup.area, setup.workers, setup.source, meter)
    findings += copies.stays_on_host(setup.place, setup.source.dtypes)
    return findings


def _report(setup: StageSetup, meter: Meter, results: Results, outcome: _Outcome) -> StageReport:
    blocked, starved = meter.shares(setup.workers)
    bottleneck, verdict = judge(meter, setup.workers)
    has_records = setup.source.batch_size > 0
    report = StageReport(
        device=outcome.device,
        area=setup.area,
        staged=meter.staged,
        unstaged=meter.unstaged,
        dropped=meter.dropped,
        keys=meter.keys,
        in_order=meter.in_order,
        peak_size=meter.peak_size,
        peak_bytes=meter.peak_bytes,
        seconds=meter.seconds,
        items_per_second=meter.rate(meter.unstaged),
        records=results.records if has_records else None,
        records_per_second=meter.rate(results.records) if has_records else None,
        outputs=None if outcome.deadlock else results.outputs(),
        accuracy=results.scorer.report() if results.scorer and not outcome.deadlock else None,
        copy_seconds=outcome.copy_seconds,
        producer_blocked=blocked,
        consumer_starved=starved,
        key_order_wait=meter.key_wait_share(setup.workers),
        bottleneck=bottleneck,
        verdict=verdict,
        findings=_findings(setup, meter, results, outcome),
        room=setup.room,
        occupancy=sorted(meter.fill.levels),
    )
    if outcome.deadlock is None:
        return report
    explanation = deadlocks.explain(outcome.deadlock, setup.area, setup.workers, setup.source)
    return replace(
        report,
        bottleneck="none",
        verdict="deadlock",
        findings=[explanation.finding, *report.findings],
        needed_capacity=explanation.needed_capacity,
        needed_memory_limit=explanation.needed_memory_limit,
    )


def run_once(setup: StageSetup, meter: Meter, save: Deliver | None = None, trace: Trace | None = None) -> StageReport:
    """A deadlock is in the report, not raised."""
    source = setup.source
    if source.largest_is_exact and source.total != 0:
        _check_item_fits(setup, source.largest_item)
    if setup.is_doomed():  # the delays would only put the answer off
        setup = replace(setup, workers=replace(setup.workers, produce_seconds=0.0, consume_seconds=0.0))
    results = Results(source, setup.splice, setup.new_scorer() if setup.new_scorer else None, save)
    try:
        if setup.can_unroll() and save is None:
            outcome = _run_unrolled(setup, meter, trace)
        elif setup.can_stream():
            outcome = _run_streamed(setup, meter, results, trace)
        else:
            outcome = _run_gated(setup, meter, results, trace)
    except TfctlError as failure:
        threads = setup.workers.producers + setup.workers.consumers
        if failure.status == Exit.FAILED and (misfit := results.misfit(threads)):
            raise misfit from None
        raise
    return _report(setup, meter, results, outcome)
