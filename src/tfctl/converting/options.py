"""The flags of `tfctl convert`, and those that `tfctl import` shares with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING, NamedTuple

from tfctl.execution.options import RestoreOptions
from tfctl.flags import (
    OUTPUT,
    ListedName,
    graph_argument,
    group,
    option,
    switch,
)
from tfctl.graphs.loading import LoadOptions
from tfctl.notation import Assignment
from tfctl.records.steps.step import Step, map_option

if TYPE_CHECKING:
    from tfctl.execution.feeds.normalization import Normalization


class NamedTensor(NamedTuple):
    """TENSOR, or NAME=TENSOR."""

    tensor: str
    name: str | None


@dataclass(frozen=True, kw_only=True)
class SideOptions(RestoreOptions):
    """What is done to one model before it is saved."""

    settings: Sequence[Assignment] = option(
        "--set", "NAME=VALUE", "Make this input a constant, and remove the branches that then never run.", default=()
    )


@dataclass(frozen=True, kw_only=True)
class SaveOptions:
    freeze: bool = switch("--freeze", "Fold the variables in as constants, and inline calls.", OUTPUT)
    to_saved_model: bool = option(
        "--to",
        "FORMAT",
        "What to write: graphdef (default) or saved-model. A SavedModel has its variables frozen.",
        OUTPUT,
        False,
        choices={"graphdef": False, "saved-model": True},
    )
    graph_only: bool = switch("--graph-only", "Write the graph without the weights that it came with.", OUTPUT)
    loading: LoadOptions = group(LoadOptions)

    @property
    def freezes(self) -> bool:
        return self.freeze or self.to_saved_model


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(SaveOptions, SideOptions):
    graph: str = graph_argument()
    inputs: Sequence[NamedTensor] = option(
        "--inputs", "A,B", "Cut here: these tensors become placeholders. NAME=TENSOR also renames one.", default=()
    )
    outputs: Sequence[NamedTensor] = option(
        "--outputs",
        "A,B",
        "Keep only what these need. NAME=TENSOR also renames one. Default: the signature's.",
        default=(),
    )
    decode: Sequence[ListedName] = option("--decode", "INPUT", "Make this input take JPEG or PNG files.", default=())
    steps: Sequence[Step] = map_option("each decoded picture", "Options", takes_random=False)
    normalization: Normalization | None = option("--normalize", "MEAN,STD", "Give the decoded input (v - MEAN) / STD.")
    keep_functions: bool = switch("--keep-functions", "Freeze without inlining.")
    inline: bool = switch("--inline", "Replace calls by the nodes of their functions.")
    fix: bool = switch(
        "--fix", "Mend reference ops on constants, stale colocation, unknown attributes and pins to absent devices."
    )
    output: str = option(
        "--output -o", "OUT", "The .pb or .pbtxt file, or the SavedModel's folder. Required.", OUTPUT, MISSING
    )

    @property
    def flattens(self) -> bool:
        return self.inline or (self.freezes and not self.keep_functions)
