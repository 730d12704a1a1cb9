"""Running a chain of areas, or steps, on the engine of `pipeline`: its feeders, its timers and its watchdog.

Every op really blocks. A take is only sent for an item that a producer has begun, so none is left waiting at the end.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tfctl.buffers.history import FillHistory
from tfctl.buffers.observing.explanation import DeadlockError
from tfctl.execution import failures
from tfctl.execution.plan import Plan
from tfctl.execution.runner import Runner
from tfctl.files.npy import Array
from tfctl.files.perfetto import Trace
from tfctl.findings import TfctlError
from tfctl.graphs.analysis.resources import find_buffers
from tfctl.notation import MIB
from tfctl.pipelines.feeders import Feeder, Feeders, Run
from tfctl.pipelines.timing import PutWork, Timer
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import CONTROL, Ref
from tfctl.staging import deadlocks
from tfctl.staging.copies import CopyTimer
from tfctl.staging.drivers.chain_report import Measured, describe_chain, judge_chain
from tfctl.staging.drivers.gated import delays
from tfctl.staging.drivers.joining import joined_plan
from tfctl.staging.drivers.outcome import Outcome
from tfctl.staging.drivers.supply import Supply
from tfctl.staging.drivers.threads import run_all
from tfctl.staging.graph import PipelineGraph
from tfctl.staging.items.source import Item
from tfctl.staging.meter import Meter
from tfctl.staging.outputs.results import Results
from tfctl.staging.setup import StageSetup

_SMALL_ITEM_BYTES = 2 * MIB


class _Chain:
    def __init__(
        self, setup: StageSetup, items: Iterator[Item], meter: Meter, results: Results, trace: Trace | None
    ) -> None:
        self._setup, self._meter, self._results, self._trace = setup, meter, results, trace
        self._graph = graph = PipelineGraph(setup, timed=True)
        self.plan: Plan = joined_plan(graph, setup.splice)
        self._items, self._supply, workers = items, Supply(setup), setup.workers
        self._produce_delays = delays(workers.produce_seconds, workers.jitter, workers.seed, "produce")
        self._consume_delays = delays(workers.consume_seconds, workers.jitter, workers.seed, "consume")
        #: Guards the meter, the results, the delays and all that follows.
        self._lock = threading.Lock()
        #: The threads that are reading, pausing or saving, and so will come back to the areas by themselves.
        self._away: set[int] = set()
        self._asked: deque[int] = deque()
        self._arrived: set[int] = set()
        self._is_stopped = False
        self._measured = Measured(
            [FillHistory(a.spec.shared_name, a.spec.kind, setup.room_in(a.spec)) for a in setup.areas]
        )
        to_gpu = setup.areas.index(setup.first_on_gpu or setup.areas[0])
        self._to_gpu = graph.areas[to_gpu].put
        self._copies = CopyTimer(setup.areas[to_gpu].place, setup.source.dtypes, self._to_gpu)

    @contextmanager
    def _elsewhere(self) -> Iterator[None]:
        self._away.add(threading.get_ident())
        try:
            yield
        finally:
            self._away.remove(threading.get_ident())

    def _pause(self, times: Iterator[float]) -> float:
        with self._lock:
            delay = next(times)
        if delay:
            time.sleep(delay)
        return delay

    def _note(self, area: int, timing: Array) -> float:
        """After a put or a take. Returns how long it took."""
        began, ended, size = timing.tolist()
        with self._lock:
            now, fill = self._meter.now(), self._measured.fills[area]
            fill.add(now, fill.size)  # the old size held until now
            fill.size, fill.peak_size = int(size), max(int(size), fill.peak_size)
            if self._trace and not self._is_stopped:
                self._trace.counter(fill.name, now, fill.size)
        return float(ended - began)

    def _note_put(self, area: int, timing: Array) -> None:
        seconds, size, meter = self._note(area, timing), int(timing[2]), self._meter
        with self._lock:
            if area == 0:
                meter.blocked_seconds += seconds
            if area == len(self._graph.areas) - 1:
                meter.put(meter.now(), size, size * self._setup.source.largest_item)

    def _note_run(self, lane: str, name: str, start: float, end: float) -> None:
        if self._trace:
            with self._lock:
                if not self._is_stopped:
                    origin = time.perf_counter() - self._meter.now()
                    self._trace.span(lane, name, start - origin, end - origin, {})

    def _produce(self, reserve: Run | None, run: Run) -> None:
        while True:
            if reserve:
                started = time.perf_counter()
                reserve()
                with self._lock:
                    self._meter.blocked_seconds += time.perf_counter() - started
            with self._elsewhere():
                if (item := self._supply.next_item()) is None:
                    return
                paused = self._pause(self._produce_delays)
            with self._lock:
                self._measured.produce_seconds += paused
            self._note_put(0, run(*item)[0].array())

    def _move(self, area: int, run: Run) -> None:
        """From the area before into this one."""
        while (key := self._supply.next_key(area - 1)) is not None:
            taken, put = run(key) if self._graph.areas[area - 1].take.wanted else run()
            waited = self._note(area - 1, taken.array())
            if area - 1 == self._setup.ordering and taken.array()[2]:  # others were there, and every consumer waited
                self._meter.key_wait_seconds += waited * self._setup.workers.consumers
            self._note_put(area, put.array())

    def _count_taken(self, key: int) -> None:
        """Consumers that wait for keys in turn take them in that order, whichever of them comes back first."""
        if not self._graph.areas[-1].take.wanted:
            self._meter.took([key])
            return
        self._arrived.add(key)
        while self._asked and self._asked[0] in self._arrived:
            self._arrived.remove(self._asked[0])
            self._meter.took([self._asked.popleft()])

    def _consume(self, timer: Timer, lane: str) -> None:
        last, measured, by_key = len(self._graph.areas) - 1, self._measured, bool(self._graph.areas[-1].take.wanted)
        while not self._is_stopped:
            asked = time.perf_counter()
            if (wanted := self._supply.next_key(last, self._asked if by_key else None)) is None:
                return
            started = time.perf_counter()
            timing, *arrays = (tensor.array() for tensor in (timer.run(wanted) if by_key else timer.run()))
            key = wanted if by_key else int(arrays.pop(0))
            self._note_run(lane, "take", started, time.perf_counter())
            waited = self._note(last, timing)
            with self._elsewhere():
                with self._lock:
                    self._count_taken(key)
                    self._results.add(key, arrays)
                self._pause(self._consume_delays)
            with self._lock:
                self._meter.starved_seconds += started - asked + waited
                self._meter.key_wait_seconds += waited if by_key and timing[2] else 0.0  # others were there
                measured.consume_seconds += time.perf_counter() - started - waited

    def _timer(self, runner: Runner, wanted: Sequence[Ref], fed: Sequence[str], parts: dict[str, set[str]]) -> Timer:
        step = runner.step(wanted, list(map(Ref.parse, filter(None, fed))))
        if any(fed):
            step.call.compile()
        return Timer(step, self.plan.model, {name: PutWork(nodes) for name, nodes in parts.items()})

    def _work_before(self, put: str) -> dict[str, set[str]]:
        return {put: self.plan.model.index.needed_by([Ref(put, CONTROL)], self.plan.feeds)}

    def _feeders(self, runner: Runner) -> Iterator[Feeder]:
        graph, buffers = self._graph, find_buffers(self.plan.editor.graph)
        reserve = runner.step([Ref(graph.reserve, CONTROL)], {}).call.tensors if graph.reserve else None
        for number, area in enumerate(graph.areas):
            wanted, fed = [area.timed_put], [graph.key, *graph.fed]
            work, threads = partial(self._produce, reserve), graph.producers
            if number:
                take = graph.areas[number - 1].take
                wanted, fed = [take.timed, *wanted], [take.wanted]
                work, threads = partial(self._move, number), 1
            timer = self._timer(runner, list(map(Ref.parse, wanted)), fed, self._work_before(area.put))
            if area.put == self._to_gpu and self._copies.wants_more:
                timer.on_trace = self._copies.add
            self._measured.timers.append(timer)
            buffer = next(each for each in buffers if any(use.node == area.put for use in each.uses))
            yield Feeder(area.put, buffer, set(), timer, [], [0] * threads, work=partial(self._reported, work))

    def _reported(self, work: partial[None], run: Run) -> None:
        """The items say when the data ends. So a run that is out of range has failed, like any other."""
        try:
            work(run)
        except TensorFlowError as problem:
            raise TfctlError(problem.status, *problem.findings) from None

    def _consumer_timer(self, runner: Runner) -> Timer:
        take = self._graph.areas[-1].take
        wanted = [*map(Ref.parse, [take.timed] if take.wanted else [take.timed, take.key]), Ref(take.node, CONTROL)]
        if self._setup.splice:
            wanted += [*self.plan.fetches, *map(Ref.parse, self._graph.labels)]
        elif self._results.wants_tensors or not self._setup.place.is_gpu:
            wanted += map(Ref.parse, take.tensors)
        return self._timer(runner, wanted, [take.wanted], {})

    def _explain(self, stuck: DeadlockError) -> deadlocks.Explanation:
        setup, finding = self._setup, stuck.findings[0]
        if setup.ordering is None or stuck.blocked[0].node != self._graph.areas[setup.ordering].take.op:
            raise stuck
        area, needed = setup.areas[setup.ordering].spec, setup.source.keys.room_to_take_in_order()
        if needed <= setup.room_in(area):
            return deadlocks.Explanation(finding.with_hint(deadlocks.RACE), None, None)
        hint = f"This key order needs room for {needed:,} items in {area.shared_name}, or use --take smallest."
        return deadlocks.Explanation(finding.with_hint(hint), needed, None)

    def run(self, runner: Runner) -> Outcome:
        setup, meter = self._setup, self._meter
        self._results.expect(runner)
        feeders, timer = Feeders(runner, self._feeders(runner), self._note_run), self._consumer_timer(runner)
        consumers = [partial(self._consume, timer, f"consumer {number}") for number in range(setup.workers.consumers)]

        def work() -> None:
            feeders.start()
            run_all(consumers)
            meter.stop()
            feeders.join()

        def raise_failure() -> None:
            if feeders.failure:
                raise feeders.failure[1]

        put = feeders.all[0].timer.step.call
        self._supply.start(put.prepare([item.key, *item.feeds]) for item in self._items)
        meter.start(setup.room, setup.source.total)
        meter.fill, deadlock = self._measured.fills[-1], None
        try:
            runner.watch(
                work, "running the pipeline", runner.watchdog.probes.probes, raise_failure, lambda _: bool(self._away)
            )
            raise_failure()
        except DeadlockError as stuck:
            meter.stop()
            deadlock = self._explain(stuck)
        finally:
            feeders.stop()
            with self._lock:
                self._is_stopped = True
        meter.blocked_seconds += (setup.workers.producers - self._graph.producers) * meter.seconds
        for fill in self._measured.fills:
            fill.add(meter.seconds, fill.size)
        measured = self._measured
        measured.read_seconds, measured.copy_seconds = self._supply.read_seconds, self._copies.median_seconds
        measured.puts = [sum(feeder.runs) for feeder in feeders.all]
        chain = describe_chain(setup, self._graph, measured, meter)
        return Outcome(
            device=setup.areas[-1].place.device,
            deadlock=deadlock,
            copy_seconds=measured.copy_seconds,
            chain=chain,
            verdict=judge_chain(setup, chain, meter),
        )


def _needs_watching(setup: StageSetup) -> bool:
    """Probes cost more than a small item does, so a pipeline that is sure to finish runs without them."""
    # The parts of a run on several devices wait for each other, so they need the threads that come with the probes.
    if any(place.device != place.host for place in (setup.place, *(area.place for area in setup.areas))):
        return True
    if setup.splice and setup.splice.can_block:
        return True
    room = 0 if setup.ordering is None else setup.room_in(setup.areas[setup.ordering].spec)
    return bool(room) and (setup.workers.race or room < setup.source.keys.room_to_take_in_order())


def run_chain(setup: StageSetup, items: Iterator[Item], meter: Meter, results: Results, trace: Trace | None) -> Outcome:
    chain, workers = _Chain(setup, items, meter, results, trace), setup.workers
    threads = max(workers.producers, workers.consumers)
    config = setup.config()
    if setup.splice is None and setup.source.largest_item < _SMALL_ITEM_BYTES:
        config.intra_op_parallelism_threads = 1  # sharing out so small an op takes longer than the op
    with Runner(chain.plan, setup.place, config, probed=_needs_watching(setup), threads=threads) as runner:
        try:
            return chain.run(runner)
        except TensorFlowError as problem:
            if setup.splice is None:
                raise
            raise failures.with_hint(failures.explain(setup.splice.plan, problem), setup.splice.failure_hint) from None
