"""Keeping an inlined call with several results from holding on to those that are not wanted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Types
from tfctl.runtime.graph import CONTROL, Ref


def drop_unused_results(
    editor: Editor, *, outputs: Sequence[Ref], is_call: Callable[[str], bool], fed: Collection[Ref] = ()
) -> list[Change]:
    """A result keeps its number, so an empty constant stands for each unused one before it."""
    graph, changes = editor.graph, []
    wanted, stops = {ref for ref in outputs if ref not in fed}, graph.stops_at(fed)
    if graph.with_op(traits.BACK_EDGES):  # a TF1 loop uses results in a later round, which one pass would not see
        return []
    running = {ref.node for ref in wanted}
    for name in reversed(graph.order):
        if name not in running:
            continue
        results = graph.data_inputs(name)
        unused = [number for number in range(len(results)) if Ref(name, number) not in wanted]
        if graph.ops[name] == "IdentityN" and unused and Ref(name, CONTROL) not in wanted and is_call(name):
            _drop(editor, name, set(unused))
            changes += [Change("cut", name, f"its result {number} is left out") for number in unused]
        inputs = [ref for ref in graph.inputs[name] if ref not in stops]
        wanted.update(inputs)
        running.update(ref.node for ref in inputs)
    return changes


def _drop(editor: Editor, name: str, unused: set[int]) -> None:
    graph = editor.graph
    results = graph.data_inputs(name)
    types = [dtypes.name(graph.type_of(ref)) for ref in graph.outputs(name)]
    while len(results) - 1 in unused:
        del results[-1], types[-1]
    for number in sorted(unused):
        if number < len(results):
            results[number], types[number] = Ref(editor.add_constant(f"{name}/left_out", [], "float32"), 0), "float32"
    editor.replace(name, "IdentityN", results + graph.control_inputs(name), T=Types(types))
