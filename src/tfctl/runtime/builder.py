"""Adding nodes of tfctl's own: to a new GraphDef, or beside those of a user's graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Protocol

from tfctl.notation import Namer
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import Ref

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


@dataclass(frozen=True)
class Shapes:
    shapes: Sequence[Sequence[int | None] | None]


@dataclass(frozen=True)
class Function:
    name: str


#: A tensor's name, or with ^ a node's.
Input = str | Ref
Attr = bool | int | str | bytes | Type | Types | Dims | Shapes | Function | list[str]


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
    elif isinstance(value, Function):
        attr.func.name = value.name
    elif isinstance(value, Shapes):
        for shape in value.shapes:
            constants.write_shape(attr.list.shape.add(), shape)
    elif isinstance(value, Types):
        attr.list.SetInParent()
        attr.list.type.extend(map(dtypes.code, value.names))
    else:
        attr.list.SetInParent()
        attr.list.s.extend(map(encode, value))


def after(tensor: Input) -> str:
    """A control input on a tensor's node."""
    return "^" + Ref.parse(str(tensor)).node


class Edited(Protocol):
    """What a builder needs of the `Editor` of a user's graph or function."""

    def add(self, op: str, name: str, inputs: Iterable[Ref] = (), device: str = "", **attrs: Attr) -> str: ...

    def node(self, name: str) -> protos.NodeDef: ...

    def dtype(self, ref: Ref) -> str: ...


class Builder:
    """Adds nodes to a graph of its own, or through `editor` to a user's. Each method returns the new node's name.

    Names get `scope` before them, and are made unique if need be. A node with no input of its own waits for `waits`,
    which in a TF1 loop or branch is what puts it inside.
    """

    def __init__(
        self, device: str = "", *, editor: Edited | None = None, scope: str = "", waits: Sequence[Input] = ()
    ) -> None:
        self.graph_def = protos.GraphDef(versions=protos.VersionDef(producer=PRODUCER))
        self.device, self._editor, self._scope, self._waits = device, editor, scope, list(map(after, waits))
        self._names = Namer()

    def waiting_for(self, *waits: Input) -> Builder:
        """Another builder on the same editor."""
        return Builder(self.device, editor=self._editor, scope=self._scope, waits=waits)

    def within(self, scope: str) -> Builder:
        """Another builder on the same graph, whose names begin with `scope` too."""
        inner = copy(self)
        inner._scope += scope
        return inner

    def dtype(self, tensor: Input) -> str:
        """Only an editor knows it."""
        assert self._editor is not None
        return self._editor.dtype(Ref.parse(str(tensor)))

    def add(self, op: str, name: str, inputs: Sequence[Input] = (), device: str | None = None, **attrs: Attr) -> str:
        name, device = self._scope + name, self.device if device is None else device
        texts = list(map(str, inputs or self._waits))
        if self._editor:
            return self._editor.add(op, name, map(Ref.parse, texts), device, **attrs)
        node = self.graph_def.node.add(name=self._names.claim(name), op=op, input=texts, device=device)
        for key, value in attrs.items():
            set_attr(node, key, value)
        return node.name

    def op(self, op: str, *inputs: Input, **attrs: Attr) -> str:
        """A node that is named after its op."""
        return self.add(op, op, inputs, None, **attrs)

    def apply(self, op: str, *inputs: Input, **attrs: Attr) -> str:
        """For an op whose attribute T is the dtype of its first input."""
        return self.op(op, *inputs, T=Type(self.dtype(inputs[0])), **attrs)

    def constant(self, value: object, dtype: str, *, name: str = "Const", device: str | None = None) -> str:
        name = self.add("Const", name, (), device, dtype=Type(dtype))
        node = self._editor.node(name) if self._editor else self.graph_def.node[-1]
        constants.write_tensor(node.attr["value"].tensor, value, dtype)
        return name

    def placeholder(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int | None] | None,
        device: str | None = None,
        default: str | None = None,
    ) -> str:
        op, inputs = ("PlaceholderWithDefault", [default]) if default else ("Placeholder", [])
        return self.add(op, name, inputs, device, dtype=Type(dtype), shape=Dims(shape))

    def cast(self, tensor: Input, target: str, *, source: str = "", name: str = "Cast") -> str:
        source = source or self.dtype(tensor)
        return (
            str(tensor) if source == target else self.add("Cast", name, [tensor], SrcT=Type(source), DstT=Type(target))
        )

    def reshape(self, tensor: Input, shape: Sequence[int], *, dtype: str = "", name: str = "Reshape") -> str:
        # On a GPU an int32 constant stays on the host, where a shape is read. An int64 one is copied back at each run.
        index = "int32" if max(shape, default=0) < 2**31 else "int64"
        dims = self.constant(shape, index, name=name + "/shape")
        return self.add("Reshape", name, [tensor, dims], T=Type(dtype or self.dtype(tensor)), Tshape=Type(index))

    def select(self, condition: Input, then: Input, otherwise: Input) -> str:
        return self.op("SelectV2", condition, then, otherwise, T=Type(self.dtype(then)))
