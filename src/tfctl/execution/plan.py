"""The part of a model that some fetches need, checked and ready for a Runner."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfctl.checkpoints.index import Checkpoint
from tfctl.checkpoints.pieces import stored_by_spec
from tfctl.execution import obstacles
from tfctl.execution.state.restore import Restore, Saver, Stored
from tfctl.execution.state.setup import Setup, plan_setup
from tfctl.graphs.analysis.calls import check_expansion
from tfctl.graphs.analysis.checking.declared_sizes import check_constants, check_function_tensors
from tfctl.graphs.analysis.checking.recursion import check_recursion
from tfctl.graphs.analysis.dataflow import ops_with_effect
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import dtype_attribute, text_attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.bake_assets import bake_assets, name_tables
from tfctl.graphs.passes.for_runs.optimizer_marks import unoptimized_call
from tfctl.graphs.passes.for_runs.spread_pins import spread_pins
from tfctl.graphs.passes.pruning.cut import copy_for_cut, cut, name_stand_ins
from tfctl.runtime.builder import Dims, Type, Types
from tfctl.runtime.capi import encode
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


@dataclass(frozen=True)
class Plan:
    model: Model
    #: Of a copy of the model's graph, which is the one that runs.
    editor: Editor
    setup: Setup
    #: What restores the variables: the graph's own saver, the one that tfctl added, or both.
    savers: list[Saver]
    #: The tensor of the copy that takes each feed.
    feeds: dict[Ref, Ref]
    fetches: list[Ref]
    #: The nodes that the fetches run, and those that the setup does.
    needed: set[str]
    setup_nodes: set[str]
    #: Nodes of tfctl's own that run before anything else.
    first: Sequence[str] = ()

    def state_changes(self) -> list[str]:
        """The ops that would make a second run differ from the first, or do something twice."""
        return sorted(ops_with_effect(self.model.index, self.needed) - traits.CHECKS - traits.PER_RUN_STATE)


def _add_restore(editor: Editor, prefix: str, checkpoint: Checkpoint, wanted: Collection[Stored]) -> str:
    """One op reads them all, since every op opens the checkpoint anew."""
    entries = {entry.name: entry for entry, spec in wanted if spec}
    stored = {name: stored_by_spec(checkpoint, entry) for name, entry in entries.items()}
    names, specs = [], []
    for entry, spec in wanted:
        piece = stored[entry.name].get(spec) if spec else None
        names.append(piece.name if piece else encode(entry.name))
        specs.append(encode(piece.shape_and_slice if piece else spec))
    inputs = [
        Ref(prefix, 0),
        Ref(editor.add_constant("tfctl/restore/names", names, "string"), 0),
        Ref(editor.add_constant("tfctl/restore/slices", specs, "string"), 0),
    ]
    return editor.add("RestoreV2", "tfctl/restore", inputs, dtypes=Types([entry.dtype for entry, _ in wanted]))


def _add_saver(editor: Editor, checkpoint: Checkpoint, variables: Mapping[str, Stored]) -> Saver:
    prefix = editor.add("Placeholder", "tfctl/checkpoint_prefix", dtype=Type("string"), shape=Dims(None))
    restore = _add_restore(editor, prefix, checkpoint, variables.values())
    assignments = []
    for number, (name, (entry, _)) in enumerate(variables.items()):
        inputs, dtype = [Ref(name, 0), Ref(restore, number)], Type(entry.dtype)
        if editor.index.ops[name] == "VarHandleOp":
            assignments.append(editor.add("AssignVariableOp", "tfctl/assign", inputs, dtype=dtype))
        else:
            assignments.append(editor.add("Assign", "tfctl/assign", inputs, T=dtype, validate_shape=False))
    return Saver(editor.add("NoOp", "tfctl/restore_all", [Ref(name, CONTROL) for name in assignments]), prefix)


def _add_seeding(editor: Editor, seeds: Sequence[str]) -> Saver:
    """Nodes that set these variables to zero, in a saver's form."""
    assignments = []
    for name in seeds:
        dtype = dtype_attribute(editor.index.nodes[name])
        inputs = [Ref(name, 0), Ref(editor.add_constant("tfctl/seed", [0, 0], dtype), 0)]
        assignments.append(Ref(editor.add("AssignVariableOp", "tfctl/assign", inputs, dtype=Type(dtype)), CONTROL))
    prefix = editor.add("Placeholder", "tfctl/unused_prefix", dtype=Type("string"), shape=Dims(None))
    return Saver(editor.add("NoOp", "tfctl/seed_all", assignments), prefix)


def _savers(editor: Editor, restore: Restore) -> list[Saver]:
    savers = []
    if restore.saver:
        unoptimized_call(editor, name=restore.saver.restore_op)  # it runs once, so optimising it only takes time
        savers.append(restore.saver)
    if restore.variables:
        savers.append(_add_saver(editor, restore.checkpoint, restore.variables))
    if restore.seeds:
        savers.append(_add_seeding(editor, restore.seeds))
    return savers


def _fail_on_abort(editor: Editor) -> None:
    """The op Abort would end the process, even with status 0."""
    for scope in editor.scopes():
        for name in scope.index.with_op({"Abort"}):
            waits, said = scope.index.control_inputs(name), text_attribute(scope.index.nodes[name], "error_msg")
            never = scope.add_constant("tfctl/abort", False, "bool", waits)
            message = scope.add_constant(
                "tfctl/abort", encode(f"the graph called Abort {said}".strip()), "string", waits
            )
            scope.replace(name, "Assert", [Ref(never, 0), Ref(message, 0)], T=Types(["string"]))


def _unfed(model: Model, needed: set[str], feeds: Mapping[Ref, TensorSpec], setup: Setup) -> list[Ref]:
    given = {*feeds, *(Ref(name, 0) for name in setup.assets)}
    if setup.restore and setup.restore.saver:
        given.add(Ref.parse(setup.restore.saver.prefix))
    running = needed | model.index.ancestors(name for nodes in setup.steps for name in nodes)
    return obstacles.unfed(model.index, running, given)


def make_plan(
    model: Model,
    feeds: Mapping[Ref, TensorSpec],
    fetches: Sequence[Ref],
    place: Place | None,
    checkpoint: str | None = None,
    init: Sequence[str] = (),
    sample_value: str = "",
    preparations: Sequence[str] | None = None,
) -> Plan:
    """Only what is needed is kept, so an unknown op or an absent device elsewhere in the graph does no harm.

    `preparations` are for a pipeline. With them, a queue that nothing fills is left for the run to explain.
    """
    index = model.index
    needed = index.needed_by(fetches, feeds)
    setup = plan_setup(model, needed, checkpoint, init, preparations or ())
    missing = _unfed(model, needed, feeds, setup)
    if preparations is not None:
        missing = [ref for ref in missing if index.ops[ref.node] in traits.PLACEHOLDERS]
    if missing:
        raise obstacles.missing_feeds(model, missing, needed, "" if feeds else sample_value)
    if place:
        obstacles.refuse_absent_devices(index, needed, place)
        if not place.target:  # a server may well have the Python code
            obstacles.refuse_python_ops(index, needed)

    setup_nodes = index.ancestors(setup.roots)
    running = [index.nodes[name] for name in sorted(needed | setup_nodes)]
    check_expansion(index, running, model.label, to_run=True)
    check_recursion(index, running, model.label)
    if place:
        obstacles.refuse_unknown_attributes(model, needed | setup_nodes)
    check_constants(index, needed | setup_nodes, model.label)
    check_function_tensors(index, needed | setup_nodes, model.label)
    # A fed tensor that the setup needs as it is, such as a variable, stays; TensorFlow overrides it for the one run.
    points = {ref: spec for ref, spec in feeds.items() if ref.node not in setup_nodes}
    kept = [*fetches, *(ref for ref in feeds if ref not in points), *(Ref(name, CONTROL) for name in setup.roots)]
    stand_ins, editor = name_stand_ins(index, points, kept), copy_for_cut(index, points, kept)
    cut(editor, stand_ins=stand_ins, outputs=kept)
    bake_assets(editor, paths={name: path for name, path in setup.assets.items() if Ref(name, 0) not in feeds})
    name_tables(editor)
    _fail_on_abort(editor)
    if place and place.is_gpu:
        spread_pins(editor)
    fed = {ref: Ref.parse(stand_ins[ref].name) if ref in stand_ins else ref for ref in feeds}

    def fetchable(ref: Ref) -> Ref:  # TensorFlow refuses to fetch a tensor that is fed
        if ref not in feeds:
            return ref
        return Ref(editor.add("Identity", "tfctl/fed", [fed[ref]], T=Type(feeds[ref].dtype)), 0)

    return Plan(
        model=model,
        editor=editor,
        setup=setup,
        savers=_savers(editor, setup.restore) if setup.restore else [],
        feeds=fed,
        fetches=list(map(fetchable, fetches)),
        needed=needed,
        setup_nodes=setup_nodes,
    )
