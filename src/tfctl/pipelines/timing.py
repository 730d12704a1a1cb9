"""Splitting the time of a run into its own work and its waits, from a trace of some of the runs."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfctl.buffers.observing.probes import Probe
from tfctl.buffers.observing.watchdog import Count
from tfctl.execution import profiles
from tfctl.execution.runner import PreparedRun
from tfctl.graphs.analysis.resources import Kind
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.notation import count
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.topology import Link
from tfctl.runtime import protos
from tfctl.runtime.tensors import Tensor

_WAITS = traits.BLOCKING | traits.PIPELINE_ENDS
#: The time of these holds that of other nodes.
_WRAPPERS = frozenset(traits.CALLING)
_IDLE = traits.CARRIERS | traits.QUEUES | traits.READERS | traits.ITERATORS
_LARGE_SHARE = 0.3
_FIRST_TRACED = 4
#: After a trace, this many times as long as it took to read passes before the next.
_REST = 50


def _covered(kernels: Iterable[profiles.KernelRun]) -> float:
    """For how long at least one of them was running."""
    total = until = 0.0
    for kernel in sorted(kernels, key=lambda kernel: kernel.start):
        end = kernel.start + kernel.seconds
        total += max(0.0, end - max(until, kernel.start))
        until = max(until, end)
    return total


def _end(kernels: Iterable[profiles.KernelRun]) -> float:
    return max((kernel.start + kernel.seconds for kernel in kernels), default=0.0)


@dataclass
class PutWork:
    """The nodes of a run that lead to one put, and their time over the traced runs."""

    nodes: Collection[str]
    #: From the first node's start to the last one's end, less the waits for buffers, readers and iterators.
    own: float = 0.0
    by_node: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, ran: Sequence[profiles.KernelRun]) -> None:
        kernels = [kernel for kernel in ran if _is_among(kernel.name, self.nodes)]
        start = min((kernel.start for kernel in kernels), default=0.0)
        self.own += max(0.0, _end(kernels) - start - _covered(kernel for kernel in kernels if kernel.op in _WAITS))
        for kernel in kernels:
            if kernel.op not in _WRAPPERS:
                self.by_node[kernel.name, kernel.op] += round(kernel.seconds * 1e9)

    def seconds_of(self, ops: Collection[str]) -> dict[tuple[str, str], float]:
        return {node: nanos / 1e9 for node, nanos in self.by_node.items() if node[1] in ops}

    def working(self) -> dict[tuple[str, str], int]:
        return {node: nanos for node, nanos in self.by_node.items() if node[1] not in _WAITS | _IDLE}

    @property
    def only_hands_on(self) -> bool:
        return not self.working()

    def costliest(self) -> tuple[str, float] | None:
        """The node, or else the name scope, with a large share of the time of the working nodes; and that share."""
        nodes, scopes = Counter[str](), Counter[str]()
        for (name, op), nanos in self.working().items():
            nodes[f"{name} ({op})"] += nanos
            if "/" in name:
                scopes[name.partition("/")[0] + "/"] += nanos
        for name, nanos in [*nodes.most_common(1), *scopes.most_common(1)]:
            if nanos > _LARGE_SHARE * nodes.total():
                return name, nanos / nodes.total()
        return None


def _is_among(name: str, nodes: Collection[str]) -> bool:
    """Whether a kernel is one of the nodes, or runs inside one of them."""
    while name and name not in nodes:
        name = name.rpartition("/")[0]
    return bool(name)


class Timer:
    """Runs a step, and traces it now and then. Threads may share it."""

    def __init__(self, step: PreparedRun, model: Model, parts: dict[str, PutWork], rest: Collection[str] = ()) -> None:
        """`rest` are the working nodes that lead to no put."""
        self.step, self._model, self.parts, self._rest = step, model, parts, rest
        self.traced = 0
        self.on_trace: Callable[[protos.RunMetadata], None] = lambda metadata: None
        self._whole = self._after_rest = self._next_trace = 0.0

    def run(self, *values: object) -> list[Tensor]:
        call, inputs = self.step.call, values or self.step.inputs
        if not self.parts or (self.traced > _FIRST_TRACED and time.perf_counter() < self._next_trace):
            return call.tensors(*inputs)
        tensors, metadata = call.traced(*inputs)
        started = time.perf_counter()
        self._add(profiles.steps(metadata, self._model))
        self.on_trace(metadata)
        now = time.perf_counter()
        self._next_trace = now + _REST * (now - started)
        return tensors

    def _add(self, ran: Sequence[profiles.KernelRun]) -> None:
        if self.traced == 1:  # the first run sets up its kernels, so it counts only while there is no other
            self.parts = {put: PutWork(part.nodes) for put, part in self.parts.items()}
            self._whole = self._after_rest = 0.0
        for part in self.parts.values():
            part.add(ran)
        start = min((kernel.start for kernel in ran), default=0.0)
        self._whole += _end(ran) - start
        self._after_rest += _end(ran) - max(start, _end(kernel for kernel in ran if _is_among(kernel.name, self._rest)))
        self.traced += 1

    @property
    def counted(self) -> int:
        """How many runs the parts' times are for."""
        return max(1, self.traced - 1)

    @property
    def share_for_puts(self) -> float:
        """The share of a run that is left when all but its puts have ended."""
        return self._after_rest / self._whole if self._whole else 0.0


def _advice_for(link: Link, put: str, part: PutWork) -> str:
    cores = os.cpu_count() or 1
    if part.only_hands_on:
        return "It only hands items on, so its time is the cost of a run. Larger batches need fewer runs."
    if put in link.in_step:
        advice = "It runs inside the step. Give it a queue or a tf.data stage with threads, or make it cheaper."
    elif link.buffer.kind is Kind.AREA:
        advice = "Move its work into a parallel map before the area, or make it cheaper."
    elif (threads := sum(link.feeders.values())) < cores:
        advice = f"Its queue has {count(threads, 'thread')}. Give it more threads (num_threads), or make it cheaper."
    else:
        advice = f"Its queue has {count(threads, 'thread')} on {count(cores, 'core')} already, so make it cheaper."
    if costliest := part.costliest():
        name, share = costliest
        advice += f" {share:.0%} of its work is in {name}."
    return advice


def reader_stage(name: str, op: str, reads: int, seconds: float, threads: int = 1) -> Stage:
    advice = "Read more at once (read_up_to), or with more readers (batch_join), or from a faster disk."
    return Stage(name=name, op=op, elements=reads, seconds=seconds, parallelism=threads, advice=advice)


def stages_of(link: Link, put: str, timer: Timer, runs: int, counts: Mapping[Probe, Count]) -> list[Stage]:
    """Times are the mean of the traced runs, for all the runs."""
    part, scale, threads = timer.parts[put], runs / timer.counted, link.feeders.get(put, 1)
    stages = []
    for (name, op), seconds in part.seconds_of(traits.READS).items():
        stages.append(reader_stage(name, op, runs, seconds * scale, threads))
    own = [probe for probe in counts if probe.op in traits.PUTS and not probe.roots.isdisjoint(part.nodes)]
    batched = [counts[probe] for probe in own if probe.op in traits.BATCH_ENQUEUES and counts[probe].begun]
    each_run = (batched[0].detail or 0) / batched[0].begun if batched else 1
    op = own[-1].op if own else link.buffer.family
    elements, advice = round(runs * each_run), _advice_for(link, put, part)
    return [
        *stages,
        Stage(name=put, op=op, elements=elements, seconds=part.own * scale, parallelism=threads, advice=advice),
    ]
