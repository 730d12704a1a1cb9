"""A CSV file as people save it. It is read twice: for the dtypes, which the last row may change, and for the values."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfctl.files.npy import Array
from tfctl.files.random_access import Input
from tfctl.findings import Finding, bad_file, note
from tfctl.notation import KIB, MIB, Namer
from tfctl.records.layout import Field
from tfctl.records.sources.columns.joining import Table
from tfctl.records.sources.source import ROW_NAMES, Columns, Opening, objects

_MISSING = pa.array([b"", b"NA", b"N/A", b"n/a", b"#N/A", b"NULL", b"null", b"None", b"?"], pa.binary())
#: The cells that each dtype takes, narrowest first. With semicolons between the cells, a comma is a decimal point.
_PATTERNS = {
    "int64": r"[+-]?[0-9]{1,18}",
    "float64": r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?|(?i:nan|inf|infinity))",
    "bool": "(?i:true|false)",
}
#: As a spreadsheet may write 1234.
_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
#: A code with leading zeros, and a whole number that no float holds exactly.
_CODE, _LONG_NUMBER = r"^0[0-9]{2,}$", r"^[+-]?[0-9]{16,}$"


def _any_match(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


@dataclass
class _Column:
    """What its cells have been so far."""

    has_decimal_commas: bool
    dtypes: tuple[str, ...] = tuple(_PATTERNS)
    width: int = 0
    has_gaps: bool = False
    #: Whether a point in it cannot, or may well, stand between thousands.
    has_points: bool = False
    has_thousands: bool = False
    has_long_numbers: bool = False
    #: The cell that made text of a column which is mostly numbers.
    odd_cell: str = ""

    def add(self, cells: Any) -> None:
        self.width = max(self.width, pc.max(pc.binary_length(cells)).as_py() or 0)
        if not self.dtypes:
            return
        cells = _given(cells)
        self.has_gaps |= bool(cells.null_count)
        self.has_long_numbers |= _any_match(cells, _LONG_NUMBER)
        patterns = {
            dtype: _PATTERNS[dtype] if self.has_decimal_commas else _PATTERNS[dtype].replace("[.,]", "[.]")
            for dtype in self.dtypes
        }
        self.dtypes = tuple(
            dtype
            for dtype, pattern in patterns.items()
            if pc.all(pc.match_substring_regex(cells, f"^{pattern}$"), min_count=0).as_py()
        )
        if _any_match(cells, _CODE):
            self.dtypes = ()
        elif not self.dtypes and "float64" in patterns:
            odd = cells.filter(pc.invert(pc.match_substring_regex(cells, f"^{patterns['float64']}$")))
            self.odd_cell = odd[0].as_py().decode(errors="backslashreplace") if 0 < 2 * len(odd) < len(cells) else ""
        if self.has_decimal_commas:
            is_thousands = pc.match_substring_regex(cells, _THOUSANDS)
            self.has_thousands |= bool(pc.any(is_thousands).as_py())
            self.has_points |= _any_match(cells.filter(pc.invert(is_thousands)), r"\.")

    def field(self, name: str) -> Field:
        would_round = self.has_long_numbers and (self.has_gaps or "int64" not in self.dtypes)
        if not self.dtypes or would_round or (self.has_thousands and not self.has_points):
            return Field(name, "string", (max(1, self.width),), width_varies=True)
        return Field(name, "float64" if self.has_gaps else self.dtypes[0])


def _given(cells: Any) -> Any:
    """Without blanks around them, and null where they say that there is no value."""
    trimmed = pc.ascii_trim_whitespace(cells.view(pa.string())).view(pa.binary())
    return pc.if_else(pc.is_in(trimmed, _MISSING), None, trimmed)


def _as_column(cells: Any, of: Field, is_bool: bool) -> Array:
    if not of.is_numeric:
        return objects(cells.to_pylist())
    text = pc.ascii_ltrim(pc.replace_substring(_given(cells).cast(pa.string()), ",", "."), "+")
    numbers = (text.cast(pa.bool_()) if is_bool else text).cast(pa.from_numpy_dtype(np.dtype(of.dtype)))
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


class _CsvFile:
    def __init__(self, file: Input) -> None:
        self._file = file
        with self._open() as stream:
            head = stream.read(256 * KIB)
        self._encoding = json.detect_encoding(head)
        lines = io.StringIO(head.decode(self._encoding, "backslashreplace").lstrip("\r\n"), newline="")
        first = lines.readline()
        said = re.fullmatch(r"sep=(.)\s*", first)  # Excel's own way to name the delimiter
        self._skipped, first = (1, lines.readline()) if said else (0, first)
        unquoted = re.sub(r'"[^"]*"', "", first)
        self.delimiter = said[1] if said else next((each for each in "\t;," if each in unquoted), ",")
        self.first_row = [cell.strip() for cell in next(csv.reader([first, *lines], delimiter=self.delimiter), [])]
        if not self.first_row:
            raise bad_file("empty-file", f"{file.name} has no rows", "", file.path)

    def _open(self) -> Any:
        return pa.input_stream(
            pa.OSFile(os.fsencode(self._file.path)), "gzip" if self._file.head.startswith(b"\x1f\x8b") else None
        )

    def _refuse_swallowed_rows(self, columns: Sequence[Any]) -> None:
        """Many programs write tabs between cells and never quote, so a quote that starts a cell is only text."""
        for cells in columns if self.delimiter == "\t" else ():
            if len(merged := cells.filter(pc.match_substring_regex(cells, r"\t[^\n]*\n|\n[^\n]*\t"))):
                start = merged[0].as_py()[:40].decode(errors="replace")
                message = f"in {self._file.name}, the quote before '{start}' makes one cell of several rows"
                hint = "Put that cell in quotes, and double each quote inside it."
                raise bad_file("corrupt", message, hint, self._file.path)

    def rows(self, skip: int) -> Iterator[list[Any]]:
        """Runs of rows, as a column of bytes for each cell. A row of empty cells is none."""
        names = list(map(str, range(len(self.first_row))))
        reading = pa.csv.ReadOptions(
            column_names=names,
            skip_rows=self._skipped,
            block_size=4 * MIB,
            encoding=self._encoding.removesuffix("-sig"),
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        as_bytes = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
        with self._open() as stream, pa.csv.open_csv(stream, reading, parsing, as_bytes) as reader:
            for batch in reader:
                batch, skip = batch.slice(skip), max(0, skip - len(batch))
                self._refuse_swallowed_rows(batch.columns)
                lengths = reduce(pc.add, map(pc.binary_length, batch.columns))
                yield batch.filter(pc.greater(lengths, 0)).columns


def _counts_up(cells: Sequence[str]) -> bool:
    if len(cells) < 2 or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells):
        return False
    steps = {int(later) - int(cell) for cell, later in pairwise(cells)}
    return len(steps) == 1 and min(steps) > 0 and (len(cells) > 2 or len(cells[0]) == 4)


def _notes(file: Input, has_header: bool, fields: Sequence[Field], columns: Sequence[_Column]) -> Iterator[Finding]:
    if not has_header:
        message = f"the first row of {file.name} has numbers, so it is read as a record and not as a header"
        yield note("wrong-format", message, "If it is a header, start the names with a letter.", file.path)
    for field, column in zip(fields, columns, strict=True):
        if column.odd_cell:
            message = (
                f"'{field.name}' is read as text, since one of its cells in {file.name} is '{column.odd_cell[:40]}'"
            )
            yield note("dtype-mismatch", message, "", field.name)


def _has_header(first_row: Sequence[str], columns: Sequence[_Column]) -> bool:
    """`columns` are of the other rows. A first row is data if it has numbers wherever they do."""
    numeric = [(cell, each) for cell, each in zip(first_row, columns, strict=True) if each.dtypes]
    if len(first_row) > 2 and [cell for cell in first_row if cell] == list(map(str, range(sum(map(bool, first_row))))):
        return True  # as pandas names columns that have no names
    if _counts_up([cell for cell, _ in numeric]) and all("int64" not in each.dtypes for _, each in numeric):
        return True  # such as years or wavelengths, over columns of fractions
    is_number = [
        re.fullmatch("|".join(_PATTERNS.values()), cell) or cell.encode() in _MISSING.to_pylist() for cell, _ in numeric
    ]
    return not (numeric and all(is_number) and any(cell for cell, _ in numeric))


def _read_table(file: Input, as_text: Collection[str]) -> Table:
    source = _CsvFile(file)
    columns, records = [_Column(source.delimiter != ",") for _ in source.first_row], 0
    for cells in source.rows(skip=1):
        records += len(cells[0])
        for column, own in zip(columns, cells, strict=True):
            column.add(own)
    has_header, names = _has_header(source.first_row, columns), Namer()
    if not has_header:
        records += 1
        for column, cell in zip(columns, source.first_row, strict=True):
            column.add(pa.array([cell.encode()]))
    while records and len(columns) > 1 and not (source.first_row[len(columns) - 1] or columns[-1].width):
        columns.pop()  # a delimiter at the end of each row
    titles = [
        cell if has_header and cell else str(number) for number, cell in enumerate(source.first_row[: len(columns)])
    ]
    if has_header and not source.first_row[0]:
        titles[0] = ROW_NAMES
    for column, title in zip(columns, titles, strict=True):
        if title in as_text:
            column.dtypes, column.odd_cell = (), ""
    fields = [column.field(names.claim(title)) for column, title in zip(columns, titles, strict=True)]

    def parts(wanted: int) -> Iterator[tuple[int, Columns]]:
        first = 0
        for cells in source.rows(skip=has_header):
            if first + len(cells[0]) > wanted:
                each = zip(fields, cells, columns, strict=False)
                yield first, {of.name: _as_column(own, of, column.dtypes == ("bool",)) for of, own, column in each}
            first += len(cells[0])

    notes = list(_notes(file, has_header, fields, columns))
    return Table(file.path, fields, records, parts, os.path.getsize(file.path), notes)


def read_table(file: Input, opening: Opening) -> Table:
    if file.pipe:
        raise bad_file("wrong-format", "a CSV file is read twice, which a pipe does not allow", "", file.path)
    try:
        return _read_table(file, opening.as_text)
    except (pa.ArrowException, OSError, UnicodeError, csv.Error) as problem:
        hint = "Every row needs as many cells as the first. Quote a cell that holds a comma."
        raise bad_file("corrupt", f"cannot read {file.name} as CSV: {str(problem)[:300]}", hint, file.path) from None
