"""Running the steps to one of their ends, each of which has a report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial

from tfctl.buffers.observing.explanation import DeadlockError
from tfctl.execution import failures
from tfctl.execution.plan import Plan
from tfctl.execution.runner import Runner
from tfctl.files.joined_arrays import Joiner
from tfctl.files.npy import Array
from tfctl.files.outputs import temporary_file
from tfctl.files.perfetto import tracing
from tfctl.files.scratch import scratch_folder
from tfctl.files.suffixes import ARRAYS, TRACE
from tfctl.findings import Exit, Finding, TfctlError, bad_file, note, usage
from tfctl.notation import count, listing
from tfctl.pipelines.bad_data import all_empty, find_bad_data
from tfctl.pipelines.driver import Driver, GraphPipeline
from tfctl.pipelines.files import data_files
from tfctl.pipelines.options import PipelineOptions
from tfctl.pipelines.planning import plan_pipeline, session_config
from tfctl.pipelines.report import DatasetReport, PipelineReport
from tfctl.pipelines.verdict import CONSUMER, Verdict, judge
from tfctl.process.context import Context
from tfctl.runtime import devices
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.graph import CONTROL

Keep = Callable[[list[Array]], None]


@dataclass(frozen=True)
class Surroundings:
    """How the command line follows and stops the run."""

    gauge: Callable[[Driver], AbstractContextManager[None]]
    #: Called as the steps begin. What it returns gives the error to end with, once the user has asked to stop.
    listen_for_stop: Callable[[], Callable[[], TfctlError | None]]


def _explained(plan: Plan, problem: TensorFlowError, runner_node: str = "") -> TfctlError:
    if finding := find_bad_data(plan.model.index, plan.needed | plan.setup_nodes, problem.text):
        status = Exit.BAD_FILE if problem.code == Code.DATA_LOSS else Exit.FAILED
        failure = TfctlError(status, finding.with_hint([*finding.hint_lines, f"TensorFlow said: {problem.summary}"]))
    elif problem.code == Code.NOT_FOUND and "No such file" in problem.text:
        failure = bad_file("not-found", problem.summary, "Say where the data is now: --files PATH", problem.node)
    elif problem.code == Code.DATA_LOSS:
        files = listing(data_files(plan.model.index, plan.needed | plan.setup_nodes)) or "the files that are fed"
        hint = f"It reads {files}. One is damaged or of another format; to find which, give each to --files alone."
        failure = bad_file("corrupt", f"the data cannot be read: {problem.summary}", hint, problem.node)
    else:
        failure = failures.explain(plan, problem)
    if not runner_node:
        return TfctlError(failure.status, *failure.findings)
    findings = (
        replace(each, message=f"the runner of {runner_node} stopped: {each.message}") for each in failure.findings
    )
    return TfctlError(failure.status, *findings)


class _Run:
    def __init__(
        self,
        request: PipelineOptions,
        plan: Plan,
        pipeline: GraphPipeline,
        runner: Runner,
        driver: Driver,
        context: Context,
    ) -> None:
        self._request, self._plan, self._pipeline, self._runner, self._driver = request, plan, pipeline, runner, driver
        self._stop_error: TfctlError | None = None
        self._warn_now = context.warn_now
        #: Said at once, since the process may not live until the buffers are full.
        self._large: list[Finding] = []

    def _raise_runner_error(self) -> None:
        if failure := self._driver.feeders.failure:
            node, problem = failure
            raise _explained(self._plan, problem, node) if isinstance(problem, TensorFlowError) else problem

    def _tick(self, asked_to_stop: Callable[[], TfctlError | None]) -> None:
        self._raise_runner_error()
        self._driver.sampler.sample_if_due()
        if not self._large:
            found = (finding for meter in self._pipeline.meters.values() for finding in meter.large_buffers)
            self._large = [finding for finding in found if finding.severity == "warning"]
            self._warn_now(self._large)
        self._stop_error = asked_to_stop()
        if self._stop_error:
            self._driver.sampler.sample()
            raise self._stop_error

    def _steps(self, keep: Keep | None, asked_to_stop: Callable[[], TfctlError | None]) -> str:
        driver, request = self._driver, self._request
        work = partial(driver.run, request.steps, request.pause_seconds, keep, "--step" if request.step else "")
        doing = f"running steps of {listing(self._step_names(), 3)}"
        try:
            ended = self._runner.watch(
                work, doing, (), partial(self._tick, asked_to_stop), lambda _: not driver.is_running
            )
        except DeadlockError as deadlock:
            if any(driver.feeders.has_ended(each.buffer) for each in deadlock.blocked):  # a peek cannot be told so
                return "end-of-data"
            raise
        self._raise_runner_error()
        driver.sampler.sample()
        return ended

    def _step_names(self) -> list[str]:
        return list(self._request.step or dict.fromkeys(ref.node for ref in self._pipeline.layout.step))

    def _notes(self, ended: str) -> Iterator[Finding]:
        yield from self._driver.findings
        if self._driver.steps:
            yield from (finding for meter in self._pipeline.meters.values() for finding in meter.notes)
        elif ended == "end-of-data":
            empty = all_empty(data_files(self._plan.model.index, self._plan.needed | self._plan.setup_nodes))
            yield note(
                "no-data",
                "the data ended before the first step",
                f"{empty.message}." if empty else "Is it short of a batch?",
            )
        yield from self._large or (
            finding for meter in self._pipeline.meters.values() for finding in meter.large_buffers
        )

    def _report(self, ended: str, failure: TfctlError | None = None) -> PipelineReport:
        driver, chain = self._driver, self._driver.chain()
        has_model = driver.has_model or self._request.pause_seconds > 0
        verdict = judge(chain, driver.steps, driver.seconds, driver.input_wait, has_model=has_model)
        if ended in ("deadlock", "error"):
            verdict = Verdict(None, f"It could not go on after {count(driver.steps, 'step')}.")
        elif driver.findings and verdict.bottleneck != CONSUMER:
            verdict = verdict._replace(text=f"Each step waits for its own put, so cure that first. {verdict.text}")
        measured = DatasetReport.of(chain, verdict, driver.steps, driver.steps_per_second, driver.input_wait)
        return PipelineReport(
            **vars(measured),
            datasets=[measured],
            ended=ended,
            blocked=failure.blocked if isinstance(failure, DeadlockError) else [],
            findings=[] if ended == "deadlock" else list(self._notes(ended)),
            step=self._step_names(),
            has_model=has_model,
        )

    def _ended_by(self, failure: TfctlError) -> str:
        if isinstance(failure, DeadlockError):
            return "deadlock"
        return "stopped" if self._stop_error else "error"

    def to_the_end(self, keep: Keep | None, surroundings: Surroundings) -> tuple[PipelineReport, TfctlError | None]:
        try:
            with surroundings.gauge(self._driver):
                ended = self._steps(keep, surroundings.listen_for_stop())
        except TfctlError as problem:
            failure = _explained(self._plan, problem) if isinstance(problem, TensorFlowError) else problem
            report = self._report(self._ended_by(failure), failure)
            if report.bottleneck and not report.steps:
                failure = TfctlError(failure.status, *(each.with_hint(report.verdict) for each in failure.findings))
            return report, failure
        finally:
            self._driver.stop()
            self._runner.session.abandon()  # its runners may wait inside it
        return self._report(ended), None


def run_pipeline(request: PipelineOptions, surroundings: Surroundings, context: Context) -> PipelineReport:
    """A failure after the set-up carries the report of what was measured until then."""
    with scratch_folder() as cache_folder:
        return _run_pipeline(request, surroundings, cache_folder, context)


def _run_pipeline(
    request: PipelineOptions, surroundings: Surroundings, cache_folder: str, context: Context
) -> PipelineReport:
    output, trace_file = (
        context.files.file(request.output, ARRAYS),
        context.files.file(request.trace, TRACE, evidence=True),
    )
    place = devices.resolve(request.device, "")
    plan, pipeline = plan_pipeline(request, place, cache_folder, context)
    names = [str(ref) for ref in pipeline.layout.step if ref.index != CONTROL]
    if output and not names:
        raise usage("-o has nothing to save, since the step has no tensor", "Add a tensor with --step.", "-o")
    if request.tune and not (
        pipeline.meters and all(each.fetch and not each.last.scope.function for each in pipeline.meters.values())
    ):
        hint = "Serialize the dataset, or run its program: tfctl pipeline --tune -- python train.py"
        raise usage("--tune needs a tf.data dataset whose stages can be timed", hint, "--tune")
    threads = 1 + sum(sum(link.feeders.values()) for link in pipeline.layout.links)
    config = session_config(plan, pipeline, place)
    runner = Runner(
        plan, place, config, pipeline.values, probed=True if pipeline.model_nodes else None, threads=threads
    )
    with ExitStack() as stack:
        stack.enter_context(runner)
        joiner = Joiner(output, names, stack.enter_context(temporary_file())) if output else None
        with tracing(trace_file) as trace:
            run = _Run(request, plan, pipeline, runner, Driver(runner, pipeline, trace), context)
            report, failure = run.to_the_end(partial(joiner.add, 0) if joiner else None, surroundings)
        if failure:
            raise TfctlError(failure.status, *report.findings, *failure.findings, report=report)
        if joiner:
            joiner.save()
    if not request.tune:
        return report
    from tfctl.pipelines.tuning.trials import run_trial
    from tfctl.pipelines.tuning.tune import tune

    meter = max(pipeline.meters.values(), key=lambda each: sum(stage.seconds for stage in each.stages.values()))
    tuning = tune(meter, plan.editor.graph, run_trial, request.pause_seconds, context.findings)
    return report.tuned(tuning)
