"""Eight bytes for each record, by which to find it again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block


def of_bytes(records: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(blake2b(each, digest_size=8).digest() for each in records), np.uint64)


def _as_bytes(entry: Array | None) -> bytes:
    """The same for the same values, whichever format held them. A TFRecord file has only float32."""
    if entry is None:
        return b""
    if entry.dtype.kind in "OSV":
        return b"".join(len(each).to_bytes(8, "little") + each for each in entry.ravel().tolist())
    values = storable(entry)
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = np.where(values == np.round(values), values, values.astype(np.float32))
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and np.abs(values).max(initial=0) > 2**53:
        return values.tobytes()
    return values.tobytes() if values.dtype.kind == "c" else (values.astype(np.float64) + 0.0).tobytes()


def of_fields(block: Block, fields: Sequence[Field]) -> Array:
    columns = [(block.columns[each.name], each.is_ragged) for each in fields]
    parts = [
        of_bytes(_as_bytes(column[n] if is_ragged else column[n, ...]) for n in range(len(block)))
        for column, is_ragged in columns
    ]
    return of_bytes(row.tobytes() for row in np.stack(parts, axis=1))
