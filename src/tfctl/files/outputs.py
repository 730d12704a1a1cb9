"""Outputs that appear whole or not at all."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tfctl.files import scratch
from tfctl.findings import bad_file, usage


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Blame `path` for any operating-system error in the block. A closed pipe is not an error to report."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as problem:
        hint = "Its folder does not exist." if isinstance(problem, FileNotFoundError) else ""
        raise bad_file("unwritable", f"cannot write {path}: {problem.strerror or problem}", hint, path) from None


def same_file(a: str, b: str) -> bool:
    try:
        return os.path.samestat(os.fstat(0) if a == "-" else os.stat(a), os.stat(b))
    except ValueError:  # a name from a graph may hold a zero byte
        return False
    except OSError:
        return os.path.realpath(a) == os.path.realpath(b)


class Output:
    """Something that is prepared under a temporary name, and takes its real one on `commit`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.suffix = os.path.splitext(path)[1].lower()
        self.real_path = os.path.realpath(path)

    def replaces(self, path: str) -> bool:
        return same_file(path, self.real_path)

    def protect(self, inputs: Iterable[str]) -> None:
        for path in inputs:
            if self.replaces(path):
                raise usage(f"writing {self.path} would replace the input {path}", "Choose another name.", self.path)

    def commit(self) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        raise NotImplementedError


class FileOutput(Output):
    """One file. Standard output (`-`), devices and named pipes cannot be renamed onto, so they are written directly."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.complete = False
        self._temporary = ""
        self._unnamed = False
        with writing(path):
            if path != "-" and (os.path.isdir(path) or not os.path.basename(path)):
                raise bad_file("unwritable", f"cannot write '{path}': it is a folder", "Name a file.", path)
            self.direct = path == "-" or (os.path.exists(path) and not os.path.isfile(path))
            self._file = self._open()

    def _open(self) -> BinaryIO:
        if self.path == "-":
            return open(sys.stdout.fileno(), "wb", closefd=False)
        if self.direct:
            return open(self.path, "wb")
        folder = os.path.dirname(self.real_path)
        self._temporary = scratch.temporary_name(folder)
        if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
            # A file with no name leaves no litter even if every process is killed at once.
            with suppress(OSError):
                descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
                self._unnamed = True
                return open(descriptor, "w+b")
        return open(self._temporary, "x+b")

    def replaces(self, path: str) -> bool:
        return not self.direct and super().replaces(path)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The file to write to. It counts as complete once the block ends without an error."""
        with writing(self.path):
            yield self._file
            self._file.flush()
        self.complete = True

    def write(self, data: bytes) -> None:
        with self.open() as file:
            file.write(data)

    def commit(self) -> None:
        with writing(self.path):
            if self._unnamed:
                # Python only passes linkat the flag that follows /proc's link when it is given a directory descriptor.
                descriptor = self._file.fileno()
                os.link(f"/proc/self/fd/{descriptor}", self._temporary, src_dir_fd=descriptor, follow_symlinks=True)
            self._file.close()
            if not self.direct:
                with suppress(FileNotFoundError):
                    os.chmod(self._temporary, stat.S_IMODE(os.stat(self.real_path).st_mode))
                os.replace(self._temporary, self.real_path)

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        if self._temporary:
            scratch.remove(self._temporary)


class StagedOutput(Output):
    """Several files, prepared in `folder` beside their destination."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.folder = scratch.temporary_name(os.path.dirname(self.real_path))
        with writing(path):
            os.mkdir(self.folder)

    def discard(self) -> None:
        scratch.remove(self.folder)


class FolderOutput(StagedOutput):
    """A whole folder. `marker` names the files by which an old folder is known to be of the same kind."""

    def __init__(self, path: str, overwrite: bool, markers: Iterable[str]) -> None:
        with writing(path):
            old = os.listdir(path) if os.path.isdir(path) else []
        if os.path.isfile(path):
            raise bad_file("unwritable", f"cannot write the folder {path}: a file has that name", "", path)
        if old and not overwrite:
            raise usage(f"the folder {path} already exists", "Add --overwrite to replace it.", path)
        if old and not set(old) & set(markers):
            raise usage(f"{path} holds other files, which replacing it would delete", "Name a new folder.", path)
        super().__init__(path)

    def replaces(self, path: str) -> bool:
        return (os.path.realpath(path) + os.sep).startswith(self.real_path + os.sep)

    def commit(self) -> None:
        # The supervisor is not told of this name: between the two renames it holds the only copy of the old folder.
        old = self.folder + ".old"
        with writing(self.path):
            if os.path.exists(self.real_path):
                os.rename(self.real_path, old)
            os.rename(self.folder, self.real_path)
        scratch.remove(old)
