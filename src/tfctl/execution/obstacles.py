"""What would stop a run, found before it starts."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Sequence

from tfctl.execution.feeds.json_examples import sample_feed
from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.analysis import strings
from tfctl.graphs.analysis.checking import checks
from tfctl.graphs.analysis.checking.faults import Fault, Subject, group
from tfctl.graphs.analysis.composites import Composite, composite_inputs
from tfctl.graphs.analysis.features import ExampleSpec, with_features
from tfctl.graphs.analysis.shapes import Specs, describe
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import count, flag, listing, show_shape
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec

_MOST_SAMPLE_VALUES = 64


def unfed(index: GraphIndex, nodes: set[str], given: Container[Ref]) -> list[Ref]:
    """The inputs among `nodes` that have no value: placeholders, and queues that nothing here fills."""
    inputs = [Ref(name, 0) for name in index.with_op(traits.PLACEHOLDERS) if name in nodes]
    waiting = [name for name in index.with_op(traits.WAITS_FOR_ITEM) if name in nodes]
    if waiting and not index.run_by(nodes, traits.PUTS):
        for name in waiting:
            used = {edge.source_index for edge in index.consumers.get(name, ()) if edge.node in nodes} - {CONTROL}
            inputs += [Ref(name, number) for number in sorted(used or {0})]
    return [ref for ref in inputs if ref not in given]


def _sample_value(spec: TensorSpec) -> str:
    """A boolean is most often a training flag, which ones would turn on."""
    if isinstance(spec, ExampleSpec):
        return sample_feed(spec)
    if spec.dtype == "bool" and not spec.shape:
        return "false"
    fill = "zeros" if spec.dtype == "bool" else "ones"
    # With more open than the batch, 1 may be too small. A run can say so only of a shape that the user did not give.
    if spec.shape and None in spec.shape and None not in spec.shape[1:]:
        return f"{fill}:{show_shape([dim or 1 for dim in spec.shape])}"
    return fill


def _sample_parts(composite: Composite, specs: Specs) -> Iterator[tuple[str, str]]:
    """The smallest ragged or sparse input. Ones would make no valid row splits or indices."""
    sizes = [size or 1 for size in composite.shape or (1,) * len(composite.parts)]
    if composite.is_sparse:
        indices, _, dense_shape = composite.parts
        if composite.shape:
            yield indices, f"zeros:1x{len(sizes)}"
            yield dense_shape, json.dumps(sizes, separators=(",", ":"))
        return
    values, *splits = composite.parts
    rows = sizes[0]
    for name, width in zip(splits, sizes[1:], strict=False):
        if rows > _MOST_SAMPLE_VALUES:  # too many to spell out
            return
        yield name, json.dumps([row * width for row in range(rows + 1)], separators=(",", ":"))
        rows *= width
    element = [size or 1 for size in (specs[Ref.parse(values)].shape or ())[1:]]
    yield values, f"ones:{show_shape([rows, *element])}"


def _sample_files(index: GraphIndex, missing: Sequence[Ref], needed: set[str]) -> Iterator[tuple[Ref, str]]:
    """A generated string is no sound or picture, so an input that the graph decodes needs a file of the user's."""
    tracer = strings.PickedStrings(index, needed)
    for decoders, value in ((traits.SOUND_DECODERS, "@sound.wav"), (traits.PICTURE_DECODERS, "@picture.jpg")):
        decoded = tracer.decoded_by(decoders)
        yield from ((ref, value) for ref in missing if strings.Place(index, ref) in decoded)


def missing_feeds(model: Model, missing: Sequence[Ref], needed: set[str], first_value: str = "") -> TfctlError:
    """`first_value` is what to offer for the first input, in place of a generated value."""
    specs, keys = Specs(model), keys_by_tensor((model.signature() or NO_SIGNATURE).inputs)
    values = {ref: _sample_value(with_features(specs[ref], model.index, needed)) for ref in missing}
    values.update(_sample_files(model.index, missing, needed))
    for signature in model.signatures:
        for composite in composite_inputs(model.original, signature):
            if all(Ref.parse(part) in values for part in composite.parts):
                values.update((Ref.parse(part), value) for part, value in _sample_parts(composite, specs))
    if first_value:
        values[missing[0]] = first_value
    feeds = [flag("--feed", f"{keys.get(ref, str(ref).removesuffix(':0'))}={value}") for ref, value in values.items()]
    hint = ["Add: " + " ".join(feeds)]
    if queues := [ref.node for ref in missing if model.index.ops[ref.node] not in traits.PLACEHOLDERS]:
        hint.insert(0, f"Nothing fills {listing(dict.fromkeys(queues))} here, so it would wait for ever.")
        hint.append(f"Or run the graph's own input pipeline: {flag('tfctl pipeline', model.label)}")
    if queues and len(queues) == len(missing):
        message = f"deadlock: nothing fills {listing(dict.fromkeys(queues))}, so it would wait for ever"
        return TfctlError(Exit.STUCK, error("deadlock", message, hint[1:], ", ".join(map(str, missing))))
    described = listing((describe(specs[ref]) for ref in missing), 50)
    message = f"{count(len(missing), 'input has', 'inputs have')} no value: {described}"
    return TfctlError(Exit.USAGE, error("missing-feed", message, hint, ", ".join(map(str, missing))))


def refuse_absent_devices(index: GraphIndex, needed: set[str], place: Place) -> None:
    faults, hint = [], "Add --clear-devices to run it on --device."
    for scope, running in index.scopes_run_by(needed):
        for device, names in scope.pins().items():
            if not place.has(device):
                message = f"pinned to '{device}', which is not available"
                faults += [Fault("device-pin", "error", message, hint, scope.label(n)) for n in names if n in running]
    if faults:
        raise TfctlError(Exit.UNAVAILABLE, *group(faults))


def refuse_unknown_attributes(model: Model, running: set[str]) -> None:
    """TensorFlow would ignore one, and so compute something else than the graph's author did."""
    subject, faults = Subject(model.index, model.label), list[Fault]()
    for scope, names in model.index.scopes_run_by(running):
        labels = {scope.label(name) for name in scope.nodes if name in names}
        faults += [fault for fault in checks.unknown_attributes(subject, scope) if fault.node in labels]
    if faults:
        raise TfctlError(Exit.NO, *(finding.at("error") for finding in group(faults)))


def refuse_python_ops(index: GraphIndex, needed: set[str]) -> None:
    if faults := [checks.python_op(scope, name) for scope, name in index.run_by(needed, traits.PYTHON)]:
        raise TfctlError(Exit.FAILED, *(finding.at("error") for finding in group(faults)))
