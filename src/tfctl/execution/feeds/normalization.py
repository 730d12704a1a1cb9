"""`--normalize`: one mean and standard deviation for all values, or a pair for each channel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.execution.feeds.fitting import values_after_channel
from tfctl.findings import usage
from tfctl.notation import show_shape

if TYPE_CHECKING:
    from tfctl.files.npy import Array
    from tfctl.runtime.graph import TensorSpec

_FLAG = "--normalize"
EXAMPLES = ("For bytes scaled to 0..1: --normalize 0,255", "For each channel: --normalize 124:116:104,58:57:57")


@dataclass(frozen=True)
class Normalization:
    """`mean` and `std` have the same length: 1, or the number of channels."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, mean: tuple[float, ...], std: tuple[float, ...]) -> Normalization:
        if not all(map(math.isfinite, mean + std)) or 0 in std:
            raise usage(f"{_FLAG} needs finite numbers, and a STD other than 0", "", _FLAG)
        channels = max(len(mean), len(std))
        if {len(mean), len(std)} - {1, channels}:
            raise usage(f"{_FLAG} has {len(mean)} means and {len(std)} standard deviations", EXAMPLES, _FLAG)
        return cls(mean=mean * (channels // len(mean)), std=std * (channels // len(std)))

    @property
    def channels(self) -> int:
        return len(self.mean)

    def run_length(self, shapes: Sequence[Sequence[int]], name: str) -> int:
        """How many consecutive values share a mean. `shapes` are as `values_after_channel` takes them."""
        run = values_after_channel(shapes, self.channels) if self.channels > 1 else 1
        if run is None:
            message = (
                f"--normalize has {self.channels} channels, but a record for {name} ({show_shape(shapes[-1])})"
                f" does not have {self.channels} on its first or last axis"
            )
            raise usage(message, "Give one MEAN,STD for all values, or one for each channel.", _FLAG, "shape-mismatch")
        return run


def normalized(array: Array, normalization: Normalization, spec: TensorSpec, shapes: Sequence[Sequence[int]]) -> Array:
    import numpy as np  # not at the top, since parsing the flag needs none

    dtype = "float64" if spec.dtype == "float64" else "float32"
    planes = array.astype(dtype).reshape(-1, normalization.channels, normalization.run_length(shapes, spec.name))
    with np.errstate(all="ignore"):
        mean, std = (np.array(values, dtype)[:, None] for values in (normalization.mean, normalization.std))
        return np.asarray((planes - mean) / std).reshape(array.shape)
