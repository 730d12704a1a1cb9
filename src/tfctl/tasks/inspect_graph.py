"""What a graph holds, for `tfctl inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfctl.findings import Finding, as_warnings, note, warning
from tfctl.graphs.analysis import checks
from tfctl.graphs.analysis.checks import Fault, Subject
from tfctl.graphs.analysis.diagnosis import attempt_import
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.roles import is_queue
from tfctl.graphs.analysis.shapes import Names, Specs
from tfctl.graphs.formats.model import Model, Signature
from tfctl.graphs.ir.attributes import show_attribute
from tfctl.graphs.ir.index import VARIABLES, GraphIndex, attribute, text_attribute
from tfctl.notation import did_you_mean, flag
from tfctl.runtime import constants, dtypes, registry
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


@dataclass(frozen=True)
class NodeLine:
    name: str
    op: str
    device: str
    inputs: list[str]


@dataclass(frozen=True)
class NodeDetail(NodeLine):
    attributes: dict[str, str]
    producers: list[TensorSpec]
    outputs: list[TensorSpec]
    consumers: list[str]


@dataclass(frozen=True)
class Summary:
    format: str
    text: bool
    nodes: int
    functions: int
    producer: int
    written_by: str
    tags: list[str]
    imports: bool
    parameters: int
    parameter_bytes: int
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


def _parameters(index: GraphIndex) -> Iterator[tuple[int, str]]:
    for name in index.with_op({"Const", *VARIABLES}):
        node = index.nodes[name]
        if dtypes.is_float(dtype := dtypes.name(attribute(node, "dtype").type)):
            shape = (
                attribute(node, "value").tensor.tensor_shape if node.op == "Const" else attribute(node, "shape").shape
            )
            yield 0 if shape.unknown_rank else constants.elements(shape), dtype


def _readers(index: GraphIndex) -> Iterator[dict[str, object]]:
    for scope in index.scopes:
        for name in scope.with_op({op for op in scope.by_op if op.removesuffix("V2").endswith("Reader")}):
            node, definition = scope.nodes[name], registry.op_def(scope.ops[name])
            values = {
                a.name: attribute(node, a.name).i if a.type == "int" else text_attribute(node, a.name)
                for a in (definition.attr if definition else ())
            }
            yield {"name": scope.label(name), "op": node.op, **values}


def _denied(index: GraphIndex, ops: Sequence[str]) -> list[Finding]:
    hint = "tfctl convert --outputs cuts it out if the outputs do not need it."
    faults = [
        (Fault("denied-op", "error", f"the graph uses the denied op {op}", hint, name), scope.label(name))
        for op in ops
        for scope in index.scopes
        for name in scope.by_op.get(op, ())
    ]
    unheard_of = [op for op in ops if not registry.op_def(op) and not any(op in scope.by_op for scope in index.scopes)]
    typos = [
        warning("unknown-name", f"--deny-op: no op is called '{op}'", did_you_mean(op, registry.op_names()), op)
        for op in unheard_of
    ]
    return checks.group(faults) + typos


def _detail(model: Model, name: str, specs: Specs) -> NodeDetail:
    index, names = model.index, Names(model)
    (name,) = names.nodes([name], "node")
    names.check()
    node = index.nodes[name]
    return NodeDetail(
        name,
        node.op,
        node.device,
        list(node.input),
        {key: show_attribute(value) for key, value in sorted(node.attr.items())},
        [TensorSpec(str(ref), "", None) if ref.index == CONTROL else specs[ref] for ref in index.inputs[name]],
        [specs[Ref(name, number)] for number in range(len(index.output_types(name) or ()))],
        list(dict.fromkeys(edge.node for edge in index.consumers.get(name, ()))),
    )


def summarize(model: Model, node: str | None = None, list_nodes: bool = False, deny_ops: Sequence[str] = ()) -> Summary:
    index, endpoints = model.index, likely_endpoints(model)
    subject = Subject(index, outputs=lambda: endpoints.outputs, path=model.path, init=model.main_op())
    attempt = attempt_import(subject, model.serialized())
    specs = Specs(model, attempt.graph)
    findings = as_warnings(attempt.findings) + _denied(index, deny_ops)
    for ref in endpoints.inputs[:1]:
        if is_queue(index.ops[ref.node]):
            message = f"the data comes from {ref.node} ({index.ops[ref.node]}), so that is the place to cut"
            findings.append(
                note(
                    "queue-input",
                    message,
                    f"Feed it, or: {subject.command('convert')} {flag('--inputs', ref)} -o cut.pb",
                    ref.node,
                )
            )
    parameters = list(_parameters(index))
    info = model.meta.meta_info_def if model.meta else None
    return Summary(
        format=model.format,
        text=model.text,
        nodes=len(index.node_list),
        functions=len(model.graph_def.library.function),
        producer=model.graph_def.versions.producer,
        written_by=info.tensorflow_version if info else "",
        tags=list(info.tags) if info else [],
        imports=attempt.results is not None,
        parameters=sum(size for size, _ in parameters),
        parameter_bytes=sum(size * dtypes.size(dtype) for size, dtype in parameters),
        inputs=[specs[ref] for ref in endpoints.inputs],
        outputs=[specs[ref] for ref in endpoints.outputs],
        ops=dict(Counter(each.op for each in index.node_list).most_common()),
        unknown_ops=sorted({op for scope in index.scopes for op in scope.by_op if scope.definition(op) is None}),
        devices=sorted({device for scope in index.scopes for device in checks.pins(scope)}),
        signatures=model.signatures,
        readers=list(_readers(index)),
        node=None if node is None else _detail(model, node, specs),
        node_list=[NodeLine(n.name, n.op, n.device, list(n.input)) for n in index.node_list] if list_nodes else None,
        findings=findings,
    )
