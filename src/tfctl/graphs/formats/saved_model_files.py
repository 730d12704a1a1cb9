"""Which files in a folder belong to the SavedModel there. People keep scripts, notes and warm-up data beside them."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tfctl.files import inputs
from tfctl.files.outputs import FileOutput
from tfctl.files.staged_outputs import FolderOutput
from tfctl.files.suffixes import GRAPH, SAVED_MODEL
from tfctl.findings import TfctlError
from tfctl.graphs.formats.companions import assets
from tfctl.graphs.formats.opening import SAVED_MODEL_NAMES, open_model

_METADATA = ("fingerprint.pb", "keras_metadata.pb", "debug/saved_model_debug_info.pb")
_VARIABLES = re.compile(r"variables(\.index|(\.data)?-\d{5}-of-\d{5})?")


def _named_assets(folder: Path) -> list[Path]:
    """Only those that the model names. If it cannot be read, none is known to be its own."""
    try:
        with inputs.listening(lambda path: None):  # it is read in order to be replaced, so it is no input
            paths = [Path(os.path.normpath(path)) for path in assets(open_model(str(folder))).values()]
    except TfctlError:
        return []
    return [path for path in paths if path.is_relative_to(folder / "assets") and os.path.isfile(path)]


def own_files(real_path: str) -> list[str]:
    """Relative paths, the graph's first. Empty if the folder holds no SavedModel."""
    folder = Path(real_path)
    found = [folder / name for name in SAVED_MODEL_NAMES if os.path.lexists(folder / name)]
    if not found:
        return []
    if all(path.is_file() for path in found):  # reading a FIFO would wait for ever
        found += _named_assets(folder)
    found += [folder / name for name in _METADATA if os.path.lexists(folder / name)]
    found += [path for path in sorted(folder.glob("variables/*")) if _VARIABLES.fullmatch(path.name)]
    return [str(path.relative_to(folder)) for path in found]


def model_output(path: str, *, is_saved_model: bool) -> FileOutput | FolderOutput:
    """Where `import` and `convert` write their result."""
    if is_saved_model:
        return FolderOutput(path, SAVED_MODEL, own_files, shared="assets.extra")
    return FileOutput(path, GRAPH, "Name a file, or write a SavedModel there with --to saved-model.")
