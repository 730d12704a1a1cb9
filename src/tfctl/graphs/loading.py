"""Opening the graph that a task works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.files import formats
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.flags import LOADING, option, switch
from tfctl.process.context import Context

if TYPE_CHECKING:
    from tfctl.graphs.formats.model import Model


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    clear_devices: bool = switch("--clear-devices", "Ignore the devices that the graph assigns to its nodes.", LOADING)
    op_libraries: Sequence[str] = option("--op-library", "FILE", "Load custom ops from a shared library.", LOADING, ())
    tags: Sequence[str] = option("--tags", "A,B", "Choose one of a SavedModel's graphs. Default: serve.", LOADING, ())


def _open(path: str, options: LoadOptions, context: Context, takes_lite: bool) -> Model:
    if (format := formats.model_format(path)) is None:
        from tfctl.graphs.formats.opening import open_model

        return open_model(path, ",".join(options.tags) if options.tags else None)
    if options.tags:
        raise usage(f"--tags cannot be used with {path}, which is no SavedModel", "", "--tags")
    if format == formats.KERAS:
        from tfctl.graphs.formats.keras.exporting import open_keras_model

        return open_keras_model(path, context)
    if not takes_lite:
        raise needs_graph(path, "this command")
    from tfctl.graphs.formats.tflite_outline import open_outline

    return open_outline(path)


def needs_graph(path: str, what: str) -> TfctlError:
    message = f"{path} is a TensorFlow Lite model, and {what} needs a TensorFlow graph"
    hint = "inspect, run, eval and diff --run take it. For the rest, use the model that it was converted from."
    return bad_file("wrong-format", message, hint, path)


def _load(path: str, options: LoadOptions, context: Context, takes_lite: bool) -> Model:
    from tfctl.graphs.analysis.checking.declared_sizes import check_counts
    from tfctl.graphs.passes.clear_devices import clear_devices
    from tfctl.runtime import registry

    model = _open(path, options, context, takes_lite)
    model.matches_by_position = context.by_position
    if options.clear_devices:
        clear_devices(model.edit())
    for library in options.op_libraries:
        registry.load_op_library(library)
    check_counts(model.index, model.label)
    context.files.reads([*model.files, *options.op_libraries])
    context.findings += model.findings
    return model


def load_models(
    paths: Sequence[str], options: LoadOptions, context: Context, *, takes_lite: bool = False
) -> list[Model]:
    """Graphs that share one set of options."""
    if context.owns_process and not (context.trust or context.typed_urls):  # even an import evaluates constants
        from tfctl.runtime.offline import go_offline

        go_offline()
    return [_load(path, options, context, takes_lite) for path in paths]


def expect_checkpoint(checkpoint: str | None, context: Context) -> None:
    """Count its files among the inputs."""
    if checkpoint is not None:
        from tfctl.checkpoints.index import open_checkpoint

        context.files.reads(open_checkpoint(checkpoint).files)


def load_model(
    path: str, options: LoadOptions, context: Context, checkpoint: str | None = None, *, takes_lite: bool = False
) -> Model:
    (model,) = load_models([path], options, context, takes_lite=takes_lite)
    expect_checkpoint(checkpoint, context)
    return model
