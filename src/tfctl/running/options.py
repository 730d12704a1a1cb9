"""The flags of `tfctl run`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.execution.options import ModelOptions
from tfctl.flags import (
    OUTPUT,
    VALUE_HELP,
    DeviceOptions,
    ListedName,
    Size,
    graph_argument,
    option,
    switch,
)
from tfctl.notation import Assignment
from tfctl.records.steps.step import Step, map_option

if TYPE_CHECKING:
    from tfctl.execution.feeds.normalization import Normalization


_CLASSES, _NAN, _TIME, _MEMORY = "Pictures and classes", "NaN and infinity", "Time", "Memory"
_FEED_HELP = (
    f"Give a tensor or a signature's input a value. {VALUE_HELP}"
    " A numeric input also takes @picture.jpg, and an input of Examples takes JSON objects."
)


@dataclass(frozen=True, kw_only=True)
class RunOptions(DeviceOptions, ModelOptions):
    graph: str = graph_argument()
    feeds: Sequence[Assignment] = option("--feed", "NAME=VALUE", _FEED_HELP, default=())
    fetches: Sequence[ListedName] = option(
        "--fetch",
        "TENSOR",
        "What to compute, or a node to run. Default: the signature's or the likely outputs.",
        default=(),
    )
    seed: int | None = option(
        "--seed", "N", "Seed the value 'random', random steps and the graph's random ops.", least=0, most=2**31 - 2
    )
    normalization: Normalization | None = option(
        "--normalize", "MEAN,STD", "Feed (value - MEAN) / STD from pictures and .npy files to float inputs.", _CLASSES
    )
    steps: Sequence[Step] = map_option("each picture", _CLASSES)
    top: int | None = option("--top", "K", "Show the K best classes of each row.", _CLASSES, least=1)
    class_names: str | None = option("--class-names", "FILE", "Name the best classes: one name on each line.", _CLASSES)
    find_nan: bool = switch("--find-nan", "Name the node that a NaN or infinity in the outputs comes from.", _NAN)
    repro: str | None = option("--repro", "DIR", "Find that node, and write it as a graph with its real inputs.", _NAN)
    repeat: int = option("--repeat", "N", "After a warm-up, time N runs.", _TIME, 0, least=1, most=10_000_000)
    profile: bool = switch("--profile", "Show the time by op and by node.", _TIME)
    trace: str | None = option("--trace", "FILE", "Write a trace for Perfetto.", _TIME)
    memory: bool = switch("--memory", "Show the peak, and the nodes that allocate most.", _MEMORY)
    memory_limit: Size | None = option(
        "--memory-limit", "SIZE", "Run under a capped allocator; rounded up to a MiB.", _MEMORY
    )
    allocation_log: str | None = option(
        "--log-allocations", "FILE", "Write each allocation and release as JSON lines, for tfctl alloc.", _MEMORY
    )
    no_retry: bool = switch("--no-retry-on-failure", "GPU: fail at once when memory is short.", _MEMORY)
    timestamped: bool = switch("--timestamped-allocator", "GPU: use the allocator that honours freed_by_func.", _MEMORY)
    output: str | None = option("--output -o", "FILE", "Save the outputs as .npy or .npz.", OUTPUT)

    @property
    def searches_nan(self) -> bool:
        return self.find_nan or self.repro is not None

    @property
    def watches_memory(self) -> bool:
        return self.memory or self.memory_limit is not None or self.allocation_log is not None

    @property
    def times_nodes(self) -> bool:
        return self.profile or self.trace is not None

    @property
    def looks_at_nodes(self) -> bool:
        return self.times_nodes or self.watches_memory

    @property
    def wants_warm_run(self) -> bool:
        """Not under a limit: it was found for one run, and a second could leave the memory in other pieces."""
        return (self.times_nodes or self.memory) and self.memory_limit is None
