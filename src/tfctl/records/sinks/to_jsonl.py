"""JSON lines: an object for each record."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.files.outputs import FileOutput
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import PIECE_BYTES, Write, bytes_as_text
from tfctl.records.sources.source import Block, Columns
from tfctl.runtime.tensor_report import to_lists


def _strict(value: Any) -> Any:
    """JSON has no number for NaN or infinity."""
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return value if math.isfinite(value) else str(value)


def _values(column: Array) -> Any:
    column = storable(column)
    if column.dtype.kind in "biu":
        return column.tolist()
    if column.dtype.kind == "V":
        texts = [bytes_as_text(data) for data in column.reshape(-1).tolist()]
        return np.array(texts, object).reshape(column.shape).tolist()
    if column.dtype.kind == "S" or np.isfinite(column).all():
        return to_lists(column)
    return _strict(to_lists(column))


def _lines(columns: Columns) -> Iterator[str]:
    for record in zip(*map(_values, columns.values()), strict=True):
        yield json.dumps(dict(zip(columns, record, strict=True)), separators=(",", ":")) + "\n"


@contextmanager
def writer(output: FileOutput, fields: Sequence[Field]) -> Iterator[Write]:
    with output.open() as file:

        def write(block: Block) -> None:
            for piece in block.pieces(PIECE_BYTES):
                file.write("".join(_lines(piece.columns)).encode())

        yield write
