"""The files that come with a graph: its checkpoint and its assets."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, warning
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.notation import flag, listing
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

if TYPE_CHECKING:
    from tfctl.checkpoints.index import Checkpoint

_OWN_FOLDERS = ("assets", "assets.extra", "variables")


def assets_folder(model: Model) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(model.location)), "assets")


def is_own_file(model: Model, path: str) -> bool:
    """Whether a path, followed through its links, is among the model's assets or weights.

    The rest of its folder does not count, since a model may lie among a user's other files.
    """
    folder, real = os.path.realpath(os.path.dirname(model.location)), os.path.realpath(path.replace("\0", ""))
    return model.meta is not None and any(real.startswith(os.path.join(folder, part, "")) for part in _OWN_FOLDERS)


def own_files_of(model: Model) -> list[str]:
    folder = os.path.dirname(os.path.abspath(model.location))
    roots = [root for part in _OWN_FOLDERS if not os.path.islink(root := os.path.join(folder, part))]
    paths = (os.path.join(parent, name) for root in roots for parent, _, names in os.walk(root) for name in names)
    return [path for path in paths if is_own_file(model, path)]


def reads_outside(model: str, what: str) -> TfctlError:
    message = f"the result could take in a file from outside {model}: {what}"
    return TfctlError(Exit.NO, error("side-effect", message, "If you mean to pass that file on, add: --trust"))


def check_takes_in(model: Model, path: str, *, trust: bool) -> None:
    """Refuse a file that the model names, before its bytes go into a result."""
    plain, folder = os.path.normpath(path), os.path.dirname(assets_folder(model))
    if path in assets(model).values() and not plain.startswith(os.path.join(folder, "")):
        message = f"{model.label} names an asset outside its own folder, which tfctl does not copy: {plain}"
        raise bad_file("assets", message, "Export the model again, or convert outputs that do not need it.", plain)
    if not (trust or is_own_file(model, path)):
        real = os.path.realpath(path)
        raise reads_outside(model.label, path if real == os.path.abspath(path) else f"{path}, which leads to {real}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise bad_file("wrong-format", f"the asset {path} is not a regular file", "", path)


def neighbouring_files(model: Model) -> list[str]:
    if model.format == "saved_model":
        folder = glob.escape(os.path.dirname(model.location))
        files = [file for part in ("variables", "assets") for file in glob.glob(os.path.join(folder, part, "*"))]
        return [*files, *assets(model).values()]
    if model.format == "metagraph" and model.location.endswith(".meta"):
        prefix = glob.escape(model.location.removesuffix(".meta"))
        return [file for suffix in ("", ".index", ".data-*") for file in glob.glob(prefix + suffix)]
    return []


def _meta_prefix(path: str) -> str | None:
    name = path.removesuffix(".gz")
    return name.removesuffix(".meta") if name.endswith(".meta") else None


def _latest_beside(path: str) -> str | None:
    """The prefix that the state file beside a .meta file names, whether or not it belongs to that graph."""
    from tfctl.checkpoints import state_file

    try:
        entry = state_file.latest(os.path.join(os.path.dirname(path), "checkpoint"))
    except (state_file.UnreadableError, TfctlError):
        return None
    return os.path.join(os.path.dirname(path), re.split(r"[/\\]", entry)[-1])


def own_prefix(path: str) -> str | None:
    """Of the checkpoint that comes with the graph in this file, if there is one.

    A graph that was saved once as model.meta, with no step, goes with the latest of model-100, model-200 and so on.
    """
    from tfctl.checkpoints.locating import index_files

    prefix = _meta_prefix(path)
    if os.path.basename(path).startswith("saved_model.pb"):
        prefix = os.path.join(os.path.dirname(path), "variables", "variables")
    elif prefix and not index_files(prefix) and os.path.isfile(os.path.join(os.path.dirname(path), "checkpoint")):
        latest = _latest_beside(path)
        prefix = latest if latest and re.fullmatch(re.escape(prefix) + r"(\.ckpt)?(-[0-9]+)?", latest) else None
    return prefix if prefix and index_files(prefix) else None


def own_checkpoint(model: Model) -> Checkpoint | None:
    from tfctl.checkpoints.index import open_checkpoint

    prefix = model.checkpoint or (own_prefix(model.location) if model.meta else None)
    return open_checkpoint(prefix) if prefix else None


def missing_checkpoint(model: Model) -> TfctlError | None:
    """For a model that needs variables and has no checkpoint of its own. None for a graph that never has one."""
    from tfctl.checkpoints.locating import index_files

    if model.format == "saved_model":
        message = f"the SavedModel {model.label} needs variables, but variables/variables.index is not beside it"
        return bad_file("not-found", message, f"Copy the whole folder, or add {model.flag('checkpoint')}.", model.label)
    has_state_file = os.path.isfile(os.path.join(os.path.dirname(model.location), "checkpoint"))
    latest = _latest_beside(model.location) if model.format == "metagraph" and has_state_file else None
    if latest is None or not index_files(latest):
        return None
    message = f"{model.label} has no checkpoint of its own name, and the latest in its folder is {latest}"
    return bad_file(
        "other-checkpoint", message, f"If you mean that one, add: {flag(model.flag('checkpoint'), latest)}", latest
    )


def incomplete_parts(model: Model) -> Iterator[Finding]:
    """What a SavedModel lacks, so that no loader could use it. No weight is read."""
    if model.format != "saved_model" or model.meta is None:
        return
    faults, index = [], model.index
    restored = index.ancestors([Ref.parse(model.meta.saver_def.restore_op_name).node])
    try:
        if checkpoint := own_checkpoint(model):
            faults += [fault.message for fault in checkpoint.shard_faults()]
        elif restored.intersection(index.with_op(traits.VARIABLES | traits.MUTABLE_TABLES)):
            faults.append("variables/variables.index is missing")
    except TfctlError as failure:
        faults.append(failure.findings[0].message)
    if absent := [path for path in typed_assets(model).values() if not os.path.exists(path)]:
        faults.append(f"there is no {listing(dict.fromkeys(absent))}")
    for fault in faults:
        yield warning(
            "incomplete", f"{model.label} cannot be loaded: {fault}", "Copy the whole folder again.", model.label
        )


def asset_names(model: Model) -> dict[str, str]:
    """The nodes that stand for an asset's path, and the asset's name as the model gives it."""
    if model.meta is None:
        return {}
    files = list(model.meta.asset_file_def)
    if not files and "saved_model_assets" in model.meta.collection_def:
        items = model.meta.collection_def["saved_model_assets"].any_list.value
        files = [file for item in items if (file := protos.parse(protos.AssetFileDef, item.value))]
    names = {Ref.parse(file.tensor_info.name).node: file.filename for file in files if "\0" not in file.filename}
    return {node: name for node, name in names.items() if node in model.index.nodes}


def typed_assets(model: Model) -> dict[str, str]:
    """The same nodes, and each one's path from the model's as the user typed it."""
    folder = os.path.join(os.path.dirname(model.location), "assets")
    return {node: os.path.join(folder, name) for node, name in asset_names(model).items()}


def assets(model: Model) -> dict[str, str]:
    """The same nodes, and the path that a loader would feed each."""
    return {node: os.path.join(assets_folder(model), name) for node, name in asset_names(model).items()}
