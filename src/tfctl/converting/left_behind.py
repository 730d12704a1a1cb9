"""Refusing to write a graph without the weights and assets that it came with."""

from __future__ import annotations

from collections.abc import Container

from tfctl.findings import usage
from tfctl.graphs.formats.companions import asset_names, own_prefix
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.notation import count


def refuse_leaving_weights(model: Model, kept: Container[str], *, embeds_assets: bool = False) -> None:
    """`kept` are the model's nodes that go into a GraphDef that is not frozen."""
    variables = [name for name in model.index.with_op(traits.VARIABLES | traits.MUTABLE_TABLES) if name in kept]
    if variables and model.meta and own_prefix(model.path):
        lost = f"the values of {count(len(variables), 'variable')}"
    elif not embeds_assets and (files := [name for name in asset_names(model) if name in kept]):
        lost = count(len(files), "asset")
    else:
        return
    hint = ["To fold them in, add: --freeze", "To write the graph alone, add: --graph-only"]
    raise usage(f"the result would lack {lost} that {model.path} comes with", hint, model.path, "not-frozen")
