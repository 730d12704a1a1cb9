"""`eval -o`: each record's number or path, its label, and what the model gave."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import usage
from tfctl.notation import show_shape
from tfctl.records.layout import Field
from tfctl.records.sinks.export import Export
from tfctl.records.sinks.sink import Write
from tfctl.records.sinks.table import RAW
from tfctl.records.sources.source import Block
from tfctl.runtime import dtypes

#: The room for a string in an .npy or .npz file, which has to be known from the start.
_STRING_BYTES = 256


class Predictions:
    """The first batch tells the fields."""

    def __init__(self, export: Export, stack: ExitStack, path_bytes: int) -> None:
        if export.sink is RAW:
            raise usage("predictions have no raw format", "End the name in .csv, .jsonl, .parquet or .npz.", "-o")
        self._export, self._stack, self._width = export, stack, max(_STRING_BYTES, path_bytes)
        self._fields: list[Field] = []
        self._write: Write | None = None

    def _field(self, name: str, column: Array) -> Field:
        if column.dtype == object:
            return Field(name, "string", (*column.shape[1:], self._width), width_varies=True)
        return Field(name, dtypes.from_numpy(column.dtype), column.shape[1:])

    def add(self, given: Mapping[str, Array]) -> None:
        columns = {name: column if column.dtype == object else storable(column) for name, column in given.items()}
        fields, records = [self._field(*each) for each in columns.items()], len(columns["record"])
        if self._write is None:
            self._fields, self._write = fields, self._stack.enter_context(self._export.open(fields))
        for first, field in zip(self._fields, fields, strict=True):
            column = columns[field.name]
            if first != field or len(column) != records:
                message = f"-o cannot join {field.name}, which is {show_shape(column.shape)} for {records:,} records"
                raise usage(
                    message, "Choose outputs with one shape for each record, with --fetch.", "-o", "shape-mismatch"
                )
            if (
                self._export.sink.pads
                and column.dtype == object
                and max(map(len, column.flat), default=0) > self._width
            ):
                raise usage(
                    f"{field.name} has a string of over {self._width} bytes", "Export to .parquet or .jsonl.", "-o"
                )
        self._write(Block("", 0, 0, np.empty((records, 0), np.uint8), lambda rows: {}, columns))
