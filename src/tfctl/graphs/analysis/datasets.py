"""The stages of a graph's tf.data pipelines, and which feeds which."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from tfctl.graphs.analysis.strings import Place, Strings
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.walk import sources_first, walk
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref

SHUFFLES = ("ShuffleDataset", "ShuffleAndRepeatDataset")
_SAME_LENGTH = (
    "MapDataset",
    "ShuffleDataset",
    "CacheDataset",
    "PrefetchDataset",
    "ParseExampleDataset",
    "AssertCardinalityDataset",
)


def kind_of_op(op: str) -> str:
    """The plainest op that does the same job."""
    return traits.DATASET_VARIANTS.get(op, op)


def serialized_dataset(graph: GraphIndex) -> str | None:
    """The node that returns the dataset, if this graph is one that DatasetToGraphV2 wrote."""
    results = graph.with_op({"_Retval"})
    if len(results) != 1:
        return None
    sources = graph.data_inputs(results[0])
    is_dataset = len(sources) == 1 and attribute(graph.nodes[results[0]], "T").type == dtypes.code("variant")
    return results[0] if is_dataset and graph.has(sources[0]) else None


def given_name(stage: Place) -> str:
    """The name= that its author gave a stage, if any."""
    metadata = protos.parse(protos.Metadata, attribute(stage.node, "metadata").s)
    name = metadata.name.decode(errors="backslashreplace") if metadata else ""
    return "" if ":" in name else name  # tf.data makes up MapDataset:3 and the like, and allows an author no colon


class Datasets:
    """Finds the stages that the top-level `nodes` use. A stage is the tensor of a dataset op."""

    def __init__(self, graph: GraphIndex, nodes: Collection[str]) -> None:
        self.graph, self._strings = graph, Strings(graph, nodes)

    def _origins(self, place: Place) -> list[Place]:
        return [each for each in self._strings.origins(place) if each.op and each.part is None]

    def _stages(self, places: list[Place]) -> list[Place]:
        return [each for place in places for each in self._origins(place) if traits.handles_dataset(each.op)]

    def taken_by(self, name: str) -> list[Place]:
        """The last stage of the dataset that a top-level initialiser, one-shot iterator or _Retval has."""
        node = Place(self.graph, Ref(name, 0))
        is_one_shot = node.op == "OneShotIterator"
        return self._stages(self._strings.results(node, "dataset_factory") if is_one_shot else node.inputs()[:1])

    def makers(self, handle: Ref) -> list[str]:
        """The top-level nodes that an iterator's handle comes from."""
        return [each.ref.node for each in self._origins(Place(self.graph, handle)) if not each.scope.function]

    def inputs(self, stage: Place) -> list[Place]:
        words = ("input_dataset", "another_dataset", "input_datasets", "selector_input_dataset", "data_input_datasets")
        return self._stages([each for word, places in stage.named_inputs().items() if word in words for each in places])

    def inner(self, stage: Place) -> list[Place]:
        """The last stage of the dataset that its function makes, if it has such a function."""
        key = "f" if stage.op in traits.NESTING_DATASETS else "reduce_func"
        return self._stages(self._strings.results(stage, key))

    def setting(self, stage: Place, word: str) -> int | None:
        """The whole number that a stage takes under this word, if that is a constant."""
        for given in stage.named_inputs().get(word, ()):
            origins = self._origins(given)
            constant = origins[0].scope.constant(origins[0].ref) if len(origins) == 1 else None
            if constant and constant.dtype in map(dtypes.code, ("int32", "int64")) and not constant.tensor_shape.dim:
                try:
                    return int(constants.read_tensor(constant))
                except ValueError:
                    return None
        return None

    def text(self, stage: Place, word: str) -> list[str | None]:
        """The strings that a stage takes under this word, with None for one that is computed."""
        return [text for given in stage.named_inputs().get(word, ()) for text in self._strings.values(given, None)]

    def ops_of(self, stage: Place) -> set[str]:
        """Those in its functions."""
        functions = self.graph.functions_reached_from([stage.node])
        return {op for function in functions for op in self.graph.body(function).by_op}

    def calls_python(self, stage: Place) -> bool:
        return not self.ops_of(stage).isdisjoint(traits.PYTHON)

    def draws(self, stage: Place) -> bool:
        """Whether its function is random. Keras 3 keeps the seed of its stateless ops in a variable."""
        if kind_of_op(stage.op) == "RandomDataset":
            return bool(attribute(stage.node, "rerandomize_each_iteration").b)
        ops = self.ops_of(stage)
        has_state = not ops.isdisjoint(traits.VARIABLE_WRITES | {"RngReadAndSkip"})
        return not ops.isdisjoint(traits.RANDOM) or (has_state and not ops.isdisjoint(traits.SEEDED_RANDOM))

    def reshuffles(self, stage: Place) -> bool:
        """Whether it gives another order in each epoch."""
        is_shuffle = kind_of_op(stage.op) in SHUFFLES and self.setting(stage, "buffer_size") != 1
        return is_shuffle and (stage.op == "ShuffleDatasetV2" or attribute(stage.node, "reshuffle_each_iteration").b)

    def upstream(self, stage: Place, stop: Callable[[Place], bool] = lambda stage: False) -> list[Place]:
        """The stages whose elements reach this one, nearest first. What lies behind a `stop` is left out."""

        def before(each: Place) -> list[Place]:
            return [] if each != stage and stop(each) else [*self.inputs(each), *self.inner(each)]

        return list(walk([stage], before))[1:]

    def length(self, stage: Place, records: Callable[[Place], float | None] = lambda stage: None) -> float | None:
        """How many elements it gives: infinity if it never ends, and None if only a run can tell.

        `records` may estimate that for a stage that reads files.
        """
        kind, lengths = kind_of_op(stage.op), [self.length(each, records) for each in self.inputs(stage)]
        given, count = lengths[0] if lengths else None, self.setting(stage, "count")
        if kind == "TensorDataset":
            return 1
        if kind == "TensorSliceDataset":
            return self._rows(stage)
        if kind == "RangeDataset":
            start, stop, step = (self.setting(stage, word) for word in ("start", "stop", "step"))
            return None if start is None or stop is None or not step else max(0, -((start - stop) // step))
        if kind in ("RepeatDataset", "ShuffleAndRepeatDataset") and count is not None and count < 0:
            return 0 if given == 0 else math.inf
        if kind == "TakeDataset" and count != -1:
            return count if given is None or count is None else min(count, given)
        if kind == "DirectedInterleaveDataset":  # its first input chooses among the others
            stops = attribute(stage.node, "stop_on_empty_dataset").b
            is_endless = (all if stops else any)(length == math.inf for length in lengths[1:])
            return math.inf if is_endless and given == math.inf else None
        if kind == "RandomDataset":
            return math.inf
        if kind in ("ZipDataset", "ConcatenateDataset"):
            known = [length for length in lengths if length is not None]
            if kind == "ConcatenateDataset" and math.inf in known:
                return math.inf
            return (min if kind == "ZipDataset" else sum)(known) if known and len(known) == len(lengths) else None
        if kind in _SAME_LENGTH or stage.op in traits.SETTING_DATASETS or kind == "TakeDataset":
            return given
        if given == math.inf:
            return None if kind == "TakeWhileDataset" else given
        if stage.op in traits.NESTING_DATASETS or stage.op in traits.RECORD_DATASETS:
            is_endless = any(self.length(each) == math.inf for each in self.inner(stage))
            return math.inf if is_endless else records(stage)
        size = self.setting(stage, "batch_size") or self.setting(stage, "num_shards")
        if given is not None and size:
            return math.ceil(given / size)
        if given is not None and count is not None:
            return {"RepeatDataset": given * count, "SkipDataset": max(0, given - count)}.get(kind)
        return None

    def _rows(self, stage: Place) -> int | None:
        for origin in self._origins(stage.inputs()[0]):
            constant = origin.scope.constant(origin.ref)
            is_given = origin.op in traits.PLACEHOLDERS
            if constant or is_given:
                shape = constants.read_shape(
                    constant.tensor_shape if constant else attribute(origin.node, "shape").shape
                )
                return shape[0] if shape else None
        return None

    def does_nothing(self, stage: Place) -> bool:
        """Whether a map's function returns its arguments as they are."""
        results = self._strings.results(stage, "f")
        if stage.op not in traits.MAPPING_DATASETS or not results:
            return False
        body = results[0].scope
        if set(body.by_op) - {"Identity"}:
            return False
        copied = [list(walk([result], Place.inputs))[-1] for result in results]
        return [place.ref.node for place in copied] == list(body.arguments)

    def filters_by_position(self, stage: Place) -> bool:
        """Whether a filter reads the number that `enumerate` has put before each element."""
        zipped = [each for given in self.inputs(stage) if given.op == "ZipDataset" for each in self.inputs(given)]
        if not zipped or zipped[0].op != "RangeDataset":
            return False
        read = walk(self._strings.results(stage, "predicate"), Place.inputs)
        return any(place.ref.node in list(place.scope.arguments)[:1] for place in read)

    def chain(self, last: list[Place]) -> list[Place]:
        """Every stage up to `last`, each after those that feed it."""
        return list(sources_first(last, lambda stage: [*self.inputs(stage), *self.inner(stage)]))

    def file_reader(self, stage: Place) -> list[Place]:
        """The names and the reader, if these and this stage are what TFRecordDataset and its like are made of."""
        parts = [*self.inputs(stage), *self.inner(stage)]
        is_reader = len(parts) == 2 and parts[0].op == "TensorSliceDataset" and parts[1].op in traits.RECORD_DATASETS
        return parts if is_reader else []

    def names(self, chain: list[Place]) -> dict[Place, str]:
        """The stages of a chain that its author would know. One in a function is named under the function's caller."""
        names: dict[Place, str] = {}
        prefixes: dict[Place, str] = {}
        hidden = {stage for stage in chain if stage.op in traits.SETTING_DATASETS}
        for stage in reversed(chain):
            prefix, parts = prefixes.get(stage, ""), self.file_reader(stage)
            names[stage] = given_name(stage) or prefix + (parts[-1] if parts else stage).ref.node
            hidden.update(parts)
            prefixes |= dict.fromkeys(self.inputs(stage), prefix)
            prefixes |= dict.fromkeys(self.inner(stage), names[stage] + "/")
        return {stage: names[stage] for stage in chain if stage not in hidden}
