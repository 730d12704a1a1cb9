"""Trace files in the Chrome JSON format, which Perfetto opens."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO

from tfctl.files.outputs import FileOutput, writing


def _microseconds(seconds: float) -> float:
    """Rounded to an eighth, which is exact both as a float and in Perfetto's nanoseconds."""
    return round(seconds * 8e6) / 8


class Trace:
    """Writes each event as it happens, so a long run costs no memory. Times are seconds from the start."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path = file, path
        self._lock = threading.Lock()
        self._lanes: dict[str, int] = {}
        self._separator = ""

    def _write(self, event: dict[str, object]) -> None:
        with writing(self._path):
            self._file.write((self._separator + json.dumps({"pid": 1, **event})).encode())
        self._separator = ",\n"

    def _thread_of(self, lane: str) -> int:
        if lane not in self._lanes:
            self._lanes[lane] = len(self._lanes) + 1
            self._write({"ph": "M", "name": "thread_name", "tid": self._lanes[lane], "ts": 0, "args": {"name": lane}})
        return self._lanes[lane]

    def span(self, lane: str, name: str, start: float, end: float, details: Mapping[str, object]) -> None:
        with self._lock:
            thread = self._thread_of(lane)
            # Rounding the length by itself could make a span end after the next one begins.
            begins, ends = _microseconds(start), _microseconds(end)
            self._write({"ph": "X", "name": name, "tid": thread, "ts": begins, "dur": ends - begins, "args": details})

    def counter(self, name: str, time: float, value: int) -> None:
        with self._lock:
            self._write({"ph": "C", "name": name, "tid": 0, "ts": _microseconds(time), "args": {name: value}})


@contextmanager
def tracing(output: FileOutput | None) -> Iterator[Trace | None]:
    if output is None:
        yield None
        return
    with output.open() as file:
        file.write(b'{"displayTimeUnit": "ms", "traceEvents": [\n')
        yield Trace(file, output.path)
        file.write(b"\n]}\n")
