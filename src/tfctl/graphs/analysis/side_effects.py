"""The files that a graph reads and writes when it runs, and the connections that it opens."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tfctl.findings import NOT_IN_JSON
from tfctl.graphs.analysis.strings import Place, Strings
from tfctl.graphs.ir import io_ops
from tfctl.graphs.ir.call_edges import attribute_values
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.io_ops import Access
from tfctl.notation import listing
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

#: For a list that people read. A policy looks at every path.
MOST_LISTED = 100
_FILE_URL = "file://"
#: A URL of any file system but the two that are local.
_REMOTE = re.compile(r"(?!(file|ram)://)[A-Za-z][A-Za-z0-9.+-]*://")


@dataclass(frozen=True)
class SideEffect:
    node: str
    op: str
    #: A file, a URL or an address. None where it is only known once the graph runs.
    path: str | None
    writes: bool
    connects: bool
    #: The node's scope, and its name there.
    site: tuple[Scope, str] = field(metadata=NOT_IN_JSON)

    @property
    def reads(self) -> bool:
        """Whether it reads a local file."""
        return not (self.writes or self.connects)


def _attribute_paths(graph: GraphIndex, scope: Scope, name: str, key: str) -> Iterator[str | None]:
    op = scope.ops[name]
    for value in attribute_values(graph, scope, name, key):
        if value is None:
            yield None
            continue
        texts = [os.fsdecode(text) for text in (value.s, *value.list.s) if text]
        if op == "PrintV2" or op in io_ops.DEBUG_TAPS:  # the others are streams, such as stderr
            yield from (text for text in texts if text.startswith((_FILE_URL, "grpc://")))
        elif op in io_ops.PROTO_CODERS:
            yield from (text for text in texts if text != "local://" and not text.startswith("bytes://"))
        else:
            yield from texts


def _inner_effects(scope: Scope, name: str) -> list[SideEffect] | None:
    """Those of the graph that a DatasetFromGraph runs. None unless that graph is a constant."""
    inputs = scope.data_inputs(name)
    constant = scope.constant(inputs[0]) if inputs else None
    if constant is None or len(constant.string_val) != 1:
        return None
    if (inner := protos.parse(protos.GraphDef, constant.string_val[0])) is None:
        return None
    index = GraphIndex(inner)
    return side_effects(index, index.nodes, assets={})


def _effects_of(strings: Strings, graph: GraphIndex, site: tuple[Scope, str], most: int | None) -> Iterator[SideEffect]:
    scope, name = site
    op, inputs, label = scope.ops[name], scope.data_inputs(name), scope.label(name)
    if op == "DatasetFromGraph" and (inner := _inner_effects(scope, name)) is not None:
        yield from (SideEffect(label, op, each.path, each.writes, each.connects, site) for each in inner)
        return
    io_op = io_ops.io_op(op)
    assert io_op is not None
    paths: list[str | None] = [] if io_op.paths else [None]
    for source in io_op.paths:
        if isinstance(source, str):
            paths += _attribute_paths(graph, scope, name, source)
        else:
            paths += strings.values(Place(scope, inputs[source]), most) if source < len(inputs) else [None]
    for path in dict.fromkeys(paths):
        if path == "" and op in io_ops.CACHES:
            continue
        yield SideEffect(
            node=label,
            op=op,
            path=path and path.removeprefix(_FILE_URL),
            writes=io_op.access is Access.WRITE,
            connects=io_op.access is Access.CONNECT or bool(path and _REMOTE.match(path)),
            site=site,
        )


def side_effects(
    graph: GraphIndex,
    nodes: Collection[str],
    assets: Mapping[str, str],
    fed: Collection[Ref] = (),
    most: int | None = None,
) -> list[SideEffect]:
    """Of these top-level nodes and of every function that may run with them. `most` limits each constant's paths."""
    strings = Strings(graph, nodes, assets, fed)
    used = {op for scope in graph.scopes for op in scope.by_op if op not in graph.functions and io_ops.io_op(op)}
    return [effect for site in graph.may_run(nodes, used) for effect in _effects_of(strings, graph, site, most)]


def describe_effects(effects: Sequence[SideEffect], unknown: str = "a file") -> str:
    """Such as: out.txt, in save (WriteFile)"""
    paths = dict.fromkeys(effect.path or f"{unknown} that is named at run time" for effect in effects)
    nodes = {effect.node: f"{effect.node} ({effect.op})" for effect in effects}
    return f"{listing(paths, 3)}, in {listing(nodes.values(), 3)}"


def nodes_of(effects: Sequence[SideEffect]) -> str:
    """For a finding's `where`."""
    return ", ".join(list(dict.fromkeys(effect.node for effect in effects))[:MOST_LISTED])
