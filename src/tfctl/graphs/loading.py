"""Opening the graph that a task works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.flags import LOADING, option, switch
from tfctl.process.context import Context

if TYPE_CHECKING:
    from tfctl.graphs.formats.model import Model


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    clear_devices: bool = switch("--clear-devices", "Ignore the devices that the graph assigns to its nodes.", LOADING)
    op_libraries: Sequence[str] = option("--op-library", "FILE", "Load custom ops from a shared library.", LOADING, ())
    tags: str | None = option("--tags", "A,B", "Choose one of a SavedModel's graphs. Default: serve.", LOADING)


def _load(path: str, options: LoadOptions, context: Context) -> Model:
    from tfctl.graphs.analysis.checking.declared_sizes import check_counts
    from tfctl.graphs.formats.opening import open_model
    from tfctl.graphs.passes.clear_devices import clear_devices
    from tfctl.runtime import registry

    model = open_model(path, options.tags)
    model.matches_by_position = context.by_position
    if options.clear_devices:
        clear_devices(model.edit())
    for library in options.op_libraries:
        registry.load_op_library(library)
    check_counts(model.index, model.label)
    context.files.reads([*model.files, *options.op_libraries])
    context.findings += model.findings
    return model


def load_models(paths: Sequence[str], options: LoadOptions, context: Context) -> list[Model]:
    """Graphs that share one set of options."""
    if context.owns_process and not (context.trust or context.typed_urls):  # even an import evaluates constants
        from tfctl.runtime.offline import go_offline

        go_offline()
    return [_load(path, options, context) for path in paths]


def expect_checkpoint(checkpoint: str | None, context: Context) -> None:
    """Count its files among the inputs."""
    if checkpoint is not None:
        from tfctl.checkpoints.index import open_checkpoint

        context.files.reads(open_checkpoint(checkpoint).files)


def load_model(path: str, options: LoadOptions, context: Context, checkpoint: str | None = None) -> Model:
    (model,) = load_models([path], options, context)
    expect_checkpoint(checkpoint, context)
    return model
