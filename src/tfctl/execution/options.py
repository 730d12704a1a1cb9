"""The flags of every verb that restores or runs a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.flags import (
    LOADING,
    ListedName,
    group,
    option,
    switch,
)
from tfctl.graphs.loading import LoadOptions
from tfctl.notation import Assignment
from tfctl.records.steps.step import Step, map_option

if TYPE_CHECKING:
    from tfctl.execution.feeds.normalization import Normalization


_INPUT = "From records to inputs"


@dataclass(frozen=True, kw_only=True)
class CheckpointOption:
    checkpoint: str | None = option(
        "--checkpoint",
        "PATH",
        "Where the variables are. Default: the SavedModel's own, or beside the .meta file.",
        LOADING,
    )


@dataclass(frozen=True, kw_only=True)
class RestoreOptions(CheckpointOption):
    signature: str | None = option("--signature", "NAME", "The signature to use. Default: serving_default.", LOADING)
    init: Sequence[ListedName] = option("--init", "NODE", "A node to run first, such as an initialiser.", LOADING, ())


@dataclass(frozen=True, kw_only=True)
class DenyOption:
    deny_ops: Sequence[ListedName] = option(
        "--deny-op", "OP", "Exit 1, before anything runs, if this op would run.", LOADING, ()
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(DenyOption, RestoreOptions):
    """Each verb declares the first three again, with its own help."""

    feeds: Sequence[Assignment] = ()
    fetches: Sequence[str] = ()
    normalization: Normalization | None = None
    loading: LoadOptions = group(LoadOptions)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How records become a model's input, in `eval` and `diff`."""

    steps: Sequence[Step] = map_option("each picture", _INPUT, takes_random=False)
    normalization: Normalization | None = option(
        "--normalize", "MEAN,STD", "Feed float inputs (v - MEAN) / STD. For each channel: 124:116:104,58:57:57.", _INPUT
    )
    channels_last: bool = switch("--channels-last", "Turn CxHxW records into HxWxC.", _INPUT)
    cast: bool = switch("--cast", "Cast records to the input's dtype even where a value changes.", _INPUT)
    batch_size: int | None = option(
        "--batch-size", "N", "Records in a run. Default: by their size.", _INPUT, least=1, most=2**31
    )
