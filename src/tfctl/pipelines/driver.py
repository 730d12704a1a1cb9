"""Running a pipeline's steps, and timing them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tfctl.buffers.history import FillHistory
from tfctl.execution.runner import Runner
from tfctl.files.npy import Array
from tfctl.files.perfetto import Trace
from tfctl.findings import Finding, warning
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.notation import flag, listing
from tfctl.pipelines.batch import products_with_weights
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.feeders import Feeders, feeders_of
from tfctl.pipelines.sampler import Sampler
from tfctl.pipelines.tf_data.measuring import DatasetMeter
from tfctl.pipelines.timing import PutWork, Timer, reader_stage, stages_of
from tfctl.pipelines.topology import Link, Topology
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.graph import CONTROL, Ref

#: A small dataset ends before the first poll, so the buffers are also looked at after these steps.
_EARLY_SAMPLES = frozenset({1, 2, 4, 8, 16})


def _warm_up(links: list[Link]) -> list[str]:
    """One item in each buffer. An item for a later buffer has to pass through the earlier ones first."""
    puts = [link.in_step[0] for link in links]
    return [put for last in range(len(puts)) for put in reversed(puts[: last + 1])]


def no_overlap(index: GraphIndex, layout: Topology, sizes: Mapping[str, int]) -> Iterator[Finding]:
    """`sizes` is what each buffer holds before the first step."""
    staged, cold = [], []
    for link in layout.links:
        gets = [get for get in link.buffer.roots_that(Role.DRAIN) if get in layout.needed]
        if not (gets and link.in_step):
            continue
        before = index.ancestors(ref.node for get in gets for ref in index.inputs[get])
        if awaited := [put for put in link.in_step if put in before]:
            message = f"each step waits for its own put, since {gets[0]} depends on {awaited[0]}"
            hint = f"Drop that dependency, and run {awaited[0]} once before the first step."
            yield warning("no-overlap", message, hint, link.buffer.title)
            continue
        staged.append(link)
        if sizes.get(link.buffer.title) == 0:
            cold.append(link.buffer.title)
    if cold:
        names = listing(f"'{title}'" for title in cold)
        message = f"each step waits for its own put, since nothing was in {names} before the first"
        hint = "Use this warm-up: " + " ".join(flag("--init", put) for put in _warm_up(staged))
        yield warning("no-overlap", message, hint, cold[0])


@dataclass(frozen=True)
class GraphPipeline:
    """All that is known before it runs."""

    model: Model
    layout: Topology
    values: Mapping[Ref, Array]
    init: Sequence[str]
    #: By the iterator's name.
    meters: Mapping[str, DatasetMeter]

    @cached_property
    def model_nodes(self) -> set[str]:
        """The nodes of the step that are no part of the pipeline, and compute something."""
        index, needed = self.model.index, self.layout.needed
        puts = needed.intersection(index.with_op(traits.PUTS))
        gets = needed.intersection(index.with_op(traits.PIPELINE_ENDS))
        # A model may stage its results, and is not therefore part of the pipeline.
        after_weights = index.descendants(products_with_weights(index))
        own = index.ancestors(gets) | (index.ancestors(puts) - after_weights)
        return {name for name in needed - own - puts if index.ops[name] not in traits.CARRIERS}


class Driver:
    """`run` takes the steps. Any other thread may read the figures so far."""

    def __init__(self, runner: Runner, pipeline: GraphPipeline, trace: Trace | None) -> None:
        self._runner, self._pipeline = runner, pipeline
        index, layout, values = pipeline.model.index, pipeline.layout, pipeline.values
        self._step = runner.step(layout.step, values)
        puts = [put for link in layout.links for put in link.in_step]
        parts = {put: PutWork(index.needed_by([Ref(put, CONTROL)], values) - pipeline.model_nodes) for put in puts}
        self._timer = Timer(self._step, pipeline.model, parts, pipeline.model_nodes)
        self.sampler = Sampler(runner, layout, pipeline.meters, trace)
        self.feeders = Feeders(runner, feeders_of(runner, pipeline.model, layout, values), self.sampler.note_run)
        self._is_stopped = False
        #: Its no-overlap warnings.
        self.findings: list[Finding] = []
        self.steps = 0
        #: Whether it is inside TensorFlow. In a pause, full buffers are no deadlock.
        self.is_running = False
        # Since the first step ended, or of that step alone while it is the only one.
        self.seconds = self._in_runs = self._waited_at_first = 0.0

    def stop(self) -> None:
        self.feeders.stop()
        self._is_stopped = True
        self.sampler.stop()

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
        self.findings += no_overlap(self._pipeline.model.index, self._pipeline.layout, self.sampler.sizes())
        self.sampler.has_iterators = True
        self.sampler.sample()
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
            self.sampler.note_run("steps", "step", started, ran)
            if self.steps in _EARLY_SAMPLES:
                self.sampler.sample()
                if self.steps == 1:
                    self._waited_at_first = self._waited()
                    for history in self.buffers():
                        history.restart_mean()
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

    def _waited(self) -> float:
        """How long the model's own gets have waited. Several wait side by side, so the longest counts."""
        before_model = self._pipeline.model.index.ancestors(self._pipeline.model_nodes)
        gets = [probe for probe in self._step.probes if probe.op in traits.PIPELINE_ENDS and not probe.in_dataset]
        counts = self.sampler.counts
        return max((counts[get].seconds for get in gets if get in counts and get.roots & before_model), default=0.0)

    @property
    def has_model(self) -> bool:
        return bool(self._pipeline.model_nodes)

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
            if feeder.buffer is link.buffer:
                yield from stages_of(link, feeder.node, feeder.timer, sum(feeder.runs), self.sampler.counts)
        for put in link.in_step:
            yield from stages_of(link, put, self._timer, self.steps, self.sampler.counts)

    def buffers(self) -> list[FillHistory]:
        return list(self.sampler.histories.all.values())

    def chain(self) -> list[Stage | FillHistory]:
        chain: list[Stage | FillHistory] = []
        for link in self._pipeline.layout.links:
            chain += self._stages(link)
            chain += self.sampler.chain_of(link)
        if not self._timer.parts:  # a step may read for itself
            for probe in self._step.probes:
                if probe.op in traits.READS and (count := self.sampler.counts.get(probe)):
                    chain.append(reader_stage(probe.name, probe.op, count.ended, count.seconds))
        return chain
