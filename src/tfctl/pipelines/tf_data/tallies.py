"""Adding up tf.data's own figures under the stages of the user's graph.

tf.data measures iterators, which have no names. It has also rewritten the pipeline by then, and it forgets an iterator
that has ended. So each snapshot of its model is matched to the graph by the kinds of its stages, and added to a tally.
"""

from __future__ import annotations

import statistics
from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from tfctl.graphs.analysis.datasets import Datasets, kind_of_op
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.walk import walk
from tfctl.pipelines.tf_data.kinds import kind_of_iterator
from tfctl.runtime import protos

#: What tf.data makes of two stages: the kind of the first, which keeps the figures, and of the second.
FUSED = {
    "MapAndBatchDataset": ("MapDataset", "BatchDataset"),
    "ShuffleAndRepeatDataset": ("ShuffleDataset", "RepeatDataset"),
}
#: For each kind, the setting with which it changes nothing. tf.data then drops it.
_IDLE_SETTINGS = {
    "TakeDataset": ("count", -1),
    "SkipDataset": ("count", 0),
    "RepeatDataset": ("count", 1),
    "ShardDataset": ("num_shards", 1),
}
#: Iterators that tf.data may put between the user's.
_ADDED = {
    "RootDataset",
    "PrefetchDataset",
    "CacheImplDataset",
    "ModelDataset",
    "MaxIntraOpParallelismDataset",
    "PrivateThreadPoolDataset",
}
#: They give each element that they take, over as many iterators of their input as there are epochs.
_REPEATING = {"RepeatDataset", "ShuffleAndRepeatDataset"}
#: They take one element of each input for each that they give.
_ONE_FOR_ONE = {"MapDataset", "PrefetchDataset", "ShuffleDataset", "ZipDataset"}
#: They do the same for each element. The clock runs on while their thread is kept off the cores, so a median counts.
_TRIVIAL = {
    f"{kind}Dataset" for kind in ("Range", "Repeat", "Take", "Skip", "Shard", "Zip", "TensorSlice", "Batch", "Shuffle")
}
_FEWEST_PACES = 3
#: Options have tf.data make one stage of several of these in a row.
_FUSING = ("MapDataset", "FilterDataset")


class Work(NamedTuple):
    elements: int = 0
    nanoseconds: int = 0


@dataclass
class Tally:
    """The iterators of one stage. A stage gets a new one for each epoch, or for each file."""

    #: The sum of what was seen of each. The last moments of one that ended are missing.
    seen: Work = field(default_factory=Work)
    #: That sum when the pipeline first gave an element. It includes TensorFlow's preparing of functions.
    at_start: Work = field(default_factory=Work)
    #: Those of the last snapshot that had any.
    latest: list[protos.ModelProto.Node] = field(default_factory=list)
    is_running: bool = False
    #: What was counted of each of those, by its id.
    counted: dict[int, Work] = field(default_factory=dict)
    #: The nanoseconds for an element, in each of the last stretches between snapshots.
    paces: deque[float] = field(default_factory=lambda: deque(maxlen=99))
    #: Of an element that it gives.
    element_bytes: float | None = None

    def update(self, nodes: list[protos.ModelProto.Node]) -> None:
        self.is_running = bool(nodes)
        if not nodes:
            return
        counted = [self.counted[node.id] for node in nodes if node.id in self.counted]
        elements = sum(node.num_elements for node in nodes) - sum(each.elements for each in counted)
        nanoseconds = sum(node.processing_time for node in nodes) - sum(each.nanoseconds for each in counted)
        if elements > 0 and self.seen.elements:
            self.paces.append(nanoseconds / elements)
        self.seen = Work(self.seen.elements + elements, self.seen.nanoseconds + nanoseconds)
        self.latest, self.counted = nodes, {node.id: Work(node.num_elements, node.processing_time) for node in nodes}
        if given := sum(node.num_elements for node in nodes):
            self.element_bytes = sum(node.bytes_produced for node in nodes) / given

    @property
    def kind(self) -> str:
        return kind_of_iterator(self.latest[0])

    def parameter(self, name: str) -> protos.ModelProto.Node.Parameter | None:
        return next((each for each in self.latest[0].parameters if each.name == name), None)

    def seconds(self, elements: int) -> float:
        """For so many elements, at the pace since the start if enough came after it."""
        if self.kind in _TRIVIAL and len(self.paces) >= _FEWEST_PACES:
            return statistics.median(self.paces) * elements / 1e9
        later = Work(self.seen.elements - self.at_start.elements, self.seen.nanoseconds - self.at_start.nanoseconds)
        sample = later if later.elements * 10 >= self.seen.elements else self.seen
        if not sample.elements:
            return self.seen.nanoseconds / 1e9
        return sample.nanoseconds / sample.elements * elements / 1e9


class Tallies:
    def __init__(self, datasets: Datasets, last: Place) -> None:
        self._last = last
        #: From the files to the model.
        self.stages = datasets.chain([last])
        self.inputs = {stage: datasets.inputs(stage) for stage in self.stages}
        self.inner = {stage: datasets.inner(stage) for stage in self.stages}
        self.idle = {stage for stage in self.stages if self._is_idle(datasets, stage)}
        self._lines = {stage: self._line(stage) for stage in self.stages}
        self.of: dict[Place, Tally] = {}
        #: The prefetch that tf.data puts at the end of a pipeline that has none.
        self.added_prefetch = Tally()
        #: The stages whose work is in the figures of the one before them.
        self.absorbed: set[Place] = set()
        #: For a map or a filter, the later ones of its kind that are among those.
        self.fused: dict[Place, list[Place]] = {}
        #: What each stage had given when the first element came out.
        self.given_at_start: dict[Place, int] = {}
        self._model, self._started = protos.ModelProto(), False
        #: For each iterator of the last snapshot whose reader has several inputs, the one that it stands for.
        self._branches: dict[int, Place] = {}

    def _is_idle(self, datasets: Datasets, stage: Place) -> bool:
        if len(self.inputs[stage]) != 1:
            return False
        if setting := _IDLE_SETTINGS.get(kind_of_op(stage.op)):
            return datasets.setting(stage, setting[0]) == setting[1]
        return stage.op in traits.SETTING_DATASETS or datasets.does_nothing(stage)

    def _line(self, stage: Place) -> list[Place]:
        """A stage and those before it, as far as the first that has several inputs or none."""
        return list(walk([stage], lambda each: self.inputs[each] if len(self.inputs[each]) == 1 else []))

    def _fitting(self, node: protos.ModelProto.Node, stage: Place) -> list[Place]:
        """The stages that an iterator runs, if they come next: one, or two that were fused with the earlier last."""
        kind, line = kind_of_iterator(node), self._lines[stage]
        working = [each for each in line if each not in self.idle]
        kinds = tuple(kind_of_op(each.op) for each in working[:2])
        idle = line[: line.index(working[0])] if working else line
        kept = [each for each in idle if kind_of_op(each.op) == kind and each.op not in traits.SETTING_DATASETS]
        # Options can keep a stage that does nothing. There are then more iterators of its kind than working stages.
        working_alike = list(takewhile(lambda each: kind_of_op(each.op) == kind, working))
        if kept and self._run_length(node) > len(working_alike):
            return kept[:1]
        if kinds[::-1] == FUSED.get(kind):
            return working[:2]
        return working[:1] if kinds[:1] == (kind,) else []

    def _run_length(self, node: protos.ModelProto.Node) -> int:
        """How many iterators of one kind stand in a row, from this one towards the files."""
        nodes, kind = self._model.nodes, kind_of_iterator(node)

        def like_input(number: int) -> list[int]:
            first = [each for each in nodes[number].inputs[:1] if each in nodes]
            return [each for each in first if kind_of_iterator(nodes[each]) == kind]

        return len(list(walk([node.id], like_input)))

    def _with_fused(self, node: protos.ModelProto.Node, stages: list[Place]) -> list[Place]:
        """Adds the earlier maps or filters for which there are no iterators left."""
        kind, nodes = kind_of_op(stages[-1].op), self._model.nodes
        if kind not in _FUSING or not node.inputs or node.inputs[0] not in nodes:
            return stages
        source, working = nodes[node.inputs[0]], (each for each in self._lines[stages[-1]][1:] if each not in self.idle)
        alike = list(takewhile(lambda each: kind_of_op(each.op) == kind, working))
        surplus = len(alike) - (self._run_length(source) if kind_of_iterator(source) == kind else 0)
        fused = list(takewhile(lambda each: each.op == stages[-1].op, alike[: max(0, surplus)]))
        if fused:
            self.fused[fused[-1]] = [stages[-1], *fused[:-1]][::-1]
        return stages + fused

    def _drops_test(self, node: protos.ModelProto.Node, stage: Place) -> bool:
        """A map that is fused with a filter also gives the test's result, and a further map takes that off."""
        working = [kind_of_op(each.op) for each in self._lines[stage] if each not in self.idle]
        sources = [kind_of_iterator(self._model.nodes[each]) for each in node.inputs if each in self._model.nodes]
        return kind_of_iterator(node) == "MapDataset" and working[:1] == sources[:1] == ["FilterDataset"]

    def restart(self) -> None:
        """The next snapshot is of a new iterator, whose ids begin again."""
        self._branches = {}
        for tally in (*self.of.values(), self.added_prefetch):
            tally.counted = {}

    def _nearest(self, node: protos.ModelProto.Node, stage: Place) -> list[Place]:
        """For a rewrite or a name that is not known here: the next stage of its kind, else simply the next."""
        working = [each for each in self._lines[stage] if each not in self.idle]
        return next((found for each in working if (found := self._fitting(node, each))), working[:1])

    def _branch(self, reader: protos.ModelProto.Node, stage: Place) -> list[tuple[int, Place]]:
        """Which of a stage's inputs each of its iterator's inputs is. Those that have ended are gone."""
        model, inputs, inner = self._model, self.inputs[stage], self.inner[stage]
        present = [number for number in reader.inputs if number in model.nodes]
        makes_datasets = stage.op in traits.NESTING_DATASETS or kind_of_op(stage.op) == "GroupByWindowDataset"
        if len(inputs) == 1 and not makes_datasets:
            return [(number, inputs[0]) for number in present]
        if not inner and len(inputs) == len(present) > 1:
            return list(zip(present, inputs, strict=True))
        found: dict[int, Place] = {}
        for number in present:
            if number in self._branches:
                found[number] = self._branches[number]
                continue
            # A stage makes its first input's iterator at once, so that nearly always has the next id.
            options = inputs[:1] if number == reader.id + 1 else []
            options += [each for each in inputs[1:] if each not in found.values()] + inner
            fitting = [each for each in [*options, *inputs[:1]] if self._fitting(model.nodes[number], each)]
            if choices := fitting or options:
                found[number] = choices[0]
        return list(found.items())

    def add(self, model: protos.ModelProto) -> None:
        if model.output not in model.nodes:
            return
        running: dict[Place, list[protos.ModelProto.Node]] = defaultdict(list)
        self._model, added_prefetch, branches = model, [], dict[int, Place]()
        pending = [(model.output, self._last)]
        for number, stage in pending:  # the list grows as it is read
            node = model.nodes[number]
            stages = self._fitting(node, stage)
            if not stages and (kind_of_iterator(node) in _ADDED or self._drops_test(node, stage)):
                if kind_of_iterator(node) == "PrefetchDataset" and stage == self._last:
                    added_prefetch.append(node)
                pending += [(each, stage) for each in node.inputs if each in model.nodes]
            elif stages := stages or self._nearest(node, stage):
                stages = self._with_fused(node, stages)
                self.absorbed.update(stages[:-1])
                running[stages[-1]].append(node)
                below = self._branch(node, stages[-1])
                branches.update(below)
                pending += below
        self._branches = branches
        self.added_prefetch.update(added_prefetch)
        for stage in {*self.of, *running}:
            self.of.setdefault(stage, Tally()).update(running[stage])
        if not self._started and model.nodes[model.output].num_elements:
            self._started = True
            for tally in self.of.values():
                tally.at_start = tally.seen
            self.given_at_start = self.elements()

    def elements(self) -> dict[Place, int]:
        """How many each stage gave. What snapshots miss of short-lived iterators follows from what was taken."""
        given: dict[Place, int] = {}
        taken: dict[Place, float] = defaultdict(float)
        #: How many elements there were for each that was seen.
        scale: dict[Place, float] = defaultdict(lambda: 1.0)
        for stage in reversed(self.stages):
            tally = self.of.get(stage)
            seen = tally.seen.elements if tally else 0
            given[stage] = round(max(taken[stage], seen) if taken[stage] else seen * scale[stage])
            kind = tally.kind if tally else kind_of_op(stage.op)
            for each in self.inner[stage]:
                taken[each] += given[stage]
            if kind == "CacheDataset":  # it reads its input in the first epoch only
                continue
            for each in self.inputs[stage]:
                scale[each] = given[stage] / seen if seen else scale[stage]
                if stage in self.idle or stage in self.absorbed or kind in _REPEATING:
                    taken[each] += given[stage]
                elif each in self.of and self.of[each].is_running and scale[each] == 1:
                    continue  # its own count is up to date
                elif kind in _ONE_FOR_ONE:
                    taken[each] += given[stage]
                elif tally and kind != "ConcatenateDataset":
                    taken[each] += given[stage] * tally.latest[0].ratio
        return given
