"""Opening the graph that a task works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.findings import no_effect
from tfctl.tasks.context import Context

if TYPE_CHECKING:
    from tfctl.graphs.formats.model import Model


@dataclass(frozen=True)
class LoadOptions:
    tags: str | None = None
    clear_devices: bool = False
    op_libraries: Sequence[str] = ()


def _load(path: str, options: LoadOptions, context: Context) -> Model:
    from tfctl.graphs.analysis.checking.declared_sizes import check_counts
    from tfctl.graphs.formats.opening import open_model
    from tfctl.graphs.passes.clear_devices import clear_devices
    from tfctl.runtime import registry

    model = open_model(path, options.tags)
    if options.clear_devices:
        clear_devices(model.edit())
    for library in options.op_libraries:
        registry.load_op_library(library)
    check_counts(model.index, model.path)
    context.files.reads([*model.files, *options.op_libraries])
    context.findings += model.findings
    return model


def load_models(paths: Sequence[str], options: LoadOptions, context: Context) -> list[Model]:
    """Graphs that share one set of options."""
    if context.owns_process and not (context.trust or context.typed_urls):  # even an import evaluates constants
        from tfctl.runtime.offline import go_offline

        go_offline()
    models = [_load(path, options, context) for path in paths]
    if options.tags is not None and not any(model.format == "saved_model" for model in models):
        context.findings.append(no_effect("--tags", "on a graph that is not a SavedModel"))
    return models


def expect_checkpoint(model: Model, checkpoint: str | None, flag: str, context: Context) -> None:
    """Count its files among the inputs, and say so if the model has no use for them."""
    if checkpoint is not None:
        from tfctl.checkpoints.index import open_checkpoint
        from tfctl.graphs.ir import traits

        context.files.reads(open_checkpoint(checkpoint).files)
        if not any(scope.with_op(traits.VARIABLES | traits.MUTABLE_TABLES) for scope in model.index.scopes):
            context.findings.append(no_effect(flag, "on a graph that has no variables"))


def load_model(path: str, options: LoadOptions, context: Context, checkpoint: str | None = None) -> Model:
    (model,) = load_models([path], options, context)
    expect_checkpoint(model, checkpoint, "--checkpoint", context)
    return model
