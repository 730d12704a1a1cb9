"""NumPy's .npy and .npz files."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from tfctl.files.npy import Array, array_streams, storable
from tfctl.findings import Finding, note, usage
from tfctl.notation import GIB, MIB, Namer, listing
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import Destination, Write
from tfctl.records.sources.source import Block, Columns


def _padded(field: Field, column: Array) -> Array:
    shape = (len(column), *(field.value_shape or (1,)))
    padded = np.zeros(shape, field.dtype) if field.is_numeric else np.full(shape, b"", object)
    for row, values in zip(padded, column, strict=True):
        if values is not None:
            row[: len(values)] = values
    return padded.reshape(len(column), *field.value_shape)


class Rectangular:
    """A ragged field is padded with zeros and gains NAME_length, which is -1 where the record lacks it.

    Binary strings of several widths gain NAME_bytes, since NumPy drops the zero bytes at the end of a string.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        names = Namer({field.name for field in fields})
        self._lengths = {f.name: names.claim(f"{f.name}_length") for f in fields if f.is_ragged}
        self._widths = {f.name: names.claim(f"{f.name}_bytes") for f in fields if f.dtype == "bytes" and f.width_varies}
        #: Of the arrays that were not fields.
        self.added = [*self._lengths.values(), *self._widths.values()]
        #: Of all the arrays, in order.
        self.names = [field.name for field in fields] + self.added

    def __call__(self, columns: Columns) -> Columns:
        arrays = {}
        for field in self._fields:
            column = columns[field.name]
            if field.is_ragged:
                lengths = [-1 if values is None else len(values) for values in column]
                arrays[self._lengths[field.name]] = np.array(lengths, np.int64)
                column = _padded(field, column)
            if field.name in self._widths:
                widths = np.array([len(value) for value in column.flat], np.int64)
                arrays[self._widths[field.name]] = widths.reshape(column.shape)
            if column.dtype == object:
                column = column.astype(f"S{field.shape[-1]}")
                if field.dtype == "bytes" and not field.width_varies:
                    column = column.view(f"V{field.shape[-1]}")
            arrays[field.name] = column
        return {name: arrays[name] for name in self.names}


def _start(fields: Sequence[Field], append: Callable[[Columns], None]) -> Write:
    """No records are written first, so that an empty result has its dtype and shape."""
    rectangular, padded_bytes = Rectangular(fields), sum(field.bytes for field in fields)
    append(rectangular({field.name: field.empty() for field in fields}))

    def write(block: Block) -> None:
        for piece in block.pieces(8 * MIB, padded_bytes):
            append(rectangular(piece.columns))

    return write


@contextmanager
def column_writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    """An array for each field."""
    with array_streams(output, Rectangular(fields).names) as streams:

        def append(columns: Columns) -> None:
            for stream, values in zip(streams, columns.values(), strict=True):
                stream.append(values)

        yield _start(fields, append)


def _record_array(columns: Columns) -> Array:
    arrays = {name: storable(values) for name, values in columns.items()}
    if sum(values.itemsize * math.prod(values.shape[1:]) for values in arrays.values()) >= 2 * GIB:
        message = "a record of a structured array must stay under 2 GiB, with bfloat16 and int24 at 4 bytes"
        raise usage(message, "Export to a name that ends in .npz.", "-o", "too-large")
    dtype = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in arrays.items()])
    return np.rec.fromarrays(list(arrays.values()), dtype=dtype)


@contextmanager
def _record_writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    with array_streams(output, ["records"]) as (stream,):
        yield _start(fields, lambda columns: stream.append(_record_array(columns)))


def npy_writer(output: Destination, fields: Sequence[Field]) -> AbstractContextManager[Write]:
    """One array: plain for one field, structured for several."""
    if len(Rectangular(fields).names) == 1:
        return column_writer(output, fields)
    return _record_writer(output, fields)


def findings(fields: Sequence[Field]) -> list[Finding]:
    if not (added := Rectangular(fields).added):
        return []
    message = f"an array's entries have one size, so shorter ones are padded; the true sizes are in {listing(added)}"
    return [note("padded", message, "A length of -1 means that the record lacks the feature.", "-o")]
