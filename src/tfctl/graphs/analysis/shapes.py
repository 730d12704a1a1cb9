"""The dtype and shape of any tensor, in graphs that do not import too."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from tfctl.graphs.analysis.checking.diagnosis import attempt_import
from tfctl.graphs.analysis.checking.faults import Subject
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, noted_shape
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import Shape, listing, show_shape
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Graph, Ref, TensorSpec

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


def describe(spec: TensorSpec) -> str:
    return f"{spec.name} ({spec.dtype}, {show_shape(spec.shape)})"


class Specs:
    """Dtypes and shapes: inferred by TensorFlow where the graph imports, else as the file declares them."""

    def __init__(self, model: Model, imported: Graph | None = None, *, inferred: bool = True) -> None:
        """With `inferred` false, nothing is imported."""
        self._model, self._index, self._imported, self._inferred = model, model.index, imported, inferred

    @property
    def index(self) -> GraphIndex:
        return self._index

    @cached_property
    def _graph(self) -> Graph:
        if self._imported:
            return self._imported
        return attempt_import(Subject(self._index, self._model.label), self._model.serialized(), warn=False).graph

    def _declared_shape(self, ref: Ref) -> Shape:
        node = self._index.nodes.get(ref.node)
        if node is None:
            return None
        if node.op in traits.PLACEHOLDERS or node.op in traits.VARIABLES:
            shape = constants.read_shape(attribute(node, "shape").shape)
            is_old = self._model.graph_def.versions.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
            means_unknown = shape == () and is_old and node.op in traits.PLACEHOLDERS
            if shape is not None and not means_unknown:
                return shape
        if node.op in traits.DEQUEUES:
            return self._dequeued_shape(ref)
        return noted_shape(node, ref.index, "output_shapes" if node.op in traits.ITERATOR_GETS else "_output_shapes")

    def _dequeued_shape(self, ref: Ref) -> Shape:
        """TensorFlow does not infer it, but the queue declares the shape of one element."""
        index, inputs = self._index, self._index.data_inputs(ref.node)
        if not inputs or inputs[0].node not in index.nodes:
            return None
        shapes = attribute(index.nodes[inputs[0].node], "shapes").list.shape
        element = constants.read_shape(shapes[ref.index]) if ref.index < len(shapes) else None
        if element is None or len(inputs) == 1:
            return element
        size = index.constant(inputs[1])
        if index.ops[ref.node] in traits.FULL_BATCH_DEQUEUES and size and size.int_val and size.int_val[0] >= 0:
            return (size.int_val[0], *element)
        return (None, *element)

    def _declared_dtype(self, ref: Ref) -> str:
        """Where the producer is unknown or absent, its consumers tell."""
        index = self._index
        dtype = index.type_of(ref)
        if not dtype:
            wanted = (index.input_type(edge.node, edge.position) for edge in index.readers_of(ref))
            dtype = next((each for each in wanted if each), 0)
        return dtypes.name(dtype) if dtype else "unknown"

    def __getitem__(self, ref: Ref) -> TensorSpec:
        is_plain = not self._imported and self._index.ops.get(ref.node) in traits.PLACEHOLDERS  # not worth an import
        if is_plain or not self._inferred or not self._graph.has(ref):
            return TensorSpec(str(ref), self._declared_dtype(ref), self._declared_shape(ref))
        spec = self._graph.spec(ref)
        return replace(spec, shape=self._declared_shape(ref)) if spec.shape is None else spec

    def describe(self, refs: Iterable[Ref], most: int = 5) -> str:
        return listing((describe(self[ref]) for ref in refs), most)
