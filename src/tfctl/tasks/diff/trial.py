"""`diff --run`: giving two graphs the same inputs, and comparing what they compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import Exit, Finding, TfctlError, error, no_effect
from tfctl.graphs.analysis.differences import distances
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.execution.generator import Fill, Inputs
from tfctl.graphs.execution.plan import make_plan
from tfctl.graphs.execution.runner import Runner
from tfctl.graphs.execution.values import is_random, parse_value
from tfctl.graphs.formats.model import Model
from tfctl.notation import Shape, compatible, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import Ref, TensorSpec
from tfctl.tasks.clearance import forbid_writes
from tfctl.tasks.context import Context
from tfctl.tasks.diff.mismatch import likely_reason
from tfctl.tasks.diff.pairing import Pairing


@dataclass(frozen=True)
class TrialRequest:
    feeds: Sequence[tuple[str, str]] = ()
    fetches: Sequence[str] = ()
    signature: str | None = None
    atol: float = 1e-5
    rtol: float = 1e-5
    seed: int = 0


@dataclass(frozen=True)
class OutputDifference:
    name: str
    #: None where the shapes differ, or the values are not numbers.
    max_abs_diff: float | None
    close: bool
    shape_a: tuple[int, ...]
    shape_b: tuple[int, ...]


def _joint_shape(name: str, a: Shape, b: Shape) -> Shape:
    """All that either graph knows of an input's shape."""
    if not compatible(a, b):
        message = f"{name} takes shape {show_shape(a)} in A and {show_shape(b)} in B, so they cannot get the same input"
        raise TfctlError(Exit.NO, error("shape-mismatch", message, likely_reason(a, b, is_input=True), name))
    if a is None or b is None:
        return b if a is None else a
    return tuple(mine or theirs or None for mine, theirs in zip(a, b, strict=True))


class _Trial:
    def __init__(self, models: Sequence[Model], request: TrialRequest, context: Context) -> None:
        self._request, self._context = request, context
        self.pairing = pairing = Pairing(models, request.signature, request.feeds, request.fetches)
        context.findings += pairing.findings
        #: For each side, the spec of each input that it has.
        self._specs: list[dict[str, TensorSpec]] = []
        for side, specs in enumerate(map(Specs, pairing.models)):
            self._specs.append({name: specs[ref] for name, ref in pairing.tensors(pairing.inputs, side).items()})
        joint = {name: self._joint_spec(name) for name in pairing.inputs}
        self._given = [self._parse_feeds(specs) for specs in self._specs]
        self._inputs = Inputs(joint, pairing.composites, self._given[1] | self._given[0])

    def _joint_spec(self, name: str) -> TensorSpec:
        both = [specs[name] for specs in self._specs if name in specs]
        shape = None if name in self.pairing.given else _joint_shape(name, both[0].shape, both[-1].shape)
        return TensorSpec(name, both[0].dtype, shape)

    def _parse_feeds(self, specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
        # Inputs with the same values would hide that they are swapped. The first random one has the seed itself.
        given, seed = self.pairing.given, self._request.seed
        first = next((name for name, text in given.items() if is_random(text)), None)
        return {
            name: parse_value(text, specs[name], seed if name == first else seed + number)
            for number, (name, text) in enumerate(given.items())
            if name in specs
        }

    def _values(self, side: int, fill: Fill) -> dict[Ref, Array]:
        values = self._inputs.values(fill, self._request.seed) | self._given[side]
        return {
            ref: values[name].astype(dtypes.to_numpy(self._specs[side][name].dtype), copy=False)
            for name, ref in self.pairing.tensors(self.pairing.inputs, side).items()
        }

    def run(self, side: int, wide: bool) -> list[list[Array]]:
        """The outputs of each round. The first graph may fail on the wide values: they are then outside its domain."""
        values = self._values(side, Fill.RANDOM)
        feeds = {Ref.parse(spec.name): spec for spec in self._specs[side].values()}
        fetches = list(self.pairing.tensors(self.pairing.outputs, side).values())
        plan = make_plan(self.pairing.models[side], feeds, fetches, LOCAL_CPU)
        forbid_writes(plan, self._context)
        with Runner(plan, LOCAL_CPU, values=values) as runner:
            rounds = [runner.run(values)]
            try:
                if wide:
                    rounds.append(runner.run(self._values(side, Fill.WIDE)))
            except TfctlError:
                if side == 1:
                    raise
        return rounds


def _compare(name: str, a: Array, b: Array, request: TrialRequest) -> OutputDifference:
    if a.shape != b.shape or object in (a.dtype, b.dtype):
        is_equal = a.shape == b.shape and a.dtype == b.dtype and bool((a == b).all())
        return OutputDifference(name=name, max_abs_diff=None, close=is_equal, shape_a=a.shape, shape_b=b.shape)
    gaps = distances(a, b)
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs(storable(b) * 1.0).astype(np.float64), posinf=0.0)
    is_close = bool((gaps <= request.atol + request.rtol * sizes).all())
    largest = float(gaps.max(initial=0.0))
    return OutputDifference(name=name, max_abs_diff=largest, close=is_close, shape_a=a.shape, shape_b=b.shape)


def _other_shape(output: OutputDifference) -> Finding:
    a, b = output.shape_a, output.shape_b
    message = f"{output.name} has shape {show_shape(a)} in A and {show_shape(b)} in B"
    return error("shape-mismatch", message, likely_reason(a, b, is_input=False), output.name)


def compare_outputs(
    models: Sequence[Model], request: TrialRequest, context: Context
) -> tuple[list[OutputDifference], list[Finding]]:
    trial = _Trial(models, request, context)
    pairing = trial.pairing
    makes_up_inputs = len(pairing.inputs) > len(pairing.given)
    if request.seed and not makes_up_inputs and not any(map(is_random, pairing.given.values())):
        context.findings.append(no_effect("--seed", "when no input is random"))
    first = trial.run(0, wide=makes_up_inputs)
    second = trial.run(1, wide=len(first) > 1)
    outputs = []
    for number, name in enumerate(pairing.outputs):
        results = [_compare(name, a[number], b[number], request) for a, b in zip(first, second, strict=True)]
        outputs.append(max(results, key=lambda result: (not result.close, result.max_abs_diff or 0)))
    return outputs, [_other_shape(output) for output in outputs if output.shape_a != output.shape_b]
