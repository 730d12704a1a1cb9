"""Known layouts, most of them read from the file's own header."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfctl.findings import TfctlError, bad_file
from tfctl.notation import KIB
from tfctl.records.layout import PADDING, Field
from tfctl.runtime import dtypes

#: Reads up to `size` bytes at `offset` of the decompressed file.
ReadAt = Callable[[int, int], bytes]

_IDX_TYPES = {0x08: "uint8", 0x09: "int8", 0x0B: "int16", 0x0C: "int32", 0x0D: "float32", 0x0E: "float64"}
_WAV_TYPES = {
    (1, 8): "uint8",
    (1, 16): "int16",
    (1, 24): "int24",
    (1, 32): "int32",
    (1, 64): "int64",
    (3, 32): "float32",
    (3, 64): "float64",
}
_MOST_WAV_CHUNKS = 200
_CIFAR_IMAGE = Field("image", "uint8", (3, 32, 32))


@dataclass(frozen=True)
class Preset:
    fields: tuple[Field, ...]
    header_bytes: int = 0
    #: The number of records that the header announces.
    count: int | None = None
    #: Where the records end, if the format allows other things after them.
    end: int | None = None

    @property
    def record_bytes(self) -> int:
        return sum(each.bytes for each in self.fields)


def _cut_short(path: str, kind: str) -> TfctlError:
    return bad_file("truncated", f"{path} ends inside its {kind} header", "Copy or download it again.", path)


def _idx(read: ReadAt, path: str) -> Preset:
    _, _, dtype, rank = read(0, 4)
    if len(dims := read(4, 4 * rank)) < 4 * rank:
        raise _cut_short(path, "IDX")
    count, *shape = struct.unpack(f">{rank}I", dims)
    return Preset((Field("data", _IDX_TYPES[dtype], tuple(shape), big_endian=True),), 4 + 4 * rank, count)


def _wav_field(chunk: bytes, order: str, path: str) -> Field:
    if len(chunk) < 16:
        raise _cut_short(path, "WAV")
    codec, channels, _, _, frame_bytes, _ = struct.unpack_from(order + "HHIIHH", chunk)
    if codec == 0xFFFE and len(chunk) >= 28:  # the extensible form keeps the codec at the start of a GUID
        (codec,) = struct.unpack_from(order + "I", chunk, 24)
    bits = frame_bytes * 8 // channels if channels and frame_bytes % channels == 0 else 0
    if (codec, bits) not in _WAV_TYPES:
        hint = "Convert it to PCM first, or give --header-bytes and --record-bytes to read the raw data."
        raise bad_file(
            "wrong-format", f"{path} is a WAV file of codec {codec} and {bits} bits, not plain PCM or float", hint, path
        )
    return Field("data", _WAV_TYPES[codec, bits], () if channels == 1 else (channels,), order == ">")


def _wav(read: ReadAt, path: str) -> Preset:
    order = ">" if read(0, 4) == b"RIFX" else "<"
    at, field, long_size = 12, None, None
    for _ in range(_MOST_WAV_CHUNKS):
        if len(start := read(at, 48)) < 8:
            raise _cut_short(path, "WAV")
        name, size = struct.unpack_from(order + "4sI", start)
        at += 8
        if name == b"fmt ":
            field = _wav_field(start[8 : 8 + size], order, path)
        elif name == b"ds64" and len(start) >= 24:
            (long_size,) = struct.unpack_from("<Q", start, 16)
        elif name == b"data" and field:
            if size == 0xFFFFFFFF:  # RF64 keeps the size elsewhere, and a program writing to a pipe does not know it
                size = long_size
            return Preset((field,), at) if size is None else Preset((field,), at, size // field.bytes, at + size)
        at += size + size % 2
    raise bad_file("corrupt", f"{path} is a WAV file with no format and data chunks in that order", "", path)


def _npy_field(name: str, dtype: Any, shape: tuple[int, ...], path: str) -> Field:
    dtype, shape = dtype.base, (*shape, *dtype.shape)
    if dtype.kind == "S":
        return Field(name, "string", (*shape, dtype.itemsize))
    if dtype.kind not in "biufc" or dtype.name not in dtypes.PLAIN:
        hint = (
            "tfctl never unpickles." if dtype.hasobject else "Give --header-bytes and --record-bytes to read its bytes."
        )
        raise bad_file(
            "wrong-format", f"{path} holds values of dtype {dtype}, which are not plain numbers or bytes", hint, path
        )
    return Field(name, dtype.name, shape, dtype.byteorder == ">")


def _npy(read: ReadAt, path: str) -> Preset:
    import warnings

    import numpy as np

    header = io.BytesIO(read(0, 64 * KIB))
    formats: Any = np.lib.format
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            version = formats.read_magic(header)
            shape, fortran, dtype = (
                formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
            )(header)
    except Exception as problem:  # NumPy's header parser raises half a dozen kinds
        if "EOF: reading" in str(problem):
            raise _cut_short(path, "NPY") from None
        raise bad_file("corrupt", f"{path} has a damaged NPY header: {str(problem)[:200]}", "", path) from None
    if min(shape, default=0) < 0:
        raise bad_file("corrupt", f"{path} has a damaged NPY header: its shape is {shape}", "", path)
    if fortran and sum(dim > 1 for dim in shape) > 1:
        hint = "Save it again from numpy.ascontiguousarray(array)."
        raise bad_file(
            "wrong-format",
            f"{path} is in Fortran order, so an entry of its first axis is not one run of bytes",
            hint,
            path,
        )
    count, inner = shape[0] if shape else 1, tuple(shape[1:])
    if not dtype.names or inner:
        return Preset((_npy_field("data", dtype, inner, path),), header.tell(), count)
    fields, end = [], 0
    for name in dtype.names:
        member, offset = dtype.fields[name][:2]
        fields += [Field(PADDING, "uint8", (offset - end,))] * (offset > end)
        fields.append(_npy_field(name.encode("latin-1").decode() if version == (3, 0) else name, member, (), path))
        end = offset + member.itemsize
    fields += [Field(PADDING, "uint8", (dtype.itemsize - end,))] * (dtype.itemsize > end)
    return Preset(tuple(fields), header.tell(), count)


def recognise(head: bytes) -> str | None:
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:12] == b"WAVE":
        return "wav"
    if len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and 0 < head[3] <= 16:
        return "idx"
    return None


def read_preset(name: str, read: ReadAt, path: str) -> Preset:
    if name == "cifar10":
        return Preset((Field("label", "uint8"), _CIFAR_IMAGE))
    if name == "cifar100":
        return Preset((Field("coarse_label", "uint8"), Field("label", "uint8"), _CIFAR_IMAGE))
    if (found := recognise(read(0, 12))) != name:
        hint = (
            f"It looks like {found.upper()}; leave out --preset."
            if found
            else "Give the layout with --record-bytes or --field."
        )
        raise bad_file(
            "wrong-format", f"{path} does not start with the header of the {name.upper()} format", hint, path
        )
    preset = {"idx": _idx, "wav": _wav, "npy": _npy}[name](read, path)
    if not all(math.prod(each.shape) for each in preset.fields) or preset.record_bytes >= 2**31:
        size = preset.record_bytes
        raise bad_file(
            "too-large" if size else "corrupt",
            f"the {name.upper()} header of {path} gives records of {size:,} bytes",
            "A record has 1 byte to 2 GiB.",
            path,
        )
    return preset
