"""What `tfctl run` was asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.execution.feeds.normalization import Normalization
from tfctl.execution.resolving import ModelRequest
from tfctl.graphs.loading import LoadOptions
from tfctl.runtime.settings import GpuOptions


@dataclass(frozen=True)
class RunRequest:
    graph: str
    loading: LoadOptions
    model: ModelRequest
    device: str
    target: str
    allocator: GpuOptions
    repeat: int = 0
    profile: bool = False
    trace: str | None = None
    memory: bool = False
    allocation_log: str | None = None
    output: str | None = None
    deny_ops: Sequence[str] = ()
    normalization: Normalization | None = None
    top: int | None = None
    class_names: str | None = None
    find_nan: bool = False
    repro: str | None = None

    @property
    def watches_memory(self) -> bool:
        return bool(self.memory or self.allocator.limit_mib or self.allocation_log)

    @property
    def times_nodes(self) -> bool:
        return self.profile or self.trace is not None

    @property
    def looks_at_nodes(self) -> bool:
        return self.times_nodes or self.watches_memory

    @property
    def wants_warm_run(self) -> bool:
        """Not under a limit: it was found for one run, and a second could leave the memory in other pieces."""
        return (self.times_nodes or self.memory) and not self.allocator.limit_mib
