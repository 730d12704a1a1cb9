"""What `diff --run` knows of a quantised copy: the grid of its inputs, and a difference in its own steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tfctl.comparing.pairing import Pair, Pairing
from tfctl.notation import listing

if TYPE_CHECKING:
    from tfctl.comparing.trial import OutputDifference
    from tfctl.graphs.formats.tflite import Quantization


def grid_of(pairing: Pairing, pair: Pair) -> Quantization | None:
    for model, ref in zip(pairing.models, pair, strict=True):
        if model.lite and ref:
            from tfctl.execution.lite_runner import ports_of

            if (found := ports_of(model).get(ref)) and found[1].grid:
                return found[1].grid
    return None


def with_steps(pairing: Pairing, output: OutputDifference) -> OutputDifference:
    grid = grid_of(pairing, pairing.outputs[output.name])
    return (
        replace(output, steps=output.max_abs_diff / grid.scale) if grid and output.max_abs_diff is not None else output
    )


def steps_apart(pairing: Pairing, outputs: Sequence[OutputDifference]) -> list[str]:
    """Lines for a hint. There are none unless a model is quantised."""
    if not (quantized := [model.label for model in pairing.models if model.lite and model.lite.is_quantized]):
        return []
    steps = listing(f"{pairing.label(each.name)} by up to {each.steps:,.1f}" for each in outputs if each.steps)
    inexact = f"{quantized[0]} is quantised, so it cannot be exact."
    return [f"{inexact} Counted in its own steps, it is off in {steps}." if steps else inexact]
