"""The flags of `tfctl eval`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.execution.options import DataOptions, ModelOptions
from tfctl.flags import DEVICE_HELP, OUTPUT, PLACE, ListedName, TargetOption, argument, group, option
from tfctl.notation import Assignment
from tfctl.records.options import RecordOptions

_MODEL, _SCORE = "The model's inputs and outputs", "The score"


@dataclass(frozen=True, kw_only=True)
class EvalOptions(TargetOption, ModelOptions):
    graph: str = argument("MODEL", "A model, in any format that tfctl opens.")
    files: Sequence[str] = argument("DATA...", "Folders of pictures, TFRecords, CSV, Parquet, .npz or other records.")
    label: str | None = option(
        "--label", "NAME", "The field that holds the truth. Default: 'label', or .../label.", _SCORE
    )
    class_names: str | None = option("--class-names", "FILE", "The model's classes, one name on each line.", _SCORE)
    feeds: Sequence[Assignment] = option(
        "--feed", "NAME=record[.FIELD]", "The data for an input, if it is not clear; or NAME=VALUE.", _MODEL, ()
    )
    fetches: Sequence[ListedName] = option(
        "--fetch", "TENSOR", "The output to score, if it is not clear; then others to export.", _MODEL, ()
    )
    data: DataOptions = group(DataOptions)
    records: RecordOptions = group(RecordOptions)
    devices: Sequence[ListedName] = option(
        "--device", "DEVICE", f"Each gets a copy of the model: all, {DEVICE_HELP}", PLACE, ()
    )
    output: str | None = option(
        "--output -o", "FILE", "Export each record's label and outputs, as read-records does.", OUTPUT
    )
    plot: str | None = option("--plot", "FILE.png", "Draw the confusion matrix and the worst mistakes.", OUTPUT)
