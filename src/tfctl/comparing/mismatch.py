"""Why one tensor is likely to have different shapes in two models."""

from __future__ import annotations

import math
from collections import Counter

from tfctl.notation import Shape, compatible

Dims = tuple[int | None, ...]


def _channels_first(shape: Dims) -> Dims:
    return (shape[0], shape[-1], *shape[1:-1])


def _of_one_rank(a: Dims, b: Dims, is_input: bool) -> str:
    axes = [axis for axis in range(len(a)) if not compatible(a[axis : axis + 1], b[axis : axis + 1])]
    if len(a) > 3:
        for last, first, which, other in ((a, b, "A", "B"), (b, a, "B", "A")):
            if compatible(_channels_first(last), first):
                return f"{which} seems to have its channels last (NHWC), and {other} first (NCHW)."
    if len(axes) > 1 and Counter(a[axis] for axis in axes) == Counter(b[axis] for axis in axes):
        return "They have the same axes in another order, so one seems to be transposed."
    if axes == [0] and len(a) > 1:
        return "Only the first axis differs, so they seem to be made for different batch sizes."
    if len(a) == 4 and is_input and axes == [3]:
        return "They seem to take images with different numbers of channels."
    if len(a) == 4 and set(axes) <= {1, 2}:
        return "They seem to be made for images of different sizes."
    if axes == [len(a) - 1]:
        what = "features" if is_input else "classes or units"
        return f"Only the last axis differs, so they seem to have different numbers of {what}."
    return ""


def _of_two_ranks(short: Dims, long: Dims, which: str, is_input: bool) -> str:
    """`which` is the model with the shorter shape."""
    if long[0] in (1, None) and compatible(long[1:], short):
        return f"{which} seems to have no batch axis."
    if [size for size in short if size != 1] == [size for size in long if size != 1]:
        return f"They differ only in axes of size 1, which {which} seems to have squeezed out."
    if not is_input and long[:-1] == short:
        return f"{which} lacks the last axis, so it seems to give a class or a sum where the other gives scores."
    if math.prod(size or 1 for size in short) == math.prod(size or 1 for size in long):
        return f"They have as many elements, so {which} seems to be flattened."
    return ""


def likely_reason(a: Shape, b: Shape, *, is_input: bool) -> str:
    """Empty if the shapes suggest none."""
    if a is None or b is None:
        return ""
    if len(a) == len(b):
        return _of_one_rank(a, b, is_input)
    return _of_two_ranks(a, b, "A", is_input) if len(a) < len(b) else _of_two_ranks(b, a, "B", is_input)
