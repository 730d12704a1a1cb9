"""`run --find-nan`: saying where a NaN or an infinity in the outputs came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfctl.execution.blame.flow import Site
from tfctl.execution.blame.non_finite import Origin, find_origin
from tfctl.execution.blame.reasons import Reason, likely_reason
from tfctl.execution.blame.repro import Repro, ReproFolder
from tfctl.execution.plan import Plan
from tfctl.files.npy import Array, storable
from tfctl.findings import Finding, error
from tfctl.notation import flag, listing
from tfctl.process.context import Context
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref


@dataclass(frozen=True)
class Range:
    name: str
    dtype: str
    shape: tuple[int, ...]
    #: Of the finite elements. None if there are none, or they have no order.
    min: float | None
    max: float | None
    nan: int
    inf: int


@dataclass(frozen=True)
class FirstNan:
    node: str
    op: str
    #: node if it made the value; feed or weight if it held it.
    kind: str
    #: The loop or branch that it is in.
    inside: str | None
    reason: str
    inputs: list[Range]
    output: Range
    #: If the result is infinite: the node that turns that into a NaN on the way to the outputs.
    becomes_nan: str | None


@dataclass(frozen=True)
class Blame:
    first_nan: FirstNan | None
    findings: list[Finding]
    repro: Repro | None = None


def _range(site: Site, array: Array) -> Range:
    numbers = np.empty(0) if array.dtype == object else storable(array)
    finite = numbers[np.isfinite(numbers)]
    has_order = finite.size > 0 and finite.dtype.kind != "c"
    nans = int(np.isnan(numbers).sum())
    return Range(
        name=site.tensor_label,
        dtype=site.dtype,
        shape=array.shape,
        min=finite.min().item() if has_order else None,
        max=finite.max().item() if has_order else None,
        nan=nans,
        inf=numbers.size - finite.size - nans,
    )


def _what(output: Range) -> str:
    return " and ".join(word for word, number in (("NaN", output.nan), ("infinity", output.inf)) if number)


def _held(origin: Origin, output: Range) -> tuple[str, Site, Reason] | None:
    """For a value that no node computed: what holds it."""
    flow, site = origin.flow, origin.site
    if site in flow.fed:
        return "feed", site, Reason(f"the value that was fed holds {_what(output)}", "Look at how it was made.")
    if site.op == "Const":
        return "weight", site, Reason(f"the constant holds {_what(output)}")
    if site.reads_variable:
        advice = "If training diverged, an earlier checkpoint may be sound."
        if origin.run > 1:
            advice = "It was finite at the start, and an update made it overflow. Try a lower learning rate."
        return "weight", flow.holder_of(site), Reason(f"the variable holds {_what(output)}", advice)
    return None


def _how_it_turns(site: Site) -> str:
    example = ", as when a mask covers a whole row" if site.op in ("Softmax", "LogSoftmax") else ""
    return f"The infinity becomes NaN at {site.label} ({site.op}){example}."


def _describe(origin: Origin, outputs: str) -> Blame:
    site, snapshot = origin.site, origin.snapshot
    output = _range(site, snapshot.output)
    kind, blamed, reason = _held(origin, output) or ("node", site, likely_reason(site.op, site.dtype, snapshot))
    fed_names = {Site(origin.flow.graph, used): ref.node for ref, used in origin.flow.plan.feeds.items()}
    turning = None if output.nan else origin.first_nan
    first = FirstNan(
        node=fed_names.get(blamed, blamed.label),
        op=blamed.op,
        kind=kind,
        inside=origin.flow.inside(blamed),
        reason=reason.text,
        inputs=[_range(site.inputs[position], array) for position, array in snapshot.inputs.items()],
        output=output,
        becomes_nan=turning.label if turning else None,
    )
    source = f"{first.node} ({first.op})" if kind == "node" else f"the {kind} {first.node}"
    when = f", in run {origin.run:,}" if origin.run > 1 else ""
    message = f"the {'NaN' if turning else _what(output)} in {outputs} comes from {source}{when}: {reason.text}"
    hint = [_how_it_turns(turning) if turning else "", reason.advice]
    return Blame(first, [error("non-finite", message, hint, first.node)])


class NanSearch:
    """Made before the graph runs, so that a folder that cannot be written is refused at once."""

    def __init__(self, runs: int, repro: str | None, context: Context) -> None:
        self._runs = runs
        self._repro = context.files.writes(ReproFolder(repro), evidence=True) if repro else None

    def run(self, plan: Plan, place: Place, values: Mapping[Ref, Array], spoilt: Sequence[str]) -> Blame:
        """`spoilt` are the outputs that were not finite after the last run."""
        if not spoilt:
            return Blame(None, [])
        outputs = listing(spoilt, 3)
        origin = find_origin(plan, place, values, self._runs)
        if origin is None:
            message = f"there is NaN or infinity in {outputs}, but not when each node runs as it is written"
            hint = "TensorFlow's optimisers rewrite the arithmetic, or the model reads other data each time."
            return Blame(None, [error("non-finite", message, hint, spoilt[0])])
        blame = _describe(origin, outputs)
        if self._repro is None:
            return blame
        device = flag("--device", place.portable) if place.is_gpu else ""
        self._repro.add(origin.flow, origin.site, origin.snapshot, flags=device)
        return replace(blame, findings=blame.findings + self._repro.findings, repro=self._repro.result)
