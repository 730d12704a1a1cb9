"""Folding a model's variables into its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.analysis.checking.faults import MOST_FINDINGS
from tfctl.graphs.formats.opening import MAX_BYTES
from tfctl.graphs.formats.write_graph_def import result_too_large
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.change import Change
from tfctl.graphs.passes.variable_readers import rewrite_readers
from tfctl.notation import listing, show_shape
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import CONTROL, Ref

if TYPE_CHECKING:
    from tfctl.files.npy import Array

_KEEP = "Keep the SavedModel."


def _refuse(faults: Iterable[Finding]) -> None:
    if found := list(faults):
        raise TfctlError(Exit.NO, *found[:MOST_FINDINGS])


def _mutable_table(label: str, op: str) -> Finding:
    hint = f"Its contents live in the checkpoint, and a frozen graph would find it empty. {_KEEP}"
    return error("mutable-table", f"the outputs need the mutable table {label} ({op})", hint, label)


def _needs_real_variable(label: str, op: str) -> Finding:
    if op not in traits.VARIABLE_WRITES:
        message = f"the outputs need {label} ({op}), which works only on a real variable"
        return error("not-freezable", message, _KEEP, label)
    hint = "A frozen graph would give wrong values."
    return error("variable-write", f"the outputs need {label} ({op}), which writes to a variable", hint, label)


def _check_values_fit(index: GraphIndex, types: Mapping[str, str]) -> None:
    if opaque := [name for name, dtype in types.items() if dtype in dtypes.OPAQUE]:
        _refuse([error("not-freezable", f"a constant cannot hold the variant in {listing(opaque)}", _KEEP, opaque[0])])
    size = index.graph_def.ByteSize()
    for name, dtype in types.items():
        size += constants.elements(attribute(index.nodes[name], "shape").shape) * dtypes.size(dtype)
    if size > MAX_BYTES:
        raise result_too_large(size)


def freeze(
    editor: Editor,
    *,
    outputs: Sequence[Ref],
    others: Sequence[str],
    read_values: Callable[[Mapping[str, str]], Sequence[Array]],
) -> list[Change]:
    """Keeps what `outputs` need, and `others`: the inputs, and the initialisers of tables.

    `read_values` gets the variables' names and dtypes. It is called last, once nothing can be refused any more.
    """
    index = editor.graph
    needed = index.needed_by(outputs)
    tables = index.run_by(needed, traits.MUTABLE_TABLES)
    _refuse(_mutable_table(scope.label(name), scope.ops[name]) for scope, name in tables)
    # An initialiser may wait for a variable to be assigned. The frozen value is already the assigned one.
    assignments = {Ref(name, CONTROL) for name in index.with_op(traits.ASSIGNMENTS) if name not in needed}
    editor.keep_only(needed | index.ancestors(others, assignments))
    editor.remove_uncalled_functions()

    inside = [scope.label(name) for scope, name in index.run_by(index.nodes, traits.VARIABLES) if scope.function]
    _refuse(error("not-freezable", f"the variable {label} is made inside a function", _KEEP, label) for label in inside)
    types = {name: dtype_attribute(index.nodes[name]) for name in index.with_op(traits.VARIABLES)}
    if not types:
        return []
    _check_values_fit(index, types)
    _refuse(_needs_real_variable(label, op) for label, op in rewrite_readers(editor, types).stuck.items())
    changes, values = [], dict(zip(types, read_values(types), strict=True))
    for name, dtype in types.items():
        value = values.pop(name)  # so that each is freed once the graph has it
        text = f"{index.ops[name]} became a constant ({dtype}, {show_shape(value.shape)})"
        changes.append(Change("frozen", name, text))
        editor.replace_with_constant(name, value, dtype)
    editor.remove_uncalled_functions()
    return changes
