"""Copying part of a graph, so that what is kept still imports."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tfctl.graphs.ir.index import PLACEHOLDERS, GraphIndex
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder, Dims, Type, become
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec

_COLOCATED = b"loc:@"


def colocated_with(node: protos.NodeDef) -> list[str]:
    entries = node.attr["_class"].list.s if "_class" in node.attr else ()
    return [entry[len(_COLOCATED) :].decode(errors="replace") for entry in entries if entry.startswith(_COLOCATED)]


def drop_stale_colocation(node: protos.NodeDef, present: Container[str]) -> list[str]:
    """Forget colocation with absent nodes, and return their names."""
    partners = colocated_with(node)
    if stale := [name for name in partners if name not in present]:
        del node.attr["_class"]
        if kept := [_COLOCATED + name.encode() for name in partners if name in present]:
            node.attr["_class"].list.s.extend(kept)
    return stale


def set_inputs(node: protos.NodeDef, inputs: Iterable[str]) -> None:
    inputs = list(inputs)
    del node.input[:]
    node.input.extend(inputs)


def subgraph(index: GraphIndex, keep: Collection[str], emptied: Container[str] = ()) -> protos.GraphDef:
    """The nodes in `keep` and the functions that they call. Nodes in `emptied` keep only their name and device."""
    source, result = index.graph_def, protos.GraphDef()
    if source.HasField("versions"):
        result.versions.CopyFrom(source.versions)
    for name, node in index.nodes.items():
        if name in emptied:
            result.node.add(name=name, device=node.device)
        elif name in keep:
            copy = result.node.add()
            copy.CopyFrom(node)
            drop_stale_colocation(copy, keep)
            dropped = [
                ref.index == CONTROL and ref.node in index.nodes and ref.node not in keep for ref in index.inputs[name]
            ]
            if any(dropped):
                set_inputs(copy, (text for text, drop in zip(node.input, dropped, strict=True) if not drop))
    called = index.functions_called_by(name for name in keep if name not in emptied)
    result.library.function.extend(function for name, function in index.functions.items() if name in called)
    result.library.gradient.extend(g for g in source.library.gradient if {g.function_name, g.gradient_func} <= called)
    return result


def prune(graph_def: protos.GraphDef, roots: Iterable[str]) -> protos.GraphDef:
    index = GraphIndex(graph_def)
    return subgraph(index, index.ancestors(roots))


@dataclass(frozen=True)
class Cut:
    graph_def: protos.GraphDef
    #: The placeholder that stands for each cut point. It keeps the node's name unless other outputs need that.
    placeholders: dict[Ref, Ref]


def cut(index: GraphIndex, points: Mapping[Ref, TensorSpec], outputs: Sequence[Ref]) -> Cut:
    """What `outputs` need, with a placeholder at each cut point."""
    single = {ref.node for ref in points if len(index.output_types(ref.node) or [0]) == 1 and ref.index == 0}
    stops = {*points, *(Ref(name, CONTROL) for name in single)}
    keep = index.ancestors((ref.node for ref in outputs if ref not in stops), stops)
    in_place = {ref.node: ref for ref in points if ref.index == 0 and ref.node not in keep}
    emptied = {name for name in in_place if index.ops.get(name) not in PLACEHOLDERS}
    graph_def = subgraph(index, keep | (in_place.keys() & index.nodes.keys()), emptied)
    builder, placeholders = Builder(graph_def), {}
    for node in graph_def.node:
        if node.name in emptied:
            spec = points[in_place[node.name]]
            become(node, "Placeholder", [], dtype=Type(spec.dtype), shape=Dims(spec.shape))
    for ref, spec in points.items():
        if in_place.get(ref.node) == ref and ref.node in index.nodes:
            placeholders[ref] = ref
        else:
            name = ref.node if in_place.get(ref.node) == ref else re.sub(r"\W+$", "", ref.node) + f"_{ref.index}"
            placeholders[ref] = Ref(builder.placeholder(name, spec.dtype, spec.shape), 0)
    if renamed := {ref: new.node for ref, new in placeholders.items() if new != ref}:
        for node in graph_def.node:
            set_inputs(node, [renamed.get(Ref.parse(text), text) for text in node.input])
    return Cut(graph_def, placeholders)
