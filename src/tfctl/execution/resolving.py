"""How a user asks for a model to be run, and the tensors that the words stand for."""

from __future__ import annotations

from dataclasses import dataclass

from tfctl.execution.options import ModelOptions
from tfctl.execution.plan import Plan, make_plan
from tfctl.graphs.analysis.endpoints import require_signature
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.graphs.names import Names, Side
from tfctl.graphs.passes.inline import inlined
from tfctl.graphs.passes.pruning.inlined_calls import prune_inlined_calls
from tfctl.notation import Value
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


@dataclass(frozen=True)
class Resolved:
    model: Model
    #: Each fed tensor, and its VALUE.
    feeds: dict[Ref, tuple[TensorSpec, Value]]
    #: Each fetch, and its key in the signature.
    fetches: list[tuple[Ref, str | None]]
    init: list[str]
    checkpoint: str | None

    @property
    def tensors(self) -> list[tuple[Ref, str | None]]:
        return [(ref, key) for ref, key in self.fetches if ref.index != CONTROL]

    @property
    def labels(self) -> list[str]:
        """A name for each fetched tensor in an .npz file."""
        return [key or str(ref) for ref, key in self.tensors]

    def plan(self, place: Place, sample_value: str = "") -> Plan:
        specs = {ref: spec for ref, (spec, _) in self.feeds.items()}
        fetches = [ref for ref, _ in self.fetches]
        return make_plan(self.model, specs, fetches, place, self.checkpoint, self.init, sample_value)


def _makes_variable_in_function(model: Model, needed: set[str]) -> bool:
    """Only at the top level can a checkpoint reach it."""
    return any(scope.function for scope, _ in model.index.run_by(needed, traits.VARIABLES))


def resolve(model: Model, request: ModelOptions, *, inline: bool = False, takes_nodes: bool = False) -> Resolved:
    """The result's model has calls inlined if a name needs that, or if `inline` asks for it."""
    signature = model.signature(request.signature)
    if not request.fetches:
        require_signature(model)
    names, outputs = Names(model, signature), (signature or NO_SIGNATURE).outputs
    fed = names.feeds(request.feeds)
    keys, fetches = keys_by_tensor(outputs), []
    for name in request.fetches:
        ref = names.tensor_or_node(name, "fetch") if takes_nodes else names.tensor(name, "fetch", Side.OUTPUT)
        fetches.append((ref, name if name in outputs else keys.get(ref)))
    init = [names.node(name, "init node") for name in request.init]
    names.check()
    fetches = fetches or names.default_outputs()

    model, wanted, given = names.model, [ref for ref, _ in fetches], list(fed)
    needed = model.index.needed_by(wanted, given)
    if inline or (request.checkpoint and _makes_variable_in_function(model, needed)):
        model = inlined(model, needed)
    specs = Specs(model)
    feeds = {ref: (specs[ref], value) for ref, value in fed.items()}
    if any(model.is_inner(ref.node) for ref in given):
        prune_inlined_calls(model, wanted, given)
    return Resolved(model=model, feeds=feeds, fetches=fetches, init=init, checkpoint=request.checkpoint)
