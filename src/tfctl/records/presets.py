"""Known layouts, most of them read from the file's own header."""

from __future__ import annotations

import io
import re
import struct
from dataclasses import dataclass
from typing import Any

from tfctl.files.random_access import ReadAt
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB, Namer
from tfctl.records.layout import MAX_RECORD_BYTES, PADDING, Field
from tfctl.runtime import dtypes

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
_MOST_WAV_PADDING = 4096
#: What SoX, arecord and others put in a header when they write to a pipe: about the largest signed size.
_STAND_IN_WAV_SIZES = range(2**31 - 8192, 2**31 + 1)
#: NumPy's own limit of 10,000 bytes is too low for an export of a few hundred features.
_LONGEST_NPY_HEADER = 8 * MIB
#: The presets that take the layout from the file.
WITH_HEADER = ("idx", "wav", "npy")
_CIFAR_IMAGE = Field("image", "uint8", (3, 32, 32))


@dataclass(frozen=True)
class Preset:
    fields: tuple[Field, ...]
    header_bytes: int = 0
    #: The number of records that the header announces.
    count: int | None = None
    #: Where the records end, if the format allows other things after them.
    end: int | None = None
    #: Whether the program that wrote the file never went back to fill in its size.
    is_unfinished: bool = False
    #: Of a sound, in Hz.
    sample_rate: int | None = None

    @property
    def record_bytes(self) -> int:
        return sum(each.bytes for each in self.fields)

    @property
    def announced_bytes(self) -> int:
        """The size of a file that holds the header and just the records that it announces."""
        return self.header_bytes + (self.count or 0) * self.record_bytes


def _cut_short(path: str, kind: str) -> TfctlError:
    return bad_file("truncated", f"{path} ends inside its {kind} header", "Copy or download it again.", path)


def _idx(read: ReadAt, path: str) -> Preset:
    _, _, dtype, rank = read(0, 4)
    if len(dims := read(4, 4 * rank)) < 4 * rank:
        raise _cut_short(path, "IDX")
    count, *shape = struct.unpack(f">{rank}I", dims)
    field = Field("data", _IDX_TYPES[dtype], tuple(shape), big_endian=True)
    return Preset(fields=(field,), header_bytes=4 + 4 * rank, count=count)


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
    return Field("data", _WAV_TYPES[codec, bits], () if channels == 1 else (channels,), big_endian=order == ">")


def _starts_wav_trailer(read: ReadAt, at: int, file_size: int, order: str) -> bool:
    """Whether another chunk, or an ID3 tag, starts here."""
    start = read(at, 8)
    if start.startswith((b"ID3", b"TAG")):
        return True
    if len(start) < 8 or not re.fullmatch(rb"[\w ]{4}", start[:4]):
        return False
    (size,) = struct.unpack_from(order + "I", start, 4)
    return bool(at + 8 + size <= file_size)


def _samples_go_on(read: ReadAt, start: int, size: int, file_size: int, order: str) -> bool:
    """Whether samples follow those that the header counts, as when a recording was cut off."""
    end = start + size + size % 2
    if end >= file_size or any(_starts_wav_trailer(read, at, file_size, order) for at in {start + size, end}):
        return False
    if size == 0:
        return True
    (riff_size,) = struct.unpack(order + "I", read(4, 4))
    is_padding = file_size - end < _MOST_WAV_PADDING and not any(read(end, _MOST_WAV_PADDING))
    return riff_size + 8 <= end and not is_padding


def _wav(read: ReadAt, file_size: int, path: str) -> Preset:
    order = ">" if read(0, 4) == b"RIFX" else "<"
    at, field, long_size, rate = 12, None, None, None
    for _ in range(_MOST_WAV_CHUNKS):
        if len(start := read(at, 48)) < 8:
            raise _cut_short(path, "WAV")
        name, size = struct.unpack_from(order + "4sI", start)
        at += 8
        if name == b"fmt ":
            field = _wav_field(start[8 : 8 + size], order, path)
            (rate,) = struct.unpack_from(order + "I", start, 12)
        elif name == b"ds64" and len(start) >= 24:
            (long_size,) = struct.unpack_from("<Q", start, 16)
        elif name == b"data" and field:
            if size == 0xFFFFFFFF:  # RF64 keeps the size elsewhere, and a program writing to a pipe does not know it
                size = long_size
            is_stand_in = size is not None and size in _STAND_IN_WAV_SIZES and at + size > file_size
            if size is None or is_stand_in or _samples_go_on(read, at, size, file_size, order):
                return Preset(fields=(field,), header_bytes=at, is_unfinished=True, sample_rate=rate)
            return Preset(fields=(field,), header_bytes=at, count=size // field.bytes, end=at + size, sample_rate=rate)
        at += size + size % 2
    raise bad_file("corrupt", f"{path} is a WAV file with no format and data chunks in that order", "", path)


def _how_to_save(dtype: Any) -> str:
    """The file may be one of labels, which no layout flag describes."""
    if dtype.kind == "U":
        return "Save the text again as UTF-8, from numpy.char.encode(array, 'utf-8')."
    if dtype.hasobject:
        return "tfctl never unpickles. Save it again as numbers, or text from numpy.char.encode(array.astype(str))."
    if dtype.names:
        return "Save each of its members as an array of its own."
    number = {"f": "float64", "c": "complex128"}.get(dtype.kind, "int64")
    return f"Save it again from array.astype('{number}')."


def _npy_field(name: str, dtype: Any, shape: tuple[int, ...], path: str) -> Field:
    dtype, shape = dtype.base, (*shape, *dtype.shape)
    if dtype.kind == "S":
        return Field(name, "string", (*shape, dtype.itemsize))
    if dtype.kind == "V" and not dtype.names:
        return Field(name, "bytes", (*shape, dtype.itemsize))
    if dtype.kind not in "biufc" or dtype.name not in dtypes.PLAIN:
        hint = _how_to_save(dtype)
        raise bad_file(
            "wrong-format", f"{path} holds values of dtype {dtype}, which are not plain numbers or bytes", hint, path
        )
    return Field(name, dtype.name, shape, big_endian=dtype.byteorder == ">")


def _npy_members(dtype: Any, names_are_utf8: bool, path: str) -> tuple[Field, ...]:
    """A structured dtype's fields, with the gaps between them."""
    fields, end = [], 0
    names = Namer([PADDING])  # a member that is really called _ must not be dropped as padding
    for name in dtype.names:
        member, offset = dtype.fields[name][:2]
        if offset > end:
            fields.append(Field(PADDING, "uint8", (offset - end,)))
        if names_are_utf8:  # the header was read as Latin-1
            name = name.encode("latin-1", "backslashreplace").decode(errors="backslashreplace")
        fields.append(_npy_field(names.claim(name, "_"), member, (), path))
        end = offset + member.itemsize
    if dtype.itemsize > end:
        fields.append(Field(PADDING, "uint8", (dtype.itemsize - end,)))
    return tuple(fields)


def _npy(read: ReadAt, path: str) -> Preset:
    import warnings

    import numpy as np

    length = int.from_bytes(read(8, 2 if read(6, 1) == b"\x01" else 4), "little")
    header = io.BytesIO(read(0, 12 + min(length, _LONGEST_NPY_HEADER)))
    formats: Any = np.lib.format
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            version = formats.read_magic(header)
            read_header = formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
            shape, fortran, dtype = read_header(header, max_header_size=_LONGEST_NPY_HEADER)
    except Exception as problem:  # NumPy's header parser raises half a dozen kinds
        if "EOF: reading" in str(problem):
            raise _cut_short(path, "NPY") from None
        raise bad_file("corrupt", f"{path} has a damaged NPY header: {str(problem)[:200]}", "", path) from None
    if min(shape, default=0) < 0:
        raise bad_file("corrupt", f"{path} has a damaged NPY header: its shape is {shape}", "", path)
    if fortran and sum(dim > 1 for dim in shape) > 1:
        message = f"{path} is in Fortran order, so an entry of its first axis is not one run of bytes"
        raise bad_file("wrong-format", message, "Save it again from numpy.ascontiguousarray(array).", path)
    count, *inner = shape or (1,)
    if dtype.names and not inner:
        fields = _npy_members(dtype, version == (3, 0), path)
    else:
        fields = (_npy_field("data", dtype, tuple(inner), path),)
    return Preset(fields=fields, header_bytes=header.tell(), count=count)


def recognise(head: bytes) -> str | None:
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:12] == b"WAVE":
        return "wav"
    if len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and 0 < head[3] <= 16:
        return "idx"
    return None


def read_preset(name: str, read: ReadAt, file_size: int, path: str) -> Preset:
    if name == "cifar10":
        return Preset((Field("label", "uint8"), _CIFAR_IMAGE))
    if name == "cifar100":
        return Preset((Field("coarse_label", "uint8"), Field("label", "uint8"), _CIFAR_IMAGE))
    if (found := recognise(read(0, 12))) != name:
        hint = "Give the layout with --record-bytes or --field."
        if found:
            hint = f"It looks like {found.upper()}; leave out --preset."
        message = f"{path} does not start with the header of the {name.upper()} format"
        raise bad_file("wrong-format", message, hint, path)
    if name == "wav":
        preset = _wav(read, file_size, path)
    elif name == "idx":
        preset = _idx(read, path)
    else:
        preset = _npy(read, path)
    size = preset.record_bytes
    if size > MAX_RECORD_BYTES or any(each.bytes == 0 for each in preset.fields):
        code = "too-large" if size > MAX_RECORD_BYTES else "corrupt"
        message = f"the {name.upper()} header of {path} gives records of {size:,} bytes"
        raise bad_file(code, message, "A record has 1 byte to 2 GiB.", path)
    return preset
