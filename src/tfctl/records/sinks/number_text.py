"""Numbers as text, at the speed of Arrow, which prints the shortest digits that give a float back."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctl.files.npy import Array


def as_text(values: Array) -> Any:
    """An Arrow array with a string for each value of a flat array that is not empty. A bool is 0 or 1."""
    if values.dtype.kind == "c":
        return pa.array(list(map(repr, values.tolist())), pa.string())
    if values.dtype.kind != "f":
        return pc.cast(pa.array(values.view(np.uint8) if values.dtype == bool else values), pa.string())
    with np.errstate(invalid="ignore"):  # a signalling NaN
        text = pc.cast(pa.array(values.astype(np.float64)), pa.string())
    # A whole float keeps its point, so that a reader takes the column for floats.
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    return pc.binary_join_element_wise(text, pc.if_else(is_whole, ".0", ""), "")
