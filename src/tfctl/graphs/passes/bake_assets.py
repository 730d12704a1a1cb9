"""Writing into a graph what a SavedModel's loader does for it: feeding assets' paths, and keeping tables alive."""

from __future__ import annotations

from collections.abc import Mapping

from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.runtime.capi import encode


def bake_assets(editor: Editor, *, paths: Mapping[str, str]) -> list[Change]:
    """The graph computes what it did before, so there is no change to report."""
    for name, path in paths.items():
        if name in editor.index.nodes:
            editor.set_inputs(name, [])
            editor.replace_with_constant(name, encode(path), "string")
    return []


def name_tables(editor: Editor) -> list[Change]:
    """An anonymous table dies with the run that made it, so its initialiser would fill another."""
    for name in editor.index.with_op({"AnonymousHashTable"}):
        editor.update(name, "HashTableV2", use_node_name_sharing=True)
    return []
