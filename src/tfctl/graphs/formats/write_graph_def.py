"""Writing a GraphDef."""

from __future__ import annotations

from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import TEXT_GRAPH_SUFFIXES, split_suffix
from tfctl.findings import TfctlError, bad_file
from tfctl.graphs.formats.opening import MAX_BYTES
from tfctl.notation import show_size
from tfctl.runtime import protos


def result_too_large(size: int) -> TfctlError:
    message = f"the result would take {show_size(size)}, and a GraphDef holds at most 2 GiB"
    return bad_file("too-large", message, "Keep the model as a SavedModel with variables, or keep fewer outputs.")


def serialize(graph_def: protos.GraphDef | protos.MetaGraphDef) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        data = graph_def.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        nodes = (graph_def.graph_def if isinstance(graph_def, protos.MetaGraphDef) else graph_def).node
        raise result_too_large(sum(node.ByteSize() for node in nodes)) from None
    if len(data) > MAX_BYTES:
        raise result_too_large(len(data))
    return data


def save_graph(graph_def: protos.GraphDef | protos.MetaGraphDef, output: FileOutput) -> None:
    """Text if the name ends in .pbtxt or the like, else binary; gzipped if .gz follows that."""
    suffix, is_gzip = split_suffix(output.path)
    # str() is the protobuf runtime's native text encoder, many times faster than the text_format module.
    data = str(graph_def).encode() if suffix in TEXT_GRAPH_SUFFIXES else serialize(graph_def)
    if is_gzip:
        from isal import igzip

        data = igzip.compress(data, mtime=0)
    output.write(data)
