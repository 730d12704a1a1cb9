"""Giving two graphs the same inputs, and running them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfctl.comparing.mismatch import likely_reason
from tfctl.comparing.options import TrialOptions
from tfctl.comparing.pairing import Pairing
from tfctl.comparing.quantized import grid_of
from tfctl.comparing.rounds import Round, Rounds
from tfctl.execution.fed_failures import explaining_fed_failures
from tfctl.execution.feeds.values import Feeding, to_array
from tfctl.execution.permissions import permit
from tfctl.execution.plan import Plan, make_plan
from tfctl.execution.runner import Runnable, Runner
from tfctl.files.npy import Array, is_fractional, storable
from tfctl.findings import Exit, TfctlError, error, usage
from tfctl.graphs.analysis.dataflow import value_sources
from tfctl.graphs.analysis.differences import distances
from tfctl.graphs.analysis.features import features_of, taking, with_features
from tfctl.graphs.analysis.id_domains import Domain, IdDomains, with_keys
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.analysis.strings import PickedStrings, Place
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.passes.for_runs.seed_random_ops import seed_random_ops
from tfctl.graphs.passes.inline import inlined
from tfctl.notation import Shape, compatible, listing, show_shape
from tfctl.process.context import Context
from tfctl.runtime import devices, dtypes
from tfctl.runtime.graph import Ref, TensorSpec

#: For each round, the value of each output.
Results = list[dict[str, Array]]


_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Parted:
    record: int
    path: str
    max_abs_diff: float


@dataclass(frozen=True)
class OutputDifference:
    name: str
    #: None where the shapes differ, or the values are not numbers.
    max_abs_diff: float | None
    close: bool
    shape_a: tuple[int, ...]
    shape_b: tuple[int, ...]
    #: Where it is a signature's output.
    signature: str | None = None
    key: str | None = None
    #: On records: the share with the same best class, and those on which the models part most.
    agreement: float | None = None
    records: list[Parted] | None = None
    #: For a quantised output: the largest difference, in its own steps.
    steps: float | None = None


def _sizes(array: Array) -> Array:
    if array.dtype == object:
        return np.zeros(array.shape)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(storable(array) * 1.0).astype(np.float64), posinf=0.0)


def _joint_shape(name: str, a: Shape, b: Shape) -> Shape:
    """All that either graph knows of an input's shape."""
    if not compatible(a, b):
        message = f"{name} takes shape {show_shape(a)} in A and {show_shape(b)} in B, so they cannot get the same input"
        raise TfctlError(Exit.NO, error("shape-mismatch", message, likely_reason(a, b, is_input=True), name))
    if a is None or b is None:
        return b if a is None else a
    return tuple(mine or theirs or None for mine, theirs in zip(a, b, strict=True))


def tolerances(a: Array, b: Array, given: TrialOptions) -> tuple[float, float]:
    """Absolute and relative. By default integers get none, and a tiny output is judged by its own size."""
    rtol = _TOLERANCE if is_fractional(a) or is_fractional(b) else 0.0
    atol = rtol * min(1.0, float(max(_sizes(a).max(initial=0.0), _sizes(b).max(initial=0.0))))
    return atol if given.atol is None else given.atol, rtol if given.rtol is None else given.rtol


def compare(name: str, a: Array, b: Array, given: TrialOptions) -> OutputDifference:
    if a.shape != b.shape or object in (a.dtype, b.dtype):
        is_equal = a.shape == b.shape and a.dtype == b.dtype and bool((a == b).all())
        return OutputDifference(name=name, max_abs_diff=None, close=is_equal, shape_a=a.shape, shape_b=b.shape)
    gaps, (atol, rtol) = distances(a, b), tolerances(a, b, given)
    is_close = bool((gaps <= atol + rtol * _sizes(b)).all())
    largest = float(gaps.max(initial=0.0))
    return OutputDifference(name=name, max_abs_diff=largest, close=is_close, shape_a=a.shape, shape_b=b.shape)


def other_dtypes(pairing: Pairing) -> Iterator[str]:
    """In words, each input and output whose dtype differs."""
    for role, pairs in (("input", pairing.inputs), ("output", pairing.outputs)):
        for name, pair in pairs.items():
            found = [dtypes.name(m.index.type_of(ref)) for m, ref in zip(pairing.models, pair, strict=True) if ref]
            if found[0] != found[-1]:
                yield f"the {role} {pairing.label(name)} is {found[0]} in A and {found[-1]} in B"


def places_of(request: TrialOptions) -> list[devices.Place]:
    """For each side."""
    return [devices.resolve((request.devices or ["cpu"])[side]) for side in (0, -1)]


class Trial:
    def __init__(self, models: Sequence[Model], request: TrialOptions, context: Context) -> None:
        self.request, self._context, self._places = request, context, places_of(request)
        self.pairing = pairing = Pairing(models, request.signature, request.feeds, request.fetches)
        context.findings += pairing.findings
        #: For each side, the spec of each input that it has.
        self._specs = [self._input_specs(side) for side in (0, 1)]
        joint = {name: self._joint_spec(name) for name in pairing.inputs}
        self._given = [self._parse_feeds(specs) for specs in self._specs]
        given = self._given[1] | self._given[0]
        self.rounds = Rounds(joint, pairing.composites, given, self._domains(), self._pictures())
        self._refuse_unused_feeds()
        self._grids = {
            name: grid for name in joint.keys() - given.keys() if (grid := grid_of(pairing, pairing.inputs[name]))
        }
        #: Whether any input is random.
        self.is_seeded = len(pairing.inputs) > len(given) or any(
            each.fill == "random" for each in pairing.given.values()
        )

    def _refuse_unused_feeds(self) -> None:
        """One model may well need a feed that the other has no use for."""
        unused = set(self.pairing.given)
        for side, model in enumerate(self.pairing.models):
            needed, outputs = self._needed(side), self.outputs(side, self.pairing.outputs)
            for name, ref in self.pairing.tensors(self.pairing.inputs, side).items():
                is_own = model.index.ops[ref.node] in traits.INPUTS or self.pairing.key_of(name)
                if is_own or ref in outputs or any(edge.node in needed for edge in model.index.readers_of(ref)):
                    unused.discard(name)
        if unused:
            message = f"nothing that runs uses the feed {listing(sorted(unused))}"
            raise usage(message, "Feed a tensor that the outputs depend on.", min(unused), "unused-feed")

    def _input_specs(self, side: int) -> dict[str, TensorSpec]:
        model, inputs = self.pairing.models[side], self.pairing.tensors(self.pairing.inputs, side)
        specs, needed = Specs(model), self._needed(side)
        return {name: with_features(specs[ref], model.index, needed) for name, ref in inputs.items()}

    def _joint_spec(self, name: str) -> TensorSpec:
        both = [specs[name] for specs in self._specs if name in specs]
        shape = None if name in self.pairing.given else _joint_shape(name, both[0].shape, both[-1].shape)
        return taking(TensorSpec(name, both[0].dtype, shape), (each for spec in both for each in features_of(spec)))

    def _parse_feeds(self, specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
        """Under the pair's name, which seeds a random value."""
        feeding = Feeding(findings=self._context.findings)
        return {
            name: to_array(value, replace(specs[name], name=name), self.request.seed, feeding)
            for name, value in self.pairing.given.items()
            if name in specs
        }

    def _domains(self) -> dict[str, dict[str, Domain]]:
        """A's ids, and the words of both."""
        found = defaultdict[str, dict[str, Domain]](dict)
        for side, model in enumerate(self.pairing.models):
            inputs = self.pairing.tensors(self.pairing.inputs, side)
            domains = IdDomains(model, self._needed(side), list(inputs.values()))
            for name in inputs.keys() - self.pairing.given:
                features = features_of(self._specs[side][name])
                places = {each.name: each.output for each in features} or {"": Place(model.index, inputs[name])}
                for part, place in places.items():
                    if domain := place and domains.of(place):
                        earlier = found[name].setdefault(part, domain)
                        if earlier.keys:
                            found[name][part] = with_keys([*earlier.keys, *domain.keys])
        return dict(sorted(found.items()))

    def _pictures(self) -> list[str]:
        index = self.pairing.models[0].index
        decoded = PickedStrings(index, self._needed(0)).decoded_by(traits.PICTURE_DECODERS)
        inputs = self.pairing.tensors(self.pairing.inputs, 0)
        return [name for name, ref in inputs.items() if Place(index, ref) in decoded]

    def _needed(self, side: int) -> set[str]:
        fed = list(self.pairing.tensors(self.pairing.inputs, side).values())
        return self.pairing.models[side].index.needed_by(self.outputs(side, self.pairing.outputs), fed)

    def outputs(self, side: int, names: Iterable[str]) -> list[Ref]:
        return [ref for name in names if (ref := self.pairing.outputs[name][side])]

    def sources(self, side: int, names: Iterable[str]) -> dict[Scope, set[str]]:
        """The nodes whose values, and not only their shapes, these outputs are computed from."""
        fed = set(self.pairing.tensors(self.pairing.inputs, side).values())
        return value_sources(
            self.pairing.models[side].index, self.outputs(side, names), fed=fed, stop=traits.SHAPE_ONLY
        )

    def values(self, side: int, round: Round) -> dict[Ref, Array]:
        values = self.rounds.values(round, self.request.seed) | self._given[side]
        for name, grid in self._grids.items():  # values that a quantised input holds exactly, over all its range
            generator, limits = (
                np.random.default_rng([self.request.seed, round.number, *name.encode()]),
                np.iinfo(grid.dtype),
            )
            stored = generator.integers(limits.min, limits.max, values[name].shape, endpoint=True)
            values[name] = (stored - grid.zero_point) * grid.scale
        return {
            ref: values[name].astype(dtypes.to_numpy(self._specs[side][name].dtype), copy=False)
            for name, ref in self.pairing.tensors(self.pairing.inputs, side).items()
        }

    def _feeds(self, side: int) -> dict[Ref, TensorSpec]:
        return {Ref.parse(spec.name): spec for spec in self._specs[side].values()}

    def permit(self, plan: Plan) -> None:
        permit(plan, self._context, keeps_values=self.request.repro is not None)

    def plan(self, side: int, seed: int | None = None, inline: bool = False) -> Plan:
        """With a `seed`, it draws the same random numbers each time, and the same as its twin does."""
        model = self.pairing.models[side]
        if inline:
            model = inlined(model, self._needed(side))
        plan = make_plan(model, self._feeds(side), self.outputs(side, self.pairing.outputs), self._places[side])
        self.permit(plan)
        if seed is not None:
            seed_random_ops(plan.editor, seed=seed, override=True)
        return plan

    @contextmanager
    def running(
        self, side: int, first: Round, seed: int | None = None
    ) -> Iterator[Callable[[Round], dict[str, Array]]]:
        """Gives a function that runs one round. A failure that ends the block is explained as that of `first`."""
        if (model := self.pairing.models[side]).lite:
            from tfctl.execution.lite_runner import outline_runner

            lite = outline_runner(model, list(self._feeds(side)), self.outputs(side, self.pairing.outputs))
            yield partial(self._run_round, lite, side)
            self._context.findings += lite.refuse_clipping()
            return
        plan, values = self.plan(side, seed), self.values(side, first)
        specs, given = self._specs[side], self.pairing.given
        made_up = {name for name in specs if name not in given or given[name].has_made_up_shape}
        with (
            explaining_fed_failures(plan, self._places[side], values, specs, made_up=made_up),
            Runner(plan, self._places[side], values=values) as runner,
        ):
            yield partial(self._run_round, runner, side)

    def _run_round(self, model: Runnable, side: int, round: Round) -> dict[str, Array]:
        return dict(zip(self.pairing.outputs, model.run(self.values(side, round)), strict=True))

    def run(self, side: int, rounds: Sequence[Round], seed: int | None = None) -> Results:
        with self.running(side, rounds[0], seed) as run:
            return list(map(run, rounds))

    def tolerances(self, a: Array, b: Array) -> tuple[float, float]:
        return tolerances(a, b, self.request)

    def compare(self, name: str, a: Array, b: Array) -> OutputDifference:
        return compare(name, a, b, self.request)

    def differ(self, first: Results, second: Results, names: Sequence[str]) -> bool:
        rounds = zip(first, second, strict=True)
        return not all(self.compare(name, a[name], b[name]).close for a, b in rounds for name in names)
