"""Writing a frozen graph as a SavedModel."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Mapping

from tfctl.files.inputs import open_input
from tfctl.files.outputs import writing
from tfctl.files.staged_outputs import FolderOutput
from tfctl.graphs.formats.model import DEFAULT_SIGNATURE
from tfctl.graphs.formats.write_graph_def import result_too_large
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.runtime import constants, dtypes, protos, registry
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import TensorSpec


def _describe(info: protos.TensorInfo, spec: TensorSpec) -> None:
    info.name, info.dtype = spec.name, dtypes.code(spec.dtype)
    constants.write_shape(info.tensor_shape, spec.shape)


def _add_assets(meta: protos.MetaGraphDef, paths: Collection[str], folder: str) -> None:
    """Copy each asset that a constant names, and have the loader feed that constant the copy's path."""
    if not paths:
        return
    by_value, editor = {encode(path): path for path in paths}, Editor(GraphIndex(meta.graph_def))
    for node in editor.index.with_op({"Const"}):
        strings = attribute(editor.index.nodes[node], "value").tensor.string_val[:2]
        if len(strings) == 1 and (path := by_value.get(strings[0])):
            name = os.path.basename(path)
            os.makedirs(os.path.join(folder, "assets"), exist_ok=True)
            with open_input(path) as source, open(os.path.join(folder, "assets", name), "wb") as copy:
                shutil.copyfileobj(source, copy)
            editor.replace_with_constant(node, encode(name), "string")
            meta.asset_file_def.add(filename=name).tensor_info.name = node + ":0"


def write_saved_model(
    graph_def: protos.GraphDef,
    inputs: Mapping[str, TensorSpec],
    outputs: Mapping[str, TensorSpec],
    init_op: str | None,
    assets: Collection[str],
    output: FolderOutput,
) -> None:
    from google.protobuf.message import EncodeError

    saved = protos.SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add()
    meta.meta_info_def.tags.append("serve")
    meta.meta_info_def.tensorflow_version = registry.version()
    meta.graph_def.CopyFrom(graph_def)
    signature = meta.signature_def[DEFAULT_SIGNATURE]
    signature.method_name = "tensorflow/serving/predict"
    for side, specs in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, spec in specs.items():
            _describe(side[key], spec)
    if init_op:
        meta.collection_def["saved_model_main_op"].node_list.value.append(init_op)
    with writing(output.path):
        _add_assets(meta, assets, output.folder)
        os.mkdir(os.path.join(output.folder, "variables"))
        with open(os.path.join(output.folder, "saved_model.pb"), "wb") as file:
            try:
                file.write(saved.SerializeToString(deterministic=True))
            except EncodeError:
                raise result_too_large(sum(node.ByteSize() for node in graph_def.node)) from None
