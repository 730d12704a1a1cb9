"""The values of `--feed`, with `--normalize` and `--map` applied."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tfctl.execution.feeds.values import Feeding, to_arrays
from tfctl.files.npy import Array
from tfctl.findings import Hint, usage
from tfctl.notation import Value
from tfctl.process.context import Context
from tfctl.running.options import RunOptions
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref, TensorSpec


def fed_values(
    feeds: Mapping[Ref, tuple[TensorSpec, Value]],
    request: RunOptions,
    context: Context,
    rebatching: Callable[[Mapping[Ref, TensorSpec]], Hint],
) -> dict[Ref, Array]:
    if request.normalization and not any(value.file and dtypes.is_float(spec.dtype) for spec, value in feeds.values()):
        message = "--normalize applies to float inputs that are fed from a picture or an .npy file, and there is none"
        raise usage(message, "", "--normalize")
    steps = request.steps
    if steps:
        from tfctl.converting.as_step import with_graphs

        steps = with_graphs(steps, context, request.deny_ops)
    feeding = Feeding(
        normalization=request.normalization, findings=context.findings, steps=steps, seed=request.seed or 0
    )
    values = to_arrays(feeds, rebatching, feeding)
    if steps and not any(finding.code == "picture-fitted" for finding in context.findings):
        raise usage("--map applies to picture files that feed an input of numbers, and there is none", "", "--map")
    return values
