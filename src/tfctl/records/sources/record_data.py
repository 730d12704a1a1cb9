"""The bytes of one input of the reader op, which may be compressed or a pipe, in a form that the op can read."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

from tfctl.files import compression
from tfctl.files.inputs import open_input, reading
from tfctl.files.outputs import writing_temporary
from tfctl.files.random_access import HEAD_BYTES, Input
from tfctl.findings import Finding, bad_file, warning
from tfctl.notation import MIB
from tfctl.records.layout import Layout
from tfctl.runtime import wheel

_SEGMENT_BYTES = 8 * MIB


@dataclass(frozen=True)
class Segment:
    """A regular file for the reader op, and how many records it has."""

    file: str
    layout: Layout
    records: int


class RecordData:
    """The op must seek, so a pipe is copied to `scratch()`: whole by `measure`, or else piece by piece."""

    def __init__(self, opened: Input, asked_encoding: str | None, scratch: Callable[[], str]) -> None:
        self.path, self.name = opened.path, opened.name
        self.findings: list[Finding] = []
        #: The first bytes, and the number of all. Once the data is measured, both are of the decompressed data.
        self.head, self.size = opened.head, 0
        self.is_measured = False
        self.is_pipe = opened.pipe is not None
        self.has_empty_member = False
        self.encoding = self._choose_encoding(asked_encoding)
        self._opened, self._scratch = opened, scratch
        self._file = os.path.abspath(self.path)  # which also keeps TensorFlow from seeing a URL in it
        self._has_several_members = False

    def _warn(self, code: str, message: str, hint: str = "") -> None:
        self.findings.append(warning(code, message, hint, self.path))

    def _choose_encoding(self, asked: str | None) -> str:
        found = compression.detect_encoding(self.head)
        if asked and self.head and not compression.has_header(self.head.ljust(3, b"\x08"), asked):
            hint = f"It is {found.lower() or 'not compressed'}; leave out --encoding."
            raise bad_file("wrong-format", f"{self.name} is not in {asked.lower()} format", hint, self.path)
        if asked == "" and found:
            message = f"{self.name} looks like {found.lower()} data, and is being read without decompressing"
            self._warn("wrong-format", message, "Leave out --encoding none.")
        elif asked is None and not found and self.head[:2] in (b"\x78\x9c", b"\x78\xda"):
            message = f"{self.name} starts like zlib data but does not decompress, so it is being read as it is"
            hint = "If it is meant to be compressed, it is damaged. If not, add --encoding none."
            self._warn("wrong-format", message, hint)
        return found if asked is None else asked

    def measure(self) -> None:
        """Find the size. A pipe is read to its end for that, and compressed data is verified."""
        if pipe := self._opened.pipe:
            self._file = os.path.join(self._scratch(), os.urandom(6).hex())
            with writing_temporary(), open(self._file, "wb") as copy:
                copy.write(self.head)
                shutil.copyfileobj(pipe, copy, MIB)
        self._opened.close()
        if self.encoding:
            self._measure_inflated()
        else:
            with reading(self.path):
                self.size = os.path.getsize(self._file)
        self.is_measured = True

    def _measure_inflated(self) -> None:
        self.head = b""
        with open_input(self._file) as file:
            chunks = compression.Inflater(file, self.encoding, self.path)
            for chunk in chunks:
                self.head += chunk[: HEAD_BYTES - len(self.head)]
                self.size += len(chunk)
                wheel.preload()  # only now: it would have held up the import of the decompressor
        self._has_several_members = chunks.full_members > 1
        self.has_empty_member = chunks.has_empty_member
        if chunks.trailing_data:
            self._warn("trailing-data", f"{self.name} has data after its zlib stream, which is ignored")

    def read_at(self, offset: int, size: int) -> bytes:
        """Of a pipe that is read piece by piece, only the head is at hand."""
        is_in_head = offset + size <= len(self.head) or len(self.head) < HEAD_BYTES
        if is_in_head or not self.is_measured:
            return self.head[offset : offset + size]
        with open_input(self._file) as file, reading(self.path):
            if not self.encoding:
                file.seek(min(offset, self.size))
                return file.read(size)
            data = b""
            for chunk in compression.Inflater(file, self.encoding, self.path):
                data += chunk[max(0, offset) :][: size - len(data)]
                offset -= len(chunk)
                if len(data) == size:
                    break
            return data

    def segments(self, layout: Layout, on_server: bool) -> Iterator[Segment]:
        """A server may not see the temporary folder, so it gets the file itself if that can work."""
        if self._opened.pipe and not self.is_measured:
            yield from self._copied_segments(layout, self._pipe_pieces(self._opened.pipe))
            self._opened.close()
        elif self.has_empty_member or (self._has_several_members and not on_server):
            # The op takes a step that inflates nothing for the end of the file: an empty member, or a member's
            # trailer that lies across two of its buffers.
            yield from self._copied_segments(layout, self._inflated_pieces())
        else:
            yield Segment(file=self._file, layout=layout, records=layout.count(self.size))

    def _copied_segments(self, layout: Layout, pieces: Iterable[bytes]) -> Iterator[Segment]:
        """The whole records of each piece in turn, as a plain file."""
        path = os.path.join(self._scratch(), "segment")
        plain = replace(layout, header_bytes=0, encoding="")
        pending = bytearray()
        to_skip = layout.header_bytes
        for data in pieces:
            pending += data[to_skip:]
            to_skip = max(0, to_skip - len(data))
            if records := plain.count(len(pending)):
                with writing_temporary(), open(path, "wb") as file:
                    file.write(pending)
                yield Segment(file=path, layout=plain, records=records)
                to_skip = max(0, records * plain.step - len(pending))
                del pending[: records * plain.step]

    def _inflated_pieces(self) -> Iterator[bytes]:
        piece = bytearray()
        with open_input(self._file) as file:
            for chunk in compression.Inflater(file, self.encoding, self.path):
                piece += chunk
                if len(piece) >= _SEGMENT_BYTES:
                    yield bytes(piece)
                    piece.clear()
        yield bytes(piece)

    def _pipe_pieces(self, pipe: BinaryIO) -> Iterator[bytes]:
        """The first piece is small and goes out at once, so that a small --limit does not wait for a slow writer."""
        data = self.head
        while data:
            self.size += len(data)
            yield data
            with reading(self.path):
                data = pipe.read(_SEGMENT_BYTES)
