"""Decoding and resizing a picture with TensorFlow's own ops, which are what the model was trained with.

Pillow's JPEG decoder and its resize give other values. It only tells a file's kind here, and decodes the formats
that TensorFlow lacks.
"""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from tfctl.execution.feeds.picture_layout import PictureLayout
from tfctl.files.inputs import label
from tfctl.files.npy import Array
from tfctl.findings import TfctlError, bad_file
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

#: Not all that Pillow knows: some of its formats have no signature, and EPS would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "JPEG2000", "AVIF")
#: For each format that TensorFlow decodes, the numbers of channels that it can be asked for.
_OFFERED_CHANNELS = {"JPEG": (1, 3), "MPO": (1, 3), "PNG": (1, 3, 4), "GIF": (3,)}
_GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L")
_WORDS = {"1": "black and white", "L": "grey", "LA": "grey with alpha", "P": "palette", "F": "float grey", "I": "grey"}
#: Those of tf.image.rgb_to_grayscale.
_GREY_WEIGHTS = np.array([0.2989, 0.5870, 0.1140], np.float32)
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Picture:
    path: str
    data: bytes
    #: Only its header has been read.
    image: Image.Image
    is_16_bit: bool
    #: Whether its EXIF data asks for a turn, which TensorFlow does not make.
    wants_turn: bool

    @property
    def own_layout(self) -> PictureLayout:
        channels = 1 if self.image.mode in _GREY_MODES else 3
        return PictureLayout(height=self.image.height, width=self.image.width, channels=channels, axes="HWC")

    @property
    def has_range(self) -> bool:
        """Whether its values run from black to white. Floats and 32-bit integers are what they are."""
        return self.is_16_bit or self.image.mode not in ("F", "I")

    def __str__(self) -> str:
        kind = ("16-bit " if self.is_16_bit else "") + _WORDS.get(self.image.mode.partition(";")[0], self.image.mode)
        return f"{label(self.path)} ({self.image.width} wide, {self.image.height} high, {kind})"


def _undecodable(path: str, reason: str, code: str = "corrupt", hint: str = "Copy or save it again.") -> TfctlError:
    code = "truncated" if "truncated" in reason.lower() else code
    return bad_file(code, f"cannot decode {label(path)}: {reason}", hint, path)


def _has_16_bits(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour as 8-bit. Only the settings of its decoder tell."""
    settings = [
        each for tile in getattr(image, "tile", ()) for each in (tile[3] if isinstance(tile[3], tuple) else [tile[3]])
    ]
    is_deep_ppm = image.format == "PPM" and any(isinstance(each, int) and each > 255 for each in settings)
    return (
        image.mode.startswith("I;16")
        or is_deep_ppm
        or any(str(each).endswith((";16B", ";16L", ";16N")) for each in settings)
    )


def open_picture(source: BinaryIO, path: str) -> Picture | None:
    """None if the file is not a picture."""
    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of large pictures and odd EXIF data
            formats = [name for name in _FORMATS if name in Image.OPEN]
            Image.open(source, formats=formats)
            source.seek(0)
            image = Image.open(io.BytesIO(data := source.read()), formats=formats)
            is_16_bit = _has_16_bits(image)
            wants_turn = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in range(2, 9)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError as problem:
        raise _undecodable(path, str(problem), "too-large", "Scale it down first.") from None
    except Exception as problem:  # each of Pillow's decoders raises kinds of its own
        raise _undecodable(path, str(problem)) from None
    return Picture(path=path, data=data, image=image, is_16_bit=is_16_bit, wants_turn=wants_turn)


def _run(builder: Builder, fetch: str, feed: str, value: object) -> Array:
    with Session(Graph(builder.graph_def)) as session:
        return session.run([fetch], {feed: value})[0]


def _by_tensorflow(picture: Picture, channels: int) -> Array:
    builder, offered = Builder(), _OFFERED_CHANNELS[picture.image.format or ""]
    asked = channels if channels in offered and picture.image.mode != "CMYK" else max(offered)
    data, dtype = builder.placeholder("data", "string", ()), Type("uint16" if picture.is_16_bit else "uint8")
    pixels = builder.add("DecodeImage", "picture", [data], channels=asked, dtype=dtype, expand_animations=False)
    try:
        return _run(builder, pixels, data, picture.data)
    except TensorFlowError as problem:
        is_cut = picture.image.format == "JPEG" and b"\xff\xd9" not in picture.data[-64:]
        raise _undecodable(picture.path, problem.summary, "truncated" if is_cut else "corrupt") from None


def _by_pillow(picture: Picture) -> Array:
    """BMP and WebP come out as TensorFlow's would, and its own decoders take fewer of their kinds."""
    image = picture.image
    if picture.is_16_bit and image.mode not in _GREY_MODES:
        reason = "only 8 of its 16 bits of colour can be read from this format"
        raise _undecodable(picture.path, reason, "wrong-format", "Save it as a PNG or an .npy file.")
    try:
        if image.mode not in ("L", "LA", "RGB", "RGBA") and not image.mode.startswith(("I", "F")):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.atleast_3d(np.asarray(image))
    except Exception as problem:
        raise _undecodable(picture.path, str(problem)) from None


def decode(picture: Picture, channels: int) -> Array:
    """Height x width x channels, as float32 at the picture's own depth. Alpha is dropped, not blended."""
    is_tensorflows = picture.image.format in _OFFERED_CHANNELS
    pixels = (_by_tensorflow(picture, channels) if is_tensorflows else _by_pillow(picture)).astype(np.float32)
    colours, alpha = np.split(pixels, [1 if pixels.shape[2] < 3 else 3], axis=2)
    if channels < 3 and colours.shape[2] == 3:
        colours = np.rint(colours @ _GREY_WEIGHTS)[..., None]
    elif channels >= 3 and colours.shape[2] == 1:
        colours = np.repeat(colours, 3, axis=2)
    if channels in (1, 3):
        return colours
    opaque = np.full_like(colours[..., :1], 65535 if picture.is_16_bit else 255)
    return np.concatenate([colours, alpha if alpha.size else opaque], axis=2)


def resize(pixels: Array, height: int, width: int) -> Array:
    """As tf.image.resize does by default: bilinear, with no antialiasing."""
    if pixels.shape[:2] == (height, width):
        return pixels
    builder = Builder()
    inputs = [builder.placeholder("pixels", "float32", None), builder.constant([height, width], "int32", name="size")]
    resized = builder.add("ResizeBilinear", "picture", inputs, T=Type("float32"), half_pixel_centers=True)
    return np.asarray(_run(builder, resized, inputs[0], pixels[None])[0])
