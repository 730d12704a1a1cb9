"""`tfctl import`: TensorFlow's importer, with the checks on names and mappings that it leaves out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfctl.converting.parts import Part, refuse_leaving_weights
from tfctl.files.outputs import FileOutput
from tfctl.files.staged_outputs import FolderOutput
from tfctl.findings import Exit, Finding, TfctlError, error, has_error, note, usage, warning
from tfctl.graphs.analysis.checking.diagnosis import Attempt, attempt_import
from tfctl.graphs.analysis.checking.faults import Subject
from tfctl.graphs.analysis.endpoints import Endpoints, likely_endpoints
from tfctl.graphs.analysis.shapes import Specs, describe
from tfctl.graphs.formats.companions import incomplete_parts
from tfctl.graphs.formats.model import Model
from tfctl.graphs.formats.saved_model_files import model_output
from tfctl.graphs.formats.write_graph_def import save_graph
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.loading import expect_checkpoint, load_model, load_models
from tfctl.graphs.names import Names, Side
from tfctl.graphs.passes.mending.nodes import mend_colocation
from tfctl.graphs.passes.pruning.cut import cut
from tfctl.graphs.passes.pruning.drop_shape_notes import drop_shape_notes
from tfctl.importing.destination import Destination, can_cast
from tfctl.importing.naming import Named, find_names
from tfctl.importing.options import ImportOptions
from tfctl.importing.parts import prune_joined_calls, restore_nodes, restore_producer, set_apart
from tfctl.notation import Shape, compatible, count, flag, listing
from tfctl.process.context import Context
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import CONTROL, Graph, ImporterOptions, ImportResults, Ref, TensorSpec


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
class Mapped:
    requested: str
    #: What a program gives the importer as the key, and as its value.
    name: str
    to: str


@dataclass(frozen=True)
class ImportReport:
    format: str
    nodes: int
    imported: bool
    findings: list[Finding]
    return_tensors: list[ReturnTensor] = field(default_factory=list)
    return_nodes: list[ReturnNode] = field(default_factory=list)
    mapped: list[Mapped] = field(default_factory=list)
    missing_unused_key_names: list[str] = field(default_factory=list)
    missing_unused_key_indexes: list[int] = field(default_factory=list)
    suggested_return_tensors: list[str] = field(default_factory=list)
    tensorflow_message: str = ""
    #: The placeholders that were added to the destination.
    created: list[TensorSpec] = field(default_factory=list)


def _is_case_of(new: Shape, old: Shape) -> bool:
    if old is None or new is None:
        return old is None
    return len(old) == len(new) and all(size in (None, given) for size, given in zip(old, new, strict=True))


def _differs_in_batch_only(old: Shape, new: Shape) -> bool:
    return old is not None and new is not None and len(old) == len(new) > 1 and compatible(old[1:], new[1:])


class _Import:
    def __init__(self, named: Named, request: ImportOptions) -> None:
        self._named, self._request = named, request
        self._model, self._index, self._specs = named.model, named.model.index, Specs(named.model)
        self._destination = destination = Destination(named, request, self._specs)
        self._input_map = {key: to for key, to in destination.input_map.items() if destination.graph.has(to)}
        self._tensors = [(text, ref) for text, ref in named.tensors if ref in self._input_map or self._index.has(ref)]
        self._nodes = [name for _, name in named.nodes]
        destination.refuse_names_like_values()
        if reshaped := [key for key in self._input_map if self._outdates_notes(key)]:
            drop_shape_notes(self._model.edit(), changed=reshaped)
        if named.base:  # only now, since a function without its notes is no longer the same as the base's
            self._model = set_apart(self._model, named.base, request)
            self._index = self._model.index

    def _outdates_notes(self, key: Ref) -> bool:
        """A shape that only fills in unknown sizes leaves the notes true, and they may say more than inference."""
        if key.index == CONTROL:
            return False
        if not self._index.has(key):
            return bool(self._index.readers_of(key))
        notes = attribute(self._index.nodes[key.node], "_output_shapes").list.shape[key.index : key.index + 1]
        new = self._destination.graph.shape(self._input_map[key])
        return not all(_is_case_of(new, old) for old in (self._specs[key].shape, *map(constants.read_shape, notes)))

    @cached_property
    def _endpoints(self) -> Endpoints:
        return likely_endpoints(self._model)

    @cached_property
    def _names(self) -> Names:
        return Names(self._model.original, self._model.signature(self._request.own.signature))

    def _name_clashes(self) -> Iterator[Finding]:
        """TensorFlow refuses a clash only when there is no prefix. Under one it leaves two nodes with the same name."""
        request = self._request
        if request.prefix:
            scope, is_avoided = (
                request.prefix.removesuffix("/") + "/",
                request.uniquify_prefix or request.uniquify_names,
            )
            hint = "Add --uniquify-prefix or --uniquify-names, or choose another --prefix."
        else:
            scope, is_avoided, hint = "", request.uniquify_names, "Add --prefix imported, or --uniquify-names."
        clashes = [scope + name for name in self._index.nodes if scope + name in self._destination.names]
        if clashes and not is_avoided:
            yield error("name-clash", f"the destination already has {listing(clashes)}", hint, ", ".join(clashes[:100]))

    def _check_mapping(self, key: Ref, target: Ref) -> Iterator[Finding]:
        is_consumed = bool(self._index.readers_of(key))
        if not is_consumed:
            if not self._index.has(key):
                return
            hint = "Check that it is the tensor you meant; tfctl inspect --node shows a node's consumers."
            message = f"nothing consumes the input-map key '{key}'"
            if self._request.output is not None and key not in (ref for _, ref in self._named.tensors):
                raise usage(f"{message}, so the saved graph would not use the mapping", hint, str(key), "unused-key")
            yield warning("unused-key", message, hint, str(key))
        if key.index == CONTROL:
            return
        old, new = self._specs[key], self._destination.graph.spec(target)
        message = f"the input map puts {describe(new)} in place of {describe(old)}"
        if old.dtype not in (new.dtype, "unknown"):
            hint = f"Map a {old.dtype} tensor" + (", or add --cast." if can_cast(new.dtype, old.dtype) else ".")
            finding = error("dtype-mismatch", message, hint, str(key))
            yield finding if is_consumed else finding.at("warning")
        elif not compatible(old.shape, new.shape):
            if _differs_in_batch_only(old.shape, new.shape):
                hint = "The shapes after it are inferred anew. A batch size that the graph holds as a constant stays."
                yield note("shape-mismatch", message, hint, str(key))
            else:
                hint = "TensorFlow does not compare them. Reshape the tensor first."
                yield warning("shape-mismatch", message, hint, str(key))

    @cached_property
    def _own_findings(self) -> list[Finding]:
        """What TensorFlow's importer does not look at, or explains badly."""
        findings = list(self._name_clashes())
        for key, target in self._input_map.items():
            findings += self._check_mapping(key, target)
        return findings

    def _blamed_nodes(self) -> list[str] | None:
        if not has_error(self._own_findings):
            return None
        mistyped = [Ref.parse(finding.where) for finding in self._own_findings if finding.code == "dtype-mismatch"]
        return [edge.node for key in mistyped for edge in self._index.readers_of(key)]

    def attempt(self) -> Attempt:
        request, destination = self._request, self._destination
        options = ImporterOptions(
            prefix=request.prefix,
            input_map=self._input_map,
            return_tensors=[ref for _, ref in self._tensors],
            # Only the importer knows what it renames each node to, and saving needs that.
            return_nodes=[*self._nodes, *(self._index.nodes if request.output else ())],
            control_deps=[name for name in destination.control_deps if name in destination.names],
            uniquify_names=request.uniquify_names,
            uniquify_prefix=request.uniquify_prefix,
            default_device=request.default_device,
            validate_colocation=not request.ignores_colocation,
        )
        mapped = {}
        for key, target in self._input_map.items():
            mapped[key] = 0 if key.index == CONTROL else dtypes.code(destination.graph.dtype(target))
        asked = [*options.return_tensors, *(Ref(name, CONTROL) for name in self._nodes)]
        subject = Subject(
            index=self._index,
            path=self._model.label,
            mapped=mapped,
            validate_colocation=not request.ignores_colocation,
            outputs=lambda: asked or self._endpoints.outputs,
            init=self._model.main_op(),
        )
        return attempt_import(subject, self._model.serialized(), options, destination.fresh, self._blamed_nodes)

    def _missing_keys(self, results: ImportResults | None) -> list[Ref]:
        # TensorFlow 2.16 garbles the names if there are several.
        if results and self._input_map.keys() >= set(results.missing_unused_keys):
            return results.missing_unused_keys
        return sorted(key for key in self._input_map if not self._index.has(key) and not self._index.readers_of(key))

    def _better_key(self, key: Ref) -> Ref | None:
        index, inputs = self._index, self._endpoints.inputs
        if key.node in index.nodes:
            if index.has(Ref(key.node, 0)):
                return Ref(key.node, 0)
        elif close := self._names.suggest(key.node, Side.INPUT):
            return Ref(close[0], min(key.index, 0))
        return inputs[0] if inputs and key.index != CONTROL else None

    def _missing_key(self, key: Ref) -> Finding:
        message = f"input-map key '{key}' is not in {self._model.label}"
        if key.node in self._index.nodes:
            outputs = count(len(self._index.outputs(key.node)), "output")
            message = f"input-map key '{key}' does not exist: {key.node} has {outputs}"
        hint = []
        if inputs := self._endpoints.inputs:
            hint.append(f"The graph's inputs are {self._specs.describe(inputs)}.")
        if better := self._better_key(key):
            target = self._named.input_map[key]
            typed = f"@{target}" if isinstance(target, str) else str(target).removesuffix(":0")
            hint.append(f"Try: {flag('--input-map', f'{better}={typed}')}")
        finding = error("missing-key", message, hint, str(key))
        return finding.at("warning") if self._request.allow_missing else finding

    def report(self, attempt: Attempt) -> ImportReport:
        results, graph = attempt.results, attempt.graph
        missing = self._missing_keys(results)
        report = ImportReport(
            format=self._model.exported_from or self._model.format,
            nodes=len(self._model.original.index.node_list),
            imported=results is not None,
            findings=[
                *self._named.wrong,
                *self._destination.wrong_names(),
                *self._own_findings,
                *map(self._missing_key, missing),
                *attempt.findings,
            ],
            tensorflow_message=attempt.tensorflow_message,
            created=self._destination.created,
        )
        if results is None:
            return report
        tensors = zip((text for text, _ in self._tensors), results.tensors, strict=True)
        nodes = zip(self._named.nodes, results.nodes, strict=False)
        has_asked = self._request.return_tensors or self._request.return_nodes or self._request.freezes
        return replace(
            report,
            return_tensors=[_return_tensor(text, ref, graph) for text, ref in tensors],
            return_nodes=[ReturnNode(requested=text, name=new, op=self._index.ops[old]) for (text, old), new in nodes],
            mapped=[
                Mapped(requested=self._named.requested[key], name=str(key), to=str(target))
                for key, target in self._input_map.items()
                if key not in missing
            ],
            missing_unused_key_names=[key.node for key in missing],
            missing_unused_key_indexes=[key.index for key in missing],
            suggested_return_tensors=[] if has_asked else [str(ref) for ref in self._endpoints.outputs[:5]],
        )

    def joined(self, graph: Graph, results: ImportResults) -> Editor:
        """An editor of the graph to save."""
        request, base = self._request, self._named.base
        asked, new_names = results.nodes[: len(self._nodes)], results.nodes[len(self._nodes) :]
        graph_def = graph.to_graph_def()
        restore_nodes(
            graph_def, self._destination.nodes() | dict(zip(new_names, self._index.nodes.values(), strict=True))
        )
        restore_producer(graph_def, [model.graph_def for model in (self._model, base) if model])
        editor = Editor(GraphIndex(graph_def))
        if request.prune and not request.freezes:
            kept = [*results.tensors, *(Ref(name, CONTROL) for name in asked)]
            prune_joined_calls(editor, self.parts(results), kept)
            cut(editor, stand_ins={}, outputs=kept)
        if request.ignores_colocation:
            mend_colocation(editor)
        return editor

    def parts(self, results: ImportResults) -> list[Part]:
        """The base, if there is one, and then the graph."""
        request, model, base = self._request, self._named.model, self._named.base
        graph_part = Part(
            model=model,
            new_names=dict(zip(self._index.nodes, results.nodes[len(self._nodes) :], strict=True)),
            signature=model.signature(request.own.signature),
            checkpoint=request.own.checkpoint,
            init=self._named.init,
        )
        if base is None:
            return [graph_part]
        base_part = Part(
            model=base,
            new_names={name: name for name in base.index.nodes},
            signature=base.signature(request.base.signature),
            checkpoint=request.base.checkpoint,
            init=self._named.base_init,
        )
        return [base_part, graph_part]

    def save_frozen(
        self, editor: Editor, results: ImportResults, output: FileOutput | FolderOutput, context: Context
    ) -> list[Finding]:
        from tfctl.converting.convert import write_result
        from tfctl.converting.ends import End
        from tfctl.importing.joined_freezing import frozen, with_advice

        tensors = [End(ref, text) for (text, _), ref in zip(self._tensors, results.tensors, strict=True)]
        nodes = [End(Ref(name, CONTROL)) for name in results.nodes[: len(self._nodes)]]
        parts, ends = self.parts(results), list(dict.fromkeys(tensors + nodes))
        try:
            result = frozen(
                editor,
                parts=parts,
                ends=ends,
                input_map=self._input_map,
                signatures=self._named.signatures,
                context=context,
            )
        except TfctlError as failure:
            raise with_advice(failure, self._named, self._request) from None
        return write_result(result, [part.model for part in parts], output, context).findings


def _return_tensor(requested: str, ref: Ref, graph: Graph) -> ReturnTensor:
    dtype, shape = graph.dtype(ref) + ("_ref" if graph.is_reference(ref) else ""), graph.shape(ref)
    return ReturnTensor(requested=requested, name=str(ref), node=ref.node, index=ref.index, dtype=dtype, shape=shape)


def _load(request: ImportOptions, context: Context) -> tuple[Model, Model | None]:
    context.files.reads(each.file for each in request.input_map if each.file is not None)
    if request.into is None:
        return load_model(request.graph, request.loading, context, request.own.checkpoint), None
    model, base = load_models([request.graph, request.into], request.loading, context)
    base.flag_prefix = "--into-"
    expect_checkpoint(request.own.checkpoint, context)
    expect_checkpoint(request.base.checkpoint, context)
    return model, base


def _refuse_denied_ops(models: Sequence[Model], ops: Sequence[str]) -> None:
    from tfctl.execution.permissions import all_uses, denied_ops

    for model in models:
        hint = f"tfctl inspect says whether the outputs of {model.label} need it."
        if denied := denied_ops(model.index, ops, all_uses(model.index, ops), hint):
            raise TfctlError(Exit.NO, *denied)


def import_graph(request: ImportOptions, context: Context) -> ImportReport:
    model, base = _load(request, context)
    context.findings += [finding for each in (base, model) if each for finding in incomplete_parts(each)]
    if request.deny_ops:
        _refuse_denied_ops([each for each in (model, base) if each], request.deny_ops)
    output = None
    if request.output is not None:
        output = context.files.writes(model_output(request.output, is_saved_model=request.to_saved_model))
    named = find_names(model, base, request, context)
    if request.freezes:
        from tfctl.importing.joined_freezing import with_calls_inlined  # only freezing needs NumPy and a session

        named = with_calls_inlined(named, request)
    work = _Import(named, request)
    attempt = work.attempt()
    report = work.report(attempt)
    if attempt.results is None or has_error(report.findings):
        raise TfctlError(Exit.NO, *report.findings, report=report)
    if output is None:
        return report
    editor = work.joined(attempt.graph, attempt.results)
    if isinstance(output, FolderOutput) or request.freezes:
        context.findings += work.save_frozen(editor, attempt.results, output, context)
    else:
        for part in [] if request.graph_only else work.parts(attempt.results):
            refuse_leaving_weights(part.model, part.own(editor.graph.nodes))
        save_graph(editor.graph_def, output)
    return report
