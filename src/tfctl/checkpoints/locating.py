"""From any of the names that people give a checkpoint to its files."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from tfctl.checkpoints import state_file
from tfctl.files.formats import TABLE_MAGIC
from tfctl.files.inputs import not_found, reading
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error, warning
from tfctl.notation import listing

_V1_SHARD = re.compile(r"(.*)-(?:\d{5}|\?{5})-of-(\d{5})", re.DOTALL)
_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
#: Naming one of these files means its folder.
_FOLDER_FILES = ("checkpoint", "saved_model.pb", "saved_model.pbtxt")
_V2_FILE = re.compile(r"checkpoint|.*\.(index|data-\d{5}-of-\d{5})", re.DOTALL)


@dataclass(frozen=True)
class Located:
    #: One .index file, or a V1 checkpoint's shards.
    files: list[str]
    #: Why these may not be the files that were meant.
    findings: list[Finding] = field(default_factory=list)


def names_in(folder: str) -> list[str]:
    """In order. A folder that cannot be listed has none."""
    try:
        return sorted(os.listdir(folder or "."))
    except OSError:
        return []


def is_v1_file(path: str) -> bool:
    if path.endswith(".index") or not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-len(TABLE_MAGIC), os.SEEK_END)
        return file.read() == TABLE_MAGIC
    return False


def _v1_prefix(path: str) -> str:
    shard = _V1_SHARD.fullmatch(path)
    return shard[1] if shard else path


def _prefix_of(files: list[str]) -> str:
    return _v1_prefix(files[0].removesuffix(".index"))


def _with_v1_prefix(prefix: str) -> list[str]:
    folder, name = os.path.split(prefix)
    return [os.path.join(folder, each) for each in names_in(folder) if _v1_prefix(each) == name]


def v1_files(prefix: str) -> list[str]:
    """The V1 files that answer to this prefix, unless a V2 checkpoint does."""
    return [path for path in _with_v1_prefix(prefix) if is_v1_file(path)]


def _all_shards(path: str) -> list[str]:
    """Those of the set that this name belongs to, or none if none of them exists."""
    if not (shard := _V1_SHARD.fullmatch(path)):
        return []
    shards = [f"{shard[1]}-{n:05}-of-{shard[2]}" for n in range(int(shard[2]))]
    return shards if any(map(os.path.isfile, shards)) else []


def index_files(prefix: str) -> list[str]:
    """The files that list a checkpoint's tensors: one .index, or a V1 checkpoint's shards. Empty if there are none."""
    if os.path.isfile(prefix + ".index"):
        return [prefix + ".index"]
    if _V1_SHARD.fullmatch(prefix):
        return _all_shards(prefix)
    if os.path.isfile(prefix):
        return [prefix]
    for path in _with_v1_prefix(prefix):
        if shards := _all_shards(path):
            return shards
    return []


def unused_prefix(wanted: str) -> str:
    """A prefix for a hint's `-o` that no checkpoint or folder has."""
    prefix, number = wanted, 1
    while index_files(prefix) or os.path.lexists(prefix):
        number += 1
        prefix = f"{wanted}{number}"
    return prefix


def _not_named(reason: str, files: list[str], folder: str) -> TfctlError:
    """For a checkpoint that may be of another step or another run."""
    hint = f"If you mean {_prefix_of(files)}, name it by that prefix."
    return bad_file("other-checkpoint", reason, hint, folder)


def _by_prefix(prefix: str) -> Located | None:
    if not (files := index_files(prefix)):
        return None
    if files[0].endswith(".index") and (hidden := v1_files(prefix)):
        message = f"{files[0]} is used, and hides the V1 checkpoint {hidden[0]}, which has the same prefix"
        hint = "Name the .index file to choose it, or rename the V1 checkpoint to read that."
        return Located(files, [warning("other-checkpoint", message, hint, prefix)])
    return Located(files)


def _from_entry(folder: str, entry: str) -> Located | None:
    """A state file keeps its absolute paths when the folder is copied, so a namesake in the folder comes first."""
    as_written = os.path.join(folder, entry)
    is_inside = os.path.realpath(os.path.dirname(as_written)).startswith(os.path.join(os.path.realpath(folder), ""))
    if is_inside and (found := _by_prefix(as_written)):
        return found
    if found := _by_prefix(os.path.join(folder, re.split(r"[/\\]", entry)[-1])):
        return found
    if elsewhere := index_files(as_written):
        reason = f"the state file in {folder or '.'} names {entry}, which is in another folder"
        raise _not_named(reason, elsewhere, folder)
    return None


def _only_checkpoint(folder: str, state_fault: str) -> Located:
    with reading(folder or "."):
        names = sorted(os.listdir(folder or "."))
    v2 = [name.removesuffix(".index") for name in names if name.endswith(".index")]
    v1 = list(dict.fromkeys(_v1_prefix(name) for name in names if is_v1_file(os.path.join(folder, name))))
    prefixes = [os.path.join(folder, name) for name in dict.fromkeys(v2 + v1)]
    causes = [warning("other-checkpoint", state_fault, "", folder)] if state_fault else []
    if len(prefixes) > 1:
        message = f"{folder or '.'} holds {len(prefixes)} checkpoints"
        hint = f"Name one of them: {listing(dict.fromkeys(v2 + v1), 8)}."
        raise TfctlError(Exit.USAGE, error("usage", message, hint, folder), *causes)
    if not prefixes or not (files := index_files(prefixes[0])):
        is_model = any(name.startswith("saved_model.pb") for name in names)
        hint = "This SavedModel has no variables folder." if is_model else ""
        message = f"there is no checkpoint in {folder or '.'}"
        raise TfctlError(Exit.BAD_FILE, error("not-found", message, hint, folder), *causes)
    if state_fault:
        raise _not_named(state_fault, files, folder)
    return _by_prefix(prefixes[0]) or Located(files)


def _in_folder(folder: str) -> Located:
    if found := _by_prefix(os.path.join(folder, "variables", "variables")):
        return found
    state = os.path.join(folder, "checkpoint")
    if not os.path.lexists(state) or os.path.isdir(state) or is_v1_file(state):
        return _only_checkpoint(folder, "")
    try:
        entry = state_file.latest(state)
    except state_file.UnreadableError as problem:
        return _only_checkpoint(folder, f"the state file {state} {problem}")
    if found := _from_entry(folder, entry):
        return found
    return _only_checkpoint(folder, f"the state file {state} names {entry}, which does not exist")


def locate(path: str) -> Located:
    folder, name = os.path.split(path)
    if os.path.isfile(path + ".index"):
        prefix = path
    elif os.path.isdir(path):
        return _in_folder(path)
    elif name in _FOLDER_FILES and os.path.isfile(path) and not is_v1_file(path):
        return _in_folder(folder)
    else:
        prefix = _SUFFIX.sub("", path)
    if found := _by_prefix(prefix):
        names_v2_file = prefix != path and not path.endswith(".meta")
        return Located(found.files) if names_v2_file else found
    has_data = any(each.startswith(name + ".data-") for each in names_in(folder))
    if not os.path.exists(path) and not has_data:
        raise not_found(path)
    if path.endswith(".index"):
        return Located([path])
    hint = "A checkpoint's data cannot be read without its index."
    raise bad_file("not-found", f"{prefix}.index does not exist", hint, path)


def _is_checkpoint_file(path: str) -> bool:
    return os.path.isfile(path) and (bool(_V2_FILE.fullmatch(os.path.basename(path))) or is_v1_file(path))


def names_checkpoint(path: str) -> bool:
    """And not a graph. A SavedModel's folder and a .meta file lead to a checkpoint too, but they are graphs."""
    if os.path.isdir(path):
        names = names_in(path)
        is_model = any(name.startswith("saved_model.pb") for name in names)
        return not is_model and any(_is_checkpoint_file(os.path.join(path, name)) for name in names)
    return _is_checkpoint_file(path) if os.path.lexists(path) else bool(index_files(path))
