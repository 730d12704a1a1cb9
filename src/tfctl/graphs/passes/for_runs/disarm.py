"""Keeping a graph from writing files, while it still computes the same."""

from __future__ import annotations

from tfctl.graphs.analysis.side_effects import SideEffect, side_effects
from tfctl.graphs.ir import io_ops
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import Scope
from tfctl.runtime.builder import Type
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import CONTROL, Ref

_PASS_ON_DATASET = io_ops.KEEPING_DATASETS | {"SaveDatasetV2"}


def can_disarm(effect: SideEffect) -> bool:
    """Whether the graph has the same values without a write."""
    scope, name = effect.site
    if io_ops.is_unsorted(effect.op):
        return False
    return effect.op in _PASS_ON_DATASET or effect.op in io_ops.DEBUG_TAPS or not scope.outputs(name)


def _set_path(editor: Editor, name: str, path: Ref) -> None:
    inputs = list(editor.index.inputs[name])
    inputs[1] = path
    editor.set_inputs(name, inputs)


def _constant(editor: Editor, name: str, value: bytes) -> Ref:
    """For a dataset's node. It waits for that node's input, so that it is in the same TF1 loop or branch."""
    source = editor.index.inputs[name][0].node
    after = [Ref(source, CONTROL)] if source in editor.index.nodes else []
    return Ref(editor.add_constant(f"tfctl/{name}/path", value, "string", after), 0)


def _disarm(editor: Editor, name: str) -> None:
    index = editor.index
    op, inputs = index.ops[name], index.inputs[name]
    if op in _PASS_ON_DATASET:
        editor.replace(name, "Identity", [*inputs[:1], *index.control_inputs(name)], T=Type("variant"))
    elif op in io_ops.DEBUG_TAPS:
        editor.update(name, debug_urls=[])
    else:  # what it waited for still runs, since that may change a variable
        producers = dict.fromkeys(ref.node for ref in inputs if ref.node in index.nodes)
        editor.replace(name, "NoOp", [Ref(producer, CONTROL) for producer in producers])


def _keeping_datasets(editor: Editor) -> list[tuple[Scope, str]]:
    found = editor.graph.may_run(editor.graph.nodes, io_ops.KEEPING_DATASETS)
    return [(scope, name) for scope, name in found if len(scope.data_inputs(name)) > 1]


def disarm(editor: Editor, *, keeps_caches: bool = False) -> None:
    """A cache moves to memory, so that it still repeats its first pass. What cannot be disarmed stays."""
    graph = editor.graph
    spared = io_ops.KEEPING_DATASETS if keeps_caches else io_ops.CACHES
    writes = [each for each in side_effects(graph, graph.nodes, assets={}) if each.writes and can_disarm(each)]
    for scope, name in dict.fromkeys(effect.site for effect in writes if effect.op not in spared):
        _disarm(editor.of(scope), name)
    if keeps_caches:
        return
    for scope, name in _keeping_datasets(editor):
        if scope.ops[name] in io_ops.CACHES:
            _set_path(editor.of(scope), name, _constant(editor.of(scope), name, b""))


def redirect_caches(editor: Editor, *, folder: str) -> None:
    """Have caches and snapshots keep their files in `folder`. The graph does it, since a path may be computed."""
    string = Type("string")
    for scope, name in _keeping_datasets(editor):
        here, old = editor.of(scope), scope.data_inputs(name)[1]
        start, empty = _constant(here, name, encode(folder + "/")), _constant(here, name, b"")
        number = here.add("StringToHashBucketFast", f"tfctl/{name}/number", [old], num_buckets=2**62)
        text = here.add("AsString", f"tfctl/{name}/text", [Ref(number, 0)], T=Type("int64"))
        new = here.add("Add", f"tfctl/{name}/new", [start, Ref(text, 0)], T=string)
        in_memory = here.add("Equal", f"tfctl/{name}/in_memory", [old, empty], T=string)
        chosen = here.add("Select", f"tfctl/{name}/chosen", [Ref(in_memory, 0), empty, Ref(new, 0)], T=string)
        _set_path(here, name, Ref(chosen, 0))
