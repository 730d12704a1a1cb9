"""Which signatures `diff --run` compares, and how their keys differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfctl.comparing.options import TrialOptions
from tfctl.graphs.formats.model import DEFAULT_SIGNATURE, Model, Signature
from tfctl.notation import listing
from tfctl.runtime.graph import Ref, TensorSpec


def _input_called(signature: Signature, name: str) -> TensorSpec | None:
    by_tensor = (spec for spec in signature.inputs.values() if Ref.parse(spec.name) == Ref.parse(name))
    return signature.inputs.get(name) or next(by_tensor, None)


def _takers(models: Sequence[Model], signatures: Sequence[str], name: str) -> list[str]:
    """The signatures that a feed is for: all that take such a value under its name, or else the first."""
    found = {
        each: (spec.dtype, spec.shape)
        for each in signatures
        for model in reversed(models)
        if (spec := _input_called(model.signatures[each], name))
    }
    kinds = list(found.values())
    return [each for each, kind in found.items() if kind == kinds[0]] or [signatures[0]]


def trials_of(models: Sequence[Model], request: TrialOptions) -> list[TrialOptions]:
    """One for each signature that both models have, the default first. Other graphs get one trial."""
    a, b = models
    common = sorted(a.signatures.keys() & b.signatures.keys(), key=lambda name: (name != DEFAULT_SIGNATURE, name))
    common = [name for name in common if a.signatures[name].outputs and b.signatures[name].outputs]
    if request.signature or request.fetches or not common:
        return [request]
    takers = {name: _takers(models, common, name) for name, _ in request.feeds}
    return [
        replace(request, signature=each, feeds=[feed for feed in request.feeds if each in takers[feed[0]]])
        for each in common
    ]


def _other_keys(name: str, a: Signature, b: Signature, have_keys: bool) -> Iterator[str]:
    for role, first, second in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
        if not have_keys and len(first) == len(second) == 1:
            continue
        for side, own, other in (("A", first, second), ("B", second, first)):
            if alone := [key for key in own if key not in other]:
                yield f"only {side} has the {role} {listing(alone)} in {name}"


def key_differences(models: Sequence[Model], request: TrialOptions) -> Iterator[str]:
    """In words. A client finds a signature, an input and an output by its key, so each of these breaks one."""
    a, b = (model.signatures for model in models)
    if not (a and b) or request.fetches:
        return
    have_keys = all(model.lite.entries[0].name for model in models if model.lite)  # an old TFLite file has none
    is_lite = any(model.lite for model in models)  # its converter keeps only the signatures that it is asked for
    if is_lite and a.keys().isdisjoint(b) and (first := models[0].signature()) and (second := models[1].signature()):
        yield from _other_keys("its signature", first, second, have_keys)
    for name in [request.signature] if request.signature else sorted(a.keys() | b.keys()):
        if name in a and name in b:
            yield from _other_keys(name, a[name], b[name], have_keys)
        elif not (request.signature or is_lite):
            yield f"only {'A' if name in a else 'B'} has the signature {name}"
