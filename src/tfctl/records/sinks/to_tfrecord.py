"""A TFRecord file: a tf.train.Example for each record, with a feature for each field.

The records of another TFRecord file are copied as they are.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfctl.files import tfrecord
from tfctl.files.npy import Array, storable
from tfctl.findings import Finding, bad_file, note
from tfctl.notation import flag
from tfctl.records import features
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import PIECE_BYTES, Destination, Write
from tfctl.records.sources.source import Block, Columns
from tfctl.runtime.example_messages import FeatureKey, serialize

#: A float_list holds float32 only. Wider values go in as their little-endian bytes, which keeps them exact.
_STORED_AS_BYTES = ("float64", "complex64", "complex128")


def _stored_dtype(field: Field) -> str:
    if field.is_integer:
        return "int64"
    return "float32" if field.dtype in ("float16", "bfloat16", "float32") else "string"


def _lists(field: Field, values: Array) -> list[list[Any]]:
    """The feature's list, for each record."""
    rows = storable(values).reshape(len(values), -1)
    if field.dtype in _STORED_AS_BYTES:
        return [[row.tobytes()] for row in rows]
    if field.dtype == "uint64" and (largest := int(rows.max(initial=0))) >= 2**63:
        message = f"an Example holds int64, and '{field.name}' has the value {largest}"
        raise bad_file("dtype-mismatch", message, "Export to a name that ends in .npz or .parquet.", field.name)
    if field.dtype in ("bool", "uint64"):
        rows = rows.astype(np.int64)
    lists: list[list[Any]] = rows.tolist()
    return lists


def _examples(fields: Sequence[Field], columns: Columns) -> Iterator[bytes]:
    names = [field.name.encode(errors="backslashreplace").decode() for field in fields]  # a key must be UTF-8
    keys = [FeatureKey(name, _stored_dtype(field)) for name, field in zip(names, fields, strict=True)]
    shapes = [
        (FeatureKey(name + features.SHAPE_SUFFIX, "int64"), field.value_shape)
        for name, field in zip(names, fields, strict=True)
        if (len(field.value_shape) > 1 or field.value_shape == (1,)) and name + features.SHAPE_SUFFIX not in names
    ]
    for record in zip(*(_lists(field, columns[field.name]) for field in fields), strict=True):
        yield serialize([*zip(keys, record, strict=True), *shapes])


def _as_example(payload: bytes) -> bytes:
    is_example = features.parse(payload) is not None
    return payload if is_example else serialize([(FeatureKey(features.PAYLOAD.name, "string"), [payload])])


def _payloads(fields: Sequence[Field], block: Block) -> Iterable[bytes]:
    if not block.is_serialized:
        return _examples(fields, block.columns)
    if not block.added:
        return list(block.rows)
    # Two serialized messages end to end are one message with the features of both.
    added = _examples([field for field in fields if field.name in block.added], block.added)
    return (_as_example(payload) + more for payload, more in zip(block.rows, added, strict=True))


@contextmanager
def writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    with output.open() as file:

        def write(block: Block) -> None:
            for piece in block.pieces(PIECE_BYTES):
                file.writelines(map(tfrecord.frame, _payloads(fields, piece)))

        yield write


def _stored_as_bytes(field: Field) -> Finding:
    message = f"an Example has no list for {field.dtype}, so '{field.name}' is stored as raw little-endian bytes"
    decoding = flag("--field", f"{field.name}:{field.dtype}")
    hint = f"Read it with tf.io.decode_raw(feature, tf.{field.dtype}). When tfctl reads the file, give it: {decoding}"
    return note("stored-as-bytes", message, hint, field.name)


def findings(fields: Sequence[Field]) -> list[Finding]:
    return [_stored_as_bytes(field) for field in fields if field.dtype in _STORED_AS_BYTES]
