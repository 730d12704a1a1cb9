"""Recognising and verifying gzip and zlib streams. TensorFlow reads a truncated one as if it were whole."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from tfctl.files.inputs import label, reading
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import KIB, MIB

GZIP, ZLIB = "GZIP", "ZLIB"
_WINDOW_BITS = {GZIP: 31, ZLIB: 15}
_COPY_AGAIN = "Copy or download it again."


def has_header(head: bytes, encoding: str) -> bool:
    if encoding == GZIP:
        return head[:3] == b"\x1f\x8b\x08" and head[3:4] < b"\x20"
    return len(head) > 1 and head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2], "big") % 31 == 0


def detect_encoding(head: bytes) -> str:
    """GZIP, ZLIB or "", from the first 64 KiB or so."""
    if has_header(head, GZIP):
        return GZIP
    if not has_header(head, ZLIB):
        return ""
    # One raw file in 2,000 starts with a valid zlib header, so the data behind it has to inflate too.
    # Noise fails within a few symbols; a real stream with a flipped bit gets further, and must count as damaged.
    stream, inflated = zlib.decompressobj(), 0
    usual_header = head[0] == 0x78
    try:
        for start in range(0, len(head), 16):
            inflated += len(stream.decompress(head[start : start + 16]))
            if stream.eof or inflated > 256 * KIB:
                return ZLIB
    except zlib.error as problem:
        return ZLIB if usual_header and (inflated >= 64 or "data check" in str(problem)) else ""
    return ZLIB if usual_header and len(head) > 8 else ""


def until_damage(file: BinaryIO, encoding: str) -> Iterator[bytes]:
    """All that a stream gives before it ends or breaks. `Inflater` is faster, but loses the chunk with the break."""
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    while data := file.read(KIB):
        while data:
            if stream.eof:
                if encoding == ZLIB:
                    return
                stream = zlib.decompressobj(_WINDOW_BITS[encoding])
            before = stream.copy()
            try:
                yield stream.decompress(data)
            except zlib.error:
                with suppress(zlib.error):
                    for at in range(len(data)):
                        yield before.decompress(data[at : at + 1])
                return
            data = stream.unused_data


class Inflater:
    """Iterates over a stream's decompressed bytes in bounded chunks, and raises unless it is whole."""

    def __init__(self, file: BinaryIO, encoding: str, path: str) -> None:
        self._file, self._encoding, self._path = file, encoding, path
        #: Whether anything follows the end of a zlib stream. TensorFlow ignores it.
        self.trailing_data = False
        #: How many gzip members hold data, and whether an empty one comes before any of those.
        self.full_members = 0
        self.has_empty_member = False
        #: Whether zeros follow a gzip member. TensorFlow's readers fail there.
        self.is_padded = False

    def _read(self) -> bytes:
        with reading(self._path):
            return self._file.read(256 * KIB)

    def _damage(self, code: str, what: str) -> TfctlError:
        return bad_file(
            code, f"{label(self._path)}: the {self._encoding.lower()} stream {what}", _COPY_AGAIN, self._path
        )

    def __iter__(self) -> Iterator[bytes]:
        from isal import isal_zlib

        data = self._read()
        for earlier_members in itertools.count():
            stream = isal_zlib.decompressobj(_WINDOW_BITS[self._encoding])
            is_full = False
            while True:
                try:
                    chunk = stream.decompress(data, 2 * MIB)
                except isal_zlib.error as problem:  # type: ignore[misc]
                    raise self._damage("corrupt", f"is damaged ({problem})") from None
                if chunk:
                    is_full = True
                    yield chunk
                if stream.eof:
                    break
                data = stream.unconsumed_tail or self._read()
                if not data and not chunk:
                    raise self._damage("truncated", "ends before its end marker")
            if is_full:
                self.has_empty_member = self.full_members < earlier_members
                self.full_members += 1
            data = stream.unused_data or self._read()
            if self._encoding == ZLIB:
                self.trailing_data = bool(data)
                return
            while data and not data.strip(b"\0"):  # tape and tar tools pad gzip files with zeros
                data, self.is_padded = self._read(), True
            if not data:
                return
            if not b"\x1f\x8b".startswith(data[:2]):
                raise self._damage("corrupt", "is followed by data that is not gzip")
