"""Parquet: a column for each field, with a level of lists for each dimension."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.notation import MIB
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import Destination, Write
from tfctl.records.sources.source import Block, Columns

#: A row group is held in memory, with several bytes of bookkeeping for each value of a list.
_ROW_GROUP_BYTES = 8 * MIB


def _in_lists(values: Any, lists: int, size: int) -> Any:
    import pyarrow as pa

    if size == 0:  # Arrow cannot count fixed-size lists of nothing
        return pa.ListArray.from_arrays(np.zeros(lists + 1, np.int32), values)
    return pa.FixedSizeListArray.from_arrays(values, size)


def _flat(field: Field, values: Array) -> Any:
    import pyarrow as pa

    values = values.reshape(-1)
    if field.dtype == "bytes":
        return pa.array(values.tolist(), pa.binary())
    if field.dtype == "string":
        return pa.array([data.decode(errors="backslashreplace") for data in values.tolist()], pa.string())
    values = np.ascontiguousarray(storable(values))
    if values.dtype.kind == "c":
        return _in_lists(pa.array(values.view(values.real.dtype)), len(values), 2)
    return pa.array(values)


def _nested(field: Field, values: Array) -> Any:
    """An entry for each entry of the first axis."""
    array = _flat(field, values)
    for axis in range(values.ndim - 1, 0, -1):
        array = _in_lists(array, math.prod(values.shape[:axis]), values.shape[axis])
    return array


def _ragged(field: Field, column: Array) -> Any:
    import pyarrow as pa

    nothing = np.empty((0, *field.value_shape[1:]), field.dtype if field.is_numeric else object)
    values = _nested(field, np.concatenate([nothing, *(entry for entry in column if entry is not None)]))
    is_absent = np.array([entry is None for entry in column], bool)
    offsets = np.cumsum([0, *(0 if entry is None else len(entry) for entry in column)], dtype=np.int32)
    if not field.value_shape:
        return values.take(pa.array(offsets[:-1], mask=is_absent))
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(is_absent))


def _batch(fields: Sequence[Field], columns: Columns) -> Any:
    import pyarrow as pa

    arrays = [(_ragged if field.is_ragged else _nested)(field, columns[field.name]) for field in fields]
    return pa.record_batch(arrays, [field.name.encode(errors="backslashreplace").decode() for field in fields])


class _Valve(io.RawIOBase):
    """Arrow writes the footer even after a failure, which would make half an export in a pipe look whole."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.is_shut = file, False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return len(data) if self.is_shut else self._file.write(data)


@contextmanager
def writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = _batch(fields, {field.name: field.empty() for field in fields}).schema
    pending: list[Any] = []
    pending_bytes = 0

    def write_row_group() -> None:
        nonlocal pending_bytes
        parquet.write_table(pa.Table.from_batches(pending, schema))
        pending.clear()
        pending_bytes = 0

    def write(block: Block) -> None:
        nonlocal pending_bytes
        for piece in block.pieces(MIB):
            pending.append(_batch(fields, piece.columns))
            pending_bytes += pending[-1].nbytes
            if pending_bytes >= _ROW_GROUP_BYTES:
                write_row_group()

    with output.open() as file, pq.ParquetWriter(valve := _Valve(file), schema) as parquet:
        try:
            yield write
            if pending:
                write_row_group()
        except BaseException:
            valve.is_shut = True
            raise
