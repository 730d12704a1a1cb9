"""Attribute values as short text."""

from __future__ import annotations

from typing import Any

from tfctl.notation import show_shape
from tfctl.runtime import constants, dtypes, protos


def _show_tensor(tensor: protos.TensorProto) -> str:
    summary = f"{dtypes.name(tensor.dtype)} {show_shape(constants.read_shape(tensor.tensor_shape))}"
    if constants.elements(tensor.tensor_shape) > 8:
        return summary
    try:
        values = constants.read_tensor(tensor).ravel()
    except ValueError:
        return summary
    return f"{summary} = {' '.join(_show('s' if isinstance(v, bytes) else '', v) for v in values)}"


def _show(kind: str, value: Any) -> str:
    if kind == "s":
        return '"' + str(value[:200], errors="backslashreplace") + ('..."' if len(value) > 200 else '"')
    if kind == "type":
        return dtypes.name(value)
    if kind == "shape":
        return show_shape(constants.read_shape(value))
    if kind == "tensor":
        return _show_tensor(value)
    if kind == "list":
        items = [_show(field.name, item) for field, items in value.ListFields() for item in items]
        return "[" + ", ".join(items[:32]) + (", ...]" if len(items) > 32 else "]")
    return (
        str(value.name)
        if kind == "func"
        else f"{value:.7g}"
        if kind == "f"
        else str(value).lower()
        if kind == "b"
        else str(value)
    )


def show_attribute(value: protos.AttrValue) -> str:
    kind = value.WhichOneof("value")
    return _show(kind, getattr(value, kind)) if kind else "unset"
