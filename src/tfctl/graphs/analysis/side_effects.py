"""The files that a graph reads and writes when it runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfctl.findings import Finding, Hint, warning
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.walk import walk
from tfctl.notation import listing
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

_MOST_PATHS = 100
_FILE_URL = b"file://"
#: Their first output holds the strings of their first input, or some of them.
_KEEPS_STRINGS = {*traits.PASS_THROUGH, "Reshape", "RandomShuffle", "PlaceholderWithDefault", "ReadVariableOp"} - {
    "Merge"
}


@dataclass(frozen=True)
class SideEffect:
    node: str
    op: str
    #: None where it is only known once the graph runs.
    path: str | None
    writes: bool


class _Strings:
    """Follows a string tensor back to the constants that it comes from."""

    def __init__(self, graph: GraphIndex, assets: Mapping[str, str], fed: Collection[Ref]) -> None:
        self._graph, self._assets, self._fed = graph, assets, fed

    def _sources(self, place: tuple[Scope, Ref]) -> Iterator[tuple[Scope, Ref]]:
        scope, ref = place
        if self._is_given(scope, ref):
            return
        if ref.node in scope.arguments:
            position = list(scope.arguments).index(ref.node)
            for outer, call in self._graph.calls_of(scope):
                functions, first = self._graph.callees(outer.nodes[call])
                if functions:
                    yield from ((outer, each) for each in outer.data_inputs(call)[first + position :][:1])
            return
        op = scope.ops.get(ref.node, "")
        if op in _KEEPS_STRINGS:
            yield from ((scope, each) for each in scope.data_inputs(ref.node)[:1])
        elif op == "IdentityN":
            yield from ((scope, each) for each in scope.data_inputs(ref.node)[ref.index :][:1])
        elif op in traits.VARIABLES or op in traits.QUEUES or op == "SummaryWriter":  # what is put into it
            for edge in scope.readers_of(ref):
                if scope.ops[edge.node] in traits.ASSIGNMENTS | traits.ENQUEUES | {"CreateSummaryFileWriter"}:
                    yield from ((scope, each) for each in scope.data_inputs(edge.node)[1:2])

    def _is_given(self, scope: Scope, ref: Ref) -> bool:
        return not scope.function and (ref in self._fed or ref.node in self._assets)

    def _own_values(self, scope: Scope, ref: Ref) -> list[str | None]:
        if self._is_given(scope, ref):
            return [None if ref in self._fed else self._assets[ref.node]]
        if constant := scope.constant(ref):
            is_packed = bool(constant.tensor_content)  # a form of strings that exporters do not write
            return [None] if is_packed else [_text(value) for value in constant.string_val[:_MOST_PATHS] or [b""]]
        return [] if any(self._sources((scope, ref))) else [None]

    def values(self, scope: Scope, ref: Ref) -> list[str | None]:
        """Every string that the tensor may hold, with None for one that is computed or fed."""
        found = (value for place in walk([(scope, ref)], self._sources) for value in self._own_values(*place))
        return list(dict.fromkeys(found)) or [None]


def _text(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def _runs_harmless_graph(scope: Scope, name: str) -> bool:
    """For DatasetFromGraph."""
    inputs = scope.data_inputs(name)
    constant = scope.constant(inputs[0]) if inputs else None
    if constant is None or len(constant.string_val) != 1:
        return False
    inner = protos.parse(protos.GraphDef, constant.string_val[0])
    writers = {op for op, file_op in traits.FILE_OPS.items() if file_op.writes}
    return inner is not None and not any(each.with_op(writers) for each in GraphIndex(inner).scopes)


def _paths(strings: _Strings, scope: Scope, name: str) -> Sequence[str | None]:
    """Empty if this node touches no file, although others of its op do."""
    op, inputs = scope.ops[name], scope.data_inputs(name)
    source = 0 if op in traits.SUMMARY_WRITES else traits.FILE_OPS[op].path
    if isinstance(source, str):
        value = attribute(scope.nodes[name], source)
        texts = [text for text in (value.s, *value.list.s) if text]
        if op in traits.PRINTS:
            texts = [text.removeprefix(_FILE_URL) for text in texts if text.startswith(_FILE_URL)]
        return list(map(_text, texts))
    if op == "DatasetFromGraph" and _runs_harmless_graph(scope, name):
        return []
    if source is None or source >= len(inputs):
        return [None]
    paths = strings.values(scope, inputs[source])
    return [path for path in paths if path != ""] if op in traits.CACHES else paths


def effects_by_node(
    graph: GraphIndex, nodes: Collection[str], assets: Mapping[str, str], fed: Collection[Ref] = ()
) -> dict[tuple[Scope, str], list[SideEffect]]:
    """For these top-level nodes and the functions that they call."""
    strings, found = _Strings(graph, assets, fed), {}
    for scope, name in graph.run_by(nodes, traits.FILE_OPS):
        op, label = scope.ops[name], scope.label(name)
        if paths := _paths(strings, scope, name):
            writes = traits.FILE_OPS[op].writes
            found[scope, name] = [SideEffect(node=label, op=op, path=path, writes=writes) for path in paths]
    return found


def side_effects(
    graph: GraphIndex, nodes: Collection[str], assets: Mapping[str, str], fed: Collection[Ref] = ()
) -> list[SideEffect]:
    return [effect for effects in effects_by_node(graph, nodes, assets, fed).values() for effect in effects]


def write_warning(path: str, effects: Sequence[SideEffect], hint: Hint) -> list[Finding]:
    """One warning for the writes among the `effects` of the graph in `path`, if there are any."""
    writes = [effect for effect in effects if effect.writes]
    if not writes:
        return []
    files = dict.fromkeys(effect.path or "a file that is named at run time" for effect in writes)
    nodes = {effect.node: f"{effect.node} ({effect.op})" for effect in writes}
    message = f"{path} writes to {listing(files, 3)}, in {listing(nodes.values(), 3)}"
    return [warning("side-effect", message, hint, ", ".join(list(nodes)[:100]))]
