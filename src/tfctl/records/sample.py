"""The little of a data set that a preview needs, kept in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import usage
from tfctl.notation import MIB
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block, Columns

_CHANNELS = (1, 3, 4)
_MOST_IMAGES, _MOST_ROWS, _MOST_LINES, _MOST_POINTS = 64, 8, 8, 4096
_MOST_KEPT_BYTES = 256 * MIB


def as_images(values: Array) -> Array | None:
    """A batch as (images, height, width[, channels]), or None if its records are not pictures."""
    shape = values.shape[1:]
    if len(shape) == 3 and shape[2] in _CHANNELS and min(shape[:2]) > 1:
        return values[..., 0] if shape[2] == 1 else values
    if len(shape) == 3 and shape[0] in _CHANNELS and min(shape[1:]) > 1:
        return values[:, 0] if shape[0] == 1 else values.transpose(0, 2, 3, 1)
    if len(shape) == 2 and min(shape) >= 4:
        return values
    side = math.isqrt(shape[0]) if len(shape) == 1 else 0
    if values.dtype == np.uint8 and side >= 16 and side * side == shape[0] and side & (side - 1):
        return values.reshape(-1, side, side)  # 784 bytes are 28x28, but 1,024 could be anything
    return None


def _size(field: Field) -> int:
    return math.prod(field.shape)


def _line_names(field: Field) -> list[str]:
    if not field.shape:
        return [field.name]
    return [f"{field.name}[{n}]" for n in range(_size(field))]


class Sample:
    """Of images, the first 64. Of vectors, the first 8. Of a few numbers a record, their range over all the records."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self._numeric = [field for field in fields if field.is_numeric]
        if not self._numeric:
            raise usage("--preview needs a numeric field", "", "--preview")
        pictures = [field for field in self._numeric if as_images(field.empty()) is not None]
        #: The field that is drawn, unless the kind is "series".
        self.main = max(pictures or self._numeric, key=_size)
        self.lines: list[str] = []
        if pictures:
            self.kind = "images"
        elif _size(self.main) > _MOST_LINES:
            self.kind = "rows"
        else:
            self.kind = "series"
            self.lines = [name for field in self._numeric for name in _line_names(field)][:_MOST_LINES]
        self._kept = {field.name: [field.empty()] for field in fields}
        room = max(1, _MOST_KEPT_BYTES // sum(field.bytes for field in fields))
        self._wanted = min(room, _MOST_IMAGES if pictures else _MOST_ROWS)
        self.records = 0
        #: The lowest and highest value of each line in each run of `per_point` records.
        self.low = np.full((_MOST_POINTS, len(self.lines)), np.nan)
        self.high = self.low.copy()
        self.per_point = 1

    def first_records(self) -> Columns:
        return {name: storable(np.concatenate(parts)) for name, parts in self._kept.items()}

    def add(self, block: Block) -> None:
        if self.kind == "series":
            self._add_to_ranges(block)
        elif self.records < self._wanted:
            for name, values in block.part(0, self._wanted - self.records).columns.items():
                self._kept[name].append(values.copy())
        self.records += len(block)

    def _halve_resolution(self) -> None:
        self.per_point *= 2
        for edge, merge in ((self.low, np.fmin), (self.high, np.fmax)):
            edge[: _MOST_POINTS // 2] = merge(edge[0::2], edge[1::2])
            edge[_MOST_POINTS // 2 :] = np.nan

    def _add_to_ranges(self, block: Block) -> None:
        while self.records + len(block) > _MOST_POINTS * self.per_point:
            self._halve_resolution()
        with np.errstate(all="ignore"):
            columns = [storable(block.columns[field.name]).real.reshape(len(block), -1) for field in self._numeric]
            values = np.concatenate(columns, axis=1, dtype=np.float64)[:, : len(self.lines)]
        first_point, records_in_it = divmod(self.records, self.per_point)
        starts = np.arange(-records_in_it, len(block), self.per_point).clip(0)
        points = slice(first_point, first_point + len(starts))
        self.low[points] = np.fmin(self.low[points], np.fmin.reduceat(values, starts))
        self.high[points] = np.fmax(self.high[points], np.fmax.reduceat(values, starts))
