"""A made-up value for one input."""

from __future__ import annotations

import io
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.graphs.analysis.features import ExampleSpec, Feature
from tfctl.graphs.analysis.id_domains import Domain
from tfctl.notation import GIB, Shape, show_size
from tfctl.runtime import dtypes
from tfctl.runtime.example_messages import serialize
from tfctl.runtime.graph import TensorSpec

MAX_BYTES = 8 * GIB
#: For all the inputs that are made from a file's declared shapes alone.
MOST_UNASKED_ELEMENTS = 50_000_000
#: The size of a made-up batch, where the model leaves it open. One row would hide what mixes rows.
USUAL_ROWS = 3
#: The side of a picture that an Example holds.
_PICTURE_SIDE = 64
_WORDS = (b"Hello", b"the", b"WORLD,", b"a", b"cat!", b"12", "caf\u00e9".encode())


class Fill(Enum):
    ONES = "ones"
    ZEROS = "zeros"
    #: Safe as an index and under a logarithm.
    RANDOM = "random"
    #: Larger, and negative too where the dtype is a float's. It shows what RANDOM hides, such as a missing Relu.
    WIDE = "wide"
    #: Like raw data: pixels, ages, large ids, and text of several words.
    RAW = "raw"
    #: Of either sign, and of any size up to a thousand.
    EXTREME = "extreme"

    @property
    def is_constant(self) -> bool:
        return self in (Fill.ONES, Fill.ZEROS)


@dataclass(frozen=True)
class Style:
    """What sets one made-up value apart from the plain one that `--feed NAME=random` gives."""

    #: Of each list in an Example whose length is open. Many models take only one value there.
    length: int = 1
    #: The ids or words to go through: under "" the input's own, and under its name a feature's.
    domains: Mapping[str, Domain] = field(default_factory=dict)
    #: How many rows earlier values have taken of those.
    rows_before: int = 0
    #: Whether the input is the bytes of a picture file.
    is_picture: bool = False


_PLAIN = Style()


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
    if dtype == "bool":
        return _random(generator, dtype, shape)
    if _is_fractional(dtype):
        return np.asarray(3 * generator.standard_normal(shape))
    numbers = np.asarray(generator.integers(2, 10, shape))
    return numbers.astype("S") if dtype == "string" else numbers


def _raw(generator: np.random.Generator, dtype: str, shape: Sequence[int]) -> Array:
    if dtype == "string":
        phrases = [b" ".join(generator.choice(_WORDS, generator.integers(1, 6))) for _ in range(math.prod(shape))]
        return np.array(phrases, object).reshape(shape)
    if _is_fractional(dtype):
        return np.asarray(generator.uniform(0, 255, shape))
    return np.asarray(generator.integers(0, 2 if dtype == "bool" else 1000, shape))


def _extreme(generator: np.random.Generator, dtype: str, shape: Sequence[int]) -> Array:
    real, imaginary = generator.choice([-1, 1], (2, *shape)) * 10 ** generator.uniform(-2, 3, (2, *shape))
    if _is_fractional(dtype):
        return np.asarray(real + 1j * imaginary if dtype.startswith("complex") else real)
    return np.asarray(real).astype(np.int64).astype("S" if dtype == "string" else np.int64)


def _constant(fill: Fill, dtype: str, shape: Sequence[int]) -> Array:
    if fill is Fill.ONES:
        return np.full(shape, b"1" if dtype == "string" else True, dtypes.to_numpy(dtype))
    return np.full(shape, b"" if dtype == "string" else False, dtypes.to_numpy(dtype))


def _filled(fill: Fill, generator: np.random.Generator, dtype: str, shape: Sequence[int]) -> Array:
    if fill.is_constant:
        return _constant(fill, dtype, shape)
    make = {Fill.RANDOM: _random, Fill.WIDE: _wide, Fill.RAW: _raw, Fill.EXTREME: _extreme}[fill]
    return make(generator, dtype, shape).astype(dtypes.to_numpy(dtype), copy=False)


def _jpeg(fill: Fill, generator: np.random.Generator) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(_filled(fill, generator, "uint8", (_PICTURE_SIDE, _PICTURE_SIDE, 3))).save(file, "JPEG")
    return file.getvalue()


def _from_domain(domain: Domain, name: str, rows_before: int, dtype: str, shape: Sequence[int], row: int) -> Array:
    """The next ids, in an order that takes each once and spreads the first few over the whole table."""
    step = next(
        step for step in range(int(domain.size * 0.618) or 1, 2 * domain.size + 1) if math.gcd(step, domain.size) == 1
    )
    start = rows_before * row + zlib.crc32(name.encode(errors="replace"))
    ids = (start + np.arange(math.prod(shape))) % domain.size * step % domain.size
    values = np.array([domain.keys[each] for each in ids.tolist()], object) if domain.keys else ids
    return values.astype(dtypes.to_numpy(dtype)).reshape(shape)


def _feature_shape(style: Style, feature: Feature) -> list[int]:
    """Every open length is the same, as those of ids and their weights must be."""
    return [style.length if size is None else size for size in feature.shape]


def _feature_values(fill: Fill, generator: np.random.Generator, feature: Feature, style: Style) -> list[Any]:
    shape = _feature_shape(style, feature)
    if domain := style.domains.get(feature.name):
        values = _from_domain(domain, feature.name, style.rows_before, feature.dtype, shape, math.prod(shape))
    else:
        values = _filled(fill, generator, feature.dtype, shape)
    if feature.is_picture:
        values.fill(_jpeg(fill, generator))
    return [step.ravel().tolist() for step in values[:, None]] if feature.has_steps else values.ravel().tolist()


def _examples(
    fill: Fill, generator: np.random.Generator, spec: ExampleSpec, shape: Sequence[int], style: Style
) -> Array:
    size = math.prod(shape) * sum(math.prod(_feature_shape(style, feature)) for feature in spec.features)
    if size > MOST_UNASKED_ELEMENTS:
        message = f"Examples for {spec.name} would hold {size:,} values; the limit is {MOST_UNASKED_ELEMENTS:,}"
        raise usage(message, "Give a smaller :SHAPE.", spec.name, "too-large")
    required = [feature for feature in spec.features if feature.required]
    records = np.empty(math.prod(shape), object)
    for number in range(len(records)):
        # A record that leaves out what it may shows the model's defaults.
        is_bare = fill is Fill.ZEROS or (fill is Fill.WIDE and number == USUAL_ROWS - 1)
        own = replace(style, rows_before=style.rows_before + number)
        features = required if is_bare else spec.features
        records[number] = serialize((each.key, _feature_values(fill, generator, each, own)) for each in features)
    return records.reshape(shape)


def declared_shape(spec: TensorSpec) -> Shape:
    return spec.likely_shape if isinstance(spec, ExampleSpec) else spec.shape


def generate(
    fill: Fill, spec: TensorSpec, seed: Sequence[int] = (0,), shape: Sequence[int] | None = None, style: Style = _PLAIN
) -> Array:
    """Without a `shape`, the value has the tensor's own, with 1 for each unknown dimension.

    The tensor's name is part of the seed. So no two inputs get the same values, and every verb makes the same ones.
    """
    check_feedable(spec)
    if shape is None:
        shape = [1 if dim is None else dim for dim in declared_shape(spec) or ()]
    if (size := math.prod(shape) * dtypes.size(spec.dtype)) > MAX_BYTES:
        message = f"{fill.value} for {spec.name} would take {show_size(size)}; the limit is {show_size(MAX_BYTES)}"
        raise usage(message, "Give a smaller :SHAPE.", spec.name, "too-large")
    if fill.is_constant and not isinstance(spec, ExampleSpec):  # which spares the import of numpy.random
        return _constant(fill, spec.dtype, shape)
    generator = np.random.default_rng([*seed, zlib.crc32(spec.name.encode(errors="replace"))])
    if isinstance(spec, ExampleSpec):
        return _examples(fill, generator, spec, shape, style)
    if style.is_picture:
        return np.array([_jpeg(fill, generator) for _ in range(math.prod(shape))], object).reshape(shape)
    if domain := style.domains.get(""):
        return _from_domain(domain, spec.name, style.rows_before, spec.dtype, shape, math.prod(shape[1:]))
    return _filled(fill, generator, spec.dtype, shape)
