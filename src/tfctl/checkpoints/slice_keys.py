"""The key under which an index describes one slice's data, in TensorFlow's OrderedCode."""

from __future__ import annotations

import re

from tfctl.runtime import protos

_ESCAPES = {b"\0": b"\0\xff", b"\xff": b"\xff\0"}


def _unsigned(number: int) -> bytes:
    size = (number.bit_length() + 7) // 8
    return bytes([size]) + number.to_bytes(size, "big")


def _signed(number: int) -> bytes:
    """Two's complement in as few bytes as leave room to flip one leading bit for each byte."""
    size = max(number, ~number).bit_length() // 7 + 1
    leading_bits = ((1 << size) - 1) << 7 * size
    return ((number % (1 << 8 * size)) ^ leading_bits).to_bytes(size, "big")


def slice_key(name: bytes, part: protos.TensorSliceProto) -> bytes:
    key = b"\0" + re.sub(b"[\0\xff]", lambda match: _ESCAPES[match[0]], name) + b"\0\x01"
    key += _unsigned(len(part.extent))
    for extent in part.extent:
        key += _signed(extent.start) + _signed(extent.length if extent.HasField("length") else -1)
    return key
