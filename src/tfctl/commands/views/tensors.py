"""A tensor's first values and its range, as `run`, `stage` and `checkpoint` show them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tfctl.display.console import say, say_rows, show_number
from tfctl.notation import show_shape

if TYPE_CHECKING:
    from tfctl.runtime.tensor_report import TensorReport


def _shortened(value: object) -> object:
    return value[:200] + "..." if isinstance(value, str) and len(value) > 200 else value


def show_tensor(tensor: TensorReport, key: str | None = None) -> None:
    name = f"{tensor.name} ({key})" if key else tensor.name
    say(f"{name}  {tensor.dtype}  {show_shape(tensor.shape)}")
    width = tensor.shape[-1] if tensor.shape else 1
    rows = [tensor.values[start : start + width] for start in range(0, len(tensor.values), width or 1)][:6]
    say_rows([list(map(_shortened, row)) for row in rows], width, most=12 if len(rows) == 1 else 6)
    if rows and math.prod(tensor.shape[:-1]) > len(rows):
        say("  ...")
    if tensor.min is not None and math.prod(tensor.shape) > 1:
        say(f"  min {show_number(tensor.min)}  max {show_number(tensor.max)}  sum {show_number(tensor.sum)}")
