"""The stages of a graph's tf.data pipelines, and which feeds which."""

from __future__ import annotations

from collections.abc import Collection

from tfctl.graphs.analysis.strings import Place, Strings
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.walk import sources_first, walk
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref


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
        self._graph, self._strings = graph, Strings(graph, nodes)

    def _origins(self, place: Place) -> list[Place]:
        return [each for each in self._strings.origins(place) if each.op and each.part is None]

    def _stages(self, places: list[Place]) -> list[Place]:
        return [each for place in places for each in self._origins(place) if traits.handles_dataset(each.op)]

    def taken_by(self, name: str) -> list[Place]:
        """The last stage of the dataset that a top-level initialiser, one-shot iterator or _Retval has."""
        node = Place(self._graph, Ref(name, 0))
        is_one_shot = node.op == "OneShotIterator"
        return self._stages(self._strings.results(node, "dataset_factory") if is_one_shot else node.inputs()[:1])

    def makers(self, handle: Ref) -> list[str]:
        """The top-level nodes that an iterator's handle comes from."""
        return [each.ref.node for each in self._origins(Place(self._graph, handle)) if not each.scope.function]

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
