"""The features that a graph parses from an input of serialized Examples."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from tfctl.findings import NOT_IN_JSON
from tfctl.graphs.analysis.strings import PickedStrings, Place, places_run_by
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.example_messages import FeatureKey
from tfctl.runtime.graph import Ref, TensorSpec

#: An Example holds no others.
_DTYPES = ("float32", "int64", "string")
#: What the names of a parser's inputs, attributes and outputs start with, for each part of a record.
_PLAIN, _CONTEXT, _STEPS = "", "context_", "feature_list_"


@dataclass(frozen=True)
class Feature:
    name: str
    dtype: str
    #: In one record. None stands for any length.
    shape: tuple[int | None, ...]
    required: bool
    #: Whether it is a feature list of a SequenceExample. The first axis is then its steps.
    has_steps: bool = field(default=False, metadata=NOT_IN_JSON)
    #: Whether the graph goes on to decode it as a picture.
    is_picture: bool = field(default=False, metadata=NOT_IN_JSON)
    #: Whether the input that it is parsed from is one record, and not a batch.
    is_single: bool = field(default=False, metadata=NOT_IN_JSON)
    #: The parser's output that holds its values.
    output: Place | None = field(default=None, compare=False, metadata=NOT_IN_JSON)

    @property
    def key(self) -> FeatureKey:
        return FeatureKey(self.name, self.dtype, self.has_steps)

    @property
    def list_shape(self) -> tuple[int | None, ...]:
        """The shape of one list of values: the whole feature, or one of its steps."""
        return self.shape[1:] if self.has_steps else self.shape


@dataclass(frozen=True)
class ExampleSpec(TensorSpec):
    """A tensor of serialized Examples."""

    features: tuple[Feature, ...]

    @property
    def likely_shape(self) -> tuple[int | None, ...]:
        """Many such inputs declare no rank, though their parser takes only one."""
        if self.shape is not None:
            return self.shape
        return () if any(feature.is_single for feature in self.features) else (None,)


class _Parser:
    """One parsing node. The ops agree on their words, but each has its own idea of which is an input or attribute."""

    def __init__(self, place: Place, records: PickedStrings, pictures: Collection[Place]) -> None:
        self._scope, self._records, self._pictures = place.scope, records, pictures
        self._node = place.node
        self._inputs = place.named_inputs()

    def _constants(self, place: Place) -> list[protos.TensorProto]:
        found = (origin.scope.constant(origin.ref) for origin in self._records.origins(place))
        return [tensor for tensor in found if tensor is not None]

    def _listed(self, word: str) -> protos.AttrValue.ListValue:
        return attribute(self._node, word).list

    def _values(self, word: str) -> list[bytes | bool]:
        """Those of an attribute, or of the constants that go to the inputs of that name."""
        if word not in self._inputs:
            return list(self._listed(word).s)
        tensors = [tensor for place in self._inputs[word] for tensor in self._constants(place)]
        try:
            return [value for tensor in tensors for value in constants.read_tensor(tensor).ravel().tolist()]
        except ValueError:
            return []

    def _keyed(self, part: str, kind: str, types_word: str) -> Iterator[tuple[int, Feature]]:
        """Each feature of one kind, as if it were optional and of any length, and its number among them."""
        keys, types = self._values(f"{part}{kind}_keys"), self._listed(types_word).type
        if len(keys) != len(types):  # the keys are computed
            return
        outputs = self._scope.named_outputs(self._node.name).get(f"{part}{kind}_values", range(0))
        for number, (key, dtype) in enumerate(zip(keys, map(dtypes.name, types), strict=True)):
            if isinstance(key, bytes) and dtype in _DTYPES:
                output = Place(self._scope, Ref(self._node.name, outputs.start + number))
                feature = Feature(
                    name=key.decode(errors="backslashreplace"),
                    dtype=dtype,
                    shape=(None, None) if part == _STEPS else (None,),
                    required=False,
                    has_steps=part == _STEPS,
                    is_picture=output in self._pictures,
                    output=output,
                )
                yield number, feature

    def _lacks_default(self, part: str, number: int) -> bool:
        defaults = self._inputs.get(f"{part}dense_defaults", [])[number:][:1]
        tensors = [tensor for place in defaults for tensor in self._constants(place)]
        return any(constants.elements(tensor.tensor_shape) == 0 for tensor in tensors)

    def _needs_steps(self, name: str, number: int) -> bool:
        optional = self._values("feature_list_dense_missing_assumed_empty")  # keys, or one truth value for each key
        return name.encode() not in optional and optional[number:][:1] != [True]

    def _dense(self, part: str) -> Iterator[Feature]:
        shapes = [constants.read_shape(shape) for shape in self._listed(f"{part}dense_shapes").shape]
        types_word = "feature_list_dense_types" if part == _STEPS else f"T{part}dense"
        for number, feature in self._keyed(part, "dense", types_word):
            shape = (shapes[number] or ()) if number < len(shapes) else ()
            if feature.has_steps:
                yield replace(feature, shape=(None, *shape), required=self._needs_steps(feature.name, number))
            else:
                yield replace(feature, shape=shape, required=None not in shape and self._lacks_default(part, number))

    def features(self) -> Iterator[Feature]:
        for part in (_PLAIN, _CONTEXT, _STEPS):
            yield from self._dense(part)
            yield from (feature for _, feature in self._keyed(part, "sparse", f"{part}sparse_types"))
            yield from (feature for _, feature in self._keyed(part, "ragged", f"{part}ragged_value_types"))


def _takes_one_record(parser: Place, way: Collection[Place]) -> bool:
    """`way` leads from the input to the parser. TF2 parses one record with the op for many, and asserts its rank."""
    if any(place.op in traits.SELECTIONS for place in way):
        return False
    readers = (place.scope.ops[edge.node] for place in way for edge in place.scope.readers_of(place.ref))
    return parser.op in traits.SINGLE_EXAMPLE_PARSERS or "Rank" in readers


def merged(features: Iterable[Feature]) -> list[Feature]:
    """Each feature once, by name. Of two that parse the same values, the stricter counts."""
    kept: dict[tuple[str, bool], Feature] = {}
    for feature in features:
        key = feature.name, feature.has_steps
        other = kept.get(key, feature)
        kept[key] = replace(
            feature if None in other.list_shape else other,
            required=feature.required or other.required,
            is_picture=feature.is_picture or other.is_picture,
        )
    return [kept[key] for key in sorted(kept)]


def parsed_features(graph: GraphIndex, source: Ref | None, nodes: Collection[str] | None = None) -> list[Feature]:
    """What is parsed from the top-level tensor `source` while `nodes` run, by default all. Empty if nothing is.

    Without a source, it is what is parsed from anything.
    """
    if source and dtypes.name(graph.type_of(source)) != "string":
        return []
    nodes = graph.nodes if nodes is None else nodes
    records = PickedStrings(graph, nodes)
    pictures = records.decoded_by(traits.PICTURE_DECODERS)
    features: list[Feature] = []
    for parser in places_run_by(graph, nodes, traits.EXAMPLE_PARSERS):
        serialized = parser.inputs(0 if parser.op in traits.EXAMPLE_DATASETS else None)[:1]
        way = records.behind(serialized)
        if source is None or Place(graph, source) in way:
            is_single = _takes_one_record(parser, way)
            features += (replace(each, is_single=is_single) for each in _Parser(parser, records, pictures).features())
    return merged(features)


def features_of(spec: TensorSpec) -> tuple[Feature, ...]:
    return spec.features if isinstance(spec, ExampleSpec) else ()


def taking(spec: TensorSpec, features: Iterable[Feature]) -> TensorSpec:
    """The spec as an ExampleSpec, unless there are no features."""
    if found := merged(features):
        return ExampleSpec(name=spec.name, dtype=spec.dtype, shape=spec.shape, features=tuple(found))
    return spec


def with_features(spec: TensorSpec, graph: GraphIndex, nodes: Collection[str] | None = None) -> TensorSpec:
    """The spec of a top-level tensor, as an ExampleSpec if the graph parses Examples from it."""
    return taking(spec, parsed_features(graph, Ref.parse(spec.name), nodes))
