"""Sizes that a graph merely declares. A few bytes can ask TensorFlow, or tfctl, for gigabytes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tfctl.findings import bad_file
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import GIB, MAX_INT64, show_size
from tfctl.runtime import constants, dtypes, protos

#: Inputs and outputs that are counted by an attribute, such as num_split or N, and have no text of their own.
MOST_FOR_A_NODE, MOST_FOR_A_GRAPH = 100_000, 1_000_000
MOST_CONSTANT_BYTES = 4 * GIB
#: TensorFlow itself refuses a count above this, at once.
_INT32_MAX = 2**31 - 1
_MOST_DIMENSIONS = 254


def _counts(scope: Scope) -> Iterator[tuple[str, str, int]]:
    for op, names in scope.by_op.items():
        if definition := scope.definition(op):
            keys = {argument.number_attr for argument in (*definition.input_arg, *definition.output_arg)} - {""}
            for key in sorted(keys):
                for name in names:
                    yield name, key, attribute(scope.nodes[name], key, definition).i


def check_counts(index: GraphIndex, path: str) -> None:
    total = 0
    for scope in index.scopes:
        for name, key, number in _counts(scope):
            unwritten = number - len(scope.nodes[name].input)
            if unwritten <= 0 or number > _INT32_MAX:
                continue
            total += unwritten
            if unwritten > MOST_FOR_A_NODE or total > MOST_FOR_A_GRAPH:
                label = scope.label(name)
                message = f"{path}: the node {label} declares {number:,} tensors in its attribute {key}"
                hint = f"The limit is {MOST_FOR_A_NODE:,} for a node, and {MOST_FOR_A_GRAPH:,} for all of a graph."
                raise bad_file("too-large", message, hint, label)


def check_constants(index: GraphIndex, nodes: set[str], path: str) -> None:
    """For the nodes that are about to run. A constant that lists one value fills any shape with it."""
    total = 0
    for scope, name in index.run_by(nodes, {"Const"}):
        value = attribute(scope.nodes[name], "value").tensor
        total += constants.elements(value.tensor_shape) * dtypes.size(dtypes.name(value.dtype))
        if total > MOST_CONSTANT_BYTES:
            label = scope.label(name)
            message = f"{path}: with {label}, the constants to be run would take {show_size(total)}"
            raise bad_file("too-large", message, f"The limit is {show_size(MOST_CONSTANT_BYTES)}.", label)


def _is_possible(shape: protos.TensorShapeProto) -> bool:
    sizes = [dim.size for dim in shape.dim]
    if len(sizes) > _MOST_DIMENSIONS or min(sizes, default=0) < 0:
        return False
    return math.prod(size or 1 for size in sizes) <= MAX_INT64


def check_function_tensors(index: GraphIndex, nodes: set[str], path: str) -> None:
    """For the functions that these nodes call. The importer does not look there, and a session aborts on the shape."""
    for body in map(index.body, index.functions_available_to(index.nodes[name] for name in nodes)):
        for name, node in body.nodes.items():
            for key, value in node.attr.items():
                tensors = [value.tensor] if value.HasField("tensor") else value.list.tensor
                if not all(_is_possible(tensor.tensor_shape) for tensor in tensors):
                    label = body.label(name)
                    message = f"{path}: the attribute {key} of {label} holds a tensor of an impossible shape"
                    raise bad_file("corrupt", message, "Export the model again.", label)
                said = attribute(node, "dtype").type if node.op == "Const" else 0
                if any(dtypes.is_ref(tensor.dtype) or said not in (0, tensor.dtype) for tensor in tensors):
                    message = f"{path}: the attribute {key} of {body.label(name)} holds a tensor of a wrong dtype"
                    raise bad_file("corrupt", message, "Export the model again.", body.label(name))
