"""Finding tensors by the names that people type, and telling their dtypes and shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.analysis.checks import Subject
from tfctl.graphs.analysis.diagnosis import attempt_import
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import PLACEHOLDERS, VARIABLES, attribute
from tfctl.notation import Shape, count, did_you_mean, listing, show_shape
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import CONTROL, Graph, Ref, TensorSpec

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


def describe(spec: TensorSpec) -> str:
    return f"{spec.name} ({spec.dtype}, {show_shape(spec.shape)})"


class Specs:
    """Dtypes and shapes: inferred by TensorFlow where the graph imports, else as the file declares them."""

    def __init__(self, model: Model, imported: Graph | None = None) -> None:
        self._model, self._index, self._imported = model, model.index, imported

    @cached_property
    def _graph(self) -> Graph:
        return self._imported or attempt_import(Subject(self._index), self._model.serialized(), warn=False).graph

    def declared_shape(self, ref: Ref) -> Shape:
        node = self._index.nodes[ref.node]
        if node.op in PLACEHOLDERS or node.op in VARIABLES:
            shape = constants.read_shape(attribute(node, "shape").shape)
            old = self._model.graph_def.versions.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
            unknown = shape == () and old and node.op in PLACEHOLDERS
            if shape is not None and not unknown:
                return shape
        if node.op.startswith("QueueDequeue"):
            return self._dequeued_shape(ref)
        shapes = attribute(node, "_output_shapes").list.shape
        return constants.read_shape(shapes[ref.index]) if 0 <= ref.index < len(shapes) else None

    def _dequeued_shape(self, ref: Ref) -> Shape:
        """TensorFlow does not infer it, but the queue declares the shape of one element."""
        queue, *size = [self._index.nodes.get(source.node) for source in self._index.data_inputs(ref.node)] or [None]
        shapes = attribute(queue, "shapes").list.shape[:] if queue else []
        element = constants.read_shape(shapes[ref.index]) if ref.index < len(shapes) else None
        if element is None or not size:
            return element
        exact = size[0] is not None and size[0].op == "Const" and "Many" in self._index.ops[ref.node]
        batch = attribute(size[0], "value").tensor.int_val[:1] if exact and size[0] else []
        return (batch[0] if batch and batch[0] >= 0 else None, *element)

    def __getitem__(self, ref: Ref) -> TensorSpec:
        index = self._index
        if (self._imported or index.ops.get(ref.node) not in PLACEHOLDERS) and self._graph.has(ref):
            spec = self._graph.spec(ref)
            return (
                replace(spec, shape=self.declared_shape(ref))
                if spec.shape is None and ref.node in index.nodes
                else spec
            )
        dtype = index.type_of(ref)
        for edge in () if dtype else index.readers_of(ref):  # an unknown or absent producer: ask its consumers
            dtype = dtype or index.input_type(edge.node, edge.position)
        shape = self.declared_shape(ref) if ref.node in index.nodes else None
        return TensorSpec(str(ref), dtypes.name(dtype) if dtype else "unknown", shape)

    def describe(self, refs: Iterable[Ref], most: int = 5) -> str:
        return listing((describe(self[ref]) for ref in refs), most)


def wrong_name(model: Model, name: str, ref: Ref, role: str, keys: Iterable[str] = ()) -> Finding | None:
    """Why `ref`, typed as `name`, is not in the graph; None if it is."""
    index = model.index
    if index.has(ref):
        return None
    if ref.node not in index.nodes:
        hint = did_you_mean(ref.node.removesuffix(":0"), [*keys, *index.nodes])
        return error("unknown-name", f"{role} '{name}' is not in {model.path}", hint, name)
    outputs = len(index.output_types(ref.node) or ())
    hint = f"The last is {ref.node}:{outputs - 1}." if outputs else "It can only be named as a node."
    return error(
        "unknown-name", f"{role} '{name}' does not exist: {ref.node} has {count(outputs, 'output')}", hint, name
    )


class Names:
    """Resolves names, and reports all the wrong ones at once in `check`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._wrong: list[Finding] = []

    def tensor(
        self, name: str, role: str, keys: Mapping[str, TensorSpec] | None = None, may_dangle: bool = False
    ) -> Ref:
        """A signature's key wins over a node of the same name, which is still reached as name:0."""
        keys = keys or {}
        ref = Ref.parse(keys[name].name if name in keys else name)
        if ref.index == CONTROL:
            self._wrong.append(error("unknown-name", f"{role} '{name}' is a control input, not a tensor", "", name))
        elif not (may_dangle and self._model.index.readers_of(ref)):
            self._wrong += filter(None, [wrong_name(self._model, name, ref, role, keys)])
        return ref

    def nodes(self, names: Sequence[str], role: str) -> list[str]:
        refs = [Ref(Ref.parse(name).node, CONTROL) for name in names]
        self._wrong += filter(
            None, (wrong_name(self._model, name, ref, role) for name, ref in zip(names, refs, strict=True))
        )
        return [ref.node for ref in refs]

    def check(self) -> None:
        if self._wrong:
            raise TfctlError(Exit.USAGE, *self._wrong)
