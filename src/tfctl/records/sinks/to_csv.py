"""CSV: a header row, then a row for each record and a column for each value."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.files.outputs import FileOutput
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import PIECE_BYTES, Write
from tfctl.records.sources.source import Block
from tfctl.runtime.tensor_report import to_lists


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _header(fields: Sequence[Field]) -> list[str]:
    names = []
    for field in fields:
        if field.value_shape:
            names += [f"{field.name}_{n}" for n in range(math.prod(field.value_shape))]
        else:
            names.append(field.name)
    return [_as_text(name) for name in names]


def _cells(values: Array) -> list[list[Any]]:
    """One field's cells, for each record."""
    rows = storable(values).reshape(len(values), -1)
    if rows.dtype.kind == "S":
        return [[_as_text(text.replace("\0", "\\x00")) for text in row] for row in to_lists(rows)]
    if rows.dtype == bool:
        rows = rows.view(np.uint8)
    cells: list[list[Any]] = rows.tolist()
    return cells


def _encode(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


@contextmanager
def writer(output: FileOutput, fields: Sequence[Field]) -> Iterator[Write]:
    with output.open() as file:

        def write(block: Block) -> None:
            for piece in block.pieces(PIECE_BYTES):
                by_field = [_cells(values) for values in piece.columns.values()]
                file.write(_encode(chain(*record) for record in zip(*by_field, strict=True)))

        file.write(_encode([_header(fields)]))
        yield write
