"""Writing a GraphDef."""

from __future__ import annotations

from collections.abc import Iterator

from tfctl.files import wire
from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import TEXT_GRAPH_SUFFIXES, split_suffix
from tfctl.findings import TfctlError, bad_file
from tfctl.graphs.formats.opening import MAX_BYTES
from tfctl.notation import show_size
from tfctl.runtime import constants, dtypes, protos

#: Shape inference may read a constant up to this size.
_SMALL_ELEMENTS = 1024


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


def _pieces(graph_def: protos.GraphDef) -> Iterator[bytes]:
    """The bytes that `serialize` gives, a node at a time, since it holds the whole graph twice."""
    rest, size = protos.GraphDef(), 0
    for node in graph_def.node:
        data = node.SerializeToString(deterministic=True)
        if (size := size + len(data)) > MAX_BYTES:
            raise result_too_large(sum(each.ByteSize() for each in graph_def.node))
        yield from (b"\n" + wire.varint(len(data)), data)
    _copy_all_but_nodes(graph_def, rest)
    yield serialize(rest)


def _copy_all_but_nodes(source: protos.GraphDef, target: protos.GraphDef) -> None:
    target.version = source.version
    for part in ("library", "versions", "debug_info"):
        if source.HasField(part):
            getattr(target, part).CopyFrom(getattr(source, part))


def without_weights(graph_def: protos.GraphDef) -> protos.GraphDef:
    """A copy for checking that it imports. Large float constants are zeros in it, which takes no room."""
    light = protos.GraphDef()
    _copy_all_but_nodes(graph_def, light)
    for node in graph_def.node:
        tensor = node.attr["value"].tensor if node.op == "Const" and "value" in node.attr else None
        is_weight = tensor and dtypes.is_float(dtypes.name(tensor.dtype))
        if tensor and is_weight and constants.elements(tensor.tensor_shape) > _SMALL_ELEMENTS:
            copy = light.node.add(name=node.name, op=node.op, input=node.input, device=node.device)
            for key in node.attr.keys() - {"value"}:
                copy.attr[key].CopyFrom(node.attr[key])
            copy.attr["value"].tensor.dtype = tensor.dtype
            copy.attr["value"].tensor.tensor_shape.CopyFrom(tensor.tensor_shape)
        else:
            light.node.add().CopyFrom(node)
    return light


def save_graph(graph_def: protos.GraphDef | protos.MetaGraphDef, output: FileOutput) -> None:
    """Text if the name ends in .pbtxt or the like, else binary; gzipped if .gz follows that."""
    suffix, is_gzip = split_suffix(output.path)
    is_text = suffix in TEXT_GRAPH_SUFFIXES
    if isinstance(graph_def, protos.GraphDef) and not (is_text or is_gzip):
        with output.open() as file:
            file.writelines(_pieces(graph_def))
        return
    # str() is the protobuf runtime's native text encoder, many times faster than the text_format module.
    data = str(graph_def).encode() if is_text else serialize(graph_def)
    if is_gzip:
        from isal import igzip

        data = igzip.compress(data, mtime=0)
    output.write(data)
