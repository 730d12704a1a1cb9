"""Mending ReadVariableOp and its like on a constant, as a careless freeze leaves them."""

from __future__ import annotations

from tfctl.graphs.ir.attributes import dtype_attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.graphs.passes.variable_readers import rewrite_readers
from tfctl.runtime import dtypes


def mend_resource_reads(editor: Editor) -> list[Change]:
    index, constants = editor.index, {}
    for name in index.with_op({"Const"}):
        wanted = (index.input_type(edge.node, edge.position) for edge in index.consumers.get(name, ()))
        if dtypes.code("resource") in wanted:
            constants[name] = dtype_attribute(index.nodes[name])
    return [
        Change("dtype-mismatch", name, f"{op} became {index.ops[name]}, to take a constant")
        for name, op in rewrite_readers(editor, constants).rewritten.items()
    ]
