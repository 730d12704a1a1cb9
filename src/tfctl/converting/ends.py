"""Where the result of `convert` starts and stops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.converting.options import ConvertOptions, NamedTensor
from tfctl.converting.settings import find_settings, parse_settings
from tfctl.findings import usage
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, Signature, keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.names import Names, Side
from tfctl.graphs.passes.set_values import Setting
from tfctl.notation import check_new_name
from tfctl.process.context import Context
from tfctl.runtime.graph import CONTROL, Ref


@dataclass(frozen=True)
class End:
    ref: Ref
    #: Its key in a SavedModel.
    key: str | None = None
    #: Whether the user chose the key. It then names the node too.
    is_named: bool = False


@dataclass(frozen=True)
class Ends:
    #: With calls inlined, if an inner name needs that.
    model: Model
    #: The tensors that become placeholders.
    points: list[End]
    outputs: list[End]
    input_keys: dict[Ref, str]
    init: list[str]
    settings: dict[Ref, Setting]
    #: The signatures that a SavedModel keeps as they are, and those of their inputs that are not cut.
    signatures: Sequence[str] = ()
    entries: Sequence[End] = ()


def is_used(index: GraphIndex, ref: Ref, outputs: list[Ref], needed: set[str]) -> bool:
    return ref in outputs or any(edge.node in needed for edge in index.readers_of(ref))


def _default_points(model: Model, signature: Signature | None, outputs: list[Ref]) -> list[Ref]:
    """A signature's input need not be a placeholder, and a queue would leave the result unfeedable."""
    index = model.index
    if signature:
        likely = list(keys_by_tensor(signature.inputs))
    else:
        likely = [ref for ref in likely_endpoints(model).inputs if index.ops[ref.node] in traits.PIPELINE_ENDS]
    needed = index.ancestors((ref.node for ref in outputs), set(likely))
    used = [ref for ref in likely if is_used(index, ref, outputs, needed)]
    return [ref for ref in used if index.ops.get(ref.node) != "PlaceholderWithDefault"]


def _end(names: Names, given: NamedTensor, side: Side, keys: dict[Ref, str]) -> End:
    text = given.tensor if given.name is None else f"{given.name}={given.tensor}"  # a key may hold an =
    if given.name is not None and text not in keys.values():
        check_new_name(given.name, f"--{side.value}s")
        return End(names.tensor(given.tensor, side.value, side), given.name, is_named=True)
    if side is Side.OUTPUT and names.model.index.output_types(text) == []:  # such as an initialiser
        return End(Ref(text, CONTROL))
    ref = names.tensor(text, side.value, side)
    return End(ref, keys.get(ref))


def _refuse_repeats(points: list[End], outputs: list[End]) -> None:
    named = [end.key for end in points + outputs if end.is_named]
    if twice := [name for name in named if named.count(name) > 1]:
        raise usage(f"the name '{twice[0]}' is given to two tensors", "Give each its own.", twice[0] or "")
    refs = [end.ref for end in points]
    if both := [ref for ref in refs if refs.count(ref) > 1]:
        raise usage(f"--inputs: {both[0]} is given two names", "Give it one.", "--inputs")


def _whole_signatures(ends: Ends, kept: Sequence[str]) -> Ends:
    """An input is cut only if no signature computes it. One often takes Examples, and another their features."""
    index, signatures = ends.model.index, [ends.model.signatures[name] for name in kept]
    inputs, outputs, computed = dict[Ref, str](), dict[Ref, str](), set[str]()
    for signature in signatures:
        own_inputs, own_outputs = keys_by_tensor(signature.inputs), keys_by_tensor(signature.outputs)
        computed |= index.needed_by(own_outputs, own_inputs)
        inputs, outputs = own_inputs | inputs, outputs | own_outputs
    if absent := [ref for ref in (*inputs, *outputs) if not index.has(ref)]:
        message = f"a signature of {ends.model.label} names {absent[0]}, which is not in its graph"
        raise usage(message, "Choose a sound one with --signature.", str(absent[0]), "unknown-name")
    given = [End(ref, key) for ref, key in inputs.items() if ref not in ends.settings]
    stay = [end for end in given if end.ref.node in computed or index.ops[end.ref.node] == "PlaceholderWithDefault"]
    return replace(
        ends,
        points=[end for end in given if end not in stay],
        outputs=[End(ref, key) for ref, key in outputs.items()],
        input_keys=inputs,
        signatures=kept,
        entries=stay,
    )


def choose_ends(model: Model, request: ConvertOptions, context: Context) -> Ends:
    signature = model.signature(request.signature)
    names, keyed = Names(model, signature), signature or NO_SIGNATURE
    input_keys, output_keys = keys_by_tensor(keyed.inputs), keys_by_tensor(keyed.outputs)
    points = list(dict.fromkeys(_end(names, each, Side.INPUT, input_keys) for each in request.inputs))
    outputs = list(dict.fromkeys(_end(names, each, Side.OUTPUT, output_keys) for each in request.outputs))
    init = [names.node(name, "init node") for name in request.init]
    typed = find_settings(names, request.settings)
    names.check()
    _refuse_repeats(points, outputs)
    if both := [end.ref for end in points if end.ref in typed]:
        raise usage(f"{both[0]} is in both --inputs and --set", "Leave it out of one.", "--set")
    settings = parse_settings(names.model, typed, context)
    ends = Ends(model=names.model, points=points, outputs=outputs, input_keys=input_keys, init=init, settings=settings)
    if request.to_saved_model and model.signatures and not (points or outputs):
        return _whole_signatures(ends, [request.signature] if request.signature else list(model.signatures))
    if not outputs:
        outputs = [End(ref, key) for ref, key in names.default_outputs()]
        if not points:
            likely = _default_points(model, signature, [end.ref for end in outputs])
            points = [End(ref, input_keys.get(ref)) for ref in likely if ref not in typed]
    return replace(ends, points=points, outputs=outputs)
