"""Tensors that constants alone decide. One is computed, by TensorFlow, only when its value is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tfctl.graphs.ir import io_ops, traits
from tfctl.graphs.ir.attributes import passed_functions
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import constants, protos, registry
from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session, plain_config

if TYPE_CHECKING:
    from tfctl.files.npy import Array

_NOT_DECIDED_BY_INPUTS = {
    *traits.PLACEHOLDERS,
    *traits.NEED_NOT_WAIT,
    *traits.DATAFLOW_CONTROL,
    *traits.BACK_EDGES,
    *traits.PYTHON,
    *io_ops.IO_OPS,
    "LoopCond",
    "Exit",
}


def is_pure(node: protos.NodeDef) -> bool:
    definition = registry.op_def(node.op)
    if definition is None or definition.is_stateful or node.op in _NOT_DECIDED_BY_INPUTS:
        return False
    return not traits.has_effect(node.op) and not passed_functions(node)


@dataclass(frozen=True, eq=False)
class Known:
    """An output of a pure node whose inputs are all known."""

    node: protos.NodeDef
    output: int
    inputs: Sequence[Known]
    #: Whether a value that the user set is among its sources.
    is_set: bool

    @cached_property
    def value(self) -> Array | None:
        """None if TensorFlow cannot compute it. The graph then fails at that node when it runs, as it did before."""
        if self.node.op == "Const" and self.is_set:
            return constants.read_tensor(self.node.attr["value"].tensor)
        names = {each: f"n{number}" for number, each in enumerate(walk([self], lambda each: each.inputs))}
        graph_def = Builder().graph_def
        for each, name in names.items():
            node = graph_def.node.add(name=name, op=each.node.op)
            node.input.extend(f"{names[source]}:{source.output}" for source in each.inputs)
            for key, value in each.node.attr.items():
                if not key.startswith("_"):
                    node.attr[key].CopyFrom(value)
        try:
            with Session(Graph(graph_def), plain_config()) as session:
                return session.run([f"{names[self]}:{self.output}"])[0]
        except TensorFlowError:
            return None
