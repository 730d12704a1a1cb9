"""Finding what is left of training in an export: dropout, noise, and batch norm on the batch's own statistics."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from tfctl.findings import Finding, note, warning
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.ir.walk import walk
from tfctl.inspecting.description import Description
from tfctl.inspecting.layers import layer_names
from tfctl.notation import MAX_RANK, listing
from tfctl.runtime import constants
from tfctl.runtime.graph import Ref

_UNIFORM = traits.ops("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
_NORMAL = traits.ops("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2")
#: The most ops between a variance and the root that divides by it. A loss has the first and not the second.
_STEPS_TO_RSQRT = 7
_ADDITIONS = ("Add", "AddV2")
_AUGMENTING_LAYER = re.compile(r"random_(flip|rotation|zoom|translation|contrast|brightness|crop)")
_DROPOUT, _SAMPLES = "dropout is on in", ""


def _numbers(scope: Scope, ref: Ref) -> list[float] | None:
    """Of a small constant, such as a rate or a list of axes."""
    if (constant := scope.constant(ref)) is not None and constants.elements(constant.tensor_shape) <= MAX_RANK:
        with suppress(ValueError):  # it is damaged
            values = constants.read_tensor(constant).ravel()
            return list(map(float, values)) if values.dtype.kind in "fiuV" else None
    return None


def _carrying_data(scope: Scope) -> set[str]:
    """The nodes that depend on an input's values, and not only on its shape."""
    inputs = [*scope.with_op(traits.INPUTS | traits.PIPELINE_ENDS), *scope.arguments]
    starts = [name for name in inputs if _scalar(scope, Ref(name, 0)) is None]
    return set(
        walk(starts, lambda name: [each for each in scope.data_users(name) if scope.ops[each] not in traits.SHAPE_ONLY])
    )


def _scalar(scope: Scope, ref: Ref, depth: int = 8) -> float | None:
    """Its value when nothing is fed, if constants plainly give it."""
    op = scope.ops.get(ref.node)
    if not depth or op not in ("PlaceholderWithDefault", "Identity", "Cast", "Sub"):
        numbers = _numbers(scope, ref) or []
        return numbers[0] if len(numbers) == 1 else None
    values = [value for each in scope.data_inputs(ref.node) if (value := _scalar(scope, each, depth - 1)) is not None]
    return values[0] - sum(values[1:]) if len(values) == 1 + (op == "Sub") else None


def _drops_some(scope: Scope, name: str) -> bool:
    """Whether a mask is made with a rate above 0, or in TF1's way with a share below 1 to keep."""
    is_floor = scope.ops[name] == "Floor"
    inputs = scope.data_inputs(scope.data_inputs(name)[0].node if is_floor else name)
    return any(_scalar(scope, ref) not in (None, is_floor) for ref in inputs)


def _use_of_noise(scope: Scope, source: str, live: set[str], data: set[str]) -> tuple[str, str] | None:
    """What a random op is for, in words, and the node where its numbers meet the data. None if a feed decides."""
    reached = list(
        walk(
            [source], lambda name: [] if name in data and name != source else live.intersection(scope.data_users(name))
        )
    )
    noise = [name for name in reached if name not in data or name == source]
    meeting = next((name for name in reached if name not in noise), source)
    masks = [name for name in noise if scope.ops[name] in ("GreaterEqual", "Floor")]
    if scope.ops[source] in _UNIFORM and masks and meeting != source:
        return (_DROPOUT, meeting) if _drops_some(scope, masks[0]) else None
    added = (ref for name in noise if scope.ops[name] in _ADDITIONS for ref in scope.data_inputs(name))
    has_mean_of_one = any(_numbers(scope, ref) == [1] for ref in added)
    if scope.ops[source] in _NORMAL and scope.ops[meeting] == "Mul" and has_mean_of_one:  # Gaussian dropout
        return _DROPOUT, meeting
    if "dropout" in source.lower():
        return None
    if scope.ops[source] in _NORMAL and scope.ops[meeting] in _ADDITIONS:
        return "noise is added in", meeting
    return "pictures are changed at random in" if _AUGMENTING_LAYER.search(source) else _SAMPLES, meeting


def _uses_batch_statistics(scope: Scope, name: str) -> bool:
    if scope.ops[name] in traits.BATCH_NORMS:  # Keras 2's layer norm borrows the op, with a scale that it fills itself
        is_training = "is_training" not in scope.nodes[name].attr or attribute(scope.nodes[name], "is_training").b
        return is_training and all(scope.ops.get(ref.node) != "Fill" for ref in scope.data_inputs(name)[1:2])
    inputs = scope.data_inputs(name)
    is_variance = len(inputs) == 2 and scope.ops.get(inputs[0].node) in ("SquaredDifference", "Square")
    if not (is_variance and 0 in (_numbers(scope, inputs[1]) or ())):
        return False
    if "norm" not in name.lower() and not any(
        scope.ops.get(each) in traits.PRODUCTS for each in scope.ancestors([name])
    ):
        return False  # one picture that is standardised has no batch axis
    near = {name}
    for _ in range(_STEPS_TO_RSQRT):
        near |= {user for each in near for user in scope.data_users(each)}
    return any(scope.ops[each] in ("Rsqrt", "Sqrt") for each in near)


def _left_of_training(scope: Scope, live: set[str]) -> Iterator[tuple[str, str]]:
    """What lies in a branch is left out, since an input may choose the other."""
    live = live - scope.descendants(scope.with_op(traits.SWITCHES))
    for name in filter(live.__contains__, scope.with_op({"Mean", *traits.BATCH_NORMS})):
        if _uses_batch_statistics(scope, name):
            yield "the batch's own statistics normalise", name
    if sources := [name for name in scope.with_op(traits.RANDOM | traits.SEEDED_RANDOM) if name in live]:
        data = _carrying_data(scope)
        yield from filter(None, (_use_of_noise(scope, name, live, data) for name in sources))


def training_mode(description: Description) -> Iterator[Finding]:
    """A checkpoint's graph, and any that has a training step, is meant for training."""
    model, index = description.model, description.model.index
    used = index.needed_by(description.outputs) if model.format == "saved_model" else index.nodes
    if model.format == "metagraph" or index.ops_needed_by(used) & traits.TRAINING_STEPS:
        return
    found = list(_left_of_training(index, description.sources[index]))
    for loop in filter(description.sources[index].__contains__, index.with_op(traits.LOOPS)):
        for body in map(index.body, index.callees(index.nodes[loop])[0]):
            found += [(use, loop) for use, _ in _left_of_training(body, description.sources.get(body, set()))]
    layers, by_use = layer_names(description) if found else {}, defaultdict[str, dict[str, None]](dict)
    for use, name in found:
        by_use[use][layers.get(name, name)] = None
    for use, names in by_use.items():
        if use == _SAMPLES:
            yield note(
                "random-op",
                f"it draws random numbers in {listing(names, 3)}, so its answers vary",
                "",
                next(iter(names)),
            )
        else:
            hint = "Its answers are not those of inference. Export it again, with training=False."
            yield warning(
                "training-mode", f"it was exported in training mode: {use} {listing(names, 3)}", hint, next(iter(names))
            )
