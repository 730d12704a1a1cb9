"""The files that come with a graph: its checkpoint and its assets."""

from __future__ import annotations

import glob
import os
from typing import TYPE_CHECKING

from tfctl.findings import Exit, TfctlError, bad_file, error
from tfctl.graphs.formats.model import Model
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

if TYPE_CHECKING:
    from tfctl.checkpoints.index import Checkpoint

_OWN_FOLDERS = ("assets", "assets.extra", "variables")


def assets_folder(model: Model) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(model.path)), "assets")


def is_own_file(model: Model, path: str) -> bool:
    """Whether a path, followed through its links, is among the model's assets or weights.

    The rest of its folder does not count, since a model may lie among a user's other files.
    """
    folder, real = os.path.realpath(os.path.dirname(model.path)), os.path.realpath(path.replace("\0", ""))
    return model.meta is not None and any(real.startswith(os.path.join(folder, part, "")) for part in _OWN_FOLDERS)


def own_files_of(model: Model) -> list[str]:
    folder = os.path.dirname(os.path.abspath(model.path))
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
        message = f"{model.path} names an asset outside its own folder, which tfctl does not copy: {plain}"
        raise bad_file("assets", message, "Export the model again, or convert outputs that do not need it.", plain)
    if not (trust or is_own_file(model, path)):
        real = os.path.realpath(path)
        raise reads_outside(model.path, path if real == os.path.abspath(path) else f"{path}, which leads to {real}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise bad_file("wrong-format", f"the asset {path} is not a regular file", "", path)


def neighbouring_files(model: Model) -> list[str]:
    if model.format == "saved_model":
        folder = glob.escape(os.path.dirname(model.path))
        files = [file for part in ("variables", "assets") for file in glob.glob(os.path.join(folder, part, "*"))]
        return [*files, *assets(model).values()]
    if model.format == "metagraph" and model.path.endswith(".meta"):
        prefix = glob.escape(model.path.removesuffix(".meta"))
        return [file for suffix in ("", ".index", ".data-*") for file in glob.glob(prefix + suffix)]
    return []


def own_checkpoint(model: Model) -> Checkpoint | None:
    """A SavedModel's; or the one that a .meta file is named after, else the latest in its folder."""
    from tfctl.checkpoints.index import open_checkpoint
    from tfctl.checkpoints.locating import index_files

    if model.path == "-":
        return None
    folder = os.path.dirname(model.path)
    if model.format == "saved_model":
        prefix = os.path.join(folder, "variables", "variables")
        return open_checkpoint(prefix) if index_files(prefix) else None
    if model.format != "metagraph":
        return None
    name = model.path.removesuffix(".gz")
    meant = name.removesuffix(".meta") if name.endswith(".meta") else None
    if meant and index_files(meant):
        return open_checkpoint(meant)
    if os.path.isfile(os.path.join(folder, "checkpoint")):
        return open_checkpoint(folder or ".", meant)
    return None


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
    folder = os.path.join(os.path.dirname(model.path), "assets")
    return {node: os.path.join(folder, name) for node, name in asset_names(model).items()}


def assets(model: Model) -> dict[str, str]:
    """The same nodes, and the path that a loader would feed each."""
    return {node: os.path.join(assets_folder(model), name) for node, name in asset_names(model).items()}
