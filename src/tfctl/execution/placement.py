"""Where the work of a run was done, when a GPU was asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.execution.profiles import Step
from tfctl.findings import Finding, note
from tfctl.graphs.ir import traits
from tfctl.notation import listing
from tfctl.runtime.device_names import DeviceName
from tfctl.runtime.devices import Place

_ANY_GPU = DeviceName(type="GPU")


@dataclass(frozen=True, kw_only=True)
class Placement:
    device: str
    #: The nodes that worked on a CPU. None if no GPU was asked for.
    host_nodes: list[str] | None
    findings: list[Finding]


def _is_on_gpu(step: Step) -> bool:
    return _ANY_GPU.overlaps(DeviceName.parse(step.device))


def gpu_placement(ran: Sequence[Step], place: Place) -> Placement:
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
