"""Adding a few nodes of tfctl's own beside a tensor of a user's graph."""

from __future__ import annotations

from tfctl.graphs.ir.editor import Editor
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Attr, Type
from tfctl.runtime.graph import CONTROL, Ref

SCOPE = "tfctl/tap"
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}


def after(ref: Ref) -> Ref:
    return Ref(ref.node, CONTROL)


class Wiring:
    """Nodes without inputs wait for `anchor`, which in a TF1 loop or branch is what puts them inside it."""

    def __init__(self, editor: Editor, device: str, anchor: Ref | None = None) -> None:
        self.editor, self._device = editor, device
        self._waits = [after(anchor)] if anchor else []

    def dtype(self, ref: Ref) -> str:
        return dtypes.name(self.editor.index.type_of(ref))

    def add(self, op: str, *inputs: Ref, **attrs: Attr) -> Ref:
        return Ref(self.editor.add(op, f"{SCOPE}/{op}", inputs or self._waits, self._device, **attrs), 0)

    def apply(self, op: str, *inputs: Ref, **attrs: Attr) -> Ref:
        """For an op whose attribute T is the dtype of its first input."""
        return self.add(op, *inputs, T=Type(self.dtype(inputs[0])), **attrs)

    def constant(self, value: object, dtype: str) -> Ref:
        return Ref(self.editor.add_constant(f"{SCOPE}/Const", value, dtype, self._waits, self._device), 0)

    def cast(self, ref: Ref, dtype: str) -> Ref:
        source = self.dtype(ref)
        return ref if source == dtype else self.add("Cast", ref, SrcT=Type(source), DstT=Type(dtype))

    def reshape(self, ref: Ref, *shape: int) -> Ref:
        return self.apply("Reshape", ref, self.constant(list(shape), "int32"))

    def select(self, condition: Ref, then: Ref, otherwise: Ref) -> Ref:
        return self.add("SelectV2", condition, then, otherwise, T=Type(self.dtype(then)))
