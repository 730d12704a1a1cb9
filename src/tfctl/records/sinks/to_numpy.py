"""NumPy's .npy and .npz files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from tfctl.files.npy import Array, array_streams, storable
from tfctl.files.outputs import FileOutput
from tfctl.findings import usage
from tfctl.notation import GIB
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import Write
from tfctl.records.sources.source import Columns


def _no_records(fields: Sequence[Field]) -> Columns:
    """Written first, so that an empty result has its dtype and shape."""
    return {field.name: field.empty() for field in fields}


@contextmanager
def column_writer(output: FileOutput, fields: Sequence[Field]) -> Iterator[Write]:
    """An array for each field."""
    with array_streams(output, [field.name for field in fields]) as streams:

        def write(columns: Columns) -> None:
            for stream, values in zip(streams, columns.values(), strict=True):
                stream.append(values)

        write(_no_records(fields))
        yield lambda block: write(block.columns)


def _record_array(columns: Columns) -> Array:
    arrays = {name: storable(values) for name, values in columns.items()}
    if sum(values.itemsize * math.prod(values.shape[1:]) for values in arrays.values()) >= 2 * GIB:
        message = "a record of a structured array must stay under 2 GiB, with bfloat16 and int24 at 4 bytes"
        raise usage(message, "Export to a name that ends in .npz.", "-o", "too-large")
    dtype = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in arrays.items()])
    return np.rec.fromarrays(list(arrays.values()), dtype=dtype)


@contextmanager
def _record_writer(output: FileOutput, fields: Sequence[Field]) -> Iterator[Write]:
    with array_streams(output, ["records"]) as (stream,):
        stream.append(_record_array(_no_records(fields)))
        yield lambda block: stream.append(_record_array(block.columns))


def npy_writer(output: FileOutput, fields: Sequence[Field]) -> AbstractContextManager[Write]:
    """One array: plain for one field, structured for several."""
    if len(fields) == 1:
        return column_writer(output, fields)
    return _record_writer(output, fields)
