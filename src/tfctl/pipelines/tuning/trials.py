"""One run of a copy of a dataset. `programs/hook.py` does the same inside a program."""

from __future__ import annotations

import time
from concurrent.futures import wait
from dataclasses import dataclass, field

from tfctl.files.npy import Array
from tfctl.findings import TfctlError
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.runtime import activity, protos
from tfctl.runtime import dtypes as types
from tfctl.runtime.builder import Builder, Shapes, Types
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session

_PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class Trial:
    graph: protos.GraphDef
    #: The dataset's node, and the codes of its elements' dtypes.
    last: str
    dtypes: list[int]
    #: It ends with the data, or once it has `keep` elements; with none to keep, after `seconds`.
    seconds: float = 0.0
    pause: float = 0.0
    keep: int = 0


@dataclass(frozen=True)
class Outcome:
    #: When each element came.
    times: list[float] = field(default_factory=list)
    kept: list[list[Array]] = field(default_factory=list)
    failure: str = ""

    @property
    def rate(self) -> float:
        """After the first element, which starts the stages."""
        return (len(self.times) - 1) / (self.times[-1] - self.times[0]) if len(self.times) > 1 else 0.0


def _run(trial: Trial) -> Outcome:
    editor, outcome = Editor.on_copy(GraphIndex(trial.graph)), Outcome()
    builder, dtypes = Builder(editor=editor, scope="tfctl/"), Types(list(map(types.name, trial.dtypes)))
    shapes = Shapes([None] * len(trial.dtypes))
    iterator = builder.op("IteratorV2", shared_name="", container="", output_types=dtypes, output_shapes=shapes)
    start = builder.op("MakeIterator", trial.last, iterator)
    get = builder.op("IteratorGetNext", iterator, output_types=dtypes, output_shapes=shapes)
    try:
        with Session(Graph(editor.graph_def), protos.ConfigProto(device_count={"GPU": 0})) as session:
            session.run([], targets=[start])
            fetches = [f"{get}:{number}" for number in range(len(trial.dtypes) if trial.keep else 0)]
            step, times = (
                Call(session, fetches, targets=[get], options=protos.RunOptions(inter_op_thread_pool=-1)),
                outcome.times,
            )
            while len(times) < trial.keep if trial.keep else len(times) < 3 or times[-1] - times[0] < trial.seconds:
                element = step()
                times.append(time.perf_counter())
                if trial.keep:
                    outcome.kept.append(element)
                if trial.pause:
                    time.sleep(trial.pause)
    except TfctlError as problem:
        if not (isinstance(problem, TensorFlowError) and problem.code == Code.OUT_OF_RANGE):
            return Outcome(failure=problem.findings[0].message)
    return outcome


def run_trial(trial: Trial) -> Outcome:
    running = activity.start(lambda: _run(trial))
    if not wait([running], trial.seconds + _PATIENCE_SECONDS).done:
        raise TimeoutError
    return running.result()
