"""What `tfctl run` reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tfctl.buffers.observing.explanation import Blocked
from tfctl.execution import profiles
from tfctl.findings import Finding
from tfctl.memory.usage import MemoryUse
from tfctl.running.classes import Top
from tfctl.runtime.tensor_report import TensorReport

if TYPE_CHECKING:
    from tfctl.execution.blame.repro import Repro
    from tfctl.running.find_nan import FirstNan


@dataclass(frozen=True)
class Output(TensorReport):
    key: str | None


@dataclass(frozen=True)
class RankedOutput(Output):
    top: Top


@dataclass(frozen=True)
class RunReport:
    device: str
    #: On a GPU, the nodes that worked on the CPU.
    host_nodes: list[str] | None
    outputs: list[Output]
    latency: profiles.Latency | None
    profile: profiles.Profile | None
    findings: list[Finding]
    memory: MemoryUse | None
    first_nan: FirstNan | None
    repro: Repro | None
    blocked: list[Blocked] = field(default_factory=list)


@dataclass(frozen=True)
class StuckReport:
    blocked: list[Blocked]
