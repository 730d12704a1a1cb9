"""Giving a weight its final shape in the file. Runtimes such as OpenCV take a bias only straight from a constant."""

from __future__ import annotations

from collections.abc import Container

from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.graphs.passes.known_values import Known
from tfctl.notation import show_shape
from tfctl.runtime.graph import Ref

_RESHAPING = ("Reshape", "Squeeze", "ExpandDims")


def fold_reshapes(editor: Editor, *, ends: Container[str]) -> list[Change]:
    """Only where nothing else reads the constant, so that no weight is stored twice. The nodes in `ends` stay."""
    graph, changes, gone = editor.graph, [], set[str]()
    for name in [name for name in graph.order if graph.ops[name] in _RESHAPING]:
        sources = [ref.node for ref in graph.inputs[name]]
        are_constants = all(graph.ops.get(each) == "Const" and not graph.inputs[each] for each in sources)
        if not are_constants or graph.control_inputs(name) or sources[0] in ends:
            continue
        if len(graph.consumers[sources[0]]) > 1:
            continue
        inputs = [Known(graph.nodes[each], 0, (), is_set=False) for each in sources]
        if (value := Known(graph.nodes[name], 0, inputs, is_set=False).value) is not None:
            changes.append(
                Change("folded", name, f"{graph.ops[name]} of a constant became one ({show_shape(value.shape)})")
            )
            editor.replace_with_constant(name, value, editor.dtype(Ref(name, 0)))
            gone.update(sources)
    editor.remove([name for name in gone if not graph.consumers.get(name) and name not in ends])
    return changes
