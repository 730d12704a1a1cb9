"""Reading what TensorFlow writes to descriptor 2 during a piece of work."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class CapturedLog:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._read = 0

    def new_lines(self) -> Iterator[str]:
        """The lines written since the last call. TensorFlow must be idle meanwhile, since it shares the position."""
        os.lseek(self._descriptor, self._read, os.SEEK_SET)
        try:
            with open(self._descriptor, "rb", closefd=False) as file:
                for line in file:
                    yield line.decode(errors="replace")
        finally:
            self._read = os.lseek(self._descriptor, 0, os.SEEK_END)


@contextmanager
def capture() -> Iterator[CapturedLog]:
    """Divert the log for the block. Its end is passed on afterwards, so that --verbose still shows it."""
    with tempfile.TemporaryFile(buffering=0) as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield CapturedLog(file.fileno())
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2**20))
            with suppress(OSError):  # a full stderr must not fail the work
                os.write(2, file.read())
