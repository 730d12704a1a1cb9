from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.area_flags import AreaFlags
from tfctl.commands.choices import Take, choice
from tfctl.commands.flags import (
    OUTPUT,
    Checkpoint,
    DenyOp,
    EmitGraph,
    GraphFlags,
    Init,
    PlaceFlags,
    Signature,
    feeds_from,
    names_from,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.layout_flags import LayoutFlags
from tfctl.commands.parsing import check_duration, flags_of, option, switch
from tfctl.findings import usage
from tfctl.notation import parse_integer

if TYPE_CHECKING:
    from tfctl.staging.report import StageReport, Workers
    from tfctl.tasks.stage.request import GeneratedItems, ModelBehind, RecordItems, Site

_ITEMS = "What is put"
_WORKERS = "Producers and consumers"
_MODEL = "A model behind the area"
_MODES = "Other ways to run"
MAX_WORKERS = 256
MAX_JITTER = 10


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
    seed: Annotated[
        int | None, option("--seed", "N", "The seed for shuffled keys and --jitter. Default: 0.", _ITEMS)
    ] = None
    records: Annotated[
        list[str] | None, option("--records", "FILE", "Put batches of this file's records, keyed by position.", _ITEMS)
    ] = None
    batch_size: Annotated[
        int | None, option("--batch-size", "N", "Records in an item. Default: 1.", _ITEMS, min=1, max=2**31)
    ] = None

    def request(self, area: AreaFlags, layout: LayoutFlags) -> "GeneratedItems | RecordItems":
        from tfctl.staging.items import Keys
        from tfctl.tasks.stage.request import GeneratedItems, RecordItems

        if not self.records:
            layout_given = vars(layout) | {"encoding": layout.encoding != "auto"}
            refuse("without --records", batch_size=self.batch_size, **layout_given)
            return GeneratedItems(
                tensors=area.tensors(), keys=Keys(self.keys or "ascending", self.items, self.seed or 0)
            )
        other_keys = self.keys not in (None, "ascending")
        refuse("with --records, whose batches are keyed by position", keys=other_keys, tensor=area.tensor)
        return RecordItems(
            files=self.records, layout=layout.request(), batch_size=self.batch_size or 1, most_batches=self.items
        )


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
    jitter: Annotated[
        float | None,
        option("--jitter", "CV", "Vary both times: log-normal, with a deviation of CV times the mean.", _WORKERS),
    ] = None
    take: Annotated[
        str | None,
        choice(
            "--take",
            Take,
            "smallest|in-order",
            "Take the smallest key present (default), or wait for each key in turn.",
            _WORKERS,
        ),
    ] = None
    fill_first: Annotated[bool, switch("--fill-first", "Put everything before taking anything.", _WORKERS)] = False

    @property
    def has_delay(self) -> bool:
        return bool(self.produce_ms or self.consume_ms)

    def request(self, seed: int) -> "Workers":
        from tfctl.staging.report import Workers

        check_duration(self.produce_ms, "--produce-ms", may_be_zero=True)
        check_duration(self.consume_ms, "--consume-ms", may_be_zero=True)
        if self.jitter is not None and not 0 <= self.jitter <= MAX_JITTER:
            hint = "It is the standard deviation divided by the mean, as in --jitter 0.5."
            raise usage(f"--jitter must be from 0 to {MAX_JITTER}, not {self.jitter:g}", hint, "--jitter")
        take = Take.parse(self.take, "--take") if self.take else Take.SMALLEST
        return Workers(
            producers=self.producers or 1,
            consumers=self.consumers or 1,
            produce_seconds=(self.produce_ms or 0) / 1000,
            consume_seconds=(self.consume_ms or 0) / 1000,
            jitter=self.jitter or 0.0,
            seed=seed,
            in_order=take is Take.IN_ORDER,
            fill_first=self.fill_first,
        )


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
    deny_op: DenyOp = None

    def request(self, job: Job, loading: GraphFlags) -> "ModelBehind | None":
        if self.graph is None:
            return None
        from tfctl.graphs.execution.request import ModelRequest
        from tfctl.staging.splice import parse_normalize
        from tfctl.tasks.stage.request import ModelBehind

        request = ModelRequest(
            feeds=feeds_from(job, self.feed),
            fetches=self.fetch or (),
            init=self.init or (),
            signature=self.signature,
            checkpoint=self.checkpoint,
        )
        return ModelBehind(
            path=self.graph,
            loading=loading.options(),
            request=request,
            normalize=None if self.normalize is None else parse_normalize(self.normalize),
            channels_last=self.channels_last,
            deny_ops=names_from(self.deny_op),
        )


def _site(job: Job, area: AreaFlags, place: PlaceFlags) -> "Site":
    from tfctl.tasks.stage.request import Site

    if place.target:
        job.link.unwind_when_stopped()  # so that the server's area is cleared
    return Site(area=area.area(), device=place.device, target=place.target, shared=area.shared_name is not None)


def _script(job: Job, path: str, area: AreaFlags, place: PlaceFlags, emit_graph: str | None) -> object:
    from tfctl.display.staging import show_script
    from tfctl.tasks.stage.request import ScriptRequest
    from tfctl.tasks.stage.script import stage_script

    request = ScriptRequest(site=_site(job, area, place), path=path, tensors=area.tensors(), emit_graph=emit_graph)
    job.view = show_script
    return stage_script(request, job.context)


def _plotter(job: Job, path: str | None, *, is_sweep: bool) -> "Callable[[StageReport], None] | None":
    from tfctl.display import pictures

    picture = pictures.picture_output(job.context.files.file(path, evidence=True))
    if picture is None:
        return None
    return partial(pictures.save_sweep if is_sweep else pictures.save_occupancy, output=picture)


def _capacities(text: str) -> list[int]:
    capacities = [parse_integer(word, "--sweep-capacity") for word in text.removesuffix(",").split(",")]
    if min(capacities) < 0:
        raise usage("--sweep-capacity: a capacity cannot be negative", "0 means unbounded.", "--sweep-capacity")
    return list(dict.fromkeys(capacities))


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
        str | None,
        option("--sweep-capacity", "1,2,4", "Run several times at each capacity, and recommend one.", _MODES),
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
      tfctl stage --produce-ms 2 --consume-ms 2 --jitter 1 \\
          --sweep-capacity 1,4,16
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
        job.ignores([*flags_of(layout), *flags_of(loading)], "with --script, which has no records and no model")
        return _script(job, script, area, place, emit_graph)
    if model.graph is None:
        refuse("without --graph", **vars(model), **vars(loading))
    if (what.keys or "").strip().lower() != "shuffled" and not (workers.jitter and workers.has_delay):
        job.ignores(["--seed"], "without --keys shuffled, or --jitter on a delay")
    if not workers.has_delay:
        job.ignores(["--jitter"], "without a delay to vary", "Add one, as with --produce-ms 2 --consume-ms 2.")
    capacities = []
    if sweep_capacity is not None:
        refuse("with --sweep-capacity", output=output, trace=trace, capacity=area.capacity)
        if place.target:
            refuse(
                "with --sweep-capacity on a server, whose area keeps its first capacity", shared_name=area.shared_name
            )
        capacities = _capacities(sweep_capacity)
    from tfctl.display.staging import gauge, show_pipeline
    from tfctl.tasks.stage.pipeline import stage_pipeline
    from tfctl.tasks.stage.request import PipelineRequest

    request = PipelineRequest(
        site=_site(job, area, place),
        workers=workers.request(what.seed or 0),
        items=what.request(area, layout),
        model=model.request(job, loading),
        sweep=capacities,
        output=output,
        trace=trace,
        emit_graph=emit_graph,
    )
    job.view = show_pipeline
    return stage_pipeline(request, job.context, gauge=gauge, plot=_plotter(job, plot, is_sweep=bool(capacities)))
