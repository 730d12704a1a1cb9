"""A few hundred numbers that stand for a tensor of any size, and tell how far it is from another.

A fingerprint says whether two tensors are the same, bit for bit. For the distance, the tensor is laid out in rows,
each row gets a random weight, and the rows are added up. The distance between two such sums estimates that between
the tensors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfctl.execution.blame.flow import Flow, Site
from tfctl.execution.blame.taps import Summary, Table, Taps
from tfctl.files.npy import Array
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Input, Type
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.dtypes import COMPLEX_PARTS
from tfctl.runtime.graph import Ref

#: A prime, so that a row does not line up with a tensor's channels.
_ROW = 251
#: A float32 sum of this many rows rounds too little to look like a difference. Only its result becomes float64.
_FEW_ROWS = 32
#: A sketch is the number of rounds, the fingerprints of the shape and of the values, and the summed row.
_SHAPE, _VALUES, _SUMS = slice(1, 9), slice(9, 17), slice(17, None)


def _fingerprint(builder: Builder, tensor: Input) -> Input:
    data = builder.apply("Fingerprint", builder.reshape(tensor, [1, -1]), builder.constant(b"farmhash64", "string"))
    return builder.cast(builder.reshape(data, [-1]), "float64")


def _padded(builder: Builder, tensor: Input, multiple: int) -> Input:
    """Flat, with zeros at the end."""
    flat = builder.reshape(tensor, [-1])
    size = builder.apply("Size", flat, out_type=Type("int64"))
    lacking = builder.apply("FloorMod", builder.apply("Neg", size), builder.constant(multiple, "int64"))
    paddings = builder.apply("Mul", lacking, builder.constant([[0, 1]], "int64"))
    return builder.apply("Pad", flat, paddings, Tpaddings=Type("int64"))


def _weighted_sum(builder: Builder, rows: Input, seed: int) -> Input:
    zero, one = (builder.constant([number], "int32") for number in (0, 1))
    height = builder.apply("Slice", builder.apply("Shape", rows), zero, one, Index=Type("int32"))
    weights = builder.apply(
        "StatelessRandomNormal", height, builder.constant([seed, 0], "int64"), dtype=Type("float64")
    )
    return builder.apply("MatMul", builder.reshape(builder.cast(weights, builder.dtype(rows)), [1, -1]), rows)


def _summed_row(builder: Builder, tensor: Input) -> Input:
    if builder.dtype(tensor) == "string":
        return builder.constant(np.zeros(_ROW), "float64")
    if part := COMPLEX_PARTS.get(builder.dtype(tensor)):
        tensor = builder.apply("Bitcast", tensor, type=Type(part))
    if builder.dtype(tensor) != "float32":
        tensor = builder.cast(tensor, "float64")
    few = builder.reshape(_padded(builder, tensor, _FEW_ROWS * _ROW), [_FEW_ROWS, -1])
    rows = builder.reshape(builder.cast(_weighted_sum(builder, few, seed=3), "float64"), [-1, _ROW])
    return builder.reshape(_weighted_sum(builder, rows, seed=4), [-1])


def _sketch(builder: Builder, tensor: Input) -> Input:
    parts = [
        builder.constant([1], "float64"),
        _fingerprint(builder, builder.apply("Shape", tensor, out_type=Type("int64"))),
        _fingerprint(builder, tensor),
        _summed_row(builder, tensor),
    ]
    return builder.apply("ConcatV2", *parts, builder.constant(0, "int32"), N=len(parts))


_SKETCH = Summary(width=_SUMS.start + _ROW, compute=_sketch, join="ResourceScatterAdd", initial=0)


@dataclass(frozen=True)
class Sketch:
    """In a loop it is the mean over the rounds, so a weight that is read in each equals one that is read once."""

    numbers: Array
    is_numeric: bool

    @property
    def has_run(self) -> bool:
        return bool(self.numbers[0])

    @property
    def norm(self) -> float:
        """An estimate of its Euclidean length."""
        return math.hypot(*self.numbers[_SUMS])

    def _same(self, other: Sketch, part: slice) -> bool:
        return np.array_equal(self.numbers[part], other.numbers[part])

    def is_identical(self, other: Sketch) -> bool:
        return self._same(other, _SHAPE) and self._same(other, _VALUES)

    def distance(self, other: Sketch) -> float:
        """An estimate of the Euclidean distance. It is infinite if that has no meaning."""
        if self.is_identical(other):
            return 0.0
        if not (self.is_numeric and other.is_numeric and self._same(other, _SHAPE)):
            return math.inf
        with np.errstate(all="ignore"):
            distance = float(np.linalg.norm(self.numbers[_SUMS] - other.numbers[_SUMS]))
        return math.inf if math.isnan(distance) else distance


def _note(table: Table, row: int, builder: Builder, tensor: Input) -> list[Input]:
    return [tensor, table.note(builder, tensor, row)]


def sketch_all(flow: Flow, rounds: Sequence[Mapping[Ref, Array]]) -> dict[Site, Sketch]:
    """Of each computed tensor in the last of these runs, producers first."""
    watched = flow.select(lambda site: flow.is_computed(site) and site.dtype in dtypes.PLAIN)
    taps = Taps(flow.plan, LOCAL_CPU)
    table = taps.table(_SKETCH, len(watched))
    for site, row in watched.items():
        taps.divert(site, partial(_note, table, row))
    with taps.after_running(rounds) as attempt:
        sums = attempt.summaries(table)
    means = sums / np.maximum(sums[:, :1], 1)
    return {site: Sketch(numbers=means[row], is_numeric=site.dtype != "string") for site, row in watched.items()}
