"""Outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from tfctl.files import scratch
from tfctl.files.suffixes import OutputKind, split_suffix
from tfctl.findings import TfctlError, bad_file, usage

_STDOUT, _STDERR = 1, 2
_MOST_LINKS = 40


def unwritable(path: str, reason: str, hint: str = "") -> TfctlError:
    name = "standard output" if path == "-" else path
    return bad_file("unwritable", f"cannot write {name}: {reason}", hint, path)


def already_exists(path: str) -> TfctlError:
    return usage(f"{path} already exists", "Choose another name, or add --overwrite to replace it.", path)


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Blame `path` for any operating-system error in the block. A closed pipe is not an error to report."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as problem:
        hint = "Its folder does not exist." if isinstance(problem, FileNotFoundError) else ""
        raise unwritable(path, str(problem.strerror or problem), hint) from None


@contextmanager
def writing_temporary() -> Iterator[None]:
    """Like `writing`, for data that only waits in the temporary folder."""
    import tempfile

    try:
        yield
    except OSError as problem:
        folder = tempfile.gettempdir()
        message = f"cannot write to the temporary folder {folder}: {problem.strerror or problem}"
        raise bad_file("unwritable", message, "Make room there, or name another folder in TMPDIR.", folder) from None


class _Spool(io.FileIO):
    def write(self, data: Any) -> int:
        with writing_temporary():
            return super().write(data)


def temporary_file() -> BinaryIO:
    """It has no name. If it cannot grow, the error names the temporary folder, whatever else is being written."""
    import tempfile

    with writing_temporary(), tempfile.TemporaryFile(buffering=0) as file:
        return cast(BinaryIO, io.BufferedRandom(_Spool(os.dup(file.fileno()), "r+")))


def same_file(a: str, b: str) -> bool:
    try:
        return os.path.samestat(os.fstat(0) if a == "-" else os.stat(a), os.stat(b))
    except ValueError:  # a name from a graph may hold a zero byte
        return False
    except OSError:
        return os.path.realpath(a) == os.path.realpath(b)


def descriptor_of(path: str) -> int | None:
    """The open file that a name such as -, /dev/stdout or /dev/fd/3 stands for, through any links."""
    if path == "-":
        return _STDOUT
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if re.fullmatch(r"[0-9]{1,9}", name) and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def _open_descriptor(descriptor: int) -> BinaryIO:
    if descriptor == _STDOUT:
        descriptor = sys.stdout.fileno()
    elif descriptor == _STDERR:  # number 2 itself collects TensorFlow's log
        descriptor = sys.stderr.fileno()
    elif not os.get_inheritable(descriptor):  # one of tfctl's own, not one that the caller passed
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    return open(descriptor, "wb", closefd=False)


def keep_permissions(old: str, new: str) -> None:
    """Give `new` the owner and mode of the file that it replaces. New contents never inherit setuid or setgid."""
    try:
        status = os.stat(old)
    except FileNotFoundError:
        return
    if sys.platform != "win32":
        with suppress(OSError):  # only a member may choose the group, and only root the owner
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    os.chmod(new, status.st_mode & 0o777)


def holds_data(path: str) -> bool:
    """An empty file, as mktemp leaves one, holds nothing to lose."""
    return os.path.exists(path) and os.path.getsize(path) > 0


def move_unless_taken(source: str, target: str) -> None:
    """Raises FileExistsError. Unlike a rename, a link fails if another process has just taken the name."""
    try:
        os.link(source, target)
    except OSError:  # the name is taken, or this file system has no links
        if holds_data(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.replace(source, target)
    else:
        os.unlink(source)


class Output:
    """Something that is prepared under a temporary name, and takes its real one on `commit`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.suffix = split_suffix(path)[0]
        self.real_path = os.path.realpath(path)
        self.is_stdout = descriptor_of(path) == _STDOUT
        self.complete = False

    def replaces(self, path: str) -> bool:
        return same_file(path, self.real_path)

    def protect(self, inputs: Iterable[str]) -> None:
        for path in inputs:
            if self.replaces(path):
                raise usage(f"writing {self.path} would replace the input {path}", "Choose another name.", self.path)

    def is_taken(self) -> bool:
        """Whether `commit` would replace something that holds data."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Do all that can be foreseen to fail, short of changing the destination."""
        raise NotImplementedError

    def commit(self, *, overwrite: bool) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        raise NotImplementedError


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


class FileOutput(Output):
    """One file. A device, a named pipe or an open stream such as `-` is written directly, and may have any name."""

    def __init__(self, path: str, kind: OutputKind | None, folder_hint: str = "Name a file.") -> None:
        super().__init__(path)
        self._temporary = ""
        self._unnamed = False
        self._descriptor = descriptor_of(path)
        with writing(path):
            if path != "-" and (os.path.isdir(path) or not os.path.basename(path)):
                raise unwritable(path or "''", "it is a folder", folder_hint)
            self.direct = self._descriptor is not None or _is_special(path)
            if kind and not self.direct:
                kind.check_name(path)
            self._file = self._open()

    def _open(self) -> BinaryIO:
        if self._descriptor is not None:
            return _open_descriptor(self._descriptor)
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
        if self._descriptor is not None:  # the shell may have opened an input for it, as with >>
            stream = f"/dev/fd/{self._descriptor}"
            return os.path.isfile(stream) and same_file(path, stream)
        return not self.direct and super().replaces(path)

    def is_taken(self) -> bool:
        return not self.direct and holds_data(self.real_path)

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

    def prepare(self) -> None:
        with writing(self.path):
            if self._unnamed:
                # Python only passes linkat the flag that follows /proc's link when it is given a directory descriptor.
                descriptor = self._file.fileno()
                os.link(f"/proc/self/fd/{descriptor}", self._temporary, src_dir_fd=descriptor, follow_symlinks=True)
            self._file.close()
            if self.direct:
                return
            if _is_special(self.real_path):
                raise unwritable(self.path, "a folder, a pipe or a device took its name during the work")
            keep_permissions(self.real_path, self._temporary)

    def commit(self, *, overwrite: bool) -> None:
        if self.direct:
            return
        with writing(self.path):
            try:
                (os.replace if overwrite else move_unless_taken)(self._temporary, self.real_path)
            except FileExistsError:
                raise already_exists(self.path) from None

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        if self._temporary:
            scratch.remove(self._temporary)
