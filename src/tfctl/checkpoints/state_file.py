"""The text file called `checkpoint`, in which a training run names its latest checkpoint."""

from __future__ import annotations

import os

from tfctl.files import formats
from tfctl.files.inputs import decode_text, read_all
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB
from tfctl.runtime import protos

MAX_BYTES = 16 * MIB


class UnreadableError(Exception):
    """Its text completes a sentence that starts with the file's name."""


def _read(path: str) -> bytes:
    if not os.path.isfile(path):
        raise UnreadableError("is a broken link, or not a regular file")
    if not os.access(path, os.R_OK):
        raise UnreadableError("cannot be read for want of permission")
    data = read_all(path, MAX_BYTES, "a checkpoint state file")
    if formats.is_lfs_pointer(data):
        raise UnreadableError("is a Git LFS pointer")
    return data


def _too_deep(path: str) -> TfctlError:
    hint = "A state file has no nesting. Delete it, or name the checkpoint by its prefix."
    return bad_file("too-large", f"{path} is nested too deeply to be read", hint, path)


def latest(path: str) -> str:
    """The prefix that it names, as written. That is often an absolute path on another machine."""
    state = protos.message_class("CheckpointState")()
    from google.protobuf import text_format

    try:
        # Merge, as TensorFlow does: the last of several entries wins.
        text_format.Merge(decode_text(_read(path)), state, allow_unknown_field=True)
    except RecursionError:
        raise _too_deep(path) from None
    except (text_format.ParseError, ValueError) as problem:
        raise UnreadableError(f"does not parse ({str(problem)[:200]})") from None
    prefix: str = state.model_checkpoint_path
    if not prefix or "\0" in prefix:
        raise UnreadableError("names no checkpoint")
    return prefix
