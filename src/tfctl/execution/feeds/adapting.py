"""The nodes that turn a field of records into a model's input: its channels, dtype, range and shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.execution.feeds.fitting import CHANNELS_LAST, Fit, fit_shape
from tfctl.execution.feeds.normalization import Normalization
from tfctl.findings import usage
from tfctl.graphs.analysis.features import ExampleSpec
from tfctl.graphs.analysis.shapes import describe
from tfctl.notation import show_shape
from tfctl.records.sources.graph_decoding import add_exact_cast
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.graph import TensorSpec


@dataclass(frozen=True)
class Adapting:
    normalization: Normalization | None = None
    channels_last: bool = False
    cast: bool = False


def _fit(record: Sequence[int], target: TensorSpec, batch: int) -> tuple[Fit, bool]:
    """For a record, and whether the input has a batch axis. `batch` is 0 for a generated item, which is no batch."""
    wanted = target.likely_shape if isinstance(target, ExampleSpec) else target.shape
    if wanted == () and batch > 1 and target.dtype == "string":
        message = f"the input {describe(target)} takes one record, not a batch of {batch:,}"
        raise usage(message, "Use --batch-size 1.", target.name, "shape-mismatch")
    if wanted is None:
        return Fit(tuple(record)), batch > 0
    # The first axis is the batch, unless the input has none and the records come one at a time.
    if batch and wanted and (fit := fit_shape(record, wanted[1:])):
        return fit, True
    if batch <= 1 and (fit := fit_shape(record, wanted)):
        return fit, False
    message = f"records of {math.prod(record):,} values ({show_shape(record)}) do not fit the input {describe(target)}"
    hint = [
        "tfctl reshapes only from or to a flat shape, or by axes of 1.",
        "--field NAME:DTYPE:SHAPE gives the records a shape, and an input with no batch axis needs --batch-size 1.",
    ]
    raise usage(message, hint, target.name, "shape-mismatch")


def _add_transpose(builder: Builder, tensor: str, dtype: str, shape: Sequence[int], order: Sequence[int]) -> str:
    planes = builder.reshape(tensor, [-1, *shape], dtype=dtype, name="input/planes")
    axes = builder.constant([0, *(axis + 1 for axis in order)], "int32", name="input/order")
    return builder.add("Transpose", "input/pixels", [planes, axes], T=Type(dtype))


def _add_normalize(builder: Builder, tensor: str, normalization: Normalization, dtype: str, run: int) -> str:
    """The result keeps the values' order, not their shape."""
    mean: object = normalization.mean[0]
    std: object = normalization.std[0]
    if normalization.channels > 1:
        tensor = builder.reshape(tensor, [-1, normalization.channels, run], dtype=dtype, name="input/channels")
        mean, std = [[value] for value in normalization.mean], [[value] for value in normalization.std]
    tensor = builder.add("Sub", "input/sub", [tensor, builder.constant(mean, dtype, name="input/mean")], T=Type(dtype))
    return builder.add(
        "RealDiv", "input/realdiv", [tensor, builder.constant(std, dtype, name="input/std")], T=Type(dtype)
    )


def _check_kinds(part: TensorSpec, target: TensorSpec) -> None:
    if (part.dtype == "string") != (target.dtype == "string") or target.dtype not in dtypes.PLAIN:
        message = f"{part.dtype} records cannot feed {describe(target)}"
        hint = "Feed a numeric tensor further on."
        if part.dtype == "string":
            hint = "Feed it a numeric field, as record.NAME. --field NAME:DTYPE:SHAPE decodes a feature of raw bytes."
        raise usage(message, hint, target.name, "dtype-mismatch")


def adapt(builder: Builder, part: TensorSpec, target: TensorSpec, batch: int, how: Adapting) -> tuple[str, bool]:
    """The tensor for `target`, and whether it has a batch axis."""
    _check_kinds(part, target)
    tensor, shape = part.name, [size or 1 for size in part.shape or ()]
    is_turned = how.channels_last and len(shape) == 3
    if is_turned:
        tensor, shape = _add_transpose(builder, tensor, part.dtype, shape, CHANNELS_LAST), [*shape[1:], shape[0]]
    fit, has_batch = _fit(shape, target, batch)
    if fit.order and is_turned:
        message = f"--channels-last makes the records {show_shape(shape)}, which does not fit {describe(target)}"
        raise usage(message, "Leave out --channels-last.", "--channels-last", "shape-mismatch")
    if fit.order:
        tensor, shape = _add_transpose(builder, tensor, part.dtype, shape, fit.order), list(fit.shape)
    if how.cast:
        tensor = builder.cast(tensor, target.dtype, source=part.dtype, name="input/cast")
    else:
        tensor = add_exact_cast(builder, tensor, part.dtype, target.dtype)
    if how.normalization and dtypes.is_float(target.dtype):
        run = how.normalization.run_length([shape, fit.shape], target.name)
        tensor = _add_normalize(builder, tensor, how.normalization, target.dtype, run)
    return builder.reshape(
        tensor, [-1, *fit.shape] if has_batch else fit.shape, dtype=target.dtype, name="input/shaped"
    ), has_batch
