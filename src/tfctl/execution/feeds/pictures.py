"""A picture file as the value of a numeric input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfctl.execution.feeds.normalization import Normalization, normalized
from tfctl.execution.feeds.picture_files import Picture, decode, resize
from tfctl.execution.feeds.picture_layout import PictureLayout, layout_for
from tfctl.files.npy import Array
from tfctl.findings import Finding, note, usage
from tfctl.notation import compatible, show_shape
from tfctl.records.steps.step import Step
from tfctl.runtime import dtypes
from tfctl.runtime.graph import TensorSpec

_CHANNELS = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}
_MOST_PIXELS = 100_000_000


def _size(width: int, height: int, layout: PictureLayout) -> tuple[int, int]:
    """If the input fixes only one, the picture keeps its proportions."""
    scale = layout.height / height if layout.height else (layout.width or width) / width
    return layout.width or max(round(width * scale), 1), layout.height or max(round(height * scale), 1)


def _mapped(pixels: Array, steps: Sequence[Step], spec: TensorSpec, layout: PictureLayout, seed: int) -> Array:
    from tfctl.records.steps.mapping import map_picture

    pixels = map_picture(pixels, steps, seed)
    is_sized = any(step.sets_size for step in steps)
    wanted = (layout.height if is_sized else None, layout.width if is_sized else None, layout.channels)
    if not compatible(pixels.shape, wanted):
        message = (
            f"after --map the picture is {show_shape(pixels.shape)}, and {spec.name} takes {show_shape(spec.shape)}"
        )
        raise usage(message, "", spec.name, "shape-mismatch")
    return pixels


def _as_integers(pixels: Array, spec: TensorSpec, white: int) -> tuple[Array, str]:
    """The values for an input that is not a float, and their range in words."""
    if spec.dtype == "bool":
        return pixels > white / 2, "true where it is bright"
    if spec.dtype in ("int8", "qint8"):
        return np.rint(pixels) - 128, "values from -128 to 127"
    return np.rint(pixels), f"values from 0 to {white}"


def fit_picture(
    picture: Picture, spec: TensorSpec, normalization: Normalization | None, mapping: Sequence[Step] = (), seed: int = 0
) -> tuple[Array, Finding]:
    """The value, still to be cast to the input's dtype, and a note of what was done."""
    image, own = picture.image, picture.own_layout
    layout = layout_for(spec.shape, own)
    if layout is None:
        message = f"{spec.name} takes shape {show_shape(spec.shape)}, which is not that of a picture such as {picture}"
        hint = "A picture needs a height, a width and up to 4 channels, or a row that a square fills."
        raise usage(message, hint, spec.name, "shape-mismatch")
    size, channels = _size(image.width, image.height, layout), layout.channels or own.channels or 3
    copies = (spec.shape[0] or 1) if spec.shape and layout.axes.startswith("N") else 1
    if copies * size[0] * size[1] > max(_MOST_PIXELS, image.width * image.height):
        message = f"{spec.name} takes shape {show_shape(spec.shape)}, too large to fill with a picture"
        raise usage(message, "", spec.name, "too-large")
    white = 65535 if picture.is_16_bit and spec.dtype == "uint16" else 255
    pixels = decode(picture, channels)
    if picture.is_16_bit:
        pixels = pixels / np.float32(65535 / white)
    if mapping:
        pixels = _mapped(pixels, mapping, spec, layout, seed)
        size = _size(pixels.shape[1], pixels.shape[0], layout)
    was, pixels = pixels.shape[1::-1], resize(pixels, size[1], size[0])

    steps = []
    if picture.wants_turn:
        steps.append("not turned as its EXIF data asks, since TensorFlow does not")
    if image.has_transparency_data and channels in (1, 3):
        steps.append("alpha dropped")
    if channels != own.channels or image.mode in ("1", "P", "CMYK"):
        steps.append(f"made {_CHANNELS[channels]}")
    steps += [step.text for step in mapping]
    if size != was:
        steps.append(f"resized to {size[0]} wide and {size[1]} high")
    if layout.axes.endswith("CHW"):
        steps.append("channels first")
    if "F" in layout.axes:
        steps.append("flattened")
    if copies > 1:
        steps.append(f"repeated to fill the batch of {copies:,}")
    changes_range = any(step.graph or step.kind == "standardize" for step in mapping)
    if changes_range and not dtypes.is_float(spec.dtype):
        values = "values as they are"  # the cast refuses any that are not whole
    elif not dtypes.is_float(spec.dtype):
        pixels, values = _as_integers(pixels, spec, white)
    elif normalization:
        pixels, values = normalized(pixels, normalization, spec, [pixels.shape[-1:]]), "normalised"
    else:
        values = (
            "values from 0 to 255, not normalised" if picture.has_range and not changes_range else "values as they are"
        )
    value = np.ascontiguousarray(layout.arrange(pixels))
    if copies > 1:
        value = np.repeat(value, copies, axis=0)
    message = f"{picture} is fed to {spec.name} as {show_shape(value.shape)}: {', '.join([*steps, values])}"
    return value, note("picture-fitted", message, "", spec.name)
