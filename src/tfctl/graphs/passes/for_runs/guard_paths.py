"""Checking a path as the graph runs, since only then is a computed one known."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.analysis.side_effects import SideEffect
from tfctl.graphs.formats.companions import reads_outside
from tfctl.graphs.ir import io_ops
from tfctl.graphs.ir.editor import Editor
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Attr, Type, Types
from tfctl.runtime.capi import TensorFlowError, encode
from tfctl.runtime.graph import CONTROL, Ref

_WRITE_GUARD, _READ_GUARD = "tfctl/guard_write", "tfctl/guard_read"
#: Each pattern and its replacement, in order. They leave one spelling of a path without links.
_TIDYING = (("^file://", ""), (r"/(\.?/)+", "/"), (r"^\./", ""), *[(r"(^|/)[^/]*[^/.][^/]*/\.\./", r"\1")] * 4)


def path_inputs(effect: SideEffect) -> list[int]:
    """The positions of a node's inputs that hold its paths. Empty if it takes them in some other way."""
    (scope, name), io_op = effect.site, io_ops.io_op(effect.op)
    positions = [each for each in io_op.paths if isinstance(each, int)] if io_op else []
    given = len(scope.data_inputs(name))
    return [at for at in positions if at < given and scope.input_type(name, at) == dtypes.code("string")]


def _guard(editor: Editor, name: str, position: int, listed: Collection[str], *, reads: bool) -> None:
    inputs, string = list(editor.index.inputs[name]), Type("string")
    guard = _READ_GUARD if reads else _WRITE_GUARD

    def add(op: str, *taken: Ref, **attrs: Attr) -> Ref:
        return Ref(editor.add(op, f"{guard}/{op}", taken, "", **attrs), 0)

    path = tidy = add("Identity", inputs[position], T=string)

    def constant(value: object, dtype: str) -> Ref:  # it waits, so that it is in the path's TF1 loop or branch
        return Ref(editor.add_constant(f"{guard}/constant", value, dtype, [Ref(path.node, CONTROL)]), 0)

    for pattern, rewrite in _TIDYING:
        tidy = add("StaticRegexReplace", tidy, pattern=pattern, rewrite=rewrite, replace_global=True)
    column = add("Reshape", tidy, constant([-1, 1], "int32"), T=string)
    same = add("Equal", column, constant([encode(each) for each in ("\0", *listed)], "string"), T=string)
    is_listed = add("Any", same, constant(1, "int32"))
    is_sound = add("All", is_listed if reads else add("LogicalNot", is_listed), constant(0, "int32"))
    check = add("Assert", is_sound, path, T=Types(["string"]))
    inputs[position] = add("Identity", path, Ref(check.node, CONTROL), T=string)
    editor.set_inputs(name, inputs)


def _spellings(paths: Iterable[str]) -> set[str]:
    whole = [each for path in paths for each in (os.path.abspath(path), os.path.realpath(path))]
    return {*whole, *map(os.path.relpath, whole)}


def guard_paths(editor: Editor, effects: Iterable[SideEffect], paths: Iterable[str]) -> None:
    """Have the run fail before one of `effects` writes one of `paths`, or reads any other."""
    listed = sorted(_spellings(paths))
    for effect in {each.site: each for each in effects}.values():
        scope, name = effect.site
        for position in path_inputs(effect):
            _guard(editor.of(scope), name, position, listed, reads=effect.reads)


def stopped_by_guard(problem: TensorFlowError, model: str) -> TfctlError | None:
    found = re.search(r"assertion failed: \[(.*)\]", problem.text)
    path = found[1] if found else "a file"
    if _WRITE_GUARD in problem.node:
        return writes_input(model, path)
    return reads_outside(model, path) if _READ_GUARD in problem.node else None


def writes_input(model: str, what: str) -> TfctlError:
    message = f"{model} would write to a file that this command reads: {what}"
    return TfctlError(Exit.NO, error("side-effect", message, "Not even --trust allows that. Give tfctl a copy of it."))
