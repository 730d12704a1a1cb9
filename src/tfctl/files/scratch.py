"""Temporary files that never outlive the command, even when it is killed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

#: Told of every temporary path before it is used. The supervisor listens, and removes what a killed run leaves.
listeners: list[Callable[[str], None]] = []


def temporary_name(folder: str) -> str:
    path = os.path.join(os.path.abspath(folder), f".tfctl-{os.urandom(6).hex()}.tmp")
    for listener in listeners:
        listener(path)
    return path


def is_temporary(path: str) -> bool:
    return any(part.startswith(".tfctl-") and part.endswith(".tmp") for part in path.split(os.sep))


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    import tempfile

    path = temporary_name(parent or tempfile.gettempdir())
    os.mkdir(path, 0o700)
    try:
        yield path
    finally:
        remove(path)
