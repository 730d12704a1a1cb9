"""What an export format provides, and the file that it writes to."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from tfctl.files.outputs import FileOutput
from tfctl.findings import Finding
from tfctl.notation import KIB
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block

Write = Callable[[Block], object]
#: Formats that turn every value into a Python object take a block in pieces of about this many bytes.
PIECE_BYTES = 128 * KIB


class _Deflater(io.RawIOBase):
    """Unlike GzipFile it writes no trailer when it is closed, so a failed export to a pipe does not look whole."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        from isal import isal_zlib

        self._send, self._stream = send, isal_zlib.compressobj(wbits=31)

    def write(self, data: Any) -> int:
        self._send(self._stream.compress(data))
        return memoryview(data).nbytes

    def finish(self) -> None:
        self._send(self._stream.flush())


@dataclass(frozen=True)
class Destination:
    output: FileOutput
    #: The usual suffix of the format, whatever the file is called.
    suffix: str
    is_gzip: bool

    @property
    def path(self) -> str:
        return self.output.path

    @property
    def direct(self) -> bool:
        """Whether it can be written only from start to end."""
        return self.is_gzip or self.output.direct

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.output.open() as file:
            if not self.is_gzip:
                yield file
                return
            deflater = _Deflater(file.write)
            yield cast(BinaryIO, deflater)
            deflater.finish()


def bytes_as_text(data: bytes) -> str:
    r"""UTF-8 with \xNN for other bytes. The backslash is escaped too, so that every byte can be recovered."""
    return data.replace(b"\\", b"\\x5c").decode(errors="backslashreplace")


@dataclass(frozen=True)
class Sink:
    name: str
    suffixes: tuple[str, ...]
    #: Starts the file and gives the function that writes a block. The file is whole once the `with` block ends.
    open: Callable[[Destination, Sequence[Field]], AbstractContextManager[Write]]
    #: The most values in one record, for a format that makes a Python object of each.
    most_values: int | None = None
    #: The same when there is no record, for a format that names each value anyway. A tiny file can declare billions.
    most_names: int | None = None
    #: Whether it needs the fields of a TFRecord file, or only the records' bytes.
    parses: bool = True
    #: Whether every record takes the room of the largest.
    pads: bool = False
    #: What the user should know about how these fields are stored.
    findings: Callable[[Sequence[Field]], list[Finding]] = lambda fields: []
