"""Reading a file or pipe, plain or compressed, at any offset and in bounded memory."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import BinaryIO, cast

import numpy as np

from tfctl.files import compression, formats
from tfctl.files.inputs import label, open_input, reading
from tfctl.files.npy import Array
from tfctl.files.outputs import temporary_file, writing_temporary
from tfctl.findings import TfctlError
from tfctl.notation import KIB, MIB

HEAD_BYTES = 64 * KIB
#: Gives the `size` bytes at `offset`, or fewer where the data ends.
ReadAt = Callable[[int, int], bytes]


class Stored:
    """A `ReadAt` for a file's own bytes. `reach` gives the descriptor of a file that holds them up to an offset."""

    def __init__(self, path: str, reach: Callable[[int], int]) -> None:
        self._path, self._reach = path, reach

    def __call__(self, offset: int, size: int) -> bytes:
        with reading(self._path):
            return os.pread(self._reach(offset + size), size, offset)

    def array(self, offset: int, size: int) -> Array:
        """The same bytes, in memory that the caller may change."""
        data = np.empty(size, np.uint8)
        with reading(self._path):
            return data[: os.preadv(self._reach(offset + size), [data.data], offset)]


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Input:
    """A file whose first bytes have been read. A pipe stays open, since it cannot be opened again."""

    def __init__(self, path: str, may_be_folder: bool = False) -> None:
        self.path, self.name = path, label(path)
        self.is_folder = may_be_folder and os.path.isdir(path)
        file = open_input(os.devnull if self.is_folder else path)
        with reading(path):
            self.head = file.read(HEAD_BYTES)
            status = os.fstat(file.fileno())
        formats.refuse_lfs_pointer(self.head, path)
        # Files in /proc claim a size of 0, and /dev/stdin or /dev/fd/N would mean something else on a server.
        is_pipe = path == "-" or not stat.S_ISREG(status.st_mode) or status.st_size < len(self.head)
        self.pipe = file if is_pipe else None
        self._copy: BinaryIO | None = None
        self._version = _version(status)
        if not is_pipe:
            file.close()

    def close(self) -> None:
        for file in (self.pipe, self._copy):
            if file:
                file.close()

    def has_changed(self) -> bool:
        """Since it was opened. tfctl checks a file in one pass, and reads it in another."""
        with reading(self.path):
            return not self.pipe and _version(os.stat(self.path)) != self._version

    def _copy_pipe(self, end: int) -> int:
        """The pipe is copied to a temporary file, but only as far as it has been asked for."""
        assert self.pipe
        with writing_temporary():
            if not self._copy:
                self._copy = temporary_file()
                self._copy.write(self.head)
            while self._copy.tell() < end:
                with reading(self.path):
                    data = self.pipe.read(min(MIB, end - self._copy.tell()))
                if not data:
                    break
                self._copy.write(data)
            self._copy.flush()
        return self._copy.fileno()

    @contextmanager
    def stored(self) -> Iterator[Stored]:
        if self.pipe:
            yield Stored(self.path, self._copy_pipe)
            return
        with open_input(self.path) as file:
            yield Stored(self.path, lambda end: file.fileno())


def _from_the_start(read: ReadAt) -> BinaryIO:
    offset = 0

    def read_on(size: int) -> bytes:
        nonlocal offset
        data = read(offset, size)
        offset += len(data)
        return data

    return cast(BinaryIO, SimpleNamespace(read=read_on))


class Inflated:
    """A `ReadAt` for the decompressed bytes. Going back means starting again. Damage ends the data."""

    def __init__(self, stored: ReadAt, encoding: str, path: str) -> None:
        self._stored, self._encoding, self._path = stored, encoding, path
        #: Why the data ends early, once a read has got that far.
        self.failure: TfctlError | None = None
        self._restart()

    def _restart(self) -> None:
        self._inflater = compression.Inflater(_from_the_start(self._stored), self._encoding, self._path)
        if self.failure:
            self._chunks = compression.until_damage(_from_the_start(self._stored), self._encoding)
        else:
            self._chunks = iter(self._inflater)
        self._window, self._start = bytearray(), 0

    @property
    def stream(self) -> compression.Inflater:
        """What the reads have found out about it."""
        return self._inflater

    def __call__(self, offset: int, size: int) -> bytes:
        return self.array(offset, size).tobytes()

    def array(self, offset: int, size: int) -> Array:
        if offset < self._start:
            self._restart()
        while True:
            passed = min(offset - self._start, len(self._window))
            del self._window[:passed]
            self._start += passed
            if len(self._window) >= size:
                break
            try:
                self._window += next(self._chunks)
            except StopIteration:
                break
            except TfctlError as failure:
                if failure.findings[0].code not in ("corrupt", "truncated"):
                    raise
                self.failure = failure
                self._restart()
        return np.frombuffer(self._window[:size], np.uint8)
