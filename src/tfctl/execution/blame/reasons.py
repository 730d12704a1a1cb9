"""Why an op is likely to have given a NaN or an infinity for finite inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfctl.execution.blame.taps import Snapshot
from tfctl.files.npy import Array, is_fractional, storable
from tfctl.graphs.ir import traits

_KEEP_POSITIVE = "Keep its input above 0, for example with a small epsilon."
_KEEP_DIVISOR = "Keep the divisor away from 0, with a small epsilon or tf.math.divide_no_nan."
_VARIANCE = 4


class Reason(NamedTuple):
    text: str
    advice: str = ""


def _root(x: float) -> Reason:
    if x < 0:
        return Reason(f"the root of a negative number ({x:.6g})", _KEEP_POSITIVE)
    return Reason("1 divided by the root of 0", _KEEP_POSITIVE)


def _logarithm(x: float) -> Reason | None:
    if x < 0:
        return Reason(f"the logarithm of a negative number ({x:.6g})", _KEEP_POSITIVE)
    return Reason("the logarithm of 0", _KEEP_POSITIVE) if x == 0 else None


def _logarithm_of_one_more(x: float) -> Reason | None:
    if x > -1:
        return None
    what = "0" if x == -1 else "a negative number"
    return Reason(f"the logarithm of {what} (1 - {-x:.6g})", "Keep its input above -1.")


def _quotient(x: float, y: float) -> Reason | None:
    if y != 0:
        return None
    return Reason("0/0" if x == 0 else f"a division by zero ({x:.6g}/0)", _KEEP_DIVISOR)


def _slope_of_root(root: float, gradient: float) -> Reason | None:
    advice = "Keep the input of the root above 0, for example with a small epsilon."
    return Reason("a division by zero: the slope of a root at 0", advice) if root == 0 else None


def _power(x: float, y: float) -> Reason | None:
    if x < 0 and y != int(y):
        return Reason(f"a root of a negative number ({x:.6g} to the power {y:.6g})", _KEEP_POSITIVE)
    return Reason(f"a division by zero (0 to the power {y:.6g})", _KEEP_POSITIVE) if x == 0 else None


def _out_of_range(x: float) -> Reason:
    return Reason(f"an input for which the function has no finite value ({x:.6g})", "Clip its input.")


#: Each is given the inputs' elements at one place where the result is not finite. None means overflow.
_BY_ELEMENT: dict[str, Callable[..., Reason | None]] = {
    **dict.fromkeys(("Sqrt", "Rsqrt"), _root),
    "Log": _logarithm,
    "Log1p": _logarithm_of_one_more,
    "Xlogy": lambda x, y: _logarithm(y),
    "Xlog1py": lambda x, y: _logarithm_of_one_more(y),
    **dict.fromkeys(traits.DIVISIONS, _quotient),
    **dict.fromkeys(("Reciprocal", "Inv"), lambda x: _quotient(1, x)),
    "Pow": _power,
    "SqrtGrad": _slope_of_root,
    **dict.fromkeys(traits.BOUNDED_FUNCTIONS, _out_of_range),
}


def _overflow(dtype: str, example: str = "") -> Reason:
    text = f"overflow: the result{example} is too large for {dtype}"
    return Reason(text, "Scale or clip its inputs" + (", or compute in float32." if dtype == "float16" else "."))


def _of_element(op: str, dtype: str, inputs: Sequence[Array], output: Array) -> Reason:
    spread = [np.broadcast_to(array, output.shape) for array in inputs]
    made = np.logical_and.reduce([~np.isfinite(output), *map(np.isfinite, spread)])
    elements = [array.flat[np.argmax(made)].item() for array in spread]
    if output.dtype.kind == "c":
        return Reason("a division by zero, or the logarithm of 0") if elements[-1] == 0 else _overflow(dtype)
    reason = _BY_ELEMENT[op](*elements) if op in _BY_ELEMENT else None
    return reason or _overflow(dtype, f" for {' and '.join(f'{element:.6g}' for element in elements)}")


def likely_reason(op: str, dtype: str, snapshot: Snapshot) -> Reason:
    output = storable(snapshot.output)
    numbers = {position: storable(array) for position, array in snapshot.inputs.items() if array.dtype != object}
    if op in traits.RISKY_ARITHMETIC:
        return _of_element(op, dtype, list(numbers.values()), output)
    if op in traits.PIPELINE_ENDS or op in traits.TABLE_LOOKUPS or len(numbers) < len(snapshot.inputs):
        return Reason("it is in the data that the op reads", "Look for it in the data.")
    if op in traits.BATCH_NORMS and (numbers[_VARIANCE] < 0).any():
        return Reason(f"the root of a negative number (a variance of {numbers[_VARIANCE].min():.6g})")
    if op in traits.FACTORIZATIONS:
        return Reason("a matrix that is singular, or not positive definite", "Add a little to its diagonal.")
    first = next(iter(numbers.values()), None)
    if first is not None and first.size == 0 and is_fractional(first):
        text = "0/0: the mean of no elements" if np.isnan(output).any() else "the largest or smallest of no elements"
        return Reason(text, "Its input is empty.")
    largest = max((float(np.abs(array).max(initial=0)) for array in numbers.values()), default=0.0)
    if np.isinf(output).any() or largest > np.sqrt(np.finfo(output.dtype).max):
        return _overflow(dtype)
    return Reason("the op is not defined for these inputs")
