"""Lookup tables and iterators that are read, and that nothing will have filled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfctl.findings import Finding, warning
from tfctl.graphs.analysis.checking.faults import convert_command
from tfctl.graphs.analysis.resources import Buffer, Kind, find_buffers
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.notation import flag, listing
from tfctl.runtime.graph import Ref

_START_EMPTY = traits.STATIC_TABLES | (traits.ITERATORS - {"OneShotIterator"})


def _reads(buffer: Buffer, needed: set[str]) -> list[str]:
    return [root for root in buffer.roots_that(Role.DRAIN, Role.PEEK) if root in needed]


def fillers_of(buffer: Buffer) -> list[str]:
    return buffer.roots_that(Role.FILL)


def needing_set_up(index: GraphIndex, needed: set[str]) -> list[Buffer]:
    """The tables and iterators that the nodes in `needed` read, and that an initialiser has to fill first."""
    if not index.has_op(_START_EMPTY):
        return []
    buffers = [buffer for buffer in find_buffers(index) if buffer.family in _START_EMPTY]
    # Without a shared name, nodes of one name in several functions can still stand for one table.
    filled = {maker.node for buffer in buffers if fillers_of(buffer) for maker in buffer.makers}
    return [
        buffer
        for buffer in buffers
        if _reads(buffer, needed) and (fillers_of(buffer) or buffer.makers[0].node not in filled)
    ]


def without_initializer(buffers: Sequence[Buffer]) -> list[Buffer]:
    """An op that tfctl does not know, such as a custom one, may well fill a buffer whose handle it gets."""
    return [buffer for buffer in buffers if not buffer.uses_that(Role.FILL, Role.OTHER)]


def _titles(buffers: Sequence[Buffer]) -> str:
    return listing((f"the {buffer.kind.value} {buffer.title}" for buffer in buffers), 3)


def lost_initializer(model: Model, lost: Sequence[Buffer], needed: set[str]) -> Finding:
    hint = [
        "Freezing drops an initialiser that is not among the outputs, and the contents go with it.",
        "Freeze the original model again with tfctl convert --freeze, which keeps a table's initialiser.",
    ]
    index = model.index
    reads = dict.fromkeys(root for buffer in lost for root in _reads(buffer, needed))
    if all(index.ops[name] in traits.ITERATOR_GETS for name in reads):
        tensors = [ref for name in reads for ref in index.outputs(name)]
        used = [ref for ref in tensors if any(edge.node in needed for edge in index.readers_of(ref))] or tensors
        hint[1] = "Freeze the original model again with tfctl convert --freeze, which cuts at the iterator."
        cut = flag("--inputs", ",".join(map(str, used)))
        hint.append(f"Or cut this one there: {convert_command(model.label)} {cut} -o cut.pb")
    return warning("uninitialized", f"nothing in the graph fills {_titles(lost)}", hint, lost[0].title)


def _unfilled_when_served(model: Model, buffers: Sequence[Buffer]) -> list[Buffer]:
    """TensorFlow Serving runs the restore op and the main op, and looks for no other initialiser."""
    if model.format != "saved_model" or model.meta is None or not model.signatures:
        return []
    outputs = [spec.name for signature in model.signatures.values() for spec in signature.outputs.values()]
    roots = [Ref.parse(name).node for name in (*outputs, *model.main_op(), model.meta.saver_def.restore_op_name)]
    running = model.index.ancestors(name for name in roots if name in model.index.nodes)
    tables = [buffer for buffer in buffers if buffer.kind is Kind.TABLE and fillers_of(buffer)]
    return [table for table in tables if running.isdisjoint(fillers_of(table))]


def unfilled_warnings(model: Model, outputs: Sequence[Ref]) -> Iterator[Finding]:
    needed = model.index.needed_by(outputs)
    buffers = needing_set_up(model.index, needed)
    if lost := without_initializer(buffers):
        yield lost_initializer(model, lost, needed)
    if tables := _unfilled_when_served(model, buffers):
        message = f"loading the SavedModel does not fill {_titles(tables)}, so TensorFlow Serving fails on it"
        convert = flag("tfctl convert", model.label)
        if not model.signature():
            convert += " " + flag("--signature", next(iter(model.signatures)))
        hint = [
            "Export it again with main_op=tf.compat.v1.tables_initializer().",
            f"Or write a frozen copy that has one: {convert} --to saved-model -o served",
        ]
        yield warning("uninitialized", message, hint, tables[0].title)
