"""Following a string back to where it comes from, through calls, variables, queues, datasets and iterators."""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from tfctl.graphs.analysis.calls import callee
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.call_edges import attribute_values, is_substitute, passed_at, returned_as
from tfctl.graphs.ir.index import GraphIndex, Scope, argument_types
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import constants, protos
from tfctl.runtime.graph import Ref

#: Their outputs hold the strings of their first input, or some of them.
_KEEPS_STRINGS = (traits.PASS_THROUGH.keys() - {"Merge"}) | {
    "EnsureShape", "ExpandDims", "Gather", "GatherV2", "PlaceholderWithDefault", "RandomShuffle", "ReadVariableOp",
    "Reshape", "Squeeze",
}  # fmt: skip


class Place(NamedTuple):
    """A tensor; or with a `part`, that tensor of each element in a dataset, queue or iterator."""

    scope: Scope
    ref: Ref
    part: int | None = None

    @property
    def op(self) -> str:
        """Empty for a function's argument."""
        return self.scope.ops.get(self.ref.node, "")

    @property
    def node(self) -> protos.NodeDef:
        """A function's argument has none."""
        return self.scope.nodes[self.ref.node]

    @property
    def label(self) -> str:
        return self.scope.label(self.ref.node)

    def inputs(self, part: int | None = None) -> list[Place]:
        refs = self.scope.data_inputs(self.ref.node) if self.op else []
        return [Place(self.scope, ref, part) for ref in refs]

    def named_inputs(self) -> dict[str, list[Place]]:
        """The node's inputs under each of the op's own words for them. Empty if the op is unknown."""
        definition = self.scope.definition(self.op)
        if definition is None:
            return {}
        named, rest = {}, self.inputs()
        for argument in definition.input_arg:
            length = len(argument_types(self.node, argument, definition))
            named[argument.name], rest = rest[:length], rest[length:]
        return named


def places_run_by(graph: GraphIndex, nodes: Collection[str], ops: Container[str]) -> list[Place]:
    """The first output of each node with one of `ops`, among these nodes and in the functions that they call."""
    return [Place(scope, Ref(name, 0)) for scope, name in graph.run_by(nodes, ops)]


def _passed_by_dataset(stage: Place, argument: Place, position: int) -> list[Place]:
    """A stage's function takes the tensors of an element of its first input, and then the stage's other inputs."""
    captured = len(attribute(stage.node, "Targuments").list.type)
    parts = len(argument.scope.arguments) - captured
    if position >= parts:
        return stage.inputs(argument.part)[1 + position - parts :][:1]
    return stage.inputs(part=position)[:1] if argument.part is None else []


class Strings:
    """Traces tensors while the top-level `nodes` run."""

    def __init__(
        self,
        graph: GraphIndex,
        nodes: Collection[str],
        assets: Mapping[str, str] | None = None,
        fed: Collection[Ref] = (),
    ) -> None:
        self._graph, self._nodes, self._assets, self._fed = graph, nodes, assets or {}, fed

    @cached_property
    def _running(self) -> dict[Scope, Collection[str]]:
        bodies = map(self._graph.body, self._graph.functions_called_by(self._nodes))
        return {self._graph: set(self._nodes)} | {body: body.nodes for body in bodies}

    def _that_run(self, nodes: Iterable[tuple[Scope, str]]) -> list[Place]:
        """Those that run; all, if none does. Another pipeline may well share a function or an iterator."""
        places = [Place(scope, Ref(name, 0)) for scope, name in nodes]
        return [place for place in places if place.ref.node in self._running.get(place.scope, ())] or places

    def _fillers(self, place: Place, ops: Collection[str]) -> list[Place]:
        scope = place.scope
        return self._that_run((scope, e.node) for e in scope.readers_of(place.ref) if scope.ops[e.node] in ops)

    def results(self, place: Place, key: str, part: int | None = None) -> list[Place]:
        """What is returned by the function in one of a node's attributes."""
        name = attribute(place.node, key).func.name
        if name not in self._graph.functions:
            return []
        body = self._graph.body(name)
        return [Place(body, ref, part) for ref in body.results()]

    def _returned_as(self, output: Place) -> list[Place]:
        results = returned_as(self._graph, output.scope, output.ref.node, output.ref.index)
        return [Place(body, ref, output.part) for body, ref in results]

    def _passed_as(self, argument: Place) -> Iterator[Place]:
        if is_substitute(self._graph, argument.scope):
            return
        position = argument.scope.argument_positions[argument.ref.node]
        for caller in self._that_run(self._graph.calls_of(argument.scope)):
            if caller.op in traits.MAPPING_DATASETS or caller.op in traits.NESTING_DATASETS:
                yield from _passed_by_dataset(caller, argument, position)
            else:
                passed = passed_at(self._graph, caller.scope, caller.ref.node, position)
                yield from (Place(scope, ref, argument.part) for scope, ref in passed)

    def _zipped(self, dataset: Place, part: int) -> Iterator[Place]:
        for source in dataset.inputs():
            makers = [maker for maker in self.origins(source) if maker.op]
            if not makers:
                return
            width = len(attribute(makers[0].node, "output_shapes").list.shape) or 1
            if part < width:
                yield source._replace(part=part)
                return
            part -= width

    def _element_sources(self, place: Place, part: int) -> Iterator[Place]:
        op = place.op
        if op in ("TensorSliceDataset", "TensorDataset"):
            yield from place.inputs()[part:][:1]
        elif op in traits.ARRANGING_DATASETS:
            yield from place.inputs(part)[: 2 if op == "ConcatenateDataset" else 1]
        elif op in traits.MAPPING_DATASETS:
            yield from self.results(place, "f")[part:][:1]
        elif op in traits.NESTING_DATASETS:
            yield from self.results(place, "f", part)
        elif op == "ZipDataset":
            yield from self._zipped(place, part)
        elif op == "OneShotIterator":
            yield from self.results(place, "dataset_factory", part)
        elif op in traits.ITERATORS:
            for initializer in self._fillers(place, traits.ITERATOR_INITIALIZERS):
                yield from initializer.inputs(part)[:1]
        elif op in traits.QUEUES:
            for enqueue in self._fillers(place, traits.ENQUEUES):
                yield from enqueue.inputs()[1 + part :][:1]

    def sources(self, place: Place) -> Iterator[Place]:
        """One step back."""
        op, (scope, ref, part) = place.op, place
        if self._is_given(place):
            return
        if ref.node in scope.arguments:
            yield from self._passed_as(place)
        elif op in _KEEPS_STRINGS:
            yield from place.inputs(part)[:1]
        elif op == "IdentityN":
            yield from place.inputs(part)[ref.index :][:1]
        elif op and callee(self._graph, place.node):
            yield from self._returned_as(place)
        elif part is not None:
            yield from self._element_sources(place, part)
        elif op in ("Pack", "ConcatV2"):
            yield from place.inputs()[: -1 if op == "ConcatV2" else None]
        elif op in traits.DEQUEUES or op in traits.ITERATOR_GETS:
            yield from place.inputs(ref.index)[:1]
        elif op in traits.QUEUES:  # as a reader takes it
            yield place._replace(part=0)
        elif op in traits.VARIABLES or op == "SummaryWriter":
            for edge in scope.readers_of(ref):
                if scope.ops[edge.node] in traits.ASSIGNMENTS | {"CreateSummaryFileWriter"}:
                    yield from (Place(scope, each) for each in scope.data_inputs(edge.node)[1:2])

    def origins(self, place: Place) -> list[Place]:
        """Where the ways back end."""
        return [each for each in walk([place], self.sources) if not any(self.sources(each))]

    def _is_given(self, place: Place) -> bool:
        return not place.scope.function and (place.ref in self._fed or place.ref.node in self._assets)

    def held_by(self, origin: Place) -> list[str] | None:
        """None if it is computed or fed."""
        if self._is_given(origin):
            return None if origin.ref in self._fed else [self._assets[origin.ref.node]]
        if origin.op != "Const":
            return None
        held: list[str] = []
        for value in attribute_values(self._graph, origin.scope, origin.ref.node, "value"):
            if value is None:
                return None
            try:
                strings = constants.read_strings(value.tensor)
            except ValueError:
                return None
            is_all_empty = not strings and constants.elements(value.tensor.tensor_shape) > 0
            held += [""] if is_all_empty else map(os.fsdecode, strings)
        return held

    def values(self, place: Place, most: int | None) -> list[str | None]:
        """Every string that it may hold, up to `most` from each constant, with None for one that is computed or fed."""
        found: list[str | None] = []
        for held in map(self.held_by, self.origins(place)):
            found += [None] if held is None else held[:most]
        return list(dict.fromkeys(found)) or [None]


class PickedStrings(Strings):
    """Also follows a string that is picked out of a batch, or that comes out of a branch."""

    def sources(self, place: Place) -> Iterator[Place]:
        if place.op in traits.SELECTIONS:
            yield from place.inputs()[traits.SELECTIONS[place.op] :][:1]
        elif place.op == "Merge":
            yield from place.inputs()
        elif place.op in traits.BRANCHES:
            yield from self._returned_as(place)
        else:
            yield from super().sources(place)

    def behind(self, places: Iterable[Place]) -> set[Place]:
        return set(walk(places, self.sources))

    def decoded_by(self, ops: Container[str]) -> set[Place]:
        """Every tensor whose strings reach one of these decoders."""
        decoders = places_run_by(self._graph, self._nodes, ops)
        return self.behind(first for decoder in decoders for first in decoder.inputs()[:1])
