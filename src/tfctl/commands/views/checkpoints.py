"""Tables for `checkpoint`."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tfctl.checkpoints.object_graph import RECORD_KEY, VALUE_SUFFIX, reading_order, short_key
from tfctl.checkpoints.slices import describe
from tfctl.commands.views.tensors import show_tensor
from tfctl.display.console import facts, say, table
from tfctl.notation import count, show_shape, show_size
from tfctl.runtime import dtypes

if TYPE_CHECKING:
    from tfctl.checkpoints.checkpoint import CheckpointReport
    from tfctl.checkpoints.index import Entry


def _slice_rows(entry: Entry, columns: int) -> list[list[str]]:
    return [[f"  slice {part.spec}", *[""] * (columns - 2), describe(part.box, entry.shape)] for part in entry.slices]


def _rows(entries: Sequence[Entry], columns: Sequence[str]) -> Iterator[list[str]]:
    for entry in entries:
        cells = {
            "name": entry.name,
            "key": short_key(entry.name),
            "variable": entry.variable or "",
            "dtype": entry.dtype,
            "shape": show_shape(entry.shape),
        }
        yield [cells[column] for column in columns]
        yield from _slice_rows(entry, len(columns))


def _stacked_lines(entries: Sequence[Entry]) -> Iterator[str]:
    """A heading, then each key below its variable, where its length does not widen the columns."""
    heading = "variable, and below it its key"
    name_width = max(len(heading), *(len(entry.variable or "") for entry in entries))
    dtype_width = max(len(entry.dtype) for entry in entries)
    yield f"{heading:{name_width}}  {'dtype':{dtype_width}}  shape"
    for entry in entries:
        yield f"{entry.variable or '(no name)':{name_width}}  {entry.dtype:{dtype_width}}  {show_shape(entry.shape)}"
        yield f"  {short_key(entry.name)}"
        yield from map("  ".join, _slice_rows(entry, 2))


def _show_variables(entries: Sequence[Entry]) -> None:
    """A line for each where the screen allows it, and otherwise two."""
    layouts = {"Tensors": ["variable", "key", "dtype", "shape"]}
    if len({entry.dtype for entry in entries}) == 1:
        layouts[f"Tensors, all {entries[0].dtype}"] = ["variable", "key", "shape"]
    for title, columns in layouts.items():
        rows = list(_rows(entries, columns))
        width = sum(2 + max(map(len, cells)) for cells in zip(columns, *rows, strict=True))
        if width <= shutil.get_terminal_size().columns:
            table(title, columns, rows)
            return
    heading, *lines = _stacked_lines(entries)
    table("Tensors", [heading], ([line] for line in lines))


def _show_drops(report: CheckpointReport) -> None:
    table("Dropped", [""], ([short_key(key)] for key in sorted(report.dropped, key=reading_order)), most=20)
    kept = ((short_key(each.name), each.owner) for each in report.kept)
    table("Kept, since an object that stays owns them too", ["key", "also known as"], kept, most=20)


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
    entries = sorted(report.tensors, key=lambda entry: reading_order(entry.name))
    variables = [entry for entry in entries if entry.name != RECORD_KEY]
    if not any(entry.variable for entry in variables):
        columns = ["name", "dtype", "shape"]
        table("Tensors", columns, _rows(entries, columns))
        _show_drops(report)
        return
    _show_variables(variables)
    _show_drops(report)
    say()
    say(f"Keys are shown without {VALUE_SUFFIX}.")
    say(f"The names come from one more tensor, {RECORD_KEY}.")
