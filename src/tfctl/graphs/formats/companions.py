"""The files that come with a graph: its checkpoint and its assets."""

from __future__ import annotations

import glob
import os

from tfctl.checkpoints import locating
from tfctl.graphs.formats.model import Model
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref


def neighbouring_files(model: Model) -> list[str]:
    if model.format == "saved_model":
        folder = glob.escape(os.path.dirname(model.path))
        return [file for part in ("variables", "assets") for file in glob.glob(os.path.join(folder, part, "*"))]
    if model.format == "metagraph" and model.path.endswith(".meta"):
        prefix = glob.escape(model.path.removesuffix(".meta"))
        return [file for suffix in ("", ".index", ".data-*") for file in glob.glob(prefix + suffix)]
    return []


def own_checkpoint(model: Model) -> str | None:
    if model.path == "-":
        return None
    folder = os.path.dirname(model.path)
    if model.format == "saved_model":
        prefix = os.path.join(folder, "variables", "variables")
        return prefix if locating.index_files(prefix) else None
    if model.format != "metagraph":
        return None
    name = model.path.removesuffix(".gz")
    if name.endswith(".meta") and locating.index_files(name.removesuffix(".meta")):
        return name.removesuffix(".meta")
    if os.path.isfile(os.path.join(folder, "checkpoint")):
        return folder or "."
    return None


def assets(model: Model) -> dict[str, str]:
    """The nodes that stand for an asset's path, and that path."""
    if model.meta is None:
        return {}
    files = list(model.meta.asset_file_def)
    if not files and "saved_model_assets" in model.meta.collection_def:
        items = model.meta.collection_def["saved_model_assets"].any_list.value
        files = [protos.AssetFileDef.FromString(item.value) for item in items]
    folder = os.path.join(os.path.dirname(os.path.abspath(model.path)), "assets")
    paths = {Ref.parse(file.tensor_info.name).node: os.path.join(folder, file.filename) for file in files}
    return {node: path for node, path in paths.items() if node in model.index.nodes}
