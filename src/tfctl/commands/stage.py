from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.area_flags import AreaFlags
from tfctl.commands.flags import (
    OUTPUT,
    Checkpoint,
    EmitGraph,
    GraphFlags,
    Init,
    PlaceFlags,
    Signature,
    feeds_from,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.layout_flags import LayoutFlags
from tfctl.commands.parsing import check_duration, option, switch
from tfctl.findings import TfctlError, usage
from tfctl.notation import parse_integer

if TYPE_CHECKING:
    from tfctl.runtime.devices import Place
    from tfctl.staging.report import StageReport, Workers
    from tfctl.staging.splice import Splice
    from tfctl.staging.supply import Supply

_ITEMS, _WORKERS, _MODEL, _MODES = (
    "What is put",
    "Producers and consumers",
    "A model behind the area",
    "Other ways to run",
)
MAX_WORKERS = 256


@dataclass
class ItemFlags:
    items: Annotated[
        int | None,
        option("--items", "N", "Items to generate, each filled with its key. Default: 100.", _ITEMS, min=0, max=10**12),
    ] = None
    keys: Annotated[
        str | None,
        option("--keys", "ORDER", "ascending (default), descending, shuffled, or a list such as 3,1,2.", _ITEMS),
    ] = None
    seed: Annotated[int | None, option("--seed", "N", "The seed for shuffled keys. Default: 0.", _ITEMS)] = None
    records: Annotated[
        list[str] | None, option("--records", "FILE", "Put batches of this file's records, keyed by position.", _ITEMS)
    ] = None
    batch_size: Annotated[
        int | None, option("--batch-size", "N", "Records in an item. Default: 1.", _ITEMS, min=1, max=2**31)
    ] = None

    def supply(self, job: Job, area: AreaFlags, layout: LayoutFlags, stack: ExitStack) -> "Supply":
        from tfctl.staging.items import Keys
        from tfctl.staging.supply import Batches, Generated

        if not self.records:
            refuse(
                "without --records",
                batch_size=self.batch_size,
                **vars(layout) | {"encoding": layout.encoding != "auto"},
            )
            return Generated(area.tensors(), Keys(self.keys or "ascending", self.items, self.seed or 0))
        from tfctl.records.sources.fixed_length import FixedLengthSource
        from tfctl.records.sources.selection import Selection

        refuse(
            "with --records, whose batches are keyed by position",
            keys=self.keys not in (None, "ascending"),
            tensor=area.tensor,
        )
        job.context.files.reads(self.records)
        size = self.batch_size or 1
        first = Selection(limit=None if self.items is None else self.items * size)
        return Batches(stack.enter_context(FixedLengthSource(self.records, layout.request(), first)), size)


@dataclass
class WorkerFlags:
    producers: Annotated[
        int | None, option("--producers", "N", "Threads that put. Default: 1.", _WORKERS, min=1, max=MAX_WORKERS)
    ] = None
    consumers: Annotated[
        int | None, option("--consumers", "N", "Threads that take. Default: 1.", _WORKERS, min=1, max=MAX_WORKERS)
    ] = None
    produce_ms: Annotated[float | None, option("--produce-ms", "MS", "A producer's time per item.", _WORKERS)] = None
    consume_ms: Annotated[float | None, option("--consume-ms", "MS", "A consumer's time per item.", _WORKERS)] = None
    take: Annotated[
        str | None,
        option(
            "--take",
            "smallest|in-order",
            "Take the smallest key present (default), or wait for each key in turn.",
            _WORKERS,
        ),
    ] = None
    fill_first: Annotated[bool, switch("--fill-first", "Put everything before taking anything.", _WORKERS)] = False

    def parse(self) -> "Workers":
        from tfctl.staging.report import Workers

        check_duration(self.produce_ms, "--produce-ms", may_be_zero=True)
        check_duration(self.consume_ms, "--consume-ms", may_be_zero=True)
        if (take := (self.take or "smallest").lower().replace("_", "-")) not in ("smallest", "in-order"):
            raise usage(f"--take: '{self.take}' is not smallest or in-order", "", "--take")
        delays = (self.produce_ms or 0) / 1000, (self.consume_ms or 0) / 1000
        return Workers(self.producers or 1, self.consumers or 1, *delays, take == "in-order", self.fill_first)


@dataclass
class ModelFlags:
    graph: Annotated[str | None, option("--graph", "GRAPH", "The model to run on each item taken.", _MODEL)] = None
    feed: Annotated[
        list[str] | None,
        option(
            "--feed", "NAME=record[.FIELD]", "The input that takes the items; or NAME=VALUE, as in tfctl run.", _MODEL
        ),
    ] = None
    normalize: Annotated[
        str | None, option("--normalize", "MEAN,STD", "Feed float inputs (v - MEAN) / STD.", _MODEL)
    ] = None
    channels_last: Annotated[bool, switch("--channels-last", "Turn CxHxW records into HxWxC.", _MODEL)] = False
    fetch: Annotated[
        list[str] | None, option("--fetch", "TENSOR", "What to compute. Default: the likely outputs.", _MODEL)
    ] = None
    signature: Signature = None
    checkpoint: Checkpoint = None
    init: Init = None

    def splice(self, job: Job, loading: GraphFlags, place: "Place") -> "Splice | None":
        if self.graph is None:
            return None
        from tfctl.graphs.execution.request import ModelRequest
        from tfctl.staging.splice import Splice, parse_normalize

        request = ModelRequest(
            feeds_from(job, self.feed), self.fetch or (), self.init or (), self.signature, self.checkpoint
        )
        normalize = None if self.normalize is None else parse_normalize(self.normalize)
        return Splice(loading.load(job, self.graph, self.checkpoint), request, place, normalize, self.channels_last)


def _script(job: Job, path: str, flags: AreaFlags, place_flags: PlaceFlags, emit_graph: str | None) -> object:
    from tfctl.display.staging import show_script
    from tfctl.graphs.formats.write_graph_def import save_graph
    from tfctl.staging.scripts.interpreter import ScriptGraph, run_script
    from tfctl.staging.scripts.parser import read_script

    area, tensors = flags.area(), flags.tensors()
    job.context.files.reads([path])
    steps, place = read_script(path, area, tensors), place_flags.resolve(job)
    if saved := job.context.files.file(emit_graph, evidence=True):
        save_graph(ScriptGraph(steps, tensors, place.portable).graph_def, saved)
    job.view = show_script
    return run_script(steps, path, area, tensors, place, shared=flags.shared_name is not None)


def _capacities(text: str) -> list[int]:
    capacities = list(
        dict.fromkeys(parse_integer(word, "--sweep-capacity") for word in text.removesuffix(",").split(","))
    )
    if min(capacities) < 0:
        raise usage("--sweep-capacity: a capacity cannot be negative", "0 means unbounded.", "--sweep-capacity")
    return capacities


def command(
    job: Job,
    *,
    area: AreaFlags,
    what: ItemFlags,
    workers: WorkerFlags,
    layout: LayoutFlags,
    model: ModelFlags,
    loading: GraphFlags,
    script: Annotated[
        str | None,
        option(
            "--script",
            "FILE|-",
            "Run steps, one a line: put KEY VALUE..., get KEY, pop, peek KEY, size, incomplete, clear, use NAME "
            "[CONTAINER].",
            _MODES,
        ),
    ] = None,
    sweep_capacity: Annotated[
        str | None, option("--sweep-capacity", "1,2,4", "Run at each capacity, and recommend one.", _MODES)
    ] = None,
    place: PlaceFlags,
    output: Annotated[
        str | None,
        option("--output -o", "FILE", "Save what was taken or fetched, in key order, as .npy or .npz.", OUTPUT),
    ] = None,
    plot: Annotated[str | None, option("--plot", "FILE.png", "Draw the occupancy against the limit.", OUTPUT)] = None,
    trace: Annotated[str | None, option("--trace", "FILE", "Write every put and get for Perfetto.", OUTPUT)] = None,
    emit_graph: EmitGraph = None,
) -> object:
    """Run a pipeline through an OrderedMap staging area.

    Shows where the backpressure is. A deadlock is exit 5 with its cause and cure, never a hang.

    \b
    Examples:
      tfctl stage --capacity 4 --keys shuffled --take in-order
      tfctl stage --produce-ms 2 --consume-ms 3 --sweep-capacity 1,2,4,8
      tfctl stage --records images.gz --batch-size 128 --capacity 4 \\
          --graph model.pb --feed x=record --normalize 0,255 -o digits.npy
    """
    if script is not None:
        refuse(
            "with --script",
            **vars(what),
            **vars(workers),
            **vars(model),
            sweep_capacity=sweep_capacity,
            output=output,
            plot=plot,
            trace=trace,
        )
        return _script(job, script, area, place, emit_graph)
    if model.graph is None:
        refuse("without --graph", **vars(model), **vars(loading))
    if sweep_capacity is not None:
        refuse("with --sweep-capacity", output=output, trace=trace, capacity=area.capacity)
        refuse(
            "with --sweep-capacity on a server, whose area keeps its first capacity",
            shared_name=area.shared_name if place.target else None,
        )
    capacities = None if sweep_capacity is None else _capacities(sweep_capacity)
    from tfctl.display import pictures, staging
    from tfctl.staging.meter import Meter
    from tfctl.staging.pipeline import Pipeline, run_pipeline, sweep

    def draw(report: "StageReport") -> "StageReport":
        if picture:
            (pictures.save_sweep if capacities else pictures.save_occupancy)(report, picture)
        return report

    with ExitStack() as stack:
        attributes, threads, supply = area.area(), workers.parse(), what.supply(job, area, layout, stack)
        taken, picture, events = (
            job.context.files.file(output),
            pictures.picture_output(job.context.files.file(plot, evidence=True)),
            job.context.files.file(trace, evidence=True),
        )
        where = place.resolve(job)
        pipeline = Pipeline(
            attributes, supply, threads, where, model.splice(job, loading, where), area.shared_name is not None
        )
        if saved := job.context.files.file(emit_graph, evidence=True):
            from tfctl.graphs.formats.write_graph_def import save_graph

            save_graph(pipeline.graph_def(), saved)
        job.view, meter = staging.show_pipeline, Meter()
        try:
            with staging.gauge(meter):
                report = (
                    sweep(pipeline, capacities, meter) if capacities else run_pipeline(pipeline, meter, taken, events)
                )
        except TfctlError as failure:
            if failure.report:  # a deadlock is worth a picture too
                draw(failure.report)  # type: ignore[arg-type]
            raise
    return draw(report)
