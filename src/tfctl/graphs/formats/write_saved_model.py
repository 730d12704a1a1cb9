"""Writing a frozen graph as a SavedModel."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tfctl.files.inputs import open_input
from tfctl.files.outputs import writing
from tfctl.files.staged_outputs import FolderOutput
from tfctl.graphs.formats.companions import assets, assets_folder, check_takes_in
from tfctl.graphs.formats.model import Model, specs_of
from tfctl.graphs.formats.write_graph_def import result_too_large
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import Namer
from tfctl.runtime import constants, dtypes, protos, registry
from tfctl.runtime.builder import Dims, Type
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec

_WARM_UP = "tf_serving_warmup_requests"


@dataclass(frozen=True)
class NewSignature:
    """A part of a sparse or ragged tensor has a key of its own here, as in `Signature`."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    #: The signatures that it comes from, for its method and its sparse and ragged keys.
    origins: Sequence[protos.SignatureDef]


def _rename_parts(info: protos.TensorInfo, names: Iterator[str]) -> None:
    """In the order of `specs_of`."""
    sparse = info.coo_sparse
    if info.HasField("coo_sparse"):
        sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name = islice(names, 3)
    elif info.HasField("composite_tensor"):
        for part in info.composite_tensor.components:
            _rename_parts(part, names)
    else:
        info.name = next(names)


def _forget_ragged_sizes(spec: Any) -> None:
    """With a known size there, Python's loader of such a SavedModel builds nodes in the wrong graph, and fails."""
    if spec.type_spec_class == spec.RAGGED_TENSOR_SPEC:
        shape, _, ragged_rank, *_ = spec.type_state.tuple_value.values
        for dim in shape.tensor_shape_value.dim[: ragged_rank.int64_value + 1]:
            dim.size = -1


def _fill_side(side: Any, specs: Mapping[str, TensorSpec], origins: Sequence[Mapping[str, protos.TensorInfo]]) -> None:
    left = dict(specs)
    for key, info in (item for origin in origins for item in origin.items()):
        parts = specs_of(key, info)
        if key not in parts and key not in side and parts.keys() <= left.keys():
            side[key].CopyFrom(info)
            _rename_parts(side[key], iter([left.pop(part).name for part in parts]))
            _forget_ragged_sizes(side[key].composite_tensor.type_spec)
    for key, spec in left.items():
        side[key].name, side[key].dtype = spec.name, dtypes.code(spec.dtype)
        constants.write_shape(side[key].tensor_shape, spec.shape)


def _fill_signature(signature: protos.SignatureDef, new: NewSignature) -> bool:
    """Returns whether it has the very keys of its origin. Only then does a method such as classify still fit."""
    _fill_side(signature.inputs, new.inputs, [origin.inputs for origin in new.origins])
    _fill_side(signature.outputs, new.outputs, [origin.outputs for origin in new.origins])
    keys = set(signature.inputs), set(signature.outputs)
    same = [origin for origin in new.origins if (set(origin.inputs), set(origin.outputs)) == keys]
    signature.method_name = same[0].method_name if same else "tensorflow/serving/predict"
    return bool(same)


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


def _copy_undeclared(model: Model, folder: str, namer: Namer, trust: bool) -> None:
    """A graph can make the name of a neighbour from an asset's own, such as words.txt.index."""
    declared = set(map(os.path.normpath, assets(model).values()))
    for parent, _, names in os.walk(assets_folder(model)) if model.format == "saved_model" else ():
        for path in sorted({os.path.join(parent, name) for name in names} - declared):
            _copy_asset(model, path, folder, namer, trust)


def _keep_path_in_variable(editor: Editor, node: str, name: str) -> tuple[str, str]:
    """A loader feeds an asset's path only to the main op. Returns the node to feed, and one for that op to run."""
    string, fed = Type("string"), Ref(editor.add_constant(f"{node}/fed", encode(name), "string"), 0)
    shared_name = f"{node}/path_{os.urandom(8).hex()}"  # Python keeps the variables of all its models in one place
    handle = Ref(editor.add("VarHandleOp", f"{node}/path", dtype=string, shape=Dims(()), shared_name=shared_name), 0)
    editor.replace(node, "ReadVariableOp", [handle], dtype=string)
    return fed.node, editor.add("AssignVariableOp", f"{node}/keep", [handle, fed], dtype=string)


def _add_assets(
    meta: protos.MetaGraphDef, sources: Sequence[Model], init_op: str | None, folder: str, trust: bool
) -> str | None:
    """Copy each asset that a constant names, and have the loader feed the copy's path. Returns the main op."""
    owners = {path: model for model in sources for path in assets(model).values()}
    by_value = {encode(path): path for path in owners}
    if not by_value:
        return init_op
    editor, copied, namer = Editor(GraphIndex(meta.graph_def)), dict[str, str](), Namer()
    index, steps = editor.index, [init_op] if init_op else []
    outputs = [
        spec
        for each in meta.signature_def.values()
        for item in each.outputs.items()
        for spec in specs_of(*item).values()
    ]
    served, at_start = index.needed_by(Ref.parse(spec.name) for spec in outputs), index.ancestors(steps)
    for node in index.with_op({"Const"}):
        strings = attribute(index.nodes[node], "value").tensor.string_val[:2]
        if len(strings) == 1 and (path := by_value.get(strings[0])):
            if path not in copied:
                copied[path] = _copy_asset(owners[path], path, folder, namer, trust)
            editor.replace_with_constant(node, encode(copied[path]), "string")
            fed = node
            if node in served:
                fed, keeping = _keep_path_in_variable(editor, node, copied[path])
                steps.append(keeping)
                if node in at_start:
                    editor.set_inputs(node, [*index.inputs[node], Ref(keeping, CONTROL)])
            meta.asset_file_def.add(filename=copied[path]).tensor_info.name = fed + ":0"
    for model in dict.fromkeys(owners[path].label for path in copied):
        _copy_undeclared(next(each for each in sources if each.label == model), folder, namer, trust)
    if steps == [init_op] or not steps:
        return init_op
    return editor.add("NoOp", "main_op", [Ref(step, CONTROL) for step in steps])


def _copy_extras(model: Model, folder: str, *, has_same_keys: bool, trust: bool) -> None:
    """Warm-up requests for other keys would stop TensorFlow Serving from loading the model."""
    source = os.path.join(os.path.dirname(model.location), "assets.extra")
    for parent, folders, names in os.walk(source) if model.format == "saved_model" else ():
        target = os.path.join(folder, "assets.extra", os.path.relpath(parent, source))
        os.makedirs(os.path.normpath(target), exist_ok=True)
        for name in [*names, *(each for each in folders if os.path.islink(os.path.join(parent, each)))]:
            if has_same_keys or name != _WARM_UP:
                check_takes_in(model, os.path.join(parent, name), trust=trust)
                with open_input(os.path.join(parent, name)) as file, open(os.path.join(target, name), "wb") as copy:
                    shutil.copyfileobj(file, copy)


def write_saved_model(
    graph_def: protos.GraphDef,
    signatures: Mapping[str, NewSignature],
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
    are_same = [_fill_signature(meta.signature_def[name], new) for name, new in signatures.items()]
    has_same_keys = all(are_same) and signatures.keys() == sources[0].signatures.keys()
    with writing(output.path):
        if main_op := _add_assets(meta, sources, init_op, output.folder, trust):
            meta.collection_def["saved_model_main_op"].node_list.value.append(main_op)
        if len(sources) == 1:
            _copy_extras(sources[0], output.folder, has_same_keys=has_same_keys, trust=trust)
        os.mkdir(os.path.join(output.folder, "variables"))
        with open(os.path.join(output.folder, "saved_model.pb"), "wb") as file:
            try:
                file.write(saved.SerializeToString(deterministic=True))
            except EncodeError:
                raise result_too_large(sum(node.ByteSize() for node in graph_def.node)) from None
