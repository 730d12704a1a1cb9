"""Building a GraphDef node by node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.capi import encode

#: Any producer this recent reads `shape {}` as a scalar, and every supported TensorFlow accepts it.
PRODUCER = 1000


@dataclass(frozen=True)
class Type:
    name: str


@dataclass(frozen=True)
class Types:
    names: Sequence[str]


@dataclass(frozen=True)
class Dims:
    shape: Sequence[int | None] | None


Attr = bool | int | str | bytes | Type | Types | Dims | list[str]


def set_attr(node: protos.NodeDef, name: str, value: Attr) -> None:
    attr = node.attr[name]
    attr.Clear()
    if isinstance(value, bool):
        attr.b = value
    elif isinstance(value, int):
        attr.i = value
    elif isinstance(value, str | bytes):
        attr.s = encode(value) if isinstance(value, str) else value
    elif isinstance(value, Type):
        attr.type = dtypes.code(value.name)
    elif isinstance(value, Dims):
        constants.write_shape(attr.shape, value.shape)
    elif isinstance(value, Types):
        attr.list.SetInParent()
        attr.list.type.extend(map(dtypes.code, value.names))
    else:
        attr.list.SetInParent()
        attr.list.s.extend(map(encode, value))


def become(node: protos.NodeDef, op: str, inputs: Sequence[str], **attrs: Attr) -> None:
    """Turn a node into another op, keeping only its name and device."""
    inputs = list(inputs)
    node.op = op
    for field in ("input", "attr", "experimental_type"):
        node.ClearField(field)
    node.input.extend(inputs)
    for name, value in attrs.items():
        set_attr(node, name, value)


def become_constant(node: protos.NodeDef, value: object, dtype: str, controls: Sequence[str] = ()) -> None:
    become(node, "Const", controls, dtype=Type(dtype))
    constants.write_tensor(node.attr["value"].tensor, value, dtype)


class Builder:
    """Adds nodes to a GraphDef on one device. Each method returns the new node's name, made unique if need be."""

    def __init__(self, graph_def: protos.GraphDef | None = None, device: str = "") -> None:
        self.graph_def = protos.GraphDef(versions={"producer": PRODUCER}) if graph_def is None else graph_def  # type: ignore[arg-type]
        self.device = device
        self._names = {node.name: 0 for node in self.graph_def.node}

    def _node(self, name: str, device: str | None) -> protos.NodeDef:
        unique = name
        while unique in self._names:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 0
        return self.graph_def.node.add(name=unique, device=self.device if device is None else device)

    def add(self, op: str, name: str, inputs: Sequence[str] = (), device: str | None = None, **attrs: Attr) -> str:
        node = self._node(name, device)
        become(node, op, inputs, **attrs)
        return node.name

    def constant(self, name: str, value: object, dtype: str, device: str | None = None) -> str:
        node = self._node(name, device)
        become_constant(node, value, dtype)
        return node.name

    def placeholder(self, name: str, dtype: str, shape: Sequence[int | None] | None, device: str | None = None) -> str:
        return self.add("Placeholder", name, (), device, dtype=Type(dtype), shape=Dims(shape))

    def cast(self, name: str, tensor: str, source: str, target: str) -> str:
        return tensor if source == target else self.add("Cast", name, [tensor], SrcT=Type(source), DstT=Type(target))

    def reshape(self, name: str, tensor: str, dtype: str, shape: Sequence[int]) -> str:
        return self.add(
            "Reshape",
            name,
            [tensor, self.constant(name + "/shape", shape, "int64")],
            T=Type(dtype),
            Tshape=Type("int64"),
        )
