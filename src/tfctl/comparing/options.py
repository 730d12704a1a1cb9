"""The flags of `tfctl diff`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.execution.options import DataOptions
from tfctl.flags import (
    DEVICE_HELP,
    LOADING,
    VALUE_HELP,
    ListedName,
    argument,
    group,
    option,
    switch,
)
from tfctl.graphs.loading import LoadOptions
from tfctl.notation import Assignment
from tfctl.records.options import RecordOptions

_RUN = "Comparing outputs"


@dataclass(frozen=True, kw_only=True)
class TrialOptions:
    feeds: Sequence[Assignment] = option("--feed", "NAME=VALUE", f"An input for both. {VALUE_HELP}", _RUN, ())
    fetches: Sequence[ListedName] = option("--fetch", "TENSOR", "A tensor to compare. Default: every output.", _RUN, ())
    signature: str | None = option("--signature", "NAME", "The signature to run. Default: each that both have.", _RUN)
    values_only: bool = switch(
        "--values-only", "Compare what both have, and let keys, dtypes and further outputs differ.", _RUN
    )
    atol: float | None = option(
        "--atol", "X", "Absolute tolerance. Default: 1e-5, less for a tiny output, 0 for integers.", _RUN
    )
    rtol: float | None = option("--rtol", "X", "Tolerance relative to B's value. Default: 1e-5, 0 for integers.", _RUN)
    files: Sequence[str] = option(
        "--records", "DATA...", "Run them on this data, as eval does, and not on random inputs.", _RUN, ()
    )
    label: str | None = option("--label", "NAME", "With --records, a column that is no input.", _RUN)
    data: DataOptions = group(DataOptions)
    records: RecordOptions = group(RecordOptions)
    devices: Sequence[ListedName] = option(
        "--device", "DEVICE", f"For both, or twice for A and B: {DEVICE_HELP}", _RUN, ()
    )
    seed: int = option("--seed", "N", "The seed for the inputs. Default: 0.", _RUN, 0, least=0)
    locate: bool = switch("--locate", "Name the first tensor that differs, and the cause.", _RUN)
    repro: str | None = option(
        "--repro", "DIR", "Like --locate, and save that node of each model with its real inputs.", _RUN
    )


@dataclass(frozen=True, kw_only=True)
class DiffOptions:
    a: str = argument("A", "A graph, in any format that tfctl opens, or a checkpoint.")
    b: str = argument("B", "What to compare it with.")
    run: bool = switch("--run", "Run both on the same inputs. The exit code then depends only on the outputs.", _RUN)
    checkpoints: Sequence[str] = option(
        "--checkpoint", "PATH", "Where the variables are: twice for A and B, or once if only one has any.", LOADING, ()
    )
    trial: TrialOptions = group(TrialOptions)
    loading: LoadOptions = group(LoadOptions)
