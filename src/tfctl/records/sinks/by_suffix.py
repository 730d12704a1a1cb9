"""Writing records as a stream, in the format that the file's name asks for."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from tfctl.files import tfrecord
from tfctl.files.npy import Array, array_streams, storable
from tfctl.files.outputs import FileOutput
from tfctl.findings import Finding, warning
from tfctl.records.layout import Field, Layout
from tfctl.runtime import protos
from tfctl.runtime.tensor_report import to_lists

Write = Callable[[Array], object]
#: Text formats turn every value into a Python object, so they take a block in pieces of about this many bytes.
_PIECE_BYTES = 128 * 1024


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _cells(values: Array) -> list[list[Any]]:
    rows = storable(values).reshape(len(values), -1)
    if rows.dtype.kind == "S":
        return [[_as_text(text.replace("\0", "\\x00")) for text in row] for row in to_lists(rows)]
    cells: list[list[Any]] = (rows.view(np.uint8) if rows.dtype == bool else rows).tolist()
    return cells


def _csv(file: BinaryIO, fields: Sequence[Field]) -> Callable[[list[Array]], None]:
    def write_rows(rows: Any) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        file.write(text.getvalue().encode(errors="backslashreplace"))

    columns = (
        [f.name] if not f.value_shape else [f"{f.name}_{n}" for n in range(math.prod(f.value_shape))] for f in fields
    )
    write_rows([[_as_text(name) for names in columns for name in names]])
    return lambda arrays: write_rows(
        [cell for part in parts for cell in part] for parts in zip(*map(_cells, arrays), strict=True)
    )


def _strict(value: Any) -> Any:
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return value if math.isfinite(value) else str(value)


def _jsonl(file: BinaryIO, fields: Sequence[Field]) -> Callable[[list[Array]], None]:
    def column(values: Array) -> Any:
        values = storable(values)
        if values.dtype.kind in "biu":
            return values.tolist()
        return to_lists(values) if values.dtype.kind == "S" or np.isfinite(values).all() else _strict(to_lists(values))

    def write(arrays: list[Array]) -> None:
        rows = zip(*map(column, arrays), strict=True)
        file.write(
            "".join(
                json.dumps(dict(zip(names, row, strict=True)), separators=(",", ":")) + "\n" for row in rows
            ).encode()
        )

    names = [field.name for field in fields]
    return write


def _feature_kind(field: Field) -> str:
    """A float_list holds float32 only. Wider values go in as their little-endian bytes, which keeps them exact."""
    if "int" in field.dtype or field.dtype == "bool":
        return "int64_list"
    return "float_list" if field.dtype in ("float16", "bfloat16", "float32") else "bytes_list"


def _feature_rows(field: Field, values: Array) -> list[list[Any]]:
    rows = storable(values).reshape(len(values), -1)
    if _feature_kind(field) == "bytes_list" and field.dtype != "string":
        return [[row.tobytes()] for row in rows]
    listed: list[list[Any]] = (rows.astype(np.int64) if field.dtype in ("bool", "uint64") else rows).tolist()
    return listed


def _tfrecord(file: BinaryIO, fields: Sequence[Field]) -> Callable[[list[Array]], None]:
    def write(arrays: list[Array]) -> None:
        for row in zip(*map(_feature_rows, fields, arrays), strict=True):
            example = protos.Example()
            for field, kind, values in zip(fields, kinds, row, strict=True):
                getattr(example.features.feature[field.name], kind).value.extend(values)
            file.write(tfrecord.frame(example.SerializeToString(deterministic=True)))

    kinds = [_feature_kind(field) for field in fields]
    return write


_ROW_FORMATS = {".csv": _csv, ".jsonl": _jsonl, ".ndjson": _jsonl, ".tfrecord": _tfrecord, ".tfrecords": _tfrecord}


def export_findings(output: FileOutput, layout: Layout) -> Iterator[Finding]:
    for field, _ in layout.placed() if _ROW_FORMATS.get(output.suffix) is _tfrecord else ():
        if _feature_kind(field) == "bytes_list" and field.dtype != "string":
            message = (
                f"an Example has no list for {field.dtype}, so '{field.name}' is stored as raw little-endian bytes"
            )
            yield warning(
                "stored-as-bytes", message, f"Read it with tf.io.decode_raw(feature, tf.{field.dtype}).", field.name
            )


def _structured(fields: Sequence[Field], arrays: list[Array]) -> Array:
    arrays = [storable(array) for array in arrays]
    rows = np.empty(
        len(arrays[0]), [(field.name, a.dtype, a.shape[1:]) for field, a in zip(fields, arrays, strict=True)]
    )
    for field, array in zip(fields, arrays, strict=True):
        rows[field.name] = array
    return rows


@contextmanager
def exporter(output: FileOutput, layout: Layout) -> Iterator[Write]:
    """A function that writes one block of uint8 rows."""
    fields = [field for field, _ in layout.placed()]
    if output.suffix in (".npy", ".npz"):
        joined = output.suffix == ".npy" and len(fields) > 1
        with array_streams(output, ["records"] if joined else [field.name for field in fields]) as streams:

            def write_arrays(records: Array) -> None:
                arrays = layout.decode(records)
                for stream, array in zip(streams, [_structured(fields, arrays)] if joined else arrays, strict=True):
                    stream.append(array)

            write_arrays(
                np.empty((0, layout.record_bytes), np.uint8)
            )  # so that an empty result has its dtype and shape
            yield write_arrays
        return
    with output.open() as file:
        if output.suffix not in _ROW_FORMATS:
            yield lambda records: file.write(np.ascontiguousarray(records).data)
            return
        write, piece = _ROW_FORMATS[output.suffix](file, fields), max(1, _PIECE_BYTES // layout.record_bytes)

        def write_pieces(records: Array) -> None:
            for start in range(0, len(records), piece):
                write(layout.decode(records[start : start + piece]))

        yield write_pieces
