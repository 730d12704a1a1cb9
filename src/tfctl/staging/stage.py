"""`tfctl stage`: from files and flags to a pipeline, its run or sweep, and its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from tfctl.files.outputs import FileOutput, temporary_file
from tfctl.files.perfetto import Trace, tracing
from tfctl.files.suffixes import ARRAYS, GRAPH, TRACE
from tfctl.findings import Exit, TfctlError, usage
from tfctl.graphs.loading import load_model
from tfctl.notation import listing
from tfctl.process.context import Context
from tfctl.runtime.devices import resolve
from tfctl.staging.items.generated import Generated
from tfctl.staging.items.source import ItemSource
from tfctl.staging.meter import Meter
from tfctl.staging.one_area import StageSetup, run_once
from tfctl.staging.options import GeneratedItems, ModelBehind, PipelineRequest, RecordItems
from tfctl.staging.outputs.collector import Collector
from tfctl.staging.report import StageReport
from tfctl.staging.sweep import sweep

# The code for records and for graphs is imported where it is used, since most runs need neither.


@contextmanager
def _open_items(request: PipelineRequest, context: Context) -> Iterator[ItemSource]:
    items = request.items
    if isinstance(items, GeneratedItems):
        yield Generated(items.tensors, items.keys)
        return
    from tfctl.records.sources.opening import open_source
    from tfctl.records.sources.selection import Selection
    from tfctl.staging.items.batches import Batches

    selection = Selection(skip=items.skip, limit=items.limit)
    saves_records = request.output is not None and request.model is None
    with open_source(
        items.files,
        items.layout,
        selection,
        labels=items.labels,
        salvage=items.salvage,
        parse_all=saves_records,
        whole=request.output is not None or bool(request.model and request.model.accuracy),
    ) as source:
        if saves_records and (ragged := [field.name for field in source.fields if field.is_ragged]):
            message = f"-o cannot join {listing(ragged)}: not every record has the same number of values"
            raise usage(message, "The read-records command pads such features when it exports them.", "-o")
        yield Batches(source, items.batch_size, items.skip)


def _has_label_file(request: PipelineRequest) -> bool:
    return isinstance(request.items, RecordItems) and request.items.labels is not None


def _with_model(pipeline: StageSetup, behind: ModelBehind, saves_labels: bool, context: Context) -> StageSetup:
    from tfctl.execution.feeds.unused import refuse_unused_feeds
    from tfctl.execution.permissions import permit
    from tfctl.graphs.analysis.shapes import Specs
    from tfctl.staging.adapting import Adapting
    from tfctl.staging.items.batches import Batches
    from tfctl.staging.outputs.scoring import Scorer, class_count, scored_output
    from tfctl.staging.splice import Splice

    source = pipeline.source
    label = source.label_name() if isinstance(source, Batches) and (behind.accuracy or saves_labels) else ""
    feed = source.likely_feed if isinstance(source, Batches) else "record"
    model = load_model(behind.path, behind.loading, context, behind.request.checkpoint)
    adapting = Adapting(normalization=behind.normalize, channels_last=behind.channels_last, casts_anyway=behind.cast)
    splice = Splice(model, behind.request, pipeline.place, adapting, label, feed)
    refuse_unused_feeds(splice.plan)
    permit(splice.plan, context, deny_ops=behind.deny_ops)
    if not (behind.accuracy and isinstance(source, Batches)):
        return replace(pipeline, splice=splice)
    specs = Specs(splice.plan.model)
    number = 0 if behind.request.fetches else scored_output(splice.names, [specs[ref] for ref, _ in splice.fetches])
    classes = class_count(splice.plan.model, splice.fetches[number][0], splice.names[number])
    new_scorer = partial(Scorer, splice.names[number], number, classes, source.batch_size, source.number_of)
    return replace(pipeline, splice=splice, new_scorer=new_scorer)


def _saved_names(request: PipelineRequest, pipeline: StageSetup, output: FileOutput) -> list[str]:
    """The labels come last, and an .npy file has no room for them."""
    splice, has_room = pipeline.splice, output.suffix == ".npz"
    if splice is None:
        names = pipeline.source.names
        return names[:-1] if _has_label_file(request) and not has_room else names
    if not (splice.label and has_room):
        return splice.names
    return [*splice.names, "record.label" if "label" in splice.names else "label"]


def _run(
    request: PipelineRequest, pipeline: StageSetup, meter: Meter, output: FileOutput | None, trace: Trace | None
) -> StageReport:
    if output is None:
        return run_once(pipeline, meter, trace=trace)
    names = _saved_names(request, pipeline, output)
    with temporary_file() as spool:
        collector = Collector(output, names, joined=pipeline.source.batch_size > 0, spool=spool)
        report = run_once(pipeline, meter, collector.add, trace)
        if not report.deadlocked:
            collector.save()
    return report


def stage_pipeline(
    request: PipelineRequest,
    context: Context,
    *,
    gauge: Callable[[Meter], AbstractContextManager[object]] = nullcontext,
    plot: Callable[[StageReport], None] | None = None,
) -> StageReport:
    """`gauge` is open while the workers run. `plot` gets the report of a deadlock too."""
    site = request.site
    if isinstance(items := request.items, RecordItems):
        context.files.reads(items.files if items.labels is None else [*items.files, items.labels])
    output = context.files.file(request.output, ARRAYS)
    trace_file = context.files.file(request.trace, TRACE, evidence=True)
    graph_file = context.files.file(request.emit_graph, GRAPH, evidence=True)
    with _open_items(request, context) as source:
        place = resolve(site.device, site.target)
        pipeline = StageSetup(area=site.area, source=source, workers=request.workers, place=place, shared=site.shared)
        if request.model:
            pipeline = _with_model(pipeline, request.model, _has_label_file(request) and output is not None, context)
        if graph_file:
            from tfctl.graphs.formats.write_graph_def import save_graph

            save_graph(pipeline.graph_def(), graph_file)
        meter = Meter()
        with gauge(meter):
            if request.sweep:
                report = sweep(pipeline, request.sweep, meter)
            else:
                with tracing(trace_file) as trace:
                    report = _run(request, pipeline, meter, output, trace)
    if plot:
        plot(report)
    if report.deadlocked and not request.sweep:
        raise TfctlError(Exit.STUCK, *report.findings, report=report)
    return report
