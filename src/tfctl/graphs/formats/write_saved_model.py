"""Writing a frozen graph as a SavedModel."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence

from tfctl.files.inputs import open_input
from tfctl.files.outputs import writing
from tfctl.files.staged_outputs import FolderOutput
from tfctl.graphs.formats.companions import assets, assets_folder, check_takes_in
from tfctl.graphs.formats.model import DEFAULT_SIGNATURE, Model
from tfctl.graphs.formats.write_graph_def import result_too_large
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import Namer
from tfctl.runtime import constants, dtypes, protos, registry
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import TensorSpec


def _describe(info: protos.TensorInfo, spec: TensorSpec) -> None:
    info.name, info.dtype = spec.name, dtypes.code(spec.dtype)
    constants.write_shape(info.tensor_shape, spec.shape)


def _is_inside(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _copy_asset(model: Model, path: str, folder: str, namer: Namer, trust: bool) -> str:
    """Returns its name in the new model. That is its old one, with a number if another model's asset has it."""
    check_takes_in(model, path, trust=trust)
    plain, assets_root = os.path.normpath(path), assets_folder(model)
    if _is_inside(plain, assets_root):
        name = os.path.relpath(plain, assets_root)
    else:  # elsewhere in the model's folder, such as ../assets.extra/words.txt
        name = os.path.join("_beside", os.path.relpath(plain, os.path.dirname(assets_root)))
    name = namer.claim(name)
    target = os.path.join(folder, "assets", name)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open_input(plain) as source, open(target, "wb") as copy:
        shutil.copyfileobj(source, copy)
    return name


def _add_assets(meta: protos.MetaGraphDef, sources: Sequence[Model], folder: str, trust: bool) -> None:
    """Copy each asset that a constant names, and have the loader feed that constant the copy's path."""
    owners = {path: model for model in sources for path in assets(model).values()}
    by_value = {encode(path): path for path in owners}
    if not by_value:
        return
    editor, copied, namer = Editor(GraphIndex(meta.graph_def)), dict[str, str](), Namer()
    for node in editor.index.with_op({"Const"}):
        strings = attribute(editor.index.nodes[node], "value").tensor.string_val[:2]
        if len(strings) == 1 and (path := by_value.get(strings[0])):
            if path not in copied:
                copied[path] = _copy_asset(owners[path], path, folder, namer, trust)
            editor.replace_with_constant(node, encode(copied[path]), "string")
            meta.asset_file_def.add(filename=copied[path]).tensor_info.name = node + ":0"


def write_saved_model(
    graph_def: protos.GraphDef,
    inputs: Mapping[str, TensorSpec],
    outputs: Mapping[str, TensorSpec],
    init_op: str | None,
    sources: Sequence[Model],
    output: FolderOutput,
    *,
    trust: bool,
) -> None:
    """`sources` are the models that the graph was made from, which have its assets."""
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
        _add_assets(meta, sources, output.folder, trust)
        os.mkdir(os.path.join(output.folder, "variables"))
        with open(os.path.join(output.folder, "saved_model.pb"), "wb") as file:
            try:
                file.write(saved.SerializeToString(deterministic=True))
            except EncodeError:
                raise result_too_large(sum(node.ByteSize() for node in graph_def.node)) from None
