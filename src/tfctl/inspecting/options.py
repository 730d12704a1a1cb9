"""The flags of `tfctl inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.flags import (
    ListedName,
    deny_any_op_option,
    graph_argument,
    group,
    option,
    switch,
)
from tfctl.graphs.loading import LoadOptions


@dataclass(frozen=True, kw_only=True)
class InspectOptions:
    graph: str = graph_argument()
    node: str | None = option("--node", "NAME", "Show one node, with its attributes, producers and consumers.")
    list_nodes: bool = switch("--nodes", "List every node.")
    layers: bool = switch("--layers", "Show each layer's ops, shape, parameters and FLOPs.")
    inline: bool = switch("--inline", "Show the nodes inside called functions too, in --nodes and --dot.")
    deny_ops: Sequence[ListedName] = deny_any_op_option()
    dot: str | None = option("--dot", "FILE", "Write the graph for Graphviz, with name scopes folded.")
    plot: str | None = option("--plot", "FILE", "Draw the model as .svg, .png or .pdf.")
    scope: str | None = option("--scope", "NAME", "Draw only this name scope, for --plot.")
    recursive: bool = switch("--recursive", "List the models, checkpoints and records under a folder, and check each.")
    loading: LoadOptions = group(LoadOptions)
