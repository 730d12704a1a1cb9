"""Writing .npy and .npz files, whole or as a stream, without ever pickling."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any, BinaryIO, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tfctl.files.outputs import temporary_file
from tfctl.findings import usage
from tfctl.notation import MIB, listing

Array = NDArray[Any]
_LONGEST_VERSION_1_DTYPE = 64_000


class ArrayOutput(Protocol):
    """What saving arrays needs of a `FileOutput`."""

    @property
    def path(self) -> str: ...

    @property
    def suffix(self) -> str: ...

    @property
    def direct(self) -> bool: ...

    def open(self) -> AbstractContextManager[BinaryIO]: ...


def storable(array: Array) -> Array:
    """The same values in native byte order and a dtype that NumPy reads back on its own."""
    if array.dtype == object:
        strings = array.ravel().tolist()
        if not all(isinstance(string, bytes) for string in strings):
            raise usage("resource and variant tensors cannot be saved as arrays", "Leave them out.")
        if not any(string.endswith(b"\0") for string in strings):
            return array.astype("S")
        # NumPy's string dtype drops trailing zero bytes; its void dtype keeps them, but needs one length.
        if len(set(map(len, strings))) > 1:
            raise usage("NumPy cannot hold strings of several lengths that end in a zero byte", "Use --json instead.")
        return np.frombuffer(b"".join(strings), f"V{len(strings[0])}").reshape(array.shape)
    if array.dtype.type.__module__.startswith("ml_dtypes"):  # bfloat16 and the like widen without loss
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def is_fractional(array: Array) -> bool:
    """Whether it holds floats or complex numbers, which alone can be NaN or infinite."""
    return array.dtype != object and storable(np.empty(0, array.dtype)).dtype.kind in "fc"


def is_finite(array: Array) -> bool:
    return not is_fractional(array) or bool(np.isfinite(storable(array)).all())


class _AsciiRepr:
    """NumPy writes its header in Latin-1, so the other letters in a field's name go in as escapes."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        return ascii(self._value)


class NpyStream:
    """An .npy file that grows along its first axis. NumPy's header has room for any count, and is filled in last."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self._rows = 0
        self._first: Array | None = None

    def _write_header(self, like: Array) -> None:
        formats: Any = np.lib.format
        descr = _AsciiRepr(formats.dtype_to_descr(like.dtype))
        is_long = len(repr(descr)) > _LONGEST_VERSION_1_DTYPE
        write = formats.write_array_header_2_0 if is_long else formats.write_array_header_1_0
        write(self.file, {"descr": descr, "fortran_order": False, "shape": (self._rows, *like.shape[1:])})

    def append(self, rows: Array) -> None:
        rows = storable(rows)
        if self._first is None:
            self._first = np.empty((0, *rows.shape[1:]), rows.dtype)
            self._write_header(rows)
        elif rows.shape[1:] != self._first.shape[1:]:
            raise usage(f"arrays of shapes {self._first.shape[1:]} and {rows.shape[1:]} do not join into one")
        self._rows += len(rows)
        self.file.write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)

    def finish(self) -> None:
        if self._first is None:
            self.append(np.empty(0, np.float32))
            return
        self.file.seek(0)
        self._write_header(self._first)


def _in_order(file: BinaryIO) -> BinaryIO:
    """NumPy and zipfile seek in whatever has the methods for it, which fails on a pipe and misleads on a device."""
    return cast(BinaryIO, SimpleNamespace(write=file.write, flush=file.flush))


def _member_name(name: str) -> str:
    """A zip member's name is UTF-8, and ends at a zero byte."""
    return name.encode(errors="backslashreplace").decode().replace("\0", "\\x00") + ".npy"


def _archive(file: BinaryIO, output: ArrayOutput) -> zipfile.ZipFile:
    return zipfile.ZipFile(_in_order(file) if output.direct else file, "w")


def check_destination(output: ArrayOutput, names: Sequence[str]) -> None:
    """Refuse, before any work, an output that cannot hold these arrays."""
    if output.suffix not in (".npy", ".npz"):
        raise usage(f"-o {output.path}: arrays are saved as .npy or .npz", "End the name in one of those.", "-o")
    if output.suffix == ".npy" and len(names) > 1:
        raise usage(f"an .npy file holds one array, not {listing(names)}", "Use a name that ends in .npz.", "-o")


@contextmanager
def array_streams(output: ArrayOutput, names: Sequence[str]) -> Iterator[list[NpyStream]]:
    """One stream per name, ending up as an .npy file or as the members of an .npz file."""
    check_destination(output, names)
    with output.open() as file, ExitStack() as stack:
        in_place = output.suffix == ".npy" and not output.direct
        files = [file] if in_place else [stack.enter_context(temporary_file()) for _ in names]
        streams = [NpyStream(each) for each in files]
        yield streams
        for stream in streams:
            stream.finish()
            stream.file.seek(0)
        if output.suffix == ".npz":
            with _archive(file, output) as archive:
                for name, stream in zip(names, streams, strict=True):
                    with archive.open(_member_name(name), "w", force_zip64=True) as member:
                        shutil.copyfileobj(stream.file, member, MIB)
        elif not in_place:
            shutil.copyfileobj(files[0], file, MIB)


def save_arrays(output: ArrayOutput, names: Sequence[str], arrays: Iterable[Array]) -> None:
    """Save whole arrays, holding one at a time."""
    check_destination(output, names)
    with output.open() as file:
        if output.suffix == ".npy":
            np.lib.format.write_array(_in_order(file), storable(next(iter(arrays))), allow_pickle=False)
            return
        with _archive(file, output) as archive:
            for name, array in zip(names, arrays, strict=True):
                with archive.open(_member_name(name), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, storable(array), allow_pickle=False)
