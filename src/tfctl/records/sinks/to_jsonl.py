"""JSON lines: an object for each record."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import PIECE_BYTES, Destination, Write, bytes_as_text
from tfctl.records.sources.source import Block, Columns
from tfctl.runtime.tensor_report import to_lists


def _strict(value: Any) -> Any:
    """JSON has no number for NaN or infinity."""
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return value if math.isfinite(value) else str(value)


def _values(field: Field, array: Array) -> Any:
    if not field.is_numeric:
        strings = array.reshape(-1).tolist()
        if field.dtype == "bytes":
            texts = [bytes_as_text(data) for data in strings]
        else:
            texts = [data.decode(errors="backslashreplace") for data in strings]
        return np.array(texts, object).reshape(array.shape).tolist()
    array = storable(array)
    if array.dtype.kind in "biu":
        return array.tolist()
    return to_lists(array) if np.isfinite(array).all() else _strict(to_lists(array))


def json_values(field: Field, column: Array) -> list[Any]:
    """What JSON can hold, for each record. It is None where the record lacks the field."""
    if not field.is_ragged:
        return list(_values(field, column))
    lists = [None if entry is None else _values(field, entry) for entry in column]
    return lists if field.value_shape else [None if values is None else values[0] for values in lists]


def _lines(fields: Sequence[Field], columns: Columns) -> Iterator[str]:
    for record in zip(*(json_values(field, columns[field.name]) for field in fields), strict=True):
        yield json.dumps(dict(zip(columns, record, strict=True)), separators=(",", ":")) + "\n"


@contextmanager
def writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    with output.open() as file:

        def write(block: Block) -> None:
            for piece in block.pieces(PIECE_BYTES):
                file.write("".join(_lines(fields, piece.columns)).encode())

        yield write
