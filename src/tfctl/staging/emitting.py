"""`--emit-graph`: a pipeline's graph as a file that needs nothing but its records."""

from __future__ import annotations

from dataclasses import replace

from tfctl.converting.embedding import embed_files
from tfctl.converting.extraction import make_result
from tfctl.converting.options import ConvertOptions, NamedTensor
from tfctl.execution.runner import import_plan
from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import split_suffix
from tfctl.findings import usage
from tfctl.graphs.formats.write_graph_def import save_graph
from tfctl.graphs.ir.editor import Editor
from tfctl.pipelines.batch import STEP_COLLECTION
from tfctl.process.context import Context
from tfctl.runtime import protos
from tfctl.runtime.builder import after
from tfctl.runtime.capi import Code
from tfctl.runtime.graph import Graph
from tfctl.staging.graph import START, PipelineGraph
from tfctl.staging.setup import StageSetup


def _queue_runners(graph: PipelineGraph) -> list[protos.QueueRunnerDef]:
    runners = []
    for number, area in enumerate(graph.areas):
        if area.ready is None:
            raise usage("a .meta file cannot tell when duplicate keys have ended", "Save a .pb file.", "--emit-graph")
        cancels = [tokens.close(cancels=True) for tokens in (area.ready, area.slots) if tokens]
        runner = protos.QueueRunnerDef(
            queue_name=area.ready.queue,
            enqueue_op_name=[area.put] * (1 if number else graph.producers),
            close_op_name=area.ready.close(cancels=False),
            cancel_op_name=graph.builder.add("NoOp", "area/cancel", list(map(after, cancels))),
            queue_closed_exception_types=[Code.OUT_OF_RANGE, Code.CANCELLED],  # type: ignore[list-item]
        )
        runners.append(runner)
    return runners


def _with_model(setup: StageSetup, graph: PipelineGraph, context: Context) -> tuple[protos.GraphDef, list[str]]:
    """The graph, and the model's outputs in it. The model is frozen, and `files/start` fills its tables."""
    if not (setup.splice and graph.host):
        return Graph(graph.builder.graph_def).to_graph_def(), []
    plan, options = setup.splice.plan, setup.splice.options
    request = ConvertOptions(
        graph=plan.model.label,
        output="",
        freeze=True,
        inputs=[NamedTensor(str(ref), None) for ref in plan.feeds],
        outputs=[NamedTensor(str(ref), None) for ref, _ in setup.splice.fetches],
        checkpoint=options.checkpoint,
        signature=options.signature,
        init=options.init,
    )
    frozen = make_result(plan.model, request, context)
    editor, fetches = Editor(frozen.index), [end.ref for end in frozen.outputs]
    embed_files(editor, sources=[plan.model], outputs=fetches, is_frozen=True, has_assets=False, trust=context.trust)
    feeds = {ref: end.ref for ref, end in zip(plan.feeds, frozen.inputs, strict=False)}
    plan = replace(plan, editor=editor, feeds=feeds, fetches=fetches)
    imported, outputs = import_plan(plan, graph.builder.device, graph.host)
    graph_def = imported.to_graph_def()
    if frozen.init_op:
        next(node for node in graph_def.node if node.name == START).input.append(
            f"^{graph.host.scope}/{frozen.init_op}"
        )
    return graph_def, outputs


def emit(setup: StageSetup, output: FileOutput, context: Context) -> None:
    graph = PipelineGraph(setup, to_save=True)
    runners = _queue_runners(graph) if split_suffix(output.path)[0] == ".meta" else []
    graph_def, outputs = _with_model(setup, graph, context)
    if not runners:
        save_graph(graph_def, output)
        return
    meta = protos.MetaGraphDef(graph_def=graph_def)
    meta.collection_def["queue_runners"].bytes_list.value.extend(each.SerializeToString() for each in runners)
    meta.collection_def["table_initializer"].node_list.value.append(START)
    take = graph.areas[-1].take
    meta.collection_def[STEP_COLLECTION].node_list.value.extend(outputs or take.tensors)
    save_graph(meta, output)
