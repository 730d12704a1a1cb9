"""`--set NAME=VALUE`, as `convert` and `import` both take it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tfctl.findings import usage
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.graphs.names import Names, Side
from tfctl.graphs.passes.set_values import Setting
from tfctl.notation import Assignment, Value
from tfctl.process.context import Context
from tfctl.runtime.graph import Ref


def find_settings(names: Names, settings: Sequence[Assignment]) -> dict[Ref, Value]:
    """Each tensor's VALUE. `names.check` reports the wrong names."""
    typed: dict[Ref, Value] = {}
    for name, value in settings:
        ref = names.tensor(name, "input", Side.INPUT)
        if ref in typed:
            raise usage(f"--set: '{ref}' is set twice", "Give it one value.", "--set")
        typed[ref] = value
    return typed


def parse_settings(model: Model, typed: Mapping[Ref, Value], context: Context) -> dict[Ref, Setting]:
    if not typed:
        return {}
    from tfctl.execution.feeds.values import Feeding, to_arrays

    specs = Specs(model)
    feeds = {ref: (specs[ref], value) for ref, value in typed.items()}
    values = to_arrays(feeds, feeding=Feeding(findings=context.findings))
    return {ref: Setting(value=value, dtype=specs[ref].dtype) for ref, value in values.items()}


def refuse_unused_settings(model: Model, settings: Iterable[Ref], kept: Sequence[Ref] = ()) -> None:
    """With `kept`, only what those need is saved."""
    index = model.index
    needed = index.needed_by(ref for ref in kept if index.has(ref)) if kept else index.nodes
    for ref in settings:
        if ref not in kept and not any(edge.node in needed for edge in index.readers_of(ref)):
            raise usage(f"nothing in the result uses {ref}", "Leave that out of --set.", "--set", "unused-key")
