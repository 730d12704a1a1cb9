"""Making a serialized tf.data dataset into a graph that can run."""

from __future__ import annotations

from dataclasses import replace

from tfctl.findings import bad_file
from tfctl.graphs.analysis.datasets import Datasets, serialized_dataset
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.runtime import dtypes, protos
from tfctl.runtime.graph import Ref


def _element(model: Model, result: str) -> tuple[protos.AttrValue, protos.AttrValue]:
    """The types and shapes of the dataset's elements."""
    for stage in Datasets(model.index, model.index.nodes).taken_by(result):
        node = stage.node
        types = attribute(node, "output_types" if "output_types" in node.attr else "Toutput_types")
        shapes = attribute(node, "output_shapes")
        if types.list.type and len(types.list.type) == len(shapes.list.shape):
            return types, shapes
        if stage.op in traits.RECORD_DATASETS | traits.MATCHING_DATASETS:  # these always give one string
            types, shapes = protos.AttrValue(), protos.AttrValue()
            types.list.type.append(dtypes.code("string"))
            shapes.list.shape.add()
            return types, shapes
    hint = "Serialize it again, with .prefetch(1) as its last stage."
    raise bad_file("wrong-format", f"{model.label} does not say what its dataset's elements are", hint, model.label)


def with_iterator(model: Model) -> Model:
    """A copy with an iterator over the dataset, its initialiser and its get; any other model as it is."""
    result = serialized_dataset(model.index)
    if result is None:
        return model
    types, shapes = _element(model, result)
    editor = Editor.on_copy(model.index)
    dataset = editor.index.data_inputs(result)[0]
    editor.remove([result])
    iterator = editor.add("IteratorV2", "Iterator", shared_name="", container="")
    editor.add("MakeIterator", "MakeIterator", [dataset, Ref(iterator, 0)])
    get = editor.add("IteratorGetNext", "IteratorGetNext", [Ref(iterator, 0)])
    for name in (iterator, get):
        editor.index.nodes[name].attr["output_types"].CopyFrom(types)
        editor.index.nodes[name].attr["output_shapes"].CopyFrom(shapes)
    return replace(model, graph_def=editor.graph_def, data=None)
