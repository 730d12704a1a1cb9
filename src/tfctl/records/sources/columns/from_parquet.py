"""A Parquet file. A list of one length is an axis, and a struct's members are columns of their own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfctl.files.npy import Array
from tfctl.files.random_access import Input
from tfctl.findings import bad_file
from tfctl.notation import MIB
from tfctl.records.features import is_picture_file
from tfctl.records.layout import Field
from tfctl.records.sources.columns.joining import Table
from tfctl.records.sources.source import Columns, Opening, objects


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _plain(values: Any) -> Any:
    """As numbers or as strings. A time is its text."""
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if pa.types.is_decimal(values.type) or pa.types.is_null(values.type):
        return values.cast(pa.float64())
    return values.cast(pa.string()) if pa.types.is_temporal(values.type) else values


def _taken_apart(column: Any) -> tuple[list[Array], Any]:
    """The lengths of the lists at each depth, and their values."""
    lengths, values = [], _plain(column)
    while _is_list(values.type):
        lengths.append(pc.list_value_length(values).fill_null(0).to_numpy())
        values = _plain(values.flatten())
    return lengths, values


@dataclass
class _Survey:
    """Of one column, over the whole file."""

    name: str
    dtype: str = ""
    #: At each depth, the lengths that its lists have.
    lengths: list[set[int]] = field(default_factory=list)
    has_gaps: bool = False
    has_long_numbers: bool = False
    width: int = 1
    is_image: bool = False

    def add(self, column: Any) -> None:
        lengths, values = _taken_apart(column)
        self.lengths = self.lengths or [set() for _ in lengths]
        for known, found in zip(self.lengths, lengths, strict=True):
            known.update((found.min(), found.max()) if len(found) else ())
        self.has_gaps |= bool(values.null_count)
        if pa.types.is_primitive(values.type):
            self.dtype = values[:0].to_numpy(zero_copy_only=False).dtype.name
            if "int64" in self.dtype:
                self.has_long_numbers |= any(abs(each or 0) > 2**53 for each in pc.min_max(values).as_py().values())
            return
        self.dtype = "bytes" if "binary" in str(values.type) else "string"
        values = values.cast(pa.large_binary()).drop_null()
        self.width = max(self.width, pc.max(pc.binary_length(values)).as_py() or 0)
        self.is_image |= any(map(is_picture_file, values[:8].to_pylist()))

    def field(self) -> Field:
        if any(len(each) > 1 for each in self.lengths[1:]):
            raise pa.ArrowInvalid(f"'{self.name}' has lists of several lengths inside a list")
        shape, is_ragged = (
            tuple(int(max(each, default=0)) for each in self.lengths),
            any(len(each) > 1 for each in self.lengths),
        )
        if self.has_gaps and self.has_long_numbers:  # a float, which a gap needs, would round them
            return Field(self.name, "string", (*shape, len(str(2**64))), is_ragged=is_ragged, width_varies=True)
        if self.dtype in ("string", "bytes"):
            return Field(
                self.name,
                self.dtype,
                (*shape, self.width),
                is_ragged=is_ragged,
                width_varies=True,
                is_image=self.is_image,
            )
        return Field(
            self.name,
            "float64" if self.has_gaps and "float" not in self.dtype else self.dtype,
            shape,
            is_ragged=is_ragged,
        )


def _as_column(column: Any, of: Field) -> Array:
    """A missing number is NaN, and a missing string is empty."""
    lengths, values = _taken_apart(column)
    if of.is_numeric:
        flat = values.cast(pa.from_numpy_dtype(np.dtype(of.dtype)), safe=False).to_numpy(zero_copy_only=False)
    else:
        values = values.cast(pa.string()) if pa.types.is_integer(values.type) else values
        flat = objects(values.cast(pa.large_binary()).fill_null(b"").to_pylist())
    if not of.is_ragged:
        return np.asarray(flat.reshape(len(column), *of.value_shape))
    entries = np.split(flat.reshape(-1, *of.value_shape[1:]), np.cumsum(lengths[0])[:-1])
    return objects(
        [entry if is_there else None for entry, is_there in zip(entries, column.is_valid().to_pylist(), strict=True)]
    )


def read_table(file: Input, opening: Opening) -> Table:
    if file.pipe:
        raise bad_file("wrong-format", "Parquet cannot be read from a pipe", "Save it to a file.", file.path)

    def batches() -> Iterator[dict[str, Any]]:
        with pq.ParquetFile(pa.OSFile(os.fsencode(file.path)), buffer_size=MIB) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            at_once = parquet.metadata.num_rows * 4 * MIB // max(1, sum(group.total_byte_size for group in groups))
            for batch in (
                parquet.iter_batches(min(max(1, at_once), 8192))
                if at_once or parquet.metadata.num_rows
                else [parquet.read()]
            ):
                table = pa.table(batch)
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                yield {
                    name: column.combine_chunks()
                    for name, column in zip(table.column_names, table.columns, strict=True)
                }

    surveys, records = dict[str, _Survey](), 0
    try:
        for columns in batches():
            for name, column in columns.items():
                surveys.setdefault(name, _Survey(name)).add(column)
            records += len(next(iter(columns.values())))
        fields = [survey.field() for survey in surveys.values()]
    except (pa.ArrowException, OSError) as problem:
        raise bad_file("corrupt", f"cannot read {file.name} as Parquet: {problem}", "", file.path) from None

    def parts(wanted: int) -> Iterator[tuple[int, Columns]]:
        first = 0
        for columns in batches():
            length = len(columns[fields[0].name])
            if first + length > wanted:
                yield first, {each.name: _as_column(columns[each.name], each) for each in fields}
            first += length

    return Table(file.path, fields, records, parts, os.path.getsize(file.path))
