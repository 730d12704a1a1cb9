"""Varints, and a shallow walk over protocol-buffer bytes that works on damaged ones."""

from __future__ import annotations

from collections.abc import Iterator

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def varint(value: int) -> bytes:
    return bytes([value & 0x7F | 0x80]) + varint(value >> 7) if value > 0x7F else bytes([value])


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The value at `at` and the offset after it. Raises IndexError past the end, ValueError if it is too long."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number runs past 10 bytes")


def fields(data: bytes) -> Iterator[tuple[int, int, int]]:
    """(field number, start, end) of each top-level field. `end` lies beyond the data where that was cut short."""
    at = 0
    while at < len(data):
        number = 0
        try:
            tag, start = read_varint(data, at)
            number, kind = tag >> 3, tag & 7
            if kind == _VARINT:
                at = read_varint(data, start)[1]
            elif kind == _DELIMITED:
                length, start = read_varint(data, start)
                at = start + length
            elif kind in _FIXED_BYTES:
                at = start + _FIXED_BYTES[kind]
            else:
                return
        except IndexError:
            start, at = len(data), len(data) + 1
        except ValueError:
            return
        yield number, start, at
