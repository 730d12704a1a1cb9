"""A node's attributes: reading them, and showing them as short text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tfctl.notation import Shape, show_shape
from tfctl.runtime import constants, dtypes, protos, registry

COLOCATED = b"loc:@"
_MOST_ELEMENTS, _MOST_ITEMS, _MOST_BYTES = 8, 32, 200


def attribute(node: protos.NodeDef, name: str, definition: protos.OpDef | None = None) -> protos.AttrValue:
    """A node's attribute, else its default, else an empty value. Plain indexing would add it to the node."""
    if name in node.attr:
        return node.attr[name]
    if definition := definition or registry.op_def(node.op):
        for declared in definition.attr:
            if declared.name == name:
                return declared.default_value
    return protos.AttrValue()


def text_attribute(node: protos.NodeDef, name: str) -> str:
    return attribute(node, name).s.decode(errors="backslashreplace")


def dtype_attribute(node: protos.NodeDef, name: str = "dtype") -> str:
    return dtypes.name(attribute(node, name).type)


def noted_shape(node: protos.NodeDef, output: int, key: str = "_output_shapes") -> Shape:
    """The shape that the file records for one of a node's outputs."""
    shapes = attribute(node, key).list.shape
    return constants.read_shape(shapes[output]) if 0 <= output < len(shapes) else None


def colocated_with(node: protos.NodeDef) -> list[str]:
    if "_class" not in node.attr:
        return []
    entries = node.attr["_class"].list.s
    return [entry.removeprefix(COLOCATED).decode(errors="replace") for entry in entries if entry.startswith(COLOCATED)]


class Origin(NamedTuple):
    """A node of a function. Both are empty where they do not apply."""

    node: str
    function: str

    def __str__(self) -> str:
        return f"{self.node}@{self.function}" if self.function else self.node


def origin_of(node: protos.NodeDef) -> Origin:
    """What an inlined node remembers, in the field that TensorFlow keeps for that."""
    info = node.experimental_debug_info
    return Origin("".join(info.original_node_names[:1]), "".join(info.original_func_names[:1]))


def unknown_attributes_of(node: protos.NodeDef, known: set[str]) -> list[str]:
    """A name that starts with _ is a note, which any op may carry."""
    return [key for key in node.attr if key not in known and not key.startswith("_")]


def functions_in(value: protos.AttrValue) -> list[protos.NameAttrList]:
    kind = value.WhichOneof("value")
    if kind == "func":
        return [value.func]
    return list(value.list.func) if kind == "list" else []


def passed_functions(node: protos.NodeDef) -> list[protos.NameAttrList]:
    """The functions that a call, branch or loop runs."""
    keys = (key for key in sorted(node.attr) if not key.startswith("_"))
    return [function for key in keys for function in functions_in(node.attr[key])]


def function_values(attributes: Iterable[protos.AttrValue]) -> Iterator[protos.NameAttrList]:
    """The functions in these attributes, and in those functions' own attributes."""
    values = list(attributes)
    while values:
        for function in functions_in(values.pop()):
            yield function
            values += function.attr.values()


def mentioned_functions(node: protos.NodeDef) -> Iterator[str]:
    """Every name by which a node could call a function: its op, and its function-valued attributes."""
    yield node.op
    for function in function_values(node.attr.values()):
        yield function.name


def _show_bytes(value: bytes) -> str:
    text = value[:_MOST_BYTES].decode(errors="backslashreplace")
    return f'"{text}..."' if len(value) > _MOST_BYTES else f'"{text}"'


def _show_tensor(tensor: protos.TensorProto) -> str:
    summary = f"{dtypes.name(tensor.dtype)} {show_shape(constants.read_shape(tensor.tensor_shape))}"
    if constants.elements(tensor.tensor_shape) > _MOST_ELEMENTS:
        return summary
    try:
        values = constants.read_tensor(tensor).ravel()
    except ValueError:
        return summary
    words = [_show_bytes(value) if isinstance(value, bytes) else str(value) for value in values]
    return f"{summary} = {' '.join(words)}"


def _show_list(value: protos.AttrValue.ListValue) -> str:
    items = [_show(field.name, item) for field, items in value.ListFields() for item in items]
    if len(items) > _MOST_ITEMS:
        items = [*items[:_MOST_ITEMS], "..."]
    return f"[{', '.join(items)}]"


def _show(kind: str, value: Any) -> str:
    match kind:
        case "s":
            return _show_bytes(value)
        case "type":
            return dtypes.name(value)
        case "shape":
            return show_shape(constants.read_shape(value))
        case "tensor":
            return _show_tensor(value)
        case "list":
            return _show_list(value)
        case "func":
            return str(value.name)
        case "f":
            return f"{value:.7g}"
        case "b":
            return str(value).lower()
    return str(value)


def show_attribute(value: protos.AttrValue) -> str:
    kind = value.WhichOneof("value")
    return _show(kind, getattr(value, kind)) if kind else "unset"
