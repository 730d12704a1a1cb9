"""The little of a data set that a preview needs, kept in bounded memory."""

from __future__ import annotations

import math

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import usage
from tfctl.records.layout import Field, Layout

_CHANNELS = (1, 3, 4)
_MOST_IMAGES, _MOST_ROWS, _MOST_LINES, _MOST_POINTS = 64, 8, 8, 4096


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


class Sample:
    """Of images, the first 64. Of vectors, the first 8. Of a few numbers a record, their range over all the records."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.fields = [field for field, _ in layout.placed()]
        empty = layout.decode(np.empty((0, layout.record_bytes), np.uint8))
        numeric = [n for n, field in enumerate(self.fields) if field.dtype != "string"]
        if not numeric:
            raise usage("--preview needs a numeric field", "", "--preview")
        pictures = [n for n in numeric if as_images(empty[n]) is not None]
        self.main = max(pictures or numeric, key=lambda n: math.prod(self.fields[n].shape))
        self.kind = (
            "images" if pictures else "series" if math.prod(self.fields[self.main].shape) <= _MOST_LINES else "rows"
        )
        self._series = numeric if self.kind == "series" else []
        self.lines = [name for n in self._series for name in self._line_names(self.fields[n])][:_MOST_LINES]
        self._kept: list[Array] = []
        self.records = 0
        #: The lowest and highest value of each line in each run of `per_point` records.
        self.low = np.full((_MOST_POINTS, len(self.lines)), np.nan)
        self.high = self.low.copy()
        self.per_point = 1

    @staticmethod
    def _line_names(field: Field) -> list[str]:
        return [f"{field.name}[{n}]" for n in range(math.prod(field.shape))] if field.shape else [field.name]

    def first_records(self) -> list[Array]:
        rows = np.concatenate([np.empty((0, self._layout.record_bytes), np.uint8), *self._kept])
        return [storable(values) for values in self._layout.decode(rows)]

    def add(self, records: Array) -> None:
        if self.kind == "series":
            self._add_to_ranges(records)
        elif (room := (_MOST_IMAGES if self.kind == "images" else _MOST_ROWS) - self.records) > 0:
            self._kept.append(records[:room].copy())
        self.records += len(records)

    def _add_to_ranges(self, records: Array) -> None:
        while self.records + len(records) > _MOST_POINTS * self.per_point:
            self.per_point *= 2
            for edge, merge in ((self.low, np.fmin), (self.high, np.fmax)):
                edge[: _MOST_POINTS // 2] = merge(edge[0::2], edge[1::2])
                edge[_MOST_POINTS // 2 :] = np.nan
        arrays = self._layout.decode(records)
        with np.errstate(all="ignore"):
            columns = [storable(arrays[n]).real.reshape(len(records), -1).astype(np.float64) for n in self._series]
        values = np.concatenate(columns, axis=1)[:, : len(self.lines)]
        starts = np.arange(-(self.records % self.per_point), len(records), self.per_point).clip(0)
        points = slice(self.records // self.per_point, self.records // self.per_point + len(starts))
        self.low[points] = np.fmin(self.low[points], np.fmin.reduceat(values, starts))
        self.high[points] = np.fmax(self.high[points], np.fmax.reduceat(values, starts))
