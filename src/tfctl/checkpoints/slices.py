"""Slices of a tensor: their three spellings, and whether they cover it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tfctl.files.inputs import read_all
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.notation import MIB, show_shape
from tfctl.runtime import protos

_NUMBER = "-?[0-9]{1,18}"
_INDEX_OR_RANGE = re.compile(f"{_NUMBER}|({_NUMBER})?(:({_NUMBER})?){{1,2}}")
_ZERO_STEP = re.compile(r".*:.*:-?0+")

#: (start, length) on each axis.
Box = tuple[tuple[int, int], ...]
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


def whole(shape: Sequence[int]) -> Box:
    return tuple((0, size) for size in shape)


def volume(box: Box) -> int:
    return math.prod(length for _, length in box)


def far_corner(box: Box) -> tuple[int, ...]:
    """Where it stops on each axis."""
    return tuple(start + length for start, length in box)


def intersection(a: Box, b: Box) -> Box:
    return tuple((max(s, t), max(0, min(s + m, t + n) - max(s, t))) for (s, m), (t, n) in zip(a, b, strict=True))


def hull(boxes: Iterable[Box]) -> Box:
    """The smallest box that holds them all."""
    axes = zip(*boxes, strict=True)
    ends = [(min(start for start, _ in axis), max(start + length for start, length in axis)) for axis in axes]
    return tuple((start, stop - start) for start, stop in ends)


def within(inner: Box, outer: Box) -> tuple[slice, ...]:
    """The index that takes `inner` out of an array that holds `outer`."""
    return tuple(
        slice(start - origin, start - origin + length)
        for (start, length), (origin, _) in zip(inner, outer, strict=True)
    )


def box_of(message: protos.TensorSliceProto, shape: Sequence[int]) -> Box:
    """Raises ValueError if the slice does not lie inside the shape."""
    box = tuple(
        (e.start, e.length) if e.HasField("length") else (0, size)
        for e, size in zip(message.extent, shape, strict=True)
    )
    if not all(start >= 0 and 0 <= length <= size - start for (start, length), size in zip(box, shape, strict=True)):
        raise ValueError("out of range")
    return box


def spec_of(message: protos.TensorSliceProto) -> str:
    return ":".join(f"{e.start},{e.length}" if e.HasField("length") else "-" for e in message.extent)


def shape_and_slice(shape: Sequence[int], spec: Box | str) -> str:
    """The form that SaveV2 and RestoreV2 take."""
    if not isinstance(spec, str):
        spec = ":".join(f"{start},{length}" for start, length in spec)
    return " ".join([*map(str, shape), spec])


def _axis_name(axis: int, rank: int) -> str:
    if axis == 0:
        return "rows"
    return "columns" if rank == 2 else f"axis {axis} entries"


def describe(box: Box, shape: Sequence[int]) -> str:
    parts = [
        f"{_axis_name(axis, len(shape))} {start}-{start + length - 1}"
        for axis, (start, length) in enumerate(box)
        if length != shape[axis]
    ]
    return ", ".join(parts) or "all of it"


def _without(box: Box, hole: Box) -> list[Box]:
    pieces = []
    for axis, ((start, length), (inner, inner_length)) in enumerate(zip(box, hole, strict=True)):
        for low, high in ((start, inner), (inner + inner_length, start + length)):
            if low < high:
                pieces.append((*hole[:axis], (low, high - low), *box[axis + 1 :]))
    return pieces


def coverage(region: Box, boxes: Iterable[Box]) -> tuple[list[Box], list[Box]]:
    """The parts of `region` that no box covers, and the boxes that cover something already covered."""
    gaps = [region] if volume(region) else []
    passed, overlapping, ordered = [], [], sorted(boxes)
    # The boxes advance along the first axis on which they differ, so a gap that lies behind there is final.
    axis = next((axis for axis in range(len(region)) if ordered and ordered[0][axis] != ordered[-1][axis]), None)
    for box in ordered:
        remaining, covered = [], 0
        for gap in gaps:
            if axis is not None and sum(gap[axis]) <= box[axis][0]:
                passed.append(gap)
                continue
            common = intersection(gap, box)
            covered += volume(common)
            remaining += _without(gap, common) if volume(common) else [gap]
        gaps = remaining
        if covered < volume(intersection(region, box)):
            overlapping.append(box)
    return passed + gaps, overlapping


@dataclass(frozen=True)
class Selection:
    """The box to read, and the NumPy index that then applies steps and drops the axes given as one number."""

    box: Box
    then: tuple[Any, ...] = (...,)


def _bad_slice(text: str, shape: Sequence[int], reason: str) -> TfctlError:
    hint = (
        "Write start,length for each axis (3,3:-), NumPy's form in brackets ([3:6,:]), or @file with a "
        "TensorSliceProto."
    )
    return usage(f"--slice '{text}' {reason} (the tensor's shape is {show_shape(shape)})", hint, "--slice")


def _numpy_slice(text: str, shape: Sequence[int]) -> Selection:
    parts = re.sub(r"\s", "", text[1:-1]).removesuffix(",").split(",")
    if parts.count("...") == 1:
        at = parts.index("...")
        parts[at : at + 1] = [":"] * (len(shape) - len(parts) + 1)
    if len(parts) > len(shape):
        raise _bad_slice(text, shape, "has too many axes")
    box, then = [], list[Any]()
    for part, size in zip([*parts, *[":"] * (len(shape) - len(parts))], shape, strict=True):
        if not _INDEX_OR_RANGE.fullmatch(part) or _ZERO_STEP.fullmatch(part):
            raise _bad_slice(text, shape, f"has '{part}', which is not an index")
        if ":" not in part:
            if not -size <= int(part) < size:
                raise _bad_slice(text, shape, "is out of range")
            box.append((int(part) % size, 1))
            then.append(0)
            continue
        chosen = range(size)[slice(*(int(number) if number else None for number in part.split(":")))]
        box.append((min(chosen[0], chosen[-1]), abs(chosen[-1] - chosen[0]) + 1) if chosen else (0, 0))
        then.append(slice(None, None, chosen.step))
    return Selection(tuple(box), (*then, ...))


def _read_proto(path: str) -> protos.TensorSliceProto:
    from google.protobuf.message import DecodeError

    try:
        return protos.TensorSliceProto.FromString(read_all(path, MIB, "a slice"))
    except DecodeError:
        raise bad_file("wrong-format", f"{path} is not a serialized TensorSliceProto", "", path) from None


def _tensorflow_slice(text: str, shape: Sequence[int]) -> protos.TensorSliceProto:
    """`3,3:-`, with or without the shape before it. A scalar's is empty."""
    message = protos.TensorSliceProto()
    if not text:
        return message
    for part in text.removeprefix(" ".join(map(str, shape)) + " ").split(":"):
        if match := re.fullmatch(r"\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*", part):
            message.extent.add(start=int(match[1]), length=int(match[2]))
        elif part.strip() == "-":
            message.extent.add()
        else:
            raise _bad_slice(text, shape, "is not a slice")
    return message


def parse_slice(text: str, shape: Sequence[int]) -> Selection:
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return _numpy_slice(text, shape)
    message = _read_proto(text[1:]) if text.startswith("@") else _tensorflow_slice(text, shape)
    if len(message.extent) != len(shape):
        raise _bad_slice(text, shape, f"has {len(message.extent)} of {len(shape)} axes")
    try:
        return Selection(box_of(message, shape))
    except ValueError:
        raise _bad_slice(text, shape, "is out of range") from None


def split(shape: Sequence[int], parts: int, axis: int) -> list[Box]:
    """As TensorFlow's partitioners do it: the first parts take the remainder."""
    size, extra = divmod(shape[axis], parts)
    full = whole(shape)
    starts = [n * size + min(n, extra) for n in range(parts + 1)]
    return [(*full[:axis], (start, stop - start), *full[axis + 1 :]) for start, stop in pairwise(starts)]
