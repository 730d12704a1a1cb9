"""How a value is arranged for an input. `run` and `stage` share this rule, so that no value is ever scrambled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.notation import compatible

_CHANNELS = range(1, 5)
CHANNELS_LAST, CHANNELS_FIRST = (1, 2, 0), (2, 0, 1)


@dataclass(frozen=True)
class Fit:
    """For one record: its three axes in a new order, if they move, and then its new shape."""

    shape: tuple[int, ...]
    order: tuple[int, int, int] | None = None


def _without_ones(shape: Sequence[int | None]) -> list[int | None]:
    return [size for size in shape if size != 1]


def _with_other_ones(shape: Sequence[int], wanted: Sequence[int | None]) -> tuple[int, ...] | None:
    """The same sizes in the same order, with axes of 1 added or left out. An open axis takes a size if it must."""
    left, fitted = [size for size in shape if size != 1], []
    for position, size in enumerate(wanted):
        fixed_later = sum(later not in (None, 1) for later in wanted[position + 1 :])
        takes = size not in (None, 1) or (size is None and len(left) > fixed_later)
        fitted.append(left.pop(0) if takes and left else 1)
    return tuple(fitted) if not left and compatible(fitted, wanted) else None


def _reshaped(shape: Sequence[int], wanted: Sequence[int | None]) -> tuple[int, ...] | None:
    """From or to a flat shape."""
    size, known = math.prod(shape), math.prod(each for each in wanted if each is not None)
    is_flat = min(len(_without_ones(shape)), len(_without_ones(wanted))) <= 1
    unknown = list(wanted).count(None)
    if not is_flat or unknown > 1 or known == 0 or size % known or (unknown == 0 and size != known):
        return None
    return tuple(size // known if each is None else each for each in wanted)


def _with_channels_moved(shape: Sequence[int], wanted: Sequence[int | None]) -> Fit | None:
    """Only where the input fixes their number, and just one of the two moves would fit."""
    if len(shape) != 3 or len(wanted) != 3:
        return None
    moves = [order for order, axis in ((CHANNELS_LAST, 2), (CHANNELS_FIRST, 0)) if wanted[axis] in _CHANNELS]
    fits = [Fit(tuple(shape[axis] for axis in order), order) for order in moves]
    fits = [fit for fit in fits if compatible(fit.shape, wanted)]
    if len(fits) > 1:  # a height or a width of 2 or 4 is no rival to 1 or 3 channels
        fits = [fit for fit in fits if fit.shape[2 if fit.order == CHANNELS_LAST else 0] in (1, 3)]
    return fits[0] if len(fits) == 1 else None


def fit_shape(shape: Sequence[int], wanted: Sequence[int | None]) -> Fit | None:
    """None if the values could not be put in that shape without a guess."""
    if compatible(shape, wanted):
        return Fit(tuple(shape))
    if moved := _with_channels_moved(shape, wanted):
        return moved
    fitted = _with_other_ones(shape, wanted)
    if fitted is None:
        fitted = _reshaped(shape, wanted)
    return None if fitted is None else Fit(fitted)


def values_after_channel(shapes: Sequence[Sequence[int]], channels: int) -> int | None:
    """How many consecutive values share a channel. The channels are a record's last axis, or else its first.

    `shapes` are those of one record, as it is and as the input takes it.
    """
    for shape in shapes:
        sizes = [size for size in shape if size != 1]
        if sizes[-1:] == [channels]:
            return 1
        if sizes[:1] == [channels]:
            return math.prod(sizes[1:])
    return None
