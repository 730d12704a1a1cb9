"""Whether TensorFlow can decode the bytes of a picture file, and if not, what they are."""

from __future__ import annotations

import io
import warnings

from PIL import Image

from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session

_DECODED = ("JPEG", "MPO", "PNG", "GIF", "BMP", "WEBP")


def _format(data: bytes) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return (
                Image.open(
                    io.BytesIO(data), formats=[*_DECODED[2:5], "JPEG", "WEBP", "TIFF", "PPM", "JPEG2000", "ICO", "PSD"]
                ).format
                or ""
            )
    except Exception:  # each of Pillow's decoders raises kinds of its own
        return ""


class PictureCheck:
    def __init__(self) -> None:
        builder = Builder()
        data = builder.placeholder("data", "string", ())
        decoded = builder.op("DecodeImage", data, channels=3, expand_animations=False)
        self._decode = Call(Session(Graph(builder.graph_def)), [], [data], [decoded])

    def fault(self, data: bytes) -> str:
        """The rest of a sentence about it. Empty if it is sound."""
        try:
            self._decode(data)
        except TensorFlowError as problem:
            kind = _format(data) or (
                "JPEG" if data.startswith(b"\xff\xd8") else "PNG" if data.startswith(b"\x89PNG") else ""
            )
            if not data:
                return "is empty"
            if kind in _DECODED:
                is_cut = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}.get(kind, b"") not in data[-64:]
                return (
                    f"is a {kind} that was cut short"
                    if is_cut
                    else f"is a {kind} that does not decode: {problem.summary}"
                )
            if kind:
                return f"is a {kind}, which TensorFlow does not decode"
            return (
                "is a web page, not a picture"
                if data.lstrip()[:1] == b"<"
                else f"is no picture: it begins {data[:12]!r}"
            )
        return ""
