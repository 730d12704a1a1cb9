"""`tfctl convert`: mend, cut, freeze, check by importing, and write."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tfctl.files.outputs import FileOutput
from tfctl.files.staged_outputs import FolderOutput
from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.buffers import set_up_by, table_initializers
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.analysis.endpoints import default_outputs, likely_endpoints
from tfctl.graphs.analysis.faults import Subject
from tfctl.graphs.analysis.names import Names
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.analysis.side_effects import side_effects, write_warning
from tfctl.graphs.execution.variables import read_variables
from tfctl.graphs.formats.companions import assets
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, Signature, keys_by_tensor
from tfctl.graphs.formats.saved_model_files import own_files
from tfctl.graphs.formats.write_graph_def import save_graph, serialize
from tfctl.graphs.formats.write_saved_model import write_saved_model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.bake_assets import bake_assets
from tfctl.graphs.passes.change import Change, Pass, run_passes
from tfctl.graphs.passes.clear_devices import clear_devices
from tfctl.graphs.passes.cut import copy_for_cut, cut, name_stand_ins
from tfctl.graphs.passes.freeze import freeze
from tfctl.graphs.passes.mend_attributes import mend_attributes
from tfctl.graphs.passes.mend_colocation import mend_colocation
from tfctl.graphs.passes.mend_references import mend_references
from tfctl.graphs.passes.mend_resource_reads import mend_resource_reads
from tfctl.notation import Namer, count, flag, listing
from tfctl.runtime.devices import exists_here
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec
from tfctl.tasks.clearance import forbid_writes
from tfctl.tasks.context import Context
from tfctl.tasks.loading import LoadOptions, load_model

#: What --fix does, in order.
MENDS: tuple[Pass, ...] = (
    mend_colocation,
    mend_attributes,
    partial(clear_devices, only=lambda device: not exists_here(device)),
    mend_references,
    mend_resource_reads,
)


@dataclass(frozen=True)
class ConvertRequest:
    graph: str
    loading: LoadOptions
    output: str
    to_saved_model: bool = False
    overwrite: bool = False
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
class _Ends:
    """Where the result starts and stops, in the model's own names."""

    points: list[Ref]
    #: Each output, and its key in the model's signature.
    outputs: dict[Ref, str | None]
    input_keys: dict[Ref, str]
    init: list[str]


@dataclass(frozen=True)
class _Result:
    index: GraphIndex
    #: Each input and output, and its key.
    inputs: dict[Ref, str | None]
    outputs: dict[Ref, str | None]
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    init_op: str | None = None


def _is_used(index: GraphIndex, ref: Ref, outputs: Mapping[Ref, object], needed: set[str]) -> bool:
    return ref in outputs or any(edge.node in needed for edge in index.readers_of(ref))


def _default_points(model: Model, signature: Signature | None, outputs: Mapping[Ref, object]) -> list[Ref]:
    """A signature's input need not be a placeholder, and a queue would leave the result unfeedable."""
    index = model.index
    if signature:
        likely = list(keys_by_tensor(signature.inputs))
    else:
        likely = [ref for ref in likely_endpoints(model).inputs if index.ops[ref.node] in traits.PIPELINE_ENDS]
    needed = index.ancestors((ref.node for ref in outputs), set(likely))
    used = [ref for ref in likely if _is_used(index, ref, outputs, needed)]
    return [ref for ref in used if index.ops.get(ref.node) != "PlaceholderWithDefault"]


def _choose_ends(model: Model, request: ConvertRequest) -> _Ends:
    signature, names = model.signature(request.signature), Names(model)
    keyed = signature or NO_SIGNATURE
    points = [names.tensor(name, "input", keyed.inputs, may_dangle=True) for name in request.inputs]
    output_keys, outputs = keys_by_tensor(keyed.outputs), {}
    for name in request.outputs:
        has_no_tensor = model.index.output_types(name) == []  # such as an initialiser, which can be kept too
        ref = Ref(name, CONTROL) if has_no_tensor else names.tensor(name, "output", keyed.outputs)
        outputs[ref] = output_keys.get(ref)
    init = names.nodes(request.init, "init node")
    names.check()
    if not outputs:
        outputs = dict(default_outputs(model, signature))
        points = points or _default_points(model, signature, outputs)
    return _Ends(points=points, outputs=outputs, input_keys=keys_by_tensor(keyed.inputs), init=init)


def _extract(model: Model, request: ConvertRequest, context: Context) -> _Result:
    index, specs, ends = model.index, Specs(model), _choose_ends(model, request)
    needed = index.needed_by(ends.outputs, ends.points)
    fillers = [*table_initializers(index, needed), *set_up_by(index, needed, model.main_op())]
    initializers = [Ref(name, CONTROL) for name in dict.fromkeys(fillers)]
    kept = [*ends.outputs, *initializers]
    stand_ins = name_stand_ins(index, {ref: specs[ref] for ref in ends.points}, kept)
    moved = {ref: Ref.parse(spec.name) for ref, spec in stand_ins.items()}
    outputs = {moved.get(ref, ref): key for ref, key in ends.outputs.items()}

    passes: list[Pass] = [partial(cut, stand_ins=stand_ins, outputs=kept), partial(bake_assets, paths=assets(model))]
    if request.freeze or request.to_saved_model:
        clear = partial(forbid_writes, context=context)
        read_values = partial(read_variables, model=model, checkpoint=request.checkpoint, init=ends.init, clear=clear)
        others = [ref.node for ref in (*moved.values(), *initializers)]
        passes.append(partial(freeze, outputs=list(outputs), others=others, read_values=read_values))
    editor = copy_for_cut(index, stand_ins, kept)
    changes = run_passes(editor, passes)
    init_op = editor.add("NoOp", "init_all_tables", initializers) if initializers else None

    result = editor.graph
    inputs = {new: ends.input_keys.get(ref) for ref, new in moved.items()}
    with_default = [ref for ref in ends.input_keys if result.ops.get(ref.node) == "PlaceholderWithDefault"]
    for ref in (*with_default, *(Ref(name, 0) for name in result.with_op(traits.PLACEHOLDERS))):
        inputs.setdefault(ref, ends.input_keys.get(ref))
    idle = [ref for ref in ends.points if not _is_used(index, ref, ends.outputs, needed)]
    findings = [warning("unused-key", f"the outputs do not depend on the input {ref}", "", str(ref)) for ref in idle]
    return _Result(index=result, inputs=inputs, outputs=outputs, changes=changes, findings=findings, init_op=init_op)


def _keeps_whole_graph(model: Model, request: ConvertRequest) -> bool:
    if request.to_saved_model or request.inputs or request.outputs or request.signature:
        return False
    has_state = any(scope.with_op(traits.VARIABLES | traits.TABLES) for scope in model.index.scopes)
    return not (request.freeze and (has_state or model.signatures))


def _whole(model: Model) -> _Result:
    likely = likely_endpoints(model)
    return _Result(index=model.index, inputs=dict.fromkeys(likely.inputs), outputs=dict.fromkeys(likely.outputs))


def _behaviour_warnings(changes: Sequence[Change]) -> Iterator[Finding]:
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in changes:
        if change.changes_behaviour:
            nodes[change.code, change.change].append(change.node)
    hint = "Check that the outputs are still what you expect."
    for (code, text), names in nodes.items():
        yield warning(code, f"{listing(names, 3)}: {text}", hint, ", ".join(names[:100]))


def _kept_writers(model: Model, result: _Result, context: Context) -> list[Finding]:
    roots = [ref.node for ref in result.outputs]
    if result.init_op:
        roots.append(result.init_op)
    effects = side_effects(result.index, result.index.ancestors(roots), assets={})
    context.files.reads(effect.path for effect in effects if effect.path and not effect.writes)
    hint = "Nothing was written now. The result keeps that, because its outputs need it, and writes when it runs."
    return write_warning(model.path, effects, hint)


def _graph_def_notes(model: Model, result: _Result) -> Iterator[Finding]:
    """What a bare GraphDef cannot carry."""
    if init_op := result.init_op:
        hint = (
            f"Run the node {init_op} once in each session, before the outputs. In tfctl run: {flag('--init', init_op)}"
        )
        yield note(
            "table-init", "the result has lookup tables or iterators, and keeps their initialisers", hint, init_op
        )
        if paths := sorted(set(assets(model).values())):
            message = f"the result may read {listing(paths)} by absolute path"
            yield note("assets", message, "--to saved-model takes the files along.")
    variables = result.index.with_op(traits.VARIABLES)
    if variables and model.format == "saved_model":
        message = f"the result has {count(len(variables), 'variable')} but not their values"
        yield note("not-frozen", message, "Add --freeze to fold them in.")


def _keyed(keys: Mapping[Ref, str | None], specs: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
    """Signature keys: the model's own, else the tensor's name made into an identifier."""
    namer = Namer()
    wanted = [key or re.sub(r"\W", "_", str(ref).removesuffix(":0")) for ref, key in keys.items()]
    return {namer.claim(key, suffix="_"): spec for key, spec in zip(wanted, specs, strict=True)}


def _open_output(request: ConvertRequest) -> FileOutput | FolderOutput:
    if request.to_saved_model:
        return FolderOutput(request.output, request.overwrite, own_files)
    return FileOutput(request.output)


def convert(request: ConvertRequest, context: Context) -> ConvertReport:
    model = load_model(request.graph, request.loading, context, request.checkpoint)
    output = context.files.writes(_open_output(request))
    mended = run_passes(model.edit(), MENDS) if request.fix else []
    result = _whole(model) if _keeps_whole_graph(model, request) else _extract(model, request, context)
    changes = [change for change in mended if change.node in result.index.nodes or "@" in change.node] + result.changes

    graph_def = result.index.graph_def
    subject = Subject(result.index, model.path)
    graph = import_or_explain(subject, "the result does not import", data=serialize(graph_def))[0]
    tensors = {ref: key for ref, key in result.outputs.items() if ref.index != CONTROL}
    inputs, outputs = list(map(graph.spec, result.inputs)), list(map(graph.spec, tensors))
    del graph  # it holds a copy of every weight

    findings = [*result.findings, *_behaviour_warnings(changes), *_kept_writers(model, result, context)]
    if isinstance(output, FolderOutput):
        keyed_inputs, keyed_outputs = _keyed(result.inputs, inputs), _keyed(tensors, outputs)
        findings += write_saved_model(graph_def, keyed_inputs, keyed_outputs, result.init_op, model, output)
    else:
        save_graph(graph_def, output)
        findings += _graph_def_notes(model, result)
    return ConvertReport(
        nodes=len(graph_def.node),
        inputs=inputs,
        outputs=outputs,
        changes=changes,
        init_op=result.init_op,
        findings=findings,
    )
