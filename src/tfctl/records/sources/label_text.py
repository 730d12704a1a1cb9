"""Labels as text: an integer on each line, or a column of a CSV file."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence

import numpy as np

from tfctl.files.inputs import decode_text
from tfctl.files.npy import Array
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import listing

#: Any number of 18 digits fits int64.
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_ID_COLUMN = re.compile(r"|.*id|index|idx|n|no|number|row|record|unnamed: 0")


def text_lines(data: bytes) -> list[str] | None:
    """Without the blank ones at the end. None if it is not text."""
    try:
        lines = decode_text(data, "strict").rstrip().splitlines()
    except UnicodeError:
        return None
    return lines if all(line.replace("\t", " ").isprintable() for line in lines) else None


def _unreadable(name: str, what: str) -> TfctlError:
    hint = "Labels as text are one integer on each line, or the column 'label' of a CSV file with a header."
    return bad_file("wrong-format", f"{name} {what}", hint, name)


def _integer(cell: str, line: int, name: str) -> int:
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _NUMBER.fullmatch(cell) and float(cell).is_integer() and abs(float(cell)) <= 2**53:  # as numpy.savetxt writes
        return int(float(cell))
    raise _unreadable(name, f"has '{cell[:40]}' on line {line:,}, which is no class id")


def _refuse_other_order(header: Sequence[str], rows: Sequence[Sequence[str]], name: str) -> None:
    """The labels are joined by position, which a table that was sorted or shuffled has lost."""
    if _ID_COLUMN.fullmatch(header[0]) and all(row and _INTEGER.fullmatch(row[0]) for row in rows):
        ids = [int(row[0]) for row in rows]
        if ids != sorted(ids):
            message = f"the rows of {name} are not in the order of their ids, and labels are joined by position"
            raise bad_file("wrong-format", message, "Sort them, or leave out that column if the order is right.", name)


def read_labels(lines: Sequence[str], name: str) -> Array:
    delimiter = next((each for each in ",\t;" if each in lines[0]), ",")
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error as problem:
        raise _unreadable(name, f"is no table: {problem}") from None
    header = [cell.removeprefix("#").strip().lower() for cell in rows[0]] or [""]
    has_header = bool(rows[0]) and not any(map(_NUMBER.fullmatch, header))
    if len(header) > 1 and not (has_header and header.count("label") == 1):
        raise _unreadable(name, f"has the columns {listing(rows[0])}, and none is called label")
    if has_header and len(header) == 1 and header[0] in ("id", "index"):
        raise _unreadable(name, f"has only the column {rows[0][0]}, and none that is called label")
    if len(header) > 1:  # in a single column, an empty line may be a missing label
        rows = [row for row in rows if any(row)]
    column, first = header.index("label") if len(header) > 1 else 0, int(has_header)
    if uneven := next((line for line, row in enumerate(rows, 1) if len(row) != len(header)), 0):
        raise _unreadable(name, f"has {len(rows[uneven - 1])} cells on line {uneven:,}, and {len(header)} on the first")
    if column:
        _refuse_other_order(header, rows[first:], name)
    return np.array([_integer(row[column], line, name) for line, row in enumerate(rows[first:], first + 1)], "<i8")
