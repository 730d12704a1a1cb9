"""The ids and words that an input can pick: the rows of an embedding, the depth of a one-hot, the keys of a table."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfctl.files.inputs import read_all
from tfctl.graphs.analysis.dataflow import Sources
from tfctl.graphs.analysis.strings import Place, Strings, places_run_by
from tfctl.graphs.formats.companions import assets
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import io_ops, traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.call_edges import ScopedRef
from tfctl.graphs.ir.walk import walk
from tfctl.notation import GIB
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Ref

#: They hand on their inputs' values unchanged, in whatever order or shape.
_MOVERS = {*traits.CARRIERS, *traits.PASS_THROUGH, *traits.CALLING, *traits.REARRANGEMENTS, *traits.SELECTIONS}
#: They leave a table of weights its rows.
_KEEP_ROWS = {*traits.CARRIERS, *traits.PASS_THROUGH, *traits.CALLING, "Cast", "Dequantize"}
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(frozen=True)
class Domain:
    """The ids from 0 up to `size`, or that many `keys`."""

    size: int
    keys: Sequence[bytes | int] = ()


class _Pick(NamedTuple):
    """One node that an id leads to."""

    size: int
    #: Whether the node fails on an id past its size.
    is_strict: bool
    #: Whether it holds only one part of a partitioned table.
    is_part: bool


class IdDomains:
    """For the tensors of a model, while its top-level nodes in `needed` run."""

    def __init__(self, model: Model, needed: set[str], fed: Collection[Ref]) -> None:
        self._graph = graph = model.index
        self._needed, self._sources = needed, Sources(graph, needed, fed)
        self._strings = Strings(graph, graph.nodes, assets(model))

    def _op(self, tensor: ScopedRef) -> str:
        """That of a call of a function, and of an argument, is Identity."""
        op = tensor[0].ops.get(tensor[1].node, "Identity")
        return "Identity" if op in self._graph.functions else op

    def _constant(self, tensor: ScopedRef) -> int | None:
        for scope, ref in walk([tensor], lambda each: self._sources(each) if self._op(each) in _KEEP_ROWS else ()):
            value = scope.constant(ref)
            if value is not None and constants.elements(value.tensor_shape) == 1:
                return int(constants.read_tensor(value).item())
        return None

    def _rows(self, table: ScopedRef, axis: int) -> int | None:
        def first_source(tensor: ScopedRef) -> list[ScopedRef]:
            return list(self._sources(tensor))[:1] if self._op(tensor) in _KEEP_ROWS else []

        scope, ref = list(walk([table], first_source))[-1]
        shape = None
        if scope.ops.get(ref.node) in traits.VARIABLES:
            shape = constants.read_shape(attribute(scope.nodes[ref.node], "shape").shape)
        elif (value := scope.constant(ref)) is not None:
            shape = constants.read_shape(value.tensor_shape)
        return shape[axis] if shape and -len(shape) <= axis < len(shape) else None

    def _same_values(self, tensor: ScopedRef) -> Iterator[ScopedRef]:
        """The tensors that ids or words may have come from. Keras takes ids as floats, and casts them."""
        op, code = self._op(tensor), tensor[0].type_of(tensor[1])
        if op in traits.SHAPE_ONLY or op in traits.TABLE_LOOKUPS or op in traits.EXAMPLE_PARSERS:
            return
        if dtypes.is_float(dtypes.name(code)) and op not in _MOVERS:
            return
        sources = list(self._sources(tensor))
        for scope, ref in sources[:1] if op in traits.GATHERS or op in traits.REARRANGEMENTS - {"Pack"} else sources:
            if op == "Cast" or scope.type_of(ref) == code:
                yield scope, ref

    def _behind(self, place: Place) -> list[ScopedRef]:
        return list(walk([(place.scope, place.ref)], self._same_values))

    @cached_property
    def _picks(self) -> dict[ScopedRef, list[_Pick]]:
        picks = defaultdict[ScopedRef, list[_Pick]](list)
        for node in places_run_by(self._graph, self._needed, traits.ROW_GATHERS | traits.SEGMENT_GATHERS | {"OneHot"}):
            inputs = node.inputs()
            if len(inputs) < 2:
                continue
            if node.op == "OneHot":
                ids, size = inputs[0], self._constant(inputs[1][:2])
            else:
                axis = self._constant(inputs[2][:2]) if node.op == "GatherV2" and len(inputs) > 2 else 0
                ids, size = inputs[1], None if axis is None else self._rows(inputs[0][:2], axis)
            if size and size > 0:
                way = self._behind(ids)
                pick = _Pick(size, node.op != "OneHot", is_part="DynamicPartition" in map(self._op, way))
                for tensor in way:
                    picks[tensor].append(pick)
        return picks

    def _file_keys(self, filler: Place, path: str) -> list[bytes | int]:
        lines = read_all(path, GIB, "a vocabulary").splitlines() if os.path.isfile(path) else []
        column = attribute(filler.node, "key_index").i
        if column == _LINE_NUMBER:
            return list(range(len(lines)))
        if column == _WHOLE_LINE:
            return list(lines)
        rows = (line.split(attribute(filler.node, "delimiter").s or b"\t") for line in lines)
        return [row[column] for row in rows if 0 <= column < len(row)]

    def _keys_from(self, filler: Place) -> Iterator[bytes | int]:
        if filler.op in io_ops.VOCABULARY_READERS:
            for path in filter(None, self._strings.values(filler.inputs()[1], 1)):
                yield from self._file_keys(filler, path)
            return
        for origin in self._strings.origins(filler.inputs()[1]):
            if (value := origin.scope.constant(origin.ref)) is not None:
                yield from constants.read_tensor(value).ravel().tolist()

    def _tables_of(self, user: Place) -> set[Place]:
        return set(self._strings.origins(user.inputs()[0]))

    @cached_property
    def _keys(self) -> dict[ScopedRef, list[bytes | int]]:
        graph, keys = self._graph, defaultdict[ScopedRef, list[bytes | int]](list)
        lookups = [each for each in places_run_by(graph, self._needed, traits.TABLE_LOOKUPS) if len(each.inputs()) > 1]
        of_table = defaultdict[Place, list[bytes | int]](list)
        for filler in places_run_by(graph, graph.nodes, traits.TABLE_INITIALIZERS) if lookups else []:
            for table in self._tables_of(filler) if len(filler.inputs()) > 1 else set():
                of_table[table] += self._keys_from(filler)
        for lookup in lookups:
            own = [key for table in self._tables_of(lookup) for key in of_table[table]]
            for tensor in self._behind(lookup.inputs()[1]):
                keys[tensor] += own
        return keys

    def of(self, place: Place) -> Domain | None:
        tensor, is_text = place[:2], place.scope.type_of(place.ref) == dtypes.code("string")
        keys = [key for key in self._keys.get(tensor, ()) if isinstance(key, bytes) == is_text]
        if keys:
            return with_keys(keys)
        if not (picks := self._picks.get(tensor)) or is_text:
            return None
        parts = sum(pick.size for pick in picks if pick.is_part)
        strict = [parts if pick.is_part else pick.size for pick in picks if pick.is_strict]
        return Domain(min(strict) if strict else max(pick.size for pick in picks))


def with_keys(keys: Sequence[bytes | int]) -> Domain:
    distinct = list(dict.fromkeys(keys))
    return Domain(len(distinct), distinct)
