"""`tfctl inspect`: what a graph holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfctl.buffers.in_graph import survey
from tfctl.buffers.proving.proofs import proved_hangs
from tfctl.execution.permissions import all_uses, denied_ops
from tfctl.files.suffixes import DOT
from tfctl.findings import Finding, as_warnings, note
from tfctl.graphs.analysis.checking.diagnosis import attempt_import
from tfctl.graphs.analysis.checking.faults import Subject
from tfctl.graphs.analysis.checking.unfilled import unfilled_warnings
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.resources import table_initializers
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.analysis.side_effects import MOST_LISTED, SideEffect, side_effects
from tfctl.graphs.formats.companions import assets, incomplete_parts
from tfctl.graphs.formats.model import Model, Signature, keys_by_tensor
from tfctl.graphs.formats.object_graph import object_notes
from tfctl.graphs.formats.write_dot import to_dot
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.loading import load_model
from tfctl.graphs.passes.inline import inlined
from tfctl.inspecting.description import Description, InputFeature, elements_of, input_features
from tfctl.inspecting.layers import Layer, layers_of, output_layers
from tfctl.inspecting.nodes import NodeDetail, NodeLine, node_detail, node_line
from tfctl.inspecting.options import InspectOptions
from tfctl.inspecting.picture.boxes import picture_of
from tfctl.inspecting.picture.elements import Picture
from tfctl.inspecting.pipelines import (
    GraphArea,
    GraphDataset,
    GraphQueue,
    area_report,
    dataset_faults,
    datasets_of,
    queues_of,
    with_producers,
)
from tfctl.inspecting.training_mode import training_mode
from tfctl.inspecting.warm_up import unreadable_warm_up
from tfctl.notation import listing
from tfctl.process.context import Context
from tfctl.runtime import dtypes, protos, registry
from tfctl.runtime.graph import Ref, TensorSpec


@dataclass(frozen=True)
class KeyedSpec(TensorSpec):
    """An input or output that a signature has."""

    key: str
    #: The layer that gives it, if its key is only a number, as in output_0.
    layer: str | None = None


@dataclass(frozen=True)
class InspectReport:
    format: str
    text: bool
    nodes: int
    functions: int
    producer: int
    written_by: str
    keras_version: None
    tags: list[str]
    imports: bool
    parameters: int
    parameter_bytes: int
    model_ops: dict[str, int]
    model_parameters: int
    flops: int | None
    layers: list[Layer] | None
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    ops: dict[str, int]
    unknown_ops: list[str]
    devices: list[str]
    signatures: dict[str, Signature]
    readers: list[dict[str, object]]
    node: NodeDetail | None
    node_list: list[NodeLine] | None
    findings: list[Finding]
    staging_areas: list[GraphArea]
    queues: list[GraphQueue]
    datasets: list[GraphDataset]
    features: list[InputFeature]
    side_effects: list[SideEffect]


def _parameters(index: GraphIndex) -> Iterator[tuple[int, str]]:
    for name in index.with_op({"Const", *traits.VARIABLES}):
        if dtypes.is_float(dtype := dtype_attribute(index.nodes[name])):
            yield elements_of(index, name), dtype


def _file_parameters(index: GraphIndex, description: Description) -> list[tuple[int, str]]:
    """Those at the top level, and the model's own inside functions."""
    inner = [
        (size, dtype_attribute(scope.nodes[name]))
        for (scope, name), size in description.parameters.items()
        if scope.function or name not in index.nodes
    ]
    return [*_parameters(index), *inner]


def _reader_attributes(node: protos.NodeDef) -> dict[str, object]:
    definition = registry.op_def(node.op)
    if definition is None:
        return {}
    return {
        a.name: attribute(node, a.name).i if a.type == "int" else text_attribute(node, a.name) for a in definition.attr
    }


def _readers(index: GraphIndex) -> Iterator[dict[str, object]]:
    for scope in index.scopes:
        for name in scope.with_op(traits.READERS):
            yield {"name": scope.label(name), "op": scope.ops[name], **_reader_attributes(scope.nodes[name])}


def _denied(subject: Subject, ops: Sequence[str]) -> list[Finding]:
    index, outputs, hint = subject.index, subject.outputs(), ""
    if needed := [op for op in ops if op in subject.needed_ops]:
        hint = f"The outputs ({listing(outputs, 3)}) need {listing(needed)}."
    elif outputs:
        hint = f"The outputs do not need it, so cut it out: {subject.cut_command('--outputs', outputs)}"
    return denied_ops(index, ops, all_uses(index, ops), hint)


def _side_effects(model: Model, outputs: Sequence[Ref]) -> list[SideEffect]:
    """Of the outputs and the set-up. That a restore op reads a checkpoint goes without saying."""
    index = model.index
    needed = with_producers(index, index.needed_by(outputs))
    running = needed | index.ancestors(model.main_op() or table_initializers(index, needed))
    restoring = index.ancestors([Ref.parse(model.meta.saver_def.restore_op_name).node] if model.meta else [])
    while_restoring = side_effects(index, restoring - running, assets(model), most=MOST_LISTED)
    effects = side_effects(index, running, assets(model), most=MOST_LISTED)
    effects += [effect for effect in while_restoring if not effect.reads]
    # A node that no output needs still connects when it is fetched.
    anywhere = side_effects(index, index.nodes, assets(model), most=MOST_LISTED)
    return list(dict.fromkeys([*effects, *(effect for effect in anywhere if effect.connects)]))


def _place_to_cut(subject: Subject, inputs: Sequence[Ref]) -> Iterator[Finding]:
    index = subject.index
    if inputs and (op := index.ops[inputs[0].node]) in traits.PIPELINE_ENDS:
        batches = [ref for ref in inputs if index.ops[ref.node] in traits.PIPELINE_ENDS]
        needed = index.needed_by(subject.outputs(), batches)
        used = [ref for ref in batches if any(edge.node in needed for edge in index.readers_of(ref))]
        message = f"the data comes from {inputs[0].node} ({op}), so that is the place to cut"
        hint = f"Feed it, or: {subject.cut_command('--inputs', used or inputs[:1])}"
        yield note("queue-input", message, hint, inputs[0].node)


def _keyed(refs: Sequence[Ref], specs: Specs, sides: Iterable[Mapping[str, TensorSpec]]) -> list[TensorSpec]:
    keys = {ref: key for side in sides for ref, key in keys_by_tensor(side).items()}
    return [KeyedSpec(**vars(specs[ref]), key=keys[ref]) if ref in keys else specs[ref] for ref in refs]


def _with_layers(outputs: list[TensorSpec], description: Description) -> list[TensorSpec]:
    numbered = [each for each in outputs if isinstance(each, KeyedSpec) and re.fullmatch(r"output_\d+", each.key)]
    layers = output_layers(description) if numbered else {}
    named = {each.name: replace(each, layer=layers.get(Ref.parse(each.name))) for each in numbered}
    return [named.get(each.name, each) for each in outputs]


def inspect_graph(request: InspectOptions, context: Context, draw: Callable[[Picture], None] | None) -> InspectReport:
    model = load_model(request.graph, request.loading, context)
    shown = inlined(model) if request.inline else model
    if picture := context.files.file(request.dot, DOT):
        picture.write(to_dot(shown.index).encode())
    index, endpoints = model.index, likely_endpoints(model)
    subject = Subject(index, model.label, outputs=lambda: endpoints.outputs, init=model.main_op())
    attempt = attempt_import(subject, model.serialized())
    specs = Specs(model, attempt.graph)
    surveyed, area_findings = survey(index)
    areas = list(map(area_report, surveyed))
    description = Description(model, endpoints.outputs)
    findings = [
        *as_warnings(attempt.findings),
        *_denied(subject, request.deny_ops),
        *_place_to_cut(subject, endpoints.inputs),
        *unfilled_warnings(model, endpoints.outputs),
        *area_findings,
        *dataset_faults(index),
        *proved_hangs(index, endpoints),
        *description.findings,
        *object_notes(model),
        *incomplete_parts(model),
        *training_mode(description),
        *unreadable_warm_up(model),
    ]
    if draw:
        draw(picture_of(description, findings, request.scope))
    parameters = _file_parameters(index, description)
    signatures = model.main_signatures()
    info = model.meta.meta_info_def if model.meta else None
    return InspectReport(
        format=model.exported_from or model.format,
        text=model.text,
        nodes=len(index.node_list),
        functions=len(model.graph_def.library.function),
        producer=model.graph_def.versions.producer,
        written_by=info.tensorflow_version if info else "",
        keras_version=None,
        tags=list(info.tags) if info else [],
        imports=attempt.results is not None,
        parameters=sum(size for size, _ in parameters),
        parameter_bytes=sum(size * dtypes.size(dtype) for size, dtype in parameters),
        model_ops=description.ops(),
        model_parameters=sum(description.parameters.values()),
        flops=description.flops.total,
        layers=layers_of(description) if request.layers else None,
        inputs=_keyed(endpoints.inputs, specs, (signature.inputs for signature in signatures)),
        outputs=_with_layers(_keyed(endpoints.outputs, specs, (each.outputs for each in signatures)), description),
        ops=dict(Counter(each.op for each in index.node_list).most_common()),
        unknown_ops=sorted({op for scope in index.scopes for op in scope.by_op if scope.definition(op) is None}),
        devices=sorted({device for scope in index.scopes for device in scope.pins()}),
        signatures=model.signatures,
        readers=list(_readers(index)),
        node=None if request.node is None else node_detail(model, request.node, specs),
        node_list=list(map(node_line, shown.index.node_list)) if request.list_nodes else None,
        findings=findings,
        staging_areas=areas,
        queues=queues_of(index),
        datasets=list(datasets_of(index)),
        features=input_features(model, endpoints.inputs),
        side_effects=_side_effects(model, endpoints.outputs),
    )
