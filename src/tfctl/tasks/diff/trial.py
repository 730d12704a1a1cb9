"""Giving two graphs the same inputs, and running them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import Exit, TfctlError, error, no_effect
from tfctl.graphs.analysis.dataflow import value_sources
from tfctl.graphs.analysis.differences import distances
from tfctl.graphs.analysis.features import features_of, taking, with_features
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.execution.fed_failures import explaining_fed_failures
from tfctl.graphs.execution.feeds.all_inputs import Inputs
from tfctl.graphs.execution.feeds.generator import Fill
from tfctl.graphs.execution.feeds.values import Feeding, has_made_up_shape, is_random, parse_value
from tfctl.graphs.execution.plan import Plan, make_plan
from tfctl.graphs.execution.runner import Runner
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.passes.for_runs.seed_random_ops import seed_random_ops
from tfctl.graphs.passes.inline import inlined
from tfctl.notation import Shape, compatible, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import Ref, TensorSpec
from tfctl.tasks.context import Context
from tfctl.tasks.diff.mismatch import likely_reason
from tfctl.tasks.diff.pairing import Pairing
from tfctl.tasks.permissions import permit

#: For each round, the value of each output.
Results = list[dict[str, Array]]


@dataclass(frozen=True)
class TrialRequest:
    feeds: Sequence[tuple[str, str]] = ()
    fetches: Sequence[str] = ()
    signature: str | None = None
    atol: float = 1e-5
    rtol: float = 1e-5
    seed: int = 0
    locate: bool = False
    repro: str | None = None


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


class Trial:
    def __init__(self, models: Sequence[Model], request: TrialRequest, context: Context) -> None:
        self.request, self._context = request, context
        self.pairing = pairing = Pairing(models, request.signature, request.feeds, request.fetches)
        context.findings += pairing.findings
        #: For each side, the spec of each input that it has.
        self._specs = [self._input_specs(side) for side in (0, 1)]
        joint = {name: self._joint_spec(name) for name in pairing.inputs}
        self._given = [self._parse_feeds(specs) for specs in self._specs]
        self._inputs = Inputs(joint, pairing.composites, self._given[1] | self._given[0])
        makes_up_inputs = len(pairing.inputs) > len(pairing.given)
        #: What fills the inputs that are not given, in each round.
        self.fills = [Fill.RANDOM, Fill.WIDE] if makes_up_inputs else [Fill.RANDOM]
        if request.seed and not makes_up_inputs and not any(map(is_random, pairing.given.values())):
            context.findings.append(no_effect("--seed", "when no input is random"))

    def _input_specs(self, side: int) -> dict[str, TensorSpec]:
        model, inputs = self.pairing.models[side], self.pairing.tensors(self.pairing.inputs, side)
        specs, needed = Specs(model), self._needed(side)
        return {name: with_features(specs[ref], model.index, needed) for name, ref in inputs.items()}

    def _joint_spec(self, name: str) -> TensorSpec:
        both = [specs[name] for specs in self._specs if name in specs]
        shape = None if name in self.pairing.given else _joint_shape(name, both[0].shape, both[-1].shape)
        return taking(TensorSpec(name, both[0].dtype, shape), (each for spec in both for each in features_of(spec)))

    def _parse_feeds(self, specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
        # Inputs with the same values would hide that they are swapped. The first random one has the seed itself.
        given, seed = self.pairing.given, self.request.seed
        feeding = Feeding(findings=self._context.findings)
        first = next((name for name, text in given.items() if is_random(text)), None)
        return {
            name: parse_value(text, specs[name], seed if name == first else seed + number, feeding)
            for number, (name, text) in enumerate(given.items())
            if name in specs
        }

    def _needed(self, side: int) -> set[str]:
        fed = list(self.pairing.tensors(self.pairing.inputs, side).values())
        return self.pairing.models[side].index.needed_by(self.outputs(side, self.pairing.outputs), fed)

    def outputs(self, side: int, names: Iterable[str]) -> list[Ref]:
        return [ref for name in names if (ref := self.pairing.outputs[name][side])]

    def sources(self, side: int, names: Iterable[str]) -> dict[Scope, set[str]]:
        """The nodes that these outputs are computed from."""
        fed = set(self.pairing.tensors(self.pairing.inputs, side).values())
        return value_sources(self.pairing.models[side].index, self.outputs(side, names), fed=fed)

    def values(self, side: int, fill: Fill) -> dict[Ref, Array]:
        values = self._inputs.values(fill, self.request.seed) | self._given[side]
        return {
            ref: values[name].astype(dtypes.to_numpy(self._specs[side][name].dtype), copy=False)
            for name, ref in self.pairing.tensors(self.pairing.inputs, side).items()
        }

    def _feeds(self, side: int) -> dict[Ref, TensorSpec]:
        return {Ref.parse(spec.name): spec for spec in self._specs[side].values()}

    def plan(self, side: int, seed: int | None = None, inline: bool = False) -> Plan:
        """With a `seed`, it draws the same random numbers each time, and the same as its twin does."""
        model = self.pairing.models[side]
        if inline:
            model = inlined(model, self._needed(side))
        plan = make_plan(model, self._feeds(side), self.outputs(side, self.pairing.outputs), LOCAL_CPU)
        permit(plan, self._context, keeps_values=self.request.repro is not None)
        if seed is not None:
            seed_random_ops(plan.editor, seed=seed, override=True)
        return plan

    def run(self, side: int, fills: Sequence[Fill], seed: int | None = None, may_stop: bool = False) -> Results:
        """With `may_stop`, it may fail in a later round: those values are then outside its domain."""
        plan, values = self.plan(side, seed), self.values(side, fills[0])
        specs, given = self._specs[side], self.pairing.given
        made_up = {name for name in specs if name not in given or has_made_up_shape(given[name])}
        with (
            explaining_fed_failures(plan, LOCAL_CPU, values, specs, made_up=made_up),
            Runner(plan, LOCAL_CPU, values=values) as runner,
        ):
            rounds = [runner.run(values)]
            try:
                for fill in fills[1:]:
                    rounds.append(runner.run(self.values(side, fill)))
            except TfctlError:
                if not may_stop:
                    raise
        return [dict(zip(self.pairing.outputs, arrays, strict=True)) for arrays in rounds]

    def compare(self, name: str, a: Array, b: Array) -> OutputDifference:
        if a.shape != b.shape or object in (a.dtype, b.dtype):
            is_equal = a.shape == b.shape and a.dtype == b.dtype and bool((a == b).all())
            return OutputDifference(name=name, max_abs_diff=None, close=is_equal, shape_a=a.shape, shape_b=b.shape)
        gaps = distances(a, b)
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(np.abs(storable(b) * 1.0).astype(np.float64), posinf=0.0)
        is_close = bool((gaps <= self.request.atol + self.request.rtol * sizes).all())
        largest = float(gaps.max(initial=0.0))
        return OutputDifference(name=name, max_abs_diff=largest, close=is_close, shape_a=a.shape, shape_b=b.shape)

    def differ(self, first: Results, second: Results, names: Sequence[str]) -> bool:
        rounds = zip(first, second, strict=True)
        return not all(self.compare(name, a[name], b[name]).close for a, b in rounds for name in names)
