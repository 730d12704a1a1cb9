"""What `tfctl run` reports, for a graph and for a TFLite model alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import Finding
from tfctl.running.classes import Top
from tfctl.runtime.tensor_report import TensorReport, report_tensor

if TYPE_CHECKING:
    from tfctl.buffers.observing.explanation import Blocked
    from tfctl.execution.blame.repro import Repro
    from tfctl.execution.profiles import Profile
    from tfctl.memory.usage import MemoryUse
    from tfctl.running.find_nan import FirstNan


@dataclass(frozen=True)
class Latency:
    """Seconds a run, after one warm-up run."""

    runs: int
    min: float
    mean: float
    p50: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Latency:
        p50, p90, p99 = np.percentile(seconds, [50, 90, 99]).tolist()
        mean = sum(seconds) / len(seconds)
        return cls(runs=len(seconds), min=min(seconds), mean=mean, p50=p50, p90=p90, p99=p99, max=max(seconds))


@dataclass(frozen=True)
class Output(TensorReport):
    key: str | None


@dataclass(frozen=True)
class RankedOutput(Output):
    top: Top


@dataclass(frozen=True, kw_only=True)
class RunReport:
    device: str
    #: On a GPU, the nodes that worked on the CPU.
    host_nodes: list[str] | None = None
    outputs: list[Output]
    latency: Latency | None
    profile: Profile | None = None
    findings: list[Finding]
    memory: MemoryUse | None = None
    first_nan: FirstNan | None = None
    repro: Repro | None = None
    blocked: list[Blocked] = field(default_factory=list)


def output_of(name: str, key: str | None, dtype: str, array: Array, top: Top | None) -> Output:
    described = vars(report_tensor(name, dtype, array))
    return Output(**described, key=key) if top is None else RankedOutput(**described, key=key, top=top)
