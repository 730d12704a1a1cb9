"""What has to run before a graph's outputs can: restoring its variables, then its initialisers."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tfctl.checkpoints import locating
from tfctl.checkpoints.index import Checkpoint, Entry, open_checkpoint
from tfctl.findings import Exit, TfctlError, bad_file, error
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import VARIABLES, GraphIndex, Scope, attribute, text_attribute
from tfctl.notation import compatible, count, listing, show_shape
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref

TABLES = frozenset({"HashTable", "HashTableV2"})
_TABLE_FILLERS = ("InitializeTable", "LookupTableImport")
_RESTORES = frozenset({"RestoreV2", "Restore", "RestoreSlice"})


@dataclass
class Setup:
    checkpoint: Checkpoint | None = None
    #: The graph's own restore op and the tensor that takes its prefix, where only it knows how to restore.
    saver: tuple[str, str] | None = None
    #: Variables that tfctl restores itself: the checkpoint's entry, and the shape-and-slice string.
    variables: dict[str, tuple[Entry, str]] = field(default_factory=dict)
    #: Nodes that stand for an asset's path, and that path.
    assets: dict[str, str] = field(default_factory=dict)
    #: The model's own initialisers, then the user's.
    initializers: list[str] = field(default_factory=list)
    user_init: list[str] = field(default_factory=list)

    @property
    def roots(self) -> list[str]:
        return [
            *(Ref.parse(name).node for name in self.saver or ()),
            *self.variables,
            *self.initializers,
            *self.user_init,
        ]


def _strings(scope: Scope, ref: Ref) -> list[str]:
    if scope.ops.get(ref.node) != "Const":
        return []
    return [s.decode(errors="surrogateescape") for s in attribute(scope.nodes[ref.node], "value").tensor.string_val]


def _saved_as(scope: Scope, restore: str) -> list[tuple[str, str]]:
    """The key and the shape-and-slice string of each output of a restore op."""
    inputs = scope.data_inputs(restore)
    keys = _strings(scope, inputs[1]) if len(inputs) > 1 else []
    pieces = (_strings(scope, inputs[2]) if len(inputs) > 2 else []) or [""]
    return [(key, pieces[min(n, len(pieces) - 1)]) for n, key in enumerate(keys)]


def _traced(index: GraphIndex) -> dict[str, list[tuple[str, str]]]:
    """The keys under which the graph's savers and warm starts look for each variable."""
    found: dict[str, list[tuple[str, str]]] = {}
    for restore in index.with_op(_RESTORES):
        for number, saved in enumerate(_saved_as(index, restore)):
            edges = index.readers_of(Ref(restore, number))
            for edge in edges:  # grows as it goes
                if index.ops[edge.node] == "Identity":
                    edges += index.readers_of(Ref(edge.node, 0)) if len(edges) < 100 else []
                elif index.ops[edge.node] in ("Assign", "AssignVariableOp") and edge.position == 1:
                    found.setdefault(index.inputs[edge.node][0].node, []).append(saved)
    return found


def assets(model: Model) -> dict[str, str]:
    if model.meta is None:
        return {}
    files = list(model.meta.asset_file_def)
    if not files and "saved_model_assets" in model.meta.collection_def:
        files = [
            protos.AssetFileDef.FromString(item.value)
            for item in model.meta.collection_def["saved_model_assets"].any_list.value
        ]
    folder = os.path.join(os.path.dirname(os.path.abspath(model.path)), "assets")
    paths = {Ref.parse(file.tensor_info.name).node: os.path.join(folder, file.filename) for file in files}
    return {node: path for node, path in paths.items() if node in model.index.nodes}


def table_initializers(index: GraphIndex, needed: set[str]) -> list[str]:
    """The nodes that fill the lookup tables in `needed`. Tables with one shared name are one table."""
    tables = index.with_op(TABLES)
    shared = {text_attribute(index.nodes[name], "shared_name") for name in tables if name in needed} - {""}
    users = (
        e.node
        for t in tables
        if t in needed or text_attribute(index.nodes[t], "shared_name") in shared
        for e in index.readers_of(Ref(t, 0))
    )
    return [
        name
        for name in dict.fromkeys(users)
        if name not in needed and any(op.startswith(_TABLE_FILLERS) for op in index.ops_needed_by([name]))
    ]


def own_checkpoint(model: Model) -> str | None:
    folder = os.path.dirname(model.path)
    if model.format == "saved_model" and model.path != "-":
        prefix = os.path.join(folder, "variables", "variables")
        return prefix if locating.index_files(prefix) else None
    prefix = model.path.removesuffix(".gz").removesuffix(".meta")
    if model.format != "metagraph" or model.path == "-":
        return None
    if prefix != model.path.removesuffix(".gz") and locating.index_files(prefix):
        return prefix
    return folder or "." if os.path.isfile(os.path.join(folder, "checkpoint")) else None


def _find(
    index: GraphIndex, name: str, traced: Sequence[tuple[str, str]], checkpoint: Checkpoint
) -> tuple[Entry, str] | None:
    for key, piece in [*traced, (name, ""), (text_attribute(index.nodes[name], "shared_name"), "")]:
        if key in checkpoint.tensors:
            return checkpoint.tensors[key], piece
    if part := checkpoint.part(name):
        entry, stored = part
        return entry, entry.stored_pieces()[entry.slices.index(stored) if stored else 0]
    return None


def _misfits(index: GraphIndex, variables: dict[str, tuple[Entry, str]]) -> Iterator[tuple[str, str, str]]:
    for name, (entry, piece) in variables.items():
        node = index.nodes[name]
        dtype, shape = dtypes.name(attribute(node, "dtype").type), constants.read_shape(attribute(node, "shape").shape)
        saved = tuple(int(word) for word in piece.split()[:-1] if word.isdecimal()) if piece else shape
        if dtype != entry.dtype:
            yield "dtype-mismatch", name, f"{dtype} in the graph but {entry.dtype}"
        elif not compatible(saved, entry.shape) and not (node.op == "Variable" and saved == ()):
            yield "shape-mismatch", name, f"{show_shape(saved)} in the graph but {show_shape(entry.shape)}"


def _lacks(checkpoint: Checkpoint, names: Sequence[str]) -> TfctlError:
    message = f"{checkpoint.prefix} lacks {count(len(names), 'variable')} that the graph needs: {listing(names, 200)}"
    return bad_file(
        "not-found", message, "tfctl checkpoint lists what it has. Is it from the same model?", ", ".join(names)
    )


def _plan_restore(model: Model, setup: Setup, checkpoint: Checkpoint, needed: set[str]) -> None:
    index, traced = model.index, _traced(model.index)
    saver = model.meta.saver_def if model.meta else None
    restore_op = Ref.parse(saver.restore_op_name).node if saver else ""
    restored = index.ancestors([restore_op])
    stateful = {
        name
        for name in needed & restored
        if index.ops[name] in VARIABLES or "Table" in index.ops[name] or 20 in (index.output_types(name) or ())
    }
    if saver and stateful - traced.keys() - set(index.with_op(TABLES)):  # TF2 variables, or mutable tables
        setup.saver = restore_op, saver.filename_tensor_name
        scopes = index.scopes_run_by(restored)
        keys = {
            key
            for scope, names in scopes
            for name in scope.with_op(_RESTORES)
            if name in names
            for key, _ in _saved_as(scope, name)
        }
        if absent := sorted(keys - checkpoint.tensors.keys()):
            raise _lacks(checkpoint, absent)
    # The rest are restored one by one, so a checkpoint need not hold the optimiser's slots that the saver asks for.
    wanted = [name for name in index.with_op(VARIABLES) if name in needed and not (setup.saver and name in restored)]
    found = {name: _find(index, name, traced.get(name, ()), checkpoint) for name in wanted}
    setup.variables = {name: source for name, source in found.items() if source}
    initialised = index.ancestors([*setup.initializers, *setup.user_init])
    if absent := [name for name, source in found.items() if not source and name not in initialised]:
        raise _lacks(checkpoint, absent)
    faults = [
        error(code, f"the variable '{name}' is {what} in {checkpoint.prefix}", "", name)
        for code, name, what in _misfits(index, setup.variables)
    ]
    faults += [fault for entry, piece in setup.variables.values() if not piece for fault in entry.coverage_faults()]
    if faults:
        raise TfctlError(Exit.BAD_FILE, *faults)


def plan_setup(model: Model, needed: set[str], checkpoint: str | None = None, init: Sequence[str] = ()) -> Setup:
    """The setup for running the nodes in `needed`."""
    index = model.index
    setup = Setup(assets=assets(model), user_init=list(init))
    by_user = index.ancestors(init)
    needed = needed | by_user
    ops = index.ops_needed_by(needed)
    if any(op in VARIABLES or "Table" in op or "Resource" in op for op in ops):
        setup.initializers = model.main_op() or [
            name for name in table_initializers(index, needed) if name not in by_user
        ]
        needed |= index.ancestors(setup.initializers)
        if checkpoint is None and any(index.ops[name] in VARIABLES or "Mutable" in index.ops[name] for name in needed):
            checkpoint = own_checkpoint(model)
            unset = (needed - by_user - index.ancestors(setup.initializers)) & set(index.with_op(VARIABLES))
            if checkpoint is None and model.format == "saved_model" and unset:
                message = f"the SavedModel {model.path} needs variables, but variables/variables.index is not beside it"
                raise bad_file("not-found", message, "Copy the whole folder, or add --checkpoint.", model.path)
    if checkpoint is not None:
        setup.checkpoint = open_checkpoint(checkpoint)
        _plan_restore(model, setup, setup.checkpoint, needed)
    return setup
