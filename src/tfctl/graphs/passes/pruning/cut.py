"""Keeping only what some outputs need, with a placeholder at each cut point."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.change import Change
from tfctl.notation import Namer
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Dims, Type
from tfctl.runtime.graph import Ref, TensorSpec


def name_outputs(editor: Editor, *, names: Mapping[str, Ref]) -> list[Change]:
    """Each name must be free."""
    changes = []
    for name, ref in names.items():
        editor.add("Identity", name, [ref], T=Type(dtypes.name(editor.index.type_of(ref))))
        changes.append(Change("named", name, f"stands for {ref}"))
    return changes


def name_stand_ins(
    index: GraphIndex, points: Mapping[Ref, TensorSpec], outputs: Sequence[Ref]
) -> dict[Ref, TensorSpec]:
    """The placeholder for each cut point. It takes the node's name, unless the node's other outputs need that."""
    needed = index.needed_by(outputs, points)
    in_place = {ref for ref in points if ref.index == 0 and ref.node not in needed}
    namer, stand_ins = Namer(needed | {ref.node for ref in in_place}), {}
    for ref, spec in points.items():
        name = ref.node if ref in in_place else namer.claim(re.sub(r"\W+$", "", ref.node) + f"_{ref.index}")
        stand_ins[ref] = replace(spec, name=f"{name}:0")
    return stand_ins


def copy_for_cut(index: GraphIndex, points: Mapping[Ref, TensorSpec], outputs: Sequence[Ref]) -> Editor:
    """An editor of a copy that has no more than `cut` will look at, which spares the memory for the rest."""
    return Editor.on_copy(index, index.needed_by(outputs, points) | {r.node for r in points if r.node in index.nodes})


def cut(editor: Editor, *, stand_ins: Mapping[Ref, TensorSpec], outputs: Sequence[Ref]) -> list[Change]:
    index = editor.index
    moved = {ref: Ref.parse(spec.name) for ref, spec in stand_ins.items()}
    old_ops = {ref: index.ops.get(ref.node, "absent") for ref in stand_ins}
    editor.keep_only(index.needed_by(outputs, stand_ins) | {ref.node for ref, new in moved.items() if ref == new})
    changes = []
    for ref, spec in stand_ins.items():
        name = moved[ref].node
        if name not in index.nodes:
            editor.insert(protos.NodeDef(), name)
        if index.ops[name] not in traits.PLACEHOLDERS:
            editor.replace(name, "Placeholder", [], dtype=Type(spec.dtype), shape=Dims(spec.shape))
        if old_ops[ref] not in traits.PLACEHOLDERS:
            changes.append(Change("cut", name, f"a placeholder stands for {ref} ({old_ops[ref]})"))
    editor.replace_uses({ref: new for ref, new in moved.items() if ref != new})
    editor.remove_uncalled_functions()
    return changes
