"""The random ops whose numbers reach a graph's outputs."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from tfctl.findings import Finding, note
from tfctl.graphs.analysis.dataflow import value_sources
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import listing
from tfctl.runtime.graph import Ref


class RandomNode(NamedTuple):
    name: str
    op: str

    def __str__(self) -> str:
        return f"{self.name} ({self.op})"


def random_nodes(sources: Mapping[Scope, Collection[str]], ops: Container[str]) -> list[RandomNode]:
    """Those with these ops, among the nodes that `value_sources` gave."""
    return [
        RandomNode(scope.label(name), scope.ops[name])
        for scope, names in sources.items()
        for name in scope.with_op(ops)
        if name in names
    ]


def left_random(graph: GraphIndex, outputs: Iterable[Ref]) -> Iterator[Finding]:
    """For a frozen graph, which people expect to give the same each time."""
    if not graph.has_op(traits.UNSEEDED_RANDOM):
        return
    if nodes := random_nodes(value_sources(graph, outputs), traits.UNSEEDED_RANDOM):
        message = f"the outputs depend on random numbers, so they can differ from run to run: {listing(nodes, 3)}"
        hint = "If that is dropout, export the model for inference, or give its training input a value with --set."
        yield note("random-op", message, hint, nodes[0].name)
