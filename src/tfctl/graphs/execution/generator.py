"""Every input value that tfctl makes up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.notation import GIB, show_size
from tfctl.runtime import dtypes
from tfctl.runtime.graph import TensorSpec

MAX_BYTES = 8 * GIB


class Fill(Enum):
    ONES = "ones"
    ZEROS = "zeros"
    #: Safe as an index and under a logarithm.
    RANDOM = "random"
    #: Larger, and negative too where the dtype is a float's. It shows what RANDOM hides, such as a missing Relu.
    WIDE = "wide"


def check_feedable(spec: TensorSpec) -> None:
    if spec.dtype in (*dtypes.OPAQUE, "unknown", "invalid"):
        message = f"{spec.name} is of dtype {spec.dtype}, which cannot be fed"
        raise usage(message, "Feed a tensor further on.", spec.name, "dtype-mismatch")


def _is_fractional(dtype: str) -> bool:
    return dtypes.is_float(dtype) or dtype.startswith("complex")


def _random(generator: np.random.Generator, dtype: str, shape: Sequence[int]) -> Array:
    if _is_fractional(dtype):
        return np.asarray(generator.random(shape, np.float32))
    # Integers are often indices, so stay small; but let bytes look like an image.
    numbers = np.asarray(generator.integers(0, 256 if dtype == "uint8" else 2, shape, np.uint8))
    return numbers.astype("S") if dtype == "string" else numbers


def _wide(generator: np.random.Generator, dtype: str, shape: Sequence[int]) -> Array:
    if dtype in ("string", "bool"):
        return _random(generator, dtype, shape)
    if _is_fractional(dtype):
        return np.asarray(3 * generator.standard_normal(shape))
    return np.asarray(generator.integers(2, 10, shape))


def generate(fill: Fill, spec: TensorSpec, seed: int | Sequence[int] = 0, shape: Sequence[int] | None = None) -> Array:
    """Without a `shape`, the value has the tensor's own, with 1 for each unknown dimension."""
    check_feedable(spec)
    if shape is None:
        shape = [1 if dim is None else dim for dim in spec.shape or ()]
    if (size := math.prod(shape) * dtypes.size(spec.dtype)) > MAX_BYTES:
        message = f"{fill.value} for {spec.name} would take {show_size(size)}; the limit is {show_size(MAX_BYTES)}"
        raise usage(message, "Give a smaller :SHAPE.", spec.name, "too-large")
    numpy_type = dtypes.to_numpy(spec.dtype)
    if fill is Fill.ONES:
        return np.full(shape, b"1" if spec.dtype == "string" else True, numpy_type)
    if fill is Fill.ZEROS:
        return np.full(shape, b"" if spec.dtype == "string" else False, numpy_type)
    make = _wide if fill is Fill.WIDE else _random
    return make(np.random.default_rng(seed), spec.dtype, shape).astype(numpy_type, copy=False)
