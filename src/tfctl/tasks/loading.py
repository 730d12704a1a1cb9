"""Opening the graph that a task works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.tasks.context import Context

if TYPE_CHECKING:
    from tfctl.graphs.formats.model import Model


@dataclass(frozen=True)
class LoadOptions:
    tags: str | None = None
    clear_devices: bool = False
    op_libraries: Sequence[str] = ()


def load_model(path: str, options: LoadOptions, context: Context, checkpoint: str | None = None) -> Model:
    from tfctl.graphs.analysis.declared_sizes import check_counts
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
    if checkpoint is not None:
        from tfctl.checkpoints.index import open_checkpoint

        context.files.reads(open_checkpoint(checkpoint).files)
    context.findings += model.findings
    return model
