"""The tensor object of the JSON contract."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfctl.runtime import dtypes

if TYPE_CHECKING:
    from tfctl.runtime.tensors import Array

SHOWN_VALUES = 100


@dataclass(frozen=True)
class TensorReport:
    name: str
    dtype: str
    shape: tuple[int, ...]
    values: list[Any]
    sum: Any
    min: Any
    max: Any


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return [value.real, value.imag] if isinstance(value, complex) else value


def to_lists(array: Array) -> Any:
    """Nested lists of Python numbers and text, or a scalar. A complex number is a [real, imaginary] pair."""
    from tfctl.files.npy import storable

    return _plain((array if array.dtype == object else storable(array)).tolist())


def exact_sum(array: Array) -> int:
    """The sum of integers, which may not fit in 64 bits."""
    if array.dtype.itemsize < 8:
        return int(array.sum(dtype="int64"))
    shift, mask = array.dtype.type(32), array.dtype.type(0xFFFFFFFF)
    return (int((array >> shift).sum()) << 32) + int((array & mask).sum())


def _sum(numbers: Array) -> Any:
    if numbers.dtype.kind == "c":
        return _plain(complex(numbers.sum(dtype="complex128")))
    return float(numbers.sum(dtype="float64")) if numbers.dtype.kind == "f" else exact_sum(numbers)


def report_tensor(name: str, dtype: str, array: Array) -> TensorReport:
    import numpy as np

    from tfctl.files.npy import storable

    values = [] if dtype in dtypes.OPAQUE else to_lists(array.reshape(-1)[:SHOWN_VALUES])
    total = low = high = None
    if array.dtype != object:
        numbers = storable(array).reshape(-1)
        with np.errstate(all="ignore"):
            total = _sum(numbers)
            if numbers.size and numbers.dtype.kind != "c":
                low, high = numbers.min().item(), numbers.max().item()
    return TensorReport(name=name, dtype=dtype, shape=array.shape, values=values, sum=total, min=low, max=high)
