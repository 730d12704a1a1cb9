"""Having a pipeline read other files than those that its graph names."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from tfctl.findings import usage
from tfctl.graphs.analysis.file_lists import FileList
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.notation import count
from tfctl.runtime import constants
from tfctl.runtime.builder import Type
from tfctl.runtime.graph import Ref

#: For each op that makes one element of a tensor, the op that makes one of each row.
_ROW_BY_ROW = {
    "TensorDataset": "TensorSliceDataset",
    "QueueEnqueue": "QueueEnqueueMany",
    "QueueEnqueueV2": "QueueEnqueueManyV2",
}


def _as_pattern(path: str) -> str:
    return re.sub(r"([*?\[\\])", r"\\\1", path)


def _spreader(found: FileList) -> Place | None:
    """The node that turns the list into elements of a dataset or a queue."""
    for tensor, place in pairwise(found.trail):
        if place.part is not None:
            if place.op not in traits.QUEUES:
                return place
            users = (Place(tensor.scope, Ref(edge.node, 0)) for edge in tensor.scope.readers_of(tensor.ref))
            return next(user for user in users if user.op in traits.ENQUEUES and user.inputs()[0].ref == place.ref)
    return None


def _fixed_length(found: FileList, spreader: Place | None) -> str:
    """Why the list cannot have another length, if it cannot."""
    if picker := next((place for place in found.whole_list[1:] if place.op in traits.PLAIN_GATHERS), None):
        return f"{picker.label} picks each of them by its number"
    if spreader is None:
        return ""
    values = spreader.inputs()[1:] if spreader.op in traits.ENQUEUES else spreader.inputs()  # without a queue's handle
    if len(values) > 1:
        return f"{spreader.label} pairs each of them with another value, such as a label"
    return ""


def _takes_one_name(found: FileList, spreader: Place | None) -> bool:
    if spreader is None:
        return found.reader.op == "ReadFile" and not found.is_picked
    if spreader.op == "TensorDataset":
        shapes = attribute(spreader.node, "output_shapes").list.shape
        return any(constants.read_shape(shape) == () for shape in shapes[spreader.part or 0 :][:1])
    return spreader.op in _ROW_BY_ROW


def _fit(editor: Editor, found: FileList, names: list[bytes]) -> bytes | list[bytes]:
    """The value for the holder. What takes a single name is changed to take a list, where that can be done."""
    spreader = _spreader(found)
    reason = _fixed_length(found, spreader)
    is_scalar = _takes_one_name(found, spreader)
    if is_scalar and spreader and not reason:
        editor.of(spreader.scope).update(spreader.ref.node, _ROW_BY_ROW[spreader.op])
        return names
    if is_scalar:
        wanted, reason = 1, reason or f"{found.reader.label} reads a single file"
    else:
        is_known = reason and found.names and not any(name.is_pattern for name in found.names)
        wanted = len(found.names) if is_known else len(names)
    if len(names) != wanted:
        message = f"--files: the graph names {count(wanted, 'file')} and {reason}, but you gave {len(names):,}"
        raise usage(message, f"Give exactly {count(wanted, 'file')}, in the graph's order.", found.holder.label)
    return names[0] if is_scalar else names


def _forget_shapes(found: FileList) -> None:
    """Recorded shapes hold the old list's length, and the importer would hold the new one to it."""
    for place in found.whole_list:
        scope = place.scope
        for name in scope.descendants([place.ref.node], stop=scope.with_op(traits.READS | {"ReadFile"})):
            if name in scope.nodes and "_output_shapes" in scope.nodes[name].attr:
                del scope.nodes[name].attr["_output_shapes"]
        if scope.function and not place.op:
            scope.function.arg_attr.pop(scope.argument_positions[place.ref.node], None)
            scope.function.attr.pop("_input_shapes", None)


def _set_value(editor: Editor, holder: Place, value: bytes | list[bytes]) -> None:
    scope, name = editor.index, holder.ref.node
    if holder.op not in traits.VARIABLES and len(scope.outputs(name)) == 1:
        if holder.op == "MatchingFiles":  # list_files quotes the pattern in an assertion, so it must need no feed
            for pattern in holder.inputs():
                if pattern.op in traits.PLACEHOLDERS:
                    editor.replace_with_constant(pattern.ref.node, b"", "string")
        editor.replace_with_constant(name, value, "string")
        return
    # A variable stays for its initialiser and its checkpoint, and only what reads it is changed.
    constant = Ref(editor.add_constant("tfctl/files", value, "string"), 0)
    for user in dict.fromkeys(edge.node for edge in scope.readers_of(holder.ref)):
        if scope.ops[user] not in traits.ASSIGNMENTS | traits.INITIALIZED_TESTS:
            editor.set_inputs(user, [constant if ref == holder.ref else ref for ref in scope.inputs[user]])


def replace_files(editor: Editor, *, lists: Sequence[FileList], files: Sequence[str]) -> list[Change]:
    changes = []
    for holder, found in {each.holder: each for each in lists}.items():
        if holder.op == "RecordInput":
            editor.of(holder.scope).update(holder.ref.node, file_pattern=",".join(map(_as_pattern, files)))
        else:
            names = [os.fsencode(_as_pattern(path) if found.is_matched else path) for path in files]
            value = _fit(editor, found, names)
            _forget_shapes(found)
            _set_value(editor.of(holder.scope), holder, value)
            for twin in found.twins:
                _set_value(editor.of(twin.scope), twin, list(map(os.fsencode, files)))
        text = f"it names {count(len(files), 'other file')}"
        changes.append(Change("replaced-files", holder.label, text, changes_behaviour=True))
    for join, name in dict.fromkeys(pair for found in lists for pair in found.joins):
        editor.of(join.scope).replace(join.ref.node, "Identity", [name.ref], T=Type("string"))
    return changes
