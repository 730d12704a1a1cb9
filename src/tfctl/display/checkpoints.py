"""Tables for `checkpoint`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfctl.checkpoints.slices import describe
from tfctl.display.console import facts, table
from tfctl.display.runs import show_tensor
from tfctl.notation import count, show_shape, show_size
from tfctl.runtime import dtypes

if TYPE_CHECKING:
    from tfctl.tasks.checkpoint import CheckpointReport


def _rows(report: CheckpointReport) -> Iterator[list[str]]:
    for entry in report.tensors:
        yield [entry.name, entry.dtype, show_shape(entry.shape)]
        for part in entry.slices:
            yield [f"  slice {part.spec}", "", describe(part.box, entry.shape)]


def show_checkpoint(report: CheckpointReport) -> None:
    if report.value:
        show_tensor(report.value)
        return
    numeric = [entry for entry in report.tensors if entry.dtype != "string"]
    elements = sum(math.prod(entry.shape) for entry in numeric)
    size = sum(math.prod(entry.shape) * dtypes.size(entry.dtype) for entry in numeric)
    facts(
        ("checkpoint", f"{report.prefix} ({report.format.upper()})"),
        ("holds", f"{count(len(report.tensors), 'tensor')}, {count(elements, 'element')}, {show_size(size)}"),
        ("verified", "every value was read, and is sound" if report.verified else None),
    )
    table("Tensors", ["name", "dtype", "shape"], _rows(report))
