"""Running a pipeline's steps, and measuring it meanwhile."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfctl.files.npy import Array
from tfctl.files.perfetto import Trace
from tfctl.findings import Finding
from tfctl.graphs.execution.hangs.probes import Probe
from tfctl.graphs.execution.hangs.watchdog import Count
from tfctl.graphs.execution.runner import Runner
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.pipelines.chain import Chain, Level, Stage
from tfctl.pipelines.datasets import DatasetMeter
from tfctl.pipelines.feeders import Feeders
from tfctl.pipelines.layout import Layout, Link
from tfctl.pipelines.levels import BufferUse, Levels
from tfctl.pipelines.overlap import no_overlap
from tfctl.pipelines.queue_stages import reader_stage, stages_of
from tfctl.pipelines.timing import Part, Timer
from tfctl.runtime import protos
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.graph import CONTROL, Ref
from tfctl.runtime.session import Call

#: A small dataset ends before the first poll, so the buffers are also looked at after these steps.
_EARLY_SAMPLES = frozenset({1, 2, 4, 8, 16})
_REST = 50


@dataclass(frozen=True)
class Pipeline:
    """All that is known before it runs."""

    model: Model
    layout: Layout
    values: Mapping[Ref, Array]
    init: Sequence[str]
    #: By the iterator's name.
    meters: Mapping[str, DatasetMeter]

    @property
    def model_nodes(self) -> set[str]:
        """The nodes of the step that are no part of the pipeline, and compute something."""
        index, needed = self.model.index, self.layout.needed
        ends = needed.intersection(index.with_op(traits.PUTS))
        gets = needed.intersection(index.with_op(traits.PIPELINE_ENDS))
        own = index.ancestors(gets) | (index.ancestors(ends) - self._after_weights())
        return {name for name in needed - own - ends if index.ops[name] not in traits.CARRIERS}

    def _after_weights(self) -> set[str]:
        """A model may stage its results, and is not therefore part of the pipeline."""
        index = self.model.index
        return index.descendants(index.descendants(index.with_op(traits.VARIABLES)) & {*index.with_op(traits.PRODUCTS)})


class Driver:
    """`run` takes the steps. Any other thread may `sample`, and read the figures so far."""

    def __init__(self, runner: Runner, pipeline: Pipeline, trace: Trace | None) -> None:
        self._runner, self._pipeline, self._trace = runner, pipeline, trace
        index, layout, values = pipeline.model.index, pipeline.layout, pipeline.values
        self._model_nodes = pipeline.model_nodes
        self._step = runner.step(layout.step, values)
        puts = [put for link in layout.links for put in link.in_step]
        parts = {put: Part(index.needed_by([Ref(put, CONTROL)], values) - self._model_nodes) for put in puts}
        self._timer = Timer(self._step, pipeline.model, parts, self._model_nodes)
        self.feeders = Feeders(runner, pipeline.model, layout, values, self._note_run)
        self._meters = {name: meter for name, meter in pipeline.meters.items() if meter.fetch}
        options = protos.RunOptions(inter_op_thread_pool=-1)
        self._figures = Call(runner.session, [str(meter.fetch) for meter in self._meters.values()], options=options)

        self._lock, self._origin = threading.RLock(), time.perf_counter()
        self._levels, self._counts, self._chains = Levels(), dict[Probe, Count](), dict[str, Chain]()
        self._is_set_up = self._is_stopped = False
        self._next_sample = 0.0
        #: Its no-overlap warnings.
        self.findings: list[Finding] = []
        self.steps = 0
        #: Whether it is inside TensorFlow. In a pause, full buffers are no deadlock.
        self.is_running = False
        # Since the first step ended, or of that step alone while it is the only one.
        self.seconds = self._in_runs = self._waited_at_first = 0.0

    def _note_run(self, lane: str, name: str, start: float, end: float) -> None:
        if self._trace:
            with self._lock:
                if not self._is_stopped:
                    self._trace.span(lane, name, start - self._origin, end - self._origin, {})

    def stop(self) -> None:
        self.feeders.stop()
        with self._lock:
            self._is_stopped = True

    # Running

    def _run_init(self) -> None:
        index = self._pipeline.model.index
        for node in self._pipeline.init:
            if index.ops_needed_by(index.ancestors([node])) & traits.WAITS_FOR_ITEM:
                self.feeders.start()
            step = self._runner.setup_step([node])
            with self._runner.watchdog.running(step.probes):
                step.call(*step.inputs)

    def _begin(self) -> None:
        self.is_running = True
        self._run_init()
        self.findings += no_overlap(self._pipeline.model.index, self._pipeline.layout, self._sizes())
        self._is_set_up = True
        self.sample()
        self.feeders.start()

    def _take_steps(self, steps: int, pause: float, keep: Callable[[list[Array]], None] | None) -> None:
        freed, clock = self.feeders.rooms_freed_by(self._pipeline.layout.needed), time.perf_counter
        started = clock()
        while self.steps < steps and not self._is_stopped:
            self.is_running = True
            tensors = self._timer.run()
            self.is_running, ran = False, clock()
            for room in freed:
                room.release()
            if keep:
                keep([tensor.array() for tensor in tensors])
            if pause:
                time.sleep(pause)
            ended = clock()
            if self.steps == 1:
                self.seconds = self._in_runs = 0.0
            self.seconds += ended - started
            self._in_runs += ran - started
            self.steps += 1
            self._note_run("steps", "step", started, ran)
            if self.steps in _EARLY_SAMPLES:
                self.sample()
                if self.steps == 1:
                    self._waited_at_first = self._waited()
                    self._levels.restart_means()
                ended = clock()
            started = ended

    def run(self, steps: int, pause: float, keep: Callable[[list[Array]], None] | None, each_step_flag: str) -> str:
        """Returns why it ended. `keep` gets the tensors of each step."""
        try:
            self._begin()
            self._runner.each_step_flag = each_step_flag
            with self._runner.watchdog.running(self._step.probes):
                self._take_steps(steps, pause, keep)
        except TensorFlowError as problem:
            if problem.code != Code.OUT_OF_RANGE:
                raise
            return "end-of-data"
        finally:
            self.is_running = False
        return "steps"

    # Measuring

    def _sizes(self) -> dict[str, int]:
        return {buffer.title: fill.size for buffer, fill in self._runner.watchdog.fills().items()}

    def _read_chains(self) -> Iterator[tuple[str, Chain]]:
        sizes = self._sizes()
        for link in self._pipeline.layout.links:
            if (name := link.buffer.title) in sizes:
                kind, reserve = (
                    link.buffer.family.removesuffix("V2"),
                    attribute(link.buffer.node, "min_after_dequeue").i,
                )
                yield name, [Level(name, kind, link.buffer.capacity, sizes[name], reserve=reserve)]
        if self._meters and self._is_set_up:
            for (name, meter), figures in zip(self._meters.items(), self._figures(), strict=True):
                yield name, meter.read(figures.item())

    def sample(self) -> None:
        with self._lock:
            if self._is_stopped:
                return
            self._counts, self._chains = self._runner.watchdog.counts(), dict(self._read_chains())
            levels = [each for chain in self._chains.values() for each in chain if isinstance(each, Level)]
            seconds = time.perf_counter() - self._origin
            self._levels.add(seconds, levels)
            if self._trace:
                for level in levels:
                    self._trace.counter(level.name, seconds, level.size)

    def sample_if_due(self) -> None:
        """A sample holds Python's lock, and so the next step. They take at most a fiftieth of the time."""
        if time.perf_counter() >= self._next_sample:
            used = time.thread_time()
            self.sample()
            self._next_sample = time.perf_counter() + _REST * (time.thread_time() - used)

    def _waited(self) -> float:
        """How long the model's own gets have waited. Several wait side by side, so the longest counts."""
        before_model = self._pipeline.model.index.ancestors(self._model_nodes)
        gets = [probe for probe in self._step.probes if probe.op in traits.PIPELINE_ENDS and not probe.in_dataset]
        counts = [self._counts[get] for get in gets if get in self._counts and get.roots & before_model]
        return max((count.seconds for count in counts), default=0.0)

    @property
    def has_model(self) -> bool:
        return bool(self._model_nodes)

    @property
    def steps_per_second(self) -> float:
        return max(1, self.steps - 1) / self.seconds if self.seconds else 0.0

    @property
    def input_wait(self) -> float:
        if not self.seconds:
            return 0.0
        waited = self._in_runs
        if self.has_model:
            for_gets = self._waited() - (self._waited_at_first if self.steps > 1 else 0.0)
            waited = min(waited, for_gets + self._timer.share_for_puts * self._in_runs)
        return max(0.0, waited / self.seconds)

    def _stages(self, link: Link) -> Iterator[Stage]:
        for feeder in self.feeders.all:
            if feeder.link is link:
                yield from stages_of(link, feeder.node, feeder.timer, sum(feeder.runs), self._counts)
        for put in link.in_step:
            yield from stages_of(link, put, self._timer, self.steps, self._counts)

    def buffers(self) -> list[BufferUse]:
        return list(self._levels.of.values())

    def chain(self) -> list[Stage | BufferUse]:
        chain: list[Stage | BufferUse] = []
        for link in self._pipeline.layout.links:
            chain += self._stages(link)
            for each in self._chains.get(link.buffer.title, ()):
                chain.append(self._levels.of[each.name, each.kind] if isinstance(each, Level) else each)
        if not self._timer.parts:  # a step may read for itself
            reads = ((probe, self._counts.get(probe)) for probe in self._step.probes if probe.op in traits.READS)
            chain += [reader_stage(probe.name, probe.op, count.ended, count.seconds) for probe, count in reads if count]
        return chain
