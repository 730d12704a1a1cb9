"""Breaking a long picture of a model into columns, as a newspaper does with a long text."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfctl.inspecting.picture.elements import Picture

#: A picture with no more rows than this stays in one column.
_SHORT = 13
#: Of a box with the space around it, and of the whole picture: the width over the height.
_BOX_ASPECT, _PAGE_ASPECT = 2.7, 1.2
#: A break that does more damage than this is not made, in a picture that is merely tall, and in a longer one.
_SLIGHT_DAMAGE, _MOST_DAMAGE = 9, 20
_MOST_PARTS = 4
#: A picture runs from left to right only with at most this many rows.
_ACROSS = 7


def _starts_of_parts(picture: Picture) -> list[int]:
    """The boxes from which on nothing is linked to an earlier box, but for those with no link at all."""
    reach = list(range(len(picture.boxes)))
    for link in picture.links:
        first, last = sorted((link.source, link.target))
        reach[first] = max(reach[first], last)
    furthest = list(accumulate(reach, max))
    return [number for number in range(1, len(reach)) if furthest[number - 1] < number < reach[number]]


def _heights(picture: Picture, parts: Container[int]) -> list[int]:
    """For each box, the rows that it and those before it fill, with each part below the last."""
    heights: list[int] = []
    top = 0
    for number, box in enumerate(picture.boxes):
        before = heights[-1] if heights else 0
        if number in parts:
            top = before
        heights.append(max(before, top + box.row + 1))
    return heights


def _damage(picture: Picture, position: int) -> float:
    """Of a break before this box. It should cut few links and no frame, and leave a layer with its activation."""
    cut = {link.source for link in picture.links if (link.source < position) != (link.target < position)}
    before, after = picture.boxes[position - 1], picture.boxes[position]
    frames = sum(a == b for a, b in zip(before.frames, after.frames, strict=False))
    return 4 * len(cut) + 3 * frames + 1.5 * (after.kind.value in ("normalization", "activation", "output"))


def _breaks(picture: Picture, heights: Sequence[int], part: range, column_rows: float) -> Iterator[int]:
    """Within a part, the boxes that start another column."""
    top = heights[part.start - 1] if part.start else 0
    bottom = heights[part[-1]]
    damages = {at: _damage(picture, at) for at in part[1:]}
    most = _SLIGHT_DAMAGE if bottom - top <= 2 * _SHORT else _MOST_DAMAGE
    for left in range(round((bottom - top) / column_rows), 1, -1):
        rows = (bottom - top) / left
        misses = {at: abs(heights[at - 1] - top - rows) for at in damages if damages[at] <= most}
        if costs := {at: damages[at] + miss for at, miss in misses.items() if miss <= rows / 2}:
            best = min(costs, key=costs.__getitem__)
            top = heights[best - 1]
            yield best


def runs_across(picture: Picture) -> bool:
    """Whether it reads better from left to right: a short chain, or a few rows of which one is very wide."""
    heights = _heights(picture, _starts_of_parts(picture))
    widest = max(Counter(box.row for box in picture.boxes).values(), default=0)
    return max(heights, default=0) <= _ACROSS and (widest == 1 or widest > _ACROSS)


def columns_of(picture: Picture) -> list[int]:
    """The column of each box."""
    parts = _starts_of_parts(picture)
    heights = _heights(picture, parts)
    if not heights or heights[-1] <= _SHORT:
        return [0] * len(heights)
    widths = sorted(Counter(heights).values())
    usual_width = widths[len(widths) * 4 // 5]
    column_rows = math.sqrt(heights[-1] * usual_width * _BOX_ASPECT / _PAGE_ASPECT)
    starts = [0, *parts] if len(parts) < _MOST_PARTS else [0]
    for start, end in pairwise([*starts, len(heights)]):
        starts += _breaks(picture, heights, range(start, end), column_rows)
    return [sum(start <= number for start in starts) - 1 for number in range(len(heights))]
