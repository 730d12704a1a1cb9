"""One dataset of a program: its graph, and what the looks at its iterators add up to."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfctl.graphs.analysis.datasets import Datasets
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir.index import GraphIndex
from tfctl.pipelines.chain import Chain, Histories
from tfctl.pipelines.report import DatasetReport
from tfctl.pipelines.tf_data.measuring import DatasetMeter
from tfctl.pipelines.verdict import Verdict, judge
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

_FEWEST_STEPS = 10


def show_line(lines: Sequence[tuple[str, int]], folder: str = "") -> str:
    """The first as FILE:LINE, from here if it is below here."""
    for path, line in lines[:1]:
        whole = path if path.startswith("<") else os.path.join(folder, path)
        return f"{whole.removeprefix(os.getcwd() + os.sep)}:{line}"
    return ""


@dataclass
class _Pass:
    """One iterator. Its `seconds` and `waited` are for the steps after its first `unmeasured`."""

    steps: int = 0
    unmeasured: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    paid_once: float = 0.0
    is_waiting: bool = False
    #: When it was last looked at, when its measured steps began, and the time between its steps since.
    looked: float = 0.0
    began: float = 0.0
    busy: float = 0.0

    def timed_in_python(self, look: Mapping[str, Any], is_first: bool) -> None:
        """The first step of all fills the buffers. Those of later epochs are paid again and again."""
        once = look["first_wait"] if is_first else 0.0
        self.steps, self.unmeasured, self.paid_once = look["steps"], int(is_first), once
        self.seconds, self.waited = look["last"] - look["made"] - once, look["waited"] - once

    def timed_by_tf_data(self, look: Mapping[str, Any], model: protos.ModelProto, is_first: bool) -> None:
        """tf.data keeps the last hundred gaps between gets, in microseconds. The rest of the time was waited."""
        steps = model.nodes[model.output].num_elements
        now = (look["time"] + (self.looked or look["time"])) / 2  # the last step came between two looks
        if is_first and not self.steps:
            self.began, self.unmeasured = now, steps
        elif model.gap_times:
            self.began = self.began or look["made"]
            self.busy += statistics.fmean(model.gap_times[self.steps - steps :]) / 1e6 * (steps - self.steps)
            self.seconds = max(0.0, now - self.began)
            self.waited = self.seconds - self.busy
        self.steps = steps


class SeenDataset:
    def __init__(
        self, number: int, graph: bytes, last: str, sources: Mapping[str, Any], folder: str, version: str
    ) -> None:
        self.number, self.folder, self.version = number, folder, version
        self.index = GraphIndex(protos.GraphDef.FromString(graph))
        lines = {node: show_line(found, folder) for node, (found, _) in sources.items()}
        self.source = lines.get(last) or None
        datasets = Datasets(self.index, self.index.nodes)
        self.meter = DatasetMeter(datasets, Place(self.index, Ref(last, 0)), self.source or last, lines)
        self.meter.advisor.inside_libraries = {node for node, (_, is_inside) in sources.items() if is_inside}
        self._passes: dict[int, _Pass] = {}
        self._chain, self._histories, self._followed = Chain(), Histories(), -1
        self._origin = self.moved = time.time()

    def add(self, look: Mapping[str, Any]) -> None:
        number = look["number"]
        one = self._passes.setdefault(number, _Pass())
        before, is_first = one.steps, number == next(iter(self._passes))
        model = protos.ModelProto.FromString(look["figures"] or b"")
        given = model.nodes[model.output].num_elements if model.output in model.nodes else 0
        if look["steps"] and look["steps"] + 1 >= max(given, one.steps):
            one.timed_in_python(look, is_first)
        elif given > one.steps:
            one.timed_by_tf_data(look, model, is_first)
        if one.steps != before or not one.looked or (not one.is_waiting and look["is_waiting"]):
            self.moved = look["time"]
        one.looked, one.is_waiting = look["time"], look["is_waiting"]
        if model.nodes and number >= self._followed:
            if number > self._followed:
                self.meter.tallies.restart()
            self._followed, self._chain = number, self.meter.read(model)
            self._histories.add(self._chain, look["time"] - self._origin)

    @property
    def is_waited_for(self) -> bool:
        return any(one.is_waiting for one in self._passes.values())

    @property
    def was_read(self) -> bool:
        return bool(self._passes)

    @property
    def has_figures(self) -> bool:
        return bool(self._chain)

    @property
    def steps(self) -> int:
        return sum(one.steps for one in self._passes.values())

    @property
    def seconds(self) -> float:
        return sum(one.seconds for one in self._passes.values())

    @property
    def waited(self) -> float:
        return min(self.seconds, max(0.0, sum(one.waited for one in self._passes.values())))

    @property
    def measured_steps(self) -> int:
        return self.steps - sum(one.unmeasured for one in self._passes.values())

    def report(self) -> DatasetReport:
        chain, seconds = self._histories.of(self._chain), self.seconds
        input_wait = self.waited / seconds if seconds else 0.0
        verdict = judge(chain, self.steps, seconds, input_wait, has_model=True)
        if self.steps and (self.steps < _FEWEST_STEPS or not seconds):
            verdict = Verdict(None, "It was read too briefly to judge.")
        if (once := sum(one.paid_once for one in self._passes.values())) > max(1.0, seconds / 4):
            verdict = verdict._replace(
                text=f"The first element took {once:.1f} s, which is left out. After it: {verdict.text}"
            )
        return DatasetReport.of(
            chain, verdict, self.steps, self.measured_steps / seconds if seconds else 0.0, input_wait, self.source
        )
