from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.flags.area import AreaFlags
from tfctl.commands.flags.layout import LayoutFlags
from tfctl.commands.flags.shared import OUTPUT, ByPosition, EmitGraph, GraphFlags, Overwrite, PlaceFlags, Trust, refuse
from tfctl.commands.flags.stage import ItemFlags, ModelFlags, WorkerFlags
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, flags_of, option
from tfctl.files.suffixes import PLOT
from tfctl.findings import usage
from tfctl.notation import flag, parse_integer

if TYPE_CHECKING:
    from tfctl.staging.options import Site
    from tfctl.staging.report import StageReport

_MODES = "Other ways to run"


def _site(job: Job, area: AreaFlags, place: PlaceFlags) -> "Site":
    from tfctl.staging.options import Site

    if place.target:
        job.link.unwind_when_stopped()  # so that the server's area is cleared
    return Site(area=area.area(), device=place.device, target=place.target, shared=area.shared_name is not None)


def _script(job: Job, path: str, area: AreaFlags, place: PlaceFlags, emit_graph: str | None) -> object:
    from tfctl.commands.views.staging import show_script
    from tfctl.staging.options import ScriptRequest
    from tfctl.staging.scripts.interpreter import stage_script

    request = ScriptRequest(site=_site(job, area, place), path=path, tensors=area.tensors(), emit_graph=emit_graph)
    job.view = show_script
    return stage_script(request, job.context)


def _plotter(job: Job, path: str | None, *, is_sweep: bool) -> "Callable[[StageReport], None] | None":
    from tfctl.display.drawing.plots import save_occupancy, save_sweep

    picture = job.context.files.file(path, PLOT, evidence=True)
    if picture is None:
        return None
    return partial(save_sweep if is_sweep else save_occupancy, output=picture)


def _capacities(text: str) -> list[int]:
    capacities = [parse_integer(word, "--sweep-capacity") for word in text.removesuffix(",").split(",")]
    if min(capacities) < 0:
        raise usage("--sweep-capacity: a capacity cannot be negative", "0 means unbounded.", "--sweep-capacity")
    return list(dict.fromkeys(capacities))


def command(
    job: Job,
    more_records: Annotated[list[str] | None, argument("[FILE]...", "More record files, after --records.")] = None,
    *,
    area: AreaFlags,
    what: ItemFlags,
    workers: WorkerFlags,
    layout: LayoutFlags,
    model: ModelFlags,
    by_position: ByPosition = False,
    trust: Trust = False,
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
    plot: Annotated[str | None, option("--plot", "FILE.png", "Draw how full the area was over time.", OUTPUT)] = None,
    trace: Annotated[
        str | None, option("--trace", "FILE", "Write every put and get as a trace that Perfetto opens.", OUTPUT)
    ] = None,
    emit_graph: EmitGraph = None,
    overwrite: Overwrite = False,
) -> object:
    """Run records or test items through a staging area and a model.

    A staging area is a buffer that producer threads fill and consumer threads empty. This shows which side holds the
    other up, and with a model, its results and its accuracy. On a deadlock, it names the cause and exits with 5.

    \b
    Examples:
      tfctl stage --capacity 4 --keys shuffled --take in-order
      tfctl stage --produce-ms 2 --consume-ms 2 --jitter 1 \\
          --sweep-capacity 1,4,16
      tfctl stage --records images.gz --labels labels.gz --batch-size 128 \\
          --graph model.pb --feed x=record --normalize 0,255 --accuracy
      tfctl stage --records data-*.tfrecord --batch-size 64 --capacity 4 \\
          --graph saved_model/ --feed examples=record -o scores.npy
    """
    job.allow(overwrite=overwrite, trust=trust, by_position=by_position)
    if more_records and not what.records:
        hint = f"Record files come after --records: {flag('--records', more_records[0])}"
        raise usage(f"stage takes no argument such as {more_records[0]} without --records", hint, more_records[0])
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
        job.refuse([*flags_of(layout), *flags_of(loading)], "with --script, which has no records and no model")
        return _script(job, script, area, place, emit_graph)
    if model.graph is None:
        refuse("without --graph", **vars(model), **vars(loading))
    if not what.records:
        refuse("without --records, which have the labels", accuracy=model.accuracy)
    if (what.keys or "").strip().lower() != "shuffled" and not (workers.jitter and workers.has_delay):
        job.refuse(["--seed"], "without --keys shuffled, or --jitter on a delay")
    if not workers.has_delay:
        job.refuse(["--jitter"], "without a delay to vary", "Add one, as with --produce-ms 2 --consume-ms 2.")
    capacities = []
    if sweep_capacity is not None:
        refuse("with --sweep-capacity", output=output, trace=trace, capacity=area.capacity)
        if place.target:
            refuse(
                "with --sweep-capacity on a server, whose area keeps its first capacity", shared_name=area.shared_name
            )
        capacities = _capacities(sweep_capacity)
    items = what.request(area, layout, more_records or [])
    from tfctl.runtime import wheel

    wheel.preload("numpy", "statistics")
    from tfctl.commands.views.staging import gauge, show_pipeline
    from tfctl.staging.options import PipelineRequest
    from tfctl.staging.stage import stage_pipeline

    request = PipelineRequest(
        site=_site(job, area, place),
        workers=workers.request(what.seed or 0),
        items=items,
        model=model.request(job, loading),
        sweep=capacities,
        output=output,
        trace=trace,
        emit_graph=emit_graph,
    )
    job.view = show_pipeline
    return stage_pipeline(request, job.context, gauge=gauge, plot=_plotter(job, plot, is_sweep=bool(capacities)))
