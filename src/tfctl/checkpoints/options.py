"""The flags of `tfctl checkpoint`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfctl.flags import (
    OUTPUT,
    ListedName,
    argument,
    option,
    switch,
)

#: OLD=NEW.
Rename = tuple[str, str]


class Partition(NamedTuple):
    name: str
    parts: int
    axis: int | None


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions:
    path: str = argument("PATH", "A prefix, an .index or .data file, a V1 file, a folder or a SavedModel.")
    tensor: str | None = option("--tensor", "NAME", "Show this tensor's value, or save it with -o.")
    slice: str | None = option(
        "--slice", "SPEC", "Read only a part: 3,3:- (start,length per axis), [3:6,:], or @file with a TensorSliceProto."
    )
    verify: bool = switch("--verify", "Read every value, and exit with 3 if any is missing or damaged.")
    partitions: Sequence[Partition] = option(
        "--repartition", "NAME=PARTS[@AXIS]", "Write a copy to -o with this tensor split into PARTS parts.", default=()
    )
    drops: Sequence[ListedName] = option(
        "--drop", "GLOB", "Write a copy to -o without the tensors that match.", default=()
    )
    renames: Sequence[Rename] = option(
        "--rename", "OLD=NEW", "Write a copy to -o in which names that start with OLD start with NEW.", default=()
    )
    use_averages: bool = switch("--use-averages", "Write a copy to -o with each moving average in its weight's place.")
    output: str | None = option(
        "--output -o", "FILE", "An .npy or .npz file, or the prefix of the new checkpoint.", OUTPUT
    )

    @property
    def writes_copy(self) -> bool:
        """Whether `output` is the prefix of a new checkpoint."""
        return bool(self.partitions or self.drops or self.renames or self.use_averages)
