"""From a request to a pipeline that is checked and ready to run."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfctl.execution.feeds.unused import refuse_unused_feeds
from tfctl.execution.feeds.values import Feeding, to_arrays
from tfctl.execution.permissions import permit
from tfctl.execution.plan import Plan, make_plan
from tfctl.execution.runner import model_config
from tfctl.findings import Exit, TfctlError, bad_file, error, usage
from tfctl.graphs.analysis.features import with_features
from tfctl.graphs.analysis.file_lists import file_lists
from tfctl.graphs.analysis.resources import Kind
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.companions import own_checkpoint
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.loading import load_model
from tfctl.graphs.names import Names
from tfctl.notation import Value, listing
from tfctl.pipelines.bad_data import all_empty
from tfctl.pipelines.batch import bind_feedable_iterators, default_step, with_pipeline_in_view
from tfctl.pipelines.driver import GraphPipeline
from tfctl.pipelines.files import data_files, point_at, require_files
from tfctl.pipelines.options import PipelineOptions
from tfctl.pipelines.preparing import Preparation, prepare
from tfctl.pipelines.tf_data.attaching import attach_meter
from tfctl.pipelines.tf_data.measuring import DatasetMeter, not_measured
from tfctl.pipelines.tf_data.serialized import with_iterator
from tfctl.pipelines.topology import Topology, bound_queues, lay_out
from tfctl.process.context import Context
from tfctl.runtime import dtypes, protos
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import CONTROL, Ref


def _resolve(model: Model, request: PipelineOptions) -> tuple[Model, list[Ref], list[str], dict[Ref, Value]]:
    """The model, with any call inlined that a name needs; the step; the initialisers; and the feeds."""
    names = Names(model, model.signature())
    step = [names.tensor_or_node(name, "step") for name in request.step]
    init = [names.node(name, "init node") for name in request.init]
    feeds = names.feeds(request.feeds)
    names.check()
    return names.model, list(dict.fromkeys(step)), init, feeds


def _use_files(model: Model, nodes: Sequence[str], files: Sequence[str], context: Context) -> None:
    for path in files:
        if "://" not in path and not os.path.exists(path):
            raise bad_file(
                "not-found", f"--files: {path} does not exist", "Leave a pattern unquoted." if "*" in path else "", path
            )
    context.files.reads(files)
    point_at(model.edit(), nodes, files)


def _refuse_unfed_names(model: Model, nodes: Sequence[str], fed: Collection[Ref]) -> None:
    index = model.index
    for found in file_lists(index, index.needed_by([Ref(node, CONTROL) for node in nodes], fed)):
        scope, ref = found.holder.scope, found.holder.ref
        if not scope.function and index.ops[ref.node] in traits.PLACEHOLDERS and ref not in fed:
            hint = "Say where the data is: --files PATH"
            raise usage(f"{ref} has no value, and names the data files", hint, str(ref), code="missing-feed")


def _meters(plan: Plan, layout: Topology, preparation: Preparation, context: Context) -> dict[str, DatasetMeter]:
    iterators = [link.buffer for link in layout.links if link.buffer.kind is Kind.ITERATOR]
    names = [buffer.title for buffer in iterators if buffer.title in plan.editor.graph.nodes]
    meters = {}
    for name in names:
        if meter := attach_meter(plan.editor, Ref(name, 0), preparation.of_iterators.get(name)):
            meters[name] = meter
            context.findings += meter.faults
        else:
            context.findings.append(not_measured(name, "the graph does not show which dataset it reads"))
    return meters


def _refuse_python(plan: Plan) -> None:
    for scope, name in plan.model.index.run_by(plan.needed | plan.setup_nodes, traits.PYTHON):
        message = f"{scope.label(name)} calls Python code that is not in the file, so it cannot run"
        hint = "Measure the program that builds it: tfctl pipeline -- python train.py"
        raise TfctlError(Exit.FAILED, error("python-op", message, hint, scope.label(name)))


def _refuse_endless_nothing(meters: Collection[DatasetMeter], files: Sequence[str]) -> None:
    is_endless = any(meter.datasets.length(meter.last) == math.inf for meter in meters)
    if is_endless and (finding := all_empty(files)):
        raise TfctlError(
            Exit.BAD_FILE, finding.with_hint("The dataset would open it again for ever, and give nothing.")
        )


def plan_pipeline(
    request: PipelineOptions, place: Place, cache_folder: str, context: Context
) -> tuple[Plan, GraphPipeline]:
    model = with_iterator(load_model(request.graph, request.loading, context, request.checkpoint))
    model, step, init, fed = _resolve(with_pipeline_in_view(model), request)
    context.findings += bind_feedable_iterators(model, init)
    if not step:
        step, notes = default_step(model)
        context.findings += notes
    layout = lay_out(model, step, init, fed, as_given=bool(request.step))
    has_variables = bool(model.index.with_op(traits.VARIABLES))
    has_checkpoint = request.checkpoint is not None or (has_variables and own_checkpoint(model) is not None)
    preparation = prepare(model, layout, init, fed, has_checkpoint=has_checkpoint)
    context.findings += preparation.findings
    saved = model.index.needed_by([ref for ref in step if ref.index != CONTROL], fed) if request.output else set()
    if untrained := [name for name in preparation.untrained if name in saved]:
        message = f"-o would save values that come from {listing(untrained, 3)}, and there is no checkpoint"
        raise usage(
            message, "Name one with --checkpoint, or ask for initial values with --init.", "-o", "uninitialized"
        )

    fetches = [*step, *(Ref(node, CONTROL) for node in layout.feeders)]
    running = [*(ref.node for ref in fetches), *preparation.nodes, *init]
    if request.files:
        _use_files(model, running, request.files, context)
    else:
        _refuse_unfed_names(model, running, fed)
    specs = Specs(model)
    feeds = {ref: specs[ref] for ref in fed}
    plan = make_plan(model, feeds, fetches, place, request.checkpoint, init, preparations=preparation.nodes)
    if not any(spec.dtype == "string" for spec in feeds.values()):  # a feed may stand in for the names
        require_files(model.index, running, model.label)
    typed = {ref: (with_features(feeds[ref], model.index, plan.needed), value) for ref, value in fed.items()}
    values = to_arrays(typed, feeding=Feeding(findings=context.findings))
    refuse_unused_feeds(plan)
    _refuse_python(plan)
    permit(plan, context, deny_ops=request.deny_ops, cache_folder=cache_folder)

    bound_queues(plan.editor, layout)
    layout = replace(layout, step=plan.fetches[: len(step)])
    pipeline = GraphPipeline(
        model=model, layout=layout, values=values, init=init, meters=_meters(plan, layout, preparation, context)
    )
    _refuse_endless_nothing(pipeline.meters.values(), data_files(model.index, running))
    # An initialiser may need the queue runners, so the driver runs those that the user named.
    return replace(plan, setup=replace(plan.setup, user_init=[])), pipeline


def session_config(plan: Plan, pipeline: GraphPipeline, place: Place) -> protos.ConfigProto:
    """A step that only takes from an iterator runs in the caller's thread, as in Python, and saves two hand-overs.

    That executor knows one device, and neither control flow nor references. The dataset keeps its own threads.
    """
    config, graph = model_config(place), plan.editor.graph
    has_references = any(dtypes.is_ref(code) for name in graph.nodes for code in graph.output_types(name) or ())
    is_plain = not (has_references or graph.with_op(traits.BLOCKING | traits.DATAFLOW_CONTROL | set(traits.CALLING)))
    is_on_one_cpu = place.parts.type == "CPU" and not place.parts.index and not graph.pins()
    if is_plain and is_on_one_cpu and not pipeline.model_nodes:
        config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    return config
