"""Running the user's program with the hook in it, and reporting on its datasets."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from tfctl.files.scratch import scratch_folder
from tfctl.findings import Exit, Finding, TfctlError, error, note, warning
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.for_runs.disarm import redirect_caches
from tfctl.notation import listing
from tfctl.pipelines.bad_data import all_empty, find_bad_data
from tfctl.pipelines.files import data_files
from tfctl.pipelines.programs.listening import Listening, Process
from tfctl.pipelines.programs.seen import SeenDataset
from tfctl.pipelines.report import DatasetReport, PipelineReport, Tuning
from tfctl.pipelines.tf_data.measuring import not_measured
from tfctl.pipelines.tuning.trials import Outcome, Trial
from tfctl.pipelines.tuning.tune import tune
from tfctl.pipelines.verdict import Verdict
from tfctl.process.context import Context
from tfctl.process.user_command import UserCommand, family, given_environment, passing_signals
from tfctl.runtime import constants, protos

_STALL_SECONDS, _PATIENCE_SECONDS = 10, 15
#: Shows the dataset that is waited for most, for as long as the program runs.
Gauge = Callable[[Callable[[], DatasetReport | None]], AbstractContextManager[object]]


def _place_of_stall(process: Process) -> str:
    """Empty if the program is not waiting for a dataset."""
    if process.stages_at:
        return f"a Python stage is at {listing(process.stages_at, 3)}"
    return (
        f"it waits for an element at {process.main_at}"
        if process.main_at and any(each.is_waited_for for each in process.datasets.values())
        else ""
    )


@contextmanager
def _in_folder(folder: str) -> Iterator[None]:
    """The program's paths are relative to its own, if that is still there."""
    here = os.getcwd()
    with suppress(OSError):
        os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(here)


def _end_program() -> None:
    for process in family(os.getpid())[1:]:
        with suppress(OSError):
            os.kill(process, signal.SIGKILL)


class _Program:
    def __init__(self, steps: int | None, tunes: bool, context: Context) -> None:
        self._steps, self._context = steps, context
        self.listening = Listening(self._heard, self._tune if tunes else None)
        #: When it was asked to stop, and when that was last said.
        self.stopped = self._told = self._checked = 0.0
        self._tunes = tunes
        self.tuning: list[Tuning] | None = None
        self._said: dict[str, Finding] = {}

    def datasets(self) -> list[SeenDataset]:
        """Most waited for first."""
        found = [each for process in self.listening.processes for each in process.datasets.values()]
        return sorted(found, key=lambda each: (-each.waited, -each.steps))

    def first_report(self) -> DatasetReport | None:
        with self.listening.lock:
            return next((each.report() for each in self.datasets()), None)

    def _say_once(self, finding: Finding) -> None:
        if self._said.setdefault(finding.code + finding.where, finding) is finding:
            self._context.warn_now([finding])

    def _heard(self, process: Process) -> None:
        now = time.monotonic()
        if (
            self._steps
            and now > self._told + 0.5
            and any(each.steps >= self._steps for each in process.datasets.values())
        ):
            self.stopped, self._told = self.stopped or now, now
            process.tell("stop")
            if now > self.stopped + _PATIENCE_SECONDS:
                _end_program()
        if now < self._checked + 0.5:
            return
        self._checked = now
        if process.still_seconds > _STALL_SECONDS and (place := _place_of_stall(process)):
            self._say_once(
                note("no-data", f"no dataset has given an element for {_STALL_SECONDS} s: {place}", "", place)
            )
        for dataset in process.datasets.values():
            for finding in dataset.meter.large_buffers:
                if finding.severity == "warning":  # the program may not live until they are full
                    self._say_once(finding)

    def _try(self, process: Process, number: int, trial: Trial) -> Outcome:
        process.tell({"dataset": number, **vars(trial), "graph": trial.graph.SerializeToString()})
        while True:
            if not process.connection.poll(trial.seconds + _PATIENCE_SECONDS):
                self.stopped = time.monotonic()
                _end_program()
                raise TimeoutError
            topic, content = process.connection.recv()
            if topic == "trial":
                break
        if isinstance(content["result"], str):
            return Outcome(failure=content["result"])
        times, kept = content["result"]
        return Outcome(
            times,
            [[constants.read_tensor(protos.TensorProto.FromString(each)) for each in element] for element in kept],
        )

    def _tune(self, process: Process) -> None:
        """In the program itself, since only there can its Python run."""
        first = next((each for each in self.datasets() if each.has_figures), None)
        if first is None or first not in process.datasets.values() or process.failure:
            return
        pause = (first.seconds - first.waited) / max(1, first.measured_steps)
        with scratch_folder() as folder:
            editor = Editor.on_copy(first.index)
            redirect_caches(editor, folder=folder)
            self.tuning = tune(
                first.meter, editor.graph, partial(self._try, process, first.number), pause, self._context.findings
            )

    def findings(self) -> Iterator[Finding]:
        yield from self._said.values()
        if self._tunes and self.tuning is None:
            yield warning(
                "not-measured", "--tune tried nothing: it needs the stages' times, and a program that ends well"
            )
        for dataset in self.datasets():
            yield from dataset.meter.faults
            yield from (each for each in dataset.meter.large_buffers if each.code + each.where not in self._said)
        for dataset in self.datasets()[:1]:
            if dataset.has_figures:
                yield from dataset.meter.notes
            elif dataset.steps:
                yield not_measured(
                    dataset.source or "its dataset",
                    dataset.meter.why_not or f"TensorFlow {dataset.version} gave no figures",
                )
        for process in self.listening.processes:
            for line, why in process.unseen.items():
                hint = "To measure it, read it once in a plain loop: for batch in dataset.take(100): pass"
                yield warning("not-measured", f"the dataset at {line} is not measured: {why}", hint, line)

    def report(self, ended: str) -> PipelineReport:
        datasets = [each.report() for each in self.datasets() if each.was_read]
        first = (
            datasets[0] if datasets else DatasetReport.of([], Verdict(None, "No dataset was measured."), 0, 0.0, 0.0)
        )
        return PipelineReport(**vars(first), ended=ended, datasets=datasets, findings=list(self.findings())).tuned(
            self.tuning
        )

    def where_it_stands(self) -> list[str]:
        lines = []
        for process in self.listening.processes:
            if place := _place_of_stall(process) or (process.main_at and f"the program is at {process.main_at}"):
                lines.append(f"No dataset has given an element for {process.still_seconds:.0f} s: {place}.")
            for dataset in process.datasets.values():
                if dataset.is_waited_for and (empty := all_empty(data_files(dataset.index, dataset.index.nodes))):
                    lines.append(f"{empty.message}.")
        return lines

    def bad_data(self) -> Iterator[Finding]:
        for process in (each for each in self.listening.processes if each.failure):
            for dataset in sorted(process.datasets.values(), key=lambda each: -each.moved):
                with _in_folder(dataset.folder):
                    finding = find_bad_data(dataset.index, dataset.index.nodes, process.failure)
                if finding:
                    yield finding
                    break

    def why_nothing(self) -> Finding:
        if self.listening.processes:
            return error("not-measured", "the program read no dataset that tfctl can measure")
        message = "tfctl could not attach: the command loaded no TensorFlow in a Python that reads PYTHONPATH"
        return error("not-measured", message, "python -I, -E and -S ignore the hook, and so does another container.")


def measure_program(
    command: UserCommand, steps: int | None, tunes: bool, gauge: Gauge, context: Context
) -> PipelineReport:
    """With `steps`, the program is ended once a dataset has given so many elements."""
    program, environment = _Program(steps, tunes, context), given_environment()
    try:
        with passing_signals() as run, program.listening.hook_folder() as folder, gauge(program.first_report):
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, environment.get("PYTHONPATH")]))
            status = run(command, environment)
    except TfctlError as failure:
        if failure.status != Exit.STUCK:
            raise
        finding = failure.findings[0].with_hint(program.where_it_stands() or failure.findings[0].hint_lines)
        raise TfctlError(Exit.STUCK, finding, report=program.report("stopped")) from None
    if program.listening.crash:
        raise program.listening.crash
    if program.stopped and status in (0, -signal.SIGKILL):
        return program.report("steps")
    stopping = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    if number := next((each for each in stopping if status in (-each, 128 + each)), None):
        finding = error("interrupted", f"stopped by {number.name}", program.where_it_stands())
        raise TfctlError(128 + number, finding, report=program.report("stopped"))
    if status:
        how = f"with exit {status}" if status > 0 else f"by {signal.Signals(-status).name}"
        raise TfctlError(
            Exit.FAILED,
            *program.bad_data(),
            error("run-failed", f"the program ended {how}"),
            report=program.report("error"),
        )
    report = program.report("end-of-data")
    if not report.steps:
        raise TfctlError(Exit.NO, program.why_nothing(), report=report)
    return report
