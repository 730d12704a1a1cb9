"""`--against`: the records that two sets share."""

from __future__ import annotations

import array
import math
from dataclasses import dataclass

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.notation import listing, show_shape
from tfctl.records.checking import fingerprints
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block, Source
from tfctl.records.steps.mapping import is_picture

_MOST_EXAMPLES, _AT_ONCE = 100, 2**16


@dataclass(frozen=True)
class Shared:
    path: str
    record: int
    against_path: str
    against_record: int


@dataclass(frozen=True)
class Overlap:
    #: Those of the first set that are in the other.
    records: int
    #: The fields that were compared. With none, it was the records' bytes.
    by: list[str]
    examples: list[Shared]


def _pictures(source: Source) -> list[Field]:
    """A mask beside a photograph is no picture of its own."""
    files = [each for each in source.fields if each.is_image]
    found = files or [
        each for each in source.fields if each.is_numeric and is_picture(each.shape) and min(each.shape[-2:]) > 2
    ]
    return [max(found, key=lambda each: each.bytes)] if found else []


def _compared_fields(first: Source, second: Source) -> list[list[Field]]:
    pictures = [_pictures(first), _pictures(second)]
    if all(pictures) and pictures[0][0].is_image == pictures[1][0].is_image:
        return pictures
    if first.is_opaque and second.is_opaque:
        return [[], []]
    # A record is in both sets whichever of them has its label.
    named = [{each.name: each for each in source.fields if each != source.label_field()} for source in (first, second)]
    common = sorted(named[0].keys() & named[1].keys())
    if not common or any(pictures):
        has = [
            listing(f"{each.name} ({'picture files' if each.is_image else each.dtype})" for each in own.values())
            for own in named
        ]
        raise usage(
            f"--against: the sets cannot be compared, since one has {has[0]} and the other {has[1]}", "", "--against"
        )
    return [[own[name] for name in common] for own in named]


def _refuse_misfits(fields: list[list[Field]], sources: tuple[Source, Source]) -> None:
    """Values that could never be equal would give an overlap of 0, which says nothing."""
    names = [{each.name for each in source.fields} for source in sources]
    for one, other in zip(*fields, strict=True):
        is_padded = (f"{one.name}_length" in names[0]) != (f"{other.name}_length" in names[1])
        if one.is_ragged != other.is_ragged and is_padded:
            message = f"--against: '{one.name}' is padded in only one of the sets"
            raise usage(message, "Export both to .parquet, or both to .npz.", "--against", "shape-mismatch")
        are_fixed = all(each.is_numeric and not each.is_ragged for each in (one, other))
        if are_fixed and math.prod(one.shape) != math.prod(other.shape):
            shapes = f"{show_shape(one.shape)} in one set, and {show_shape(other.shape)} in the other"
            message = f"--against: '{one.name}' is {shapes}"
            raise usage(message, "", "--against", "shape-mismatch")


def _fingerprints(block: Block, fields: list[Field], others: list[Field]) -> Array:
    """`others` are the same fields in the other set."""
    return fingerprints.of_fields(block, fields, others) if fields else fingerprints.of_bytes(map(bytes, block.rows))


class OverlapSearch:
    """It takes 32 bytes for each record of the first set, and none of the other."""

    def __init__(self, first: Source, other: Source) -> None:
        self._first, self._other = first, other
        self._fields = _compared_fields(first, other)
        _refuse_misfits(self._fields, (first, other))
        self._prints, self._numbers = array.array("Q"), array.array("q")

    def add(self, block: Block) -> None:
        """Of the first set."""
        self._prints.frombytes(_fingerprints(block, *self._fields).tobytes())
        self._numbers.extend(range(block.index, block.index + len(block)))

    def result(self) -> Overlap:
        own = np.frombuffer(self._prints, np.uint64)
        known = np.sort(own)  # of equal ones, a search always finds the first
        partners = np.full(len(known), -1)
        for block in self._other.blocks() if len(known) else ():
            prints = _fingerprints(block, *reversed(self._fields))
            places = np.searchsorted(known, prints).clip(max=len(known) - 1)
            found = np.flatnonzero((known[places] == prints) & (partners[places] < 0))
            new, first = np.unique(places[found], return_index=True)
            partners[new] = block.index + found[first]
        records, examples = 0, list[Shared]()
        for start in range(0, len(own), _AT_ONCE):
            theirs = partners[np.searchsorted(known, own[start : start + _AT_ONCE])]
            shared = np.flatnonzero(theirs >= 0)
            records += len(shared)
            examples += [
                Shared(*self._first.locate(self._numbers[start + each]), *self._other.locate(int(theirs[each])))
                for each in shared[: _MOST_EXAMPLES - len(examples)]
            ]
        return Overlap(records, [field.name for field in self._fields[0]], examples)
