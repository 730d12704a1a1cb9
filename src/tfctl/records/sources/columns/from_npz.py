"""An .npz file whose arrays have a row for each record."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from tfctl.files.npy import Array
from tfctl.files.random_access import Input
from tfctl.findings import bad_file
from tfctl.notation import MIB, listing
from tfctl.records.layout import Field
from tfctl.records.sources.columns.joining import Table
from tfctl.records.sources.source import Columns, Opening, objects
from tfctl.runtime import dtypes


class _Member:
    """It is read a part at a time, unless it is stored in Fortran's order."""

    def __init__(self, file: IO[bytes]) -> None:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        self.shape, is_fortran, self.dtype = read_header(file)
        self._file, self._whole, self._done = file, None, 0
        if is_fortran and not self.dtype.hasobject:
            self._whole = np.frombuffer(file.read(), self.dtype).reshape(self.shape, order="F")

    def field(self, name: str) -> Field | None:
        if self.dtype.kind in "SUV" and not self.dtype.names:
            kind = "bytes" if self.dtype.kind == "V" else "string"
            return Field(name, kind, (*self.shape[1:], max(1, self.dtype.itemsize)), width_varies=True)
        is_plain = self.dtype.kind in "biufc" and dtypes.from_numpy(self.dtype)
        return Field(name, self.dtype.name, self.shape[1:]) if is_plain else None

    def take(self, records: int) -> Array:
        self._done += records
        if self._whole is None:
            data = self._file.read(records * math.prod(self.shape[1:]) * self.dtype.itemsize)
            part = np.frombuffer(data, self.dtype).reshape(records, *self.shape[1:])
        else:
            part = np.ascontiguousarray(self._whole[self._done - records : self._done])
        if part.dtype.kind not in "SUV":
            return part
        return objects(
            (np.char.encode(part, errors="backslashreplace") if part.dtype.kind == "U" else part).ravel().tolist()
        ).reshape(part.shape)


@contextmanager
def _members(file: Input) -> Iterator[dict[str, _Member]]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            yield {name.removesuffix(".npy"): _Member(archive.open(name)) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as problem:
        raise bad_file("corrupt", f"{file.name} is damaged, or no .npz file: {problem}", "", file.path) from None


def read_table(file: Input, opening: Opening) -> Table:
    with _members(file) as members:
        fields = {name: member.field(name) for name, member in members.items()}
        lengths = {name: member.shape[0] if member.shape else None for name, member in members.items()}
    if odd := [name for name, field in fields.items() if field is None]:
        message = f"{file.name}: {listing(odd)} holds Python objects, dates or structures"
        raise bad_file("wrong-format", message, "Save arrays of numbers or strings.", file.path)
    if len(set(lengths.values())) != 1 or None in lengths.values():
        sizes = listing((f"{name} {length or 'none'}" for name, length in lengths.items()), 8) or "it has none"
        hint = "Save the arrays of one set alone, as with numpy.savez(name, image=x_test, label=y_test)."
        raise bad_file(
            "count-mismatch", f"the arrays of {file.name} differ in their number of rows: {sizes}", hint, file.path
        )
    records, known = next(iter(lengths.values())) or 0, list(filter(None, fields.values()))
    at_once = max(1, MIB // max(1, sum(field.bytes for field in known)))

    def parts(wanted: int) -> Iterator[tuple[int, Columns]]:
        with _members(file) as members:
            for first in range(0, records, at_once):
                yield first, {name: member.take(min(at_once, records - first)) for name, member in members.items()}

    return Table(file.path, known, records, parts, os.path.getsize(file.path))
