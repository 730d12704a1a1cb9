"""The little of a data set that a preview needs, kept in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import usage
from tfctl.notation import MIB, count
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block

_CHANNELS = (1, 3, 4)
_MOST_IMAGES, _MOST_ROWS, _MOST_LINES, _MOST_POINTS = 64, 8, 8, 4096
_MOST_KEPT_BYTES = 256 * MIB
_MOST_CAPTIONS = 2
_HOW_TO_DECODE = "Say what bytes hold with --field NAME:DTYPE:SHAPE, or --field NAME:tensor for a serialized tensor."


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
    if values.dtype in (np.uint8, np.int64) and side >= 16 and side * side == shape[0] and side & (side - 1):
        return values.reshape(-1, side, side)  # 784 bytes are 28x28, but 1,024 could be anything
    return None


def _size(field: Field) -> int:
    return math.prod(field.shape)


def _named(fields: Sequence[Field], ending: str) -> Field | None:
    numbers = (field for field in fields if field.is_integer and not field.shape and not field.is_ragged)
    return next((field for field in numbers if field.name.endswith(ending)), None)


def _is_picture(field: Field, has_sides: bool) -> bool:
    """With `has_sides`, other fields give a height and a width, as is usual in an Example with flat pixels."""
    if field.is_image:
        return True
    if field.dtype == "string" or (len(field.shape) != 1 and not field.is_numeric):
        return False
    if has_sides and len(field.shape) == 1 and _size(field) >= 16:
        return True
    if field.is_ragged or field.width_varies:
        return False
    return as_images(field.empty() if field.is_numeric else np.empty((0, *field.shape), np.uint8)) is not None


def _one_value(entry: Array | None) -> Array | None:
    """The value of a label, which for a one-hot vector is the place of its 1."""
    if entry is None or entry.size == 1:
        return entry
    if entry.dtype.kind in "biuf" and np.count_nonzero(entry) == 1 and entry.max() == 1:
        return np.asarray(entry.argmax())
    return entry


def _line_names(field: Field) -> list[str]:
    if not field.shape:
        return [field.name]
    return [f"{field.name}[{n}]" for n in range(_size(field))]


def _numbers(field: Field, column: Array) -> Array:
    """A row for each record, with NaN for the values that it lacks."""
    if not field.is_ragged:
        return storable(column).real.reshape(len(column), -1)
    rows = np.full((len(column), _size(field)), np.nan)
    for row, entry in zip(rows, column, strict=True):
        if entry is not None:
            row[: entry.size] = entry.reshape(-1)
    return rows


class Sample:
    """Of images, the first 64. Of vectors, the first 8. Of a few numbers a record, their range over all the records."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self._numeric = [field for field in fields if field.is_numeric and _size(field)]
        self._sides = [side for side in (_named(fields, "height"), _named(fields, "width")) if side]
        pictures = [field for field in fields if _is_picture(field, len(self._sides) == 2)]
        if not self._numeric and not pictures:
            raise usage("--preview needs a numeric field, or one of images", _HOW_TO_DECODE, "--preview")
        #: The field that is drawn, unless the kind is "series".
        self.main = max(pictures or self._numeric, key=lambda field: (field.is_image, field.is_numeric, _size(field)))
        self.lines: list[str] = []
        if pictures:
            self.kind = "images"
        elif _size(self.main) > _MOST_LINES:
            self.kind = "rows"
        else:
            self.kind = "series"
            self.lines = [name for field in self._numeric for name in _line_names(field)][:_MOST_LINES]
        self._kept: dict[str, list[Array | None]] = {field.name: [] for field in fields}
        #: Of the records kept, counted over all the files as --skip counts.
        self.numbers: list[int] = []
        room = max(1, _MOST_KEPT_BYTES // max(1, sum(field.bytes for field in fields)))
        self._wanted = min(room, _MOST_IMAGES if pictures else _MOST_ROWS)
        self.records = 0
        #: The lowest and highest value of each line in each run of `per_point` records.
        self.low = np.full((_MOST_POINTS, len(self.lines)), np.nan)
        self.high = self.low.copy()
        self.per_point = 1

    @property
    def extent(self) -> str:
        """Which records were kept, for a title."""
        if not self.numbers:
            return "no records"
        first, last = self.numbers[0], self.numbers[-1]
        numbers = f"#{first}" if first == last else f"#{first} to #{last}"
        if len(self.numbers) == self.records:
            return f"{count(self.records, 'record')}, {numbers}"
        return f"{len(self.numbers)} of the {self.records:,} records read, {numbers}"

    def first_records(self) -> list[Array | None]:
        """The main field of each record kept. It is None where the record lacks it."""
        return self._kept[self.main.name]

    def _picture(self, entry: Array | None, sides: list[int]) -> Array | bytes | None:
        if entry is None or not entry.size:
            return None
        if not self.main.is_numeric:
            data = bytes(entry.reshape(-1).tolist()[0])
            if self.main.is_image:
                return data
            entry = np.frombuffer(data, np.uint8)
        if len(sides) == 2 and min(sides) > 0 and entry.ndim == 1:
            channels, spare = divmod(entry.size, math.prod(sides))
            # Four bytes for a pixel are as likely to be a float32 as to be four channels.
            if channels in (_CHANNELS if self.main.is_numeric else (1, 3)) and not spare:
                return entry.reshape(sides if channels == 1 else [*sides, channels])
        images = as_images(entry[np.newaxis])
        return None if images is None else np.asarray(images[0])

    def pictures(self) -> list[Array | bytes | None]:
        """For each record kept: its pixels, or the bytes of its image file, or None."""
        sides = [[int(entry) for entry in self._kept[side.name] if entry is not None] for side in self._sides]
        found = [self._picture(entry, [side[n] for side in sides]) for n, entry in enumerate(self.first_records())]
        if found and all(picture is None for picture in found):
            message = f"--preview: '{self.main.name}' is neither picture files nor pixels of its height and width"
            raise usage(message, _HOW_TO_DECODE, "--preview")
        return found

    def captions(self) -> dict[str, list[Array | None]]:
        """The values that say most about each picture: labels if there are any, and else its last scalars."""
        others = [field for field in self.fields if field != self.main]
        chosen = [field for field in others if "label" in field.name.lower()]
        chosen = chosen or [field for field in others if not field.value_shape and field not in self._sides]
        return {field.name: list(map(_one_value, self._kept[field.name])) for field in chosen[-_MOST_CAPTIONS:]}

    def _keep(self, block: Block) -> None:
        self.numbers += range(block.index, block.index + len(block))
        for field in self.fields:
            column = block.columns[field.name]
            if field.is_ragged:
                self._kept[field.name] += list(column)
            else:
                column = column if column.dtype == object else storable(column)
                self._kept[field.name] += [column[number, ...].copy() for number in range(len(column))]

    def add(self, block: Block) -> None:
        if self.kind == "series":
            self._add_to_ranges(block)
        elif self.records < self._wanted:
            self._keep(block.part(0, self._wanted - self.records))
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
            columns = [_numbers(field, block.columns[field.name]) for field in self._numeric]
            values = np.concatenate(columns, axis=1, dtype=np.float64)[:, : len(self.lines)]
        first_point, records_in_it = divmod(self.records, self.per_point)
        starts = np.arange(-records_in_it, len(block), self.per_point).clip(0)
        points = slice(first_point, first_point + len(starts))
        self.low[points] = np.fmin(self.low[points], np.fmin.reduceat(values, starts))
        self.high[points] = np.fmax(self.high[points], np.fmax.reduceat(values, starts))
