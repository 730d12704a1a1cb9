"""The FLOPs of a model's convolutions and matrix products: twice their multiply-adds."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, text_attribute
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.passes.pruning.cut import copy_for_cut, cut
from tfctl.notation import Shape, show_shape
from tfctl.runtime import constants, protos
from tfctl.runtime.builder import Dims, Type
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec

#: A constant with more elements than this is a weight, whose values decide no shape.
_MOST_SHAPE_ELEMENTS = 4096
_INPUTS = traits.PLACEHOLDERS | traits.PIPELINE_ENDS


@dataclass(frozen=True)
class Flops:
    #: For each top-level node that has any; None where they cannot be told.
    by_node: dict[str, int | None]
    #: The first such node, and why.
    unknown_at: str = ""
    reason: str = ""

    @property
    def total(self) -> int | None:
        return self.of(self.by_node)

    def of(self, nodes: Collection[str]) -> int | None:
        counts = [self.by_node[name] for name in nodes if name in self.by_node]
        return None if None in counts else sum(count or 0 for count in counts)


def shapes_of_part(model: Model, nodes: Collection[str], *, batch_of_one: bool) -> Specs:
    """Has TensorFlow infer the shapes of these nodes, in a copy without the weights' values."""
    index, declared = model.index, Specs(model, inferred=False)
    wanted = [Ref(name, CONTROL) for name in nodes]
    needed, points = index.needed_by(wanted), dict[Ref, TensorSpec]()
    for name in needed:
        value = index.constant(Ref(name, 0))
        if value and constants.elements(value.tensor_shape) > _MOST_SHAPE_ELEMENTS:
            shape = constants.read_shape(value.tensor_shape)
            points[Ref(name, 0)] = TensorSpec(f"{name}:0", dtype_attribute(index.nodes[name]), shape)
    editor = copy_for_cut(index, points, wanted)
    cut(editor, stand_ins=points, outputs=wanted)
    for name in editor.index.with_op(_INPUTS):
        for ref in index.outputs(name):
            spec = declared[ref]
            if spec.shape and Ref(name, 0) not in points:
                shape = (1, *spec.shape[1:]) if batch_of_one and spec.shape[0] is None else spec.shape
                stand_in = editor.add("Placeholder", f"{name}/sized", dtype=Type(spec.dtype), shape=Dims(shape))
                editor.replace_uses({ref: Ref(stand_in, 0)})
    return Specs(replace(model, graph_def=editor.graph_def, data=None, inlined_from=None))


def _elements(shape: Sequence[int | None] | None) -> int | None:
    if shape is None or None in shape:
        return None
    return math.prod(dim or 0 for dim in shape)


def _dim(shape: Shape, axis: int) -> int | None:
    return shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None


def _summed_in_einsum(equation: str, shapes: Sequence[Shape]) -> int | None:
    operands, _, result = equation.partition("->")
    sizes: dict[str, int | None] = {}
    for labels, shape in zip(operands.split(","), shapes, strict=False):
        before, _, after = labels.partition("...")
        axes = [*enumerate(before), *enumerate(after, -len(after))]
        for axis, label in axes:
            if label not in result:
                sizes[label] = sizes.get(label) or _dim(shape, axis)
    return _elements(list(sizes.values()))


def _factors(node: protos.NodeDef, inputs: Sequence[Shape], output: Shape) -> tuple[Shape, int | None]:
    """A tensor, and the multiply-adds that each of its elements stands for."""
    if node.op == "Einsum":
        return output, _summed_in_einsum(text_attribute(node, "equation"), inputs) if len(inputs) > 1 else 0
    first, second, third = [*inputs, None, None, None][:3]  # a damaged node may lack some
    if node.op in traits.MATRIX_PRODUCTS:
        turns_first, turns_second = (attribute(node, key).b for key in traits.MATRIX_PRODUCTS[node.op])
        inner = _dim(first, -2 if turns_first else -1)
        if inner is None:
            inner = _dim(second, -1 if turns_second else -2)
        return output, inner
    if second is None:
        return output, None
    if node.op in traits.DEPTHWISE_CONVOLUTIONS:
        return output, _elements(second[:-2])
    if node.op in traits.TRANSPOSED_CONVOLUTIONS:
        return third, _elements(second[:-1])
    return output, _elements(second[:-1])


class _Counter:
    def __init__(self, model: Model, nodes: Collection[str]) -> None:
        self._index = model.index
        index, declared = model.index, Specs(model, inferred=False)
        entries = index.with_op(traits.LOOP_ENTRIES)
        self._in_tf1_loop = index.descendants(entries, stop=set(index.with_op(traits.LOOP_EXITS)))
        self._specs = shapes_of_part(model, nodes, batch_of_one=True)

        def has_open_size(name: str) -> bool:
            """Whether a size after the batch is unknown."""
            return any(None in (declared[ref].shape or ())[1:] for ref in index.outputs(name))

        # A reshape can fold such a size into the first axis, which must then not be taken for the batch.
        self._after_open_input = index.descendants(filter(has_open_size, index.with_op(_INPUTS)))

    def count(self, name: str) -> int | str:
        """The node's FLOPs, or the reason why they cannot be told."""
        node, index = self._index.nodes[name], self._index
        if name in self._in_tf1_loop or node.op in traits.LOOPS:
            return "a loop decides how often its arithmetic runs"
        if node.op in traits.BRANCHES:
            return "a condition decides which arithmetic runs"
        if node.op not in traits.PRODUCTS or node.op in traits.OPAQUE_PRODUCTS:
            return f"its op, {node.op}, does not show its arithmetic"
        inputs = [self._specs[ref].shape for ref in self._specs.index.data_inputs(name)]
        shape, multiply_adds = _factors(node, inputs, self._specs[Ref(name, 0)].shape)
        if shape and shape[0] is None and name not in self._after_open_input:
            shape = (1, *shape[1:])
        elements = _elements(shape)
        if elements is None or multiply_adds is None:
            given = " and ".join(map(show_shape, inputs[:2]))
            return f"a size other than the batch is unknown ({index.ops[name]} of {given})"
        return 2 * elements * multiply_adds


def count_flops(model: Model, sources: Mapping[Scope, set[str]]) -> Flops:
    """`sources` are the nodes that the outputs' values depend on."""
    index = model.index
    computing = {
        scope.function.signature.name
        for scope, names in sources.items()
        if scope.function and names.intersection(scope.with_op(traits.PRODUCTS))
    }

    def computes(name: str) -> bool:
        if index.ops[name] in traits.PRODUCTS:
            return True
        return bool(computing) and not computing.isdisjoint(index.functions_called_by([name]))

    nodes = [name for name in index.nodes if name in sources[index] and computes(name)]
    if not nodes:
        return Flops({})
    counter = _Counter(model, nodes)
    counts = {name: counter.count(name) for name in nodes}
    by_node = {name: count if isinstance(count, int) else None for name, count in counts.items()}
    for name, count in counts.items():
        if isinstance(count, str):
            return Flops(by_node, unknown_at=name, reason=count)
    return Flops(by_node)
