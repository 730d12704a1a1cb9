"""Writing each asset's path into the node that a SavedModel's loader would feed it to."""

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
