"""CSV: a header row, then a row for each record and a column for each value."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.notation import KIB
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import Destination, Write, bytes_as_text
from tfctl.records.sinks.to_jsonl import json_values
from tfctl.records.sources.source import Block
from tfctl.runtime.tensor_report import to_lists

#: About so many cells are turned into text at a time.
_CELLS = 128 * KIB
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)? *")


def _is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell."""
    return text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text)


def _as_text(text: str) -> str:
    """A formula behind quotes of its own gets one more too, so that taking one off always gives the text back."""
    text = text.replace("\0", "\\x00")
    return "'" + text if _is_formula(text.lstrip("'")) else text


def _bytes_cell(data: bytes) -> str:
    """A leading quote could not be told from the data, so a formula's first byte is escaped instead."""
    text = bytes_as_text(data).replace("\0", "\\x00")
    return f"\\x{data[0]:02x}{text[1:]}" if _is_formula(text) else text


def _quoted(text: str) -> str:
    """Arrow's own CSV writer would quote every string, and takes a column at a time, which is slow on wide records."""
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _width(field: Field) -> int:
    return 1 if field.is_ragged else math.prod(field.value_shape)


def _names(fields: Sequence[Field]) -> Iterator[str]:
    """The columns of `a` are a_0, a_1 and so on, or a__0 if another field's names look like those."""
    arrays = [field for field in fields if field.value_shape and not field.is_ragged]
    names = {field.name for field in fields} - {field.name for field in arrays}
    taken = {name.rstrip("0123456789") for name in names if name[-1:].isdigit()}
    for field in fields:
        if field.name not in names:
            stem = field.name + "_"
            while stem in taken:
                stem += "_"
            taken.add(stem)
            yield from (f"{stem}{n}" for n in range(_width(field)))
        else:
            yield field.name


def _write_header(file: BinaryIO, fields: Sequence[Field]) -> None:
    names, separator = _names(fields), b""
    while some := [_quoted(_as_text(name)) for name in islice(names, _CELLS)]:
        file.write(separator + (",".join(some) or '""').encode(errors="backslashreplace"))
        separator = b","
    file.write(b"\r\n")


def _texts(field: Field, values: Array) -> list[str]:
    """The cells of flat values, not yet quoted."""
    if field.dtype == "string":
        return [_as_text(text) for text in to_lists(values)]
    if field.dtype == "bytes":
        return [_bytes_cell(data) for data in values.tolist()]
    return [repr(number) for number in values.tolist()]


def _ragged_texts(field: Field, column: Array) -> list[str]:
    """One cell for each record: empty if it lacks the field, and a JSON list if it can have several values."""
    if not field.value_shape:
        return ["" if entry is None else _texts(field, entry)[0] for entry in column]
    lists = json_values(field, column)
    return ["" if values is None else json.dumps(values, separators=(",", ":")) for values in lists]


def _joined_cells(field: Field, values: Array, records: int) -> Any:
    """An Arrow array with a string for each record: its cells of these flat values, with commas between them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from tfctl.records.sinks.number_text import as_text

    if field.is_numeric and not field.is_ragged:
        cells = as_text(storable(values))
    else:
        texts = _ragged_texts(field, values) if field.is_ragged else _texts(field, values)
        cells = pa.array([_quoted(text) for text in texts], pa.string())
    if len(cells) == records:
        return cells
    offsets = np.arange(0, len(cells) + 1, len(cells) // records, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, cells), ",")


def _write_rows(file: BinaryIO, fields: Sequence[Field], block: Block) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not fields:
        file.write(b"\r\n" * len(block))
        return
    parts = [_joined_cells(field, block.columns[field.name].reshape(-1), len(block)) for field in fields]
    if len(parts) > 1:
        rows = pc.binary_join_element_wise(*parts, ",")
    elif fields[0].is_numeric and not fields[0].is_ragged:
        rows = parts[0]
    else:  # readers skip an empty line
        rows = pc.if_else(pc.equal(parts[0], ""), '""', parts[0])
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\r\n")
    file.writelines([text[0].as_buffer(), b"\r\n"])


def _write_wide_row(file: BinaryIO, fields: Sequence[Field], block: Block) -> None:
    """The block's only record, some cells at a time."""
    separator = b""
    for field in fields:
        values = block.columns[field.name].reshape(-1)
        for start in range(0, len(values), _CELLS):
            file.writelines([separator, _joined_cells(field, values[start : start + _CELLS], 1)[0].as_buffer()])
            separator = b","
    file.write(b"\r\n")


@contextmanager
def writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    fields = [field for field in fields if _width(field)]
    cells = sum(map(_width, fields))
    write_piece = _write_wide_row if cells > _CELLS else _write_rows
    with output.open() as file:

        def write(block: Block) -> None:
            # Counting 4 bytes a cell bounds the cells of a piece too, and gives a wide record a piece of its own.
            for piece in block.pieces(4 * _CELLS, 4 * max(1, cells)):
                write_piece(file, fields, piece)

        _write_header(file, fields)
        yield write
