"""A table like Keras's summary. A graph has no layers, so its name scopes stand in for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.walk import walk
from tfctl.inspecting.description import Description
from tfctl.inspecting.flops import shapes_of_part
from tfctl.notation import Shape
from tfctl.runtime import dtypes
from tfctl.runtime.graph import CONTROL, Ref

Path = tuple[str, ...]
_INPUTS = traits.INPUTS | traits.PIPELINE_ENDS


@dataclass(frozen=True)
class Layer:
    name: str
    ops: dict[str, int]
    #: Of its last tensor.
    shape: Shape
    parameters: int
    flops: int | None


def path_of(model: Model, name: str) -> Path:
    """A node's scopes and its own name, without the parts that only name a call."""
    parts, kept = name.split("/"), []
    for end, part in enumerate(parts, 1):
        prefix = "/".join(parts[:end])
        if end == len(parts) or prefix not in model.index.nodes or not model.is_glue(prefix):
            kept.append(part)
    return tuple(kept)


def _owned(index: GraphIndex, computing: Sequence[str]) -> dict[str, list[str]]:
    """For each node that takes data, itself and the weights and constants that it is the first to use."""
    taken, owned = set(computing), {}

    def untaken_sources(name: str) -> list[str]:
        return [ref.node for ref in index.data_inputs(name) if ref.node in index.nodes and ref.node not in taken]

    for name in computing:
        owned[name] = list(walk([name], untaken_sources))
        taken.update(owned[name])
    return owned


def _scopes_to_open(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Scopes that are a model rather than a layer: they hold most of the `paths`, in scopes of their own.

    Each comes with whether it holds them all. That is a line of scopes, since only one can hold more than half.
    """
    scope: Path = ()
    inside = list(paths)
    while True:
        groups: dict[str, list[Path]] = defaultdict(list)
        for path in inside:
            if len(path) > len(scope) + 1:
                groups[path[len(scope)]].append(path)
        name, inside = max(groups.items(), key=lambda item: len(item[1]), default=("", []))
        scope = (*scope, name)
        deeper = [path[len(scope)] for path in inside if len(path) > len(scope) + 1]
        holds_all = len(inside) == len(paths)
        holds_most, is_mostly_scopes = 2 * len(inside) > len(paths), 2 * len(deeper) > len(inside)
        has_several_scopes = len(set(deeper)) > 1
        if not (holds_most and is_mostly_scopes and (holds_all or has_several_scopes)):
            return
        yield scope, holds_all


def _layer_name(path: Path, opened: Mapping[Path, bool]) -> str:
    """The scopes that hold the whole model are left out."""
    start, end = 0, 1
    while end < len(path) and path[:end] in opened:
        if opened[path[:end]]:
            start = end
        end += 1
    return "/".join(path[start:end])


class _Table:
    def __init__(self, description: Description) -> None:
        self._description, self._model, self._index = description, description.model, description.model.index
        index, live = self._index, description.sources[description.model.index]
        fed = index.descendants(name for name in index.with_op(_INPUTS) if name in live) & live
        shown = fed or live  # a graph with no input is shown whole
        computing = [name for name in index.order if name in shown]
        self._owned = _owned(index, computing)
        self._computing = [name for name in computing if self._is_real(name)]
        self._outputs: dict[str, list[Ref]] = defaultdict(list)
        for ref in description.outputs:
            self._outputs[ref.node].append(ref)

    def _is_real(self, name: str) -> bool:
        """Not what a function has before each result, nor what is left of a call."""
        is_result = (
            self._model.is_inner(name) and self._index.ops[name] == "Identity" and len(path_of(self._model, name)) == 1
        )
        return not is_result and not self._model.is_glue(name)

    def _parameters(self, name: str) -> int:
        index, parameters = self._index, self._description.parameters
        places = [(scope, node) for scope in map(index.body, index.functions_called_by([name])) for node in scope.nodes]
        return sum(parameters.get(place, 0) for place in [*((index, node) for node in self._owned[name]), *places])

    def members(self) -> dict[str, list[str]]:
        paths = {name: path_of(self._model, name) for name in self._computing}
        weighted = [path for name, path in paths.items() if self._parameters(name) > 1]
        computed = [path for name, path in paths.items() if self._index.ops[name] not in _INPUTS]
        opened = dict(_scopes_to_open(weighted or computed))
        members: dict[str, list[str]] = defaultdict(list)
        for name, path in paths.items():
            members[_layer_name(path, opened)].append(name)
        return members

    def _last_tensor(self, names: Sequence[str]) -> Ref:
        """The last that leaves the layer, and of those a float's if there is one: a mask often leaves after it."""
        index, inside, live = self._index, set(names), self._description.sources[self._index]
        leaving = [ref for name in names for ref in self._outputs.get(name, ())]
        for name in names:
            edges = (edge for edge in index.consumers.get(name, ()) if edge.node in live and edge.node not in inside)
            leaving += [Ref(name, edge.source_index) for edge in edges if edge.source_index != CONTROL]
        floats = [ref for ref in leaving if dtypes.is_float(dtypes.name(index.type_of(ref)))]
        position = {name: number for number, name in enumerate(names)}
        return max(floats or leaving or [Ref(names[-1], 0)], key=lambda ref: (position[ref.node], -ref.index))

    def layers(self) -> list[Layer]:
        specs, layers = shapes_of_part(self._model, self._computing, batch_of_one=False), []
        for title, names in self.members().items():
            nodes = {node for name in names for node in self._owned[name]}
            layer = Layer(
                name=title,
                ops=self._description.count_ops(nodes),
                shape=specs[self._last_tensor(names)].shape,
                parameters=sum(map(self._parameters, names)),
                flops=self._description.flops.of(nodes),
            )
            layers.append(layer)
        return layers


def layers_of(description: Description) -> list[Layer]:
    return _Table(description).layers()


def layer_names(description: Description) -> dict[str, str]:
    """The layer of each node that takes data."""
    return {node: layer for layer, nodes in _Table(description).members().items() for node in nodes}


def output_layers(description: Description) -> dict[Ref, str]:
    """The layer that gives each output, behind whatever only hands it on."""
    layers, index, found = layer_names(description), description.model.index, {}
    for output in description.outputs:
        ref = output
        while ref.node not in layers and index.ops.get(ref.node) in ("Identity", "IdentityN"):
            ref = index.data_inputs(ref.node)[ref.index]
        if ref.node in layers:
            found[output] = layers[ref.node]
    return found
