"""The flags of `tfctl pipeline`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.execution.options import CheckpointOption, DenyOption
from tfctl.flags import (
    DEVICE_HELP,
    OUTPUT,
    VALUE_HELP,
    ListedName,
    Milliseconds,
    argument,
    group,
    option,
    switch,
)
from tfctl.graphs.loading import LoadOptions
from tfctl.notation import Assignment

_STEPS, _DATA = "Steps", "Data"


@dataclass(frozen=True, kw_only=True)
class PipelineOptions(DenyOption, CheckpointOption):
    graph: str = argument(
        "GRAPH", "A graph with an input pipeline, or a serialized tf.data dataset; or else -- COMMAND."
    )
    more_files: Sequence[str] = argument("[PATH]...", "More data files, after --files.", ())
    step: Sequence[ListedName] = option(
        "--step", "NAME", "A node or tensor to run in each step. Default: the batch that the model reads.", _STEPS, ()
    )
    init: Sequence[ListedName] = option("--init", "NODE", "Run once, in this order, before the first step.", _STEPS, ())
    steps: int = option(
        "--steps", "N", "How many steps to run. Default: 100, or all of a COMMAND's.", _STEPS, 100, least=1
    )
    pause_seconds: Milliseconds = option(
        "--consume-ms", "MS", "A pause after each step, standing in for a model.", _STEPS, 0.0
    )
    tune: bool = switch("--tune", "Try changes on a copy of the dataset, and list those that make it faster.", _STEPS)
    device: str = option("--device", "DEVICE", DEVICE_HELP, _STEPS, "cpu")
    first_files: Sequence[str] = option(
        "--files", "PATH", "Read this in place of the files that the graph names.", _DATA, ()
    )
    feeds: Sequence[Assignment] = option("--feed", "NAME=VALUE", f"Give a tensor a value. {VALUE_HELP}", _DATA, ())
    loading: LoadOptions = group(LoadOptions)
    output: str | None = option("--output -o", "FILE", "Save the steps' tensors, joined, as .npy or .npz.", OUTPUT)
    plot: str | None = option("--plot", "FILE", "Draw each buffer's size over time.", OUTPUT)
    trace: str | None = option("--trace", "FILE", "Write a trace for Perfetto.", OUTPUT)

    @property
    def files(self) -> list[str]:
        return [*self.first_files, *self.more_files]
