"""Figures per field, gathered block by block."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.records.layout import Field
from tfctl.runtime.tensor_report import exact_sum

#: A scalar integer field with at most this many different values counts as a label.
MOST_CLASSES = 256


@dataclass(frozen=True)
class FieldStats:
    """Minimum, maximum and mean leave out NaN. For complex values they are of the magnitude."""

    min: float | None
    max: float | None
    mean: float | None
    nan: int
    histogram: dict[str, int] | None


class Tally:
    def __init__(self, field: Field) -> None:
        self._low: float | None = None
        self._high: float | None = None
        self._sum: float = 0
        self._values = self._nan = 0
        is_label = field.value_shape in ((), (1,)) and ("int" in field.dtype or field.dtype == "bool")
        self._classes = Counter[int]() if is_label else None

    def add(self, values: Array) -> None:
        if values.dtype.kind == "S":
            return
        values = storable(values).reshape(-1)
        values = (
            np.abs(values) if values.dtype.kind == "c" else values.view(np.uint8) if values.dtype == bool else values
        )
        with np.errstate(all="ignore"):
            if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
                self._nan += int(missing.sum())
                values = values[~missing]
            if not values.size:
                return
            self._sum += float(values.sum(dtype=np.float64)) if values.dtype.kind == "f" else exact_sum(values)
        self._values += values.size
        low, high = values.min().item(), values.max().item()
        self._low = low if self._low is None else min(self._low, low)
        self._high = high if self._high is None else max(self._high, high)
        if self._classes is not None:
            found, counts = np.unique(values, return_counts=True)
            self._classes.update(dict(zip(found[: MOST_CLASSES + 1].tolist(), counts.tolist(), strict=False)))
            if len(self._classes) > MOST_CLASSES:
                self._classes = None

    def result(self) -> FieldStats:
        histogram = None if self._classes is None else {str(value): n for value, n in sorted(self._classes.items())}
        return FieldStats(
            self._low, self._high, self._sum / self._values if self._values else None, self._nan, histogram
        )
