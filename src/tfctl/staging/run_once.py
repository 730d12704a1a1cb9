"""One run of a pipeline: choosing a driver for it, and its report."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from tfctl.files.perfetto import Trace
from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.notation import show_size
from tfctl.pipelines.chain import Stage
from tfctl.staging import advice, copies, deadlocks
from tfctl.staging.drivers.gated import Gate
from tfctl.staging.drivers.outcome import Outcome
from tfctl.staging.drivers.single_ops import OneArea, SingleOps
from tfctl.staging.drivers.streamed import Streamed
from tfctl.staging.drivers.unrolled import Unrolled
from tfctl.staging.guard import borrowed
from tfctl.staging.items.source import Item
from tfctl.staging.meter import KEYS_KEPT, Meter
from tfctl.staging.outputs.results import Deliver, Results
from tfctl.staging.report import StageReport
from tfctl.staging.setup import StageSetup
from tfctl.staging.verdict import judge

#: With fewer batches for each consumer, too much of a run is its end, when some of them have nothing left to do.
_BATCHES_TO_KEEP_BUSY = 8


def _is_doomed(setup: StageSetup) -> bool:
    """Whether it is sure to deadlock. It is still run, so that the report shows TensorFlow's real area."""
    source = setup.source
    if source.keys.has_duplicates or "string" in source.dtypes or not setup.room or setup.is_chain:
        return False
    short_items = 1 if source.batch_size else 0  # a last batch that is short may fit as well
    return setup.room + short_items < (deadlocks.room_needed(setup.workers, source) or 0)


def _can_unroll(setup: StageSetup) -> bool:
    """Whether the fast driver, whose ops really block, is sure to finish and to measure rightly."""
    source, workers = setup.source, setup.workers
    if setup.splice or setup.place.target or not source.made_from_key:
        return False
    if setup.place.is_gpu:  # its clocks would cross to the host at each op, and a GPU may have few threads to block
        return False
    if "string" in source.dtypes or source.keys.has_duplicates:
        return False
    if workers.has_delay or workers.race:
        return False
    if setup.room and setup.room < (deadlocks.room_needed(workers, source) or 0):
        return False  # the gate proves the deadlock
    if workers.consumers > 1 or workers.fill_first or workers.in_order:
        # The order of several consumers' takes is only known from their clocks there, and a wait is estimated.
        return source.keys.count > KEYS_KEPT
    return source.keys.count > 0


def _can_stream(setup: StageSetup) -> bool:
    """Whether the driver for batches, whose puts really block, is sure to finish."""
    workers = setup.workers
    if not setup.source.batch_size or setup.place.target or setup.place.is_gpu:
        return False
    if workers.producers > 1 or workers.fill_first or workers.has_delay:
        return False
    if setup.area.memory_limit and len(setup.source.dtypes) > 1 and "string" in setup.source.dtypes:
        return False  # only the gate can keep that limit
    return not (setup.splice and setup.splice.can_block)


def _threads_per_op(setup: StageSetup) -> int:
    """1 if the consumers keep every core busy, since sharing out an op would then only add work. Otherwise 0."""
    consumers, total = setup.workers.consumers, setup.source.total
    is_long = total is None or total >= _BATCHES_TO_KEEP_BUSY * consumers
    return 1 if is_long and consumers >= (os.cpu_count() or 1) else 0


def _check_item_fits(setup: StageSetup, size: int) -> None:
    largest = setup.source.largest_item
    for area in (each.spec for each in setup.areas if 0 < each.spec.memory_limit < size):
        message = f"an item takes {size:,} bytes, more than the memory limit of {area.memory_limit:,}"
        hint = f"It can never be staged. A limit of {show_size(largest)} fits every item: --memory-limit {largest}"
        raise TfctlError(Exit.FAILED, error("item-too-large", message, hint, area.shared_name))


def _fitting_items(setup: StageSetup) -> Iterator[Item]:
    for item in setup.source.items():
        _check_item_fits(setup, item.bytes)
        yield item


def _run_unrolled(setup: StageSetup, meter: Meter, trace: Trace | None) -> Outcome:
    driver = Unrolled(setup.in_tensorflow(setup.area), setup.source, setup.workers, setup.place, meter, trace)
    driver.run(setup.room)
    return Outcome(device=driver.device)


def _run_streamed(setup: StageSetup, meter: Meter, results: Results, trace: Trace | None) -> Outcome:
    source, consumers = setup.source, setup.workers.consumers
    graph = OneArea(setup, is_gated=False)
    with graph.session(results, _threads_per_op(setup)) as session:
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
    return Outcome(device=driver.device or setup.place.device)


def _run_gated(setup: StageSetup, meter: Meter, results: Results, trace: Trace | None) -> Outcome:
    place, splice, source = setup.place, setup.splice, setup.source
    graph = OneArea(setup, is_gated=True)
    with graph.session(results) as session, borrowed(session, [graph.guard]):
        ops = SingleOps(
            graph,
            session,
            has_model=splice is not None,
            shared=setup.shared and bool(place.target),
            fetches=results.wants_tensors or not place.is_gpu,
        )
        ops.warm_up()
        gate = Gate(
            ops=ops,
            area=setup.area,
            workers=setup.workers,
            room=setup.room,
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
    return Outcome(
        device=ops.device or place.device,
        dropped=gate.dropped,
        deadlock=deadlocks.explain(gate.deadlock, setup.area, setup.workers, source) if gate.deadlock else None,
        copy_seconds=graph.copy_timer.median_seconds,
    )


def _findings(setup: StageSetup, meter: Meter, results: Results, outcome: Outcome) -> list[Finding]:
    findings = list(setup.source.findings)
    if setup.splice:
        findings += setup.splice.findings
    if results.scorer:
        findings += results.scorer.findings
    for area in setup.areas:
        findings += advice.memory_limit_miscount(area.spec, setup.source)
    if setup.ordering is not None and not outcome.deadlock:
        ordering = setup.areas[setup.ordering].spec
        findings += advice.producer_race(ordering, setup.workers, setup.room_in(ordering))
    findings += advice.duplicate_keys(setup.source.keys.listed or (), outcome.dropped)
    findings += advice.unbounded_growth(setup.area, setup.workers, setup.source, meter)
    findings += copies.stays_on_host(setup.areas[-1].place, setup.source.dtypes)
    return findings


def _report(setup: StageSetup, meter: Meter, results: Results, outcome: Outcome) -> StageReport:
    blocked, starved = meter.shares(setup.workers)
    bottleneck, verdict = outcome.verdict or judge(meter, setup.workers)
    meter.fill.name, meter.fill.kind = setup.area.shared_name, setup.area.kind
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
        buffers=[link for link in outcome.chain if not isinstance(link, Stage)] or [meter.fill],
        stages=[link for link in outcome.chain if isinstance(link, Stage)],
        chain=outcome.chain,
    )
    if (explanation := outcome.deadlock) is None:
        return report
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
    if _is_doomed(setup):  # the delays would only put the answer off
        setup = replace(setup, workers=replace(setup.workers, produce_seconds=0.0, consume_seconds=0.0))
    results = Results(source, setup.splice, setup.new_scorer() if setup.new_scorer else None, save)
    try:
        if setup.is_chain or (source.stages and not (setup.place.target or setup.workers.fill_first)):
            from tfctl.staging.drivers.chained import run_chain

            outcome = run_chain(setup, results.noted(_fitting_items(setup)), meter, results, trace)
        elif _can_unroll(setup) and save is None:
            outcome = _run_unrolled(setup, meter, trace)
        elif _can_stream(setup):
            outcome = _run_streamed(setup, meter, results, trace)
        else:
            outcome = _run_gated(setup, meter, results, trace)
    except TfctlError as failure:
        threads = setup.workers.producers + setup.workers.consumers
        if failure.status == Exit.FAILED and (misfit := results.misfit(threads)):
            raise misfit from None
        raise
    return _report(setup, meter, results, outcome)
