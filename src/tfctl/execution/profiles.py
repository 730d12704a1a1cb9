"""Where the time of a run went."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, cast

from tfctl.buffers.observing.probes import SCOPE as PROBES
from tfctl.files.perfetto import Trace
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import Scope
from tfctl.runtime import protos

_LOWERED = re.compile(r"/(?:body|cond|then|else|branch\d+)/_\d+/(.+)")
#: A hardware trace lists a GPU's kernels here, each as `node:Op`, and once more under the stream that ran it.
_ALL_STREAMS = re.compile(r"(/device:GPU:\d+)/stream:all$")
_GPU_DETAIL = re.compile(r"/device:GPU:\d+/")
_NODE_AND_OP = re.compile(r"([^:]+):(\w*)")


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
class KernelRun:
    name: str
    op: str
    device: str
    start: float
    seconds: float
    is_plumbing: bool = False
    #: Whether the GPU itself timed it. A node may have any number of these.
    is_gpu_kernel: bool = False
    #: Whether it only started work on a GPU whose kernels were timed.
    is_launch: bool = False


class Kernel(NamedTuple):
    """What a name in TensorFlow's trace or log stands for."""

    name: str
    #: Empty if the model has no such node.
    op: str
    #: Whether TensorFlow added it to run the loop or branch `name`.
    is_plumbing: bool = False
    #: Whether it is only what inlining left of a call.
    is_glue: bool = False


def _owner(scope: Scope, traced: str) -> str | None:
    """The loop or branch that TensorFlow made this name for."""
    parts = traced.split("/")
    prefixes = ("/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1))
    owners = [prefix for prefix in prefixes if scope.ops.get(prefix) in traits.LOOPS | traits.BRANCHES]
    return owners[-1] if owners else None


def identify(model: Model, traced: str) -> Kernel:
    """A session calls a node in a loop `loop/body/_7/node`, where tfctl says `loop/node`."""
    graph, scope, path = model.index, cast(Scope, model.index), ""
    rest = re.sub(r"^(Func/)+", "", traced) if traced not in graph.nodes else traced
    while rest not in scope.nodes:
        if (owner := _owner(scope, rest)) is None:
            return Kernel(traced, "")
        inside = _LOWERED.fullmatch(rest.removeprefix(owner))
        bodies = map(graph.body, graph.callees(scope.nodes[owner])[0])
        body = next((each for each in bodies if inside and (inside[1] in each.nodes or _owner(each, inside[1]))), None)
        if inside is None or body is None:
            return Kernel(path + owner, scope.ops[owner], is_plumbing=True)
        scope, path, rest = body, f"{path}{owner}/", inside[1]
    return Kernel(path + rest, scope.ops[rest], is_glue=model.is_glue(rest, scope))


def steps(metadata: protos.RunMetadata, model: Model) -> list[KernelRun]:
    """Each kernel that ran for a node of the model."""
    found, kernel_of = [], cache(partial(identify, model))
    devices = metadata.step_stats.dev_stats
    timed_gpus = tuple(match[1] for device in devices if (match := _ALL_STREAMS.search(device.device)))
    for device in devices:
        is_gpu_kernel = bool(_ALL_STREAMS.search(device.device))
        if _GPU_DETAIL.search(device.device) and not is_gpu_kernel:
            continue
        for stats in device.node_stats:
            name, op = stats.node_name, stats.timeline_label.partition(" = ")[2].partition("(")[0]
            if is_gpu_kernel and (match := _NODE_AND_OP.fullmatch(name)):
                name, op = match[1], match[2]
            kernel = kernel_of(name)
            if kernel.name.startswith("_") or PROBES in stats.node_name or kernel.is_glue:
                continue
            step = KernelRun(
                name=kernel.name,
                op=kernel.op or op,
                device=device.device,
                start=stats.all_start_nanos / 1e9 or stats.all_start_micros / 1e6,
                seconds=stats.all_end_rel_nanos / 1e9 or stats.all_end_rel_micros / 1e6,
                is_plumbing=kernel.is_plumbing,
                is_gpu_kernel=is_gpu_kernel,
                is_launch=device.device.endswith(timed_gpus),
            )
            found.append(step)
    return found


def profile(ran: Sequence[KernelRun]) -> Profile:
    """A loop's or a branch's own time is that of its plumbing. What is inside it is listed apart."""
    by_node: dict[tuple[str, str], list[KernelRun]] = defaultdict(list)
    for step in ran:
        by_node[step.name, step.op].append(step)
    by_op: dict[str, list[NodeTime]] = defaultdict(list)
    for (name, op), own in by_node.items():
        calls = max(1, sum(not (step.is_plumbing or step.is_gpu_kernel) for step in own))
        seconds = sum(step.seconds for step in own if not step.is_launch)
        by_op[op].append(NodeTime(name=name, op=op, calls=calls, seconds=seconds))
    ops = [
        OpTime(op=op, calls=sum(node.calls for node in nodes), seconds=sum(node.seconds for node in nodes))
        for op, nodes in by_op.items()
    ]
    nodes = [node for members in by_op.values() for node in members]
    return Profile(ops=sorted(ops, key=lambda op: -op.seconds), nodes=sorted(nodes, key=lambda node: -node.seconds))


def write_trace(ran: Sequence[KernelRun], trace: Trace) -> None:
    origin = min((step.start for step in ran), default=0.0)
    busy_until: dict[str, list[float]] = {}
    for step in sorted(ran, key=lambda step: step.start):
        # TensorFlow rarely says which thread ran a node, and spans that overlap need lanes of their own.
        device, start = step.device, step.start - origin
        lanes = busy_until.setdefault(device, [])
        lane = next((number for number, end in enumerate(lanes) if end <= start), len(lanes))
        lanes[lane : lane + 1] = [start + step.seconds]
        trace.span(f"{device} #{lane}", step.name, start, start + step.seconds, {"op": step.op})
