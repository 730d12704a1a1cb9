"""A model as a part of the graph that is saved, and what of it may not be left behind."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from tfctl.findings import usage
from tfctl.graphs.formats.companions import asset_names, own_prefix
from tfctl.graphs.formats.model import Model, Signature
from tfctl.graphs.ir import traits
from tfctl.notation import count
from tfctl.runtime.graph import Ref


@dataclass(frozen=True)
class Part:
    model: Model
    #: What each of its nodes is called in the joined graph.
    new_names: dict[str, str]
    signature: Signature | None = None
    checkpoint: str | None = None
    #: What runs before its variables are read.
    init: Sequence[str] = ()

    @classmethod
    def whole(cls, model: Model, checkpoint: str | None = None, init: Sequence[str] = ()) -> Part:
        """With its nodes under their own names."""
        return cls(model, {name: name for name in model.index.nodes}, checkpoint=checkpoint, init=init)

    def moved(self, ref: Ref) -> Ref:
        return Ref(self.new_names[ref.node], ref.index)

    def own(self, joined_names: Container[str]) -> dict[str, str]:
        """Its nodes among those of the joined graph: the name in the file, and the new one."""
        return {old: new for old, new in self.new_names.items() if new in joined_names}


def inlined_nodes(parts: Iterable[Part]) -> set[str]:
    return {
        new
        for part in parts
        for old, new in part.new_names.items()
        if part.model.is_inner(old) or part.model.is_glue(old)
    }


def refuse_leaving_weights(model: Model, kept: Container[str], *, embeds_assets: bool = False) -> None:
    """`kept` are the model's nodes that go into a GraphDef that is not frozen."""
    variables = [name for name in model.index.with_op(traits.VARIABLES | traits.MUTABLE_TABLES) if name in kept]
    if variables and model.meta and own_prefix(model.location):
        lost = f"the values of {count(len(variables), 'variable')}"
    elif not embeds_assets and (files := [name for name in asset_names(model) if name in kept]):
        lost = count(len(files), "asset")
    else:
        return
    hint = ["To fold them in, add: --freeze", "To write the graph alone, add: --graph-only"]
    raise usage(f"the result would lack {lost} that {model.label} comes with", hint, model.label, "not-frozen")
