"""Eight bytes for each record, by which to find it again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block


def of_bytes(records: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(blake2b(each, digest_size=8).digest() for each in records), np.uint64)


def _as_words(numbers: Array, is_rounded: bool) -> Array:
    """Eight bytes for each real value, which are the same whichever dtype held it."""
    values = storable(numbers)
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


def _cell(entry: Array | None, is_rounded: bool) -> bytes:
    if entry is None:
        return _with_length(b"")
    if entry.dtype.kind in "OSV":
        return _with_length(b"".join(map(_with_length, entry.ravel().tolist())))
    return _with_length(_as_words(entry.ravel(), is_rounded).tobytes())


def _cells(column: Array, field: Field, is_rounded: bool) -> Iterable[bytes]:
    """`_cell` of each record. Numbers of one shape are done at once, since a table can have many columns."""
    if field.is_ragged or not field.is_numeric:
        return (_cell(column[n] if field.is_ragged else column[n, ...], is_rounded) for n in range(len(column)))
    words = _as_words(column, is_rounded).reshape(len(column), -1)
    rows = np.hstack([np.full((len(words), 1), words[0].nbytes, "<u8"), words])
    return list(np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist())


def of_fields(block: Block, fields: Sequence[Field], rounded: Collection[str] = ()) -> Array:
    """The fields in `rounded` are to be compared with float32 values, which is all that a TFRecord file has."""
    columns = [_cells(block.columns[each.name], each, each.name in rounded) for each in fields] if len(block) else []
    return of_bytes(map(b"".join, zip(*columns, strict=True)))
