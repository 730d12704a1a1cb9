"""Giving an iterator in a graph a meter, and the node that it reads."""

from __future__ import annotations

from tfctl.graphs.analysis.datasets import Datasets
from tfctl.graphs.ir.editor import Editor
from tfctl.pipelines.tf_data.measuring import DatasetMeter
from tfctl.runtime import registry
from tfctl.runtime.graph import Ref


def attach_meter(editor: Editor, iterator: Ref, initializer: str | None) -> DatasetMeter | None:
    """`iterator` is the handle that a get takes, and `initializer` its MakeIterator, or None for a one-shot iterator.

    None if the graph does not show which dataset it reads.
    """
    graph = editor.graph
    makers = [initializer] if initializer else Datasets(graph, [iterator.node]).makers(iterator)
    datasets = Datasets(graph, graph.ancestors(makers))
    last = [stage for maker in makers for stage in datasets.taken_by(maker)]
    if len(last) != 1 or graph.ops[makers[0]] not in ("MakeIterator", "OneShotIterator"):
        return None
    maker, meter = makers[0], DatasetMeter(datasets, last[0], iterator.node)
    if not registry.op_def("IteratorGetModelProto"):
        meter.why_not = f"TensorFlow {registry.version()} does not give out tf.data's figures"
    elif "gpu" in graph.nodes[maker].device.lower():
        meter.why_not = "tf.data keeps no figures for an iterator on a GPU"
    if meter.why_not:
        return meter
    # Old releases wrote a ModelDataset, which keeps the figures to itself. The iterator now does its tuning.
    for stage in meter.tallies.stages:
        if stage.op == "ModelDataset":
            editor.of(stage.scope).update(stage.ref.node, "OptionsDataset", serialized_options=b"")
            for key in ("algorithm", "cpu_budget", "ram_budget"):
                stage.node.attr.pop(key, None)
    handle = graph.data_inputs(maker)[1] if graph.ops[maker] == "MakeIterator" else Ref(maker, 0)
    device = graph.nodes[handle.node].device
    meter.fetch = Ref(editor.add("IteratorGetModelProto", "tfctl/dataset_figures", [handle], device), 0)
    return meter
