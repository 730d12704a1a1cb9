"""`convert --fix`: the problems that have a safe cure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tfctl.graphs.analysis import checks
from tfctl.graphs.ir.index import GraphIndex, Scope, attribute
from tfctl.graphs.passes.cut import drop_stale_colocation
from tfctl.graphs.passes.variable_readers import PASS_THROUGH, Folder
from tfctl.notation import listing
from tfctl.runtime import dtypes, protos, registry
from tfctl.runtime.builder import Type, become, become_constant
from tfctl.runtime.devices import exists_here

#: What each assignment computes.
_ASSIGNMENTS = {"AssignAdd": "Add", "AssignSub": "Sub"}


@dataclass(frozen=True)
class Change:
    code: str
    node: str
    change: str
    #: Whether the graph may now behave otherwise than its author meant.
    changes_behaviour: bool = False


def _without_reference(node: protos.NodeDef) -> bool:
    """Make a node work on a plain value, if there is a way."""
    op, inputs = node.op, list(node.input)
    controls, dtype = [text for text in inputs if text.startswith("^")], Type(dtypes.name(attribute(node, "T").type))
    if op.removeprefix("Ref") in PASS_THROUGH:
        node.op = op.removeprefix("Ref")
    elif op in _ASSIGNMENTS:
        become(node, _ASSIGNMENTS[op], inputs, T=dtype)
    elif op == "Assign":
        become(node, "Identity", inputs[1:], T=dtype)
    elif op == "IsVariableInitialized":
        become_constant(node, True, "bool", controls)
    elif op == "CountUpTo" or re.match("(Sparse)?Apply", op):  # a training step, whose output is the variable
        become(node, "Identity", inputs[:1] + controls, T=dtype)
    else:
        return False
    return True


def _reference_ops(index: GraphIndex) -> Iterator[Change]:
    plain: set[str] = set()  # a mended node gives a plain value too, so the cure spreads
    takes_reference = {
        op for op in index.by_op if (known := registry.op_def(op)) and any(arg.is_ref for arg in known.input_arg)
    }
    for name in (name for name in index.order if index.ops[name] in takes_reference):
        op, pairs = index.ops[name], zip(index.data_inputs(name), index.input_types(name) or (), strict=False)
        lacking = any(
            dtypes.is_ref(want) and (ref.node in plain or 0 < index.type_of(ref) < 100) for ref, want in pairs
        )
        if lacking and _without_reference(index.nodes[name]):
            plain.add(name)
            writes = not op.startswith(("Ref", "Is"))
            yield Change(
                "ref-mismatch",
                name,
                f"{op} became {index.nodes[name].op}" + ", and no longer updates anything" * writes,
                writes,
            )


def _resource_reads(index: GraphIndex) -> Iterator[Change]:
    """A careless freeze leaves ReadVariableOp and its like on a constant."""
    folder, found = Folder(index), {}
    for name in index.by_op.get("Const", ()):
        wanted = (index.input_type(edge.node, edge.position) for edge in index.consumers.get(name, ()))
        if dtypes.code("resource") in wanted:
            found[name] = dtypes.name(attribute(index.nodes[name], "dtype").type)
    folder.fold(found)
    for name in folder.rewritten:
        yield Change("dtype-mismatch", name, f"{index.ops[name]} became {index.nodes[name].op}, to take a constant")


def _annotations(scope: Scope) -> Iterator[Change]:
    known = {op: {attr.name for attr in definition.attr} for op in scope.by_op if (definition := registry.op_def(op))}
    absent = {device for device in checks.pins(scope) if not exists_here(device)}
    for name, node in scope.nodes.items():
        label = scope.label(name)
        if not scope.function and (stale := drop_stale_colocation(node, scope.nodes)):
            yield Change("stale-colocation", label, f"dropped the colocation with {listing(stale)}")
        for key in checks.unknown_attributes_of(node, known[node.op]) if node.op in known else ():
            del node.attr[key]
            yield Change(
                "unknown-attr", label, f"dropped the attribute '{key}', which a newer TensorFlow may have used", True
            )
        if node.device in absent:
            yield Change("device-pin", label, f"dropped the pin to {node.device}")
            node.ClearField("device")


def mend(graph_def: protos.GraphDef) -> list[Change]:
    """Change the graph in place."""
    index = GraphIndex(graph_def)
    changes = [change for scope in index.scopes for change in _annotations(scope)]
    changes += _reference_ops(index)
    return [*changes, *_resource_reads(GraphIndex(graph_def))]
