"""Undoing what TensorFlow's importer does to nodes unasked, so that the saved graph still loads where its parts did."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfctl.runtime import protos
from tfctl.runtime.graph import Ref


def _restore_node(node: protos.NodeDef, source: protos.NodeDef) -> None:
    """An attribute that both have keeps the importer's value, since a prefix changes some, such as colocation."""
    for key in set(node.attr) - set(source.attr):  # this release's defaults, which an older one refuses
        del node.attr[key]
    if "_output_shapes" in source.attr:  # the importer uses these up
        node.attr["_output_shapes"].CopyFrom(source.attr["_output_shapes"])
    if not source.HasField("experimental_type"):
        node.ClearField("experimental_type")
    if sorted(map(Ref.parse, node.input)) == sorted(map(Ref.parse, source.input)):
        node.input[:] = source.input


def restore_nodes(graph_def: protos.GraphDef, sources: Mapping[str, protos.NodeDef]) -> None:
    """`sources` has each node as it came, under its name in the result, and in the order wanted."""
    for node in graph_def.node:
        _restore_node(node, sources[node.name])
    order = {name: position for position, name in enumerate(sources)}
    graph_def.node.sort(key=lambda node: order[node.name])


def restore_producer(graph_def: protos.GraphDef, parts: Sequence[protos.GraphDef]) -> None:
    """That of the older file, as in TensorFlow. The nodes that tfctl added have no say."""
    graph_def.versions.producer = min(part.versions.producer for part in parts)
    if not any(part.HasField("versions") for part in parts):
        graph_def.ClearField("versions")
