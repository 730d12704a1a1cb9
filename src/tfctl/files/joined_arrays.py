"""Saving tensors that come a step at a time, joined along their first axis."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np

from tfctl.files.npy import Array, NpyStream, array_streams, storable
from tfctl.files.outputs import FileOutput, temporary_file, writing
from tfctl.findings import usage
from tfctl.notation import show_shape


class _Strings:
    """An .npy file has one width for all its strings, which is only known at the end. So they wait in a file."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._steps = spool, 0
        self._extremes: list[bytes] = []

    def add(self, array: Array) -> None:
        strings = array.ravel().tolist()
        storable(array.ravel()[:1])  # refuses resources and variants
        marshal.dump((array.shape, strings), self._spool)
        self._steps += 1
        if seen := [*self._extremes, *strings]:
            ends_in_zero = [string for string in seen if string.endswith(b"\0")]
            self._extremes = [min(seen, key=len), max(seen, key=len), *ends_in_zero[:1]]

    def write_to(self, stream: NpyStream) -> None:
        dtype = storable(np.array(self._extremes, object)).dtype
        self._spool.seek(0)
        for _ in range(self._steps):
            shape, strings = marshal.load(self._spool)
            stream.append(np.array(strings, f"S{dtype.itemsize}").view(dtype).reshape(shape))


@contextmanager
def joining(output: FileOutput, names: Sequence[str]) -> Iterator[Callable[[Sequence[Array]], None]]:
    """A function to call with the arrays of each step. A scalar is one row."""
    with array_streams(output, names) as streams, ExitStack() as stack:
        strings: dict[NpyStream, _Strings] = {}
        shapes: dict[str, tuple[int, ...]] = {}

        def add(arrays: Sequence[Array]) -> None:
            with writing(output.path):
                for name, stream, array in zip(names, streams, map(np.atleast_1d, arrays), strict=True):
                    if (first := shapes.setdefault(name, array.shape))[1:] != array.shape[1:]:
                        message = (
                            f"-o cannot join {name}: it is {show_shape(first)}, and later {show_shape(array.shape)}"
                        )
                        raise usage(message, "Pad it to one size, or save a single step: --steps 1", "-o")
                    if array.dtype != object:
                        stream.append(array)
                        continue
                    if stream not in strings:
                        strings[stream] = _Strings(stack.enter_context(temporary_file()))
                    strings[stream].add(array)

        yield add
        for stream, waiting in strings.items():
            waiting.write_to(stream)
