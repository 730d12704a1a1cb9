"""Finding tensors and nodes by the names that people type."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.formats.model import Model
from tfctl.notation import count, did_you_mean
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


def wrong_name(model: Model, name: str, ref: Ref, role: str, keys: Iterable[str] = ()) -> Finding:
    """Why `ref`, typed as `name`, is not in the graph."""
    index = model.index
    if ref.node not in index.nodes:
        hint = did_you_mean(ref.node.removesuffix(":0"), [*keys, *index.nodes])
        return error("unknown-name", f"{role} '{name}' is not in {model.path}", hint, name)
    outputs = len(index.outputs(ref.node))
    message = f"{role} '{name}' does not exist: {ref.node} has {count(outputs, 'output')}"
    hint = f"The last is {ref.node}:{outputs - 1}." if outputs else "It can only be named as a node."
    return error("unknown-name", message, hint, name)


class Names:
    """Resolves names, and reports all the wrong ones at once in `check`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._wrong: list[Finding] = []

    def tensor(
        self, name: str, role: str, keys: Mapping[str, TensorSpec] | None = None, may_dangle: bool = False
    ) -> Ref:
        """A signature's key wins over a node of the same name, which is still reached as name:0."""
        index, keys = self._model.index, keys or {}
        ref = Ref.parse(keys[name].name if name in keys else name)
        if ref.index == CONTROL:
            self._wrong.append(error("unknown-name", f"{role} '{name}' is a control input, not a tensor", "", name))
        elif not index.has(ref) and not (may_dangle and index.readers_of(ref)):
            self._wrong.append(wrong_name(self._model, name, ref, role, keys))
        return ref

    def nodes(self, names: Sequence[str], role: str) -> list[str]:
        refs = [Ref(Ref.parse(name).node, CONTROL) for name in names]
        for name, ref in zip(names, refs, strict=True):
            if not self._model.index.has(ref):
                self._wrong.append(wrong_name(self._model, name, ref, role))
        return [ref.node for ref in refs]

    def check(self) -> None:
        if self._wrong:
            raise TfctlError(Exit.USAGE, *self._wrong)
