"""The changes that are worth trying on a dataset, each as an edit of a copy of its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tfctl.graphs.analysis.datasets import SHUFFLES, kind_of_op
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.pipelines.tf_data.advice import AUTOTUNE
from tfctl.pipelines.tf_data.measuring import DatasetMeter
from tfctl.pipelines.tuning.trials import Trial
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Attr, Shapes, Types
from tfctl.runtime.graph import Ref

_AUTOTUNE, _MANY_THREADS, _EPOCHS = -1, 16, 3
#: Filling a large buffer would take a trial's whole time.
_SHUFFLED = 16
#: A stage with less of the time cannot give a gain that shows.
_WORTH_TRYING = 0.1


class Copy:
    """A dataset's graph with every shuffle small and seeded. Its stages are top-level nodes, known by their names."""

    def __init__(self, graph: GraphIndex, last: str) -> None:
        self._editor, self.last = Editor.on_copy(graph, graph.ancestors([last])), last
        self._nodes = self._editor.index.nodes
        for name in [name for name, node in self._nodes.items() if kind_of_op(node.op) in SHUFFLES]:
            self._set(name, "buffer_size", _SHUFFLED)
            self._set(name, "seed", 1)
            self._set(name, "seed2", 1)
        #: For a stage that was edited, the node that now gives its elements.
        self._moved: dict[str, str] = {}

    def _number(self, value: int) -> Ref:
        return Ref(self._editor.add_constant("tfctl/number", value, "int64"), 0)

    def _set(self, name: str, word: str, value: int) -> None:
        words = [word for word, given in Place(self._editor.index, Ref(name, 0)).named_inputs().items() for _ in given]
        inputs = list(self._editor.index.inputs[name])
        if word in words:
            inputs[words.index(word)] = self._number(value)
            self._editor.set_inputs(name, inputs)

    def _dtypes(self, name: str) -> list[int]:
        node = self._nodes[name]
        listed = attribute(node, "output_types" if "output_types" in node.attr else "Toutput_types").list.type
        return list(listed) or [dtypes.code("string")]  # a reader of files has no such list

    def insert(self, after: str, op: str, *inputs: int | Ref, **attrs: Attr) -> str:
        """A stage that changes no element's dtype or shape."""
        editor, source = self._editor, self._moved.get(after, after)
        readers = list(dict.fromkeys(editor.index.data_users(source)))
        types = Types(list(map(dtypes.name, self._dtypes(source))))
        refs = [Ref(source, 0), *(each if isinstance(each, Ref) else self._number(each) for each in inputs)]
        name = editor.add(
            op, "tfctl/" + op, refs, "", output_types=types, output_shapes=Shapes([None] * len(types.names)), **attrs
        )
        if "output_shapes" in self._nodes[source].attr:
            self._nodes[name].attr["output_shapes"].CopyFrom(self._nodes[source].attr["output_shapes"])
        for reader in readers:
            editor.set_inputs(
                reader, [Ref(name, 0) if ref == Ref(source, 0) else ref for ref in editor.index.inputs[reader]]
            )
        self._moved[after] = name
        return name

    def trial(self, end: str, *, seconds: float = 0.0, pause: float = 0.0, keep: int = 0) -> Trial:
        last, graph = self._moved.get(end, end), self._editor.graph
        return Trial(
            Editor.on_copy(graph, graph.ancestors([last])).graph_def, last, self._dtypes(last), seconds, pause, keep
        )

    def endless(self) -> None:
        self.insert(self.last, "RepeatDataset", -1)

    def few_epochs(self, stage: str, elements: int, later: list[str], is_cached: bool) -> None:
        """Three short passes, whatever the stages after it repeat."""
        for name in later:
            if kind_of_op(self._nodes[name].op) in ("RepeatDataset", "ShuffleAndRepeatDataset"):
                self._set(name, "count", 1)
        self.insert(stage, "TakeDataset", elements)
        if is_cached:
            self.cache(stage)
        self.insert(stage, "RepeatDataset", _EPOCHS)

    def cache(self, stage: str) -> None:
        self.insert(stage, "CacheDataset", Ref(self._editor.add_constant("tfctl/in_memory", b"", "string"), 0))

    def prefetch(self) -> None:
        self.insert(self.last, "PrefetchDataset", _AUTOTUNE)

    def parallel(self, stage: str, calls: int = _AUTOTUNE) -> None:
        editor, op = self._editor, self._nodes[stage].op
        if op not in ("MapDataset", "InterleaveDataset"):
            self._set(stage, "num_parallel_calls", calls)
            return
        editor.set_inputs(stage, [*editor.index.inputs[stage], self._number(calls)])
        editor.update(
            stage, "ParallelMapDatasetV2" if op == "MapDataset" else "ParallelInterleaveDatasetV3", deterministic="true"
        )
        self._nodes[stage].attr.pop("force_synchronous", None)

    def threads(self, stage: str) -> None:
        options = protos.Options()
        options.threading_options.private_threadpool_size = _MANY_THREADS
        self.parallel(stage, _MANY_THREADS)
        self.insert(self.last, "OptionsDataset", serialized_options=options.SerializeToString())

    def _forget_shapes(self, stage: str) -> None:
        """Its function was traced for one element. What it has built in of that makes it fail, or give other values."""
        call = self._nodes[stage].attr["f"].func
        call.name = self._editor.copy_function(call.name, "_batched")
        function = self._editor.graph.functions[call.name]
        function.attr.pop("_input_shapes", None)
        function.ClearField("arg_attr")
        for node in function.node_def:
            node.attr.pop("_output_shapes", None)

    def batch_first(self, maps: list[str], batch: str) -> None:
        editor, nodes = self._editor, self._nodes
        source = editor.index.inputs[maps[0]][0]
        editor.replace_uses({Ref(batch, 0): Ref(maps[-1], 0)})
        for name, given in ((batch, source), (maps[0], Ref(batch, 0))):
            editor.set_inputs(name, [given, *editor.index.inputs[name][1:]])
        editor.update(batch, output_types=Types(list(map(dtypes.name, self._dtypes(source.node)))))
        for name in (batch, *maps):
            editor.update(name, output_shapes=Shapes([None] * len(self._dtypes(name))))
            nodes[name].ClearField("experimental_type")
        for name in maps:
            self._forget_shapes(name)
        self._moved[batch] = maps[-1]


@dataclass(frozen=True)
class Change:
    kind: str
    stage: Place
    #: The last stage that it touches, at which the elements are compared.
    end: Place
    edit: Callable[[Copy], None]
    line: str


def _for_stage(meter: DatasetMeter, stage: Place) -> Iterator[Change]:
    name, kind, advisor = stage.ref.node, kind_of_op(stage.op), meter.advisor
    is_map, measured = kind == "MapDataset", meter.stages[stage]
    if run := advisor.batch_after(stage):
        while len(before := meter.tallies.inputs[run[0]]) == 1 and advisor.batch_after(before[0]):
            run.insert(0, before[0])
        for first in dict.fromkeys((0, run.index(stage))):
            edit = partial(Copy.batch_first, maps=[each.ref.node for each in run[first:-1]], batch=run[-1].ref.node)
            size = meter.datasets.setting(run[-1], "batch_size") or "N"
            parses = any("ParseExampleV2" in meter.datasets.ops_of(each) for each in run[first:-1])
            line = f".batch({size}).map(...)" + (", with tf.io.parse_example" if parses else "")
            yield Change("batch-first", run[first], run[-1], edit, line)
    has_threads = measured.autotuned or measured.parallelism > 1
    if kind in ("MapDataset", "InterleaveDataset") and not has_threads:
        yield Change(
            "parallel",
            stage,
            stage,
            partial(Copy.parallel, stage=name),
            f".{'map' if is_map else 'interleave'}(..., {AUTOTUNE})",
        )
    if is_map and meter.datasets.calls_python(stage):
        line = f".map(..., num_parallel_calls={_MANY_THREADS}), with the option "
        line += f"threading.private_threadpool_size = {_MANY_THREADS}"
        yield Change("threads", stage, stage, partial(Copy.threads, stage=name), line)
    if advisor.can_cache(stage) and (
        is_map or stage.op in traits.NESTING_DATASETS or stage.op in traits.RECORD_DATASETS
    ):
        yield Change(
            "cache", stage, stage, partial(Copy.cache, stage=name), ".cache() after it; the gain is over three epochs"
        )


def changes_for(meter: DatasetMeter) -> list[Change]:
    """For the slowest stages first."""
    stages = {
        place: stage
        for place, stage in meter.stages.items()
        if not (place.scope.function or place.ref.node in meter.advisor.inside_libraries)
    }
    total = sum(stage.seconds for stage in meter.stages.values())
    slow = [
        place
        for place in sorted(stages, key=lambda place: -stages[place].seconds)
        if stages[place].seconds > _WORTH_TRYING * total
    ]
    slow += [place for place in stages if place not in slow and meter.advisor.batch_after(place)]
    changes = {(change.kind, change.stage): change for place in slow for change in _for_stage(meter, place)}
    if stages and not list(stages.values())[-1].runs_ahead:
        changes["prefetch", meter.last] = Change(
            "prefetch", meter.last, meter.last, Copy.prefetch, ".prefetch(tf.data.AUTOTUNE) at the end"
        )
    return list(changes.values())
