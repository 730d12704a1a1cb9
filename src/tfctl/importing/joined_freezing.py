"""Freezing a joined graph, with the variables, tables and assets of each of its parts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tfctl.converting.avoiding_writes import Wanted, with_advice_on_writes
from tfctl.converting.ends import End, is_used
from tfctl.converting.extraction import Result
from tfctl.converting.freezing import fillers_of, flattened, freeze_parts
from tfctl.converting.parts import Part
from tfctl.findings import TfctlError
from tfctl.graphs.analysis.random_ops import left_random
from tfctl.graphs.formats.model import NO_SIGNATURE, Model, Signature, keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.pruning.cut import cut, name_stand_ins
from tfctl.importing.naming import Named
from tfctl.importing.options import ImportOptions
from tfctl.importing.parts import prune_joined_calls
from tfctl.process.context import Context
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


def _flat(model: Model, outputs: Sequence[Ref], fed: list[Ref]) -> Model:
    return flattened(model, [ref for ref in outputs if model.index.has(ref)], fed)


def _outputs(named: Named, request: ImportOptions) -> tuple[list[Ref], list[Ref]]:
    """What is wanted of the graph, and of the base."""
    results = [*(ref for _, ref in named.tensors), *(Ref(name, CONTROL) for _, name in named.nodes)]
    results += [ref for name in named.signatures for ref in keys_by_tensor(named.model.signatures[name].outputs)]
    targets = [target for target in named.input_map.values() if isinstance(target, Ref)]
    return results, targets + [Ref(name.removeprefix("^"), CONTROL) for name in request.control_deps]


def with_calls_inlined(named: Named, request: ImportOptions) -> Named:
    """This comes before the import, so that the importer names the inner nodes too."""
    results, targets = _outputs(named, request)
    base = _flat(named.base, targets, []) if named.base else None
    return replace(named, model=_flat(named.model, results, list(named.input_map)), base=base)


def with_advice(failure: TfctlError, named: Named, request: ImportOptions) -> TfctlError:
    """A refusal to freeze a write, with what each side offers as a way out."""
    targets = [each.target for each in request.input_map if each.target]
    own = [*(each.source for each in request.input_map), *request.return_tensors, *request.return_nodes]
    of_graph, of_base = _outputs(named, request)
    uses = [Wanted(model=named.model, outputs=of_graph, given=list(named.input_map), typed=own)]
    if named.base:
        uses.append(Wanted(model=named.base, outputs=of_base, typed=targets))
    return TfctlError(failure.status, *with_advice_on_writes(failure.findings, uses))


def _signature_inputs(parts: Sequence[Part]) -> Iterator[tuple[Ref, str, TensorSpec]]:
    for part in parts:
        specs = (part.signature or NO_SIGNATURE).inputs
        for ref, key in keys_by_tensor(specs).items():
            if ref.node in part.new_names:
                yield part.moved(ref), key, specs[key]


def _cut_points(
    index: GraphIndex, parts: Sequence[Part], outputs: list[Ref], targets: Sequence[Ref]
) -> dict[Ref, TensorSpec]:
    """A signature's input need not be a placeholder. One that is set, or that a mapping supplies, is no input now."""
    supplied = index.descendants(edge.node for ref in targets for edge in index.readers_of(ref))
    staying = traits.INPUTS | {"Const"}
    points = {
        ref: spec
        for ref, _, spec in _signature_inputs(parts)
        if index.has(ref) and index.ops[ref.node] not in staying and ref.node not in supplied
    }
    needed = index.needed_by(outputs, points)
    return {ref: spec for ref, spec in points.items() if is_used(index, ref, outputs, needed)}


def _initializers(index: GraphIndex, parts: Sequence[Part], outputs: list[Ref], points: Sequence[Ref]) -> list[Ref]:
    found: list[Ref] = []
    for part in reversed(parts):  # what fills a table of the graph may need one of the base
        needed = index.needed_by([*outputs, *found], points)
        found += [new for ref in fillers_of(part.model, set(part.own(needed))) if index.has(new := part.moved(ref))]
    return found


def _inputs(index: GraphIndex, parts: Sequence[Part], moved: Mapping[Ref, Ref]) -> list[End]:
    """Those with a key come first, and the base's before the graph's, since the first to ask for a key gets it."""
    keys = {moved.get(ref, ref): key for ref, key, _ in _signature_inputs(parts)}
    feedable = traits.INPUTS
    inputs = {ref: key for ref, key in keys.items() if index.ops.get(ref.node) in feedable}
    old_names = {new: old for part in parts for old, new in part.new_names.items()}
    for name in index.with_op(traits.PLACEHOLDERS):
        inputs.setdefault(Ref(name, 0), re.sub(r"\W", "_", old_names.get(name, name)))
    return [End(ref, key) for ref, key in inputs.items()]


def _signature_ends(
    index: GraphIndex, part: Part, signature: Signature, input_map: Mapping[Ref, Ref]
) -> tuple[list[End], list[End]]:
    """An input that is mapped takes the name of its new placeholder. One that is now a constant is gone."""

    def joined(spec: TensorSpec) -> Ref:
        ref = Ref.parse(spec.name)
        return input_map[ref] if ref in input_map else part.moved(ref)

    outputs = [End(joined(spec), key) for key, spec in signature.outputs.items()]
    own = [End(joined(spec), key) for key, spec in signature.inputs.items() if Ref.parse(spec.name) not in input_map]
    own = [end for end in own if index.ops[end.ref.node] != "Const"]
    needed = index.needed_by([end.ref for end in outputs], [end.ref for end in own])
    new = [Ref(name, 0) for name in index.with_op(traits.PLACEHOLDERS) if name in needed]
    return own + [End(ref) for ref in new], outputs


def frozen(
    editor: Editor,
    *,
    parts: Sequence[Part],
    ends: Sequence[End],
    input_map: Mapping[Ref, Ref],
    signatures: Sequence[str],
    context: Context,
) -> Result:
    """What `ends` need of the joined graph, and the last part's `signatures`."""
    index, last = editor.graph, parts[-1]
    whole = {name: _signature_ends(index, last, last.model.signatures[name], input_map) for name in signatures}
    ends = list(dict.fromkeys([*ends, *(end for _, own in whole.values() for end in own)]))
    outputs, entries = [end.ref for end in ends], [end.ref for own, _ in whole.values() for end in own]
    points = {} if whole else _cut_points(index, parts, outputs, list(input_map.values()))
    prune_joined_calls(editor, parts, outputs, points)
    initializers = _initializers(index, parts, outputs, list(points))
    stand_ins = name_stand_ins(index, points, [*outputs, *initializers])
    cut(editor, stand_ins=stand_ins, outputs=[*outputs, *initializers, *entries])
    moved = {ref: Ref.parse(spec.name) for ref, spec in stand_ins.items()}
    ends = [replace(end, ref=moved.get(end.ref, end.ref)) for end in ends]
    others = [ref.node for ref in (*initializers, *entries)]
    changes = freeze_parts(editor, parts, outputs=[end.ref for end in ends], others=others, context=context)
    init_op = editor.add("NoOp", "init_all_tables", initializers) if initializers else None
    editor.sort()
    return Result(
        index=index,
        inputs=_inputs(index, parts, moved),
        outputs=ends,
        changes=changes,
        findings=list(left_random(index, [end.ref for end in ends])),
        init_op=init_op,
        is_frozen=True,
        signatures=whole,
    )
