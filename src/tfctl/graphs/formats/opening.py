"""Opening whatever kind of graph file a user has, by its content."""

from __future__ import annotations

import glob
import importlib
import io
import os
import re
import struct
from collections.abc import Sequence
from itertools import islice
from typing import Any

from tfctl.files import compression, formats, tfrecord, wire
from tfctl.files.inputs import decode_text, label, read_all, reading, too_large
from tfctl.findings import Finding, bad_file, usage, warning
from tfctl.graphs.formats import not_a_graph, text_format
from tfctl.graphs.formats.model import Model
from tfctl.notation import GIB, listing
from tfctl.runtime import protos, registry, wheel

#: Protocol buffers cannot be larger.
MAX_BYTES = 2 * GIB - 1
_OP_NAME = re.compile(r"[A-Za-z_][\w>.-]*")


def load(path: str, tags: str | None = None, clear_devices: bool = False, op_libraries: Sequence[str] = ()) -> Model:
    if os.path.isdir(path):
        path = _file_in_folder(path)
    data = _read(path)
    wheel.folder()
    # Loading holds the dynamic linker's lock, so protobuf's extension module has to come in first.
    importlib.import_module("google.protobuf.internal.api_implementation")
    wheel.preload()
    model = _parse(data, path, tags)
    if not model.graph_def.node and not model.graph_def.library.function:
        raise bad_file(
            "empty-file", f"the graph in {label(path)} has no nodes", "Was the wrong tf.Graph exported?", path
        )
    model.files = [path]
    if model.format == "saved_model":
        folder = glob.escape(os.path.dirname(path))
        model.files += [file for part in ("variables", "assets") for file in glob.glob(os.path.join(folder, part, "*"))]
    elif model.format == "metagraph" and path.endswith(".meta"):
        prefix = path.removesuffix(".meta")
        model.files += (
            [prefix] * os.path.isfile(prefix)
            + glob.glob(glob.escape(prefix) + ".index")
            + glob.glob(glob.escape(prefix) + ".data-*")
        )
    if clear_devices:
        model.data = None
        model.index.clear_devices()
    for library in op_libraries:
        registry.load_op_library(library)
    return model


def _file_in_folder(folder: str) -> str:
    with reading(folder):
        names = sorted(os.listdir(folder))
    for name in ("saved_model.pb", "saved_model.pbtxt", "saved_model.pb.gz", "saved_model.pbtxt.gz"):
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


def _decode(kind: Any, data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None


def _plausible(graph_def: protos.GraphDef) -> bool:
    """Almost any bytes that parse at all parse as a GraphDef, so look for nodes that have an op."""
    nodes = list(islice(graph_def.node, 50)) or [n for f in islice(graph_def.library.function, 5) for n in f.node_def]
    return any(isinstance(node.op, str) and _OP_NAME.fullmatch(node.op) for node in nodes)


def _parse(data: bytes, path: str, tags: str | None) -> Model:
    # Binary comes first: a GraphDef starts with a newline and a length byte, so it can begin like JSON or HTML.
    if (graph_def := _decode(protos.GraphDef, data)) and _plausible(graph_def):
        return Model(path, "graphdef", graph_def, data=data)
    if graph_def and len(data) < 16 and graph_def.versions.producer > 0:  # an empty graph still gets a version
        return Model(path, "graphdef", graph_def)
    first_fields = {number for number, _, _ in islice(wire.fields(data), 3)}
    if 2 in first_fields:
        if (saved := _decode(protos.SavedModel, data)) and any(_plausible(m.graph_def) for m in saved.meta_graphs):
            return _model(saved, path, tags)
        if (meta := _decode(protos.MetaGraphDef, data)) and _plausible(meta.graph_def):
            return _model(meta, path, tags)
    if tfrecord.payload_length(data) is not None:
        return _from_events(data, path)
    formats.refuse_lfs_pointer(data, path)
    if kind := text_format.message_kind(decode_text(data[: 2**20])):
        return _model(text_format.parse(decode_text(data), kind, path), path, tags, text=True)
    raise not_a_graph.explain(data, path)


def _model(message: Any, path: str, tags: str | None, text: bool = False) -> Model:
    kind = message.DESCRIPTOR.name
    if kind == "GraphDef":
        return Model(path, "graphdef", message, text)
    meta = message if kind == "MetaGraphDef" else _choose(message, path, tags)
    return Model(path, "metagraph" if kind == "MetaGraphDef" else "saved_model", meta.graph_def, text, meta)


def _choose(saved: protos.SavedModel, path: str, tags: str | None) -> protos.MetaGraphDef:
    graphs = list(saved.meta_graphs) or [protos.MetaGraphDef()]
    if tags is None and len(graphs) == 1:
        return graphs[0]
    wanted = {tag.strip() for tag in ("serve" if tags is None else tags).split(",")} - {""}
    for meta in graphs:
        if set(meta.meta_info_def.tags) == wanted:
            return meta
    hint = (
        f"Its tag sets are {listing((repr(','.join(meta.meta_info_def.tags)) for meta in graphs), 10)}. Pick one with "
        "--tags."
    )
    raise usage(f"{label(path)} has no graph tagged '{','.join(sorted(wanted))}'", hint, path, "unknown-name")


def _from_events(data: bytes, path: str) -> Model:
    """The last graph in an event file. One that is still being written may end in the middle of a record."""
    at, last, events = 0, b"", 0
    last_is_meta = False
    damage: Finding | None = None
    while at < len(data):
        start = at + tfrecord.HEADER_BYTES
        length = tfrecord.payload_length(data[at:start])
        end = start + (length or 0)
        if end + tfrecord.TRAILER_BYTES > len(data):
            damage = warning("truncated", f"{label(path)} ends inside the record at byte {at:,}", "", path)
            break
        payload = data[start:end]
        if length is None or struct.unpack_from("<I", data, end)[0] != tfrecord.masked_crc(payload):
            raise bad_file(
                "corrupt", f"{label(path)}: the record at byte {at:,} fails its checksum", "Copy it again.", path
            )
        if (event := _decode(protos.Event, payload)) and event.WhichOneof("what"):
            events += 1
            if event.graph_def:
                last, last_is_meta = event.graph_def, False
            elif event.meta_graph_def and (last_is_meta or not last):
                last, last_is_meta = event.meta_graph_def, True
        at = end + tfrecord.TRAILER_BYTES
    if not last and damage:
        raise bad_file("truncated", f"{damage.message}, before any graph", "Copy it again.", path)
    if not last:
        what = "an event file with no graph in it" if events else "a TFRecord file of data, not a graph"
        hint = "Try the event file of the training run, or its .meta file or SavedModel."
        raise bad_file("wrong-format", f"{label(path)} is {what}", hint, path)
    if (message := _decode(protos.MetaGraphDef if last_is_meta else protos.GraphDef, last)) is None:
        raise bad_file("corrupt", f"the graph in the event file {label(path)} does not parse", "", path)
    return Model(path, "events", message.graph_def if last_is_meta else message, findings=[damage] if damage else [])
