"""Dropping device pins."""

from __future__ import annotations

from collections.abc import Callable

from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change


def clear_devices(editor: Editor, *, only: Callable[[str], bool] = lambda device: True) -> list[Change]:
    changes = []
    for scope in editor.graph.scopes:
        chosen = {device for device in scope.pins() if only(device)}
        for node in scope.node_list:
            if node.device in chosen:
                changes.append(Change("device-pin", scope.label(node.name), f"dropped the pin to {node.device}"))
                node.ClearField("device")
    return changes
