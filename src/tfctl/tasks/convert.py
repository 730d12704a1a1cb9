"""`tfctl convert`: mend, cut, freeze, check by importing, and write."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfctl.files.outputs import FileOutput, FolderOutput
from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.roles import is_queue
from tfctl.graphs.analysis.shapes import Names, Specs
from tfctl.graphs.execution.plan import bake_assets
from tfctl.graphs.execution.setup import assets, table_initializers
from tfctl.graphs.formats.model import Model
from tfctl.graphs.formats.write_graph_def import save_graph, serialize
from tfctl.graphs.formats.write_saved_model import write_saved_model
from tfctl.graphs.ir.index import PLACEHOLDERS, VARIABLES, GraphIndex
from tfctl.graphs.passes.cut import cut
from tfctl.graphs.passes.freeze import freeze
from tfctl.graphs.passes.mend_references import Change, mend
from tfctl.notation import count, flag, listing
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec
from tfctl.tasks.run import default_outputs


@dataclass(frozen=True)
class ConvertRequest:
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None
    freeze: bool = False
    checkpoint: str | None = None
    init: Sequence[str] = ()
    fix: bool = False


@dataclass(frozen=True)
class ConvertReport:
    nodes: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    changes: list[Change]
    #: The node to run once before the outputs, if lookup tables need filling.
    init_op: str | None
    findings: list[Finding]


@dataclass(frozen=True)
class _Part:
    graph_def: protos.GraphDef
    #: Each input and output, and its key in the model's signature.
    inputs: dict[Ref, str | None]
    outputs: dict[Ref, str | None]
    changes: list[Change]
    findings: list[Finding]
    init_op: str | None = None


def _chosen(
    model: Model, request: ConvertRequest
) -> tuple[list[Ref], dict[Ref, str | None], dict[Ref, str], list[str]]:
    """The cut points, the outputs with their keys, the keys of the signature's inputs, and the init nodes."""
    signature, names, index = model.signature(request.signature), Names(model), model.index
    inputs, outputs = (signature.inputs, signature.outputs) if signature else ({}, {})
    points = [names.tensor(name, "input", inputs, may_dangle=True) for name in request.inputs]
    # A node with no tensor, such as an initialiser, can be kept as an output too.
    asked = [
        Ref(name, CONTROL) if index.output_types(name) == [] else names.tensor(name, "output", outputs)
        for name in request.outputs
    ]
    init = names.nodes(request.init, "init node")
    names.check()
    input_keys, output_keys = ({Ref.parse(spec.name): key for key, spec in side.items()} for side in (inputs, outputs))
    if asked:
        return points, {ref: output_keys.get(ref) for ref in asked}, input_keys, init
    chosen = dict(default_outputs(model, signature))
    if not points:  # a signature's input need not be a placeholder, and a queue would leave the result unfeedable
        likely = (
            list(input_keys)
            if signature
            else [ref for ref in likely_endpoints(model).inputs if is_queue(index.ops[ref.node])]
        )
        needed = index.ancestors((ref.node for ref in chosen), set(likely))
        used = (ref for ref in likely if ref in chosen or any(edge.node in needed for edge in index.readers_of(ref)))
        points = [ref for ref in used if index.ops.get(ref.node) != "PlaceholderWithDefault"]
    return points, chosen, input_keys, init


def _extract(model: Model, request: ConvertRequest) -> _Part:
    index, specs = model.index, Specs(model)
    points, outputs, input_keys, init = _chosen(model, request)
    needed = index.ancestors((ref.node for ref in outputs if ref not in points), set(points))
    initializers = table_initializers(index, needed)
    part = cut(index, {ref: specs[ref] for ref in points}, [*outputs, *(Ref(name, CONTROL) for name in initializers)])
    graph_def, renamed = part.graph_def, part.placeholders
    outputs = {renamed.get(ref, ref): key for ref, key in outputs.items()}
    changes = [
        Change("cut", new.node, f"a placeholder stands for {ref} ({index.ops.get(ref.node, 'absent')})")
        for ref, new in renamed.items()
        if index.ops.get(ref.node) not in PLACEHOLDERS
    ]
    idle = [
        ref
        for ref in points
        if renamed[ref] not in outputs and not any(edge.node in needed for edge in index.readers_of(ref))
    ]
    findings = [warning("unused-key", f"the outputs do not depend on the input {ref}", "", str(ref)) for ref in idle]
    bake_assets(graph_def, assets(model))
    if request.freeze:
        graph_def, frozen = freeze(
            model,
            graph_def,
            list(outputs),
            [*(ref.node for ref in renamed.values()), *initializers],
            request.checkpoint,
            init,
        )
        changes += frozen
    result = GraphIndex(graph_def)
    inputs = {new: input_keys.get(ref) for ref, new in renamed.items()}
    feedable = [ref for ref in input_keys if result.ops.get(ref.node) == "PlaceholderWithDefault"]
    inputs |= {
        ref: input_keys.get(ref)
        for ref in (*feedable, *(Ref(name, 0) for name in result.with_op(PLACEHOLDERS)))
        if ref not in inputs
    }
    init_op = (
        Builder(graph_def).add("NoOp", "init_all_tables", ["^" + name for name in initializers])
        if initializers
        else None
    )
    return _Part(graph_def, inputs, outputs, changes, findings, init_op)


def _behaviour_warnings(changes: Sequence[Change]) -> Iterator[Finding]:
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in changes:
        if change.changes_behaviour:
            nodes[change.code, change.change].append(change.node)
    for (code, text), names in nodes.items():
        yield warning(
            code,
            f"{listing(names, 3)}: {text}",
            "Check that the outputs are still what you expect.",
            ", ".join(names[:100]),
        )


def _advice(model: Model, part: _Part, to_folder: bool) -> Iterator[Finding]:
    if to_folder:
        return
    if part.init_op:
        hint = (
            f"Run the node {part.init_op} once in each session, before the outputs. In tfctl run: "
            f"{flag('--init', part.init_op)}"
        )
        yield note("table-init", "the result has lookup tables, and keeps their initialisers", hint, part.init_op)
        if paths := sorted(set(assets(model).values())):
            yield note(
                "assets",
                f"the result may read {listing(paths)} by absolute path",
                "--to saved-model takes the files along.",
            )
    if model.format == "saved_model" and (
        variables := [node.name for node in part.graph_def.node if node.op in VARIABLES]
    ):
        yield note(
            "not-frozen",
            f"the result has {count(len(variables), 'variable')} but not their values",
            "Add --freeze to fold them in.",
        )


def _keyed(refs: Mapping[Ref, str | None], specs: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
    """Signature keys: the model's own, else the tensor's name made into an identifier."""
    keyed: dict[str, TensorSpec] = {}
    for (ref, key), spec in zip(refs.items(), specs, strict=True):
        key = key or re.sub(r"\W", "_", str(ref).removesuffix(":0"))
        while key in keyed:
            key += "_"
        keyed[key] = spec
    return keyed


def convert(model: Model, request: ConvertRequest, output: FileOutput | FolderOutput) -> ConvertReport:
    to_folder = isinstance(output, FolderOutput)
    request = replace(request, freeze=request.freeze or to_folder)
    mended = []
    if request.fix:
        mended = mend(model.graph_def)
        model = replace(model, data=None)
    has_state = any(op in VARIABLES or "Table" in op for op in model.index.by_op)
    if (
        to_folder
        or (request.freeze and (has_state or model.signatures))
        or request.inputs
        or request.outputs
        or request.signature
    ):
        part = _extract(model, request)
    else:
        likely = likely_endpoints(model)
        part = _Part(model.graph_def, dict.fromkeys(likely.inputs), dict.fromkeys(likely.outputs), [], [])
    kept = {node.name for node in part.graph_def.node}
    changes = [change for change in mended if change.node in kept or "@" in change.node] + part.changes
    graph = import_or_explain(part.graph_def, "the result does not import", data=serialize(part.graph_def))
    tensors = {ref: key for ref, key in part.outputs.items() if ref.index != CONTROL}
    inputs, outputs = ([graph.spec(ref) for ref in refs] for refs in (part.inputs, tensors))
    del graph
    if isinstance(output, FolderOutput):
        write_saved_model(
            part.graph_def,
            _keyed(part.inputs, inputs),
            _keyed(tensors, outputs),
            part.init_op,
            assets(model).values(),
            output,
        )
    else:
        save_graph(part.graph_def, output)
    findings = [*part.findings, *_behaviour_warnings(changes), *_advice(model, part, to_folder)]
    return ConvertReport(len(part.graph_def.node), inputs, outputs, changes, part.init_op, findings)
