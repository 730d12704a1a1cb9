"""The graph of `--map @GRAPH`: frozen, so that it can become a function of another graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfctl.converting.extraction import make_result
from tfctl.converting.options import ConvertOptions
from tfctl.execution.options import ModelOptions
from tfctl.execution.permissions import permit
from tfctl.execution.resolving import resolve
from tfctl.findings import usage
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.loading import LoadOptions, load_model
from tfctl.notation import Assignment, Value, count
from tfctl.process.context import Context
from tfctl.records.steps.step import GRAPH, Step, StepGraph
from tfctl.runtime.devices import LOCAL_CPU


def _load(step: Step, context: Context, deny_ops: Sequence[str]) -> StepGraph:
    path = step.text.removeprefix(GRAPH)
    result = make_result(
        load_model(path, LoadOptions(), context), ConvertOptions(graph=path, output="", freeze=True), context
    )
    if len(result.inputs) != 1 or len(result.outputs) != 1:
        ends = f"{count(len(result.inputs), 'input')} and {count(len(result.outputs), 'output')}"
        hint = "Cut out one of each first, with tfctl convert --inputs and --outputs."
        raise usage(f"--map {step.text}: a step has one input and one output, and this has {ends}", hint, "--map")
    feed = Assignment(str(result.inputs[0].ref), Value("record"))
    request = ModelOptions(feeds=[feed], fetches=[str(result.outputs[0].ref)])
    resolved = resolve(Model(path, "graphdef", result.index.graph_def), request)
    plan = resolved.plan(LOCAL_CPU)
    if plan.setup.steps:
        raise usage(f"--map {step.text}: a step cannot have tables to set up", "Make it a part of the model.", "--map")
    permit(plan, context, deny_ops=deny_ops)
    ((ref, (spec, _)),), graph = resolved.feeds.items(), plan.editor.graph
    kept = Editor.on_copy(graph, graph.needed_by(plan.fetches, plan.feeds.values()) | {plan.feeds[ref].node})
    return StepGraph(kept.graph, replace(spec, name=str(plan.feeds[ref])), plan.fetches[0])


def with_graphs(steps: Sequence[Step], context: Context, deny_ops: Sequence[str] = ()) -> list[Step]:
    return [replace(step, graph=_load(step, context, deny_ops)) if step.kind == GRAPH else step for step in steps]
