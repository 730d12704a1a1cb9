"""Saving tensors that come a step or an item at a time, joined along their first axis in the order of their keys."""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from tfctl.files.npy import Array, array_streams, check_destination, storable
from tfctl.files.outputs import FileOutput, writing
from tfctl.findings import usage
from tfctl.notation import show_shape


class Joiner:
    """They wait in `spool`, since keys come in any order, and an .npy file has one width for all its strings."""

    def __init__(self, output: FileOutput, names: Sequence[str], spool: IO[bytes], *, stacks: bool = False) -> None:
        """With `stacks`, each tensor is one row, as a scalar always is. Tensors after the `names` are not saved."""
        self._columns = {name: list(names).index(name) for name in names}
        check_destination(output, list(self._columns))
        self._output, self._spool, self._stacks = output, spool, stacks
        self._offsets: list[tuple[int, int]] = []
        self._first: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        #: Of a column of strings: its shortest, its longest, and one that ends in a zero byte.
        self._extremes: dict[str, list[bytes]] = {}

    def _packed(self, name: str, array: Array) -> tuple[tuple[int, ...], object]:
        rows = array[np.newaxis] if self._stacks or not array.ndim else array
        if rows.dtype == object:
            storable(rows.ravel()[:1])  # refuses resources and variants
        else:
            rows = storable(rows)
        if (first := self._first.setdefault(name, (rows.dtype, rows.shape))[1])[1:] != rows.shape[1:]:
            message = f"-o cannot join {name}: it is {show_shape(first)}, and later {show_shape(rows.shape)}"
            raise usage(message, "Pad it to one size, or save a single step or item.", "-o")
        if rows.dtype != object:
            return rows.shape, rows.tobytes()
        strings = rows.ravel().tolist()
        seen = [*self._extremes.get(name, ()), *strings] or [b""]
        ends_in_zero = [string for string in seen if string.endswith(b"\0")]
        self._extremes[name] = [min(seen, key=len), max(seen, key=len), *ends_in_zero[:1]]
        return rows.shape, strings

    def add(self, key: int, arrays: Sequence[Array]) -> None:
        packed: Any = [self._packed(name, arrays[column]) for name, column in self._columns.items()]
        with writing(self._output.path):
            self._offsets.append((key, self._spool.tell()))
            marshal.dump(packed, self._spool)

    def save(self) -> None:
        widest = {name: storable(np.array(strings, object)).dtype for name, strings in self._extremes.items()}
        with array_streams(self._output, list(self._columns)) as streams:
            for _, offset in sorted(self._offsets):
                self._spool.seek(offset)
                for name, stream, (shape, data) in zip(self._columns, streams, marshal.load(self._spool), strict=True):
                    if name in widest:
                        stream.append(np.array(data, f"S{widest[name].itemsize}").view(widest[name]).reshape(shape))
                    else:
                        stream.append(np.frombuffer(data, self._first[name][0]).reshape(shape))
