"""Opening whatever kind of graph file a user has, by its content."""

from __future__ import annotations

import io
import os
import re
from itertools import islice
from typing import Any

from tfctl.files import compression, formats, tfrecord, wire
from tfctl.files.inputs import decode_text, label, read_all, reading, too_large
from tfctl.findings import bad_file, usage
from tfctl.graphs.formats import not_a_graph, text_format
from tfctl.graphs.formats.companions import neighbouring_files
from tfctl.graphs.formats.event_files import graph_in_events
from tfctl.graphs.formats.model import Model
from tfctl.notation import GIB, listing
from tfctl.runtime import activity, protos, wheel

#: Protocol buffers cannot be larger.
MAX_BYTES = 2 * GIB - 1
SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt", "saved_model.pb.gz", "saved_model.pbtxt.gz")
_OP_NAME = re.compile(r"[A-Za-z_][\w>.-]*")


def open_model(path: str, tags: str | None = None) -> Model:
    if os.path.isdir(path):
        path = _file_in_folder(path)
    activity.announce(f"reading {label(path)}")
    data = _read(path)
    activity.announce(f"working on {label(path)}")
    wheel.folder()
    wheel.preload()
    if (model := next(filter(None, (load(data, path, tags) for load in LOADERS)), None)) is None:
        raise not_a_graph.explain(data, path)
    if not model.graph_def.node and not model.graph_def.library.function:
        message = f"the graph in {label(path)} has no nodes"
        raise bad_file("empty-file", message, "Was the wrong tf.Graph exported?", path)
    model.files = [path, *neighbouring_files(model)]
    return model


def _file_in_folder(folder: str) -> str:
    with reading(folder):
        names = sorted(os.listdir(folder))
    for name in SAVED_MODEL_NAMES:
        if name in names:
            return os.path.join(folder, name)
    raise not_a_graph.explain_folder(folder, names)


def _read(path: str) -> bytes:
    data = read_all(path, MAX_BYTES, "a graph")
    if not compression.has_header(data, compression.GZIP):
        return data
    size = 0
    for chunk in compression.Inflater(io.BytesIO(data), compression.GZIP, path):  # measure first, and keep nothing
        if (size := size + len(chunk)) > MAX_BYTES:
            raise too_large(path, MAX_BYTES, "a graph, once decompressed")
    return b"".join(compression.Inflater(io.BytesIO(data), compression.GZIP, path))


def _plausible(graph_def: protos.GraphDef) -> bool:
    """Almost any bytes that parse at all parse as a GraphDef, so look for nodes that have an op."""
    nodes = list(islice(graph_def.node, 50)) or [n for f in islice(graph_def.library.function, 5) for n in f.node_def]
    return any(isinstance(node.op, str) and _OP_NAME.fullmatch(node.op) for node in nodes)


def _graph_def(data: bytes, path: str, tags: str | None) -> Model | None:
    graph_def = protos.parse(protos.GraphDef, data)
    if graph_def and _plausible(graph_def):
        return Model(path, "graphdef", graph_def, data=data)
    is_empty = graph_def and len(data) < 16 and graph_def.versions.producer > 0  # an empty graph still gets a version
    return Model(path, "graphdef", graph_def) if graph_def and is_empty else None


def _with_meta_graph(data: bytes, path: str, tags: str | None) -> Model | None:
    if 2 not in {number for number, _, _ in islice(wire.fields(data), 3)}:
        return None
    if (saved := protos.parse(protos.SavedModel, data)) and any(_plausible(m.graph_def) for m in saved.meta_graphs):
        return _model(saved, path, tags)
    meta = protos.parse(protos.MetaGraphDef, data)
    return _model(meta, path, tags) if meta and _plausible(meta.graph_def) else None


def _event_file(data: bytes, path: str, tags: str | None) -> Model | None:
    return None if tfrecord.payload_length(data) is None else graph_in_events(data, path)


def _text(data: bytes, path: str, tags: str | None) -> Model | None:
    formats.refuse_lfs_pointer(data, path)
    kind = text_format.message_kind(decode_text(data[: 2**20], "replace"))
    return _model(text_format.parse(decode_text(data), kind, path), path, tags, text=True) if kind else None


#: Each gives None for a file that is not its own. Binary comes first: a GraphDef starts with a newline and a length
#: byte, so it can begin like JSON or HTML.
LOADERS = (_graph_def, _with_meta_graph, _event_file, _text)


def _model(message: Any, path: str, tags: str | None, text: bool = False) -> Model:
    kind = message.DESCRIPTOR.name
    if kind == "GraphDef":
        return Model(path, "graphdef", message, text=text)
    if kind == "MetaGraphDef":
        return Model(path, "metagraph", message.graph_def, text=text, meta=message)
    meta = _choose(message, path, tags)
    return Model(path, "saved_model", meta.graph_def, text=text, meta=meta)


def _choose(saved: protos.SavedModel, path: str, tags: str | None) -> protos.MetaGraphDef:
    graphs = list(saved.meta_graphs) or [protos.MetaGraphDef()]
    if tags is None and len(graphs) == 1:
        return graphs[0]
    wanted = {tag.strip() for tag in ("serve" if tags is None else tags).split(",")} - {""}
    for meta in graphs:
        if set(meta.meta_info_def.tags) == wanted:
            return meta
    tag_sets = [repr(",".join(meta.meta_info_def.tags)) for meta in graphs]
    hint = f"Its tag sets are {listing(tag_sets, 10)}. Pick one with --tags."
    raise usage(f"{label(path)} has no graph tagged '{','.join(sorted(wanted))}'", hint, path, "unknown-name")
