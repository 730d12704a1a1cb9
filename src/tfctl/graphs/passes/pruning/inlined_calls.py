"""Taking out what inlining leaves of calls: control edges, results that are not wanted, and Identity nodes.

TF2 makes a call wait for each of its reads and inner calls. Once the call is inlined, those edges would hold on
to the nodes before a cut, and clutter a frozen graph.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence

from tfctl.graphs.analysis.dataflow import ops_with_effect
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.walk import walk
from tfctl.graphs.passes.change import Change
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Type, Types
from tfctl.runtime.graph import CONTROL, Ref


def bypass_identities(editor: Editor, *, removable: Container[str], calls: Container[str]) -> list[Change]:
    """A node in `calls` stays, and becomes a plain Identity if it has one result. Nothing is worth reporting."""
    graph, gone = editor.graph, []
    for name in graph.order:
        if graph.ops[name] not in ("Identity", "IdentityN"):
            continue
        inputs = graph.data_inputs(name)
        keeps_order = graph.control_inputs(name) or graph.readers_of(Ref(name, CONTROL))
        reads_reference = any(dtypes.is_ref(graph.type_of(ref)) for ref in inputs)
        follows_switch = any(graph.ops.get(ref.node) in traits.SWITCHES for ref in inputs)
        if name in removable and not (keeps_order or reads_reference or follows_switch):
            editor.replace_uses(dict(zip(graph.outputs(name), inputs, strict=False)))
            gone.append(name)
        elif name in calls and len(inputs) == 1:
            dtype = dtypes.name(graph.type_of(Ref(name, 0)))
            editor.replace(name, "Identity", graph.inputs[name], T=Type(dtype))
    editor.remove(gone)
    return []


def drop_unused_results(
    editor: Editor, *, outputs: Sequence[Ref], is_call: Callable[[str], bool], fed: Collection[Ref] = ()
) -> list[Change]:
    """A result keeps its number, so an empty constant stands for each unused one before it.

    Afterwards only what `outputs` need is sound, so cut the graph before importing it.
    """
    graph, changes = editor.graph, []
    stops = graph.stops_at(fed)
    # A constant would lie outside the frame of a TF1 loop, so a call inside one stays whole.
    looping = graph.dependents(graph.with_op(traits.BACK_EDGES)) & graph.ancestors(graph.with_op(traits.BACK_EDGES))
    calls = [name for name in graph.with_op({"IdentityN"}) if is_call(name) and name not in looping]
    results = {name: graph.data_inputs(name) for name in calls}

    def sources(ref: Ref) -> list[Ref]:
        inputs = graph.inputs.get(ref.node, [])
        if ref.node in results and ref.index != CONTROL:
            inputs = results[ref.node][ref.index : ref.index + 1] + graph.control_inputs(ref.node)
        return [each for each in inputs if each not in stops]

    wanted = set(walk((ref for ref in outputs if ref not in fed), sources))
    for name in calls:
        unused = [number for number in range(len(results[name])) if Ref(name, number) not in wanted]
        if 0 < len(unused) < len(results[name]) and Ref(name, CONTROL) not in wanted:
            _drop(editor, name, set(unused))
            changes += [Change("cut", name, f"its result {number} is left out") for number in unused]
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


def drop_idle_waits(
    editor: Editor, *, outputs: Sequence[Ref], is_inlined: Callable[[str], bool], fed: Collection[Ref] = ()
) -> list[Change]:
    """Changes only the nodes that `is_inlined` picks. The graph computes the same, so there is nothing to report."""
    graph = editor.graph
    needed = graph.needed_by(outputs, fed)
    ordered = ops_with_effect(graph, needed)
    if ordered - traits.CHECKS:  # something is changed, so it matters when things are read too
        ordered |= traits.READS_STATE
    sources = [name for name in needed if ordered & graph.ops_needed_by([name])]
    worth_waiting_for = graph.dependents([*sources, *graph.with_op(traits.DATAFLOW_CONTROL)])
    for name in needed:
        kept = [ref for ref in graph.inputs[name] if ref.index != CONTROL or ref.node in worth_waiting_for]
        if len(kept) < len(graph.inputs[name]) and is_inlined(name):
            editor.set_inputs(name, kept)
    return []


def prune_inlined_calls(model: Model, outputs: Sequence[Ref], fed: Collection[Ref]) -> list[Change]:
    """Have an inlined model's `outputs` need only what they really do. Any other model is left as it is."""
    if model.inlined_from is None:
        return []
    editor = model.edit()
    drop_idle_waits(
        editor, outputs=outputs, fed=fed, is_inlined=lambda name: model.is_inner(name) or model.is_glue(name)
    )
    changes = drop_unused_results(editor, outputs=outputs, fed=fed, is_call=model.is_glue)
    return [change for change in changes if not model.is_inner(change.node)]
