"""Which tensor of one graph stands for which of the other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tfctl.findings import Finding, usage, warning
from tfctl.graphs.analysis.endpoints import likely_endpoints, require_signature
from tfctl.graphs.execution.names import Names, Side
from tfctl.graphs.execution.obstacles import unfed
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, Signature
from tfctl.notation import listing
from tfctl.runtime.graph import Ref, TensorSpec

#: One input or output: the tensor that it is in each graph, if any.
Pair = tuple[Ref | None, Ref | None]
Keys = Sequence[Mapping[str, TensorSpec]]


def name_of(pair: Pair) -> str:
    return str(pair[0] or pair[1])


def _signatures(models: Sequence[Model], name: str | None) -> list[Signature]:
    if name and not any(model.signatures for model in models):
        models[0].signature(name)  # raises
    chosen = [model.signature(name) if model.signatures else None for model in models]
    return [signature or NO_SIGNATURE for signature in chosen]


class Pairing:
    """Pairs by signature key, then by tensor name. `inputs` and `outputs` are keyed by their names in the report."""

    def __init__(
        self, models: Sequence[Model], signature: str | None, feeds: Sequence[tuple[str, str]], fetches: Sequence[str]
    ) -> None:
        self._models = models
        signatures = _signatures(models, signature)
        self._input_keys = [each.inputs for each in signatures]
        self._output_keys = [each.outputs for each in signatures]
        self.findings: list[Finding] = []
        self.outputs = {name_of(pair): pair for pair in self._pair_outputs(fetches)}
        self.inputs: dict[str, Pair] = {}
        #: The VALUE of each input that the user feeds.
        self.given: dict[str, str] = {}
        for name, text in feeds:
            pair = self._locate(name, self._input_keys)
            if pair == (None, None):
                self._refuse(self._models[0], name, "feed")
            self.inputs[name_of(pair)], self.given[name_of(pair)] = pair, text
        self._pair_other_inputs()

    def _locate(self, name: str, keys: Keys) -> Pair:
        """A signature key, or a tensor's name, in each graph. A frozen copy has no signature but keeps the names."""
        tensor = next((specs[name].name for specs in keys if name in specs), name)
        refs = [Ref.parse(specs[name].name if name in specs else tensor) for specs in keys]
        first, second = (ref if model.index.has(ref) else None for ref, model in zip(refs, self._models, strict=True))
        return first, second

    def _common(self, names: Iterable[object], keys: Keys) -> list[Pair]:
        pairs = [self._locate(str(name), keys) for name in names]
        return [pair for pair in pairs if None not in pair]

    @staticmethod
    def _refuse(model: Model, name: str, role: str) -> None:
        names = Names(model)
        names.tensor(name, role, Side.OUTPUT)
        names.check()

    def _fetched(self, name: str) -> Pair:
        pair = self._locate(name, self._output_keys)
        for model, ref in zip(self._models, pair, strict=True):
            if ref is None:
                self._refuse(model, name, "fetch")
        return pair

    def _pair_outputs(self, fetches: Sequence[str]) -> list[Pair]:
        if fetches:
            return list(map(self._fetched, fetches))
        keys = self._output_keys
        if pairs := self._common([*keys[0], *keys[1]], keys):
            return pairs
        for model in self._models:
            require_signature(model)
        likely = [likely_endpoints(model).outputs for model in self._models]
        if pairs := self._common([*likely[0], *likely[1]], keys):  # a signature's outputs may have been cut away
            return pairs
        gives = [f"{m.path} gives {listing(refs) or 'nothing'}." for m, refs in zip(self._models, likely, strict=True)]
        hint = [" ".join(gives), "Name tensors that both have with --fetch."]
        raise usage("the graphs have no output in common", hint, "", "no-common-output")

    def tensors(self, pairs: Mapping[str, Pair], side: int) -> dict[str, Ref]:
        return {name: ref for name, pair in pairs.items() if (ref := pair[side])}

    def _lacking(self, side: int) -> list[Ref]:
        index, fed = self._models[side].index, set(self.tensors(self.inputs, side).values())
        return unfed(index, index.needed_by(self.tensors(self.outputs, side).values(), fed), fed)

    def _add_inputs(self, pairs: Iterable[Pair]) -> None:
        for pair in pairs:
            self.inputs.setdefault(name_of(pair), pair)

    def _pair_other_inputs(self) -> None:
        keys = self._input_keys
        self._add_inputs(self._common([*keys[0], *keys[1]], keys))
        for side in (1, 0):  # a cut point of one graph is fed in the other too
            self._add_inputs(self._common(self._lacking(side), keys))
        first, second = self._lacking(0), self._lacking(1)
        if len(first) == len(second) == 1:  # the one input left was renamed
            self._add_inputs([(first[0], second[0])])
            return
        self._add_inputs([*((ref, None) for ref in first), *((None, ref) for ref in second)])
        for ref in (*first, *second):
            message = f"only one graph has the input {ref}, so it gets a random value"
            self.findings.append(warning("unpaired-input", message, "Give it one with --feed.", str(ref)))
