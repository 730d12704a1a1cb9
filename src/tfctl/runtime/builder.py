"""Building a GraphDef of tfctl's own, node by node. A user's graph is changed through the Editor instead."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.findings import usage
from tfctl.notation import Namer
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.capi import encode

#: Any producer this recent reads `shape {}` as a scalar, and every supported TensorFlow accepts it.
PRODUCER = 1000


def check_names(container: str, shared_name: str) -> None:
    """TensorFlow accepts any name at import, and fails on a bad one only when the op runs."""
    if container and not re.fullmatch(r"[A-Za-z0-9.][A-Za-z0-9_.\-/]*", container):
        hint = "Use letters, digits and _ . - /, starting with a letter, digit or dot."
        raise usage(f"'{container}' is not a valid container name", hint, "--container")
    if shared_name.startswith("_"):
        raise usage(f"a shared name cannot start with _, as '{shared_name}' does", "", "--shared-name")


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


class Builder:
    """Adds nodes on one device. Each method returns the new node's name, made unique if need be."""

    def __init__(self, device: str = "") -> None:
        self.graph_def = protos.GraphDef(versions=protos.VersionDef(producer=PRODUCER))
        self.device = device
        self._names = Namer()

    def add(self, op: str, name: str, inputs: Sequence[str] = (), device: str | None = None, **attrs: Attr) -> str:
        device = self.device if device is None else device
        node = self.graph_def.node.add(name=self._names.claim(name), op=op, input=inputs, device=device)
        for key, value in attrs.items():
            set_attr(node, key, value)
        return node.name

    def constant(self, name: str, value: object, dtype: str, device: str | None = None) -> str:
        name = self.add("Const", name, (), device, dtype=Type(dtype))
        constants.write_tensor(self.graph_def.node[-1].attr["value"].tensor, value, dtype)
        return name

    def placeholder(self, name: str, dtype: str, shape: Sequence[int | None] | None, device: str | None = None) -> str:
        return self.add("Placeholder", name, (), device, dtype=Type(dtype), shape=Dims(shape))

    def cast(self, name: str, tensor: str, source: str, target: str) -> str:
        return tensor if source == target else self.add("Cast", name, [tensor], SrcT=Type(source), DstT=Type(target))

    def reshape(self, name: str, tensor: str, dtype: str, shape: Sequence[int]) -> str:
        # On a GPU an int32 constant stays on the host, where a shape is read. An int64 one is copied back at each run.
        index = "int32" if max(shape, default=0) < 2**31 else "int64"
        dims = self.constant(name + "/shape", shape, index)
        return self.add("Reshape", name, [tensor, dims], T=Type(dtype), Tshape=Type(index))
