"""The graph that `convert` writes, and the passes that make it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tfctl.converting.avoiding_writes import Wanted, with_advice_on_writes
from tfctl.converting.ends import End, Ends, choose_ends, is_used
from tfctl.converting.freezing import fillers_of, flattened, freeze_parts, keep_assets, tidying
from tfctl.converting.options import ConvertOptions
from tfctl.converting.parts import Part, inlined_nodes
from tfctl.converting.settings import find_settings, parse_settings, refuse_unused_settings
from tfctl.findings import Finding, TfctlError, usage
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model, Signature
from tfctl.graphs.formats.object_graph import missing_signature
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.names import Names
from tfctl.graphs.passes.change import Change, run_passes
from tfctl.graphs.passes.inline import inline, inlined
from tfctl.graphs.passes.pruning.cut import copy_for_cut, cut, name_outputs, name_stand_ins
from tfctl.graphs.passes.pruning.inlined_calls import drop_idle_waits, prune_inlined_calls
from tfctl.graphs.passes.set_values import set_values
from tfctl.notation import Namer, listing
from tfctl.process.context import Context
from tfctl.runtime.graph import CONTROL, Ref


@dataclass(frozen=True)
class Result:
    index: GraphIndex
    inputs: list[End]
    outputs: list[End]
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    init_op: str | None = None
    is_frozen: bool = False
    #: Whether it is all of the graph, with no part chosen.
    is_whole: bool = False
    #: For a SavedModel, the inputs and outputs of each of the model's signatures, if it keeps them all.
    signatures: Mapping[str, tuple[list[End], list[End]]] = field(default_factory=dict)


def _expanded_calls(model: Model, kept: GraphIndex) -> list[Change]:
    calls = [name for name in kept.nodes if name in model.original.index.nodes and model.is_glue(name)]
    return [Change("inlined", name, "the call was replaced by the nodes of its function") for name in calls]


class _Extraction:
    """The part of a model between some ends."""

    def __init__(self, ends: Ends, request: ConvertOptions, context: Context) -> None:
        self._ends, self._request, self._context = ends, request, context
        self._keeps_inputs = bool(request.inputs) or (request.to_saved_model and not request.outputs)
        # A tensor that is set is first cut like an input, and its placeholder then becomes the constant.
        self._points = [*(end.ref for end in ends.points), *ends.settings]
        self._outputs = [end.ref for end in ends.outputs]
        self.model = flattened(ends.model, self._outputs, self._points) if request.flattens else ends.model
        specs = Specs(self.model)
        self._specs = {ref: specs[ref] for ref in self._points}
        self._changes = []
        self._entries = [end.ref for end in ends.entries]
        if request.inputs or request.outputs or request.settings:
            self._changes = prune_inlined_calls(self.model, self._outputs, self._points)
        self._needed = self.model.index.needed_by(self._outputs, self._points)
        self._initializers = fillers_of(self.model, self._needed)
        self._kept = [*self._outputs, *self._initializers, *self._entries]
        self._stand_ins = name_stand_ins(self.model.index, self._specs, self._kept)
        self._output_names: dict[str, Ref] = {}
        self._apply_chosen_names()

    def _moved(self, ref: Ref) -> Ref:
        """What a tensor of the model is in the result."""
        return Ref.parse(self._stand_ins[ref].name) if ref in self._stand_ins else ref

    def _claim(self, namer: Namer, end: End) -> str:
        """A SavedModel is used by its keys, so there the node may have another name."""
        assert end.key
        name = namer.claim(end.key)
        if name != end.key and not self._request.to_saved_model:
            message = f"the result already has a node '{end.key}', so that cannot name {end.ref}"
            raise usage(message, f"Choose another name, such as {name}.", end.key, "name-clash")
        return name

    def _apply_chosen_names(self) -> None:
        def wants_new_name(end: End) -> bool:
            return end.is_named and Ref(end.key or "", 0) != self._moved(end.ref)

        renamed = [end for end in self._ends.points if wants_new_name(end)]
        staying = {self._moved(ref).node for ref in self._points} - {self._moved(end.ref).node for end in renamed}
        namer = Namer(self.model.index.needed_by(self._kept, self._points) | staying)
        for end in renamed:
            self._stand_ins[end.ref] = replace(self._specs[end.ref], name=f"{self._claim(namer, end)}:0")
        self._result_outputs = []
        for end in self._ends.outputs:
            ref = self._moved(end.ref)
            if wants_new_name(end):
                name = self._claim(namer, end)
                self._output_names[name], ref = ref, Ref(name, 0)
            self._result_outputs.append(replace(end, ref=ref))

    def _set_values(self, editor: Editor) -> list[Change]:
        """Afterwards the result has only what the remaining branches need, and the inputs that were asked for."""
        graph, outputs = editor.graph, list(map(self._moved, self._outputs))
        settings = {self._moved(ref): setting for ref, setting in self._ends.settings.items()}
        changes = set_values(editor, settings=settings, kept=outputs)
        if self._request.flattens and self.model.inlined_from:
            inline(editor, path=self.model.label, keeps_paired=True)
            drop_idle_waits(editor, outputs=outputs, is_inlined=self._is_inlined)
        needed = graph.needed_by(outputs)
        fillers = fillers_of(self.model, needed & self._needed)
        self._initializers = [ref for ref in self._initializers if ref in fillers and ref.node in graph.nodes]
        asked = [self._moved(end.ref) for end in self._ends.points] if self._keeps_inputs else []
        asked += [ref for ref in self._entries if graph.has(ref)]
        editor.keep_only(needed | graph.needed_by([*self._initializers, *asked]))
        editor.remove_uncalled_functions()
        return changes

    def _is_inlined(self, name: str) -> bool:
        model = self.model
        if name not in model.index.nodes or model.index.ops[name] in traits.BRANCHES:  # from a branch that was settled
            return bool(self._ends.settings) or model.is_inner(name)
        return model.is_inner(name) or model.is_glue(name)

    def _freeze(self, editor: Editor) -> list[Change]:
        parts = [Part.whole(self.model, self._request.checkpoint, self._ends.init)]
        if not self._request.freezes:
            return keep_assets(editor, parts)
        others = [*(self._moved(end.ref) for end in self._ends.points), *self._initializers, *self._entries]
        return freeze_parts(
            editor,
            parts,
            outputs=list(map(self._moved, self._outputs)),
            others=[ref.node for ref in others],
            context=self._context,
            is_inlined=self._is_inlined if self.model.inlined_from else None,
        )

    def _inputs(self, result: GraphIndex) -> list[End]:
        keys = self._ends.input_keys
        inputs = {self._moved(end.ref): end.key for end in self._ends.points if result.has(self._moved(end.ref))}
        with_default = [ref for ref in keys if result.ops.get(ref.node) == "PlaceholderWithDefault"]
        for ref in (*with_default, *(Ref(name, 0) for name in result.with_op(traits.PLACEHOLDERS))):
            inputs.setdefault(ref, keys.get(ref))
        return [End(ref, key) for ref, key in inputs.items()]

    def _ends_of(self, signature: Signature) -> tuple[list[End], list[End]]:
        inputs, outputs = (
            [End(Ref.parse(spec.name), key) for key, spec in side.items()]
            for side in (signature.inputs, signature.outputs)
        )
        inputs = [end for end in inputs if end.ref not in self._ends.settings]
        return [replace(end, ref=self._moved(end.ref)) for end in inputs], [
            replace(end, ref=self._moved(end.ref)) for end in outputs
        ]

    def explained(self, findings: Sequence[Finding]) -> list[Finding]:
        """A refusal, with what this model offers as a way out."""
        if self.model.exported_from and findings[0].code == "variable-write":
            hint = "tfctl saves a Keras model frozen. To keep its state, call model.export('folder') in Python."
            return [finding.with_hint(hint) for finding in findings]
        typed = [each.tensor for each in (*self._request.inputs, *self._request.outputs)]
        typed += [name for name, _ in self._request.settings]
        given = self._points
        if not self._request.inputs:  # a placeholder that is only cut by default can still be set
            given = [ref for ref in given if self.model.index.ops.get(ref.node) not in traits.PLACEHOLDERS]
            given += self._ends.settings
        use = Wanted(model=self.model, outputs=self._outputs, given=given, typed=typed, settings=self._ends.settings)
        return [_with_origin(self.model, finding) for finding in with_advice_on_writes(findings, [use])]

    def result(self) -> Result:
        model = self.model
        editor = copy_for_cut(model.index, self._stand_ins, self._kept)
        calls = _expanded_calls(model, editor.graph)
        constants = {self._moved(ref).node for ref in self._ends.settings}
        cuts = cut(editor, stand_ins=self._stand_ins, outputs=self._kept)
        changes = [*calls, *self._changes, *(change for change in cuts if change.node not in constants)]
        if constants:
            changes += self._set_values(editor)
        changes += self._freeze(editor) + name_outputs(editor, names=self._output_names)
        init_op = editor.add("NoOp", "init_all_tables", self._initializers) if self._initializers else None
        if model.inlined_from:
            editor.sort()
        cut_at = [end.ref for end in self._ends.points if self._request.inputs]
        # To name one of the model's own inputs that these outputs do not need does no harm.
        asked = [*(ref for ref in cut_at if model.index.ops.get(ref.node) not in traits.INPUTS), *self._ends.settings]
        if idle := [ref for ref in asked if not is_used(model.index, ref, self._outputs, self._needed)]:
            name = "--set" if idle[0] in self._ends.settings else "--inputs"
            raise usage(
                f"the outputs do not depend on {listing(idle)}", f"Leave that out of {name}.", name, "unused-key"
            )
        return Result(
            index=editor.graph,
            inputs=self._inputs(editor.graph),
            outputs=self._result_outputs,
            changes=changes,
            signatures={name: self._ends_of(model.signatures[name]) for name in self._ends.signatures},
            init_op=init_op,
        )


def _keeps_whole_graph(model: Model, request: ConvertOptions) -> bool:
    if request.to_saved_model or request.inputs or request.outputs or request.signature:
        return False
    has_state = any(scope.with_op(traits.VARIABLES | traits.TABLES) for scope in model.index.scopes)
    return not (request.freeze and (has_state or model.signatures or missing_signature(model)))


def _whole_with_settings(model: Model, request: ConvertOptions, context: Context) -> Result:
    names = Names(model, model.signature())
    typed = find_settings(names, request.settings)
    names.check()
    likely = likely_endpoints(model).outputs
    editor = Editor.on_copy(names.model.index)
    settings = parse_settings(names.model, typed, context)
    refuse_unused_settings(names.model, typed)
    changes = set_values(editor, settings=settings, kept=())
    result = _whole(replace(model, graph_def=editor.graph_def, data=None), request)
    inputs = [end for end in result.inputs if end.ref not in typed]
    # What only a removed branch read now looks like an output too.
    outputs = [End(ref) for ref in likely if result.index.has(ref)] or result.outputs
    return replace(result, inputs=inputs, outputs=outputs, changes=changes + result.changes)


def _whole(model: Model, request: ConvertOptions) -> Result:
    likely = likely_endpoints(model)
    inputs, outputs = list(map(End, likely.inputs)), list(map(End, likely.outputs))
    if not request.flattens or not model.index.functions:
        return Result(index=model.index, inputs=inputs, outputs=outputs, is_whole=True)
    flat = inlined(model, keeps_paired=True)
    changes, editor = _expanded_calls(flat, flat.index), flat.edit()
    if request.freeze:
        own = [Ref(name, CONTROL) for name in model.index.nodes]
        parts = [Part.whole(flat)]
        inner, tidy = inlined_nodes(parts), tidying(parts, ends=())
        run_passes(editor, [partial(drop_idle_waits, outputs=own, is_inlined=inner.__contains__), tidy])
        editor.keep_only(flat.index.needed_by(own))
    editor.sort()
    return Result(index=flat.index, inputs=inputs, outputs=outputs, changes=changes, is_whole=True)


def _with_origin(model: Model, finding: Finding) -> Finding:
    """A refusal that names an inlined node also says where the file has it."""
    if not model.is_inner(finding.where):
        return finding
    return finding.with_hint([f"In the file, that node is {model.origin(finding.where)}.", *finding.hint_lines])


def make_result(model: Model, request: ConvertOptions, context: Context) -> Result:
    if _keeps_whole_graph(model, request):
        return _whole_with_settings(model, request, context) if request.settings else _whole(model, request)
    extraction = _Extraction(choose_ends(model, request, context), request, context)
    try:
        return extraction.result()
    except TfctlError as failure:
        raise TfctlError(failure.status, *extraction.explained(failure.findings)) from None
