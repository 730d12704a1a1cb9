"""Slices of a tensor: their three spellings, and whether they cover it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfctl.files.inputs import read_all
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.notation import MIB, show_shape
from tfctl.runtime import protos

#: (start, length) on each axis.
Box = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple((0, size) for size in shape)


def volume(box: Box) -> int:
    return math.prod(length for _, length in box)


def intersection(a: Box, b: Box) -> Box:
    return tuple((max(s, t), max(0, min(s + m, t + n) - max(s, t))) for (s, m), (t, n) in zip(a, b, strict=True))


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
    return " ".join(
        [*map(str, shape), spec if isinstance(spec, str) else ":".join(f"{start},{length}" for start, length in spec)]
    )


def describe(box: Box, shape: Sequence[int]) -> str:
    partial = [(axis, start, length) for axis, (start, length) in enumerate(box) if length != shape[axis]]
    names = ("rows", "columns") if len(shape) <= 2 else ("rows",)
    parts = (
        f"{names[axis] if axis < len(names) else f'axis {axis} entries'} {start}-{start + length - 1}"
        for axis, start, length in partial
    )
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
    gaps, overlapping = [region] if volume(region) else [], []
    for box in sorted(boxes):
        remaining, covered = [], 0
        for gap in gaps:
            common = intersection(gap, box)
            covered += volume(common)
            remaining += _without(gap, common) if volume(common) else [gap]
        gaps = remaining
        if covered < volume(intersection(region, box)):
            overlapping.append(box)
    return gaps, overlapping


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
        if not re.fullmatch(r"-?[0-9]{1,18}|(-?[0-9]{1,18})?(:(-?[0-9]{1,18})?){1,2}", part) or re.fullmatch(
            r".*:.*:-?0+", part
        ):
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


def parse_slice(text: str, shape: Sequence[int]) -> Selection:
    from google.protobuf.message import DecodeError

    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return _numpy_slice(text, shape)
    message = protos.TensorSliceProto()
    if text.startswith("@"):
        try:
            message.ParseFromString(read_all(text[1:], MIB, "a slice"))
        except DecodeError:
            raise bad_file("wrong-format", f"{text[1:]} is not a serialized TensorSliceProto", "", text[1:]) from None
    for part in text.removeprefix(" ".join(map(str, shape)) + " ").split(":") if text and text[0] != "@" else ():
        if match := re.fullmatch(r"\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*", part):
            message.extent.add(start=int(match[1]), length=int(match[2]))
        elif part.strip() == "-":
            message.extent.add()
        else:
            raise _bad_slice(text, shape, "is not a slice")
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
    return [(*full[:axis], (n * size + min(n, extra), size + (n < extra)), *full[axis + 1 :]) for n in range(parts)]
