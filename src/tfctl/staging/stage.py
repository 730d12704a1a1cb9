"""`tfctl stage`: from files and flags to a pipeline, its run or sweep, and its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from tfctl.files.joined_arrays import Joiner
from tfctl.files.outputs import FileOutput, temporary_file
from tfctl.files.perfetto import Trace, tracing
from tfctl.files.suffixes import ARRAYS, PIPELINE, TRACE
from tfctl.findings import Exit, TfctlError, usage
from tfctl.graphs.loading import load_model
from tfctl.notation import listing
from tfctl.process.context import Context
from tfctl.runtime.devices import Place, resolve
from tfctl.staging.items.generated import Generated
from tfctl.staging.items.keys import Keys
from tfctl.staging.items.source import ItemSource
from tfctl.staging.meter import Meter
from tfctl.staging.options import StageOptions
from tfctl.staging.report import StageReport
from tfctl.staging.run_once import run_once
from tfctl.staging.setup import Area, StageSetup
from tfctl.staging.sweep import sweep

if TYPE_CHECKING:
    from tfctl.staging.items.batches import Batches

# The code for records and for graphs is imported where it is used, since most runs need neither.


@contextmanager
def _open_batches(options: StageOptions, context: Context) -> Iterator[Batches]:
    from tfctl.records.sources.table import open_source
    from tfctl.staging.items.batches import Batches
    from tfctl.staging.items.passes import Passes

    records, rereads = options.records, options.epochs > 1 or options.shuffle > 0
    if options.items is not None and not (options.shuffle or records.is_sharded):  # the rest need not even be checked
        most = options.items * options.batch_size
        records = replace(records, limit=most if records.limit is None else min(most, records.limit))
    saves_records = options.output is not None and options.model.graph is None
    is_kept = options.output is not None or options.model.accuracy
    with open_source(options.files, records, parse_all=saves_records, whole=is_kept, rereads=rereads) as source:
        context.files.reads(path for path, _ in source.files)
        if saves_records and (ragged := [field.name for field in source.fields if field.is_ragged]):
            message = f"-o cannot join {listing(ragged)}: not every record has the same number of values"
            raise usage(message, "The read-records command pads such features when it exports them.", "-o")
        yield Batches(
            source, options.batch_size, Passes(options.epochs, options.shuffle, options.workers.seed), options.items
        )


def _assembled(setup: StageSetup, options: StageOptions, batches: Batches | None, context: Context) -> StageSetup:
    from tfctl.staging.assembling import with_model, with_steps

    if (asked := options.model).graph is not None:
        saves_labels = options.records.labels is not None and options.output is not None
        label = batches.label_name() if batches and (asked.accuracy or saves_labels) else ""
        model = load_model(asked.graph, asked.loading, context, asked.checkpoint)
        setup = with_model(setup, model, asked, label, batches.likely_feed if batches else "record", context)
    return with_steps(setup, batches, options.steps, options.output is not None, context) if batches else setup


def _areas(options: StageOptions, place: Place) -> list[Area]:
    workers = options.workers
    # Two batches for each worker keep all of them busy.
    enough = 2 * max(workers.producers, workers.consumers, 2) if options.files and not workers.fill_first else 0
    return [
        Area(
            each.with_default(enough),
            resolve(each.device, options.target) if each.device else place,
            not each.has_capacity,
        )
        for each in options.areas
    ]


def _check_chain(setup: StageSetup) -> None:
    names = [area.spec.shared_name for area in setup.areas]
    if twice := [name for name in names if names.count(name) > 1]:
        raise usage(f"two areas are called {twice[0]}", "Give each its own name.", "--area")
    if setup.workers.in_order and setup.ordering is None:
        raise usage("--take in-order needs an area that knows keys, and a fifo does not", "", "--take")
    limits = {
        "--target": setup.place.target,
        "--fill-first": setup.workers.fill_first,
        "a key that is put twice": setup.source.keys.has_duplicates,
    }
    if setup.is_chain and (unfit := [name for name, applies in limits.items() if applies]):
        raise usage(f"{unfit[0]} works with one ordered area, on the device of --device", "", "--area")


def _saved_names(options: StageOptions, setup: StageSetup, output: FileOutput) -> list[str]:
    """The labels come last, and an .npy file has no room for them."""
    splice, has_room = setup.splice, output.suffix == ".npz"
    if splice is None:
        names = setup.source.names
        return names[:-1] if options.records.labels is not None and not has_room else names
    if not (splice.label and has_room):
        return splice.names
    return [*splice.names, "record.label" if "label" in splice.names else "label"]


def _run(
    options: StageOptions, setup: StageSetup, meter: Meter, output: FileOutput | None, trace: Trace | None
) -> StageReport:
    if output is None:
        return run_once(setup, meter, trace=trace)
    with temporary_file() as spool:
        joiner = Joiner(output, _saved_names(options, setup, output), spool, stacks=not setup.source.batch_size)
        report = run_once(setup, meter, joiner.add, trace)
        if not report.deadlocked:
            joiner.save()
    return report


def stage(
    options: StageOptions,
    context: Context,
    *,
    shared: bool,
    gauge: Callable[[Meter], AbstractContextManager[object]],
    plot: Callable[[StageReport], None] | None,
) -> StageReport:
    """`gauge` is open while the workers run. `plot` gets the report of a deadlock too."""
    context.files.reads(filter(None, [*options.files, options.records.labels]))
    output = context.files.file(options.output, ARRAYS)
    trace_file = context.files.file(options.trace, TRACE, evidence=True)
    graph_file = context.files.file(options.emit_graph, PIPELINE, evidence=True)
    with _open_batches(options, context) if options.files else nullcontext() as batches:
        source: ItemSource = batches or Generated(
            options.tensors, Keys(options.keys, options.items, options.workers.seed)
        )
        place = resolve(options.device, options.target)
        areas = _areas(options, place)
        setup = StageSetup(areas=areas, source=source, workers=options.workers, place=place, shared=shared)
        _check_chain(setup)
        if options.model.graph is not None or options.steps:
            setup = _assembled(setup, options, batches, context)
        if graph_file:
            from tfctl.staging.emitting import emit

            emit(setup, graph_file, context)
        if options.records.salvage:
            from tfctl.staging.assembling import salvaged

            setup = salvaged(setup, context)
        meter = Meter()
        with gauge(meter), tracing(trace_file) as trace:
            report = sweep(setup, options.sweep, meter) if options.sweep else _run(options, setup, meter, output, trace)
    if plot:
        plot(report)
    if report.deadlocked and not options.sweep:
        raise TfctlError(Exit.STUCK, *report.findings, report=report)
    return report
