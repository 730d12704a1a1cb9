"""Models with their calls inlined, made ready to be cut or run."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tfctl.graphs.formats.model import Model
from tfctl.graphs.passes.change import Change
from tfctl.graphs.passes.pruning.drop_idle_waits import drop_idle_waits
from tfctl.graphs.passes.pruning.drop_unused_results import drop_unused_results
from tfctl.runtime.graph import Ref


def loosen(model: Model, outputs: Sequence[Ref], fed: Collection[Ref]) -> list[Change]:
    """Have an inlined model's `outputs` need only what they really do. Any other model is left as it is."""
    if model.inlined_from is None:
        return []
    editor = model.edit()
    drop_idle_waits(
        editor, outputs=outputs, fed=fed, is_inlined=lambda name: model.is_inner(name) or model.is_glue(name)
    )
    changes = drop_unused_results(editor, outputs=outputs, fed=fed, is_call=model.is_glue)
    return [change for change in changes if not model.is_inner(change.node)]
