"""From any of the names that people give a checkpoint to its files."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from tfctl.files.inputs import decode_text, not_found, read_all, reading
from tfctl.findings import bad_file, usage
from tfctl.notation import MIB, listing
from tfctl.runtime import protos

_V1_SHARD = re.compile(r"(.*)-(?:\d{5}|\?{5})-of-(\d{5})", re.DOTALL)


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder or "."))
    except OSError:
        return []


def index_files(prefix: str) -> list[str]:
    """The files that list a checkpoint's tensors: one .index, or a V1 checkpoint's shards. Empty if there are none."""
    if os.path.isfile(prefix + ".index"):
        return [prefix + ".index"]
    if not (shard := _V1_SHARD.fullmatch(prefix)):
        if os.path.isfile(prefix):
            return [prefix]
        folder, name = os.path.split(prefix)
        matches = (_V1_SHARD.fullmatch(os.path.join(folder, each)) for each in _names(folder) if each.startswith(name))
        shard = next((match for match in matches if match and match[1] == os.path.join(folder, name)), None)
    shards = [f"{shard[1]}-{n:05}-of-{shard[2]}" for n in range(int(shard[2]))] if shard else []
    return shards if any(map(os.path.isfile, shards)) else []


def _latest(folder: str) -> list[str]:
    """The entry of the folder's `checkpoint` file. It is often an absolute path on another machine."""
    from google.protobuf import text_format

    state = os.path.join(folder, "checkpoint")
    if not os.path.isfile(state):
        return []
    with suppress(text_format.ParseError):
        text = decode_text(read_all(state, 16 * MIB, "a checkpoint state file"))
        entry = text_format.Parse(
            text, protos.message_class("CheckpointState")(), allow_unknown_field=True
        ).model_checkpoint_path
        if entry and "\0" not in entry:
            nearby, as_written = (os.path.join(folder, each) for each in (re.split(r"[/\\]", entry)[-1], entry))
            first, second = (nearby, as_written) if os.path.isabs(entry) else (as_written, nearby)
            return index_files(first) or index_files(second)
    return []


def _in_folder(folder: str) -> list[str]:
    with reading(folder or "."):
        names = sorted(os.listdir(folder or "."))
    if found := index_files(os.path.join(folder, "variables", "variables")) or _latest(folder):
        return found
    prefixes = [name.removesuffix(".index") for name in names if name.endswith(".index")]
    if not prefixes:
        tables = (name for name in names if _is_v1(os.path.join(folder, name)))
        prefixes = list(dict.fromkeys(shard[1] if (shard := _V1_SHARD.fullmatch(name)) else name for name in tables))
    if len(prefixes) > 1:
        raise usage(
            f"{folder or '.'} holds {len(prefixes)} checkpoints", f"Name one of them: {listing(prefixes, 8)}.", folder
        )
    if not prefixes:
        hint = (
            "This SavedModel has no variables folder."
            if any(name.startswith("saved_model.pb") for name in names)
            else ""
        )
        raise bad_file("not-found", f"there is no checkpoint in {folder or '.'}", hint, folder)
    return index_files(os.path.join(folder, prefixes[0]))


def _is_v1(path: str) -> bool:
    from tfctl.files.formats import TABLE_MAGIC

    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(-len(TABLE_MAGIC), os.SEEK_END)
                return file.read() == TABLE_MAGIC
    return False


def locate(path: str) -> list[str]:
    if os.path.isdir(path) and not os.path.isfile(path + ".index"):
        return _in_folder(path)
    folder, name = os.path.split(path)
    if (
        name in ("checkpoint", "saved_model.pb", "saved_model.pbtxt")
        and os.path.isfile(path)
        and not index_files(path)[0].endswith(".index")
        and not _is_v1(path)
    ):
        return _in_folder(folder)
    prefix = re.sub(r"\.(index|meta|data-\d{5}-of-\d{5})$", "", path)
    if found := index_files(path if os.path.isfile(path + ".index") else prefix):
        return found
    if os.path.exists(path) or any(each.startswith(name + ".data-") for each in _names(folder)):
        if path.endswith(".index"):
            return [path]
        raise bad_file(
            "not-found", f"{prefix}.index does not exist", "A checkpoint's data cannot be read without its index.", path
        )
    raise not_found(path)
