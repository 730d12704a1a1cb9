"""Figures per field, gathered block by block."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.notation import MIB
from tfctl.records.layout import Field
from tfctl.records.moments import ColumnStats, Moments
from tfctl.records.sinks.sink import bytes_as_text
from tfctl.records.sources.source import Block, Source
from tfctl.runtime import dtypes
from tfctl.runtime.tensor_report import exact_sum

#: A field of one integer or string is counted if it has at most so many different values, or its name tells of classes.
MOST_CLASSES, _MOST_NAMED_CLASSES = 256, 100_000
_CLASS_NAME = re.compile("label|class|categor|target|species|synset", re.IGNORECASE)
_MOST_COLUMNS = 4096
_MOST_CHANNELS = 4
_BYTES_AT_ONCE = 4 * MIB


@dataclass(frozen=True)
class FieldStats:
    """The figures leave out NaN. For complex values they are of the magnitude."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nan: int
    histogram: dict[str, int] | None
    #: One for each entry of the axis `column_axis` of the field's shape.
    columns: list[ColumnStats]
    column_axis: int | None


def _column_axis(field: Field) -> int | None:
    """The last axis, or the first of an image whose channels come first."""
    shape = field.value_shape
    if not field.is_numeric or not shape or (field.is_ragged and len(shape) == 1):
        return None
    if len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[-1]:
        return 0
    return len(shape) - 1 if 0 < shape[-1] <= _MOST_COLUMNS else None


def _real_numbers(values: Array) -> Array:
    values = storable(values).reshape(-1)
    if values.dtype.kind == "c":
        return np.asarray(np.abs(values))
    if values.dtype == bool:
        return values.view(np.uint8)
    return values


class _Tally:
    def __init__(self, field: Field) -> None:
        self._low: float | None = None
        self._high: float | None = None
        self._sum: float = 0
        self._values = 0
        self._nan = 0
        self._field = field
        self._axis = _column_axis(field)
        self._columns = 1 if self._axis is None else field.value_shape[self._axis]
        self._moments = Moments(self._columns)
        is_label = (field.is_integer or field.dtype == "string") and field.value_shape in ((), (1,))
        self._classes = Counter[Any]() if is_label else None
        self._most_classes = _MOST_NAMED_CLASSES if _CLASS_NAME.search(field.name) else MOST_CLASSES

    def _count(self, values: Array) -> None:
        if self._classes is not None:
            found, counts = np.unique(values, return_counts=True)
            self._classes.update(dict(zip(found[: self._most_classes + 1].tolist(), counts.tolist(), strict=False)))
            if len(self._classes) > self._most_classes:
                self._classes = None

    def add_flat(self, pieces: Sequence[Any]) -> None:
        """Each piece has the values of one record."""
        field = self._field
        dtype = dtypes.to_numpy(field.dtype) if field.is_numeric else object
        if isinstance(pieces[0], np.ndarray):
            values = np.concatenate(pieces, dtype=dtype)
        else:
            values = np.array(list(chain.from_iterable(pieces)), dtype)
        self.add(values if field.is_ragged else values.reshape(len(pieces), *field.value_shape), is_flat=True)

    def add(self, values: Array, is_flat: bool = False) -> None:
        if not self._field.is_numeric and self._classes is None:
            return
        if self._field.is_ragged and not is_flat:
            entries = [entry.reshape(-1) for entry in values if entry is not None]
            values = np.concatenate([np.empty(0, self._field.dtype if self._field.is_numeric else object), *entries])
        elif self._axis is not None and not self._field.is_ragged:
            values = np.moveaxis(values, 1 + self._axis, -1)
        if not self._field.is_numeric:
            self._count(values)
            return
        values = _real_numbers(values)
        self._moments.add(values.reshape(-1, self._columns))
        is_float = values.dtype.kind == "f"
        if is_float and (missing := np.isnan(values)).any():
            self._nan += int(missing.sum())
            values = values[~missing]
        if not values.size:
            return
        self._sum += float(values.sum(dtype=np.float64)) if is_float else exact_sum(values)
        self._values += values.size
        low, high = values.min().item(), values.max().item()
        self._low = low if self._low is None else min(self._low, low)
        self._high = high if self._high is None else max(self._high, high)
        self._count(values)

    def result(self) -> FieldStats:
        histogram = None
        is_unique_text = not self._field.is_numeric and max((self._classes or {0: 0}).values()) <= 1  # such as paths
        if self._classes is not None and not is_unique_text:
            as_text = str if self._field.is_numeric else bytes_as_text
            histogram = {as_text(value): records for value, records in sorted(self._classes.items())}
        mean = self._sum / self._values if self._values else None
        return FieldStats(
            min=self._low,
            max=self._high,
            mean=mean,
            std=self._moments.std(),
            nan=self._nan,
            histogram=histogram,
            columns=[] if self._axis is None else self._moments.columns(),
            column_axis=self._axis,
        )


class Statistics:
    def __init__(self, source: Source) -> None:
        self._tallies, self._present = {field.name: _Tally(field) for field in source.fields}, source.present
        #: By field, values that wait to be added together, and the size of the records that they came from.
        self._waiting, self._bytes = defaultdict[str, list[Any]](list), 0

    def _add_waiting(self) -> None:
        for name, pieces in self._waiting.items():
            self._tallies[name].add_flat(pieces)
        self._waiting.clear()
        self._bytes = 0

    def add(self, block: Block) -> None:
        with np.errstate(all="ignore"):
            for name, values in (block.added if self._present else block.columns).items():
                self._tallies[name].add(values)
            for name, flat in self._present(block.rows) if self._present else ():
                if name not in block.added:
                    self._waiting[name].append(flat)
            self._bytes += block.bytes
            if self._bytes > _BYTES_AT_ONCE:
                self._add_waiting()

    def result(self) -> dict[str, FieldStats]:
        with np.errstate(all="ignore"):
            self._add_waiting()
            return {name: tally.result() for name, tally in self._tallies.items()}
