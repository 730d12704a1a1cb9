"""`tfctl convert`: mend, cut, freeze, check by importing, and write."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tfctl.converting.embedding import embed_files
from tfctl.converting.ends import End
from tfctl.converting.extraction import Result, make_result
from tfctl.converting.options import ConvertOptions
from tfctl.converting.parts import refuse_leaving_weights
from tfctl.execution.obstacles import unfed
from tfctl.execution.state.setup import restores_nothing
from tfctl.files.outputs import FileOutput
from tfctl.files.staged_outputs import FolderOutput
from tfctl.findings import Exit, Finding, TfctlError, error, note, warning
from tfctl.graphs.analysis.checking.checks import python_op
from tfctl.graphs.analysis.checking.diagnosis import import_or_explain
from tfctl.graphs.analysis.checking.faults import Subject, group
from tfctl.graphs.analysis.checking.unfilled import lost_initializer, needing_set_up, without_initializer
from tfctl.graphs.analysis.random_ops import left_random
from tfctl.graphs.analysis.side_effects import describe_effects, nodes_of, side_effects
from tfctl.graphs.formats.model import DEFAULT_SIGNATURE, Model
from tfctl.graphs.formats.saved_model_files import model_output
from tfctl.graphs.formats.write_graph_def import save_graph, serialize, without_weights
from tfctl.graphs.formats.write_saved_model import NewSignature, write_saved_model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.loading import load_model
from tfctl.graphs.passes.change import Change, Pass, run_passes
from tfctl.graphs.passes.clear_devices import clear_devices
from tfctl.graphs.passes.mending.nodes import mend_attributes, mend_colocation, mend_constant_inputs, mend_input_order
from tfctl.graphs.passes.mending.references import mend_references, mend_resource_reads
from tfctl.graphs.passes.mending.shape_notes import mend_shape_notes
from tfctl.notation import Namer, flag, listing
from tfctl.process.context import Context
from tfctl.runtime.devices import exists_here
from tfctl.runtime.graph import CONTROL, Graph, TensorSpec

#: What --fix does, in order, before it asks TensorFlow about the recorded shapes.
MENDS: tuple[Pass, ...] = (
    mend_input_order,
    mend_constant_inputs,
    mend_colocation,
    mend_attributes,
    partial(clear_devices, only=lambda device: not exists_here(device)),
    mend_references,
    mend_resource_reads,
)


@dataclass(frozen=True)
class ConvertReport:
    nodes: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    changes: list[Change]
    #: The node to run once before the outputs, if lookup tables need filling.
    init_op: str | None
    findings: list[Finding]


def _behaviour_warnings(changes: Sequence[Change]) -> Iterator[Finding]:
    nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in changes:
        if change.changes_behaviour:
            nodes[change.code, change.change].append(change.node)
    hint = "Check that the outputs are still what you expect."
    for (code, text), names in nodes.items():
        yield warning(code, f"{listing(names, 3)}: {text}", hint, ", ".join(names[:100]))


def _kept_writers(model: Model, result: Result, context: Context) -> list[Finding]:
    roots = [end.ref.node for end in result.outputs]
    if result.init_op:
        roots.append(result.init_op)
    effects = side_effects(result.index, result.index.ancestors(roots), assets={})
    context.files.reads(effect.path for effect in effects if effect.path and effect.reads)
    if not (kept := [effect for effect in effects if not effect.reads]):
        return []
    message = f"{model.label} writes or connects to {describe_effects(kept)}"
    hint = "Nothing of that ran now. The result keeps it, because its outputs need it."
    return [warning("side-effect", message, hint, nodes_of(kept))]


def _graph_def_notes(result: Result) -> Iterator[Finding]:
    """What a bare GraphDef cannot carry."""
    if init_op := result.init_op:
        hint = (
            f"Run the node {init_op} once in each session, before the outputs. In tfctl run: {flag('--init', init_op)}"
        )
        yield note(
            "table-init", "the result has lookup tables or iterators, and keeps their initialisers", hint, init_op
        )


def _keyed(ends: Sequence[End], graph: Graph) -> dict[str, TensorSpec]:
    """Signature keys: the user's or the model's own, else the tensor's name made into an identifier."""
    namer, tensors = Namer(), [end for end in ends if end.ref.index != CONTROL]
    wanted = [end.key or re.sub(r"\W", "_", str(end.ref).removesuffix(":0")) for end in tensors]
    return {namer.claim(key, suffix="_"): graph.spec(end.ref) for key, end in zip(wanted, tensors, strict=True)}


def _signatures(result: Result, sources: Sequence[Model], graph: Graph) -> dict[str, NewSignature]:
    """Where one is kept of several, it becomes the default."""
    model = sources[-1]
    if model.meta is None or not result.signatures:
        origins = [each.meta.signature_def[name] for each in sources if each.meta for name in each.signatures]
        return {DEFAULT_SIGNATURE: NewSignature(_keyed(result.inputs, graph), _keyed(result.outputs, graph), origins)}
    is_chosen = len(result.signatures) < len(model.signatures)
    return {
        DEFAULT_SIGNATURE if is_chosen else name: NewSignature(
            _keyed(inputs, graph), _keyed(outputs, graph), [model.meta.signature_def[name]]
        )
        for name, (inputs, outputs) in result.signatures.items()
    }


def _refuse_unservable(result: Result, model: Model) -> None:
    """A loader runs the main op with no feeds, and then only signatures."""
    index, faults = result.index, []
    at_start = index.ancestors([result.init_op] if result.init_op else [])
    served = index.needed_by([end.ref for end in result.outputs])
    if lost := without_initializer(needing_set_up(index, served)):
        faults.append(lost_initializer(replace(model, graph_def=index.graph_def), lost, served).at("error"))
    faults += [
        each.at("error") for each in group(python_op(*site) for site in index.run_by(served | at_start, traits.PYTHON))
    ]
    waiting = [
        ref
        for ref in unfed(index, served | at_start, ())
        if index.ops[ref.node] not in traits.PLACEHOLDERS or ref.node in at_start
    ]
    if waiting:
        message = f"nothing would give {listing(waiting)} a value, so the SavedModel could never run"
        faults.append(
            error("missing-feed", message, "Cut after it with --inputs, or fix its value with --set.", str(waiting[0]))
        )
    if faults:
        raise TfctlError(Exit.NO, *faults)


def write_result(
    result: Result, sources: Sequence[Model], output: FileOutput | FolderOutput, context: Context
) -> ConvertReport:
    """Check that it imports, and save it. `sources` are the models that it was made from."""
    model, changes = sources[-1], result.changes
    graph_def = result.index.graph_def
    changes = changes + embed_files(
        Editor(result.index),
        sources=sources,
        outputs=[end.ref for end in result.outputs],
        is_frozen=result.is_frozen,
        has_assets=isinstance(output, FolderOutput),
        trust=context.trust,
    )
    subject = Subject(result.index, model.label)
    graph = import_or_explain(
        subject,
        "the result does not import",
        data=serialize(without_weights(graph_def) if result.is_frozen else graph_def),
    )[0]
    tensors = [end for end in result.outputs if end.ref.index != CONTROL]
    inputs, outputs = ([graph.spec(end.ref) for end in ends] for ends in (result.inputs, tensors))
    signatures = _signatures(result, sources, graph)
    del graph  # it may hold a copy of every constant

    findings = [
        *result.findings,
        *_behaviour_warnings(changes),
        *_kept_writers(model, result, context),
    ]
    if isinstance(output, FolderOutput):
        _refuse_unservable(result, model)
        write_saved_model(graph_def, signatures, result.init_op, sources, output, trust=context.trust)
    else:
        save_graph(graph_def, output)
        findings += _graph_def_notes(result)
    return ConvertReport(
        nodes=len(graph_def.node),
        inputs=inputs,
        outputs=outputs,
        changes=changes,
        init_op=result.init_op,
        findings=findings,
    )


def convert(request: ConvertOptions, context: Context) -> ConvertReport:
    model = load_model(request.graph, request.loading, context, request.checkpoint)
    output = context.files.writes(model_output(request.output, is_saved_model=request.to_saved_model))
    context.findings[:] = [each for each in context.findings if each.code != "keras-export"]  # it advises converting
    mended = run_passes(model.edit(), [*MENDS, partial(mend_shape_notes, path=model.label)]) if request.fix else []
    result = make_result(model, request, context)
    if request.decode:
        from tfctl.converting.decoding import with_decoding

        result = with_decoding(result, model, request, context)
    changes = [change for change in mended if change.node in result.index.nodes or "@" in change.node] + result.changes
    if request.checkpoint and result.is_whole:
        raise restores_nothing(model)
    if request.freezes:
        result.findings.extend(left_random(result.index, [end.ref for end in result.outputs]))
    elif not request.graph_only:
        refuse_leaving_weights(model, result.index.nodes, embeds_assets=not result.is_whole)
    return write_result(replace(result, changes=changes, is_frozen=request.freezes), [model], output, context)
