"""Matching a graph's variables with the tensors of a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.findings import Exit, Finding, TfctlError, bad_file, error
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.walk import walk
from tfctl.notation import compatible, count, listing, show_shape
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Ref

_PIECE = re.compile(r"([0-9]{1,18} +)+[-0-9,:]+")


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
    #: The variables that tfctl restores itself.
    variables: dict[str, Stored]

    @property
    def roots(self) -> list[str]:
        of_saver = [Ref.parse(name).node for name in self.saver or ()]
        return [*of_saver, *self.variables]


def _strings(scope: Scope, node: str, position: int) -> list[str]:
    inputs = scope.data_inputs(node)
    value = scope.constant(inputs[position]) if position < len(inputs) else None
    return [string.decode(errors="surrogateescape") for string in value.string_val] if value else []


def _saved_as(scope: Scope, restore: str) -> list[tuple[str, str]]:
    """The key and the shape-and-slice string of each output of a restore op."""
    keys, pieces = _strings(scope, restore, 1), _strings(scope, restore, 2) or [""]
    pieces += [pieces[-1]] * (len(keys) - len(pieces))  # a constant leaves out the repeats of its last value
    return list(zip(keys, pieces, strict=False))


def _traced(index: GraphIndex) -> dict[str, list[tuple[str, str]]]:
    """The keys under which the graph's savers and warm starts look for each variable."""

    def copies(ref: Ref) -> list[Ref]:
        return [Ref(edge.node, 0) for edge in index.readers_of(ref) if index.ops[edge.node] == "Identity"]

    found: dict[str, list[tuple[str, str]]] = {}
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
        return Stored(entry, entry.stored_pieces()[entry.slices.index(stored) if stored else 0])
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


def _lacks(checkpoint: Checkpoint, names: Sequence[str]) -> TfctlError:
    message = f"{checkpoint.prefix} lacks {count(len(names), 'variable')} that the graph needs: {listing(names, 200)}"
    hint = "tfctl checkpoint lists what it has. Is it from the same model?"
    return bad_file("not-found", message, hint, ", ".join(names))


def _holds_saved_state(index: GraphIndex, name: str) -> bool:
    op = index.ops[name]
    if op in traits.STATIC_TABLES:
        return False
    is_resource = dtypes.code("resource") in (index.output_types(name) or ())
    return is_resource or op in traits.VARIABLES or op in traits.MUTABLE_TABLES


def _own_saver(model: Model, needed: set[str], traced: Mapping[str, object]) -> Saver | None:
    """The graph's saver, if it restores something needed that tfctl could not: TF2 variables, or mutable tables."""
    if model.meta is None:
        return None
    index, saver_def = model.index, model.meta.saver_def
    saver = Saver(Ref.parse(saver_def.restore_op_name).node, saver_def.filename_tensor_name)
    restored = needed & index.ancestors([saver.restore_op])
    return saver if any(name not in traced and _holds_saved_state(index, name) for name in restored) else None


def plan_restore(model: Model, checkpoint: Checkpoint, needed: set[str], initialized: set[str]) -> Restore:
    """A variable in `initialized` need not be in the checkpoint."""
    index, traced = model.index, _traced(model.index)
    saver, by_saver = _own_saver(model, needed, traced), set[str]()
    if saver:
        by_saver = index.ancestors([saver.restore_op])
        keys = {key for scope, name in index.run_by(by_saver, traits.RESTORES) for key, _ in _saved_as(scope, name)}
        if absent := sorted(keys - checkpoint.tensors.keys()):
            raise _lacks(checkpoint, absent)
    # The rest are restored one by one, so a checkpoint need not hold the optimiser's slots that the saver asks for.
    variables, absent = {}, []
    for name in index.with_op(traits.VARIABLES):
        if name not in needed or name in by_saver:
            continue
        if stored := _find(index, name, traced.get(name, ()), checkpoint):
            variables[name] = stored
        elif name not in initialized:
            absent.append(name)
    if absent:
        raise _lacks(checkpoint, absent)
    if faults := list(_misfits(index, variables, checkpoint.prefix)):
        raise TfctlError(Exit.BAD_FILE, *faults)
    return Restore(checkpoint=checkpoint, saver=saver, variables=variables)
