"""Eight bytes for each record, by which to find it again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b
from itertools import zip_longest

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block

#: An empty cell, an absent feature and a NaN all say that there is no value.
_MISSING = np.float64("nan").tobytes()
_TIME = re.compile(rb"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d[\d:.]*))?(Z?)")


def of_bytes(records: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(blake2b(each, digest_size=8).digest() for each in records), np.uint64)


def _as_words(numbers: Array, partner: Field | None) -> Array:
    """Eight bytes for each real value, whichever dtype held it. A float32 partner may be a rounded copy."""
    values, is_rounded = storable(numbers), partner is not None and partner.dtype == "float32"
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32 if is_rounded else np.float64).astype(np.float64) + 0.0  # -0 becomes 0
    words = np.where(np.isnan(floats), np.nan, floats).view(np.uint64)
    if values.dtype.kind in "iu" and not is_rounded:  # a float cannot tell the largest apart
        return np.where(np.abs(floats) < 2**53, words, values.astype(np.uint64))
    return words


def _with_length(data: bytes) -> bytes:
    return len(data).to_bytes(8, "little") + data


def _as_numbers(text: bytes, partner: Field) -> Array | None:
    """What a string holds where the other set has numbers: one in digits, or the raw bytes that an export stores."""
    for dtype in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            return np.array([dtype(text.decode())])
    if len(text) == partner.bytes:
        return replace(partner, big_endian=False).decode(np.frombuffer(text, np.uint8)[None])
    return None if len(text) % 8 else np.frombuffer(text, "<f8")


def _string(text: bytes, partner: Field | None) -> bytes:
    if partner is None:
        return _with_length(text)
    if not text:
        return _MISSING
    if partner.is_numeric and (numbers := _as_numbers(text, partner)) is not None:
        return _as_words(numbers, partner).tobytes()
    if time := _TIME.fullmatch(text):  # each format has its own number of zeros
        text = time[1] + (time[2] or b"").replace(b":", b"").replace(b".", b"").rstrip(b"0") + time[3]
    return _with_length(text)


def _cell(entry: Array | None, partner: Field | None) -> bytes:
    if entry is None or not entry.size:
        return _with_length(_MISSING if partner or entry is None else b"")
    if entry.dtype.kind in "OSV":
        return _with_length(b"".join(_string(each, partner) for each in entry.ravel().tolist()))
    return _with_length(_as_words(entry.ravel(), partner).tobytes())


def _cells(column: Array, field: Field, partner: Field | None) -> Iterable[bytes]:
    """`_cell` of each record. Numbers of one shape are done at once, since a table can have many columns."""
    if field.is_ragged or not field.is_numeric or not column.size:
        return (_cell(column[n] if field.is_ragged else column[n, ...], partner) for n in range(len(column)))
    words = _as_words(column, partner).reshape(len(column), -1)
    rows = np.hstack([np.full((len(words), 1), words[0].nbytes, "<u8"), words])
    return list(np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist())


def of_fields(block: Block, fields: Sequence[Field], partners: Sequence[Field] = ()) -> Array:
    """With `partners`, the same fields in another set, a value counts the same however each set stores it."""
    columns = [_cells(block.columns[each.name], each, partner) for each, partner in zip_longest(fields, partners)]
    return of_bytes(map(b"".join, zip(*columns, strict=True)))
