"""The kind of layer that some ops make, which gives a box its colour."""

from __future__ import annotations

from collections.abc import Collection

from tfctl.graphs.ir import traits
from tfctl.inspecting.picture.elements import Kind

_CONVOLUTIONS = traits.CONVOLUTIONS | traits.DEPTHWISE_CONVOLUTIONS | traits.TRANSPOSED_CONVOLUTIONS

#: The first kind that has one of a box's ops is the box's.
_KINDS: list[tuple[Kind, Collection[str]]] = [
    (Kind.FLOW, traits.FUNCTIONAL_CONTROL),
    (Kind.CONVOLUTION, _CONVOLUTIONS),
    (Kind.DENSE, traits.PRODUCTS),
    (Kind.TRAINING, traits.LOSSES - {"SquaredDifference"}),
    (Kind.NORMALIZATION, traits.NORMALIZATIONS),
    (Kind.POOLING, traits.POOLS),
    (Kind.ACTIVATION, traits.ACTIVATIONS),
    (Kind.DATA, traits.READS | traits.DECODERS),
]
#: Any other op says less about a box than these do.
_TELLING = [*(ops for _, ops in _KINDS), traits.ROW_GATHERS]


def importance(op: str) -> int:
    """Lowest for the op that says most about a box."""
    for number, ops in enumerate(_TELLING):
        if op in ops:
            return number
    if op in traits.CARRIERS or op in traits.PASS_THROUGH:
        return len(_TELLING) + 2
    return len(_TELLING) + 1 if op in traits.REARRANGEMENTS else len(_TELLING)


def tf1_control_flow(ops: Collection[str]) -> str:
    """What these ops hold, since TF1 has no one op for "a loop" or "a branch". Empty if neither."""
    if traits.MERGES.isdisjoint(ops):
        return ""
    if not traits.BACK_EDGES.isdisjoint(ops):
        return "a loop"
    return "" if traits.SWITCHES.isdisjoint(ops) else "a branch"


def kind_of(ops: Collection[str], ops_on_weights: Collection[str], parameters: int) -> Kind:
    for kind, telling in _KINDS:
        if any(op in telling for op in ops):
            return kind
    if any(map(traits.handles_dataset, ops)):
        return Kind.DATA
    if "Rsqrt" in ops or "Rsqrt" in ops_on_weights:  # a normalisation that is written out
        return Kind.NORMALIZATION
    if parameters > 1 and not traits.ROW_GATHERS.isdisjoint(ops):  # an embedding
        return Kind.DENSE
    return Kind.POOLING if set(ops) == {"Mean"} else Kind.OTHER
