"""Folding a model's variables into its graph."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tfctl.files.npy import Array
from tfctl.findings import Exit, TfctlError, bad_file, error, usage
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.execution.plan import prepare
from tfctl.graphs.formats.model import Model
from tfctl.graphs.formats.opening import MAX_BYTES
from tfctl.graphs.formats.write_graph_def import result_too_large
from tfctl.graphs.ir.index import VARIABLES, GraphIndex, attribute
from tfctl.graphs.passes.cut import subgraph
from tfctl.graphs.passes.mend_references import Change
from tfctl.graphs.passes.variable_readers import Folder
from tfctl.notation import count, listing, show_shape
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.builder import Builder, Type, become_constant
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import CONTROL, Ref
from tfctl.runtime.session import Session

_WRITES = re.compile("Assign|Scatter|Apply|CountUpTo|Destroy|Rng|Stateful")


def _refuse_mutable_tables(index: GraphIndex, needed: set[str]) -> None:
    scopes = index.scopes_run_by(needed)
    hint = "Its contents live in the checkpoint, and a frozen graph would find it empty. Keep the SavedModel."
    faults = [
        error(
            "mutable-table", f"the outputs need the mutable table {scope.label(name)} ({op})", hint, scope.label(name)
        )
        for scope, names in scopes
        for name, op in scope.ops.items()
        if name in names and "Mutable" in op and "Table" in op
    ]
    if faults:
        raise TfctlError(Exit.NO, *faults)


def _refuse_stuck(stuck: Sequence[tuple[str, str]]) -> None:
    hint = (
        "A frozen graph would give wrong values. Choose outputs that do not need it, such as an inference signature's."
    )
    faults = [
        error("variable-write", f"the outputs need {label} ({op}), which writes to a variable", hint, label)
        if _WRITES.search(op)
        else error(
            "not-freezable",
            f"the outputs need {label} ({op}), which works only on a real variable",
            "Keep the SavedModel.",
            label,
        )
        for label, op in dict.fromkeys(stuck)
    ]
    if faults:
        raise TfctlError(Exit.NO, *faults[:50])


def _values(model: Model, types: dict[str, str], checkpoint: str | None, init: Sequence[str]) -> list[Array]:
    """The variables as they are once the model is restored and initialised."""
    runnable = prepare(model, {}, [Ref(name, 0) for name in types], None, checkpoint, init)
    if runnable.setup.checkpoint is None and not runnable.setup_nodes >= types.keys():
        message = f"there is no checkpoint for the {count(len(types), 'variable')} to freeze: {listing(types)}"
        hint = "Add --checkpoint PATH, or --init NODE to freeze their initial values."
        raise (
            usage(message, hint)
            if model.format in ("graphdef", "events")
            else bad_file("not-found", message, hint, model.path)
        )
    GraphIndex(runnable.graph_def).clear_devices()
    builder = Builder(runnable.graph_def)
    reads = [
        builder.add("ReadVariableOp", "tfctl/read", [name], dtype=Type(dtype))
        if model.index.ops[name] == "VarHandleOp"
        else name
        for name, dtype in types.items()
    ]
    with Session(import_or_explain(runnable.graph_def, model.path)) as session:
        try:
            runnable.set_up(session)
            return session.run(reads)
        except TensorFlowError as problem:
            raise runnable.explain(problem) from None


def freeze(
    model: Model,
    part: protos.GraphDef,
    outputs: Sequence[Ref],
    others: Sequence[str],
    checkpoint: str | None,
    init: Sequence[str],
) -> tuple[protos.GraphDef, list[Change]]:
    """`part` is the model cut down to `outputs`, and to `others`: its inputs, and its tables' initialisers."""
    index = GraphIndex(part)
    needed = index.ancestors(ref.node for ref in outputs)
    _refuse_mutable_tables(index, needed)
    # An initialiser may wait for a variable to be assigned. The frozen value is already the assigned one.
    assignments = {Ref(name, CONTROL) for name in index.with_op({"Assign", "AssignVariableOp"}) if name not in needed}
    index = GraphIndex(part := subgraph(index, needed | index.ancestors(others, assignments)))
    types = {name: dtypes.name(attribute(index.nodes[name], "dtype").type) for name in index.with_op(VARIABLES)}
    if opaque := [name for name, dtype in types.items() if dtype in dtypes.OPAQUE]:
        raise TfctlError(
            Exit.NO,
            error(
                "not-freezable",
                f"a constant cannot hold the variant in {listing(opaque)}",
                "Keep the SavedModel.",
                opaque[0],
            ),
        )
    size = sum(
        constants.elements(attribute(index.nodes[name], "shape").shape) * dtypes.size(dtype)
        for name, dtype in types.items()
    )
    if size + part.ByteSize() > MAX_BYTES:
        raise result_too_large(size + part.ByteSize())
    folder = Folder(index)
    folder.fold(types)
    _refuse_stuck(folder.stuck)
    changes = []
    for name, value in zip(types, _values(model, types, checkpoint, init) if types else (), strict=True):
        node = index.nodes[name]
        become_constant(node, value, types[name], list(node.input))
        changes.append(
            Change("frozen", name, f"{index.ops[name]} became a constant ({types[name]}, {show_shape(value.shape)})")
        )
    frozen = GraphIndex(part)
    called = frozen.functions_called_by(frozen.nodes)
    for position in reversed(range(len(part.library.function))):
        if part.library.function[position].signature.name not in called:
            del part.library.function[position]
    part.library.ClearField("gradient")
    return part, changes
