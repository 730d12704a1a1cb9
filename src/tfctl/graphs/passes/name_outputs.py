"""Giving outputs the names that a user chose."""

from __future__ import annotations

from collections.abc import Mapping

from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Type
from tfctl.runtime.graph import Ref


def name_outputs(editor: Editor, *, names: Mapping[str, Ref]) -> list[Change]:
    """Each name must be free."""
    changes = []
    for name, ref in names.items():
        editor.add("Identity", name, [ref], T=Type(dtypes.name(editor.index.type_of(ref))))
        changes.append(Change("named", name, f"stands for {ref}"))
    return changes
