"""Opening a user's input, with every failure turned into a finding that names the file."""

from __future__ import annotations

import glob
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB, listing, nearest, show_size

_listeners: list[Callable[[str], None]] = []


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Within the block, this listener alone is told of every file that is read, in any thread."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def note_read(path: str) -> None:
    """Keep the command's outputs from replacing this file. Call it for a file that TensorFlow opens on its own."""
    if _listeners:
        _listeners[-1](path)


def label(path: str) -> str:
    return "standard input" if path == "-" else path


def not_found(path: str) -> TfctlError:
    folder, name = os.path.split(path)
    try:
        close = nearest(name, os.listdir(folder or "."))
    except (OSError, ValueError):
        close = []
    hint = f"Did you mean {os.path.join(folder, close[0])}?" if close else ""
    if os.path.islink(path):
        hint = f"It is a link to {os.readlink(path)}."
    if "://" in path:
        hint = "tfctl reads local files. Copy it here first, or pipe it in as -."
    return bad_file("not-found", f"{path} does not exist", hint, path)


def _files_in(folder: str) -> str:
    paths = sorted(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(folder), "*"))))
    return f"Name a file in it: {listing(map(shlex.quote, paths), 3)}" if paths else ""


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Blame `path` for any operating-system error in the block."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise not_found(path) from None
    except IsADirectoryError:
        raise bad_file("wrong-format", f"{path} is a folder, not a file", _files_in(path), path) from None
    except OSError as problem:
        raise bad_file("unreadable", f"cannot read {label(path)}: {problem.strerror}", "", path) from None


def open_input(path: str) -> BinaryIO:
    """Open a file, or standard input for `-`."""
    note_read(path)
    with reading(path):
        if path != "-":
            return open(path, "rb")
        if sys.stdin is None or sys.stdin.isatty():
            raise bad_file("empty-file", "nothing is piped to standard input", "Pipe the data in, or name a file.", "-")
        return open(sys.stdin.fileno(), "rb", closefd=False)


def too_large(path: str, limit: int, what: str) -> TfctlError:
    return bad_file("too-large", f"{label(path)} is over the limit of {show_size(limit)} for {what}", "", path)


def became_shorter(name: str, path: str) -> TfctlError:
    message = f"{name} became shorter while it was being read"
    return bad_file("truncated", message, "Wait until nothing is writing to it.", path)


def read_all(path: str, limit: int, what: str) -> bytes:
    """The whole of a file or pipe, refused once it is known to exceed `limit` bytes."""
    with open_input(path) as file, reading(path):
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise too_large(path, limit, what)
        chunks = [file.read(size)] if size else []
        while chunk := file.read(16 * MIB):
            size += len(chunk)
            if size > limit:
                raise too_large(path, limit, what)
            chunks.append(chunk)
    return b"".join(chunks)


def decode_text(data: bytes, errors: str = "backslashreplace") -> str:
    """UTF-8, -16 or -32, with or without a BOM."""
    return data.decode(json.detect_encoding(data), errors)
