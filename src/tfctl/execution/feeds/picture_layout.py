"""How an input's shape holds a picture. A shape does not name its axes, so they are told by their sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tfctl.files.npy import Array
from tfctl.notation import Shape


@dataclass(frozen=True)
class PictureLayout:
    """A size is None where the input leaves it open."""

    height: int | None
    width: int | None
    channels: int | None
    #: The input's axes: Number, Height, Width and Channel, or Flat for all the values in one row.
    axes: str

    def arrange(self, pixels: Array) -> Array:
        """From height x width x channels to the input's axes."""
        if "F" in self.axes:
            pixels = pixels.reshape(-1)
        elif "C" not in self.axes:
            pixels = pixels[..., 0]
        elif self.axes.endswith("CHW"):
            pixels = pixels.transpose(2, 0, 1)
        return pixels[None] if self.axes.startswith("N") else pixels


def _with_channels(first: int | None, middle: int | None, last: int | None) -> PictureLayout | None:
    channels_last = PictureLayout(height=first, width=middle, channels=last, axes="HWC")
    channels_first = PictureLayout(height=middle, width=last, channels=first, axes="CHW")
    for usual in ((3, 1), (4, 2), (None,)):
        for layout in (channels_last, channels_first):
            is_square_side = layout is channels_first and first == middle and last is None
            if layout.channels in usual and not is_square_side:
                return layout
    return None


def _flat(size: int | None, own: PictureLayout) -> PictureLayout | None:
    """The picture's own size if that fills the row, or else a square."""
    if size is None:
        return replace(own, axes="F")
    for channels in (1, 3):
        if size == (own.height or 0) * (own.width or 0) * channels:
            return replace(own, channels=channels, axes="F")
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if side * side * channels == size:
            return PictureLayout(height=side, width=side, channels=channels, axes="F")
    return None


def _batched(layout: PictureLayout | None) -> PictureLayout | None:
    return layout and replace(layout, axes="N" + layout.axes)


def _of_two_axes(rows: int | None, columns: int | None, own: PictureLayout) -> PictureLayout | None:
    grey = PictureLayout(height=rows, width=columns, channels=1, axes="HW")
    if columns is None or (rows, columns) == (own.height, own.width):
        return _batched(_flat(None, own)) if rows == 1 else grey
    if rows in (None, 1):
        return _batched(_flat(columns, own))
    is_long = rows is not None and columns >= 4 * rows  # such as 100x784, a fixed batch of rows
    return (_batched(_flat(columns, own)) if is_long else None) or grey


def _of_three_axes(first: int | None, middle: int | None, last: int | None) -> PictureLayout | None:
    greys = PictureLayout(height=middle, width=last, channels=1, axes="NHW")
    if first in (None, 1) and middle is not None and middle == last:
        return greys
    layout = _with_channels(first, middle, last)
    return greys if layout is None or (layout.axes == "CHW" and first is None) else layout


def layout_for(shape: Shape, own: PictureLayout) -> PictureLayout | None:
    """`own` has the picture's sizes. None if no picture fits."""
    if shape is None:
        return PictureLayout(height=None, width=None, channels=None, axes="NHWC")
    if 0 in shape:
        return None
    match len(shape):
        case 1:
            return _flat(shape[0], own)
        case 2:
            return _of_two_axes(shape[0], shape[1], own)
        case 3:
            return _of_three_axes(*shape)
        case 4:
            return _batched(_with_channels(*shape[1:]))
    return None
