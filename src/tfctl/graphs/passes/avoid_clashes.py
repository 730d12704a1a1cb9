"""Renaming what a graph would share with another one by accident. A prefix renames only nodes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping

from tfctl.graphs.ir.attributes import functions_in, mentioned_functions
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.change import Change
from tfctl.notation import Namer
from tfctl.runtime import protos


def _holders(graph: GraphIndex, attribute: str) -> Iterator[tuple[str, protos.AttrValue]]:
    """Each name that this attribute gives, and the value that holds it. Latin-1 keeps any bytes as they are."""
    for scope in graph.scopes:
        for node in scope.nodes.values():
            if attribute in node.attr and node.attr[attribute].s:
                yield node.attr[attribute].s.decode("latin-1"), node.attr[attribute]


def rename_shared(editor: Editor, *, other: GraphIndex, attribute: str) -> list[Change]:
    """Nodes that give one name in `attribute`, such as shared_name, still agree, but no longer with `other`."""
    own, taken = list(_holders(editor.graph, attribute)), {name for name, _ in _holders(other, attribute)}
    names = {name for name, _ in own}
    namer = Namer(taken | names)
    new_names = {name: namer.claim(name) for name in sorted(names & taken)}
    for name, value in own:
        value.s = new_names.get(name, name).encode("latin-1")
    return [Change("renamed", old, f"this {attribute} became {new}") for old, new in new_names.items()]


def _clashing_functions(graph: GraphIndex, other: GraphIndex) -> set[str]:
    """Those that differ from their namesakes, if only in a function that they call."""
    common = graph.functions.keys() & other.functions.keys()
    clashing = {name for name in common if graph.functions[name] != other.functions[name]}
    called = {
        name: {callee for node in graph.functions[name].node_def for callee in mentioned_functions(node)}
        for name in common
    }
    for name in common:
        called[name].update(graph.substitutes.get(name, ()))
    clashing |= {name for name in common if graph.substitutes.get(name) != other.substitutes.get(name)}
    while callers := {name for name in common - clashing if called[name] & clashing}:
        clashing |= callers
    return clashing


def _redirect(values: Iterable[protos.AttrValue], new_names: Mapping[str, str]) -> None:
    for value in values:
        for function in functions_in(value):
            function.name = new_names.get(function.name, function.name)
            _redirect(function.attr.values(), new_names)


def _keep_twins_apart(graph: GraphIndex, other: GraphIndex, renamed: Container[str]) -> None:
    """Otherwise TensorFlow could run a function of one graph for a call of the other."""
    theirs = {each.attr["api_implements"].s for each in other.functions.values() if "api_implements" in each.attr}
    own = {name: each.attr["api_implements"] for name, each in graph.functions.items() if "api_implements" in each.attr}
    clashing = {value.s for name, value in own.items() if name in renamed or name not in other.functions} & theirs
    for value in own.values():
        if value.s in clashing:
            value.s += b"_imported"


def rename_functions(editor: Editor, *, other: GraphIndex) -> list[Change]:
    """A function that is the same in both keeps its name. The editor's index is out of date afterwards."""
    graph = editor.graph
    namer = Namer(graph.functions.keys() | other.functions.keys())
    new_names = {name: namer.claim(name) for name in sorted(_clashing_functions(graph, other))}
    for scope in graph.scopes:
        for node in scope.nodes.values():
            node.op = new_names.get(node.op, node.op)
            _redirect(node.attr.values(), new_names)
    _keep_twins_apart(graph, other, new_names)
    for old, new in new_names.items():
        graph.functions[old].signature.name = new
    for gradient in editor.graph_def.library.gradient:
        gradient.function_name = new_names.get(gradient.function_name, gradient.function_name)
        gradient.gradient_func = new_names.get(gradient.gradient_func, gradient.gradient_func)
    return [Change("renamed", old, f"this function became {new}") for old, new in new_names.items()]
