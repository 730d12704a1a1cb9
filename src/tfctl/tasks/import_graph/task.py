"""`tfctl import`: TensorFlow's importer, with the checks on names and mappings that it leaves out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from tfctl.files.outputs import FileOutput
from tfctl.findings import Exit, Finding, TfctlError, error, has_error, warning
from tfctl.graphs.analysis.checks import Subject
from tfctl.graphs.analysis.diagnosis import attempt_import
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.shapes import Specs, describe, wrong_name
from tfctl.graphs.formats.model import Model
from tfctl.graphs.formats.write_graph_def import save_graph
from tfctl.graphs.passes.cut import drop_stale_colocation, prune
from tfctl.notation import Shape, compatible, count, flag, listing, nearest
from tfctl.runtime import dtypes
from tfctl.runtime.graph import CONTROL, Graph, ImportOptions, ImportResults, Ref
from tfctl.tasks.import_graph.destination import Destination
from tfctl.tasks.import_graph.request import ImportRequest


@dataclass(frozen=True)
class ReturnTensor:
    requested: str
    name: str
    node: str
    index: int
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class ReturnNode:
    requested: str
    name: str
    op: str


@dataclass(frozen=True)
class ImportReport:
    format: str
    nodes: int
    imported: bool
    findings: list[Finding]
    return_tensors: list[ReturnTensor] = field(default_factory=list)
    return_nodes: list[ReturnNode] = field(default_factory=list)
    missing_unused_key_names: list[str] = field(default_factory=list)
    missing_unused_key_indexes: list[int] = field(default_factory=list)
    suggested_return_tensors: list[str] = field(default_factory=list)
    tensorflow_message: str = ""


def _name_clashes(model: Model, request: ImportRequest, taken: set[str]) -> Iterator[Finding]:
    """TensorFlow refuses a clash only when there is no prefix. Under one it leaves two nodes with the same name."""
    scope = request.prefix.removesuffix("/") + "/" if request.prefix else ""
    if request.uniquify_prefix if scope else request.uniquify_names:
        return
    if clashes := [scope + name for name in model.index.nodes if scope + name in taken]:
        hint = (
            "Add --uniquify-prefix, or choose another --prefix." if scope else "Add --prefix NAME, or --uniquify-names."
        )
        yield error("name-clash", f"the destination already has {listing(clashes)}", hint, ", ".join(clashes[:100]))


def _check_mappings(model: Model, input_map: Mapping[Ref, Ref], destination: Graph, specs: Specs) -> Iterator[Finding]:
    for source, target in input_map.items():
        consumed = bool(model.index.readers_of(source))
        if not consumed and model.index.has(source):
            hint = "Check that it is the tensor you meant; tfctl inspect --node shows a node's consumers."
            yield warning("unused-key", f"nothing consumes the input-map key '{source}'", hint, str(source))
        if source.index == CONTROL or not (consumed or model.index.has(source)):
            continue
        old, new = specs[source], destination.spec(target)
        message = f"the input map puts {describe(new)} in place of {describe(old)}"
        if old.dtype not in (new.dtype, "unknown"):
            hint = f"Map a {old.dtype} tensor, or cast this one first."
            yield Finding("dtype-mismatch", "error" if consumed else "warning", message, hint, str(source))
        elif not compatible(old.shape, new.shape):
            yield warning(
                "shape-mismatch", message, "TensorFlow does not compare them. Reshape the tensor first.", str(source)
            )


def _missing_key(model: Model, key: Ref, target: Ref, specs: Specs, inputs: list[Ref]) -> Finding:
    index = model.index
    hint = f"The graph's inputs are {specs.describe(inputs)}.\n" if inputs else ""
    if key.node in index.nodes:
        message = (
            f"input-map key '{key}' does not exist: {key.node} has "
            f"{count(len(index.output_types(key.node) or ()), 'output')}"
        )
        better = [Ref(key.node, 0)] if index.has(Ref(key.node, 0)) else inputs
    else:
        message = f"input-map key '{key}' is not in {model.path}"
        close = nearest(key.node, (ref.node for ref in inputs), 1) or nearest(key.node, index.nodes, 1)
        better = [Ref(name, min(key.index, 0)) for name in close] or (inputs if key.index != CONTROL else [])
    if better:
        hint += f"Try: {flag('--input-map', f'{better[0]}={target}'.removesuffix(':0'))}"
    return error("missing-key", message, hint.strip(), str(key))


def _save(graph: Graph, results: ImportResults, request: ImportRequest, output: FileOutput) -> None:
    graph_def = graph.to_graph_def()
    if request.prune:
        graph_def = prune(graph_def, [*(ref.node for ref in results.tensors), *results.nodes])
    elif not request.validate_colocation:
        names = {node.name for node in graph_def.node}
        for node in graph_def.node:
            drop_stale_colocation(node, names)
    save_graph(graph_def, output)


def import_graph(
    model: Model, request: ImportRequest, base: Model | None = None, output: FileOutput | None = None
) -> ImportReport:
    index, specs = model.index, Specs(model)
    endpoints = cache(lambda: likely_endpoints(model))
    destination = Destination(model, request, base, specs)
    # Wrong names are left out of the import, so that it can still report on everything else.
    input_map = {key: target for key, target in destination.input_map.items() if destination.graph.has(target)}
    tensors = [(text, ref) for text, ref in request.return_tensors if ref in input_map or index.has(ref)]
    nodes = [name for name in request.return_nodes if name in index.nodes]
    wrong = [
        wrong_name(model, text, ref, "return tensor")
        for text, ref in request.return_tensors
        if (text, ref) not in tensors
    ]
    wrong += [wrong_name(model, name, Ref(name, CONTROL), "return node") for name in request.return_nodes]
    own_findings = cache(
        lambda: [
            *_name_clashes(model, request, destination.names),
            *_check_mappings(model, input_map, destination.graph, specs),
        ]
    )

    def explained() -> list[str] | None:
        mistyped = [Ref.parse(finding.where) for finding in own_findings() if finding.code == "dtype-mismatch"]
        return [edge.node for key in mistyped for edge in index.readers_of(key)] if has_error(own_findings()) else None

    options = ImportOptions(
        request.prefix,
        input_map,
        [ref for _, ref in tensors],
        nodes,
        [name for name in destination.control_deps if name in destination.names],
        request.uniquify_names,
        request.uniquify_prefix,
        request.default_device,
        request.validate_colocation,
    )
    mapped = {
        key: 0 if key.index == CONTROL else dtypes.code(destination.graph.dtype(to)) for key, to in input_map.items()
    }
    asked = [*options.return_tensors, *(Ref(name, CONTROL) for name in nodes)]
    subject = Subject(
        index, mapped, request.validate_colocation, lambda: asked or endpoints().outputs, model.path, model.main_op()
    )
    attempt = attempt_import(subject, model.serialized(), options, destination.fresh, explained)
    findings = [*filter(None, wrong), *destination.wrong_names(), *own_findings()]
    results, graph = attempt.results, attempt.graph

    missing = results.missing_unused_keys if results else []
    if results is None or not input_map.keys() >= set(
        missing
    ):  # TensorFlow 2.16 garbles the names if there are several
        missing = sorted(key for key in input_map if not index.has(key) and not index.readers_of(key))
    for key in missing:
        finding = _missing_key(model, key, input_map[key], specs, endpoints().inputs)
        findings.append(finding.at("warning") if request.allow_missing else finding)
    findings += attempt.findings
    if results is None:
        report = ImportReport(
            model.format, len(index.node_list), False, findings, tensorflow_message=attempt.tensorflow_message
        )
    else:
        report = ImportReport(
            model.format,
            len(index.node_list),
            True,
            findings,
            [
                ReturnTensor(text, str(ref), *ref, graph.dtype(ref), graph.shape(ref))
                for (text, _), ref in zip(tensors, results.tensors, strict=True)
            ],
            [ReturnNode(text, name, index.ops[text]) for text, name in zip(nodes, results.nodes, strict=True)],
            [key.node for key in missing],
            [key.index for key in missing],
            [] if request.return_tensors or request.return_nodes else [str(ref) for ref in endpoints().outputs[:5]],
        )
    if results is None or has_error(findings):
        raise TfctlError(Exit.NO, *findings, report=report)
    if output:
        _save(graph, results, request, output)
    return report
