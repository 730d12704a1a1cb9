"""The features that a model's inputs take, for `inspect`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tfctl.graphs.analysis.features import Feature, parsed_features
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.runtime.graph import Ref


@dataclass(frozen=True, kw_only=True)
class InputFeature(Feature):
    #: The tensor that takes the Examples. None if the graph reads them by itself.
    input: str | None


def input_features(model: Model, inputs: Iterable[Ref]) -> list[InputFeature]:
    """Those of the likely inputs and of every signature's, or failing these, all that the graph parses."""
    index = model.index
    if not index.has_op(traits.EXAMPLE_PARSERS):
        return []
    keyed = (Ref.parse(spec.name) for signature in model.signatures.values() for spec in signature.inputs.values())
    # Signatures often take the same Examples, each through an input of its own. The first stands for them all.
    first_input: dict[tuple[Feature, ...], str | None] = {}
    for ref in dict.fromkeys([*inputs, *keyed]):
        if features := parsed_features(index, ref):
            first_input.setdefault(tuple(features), str(ref))
    found = first_input or {tuple(parsed_features(index, None)): None}
    return [InputFeature(**vars(feature), input=name) for features, name in found.items() for feature in features]
