"""`tfctl diff`: two graphs compared by structure, or by what they compute from the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import Exit, Finding, TfctlError, error, usage, warning
from tfctl.graphs.analysis import differences
from tfctl.graphs.analysis.differences import Changed, Differences
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.shapes import Names, Specs
from tfctl.graphs.execution.plan import unfed
from tfctl.graphs.execution.setup import Setup
from tfctl.graphs.execution.values import parse_value
from tfctl.graphs.formats.model import Model, Signature
from tfctl.notation import compatible, count, listing
from tfctl.runtime import dtypes
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import Ref, TensorSpec
from tfctl.tasks.run import Measures, Resolved, execute

#: One input or output, by its name in the report: the tensor that it is in each graph, if any.
Pairs = dict[str, tuple[Ref | None, Ref | None]]


@dataclass(frozen=True)
class RunRequest:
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


@dataclass(frozen=True)
class DiffReport:
    added: list[str]
    removed: list[str]
    changed: list[Changed]
    functions: Differences
    variables: Differences
    outputs: list[OutputDifference]
    findings: list[Finding]


class _Trial:
    def __init__(self, models: tuple[Model, Model], request: RunRequest) -> None:
        self.models, self.request = models, request
        self.specs = [Specs(model) for model in models]
        if request.signature and not any(request.signature in model.signatures for model in models):
            models[0].signature(request.signature)
        empty = Signature({}, {}, "")
        self.signatures = [
            (model.signature(request.signature) if model.signatures else None) or empty for model in models
        ]
        self.findings: list[Finding] = []
        self.outputs = self._pair_outputs()
        self.given = {
            str(pair[0] or pair[1]): (pair, text)
            for name, text in request.feeds
            for pair in [self._named(name, "inputs", "feed")]
        }
        self.inputs = self._pair_inputs()

    def _locate(self, name: str, side: str) -> tuple[Ref | None, Ref | None]:
        """A signature key, or a tensor's name, in each graph. A frozen copy has no signature but keeps the names."""
        keyed = [getattr(signature, side) for signature in self.signatures]
        tensor = next((specs[name].name for specs in keyed if name in specs), name)
        refs = [Ref.parse(specs[name].name if name in specs else tensor) for specs in keyed]
        first, second = (ref if model.index.has(ref) else None for ref, model in zip(refs, self.models, strict=True))
        return first, second

    def _named(self, name: str, side: str, role: str) -> tuple[Ref | None, Ref | None]:
        pair = self._locate(name, side)
        for model, ref in zip(self.models, pair, strict=True):
            if ref is None and (side == "outputs" or pair == (None, None)):
                names = Names(model)
                names.tensor(name, role)
                names.check()
        return pair

    def _candidates(self, side: str) -> list[str]:
        if keys := [key for signature in self.signatures for key in getattr(signature, side)]:
            return keys
        return (
            [str(ref) for model in self.models for ref in likely_endpoints(model).outputs] if side == "outputs" else []
        )

    def _pair_outputs(self) -> Pairs:
        pairs = [self._named(name, "outputs", "fetch") for name in self.request.fetches]
        pairs = pairs or [
            pair for name in self._candidates("outputs") if None not in (pair := self._locate(name, "outputs"))
        ]
        if not pairs:  # a signature's outputs may have been cut away
            likely = (str(ref) for model in self.models for ref in likely_endpoints(model).outputs)
            pairs = [pair for name in likely if None not in (pair := self._locate(name, "outputs"))]
        if not pairs:
            found = " ".join(
                f"{model.path} gives {listing(likely_endpoints(model).outputs) or 'nothing'}." for model in self.models
            )
            raise usage(
                "the graphs have no output in common",
                f"{found}\nName tensors that both have with --fetch.",
                "",
                "no-common-output",
            )
        return {str(pair[0]): pair for pair in pairs}

    def _lacking(self, side: int, pairs: Pairs) -> list[Ref]:
        index = self.models[side].index
        fed = dict.fromkeys(ref for pair in pairs.values() if (ref := pair[side]))
        roots = (ref.node for pair in self.outputs.values() if (ref := pair[side]) and ref not in fed)
        return unfed(index, index.ancestors(roots, fed), fed, Setup())

    def _pair_inputs(self) -> Pairs:
        pairs: Pairs = {name: pair for name, (pair, _) in self.given.items()}
        for pair in (self._locate(key, "inputs") for key in self._candidates("inputs")):
            if None not in pair:
                pairs.setdefault(str(pair[0]), pair)
        for side in (1, 0):  # a cut point of one graph is fed in the other too
            for pair in (self._locate(str(ref), "inputs") for ref in self._lacking(side, pairs)):
                if None not in pair:
                    pairs.setdefault(str(pair[0]), pair)
        first, second = self._lacking(0, pairs), self._lacking(1, pairs)
        if len(first) == len(second) == 1:  # the one input left was renamed
            return pairs | {str(first[0]): (first[0], second[0])}
        for ref in (*first, *second):
            self.findings.append(
                warning(
                    "unpaired-input",
                    f"only one graph has the input {ref}, so it gets a random value",
                    "Give it one with --feed.",
                    str(ref),
                )
            )
        return pairs | {str(ref): (ref, None) for ref in first} | {str(ref): (None, ref) for ref in second}

    def _values(self, number: int, name: str, wide: bool) -> list[Array | None]:
        specs = [None if ref is None else self.specs[side][ref] for side, ref in enumerate(self.inputs[name])]
        if name in self.given:
            return [parse_value(self.given[name][1], spec, self.request.seed) if spec else None for spec in specs]
        known = [spec for spec in specs if spec]
        shapes = [spec.shape for spec in known if spec.shape is not None]
        if not compatible(known[0].shape, known[-1].shape):
            raise TfctlError(
                Exit.NO,
                error(
                    "shape-mismatch",
                    f"the graphs take different shapes for {name}, so they cannot get the same input",
                    "",
                    name,
                ),
            )
        shape = tuple(max(dim or 0 for dim in dims) or None for dims in zip(*shapes, strict=True)) if shapes else None
        value = parse_value("random", TensorSpec(name, known[0].dtype, shape), self.request.seed + number)
        if wide and value.dtype.kind not in "Ob":
            generator = np.random.default_rng([self.request.seed, number])
            value = np.asarray(
                generator.integers(2, 10, value.shape)
                if value.dtype.kind in "iu"
                else 3 * generator.standard_normal(value.shape)
            )
        return [value.astype(dtypes.to_numpy(spec.dtype)) if spec else None for spec in specs]

    def run(self, side: int, wide: bool) -> list[Array]:
        model, feeds = self.models[side], {}
        for number, (name, pair) in enumerate(self.inputs.items()):
            if (ref := pair[side]) and (value := self._values(number, name, wide)[side]) is not None:
                feeds[ref] = value
        fetches: list[tuple[Ref, str | None]] = [(ref, None) for pair in self.outputs.values() if (ref := pair[side])]
        resolved = Resolved({ref: (self.specs[side][ref], "") for ref in feeds}, fetches, [])
        return execute(resolved.prepare(model, LOCAL_CPU, None), resolved, feeds, LOCAL_CPU, Measures()).arrays


def _compare(name: str, a: Array, b: Array, request: RunRequest) -> OutputDifference:
    if a.shape != b.shape or object in (a.dtype, b.dtype):
        return OutputDifference(name, None, a.shape == b.shape and a.dtype == b.dtype and bool((a == b).all()))
    gaps = differences.distances(a, b)
    with np.errstate(all="ignore"):
        allowed = request.atol + request.rtol * np.nan_to_num(np.abs(storable(b) * 1.0).astype(np.float64), posinf=0.0)
    return OutputDifference(name, float(gaps.max(initial=0.0)), bool((gaps <= allowed).all()))


def _compare_outputs(models: tuple[Model, Model], request: RunRequest) -> tuple[list[OutputDifference], list[Finding]]:
    trial = _Trial(models, request)
    rounds = [(trial.run(0, wide=False), trial.run(1, wide=False))]
    # Inputs in 0..1 are safe as indices and under a logarithm, but hide a missing Relu. So try wider ones too.
    if trial.inputs.keys() - trial.given.keys():
        try:
            wide = trial.run(0, wide=True)
        except TfctlError:
            pass  # they are outside the model's domain
        else:
            rounds.append((wide, trial.run(1, wide=True)))
    outputs = []
    for number, name in enumerate(trial.outputs):
        results = [_compare(name, a[number], b[number], request) for a, b in rounds]
        worst = max(results, key=lambda result: (not result.close, result.max_abs_diff or 0))
        outputs.append(replace(worst, close=all(result.close for result in results)))
    return outputs, trial.findings


def diff(a: Model, b: Model, run: RunRequest | None = None) -> DiffReport:
    nodes, functions = differences.compare_nodes(a.index, b.index), differences.compare_functions(a, b)
    variables = Differences([], [], []) if run else differences.compare_variables(a, b)
    outputs, findings = _compare_outputs((a, b), run) if run else ([], [])
    if apart := [output.name for output in outputs if not output.close]:
        findings.append(
            error(
                "different",
                f"{count(len(apart), 'output differs', 'outputs differ')}: {listing(apart)}",
                "",
                ", ".join(apart),
            )
        )
    elif not run and (nodes or functions or variables):
        sizes = (
            (len(part.added) + len(part.removed) + len(part.changed), noun)
            for part, noun in ((nodes, "node"), (functions, "function"), (variables, "variable"))
        )
        findings.append(
            error(
                "different",
                f"the graphs differ in {listing(count(n, noun) for n, noun in sizes if n)}",
                "--run compares what they compute instead.",
            )
        )
    return DiffReport(nodes.added, nodes.removed, nodes.changed, functions, variables, outputs, findings)
