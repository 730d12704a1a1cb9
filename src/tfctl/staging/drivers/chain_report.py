"""What a run of a chain measured, as the stages and buffers that `pipeline` shows, and the verdict on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfctl.buffers.history import FillHistory
from tfctl.pipelines import verdict as of_pipeline
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.timing import Timer
from tfctl.staging.graph import PipelineGraph
from tfctl.staging.meter import Meter
from tfctl.staging.report import FEWEST_ITEMS_TO_JUDGE
from tfctl.staging.setup import StageSetup
from tfctl.staging.verdict import Verdict, judge, key_order

_READ = "Read from a faster disk, or from files that are not compressed."
_MORE_PRODUCERS = "More --producers share its work, while there are cores to spare."
_LARGER_BATCHES = "It hands items on, and a larger --batch-size needs fewer runs."


@dataclass
class Measured:
    fills: list[FillHistory]
    #: Of each area's put, and how often that ran.
    timers: list[Timer] = field(default_factory=list)
    puts: list[int] = field(default_factory=list)
    #: For one item.
    copy_seconds: float | None = None
    read_seconds: float = 0.0
    produce_seconds: float = 0.0
    consume_seconds: float = 0.0


def describe_chain(
    setup: StageSetup, graph: PipelineGraph, measured: Measured, meter: Meter
) -> list[Stage | FillHistory]:
    """The time of a stage in the graph is that of its kernels, scaled up from the runs that were traced."""
    workers, source, items = setup.workers, setup.source, measured.puts[0]
    more = _MORE_PRODUCERS
    if graph.producers < workers.producers:
        more = f"To keep the order, only {graph.producers} of the producers may work. A larger capacity lets more."
    chain: list[Stage | FillHistory] = []
    if source.batch_size:
        chain.append(Stage("read", "read", items, measured.read_seconds, 1, advice=_READ))
    if workers.produce_seconds:
        chain.append(Stage("produce", "produce", items, measured.produce_seconds, graph.producers, advice=more))
    for number, (area, timer, fill) in enumerate(zip(graph.areas, measured.timers, measured.fills, strict=True)):
        puts, threads = measured.puts[number], 1 if number else graph.producers
        work, scale = timer.parts[area.put].working(), puts / timer.counted / 1e9
        for scope, title in ({} if number else source.stages).items():
            own = sum(work.pop(node) for node in list(work) if node[0].startswith(scope))
            chain.append(Stage(title, title, puts, own * scale, threads, advice=more))
        name, rest = f"put in {fill.name}", sum(work.values()) * scale
        if measured.copy_seconds and setup.areas[number] is setup.first_on_gpu:
            name, rest = f"copy to {fill.name}", rest + measured.copy_seconds * puts
        chain += [Stage(name, name, puts, rest, threads, advice=_LARGER_BATCHES), fill]
    if setup.splice or workers.consume_seconds:
        name = "model" if setup.splice else "consume"
        chain.append(Stage(name, name, meter.unstaged, measured.consume_seconds, workers.consumers))
    return chain


def judge_chain(setup: StageSetup, chain: Sequence[Stage | FillHistory], meter: Meter) -> Verdict:
    if meter.unstaged < FEWEST_ITEMS_TO_JUDGE or key_order(meter, setup.workers):
        return judge(meter, setup.workers)
    has_model = isinstance(chain[-1], Stage)
    input_wait = meter.shares(setup.workers)[1] if has_model else 1.0
    found = of_pipeline.judge(
        chain[:-1] if has_model else chain, meter.unstaged, meter.seconds, input_wait, has_model=has_model
    )
    side = "consumer" if found.bottleneck == of_pipeline.CONSUMER else "producer" if found.bottleneck else "none"
    return Verdict(side, found.text)
