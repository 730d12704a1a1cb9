"""Running a graph as often as was asked, and what the runs show of its time, memory and placement."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tfctl.buffers.observing.explanation import Blocked, DeadlockError
from tfctl.buffers.observing.probes import SCOPE as PROBES
from tfctl.execution import profiles
from tfctl.execution.plan import Plan
from tfctl.execution.runner import PreparedRun, Runner
from tfctl.files.npy import Array
from tfctl.findings import Finding, TfctlError, note
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.memory.usage import MemoryUse, Watch, memory_use
from tfctl.notation import listing
from tfctl.running.options import RunOptions
from tfctl.runtime import protos
from tfctl.runtime.device_names import DeviceName
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref
from tfctl.runtime.session import placed_on

_ANY_GPU = DeviceName(type="GPU")


@dataclass(frozen=True)
class StuckReport:
    blocked: list[Blocked]


@dataclass(frozen=True, kw_only=True)
class Placement:
    device: str
    #: The nodes that worked on a CPU. None if no GPU was asked for.
    host_nodes: list[str] | None
    findings: list[Finding]


def _is_on_gpu(step: profiles.KernelRun) -> bool:
    return _ANY_GPU.overlaps(DeviceName.parse(step.device))


def gpu_placement(ran: Sequence[profiles.KernelRun], place: Place) -> Placement:
    """Holding a constant or passing a tensor on is no work, unless the run did nothing else."""
    nodes = [step for step in ran if not step.is_gpu_kernel and not step.is_plumbing]
    work = [step for step in nodes if step.op not in traits.CARRIERS] or nodes
    on_host = [step for step in work if not _is_on_gpu(step)]
    host_nodes = sorted({step.name for step in on_host})
    if gpus := Counter(step.device for step in work if _is_on_gpu(step)):
        device = place.device if place.device in gpus else gpus.most_common(1)[0][0]
        return Placement(device=device, host_nodes=host_nodes, findings=[])
    if not on_host:
        return Placement(device=place.device, host_nodes=[], findings=[])
    message = f"nothing ran on the GPU: {listing(sorted({step.op for step in on_host}))} stayed on the CPU"
    hint = "A node stays there if it has no GPU kernel for its dtype, or is pinned there. --clear-devices removes pins."
    findings = [note("ran-on-cpu", message, hint, place.device)]
    return Placement(device=on_host[0].device, host_nodes=host_nodes, findings=findings)


@dataclass(frozen=True)
class Runs:
    """What the last run gave, and how long each timed one took."""

    arrays: list[Array]
    dtypes: list[str]
    metadata: protos.RunMetadata
    seconds: list[float]


def execute(
    plan: Plan,
    values: Mapping[Ref, Array],
    place: Place,
    config: protos.ConfigProto,
    request: RunOptions,
    watch: Watch | None,
) -> Runs:
    options = protos.RunOptions(report_tensor_allocations_upon_oom=not request.repeat)
    runs_again = request.repeat
    if not runs_again and request.wants_warm_run and not plan.state_changes():
        runs_again = 1

    def run_all(step: PreparedRun) -> Runs:
        seconds = []
        traced = partial(step.call.traced, *step.inputs, gpu_kernels=place.is_gpu and request.times_nodes)
        tensors, metadata = traced()
        for remaining in reversed(range(runs_again)):
            del tensors  # or two runs' outputs would count towards the peak
            if watch and not remaining:
                watch.start_last_run()
            started = time.perf_counter()
            if request.times_nodes and not remaining:
                tensors, metadata = traced()
            else:
                tensors = step.call.tensors(*step.inputs)
            seconds.append(time.perf_counter() - started)
        arrays, types = [tensor.array() for tensor in tensors], [tensor.dtype for tensor in tensors]
        return Runs(arrays=arrays, dtypes=types, metadata=metadata, seconds=seconds if request.repeat else [])

    try:
        with Runner(plan, place, config, values) as runner:
            step = runner.step(plan.fetches, values, options)
            retrying = " (if memory is short, the allocator retries for 10 s)" if watch and watch.limit_mib else ""
            runs = runner.watch(partial(run_all, step), runner.doing + retrying, step.probes)
            runner.check_shapes(runs.arrays)
            return runs
    except DeadlockError as deadlock:
        raise TfctlError(deadlock.status, *deadlock.findings, report=StuckReport(deadlock.blocked)) from None


def cold_note(plan: Plan, request: RunOptions) -> Iterator[Finding]:
    if request.wants_warm_run and not request.repeat and (ops := plan.state_changes()):
        message = f"the model has state ({listing(ops, 3)}), so it ran only once, and that run was cold"
        yield note("cold-run", message, "A first run includes setting up each kernel. To warm up anyway: --repeat 1")


def memory_of_last_run(watch: Watch, model: Model) -> MemoryUse:
    events = [event for event in watch.last_run() if not event.node.startswith(PROBES)]
    names = {node: profiles.identify(model, node).name for node in {event.node for event in events}}
    return memory_use([replace(event, node=names[event.node]) for event in events])


def placement_of(metadata: protos.RunMetadata, ran: Sequence[profiles.KernelRun], place: Place) -> Placement:
    if place.is_gpu:
        return gpu_placement(ran, place)
    return Placement(device=placed_on(metadata) or place.device, host_nodes=None, findings=[])


def unmeasured_on_gpu(request: RunOptions, ran: Sequence[profiles.KernelRun], watch: Watch | None) -> Iterator[Finding]:
    if request.times_nodes and not any(step.is_gpu_kernel for step in ran):
        message = "the GPU did not time its kernels, so a node's time there is only that of its launch"
        yield note("not-measured", message, "TensorFlow times kernels on NVIDIA GPUs only. --repeat times whole runs.")
    if watch and not watch.saw_gpu:
        yield note("not-measured", "the GPU's allocator logged nothing, so the memory shown is the host's")
