"""Matching a graph's variables with the tensors of a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.locating import unused_prefix
from tfctl.checkpoints.object_graph import RECORD_KEY
from tfctl.checkpoints.renaming import Renames, as_if_renamed
from tfctl.checkpoints.scopes import Wanted, likely_renames
from tfctl.execution.state.keras_versions import from_keras_2
from tfctl.execution.state.matching import Matches, Variable, match
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error
from tfctl.graphs.formats.model import Model
from tfctl.graphs.formats.object_graph import captured_variables, saved_variables, shard_slices, unrestored_variables
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.walk import walk
from tfctl.notation import compatible, count, flag, listing, show_shape
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Ref

_PIECE = re.compile(r"([0-9]{1,18} +)+[-0-9,:]+")
_SEED = re.compile(r"(^|/)seed_generator_state(_[0-9]+)?$")
_MOST_RENAMES = 4
#: For each variable, the keys and shape-and-slice strings under which a graph looks for it.
Traced = dict[str, list[tuple[str, str]]]


class Stored(NamedTuple):
    entry: Entry
    #: The shape-and-slice string of a partitioned variable's part; empty for a whole tensor.
    piece: str


class Saver(NamedTuple):
    restore_op: str
    #: The tensor that takes the checkpoint's prefix.
    prefix: str


@dataclass(frozen=True)
class Restore:
    checkpoint: Checkpoint
    #: The graph's own saver, where only it knows how to restore.
    saver: Saver | None
    #: The variables that tfctl restores itself, after the saver has run.
    variables: dict[str, Stored]
    #: The states of Keras's random generators that the checkpoint lacks. They start at zero.
    seeds: list[str]
    findings: list[Finding]

    @property
    def roots(self) -> list[str]:
        of_saver = [Ref.parse(name).node for name in self.saver or ()]
        return [*of_saver, *self.variables, *self.seeds]


class _LackingError(TfctlError):
    """A checkpoint lacks what is `wanted`. The keys in `used` were found."""

    def __init__(self, finding: Finding, wanted: Sequence[Wanted], used: Collection[str]) -> None:
        super().__init__(Exit.BAD_FILE, finding)
        self.wanted, self.used = wanted, used


def _strings(scope: Scope, node: str, position: int) -> list[str]:
    inputs = scope.data_inputs(node)
    value = scope.constant(inputs[position]) if position < len(inputs) else None
    return [string.decode(errors="surrogateescape") for string in value.string_val] if value else []


def _saved_as(scope: Scope, restore: str) -> list[tuple[str, str]]:
    """The key and the shape-and-slice string of each output of a restore op."""
    keys, pieces = _strings(scope, restore, 1), _strings(scope, restore, 2) or [""]
    pieces += [pieces[-1]] * (len(keys) - len(pieces))  # a constant leaves out the repeats of its last value
    return list(zip(keys, pieces, strict=False))


def _traced(index: Scope) -> Traced:
    """The keys under which the graph's savers and warm starts look for each variable."""

    def copies(ref: Ref) -> list[Ref]:
        return [Ref(edge.node, 0) for edge in index.readers_of(ref) if index.ops[edge.node] == "Identity"]

    found: Traced = {}
    for restore in index.with_op(traits.RESTORES):
        for number, saved in enumerate(_saved_as(index, restore)):
            for ref in walk([Ref(restore, number)], copies):
                for edge in index.readers_of(ref):
                    if index.ops[edge.node] in traits.ASSIGNMENTS and edge.position == 1:
                        found.setdefault(index.inputs[edge.node][0].node, []).append(saved)
    return found


def _find(index: GraphIndex, name: str, traced: Sequence[tuple[str, str]], checkpoint: Checkpoint) -> Stored | None:
    for key, piece in [*traced, (name, ""), (text_attribute(index.nodes[name], "shared_name"), "")]:
        if key in checkpoint.tensors:
            return Stored(checkpoint.tensors[key], piece)
    if part := checkpoint.part(name):
        entry, stored = part
        return Stored(entry, entry.spec_of(stored))
    return None


def _misfits(index: GraphIndex, variables: Mapping[str, Stored], prefix: str) -> Iterator[Finding]:
    for name, (entry, piece) in variables.items():
        node = index.nodes[name]
        dtype, shape = dtype_attribute(node), constants.read_shape(attribute(node, "shape").shape)
        if piece and not _PIECE.fullmatch(piece):
            message = f"the graph's saver asks for '{piece}' of the variable '{name}', which is not a slice"
            yield error("corrupt", message, "The graph is damaged. Copy it again.", name)
            continue
        if piece:
            shape = tuple(int(word) for word in piece.split()[:-1] if word.isdecimal())
        is_unsaid = node.op == "Variable" and shape == ()  # the oldest graphs write an unknown shape as a scalar's
        if dtype != entry.dtype:
            message = f"the variable '{name}' is {dtype} in the graph but {entry.dtype} in {prefix}"
            yield error("dtype-mismatch", message, "", name)
        elif not compatible(shape, entry.shape) and not is_unsaid:
            message = (
                f"the variable '{name}' is {show_shape(shape)} in the graph but {show_shape(entry.shape)} in {prefix}"
            )
            yield error("shape-mismatch", message, "", name)
        elif not piece:
            yield from entry.coverage_faults()


def _lacks(checkpoint: Checkpoint, names: Sequence[str], wanted: Sequence[Wanted], used: Collection[str]) -> TfctlError:
    if RECORD_KEY in checkpoint.tensors and (faults := checkpoint.shard_faults()):  # the names are in the data
        return TfctlError(Exit.BAD_FILE, *faults)
    message = f"{checkpoint.prefix} lacks {count(len(names), 'variable')} that the graph needs: {listing(names, 200)}"
    hint = "tfctl checkpoint lists what it has. Is it from the same model?"
    return _LackingError(error("not-found", message, hint, ", ".join(names)), wanted, used)


def _left_out_by_saver(index: GraphIndex, traced: Traced, names: Sequence[str]) -> dict[str, str]:
    """Those of these variables that the graph never saves, such as local ones, with the initialiser of each."""
    unsaved = {name: f"{name}/Assign" for name in names if traced and name not in traced}
    return {name: assign for name, assign in unsaved.items() if index.ops.get(assign) in traits.ASSIGNMENTS}


def _initializing_hint(model: Model, traced: Traced, unsaved: Mapping[str, str]) -> list[str]:
    """One node that groups the initialisers will do, unless it would also overwrite what is restored."""
    index = model.index

    def is_group(name: str) -> bool:
        run = index.ancestors([name])
        assigned = {index.inputs[each][0].node for each in run if index.ops[each] in traits.ASSIGNMENTS}
        return run.issuperset(unsaved.values()) and assigned.isdisjoint(traced)

    first = next(iter(unsaved.values()))
    groups = (edge.node for edge in index.consumers.get(first, ()) if index.ops[edge.node] == "NoOp")
    nodes = list(islice(filter(is_group, groups), 1)) or list(unsaved.values())
    return [
        "The graph's saver leaves such variables out, as it does local ones.",
        "To give them their initial values, add: " + " ".join(flag(model.flag("init"), name) for name in nodes),
    ]


def _holds_saved_state(index: GraphIndex, name: str) -> bool:
    op = index.ops[name]
    if op in traits.STATIC_TABLES:
        return False
    is_resource = dtypes.code("resource") in (index.output_types(name) or ())
    return is_resource or op in traits.VARIABLES or op in traits.MUTABLE_TABLES


def _own_saver(model: Model) -> Saver | None:
    if model.meta is None:
        return None
    return Saver(Ref.parse(model.meta.saver_def.restore_op_name).node, model.meta.saver_def.filename_tensor_name)


def _saved_by_calls(index: GraphIndex) -> dict[str, tuple[str, str]]:
    """The key and the piece under which a TF2 restore function looks for each handle that it is passed."""
    found = {}
    for call in index.with_op(traits.CALLS):
        for function in index.callees(index.nodes[call])[0]:
            body = index.body(function)
            traced = _traced(body)
            for argument, ref in zip(body.arguments, index.data_inputs(call), strict=False):
                if argument in traced:
                    found[ref.node] = traced[argument][0]
    return found


def _before_numbering(name: str, checkpoint: Checkpoint) -> str:
    """Of two variables that are both called `w`, a graph calls one `w_1`."""
    repeated = re.sub(r"_[0-9]+$", "", name)
    is_repeat = name not in checkpoint.by_variable and len(checkpoint.by_variable.get(repeated, ())) > 1
    return repeated if is_repeat else name


def _identities(model: Model, checkpoint: Checkpoint, traced: Traced) -> dict[str, Variable]:
    """What each variable goes by."""
    index, by_calls = model.index, _saved_by_calls(model.original.index)
    objects, captured = saved_variables(model), captured_variables(model)
    by_key = {each.key: each.name for each in objects.values()}
    identities, shards = {}, shard_slices(model)
    for node in index.with_op(traits.VARIABLES):
        name = text_attribute(index.nodes[node], "shared_name") or node
        key, piece = by_calls.get(node, ("", ""))
        if saved := objects.get(captured.get(node, -1)):
            name, key, piece = saved.name, key or saved.key, shards.get(node, piece)
        elif key:
            name = by_key.get(key) or _before_numbering(name, checkpoint)
        else:
            known = (each for each in [*traced.get(node, ()), (node, "")] if each[0] in checkpoint.by_variable)
            name, piece = next(known, (name, ""))
        shape = None if piece else constants.read_shape(attribute(index.nodes[node], "shape").shape)
        dtype = dtype_attribute(index.nodes[node])
        identities[node] = Variable(node=node, name=name, key=key, dtype=dtype, shape=shape, piece=piece)
    return identities


def _by_identity(
    model: Model, checkpoint: Checkpoint, traced: Traced, wanted: set[str]
) -> tuple[dict[str, Stored], list[Finding]]:
    """The tensors for those of the `wanted` variables that a TF2 key or a name leads to."""
    identities, weighed = _identities(model, checkpoint, traced), wanted | captured_variables(model).keys()
    variables = [variable for node, variable in identities.items() if node in weighed]
    names, by_position = {each.name for each in variables}, model.matches_by_position
    namesakes = [(each.name, each.key) for each in identities.values() if each.name in names]
    if older := from_keras_2(namesakes, checkpoint, by_position):
        matches = Matches({each.node: older[each.name] for each in variables if each.name in older})
    else:
        matches = match(variables, wanted, checkpoint, by_position)
    stored = {node: Stored(entry, identities[node].piece) for node, entry in matches.entries.items() if node in wanted}
    return stored, matches.findings


def _check_saver(index: GraphIndex, by_saver: set[str], state: Sequence[str], checkpoint: Checkpoint) -> None:
    """`state` is what needs the saver, which takes a checkpoint whole or not at all."""
    keys = {key for scope, name in index.run_by(by_saver, traits.RESTORES) for key, _ in _saved_as(scope, name)}
    if not (absent := sorted(keys - checkpoint.tensors.keys())):
        return
    if checkpoint.by_variable and (tables := [name for name in state if index.ops[name] not in traits.VARIABLES]):
        message = (
            f"only the graph's own saver can restore {listing(tables)}, "
            f"and {checkpoint.prefix} lacks {count(len(absent), 'key')} that it reads: {listing(absent, 10)}"
        )
        hint = "A table has no name to match. Restore the checkpoint in Python, and save the model again."
        raise bad_file("not-found", message, hint, ", ".join(tables))
    raise _lacks(checkpoint, absent, [Wanted(key) for key in absent], keys)


def _wanted(model: Model, checkpoint: Checkpoint, traced: Traced, nodes: Sequence[str]) -> list[Wanted]:
    """The tensors that would restore these variables. The parts of a partitioned one share a tensor."""
    identities, wanted = _identities(model, checkpoint, traced), []
    for node in nodes:
        variable = identities[node]
        whole = re.sub(r"/part_[0-9]+(?=/|$)", "", variable.name)
        name, piece = traced.get(node, [(whole, "")])[0]
        is_part = bool(piece) or whole != variable.name
        wanted.append(Wanted(name, variable.dtype, None if is_part else variable.shape or None))
    return list(dict.fromkeys(wanted))


def _is_seed(index: GraphIndex, name: str) -> bool:
    """Keras 3 exports these, and leaves them out of a training checkpoint. An LSTM with dropout always reads one."""
    node = index.nodes[name]
    is_pair = constants.read_shape(attribute(node, "shape").shape) == (2,)
    is_integer = dtype_attribute(node) in ("uint32", "int32", "int64")
    return node.op == "VarHandleOp" and is_pair and is_integer and bool(_SEED.search(name))


def _needed_saver(
    model: Model, checkpoint: Checkpoint, needed: set[str], restorable: set[str]
) -> tuple[Saver | None, set[str]]:
    """The graph's own saver and its nodes, if it restores something `needed` that is not `restorable` without it."""
    index, saver = model.index, _own_saver(model)
    by_saver = index.ancestors([saver.restore_op]) if saver else set()
    state = sorted(name for name in (needed & by_saver) - restorable if _holds_saved_state(index, name))
    if not state:
        return None, set()
    _check_saver(index, by_saver, state, checkpoint)
    return saver, by_saver


def _absent_variables(
    model: Model, checkpoint: Checkpoint, traced: Traced, absent: Sequence[str], found: Mapping[str, Stored]
) -> TfctlError:
    used = {stored.entry.name for stored in found.values()}
    unsaved = _left_out_by_saver(model.index, traced, absent)
    saved = [name for name in absent if name not in unsaved]
    lack = _lacks(checkpoint, absent, _wanted(model, checkpoint, traced, saved), used)
    if saved:
        return lack
    return TfctlError(Exit.BAD_FILE, lack.findings[0].with_hint(_initializing_hint(model, traced, unsaved)))


def _plan(model: Model, checkpoint: Checkpoint, needed: set[str], initialized: set[str], is_own: bool) -> Restore:
    index, traced = model.index, _traced(model.index)
    # tfctl restores what it can one by one, so a checkpoint need not hold the optimiser's slots that a saver asks for.
    # A TF2 model's own checkpoint has them all, and is left to its saver.
    by_calls = set() if is_own else _saved_by_calls(model.original.index).keys() - traced.keys()
    saver, by_saver = _needed_saver(model, checkpoint, needed, traced.keys() | by_calls)
    left_to_saver = by_saver - by_calls
    wanted = [name for name in index.with_op(traits.VARIABLES) if name in needed and name not in left_to_saver]
    # An initialiser only reads a TF2 model's variables, and their nodes' names are not to be trusted.
    of_tf2 = captured_variables(model).keys() | by_calls
    required = {name for name in wanted if name not in initialized or name in of_tf2}

    variables, findings = {}, list[Finding]()
    for name in wanted:
        if name not in of_tf2 and (stored := _find(index, name, traced.get(name, ()), checkpoint)):
            variables[name] = stored
    if required := required - variables.keys():
        matched, findings = _by_identity(model, checkpoint, traced, required)
        variables |= matched
    unmatched = [name for name in wanted if name in required and name not in variables]
    seeds = [name for name in unmatched if _is_seed(index, name)]
    if absent := [name for name in unmatched if name not in seeds]:
        raise _absent_variables(model, checkpoint, traced, absent, variables)
    if faults := list(_misfits(index, variables, checkpoint.prefix)):
        raise TfctlError(Exit.BAD_FILE, *faults)
    findings = [*checkpoint.findings, *findings, *unrestored_variables(model)]
    return Restore(checkpoint=checkpoint, saver=saver, variables=variables, seeds=seeds, findings=findings)


def restored_keys(model: Model, restore: Restore, nodes: Collection[str]) -> set[str]:
    """The keys that give these variables their values."""
    keys = {stored.entry.name for node, stored in restore.variables.items() if node in nodes}
    if restore.saver:
        identities = _identities(model, restore.checkpoint, _traced(model.index))
        keys |= {identities[node].key for node in nodes if node not in restore.variables}
    return keys


def _would_restore(renames: Renames, checkpoint: Checkpoint, plan: Callable[[Checkpoint], Restore]) -> bool:
    try:
        plan(as_if_renamed(checkpoint, renames))
    except TfctlError:
        return False
    return True


def _renaming_hint(model: Model, checkpoint: Checkpoint, working: Sequence[Renames]) -> list[str]:
    copy = unused_prefix("renamed")
    if len(working) == 1:
        hint = ["It has them under another scope. Write a copy with the graph's names:"]
    else:
        hint = ["It has them under several other scopes. Choose one, and write a copy with the graph's names:"]
    for renames in working:
        flags = " ".join(flag("--rename", f"{old}={new}") for old, new in renames.items())
        hint.append(f"{flag('tfctl checkpoint', checkpoint.prefix)} {flags} -o {copy}")
    return [*hint, f"Then use that: {model.flag('checkpoint')} {copy}"]


def plan_restore(
    model: Model, checkpoint: Checkpoint, needed: set[str], initialized: set[str], is_own: bool
) -> Restore:
    """A variable in `initialized` need not be in the checkpoint. `is_own` says that it came with the model."""
    try:
        return _plan(model, checkpoint, needed, initialized, is_own)
    except _LackingError as lack:
        unsaved = _left_out_by_saver(model.index, _traced(model.index), model.index.with_op(traits.VARIABLES))
        plan = partial(_plan, model, needed=needed, initialized=initialized.union(unsaved), is_own=False)
        guesses = islice(likely_renames(checkpoint, lack.wanted, lack.used), _MOST_RENAMES)
        if working := [renames for renames in guesses if _would_restore(renames, checkpoint, plan)]:
            raise TfctlError(
                Exit.BAD_FILE, lack.findings[0].with_hint(_renaming_hint(model, checkpoint, working))
            ) from None
        raise
