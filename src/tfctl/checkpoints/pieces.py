"""The pieces in which a checkpoint stores a tensor, and the quickest way to ask RestoreV2 for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from tfctl.checkpoints import slices
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.slices import Box, slice_key
from tfctl.runtime import dtypes, protos
from tfctl.runtime.capi import encode

T = TypeVar("T")


@dataclass(frozen=True)
class Piece:
    """A part of a tensor, and how RestoreV2 is asked for it."""

    entry: Entry
    box: Box
    name: bytes
    shape_and_slice: str
    size: int


def piece_of(checkpoint: Checkpoint, entry: Entry, box: Box, name: bytes, spec: str) -> Piece:
    declared = slices.volume(box) * dtypes.size(entry.dtype)
    size = declared if spec else checkpoint.stored_bytes.get(name, declared)
    return Piece(entry=entry, box=box, name=name, shape_and_slice=spec, size=size)


def stored_pieces(checkpoint: Checkpoint, entry: Entry) -> list[Piece]:
    """The tensor's slices as they were saved, or the whole of it."""
    if not entry.slices:
        return [piece_of(checkpoint, entry, slices.whole(entry.shape), encode(entry.name), "")]
    pieces = []
    for part in entry.slices:
        key = slice_key(encode(entry.name), protos.TensorSliceProto.FromString(bytes.fromhex(part.proto)))
        if key in checkpoint.stored_bytes:
            # Asked for by the tensor's name, each slice would have TensorFlow go through the list of them all.
            pieces.append(piece_of(checkpoint, entry, part.box, key, ""))
        else:
            pieces.append(piece_of(checkpoint, entry, part.box, encode(entry.name), entry.spec_of(part)))
    return pieces


def batches(items: Iterable[T], size: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Runs of items whose sizes add up to at most `most`. A larger item is a run of its own."""
    batch, total = list[T](), 0
    for item in items:
        if batch and total + size(item) > most:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


def stored_by_spec(checkpoint: Checkpoint, entry: Entry) -> dict[str, Piece]:
    """A partitioned tensor's slices, under both ways in which a graph may write their shape-and-slice strings."""
    pairs = zip(entry.slices, stored_pieces(checkpoint, entry), strict=False)
    return {slices.shape_and_slice(entry.shape, spec): piece for part, piece in pairs for spec in (part.spec, part.box)}
