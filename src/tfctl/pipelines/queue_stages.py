"""The stages of a pipeline of queues and areas: its readers, and the work that leads to each put."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tfctl.buffers.observing.probes import Probe
from tfctl.buffers.observing.watchdog import Count
from tfctl.graphs.analysis.resources import Kind
from tfctl.graphs.ir import traits
from tfctl.notation import count
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.layout import Link
from tfctl.pipelines.timing import Part, Timer


def _cure(link: Link, put: str, part: Part) -> str:
    cores = os.cpu_count() or 1
    if part.only_hands_on:
        return "It only hands items on, so its time is the cost of a run. Larger batches need fewer runs."
    if put in link.in_step:
        cure = "It runs inside the step. Give it a queue or a tf.data stage with threads, or make it cheaper."
    elif link.buffer.kind is Kind.AREA:
        cure = "Move its work into a parallel map before the area, or make it cheaper."
    elif (threads := sum(link.feeders.values())) < cores:
        cure = f"Its queue has {count(threads, 'thread')}. Give it more threads (num_threads), or make it cheaper."
    else:
        cure = f"Its queue has {count(threads, 'thread')} on {count(cores, 'core')} already, so make it cheaper."
    if costliest := part.costliest():
        name, share = costliest
        cure += f" {share:.0%} of its work is in {name}."
    return cure


def reader_stage(name: str, op: str, reads: int, seconds: float, threads: int = 1) -> Stage:
    cure = "Read more at once (read_up_to), or with more readers (batch_join), or from a faster disk."
    return Stage(name=name, op=op, elements=reads, seconds=seconds, parallelism=threads, cure=cure)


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
    elements, cure = round(runs * each_run), _cure(link, put, part)
    return [
        *stages,
        Stage(name=put, op=op, elements=elements, seconds=part.own * scale, parallelism=threads, cure=cure),
    ]
