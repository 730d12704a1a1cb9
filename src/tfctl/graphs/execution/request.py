"""How a user asks for a model to be run, and the tensors that the words stand for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.findings import usage
from tfctl.graphs.analysis.endpoints import default_outputs
from tfctl.graphs.analysis.names import Names
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.execution.plan import Plan, make_plan
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, keys_by_tensor
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref, TensorSpec


@dataclass(frozen=True)
class ModelRequest:
    """As typed."""

    feeds: Sequence[tuple[str, str]] = ()
    fetches: Sequence[str] = ()
    init: Sequence[str] = ()
    signature: str | None = None
    checkpoint: str | None = None


@dataclass(frozen=True)
class Resolved:
    model: Model
    #: Each fed tensor, and its VALUE as typed.
    feeds: dict[Ref, tuple[TensorSpec, str]]
    #: Each fetch, and its key in the signature.
    fetches: list[tuple[Ref, str | None]]
    init: list[str]
    checkpoint: str | None

    @property
    def labels(self) -> list[str]:
        """A name for each fetch in an .npz file."""
        return [key or str(ref) for ref, key in self.fetches]

    def plan(self, place: Place, sample_value: str = "") -> Plan:
        specs = {ref: spec for ref, (spec, _) in self.feeds.items()}
        fetches = [ref for ref, _ in self.fetches]
        return make_plan(self.model, specs, fetches, place, self.checkpoint, self.init, sample_value)


def resolve(model: Model, request: ModelRequest) -> Resolved:
    signature, names, specs = model.signature(request.signature), Names(model), Specs(model)
    keyed = signature or NO_SIGNATURE
    fed = [(names.tensor(name, "feed", keyed.inputs, may_dangle=True), text) for name, text in request.feeds]
    keys, fetches = keys_by_tensor(keyed.outputs), []
    for name in request.fetches:
        ref = names.tensor(name, "fetch", keyed.outputs)
        fetches.append((ref, name if name in keyed.outputs else keys.get(ref)))
    init = names.nodes(request.init, "init node")
    names.check()
    for ref, times in Counter(ref for ref, _ in fed).items():
        if times > 1:
            raise usage(f"{ref} is fed twice", "", "--feed")
    if not fetches:
        fetches = default_outputs(model, signature)
        for ref, _ in fetches:
            names.tensor(str(ref), "the signature's output")
        names.check()
    feeds = {ref: (specs[ref], text) for ref, text in fed}
    return Resolved(model=model, feeds=feeds, fetches=fetches, init=init, checkpoint=request.checkpoint)
