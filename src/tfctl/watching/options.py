"""The flags of `tfctl watch`."""

from __future__ import annotations

from dataclasses import dataclass

from tfctl.buffers.spec import AREA, AreaOptions
from tfctl.flags import (
    Seconds,
    argument,
    group,
    option,
)
from tfctl.graphs.loading import LoadOptions


@dataclass(frozen=True, kw_only=True)
class WatchOptions(AreaOptions):
    target: str = argument("grpc://HOST:PORT", "A server of the running job.")
    graph: str | None = option("--graph", "GRAPH", "The job's graph. All its areas and shared queues are watched.")
    interval: Seconds = option("--interval", "SECONDS", "Time between samples.", default=1.0)
    #: With None the watch goes on until it is stopped, and keeps no samples.
    count: int | None = option("--count", "N", "Stop after N samples. Default: never, or 1 with --json.", least=1)
    device: str = option("--device", "DEVICE", "The device of an area or queue that is not pinned.", AREA, "cpu")
    loading: LoadOptions = group(LoadOptions)
