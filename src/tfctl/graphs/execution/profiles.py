"""Where the time of a run went."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfctl.files.perfetto import Trace
from tfctl.runtime import protos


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
        import numpy as np

        p50, p90, p99 = np.percentile(seconds, [50, 90, 99]).tolist()
        mean = sum(seconds) / len(seconds)
        return cls(runs=len(seconds), min=min(seconds), mean=mean, p50=p50, p90=p90, p99=p99, max=max(seconds))


@dataclass(frozen=True)
class OpTime:
    op: str
    calls: int
    seconds: float


@dataclass(frozen=True)
class NodeTime:
    name: str
    op: str
    calls: int
    seconds: float


@dataclass(frozen=True)
class Profile:
    """Slowest first."""

    ops: list[OpTime]
    nodes: list[NodeTime]


@dataclass(frozen=True)
class Step:
    name: str
    op: str
    device: str
    start: float
    seconds: float


def steps(metadata: protos.RunMetadata, ops: Mapping[str, str]) -> list[Step]:
    found = [
        Step(
            name=stats.node_name,
            op=ops.get(stats.node_name) or stats.timeline_label.partition(" = ")[2].partition("(")[0],
            device=device.device,
            start=stats.all_start_nanos / 1e9 or stats.all_start_micros / 1e6,
            seconds=stats.all_end_rel_nanos / 1e9 or stats.all_end_rel_micros / 1e6,
        )
        for device in metadata.step_stats.dev_stats
        for stats in device.node_stats
    ]
    return [step for step in found if not step.name.startswith("_")]


def profile(ran: Sequence[Step]) -> Profile:
    calls = Counter((step.name, step.op) for step in ran)
    seconds = dict.fromkeys(calls, 0.0)
    for step in ran:
        seconds[step.name, step.op] += step.seconds
    nodes = sorted((NodeTime(*key, calls[key], seconds[key]) for key in calls), key=lambda node: -node.seconds)
    by_op: dict[str, list[NodeTime]] = {}
    for node in nodes:
        by_op.setdefault(node.op, []).append(node)
    ops = (OpTime(op, sum(n.calls for n in members), sum(n.seconds for n in members)) for op, members in by_op.items())
    return Profile(sorted(ops, key=lambda op: -op.seconds), nodes)


def write_trace(ran: Sequence[Step], trace: Trace) -> None:
    origin = min((step.start for step in ran), default=0.0)
    busy_until: dict[str, list[float]] = {}
    for step in sorted(ran, key=lambda step: step.start):
        # TensorFlow rarely says which thread ran a node, and spans that overlap need lanes of their own.
        device, start = step.device, step.start - origin
        lanes = busy_until.setdefault(device, [])
        lane = next((number for number, end in enumerate(lanes) if end <= start), len(lanes))
        lanes[lane : lane + 1] = [start + step.seconds]
        trace.span(f"{device} #{lane}", step.name, start, start + step.seconds, {"op": step.op})
