"""Mending a node's own fields: its list of inputs, its colocation and its attributes."""

from __future__ import annotations

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import unknown_attributes_of
from tfctl.graphs.ir.editor import Editor, drop_colocation
from tfctl.graphs.passes.change import Change
from tfctl.notation import listing
from tfctl.runtime import dtypes, registry
from tfctl.runtime.builder import Type
from tfctl.runtime.graph import CONTROL, Ref


def mend_colocation(editor: Editor) -> list[Change]:
    changes = []
    for name, node in editor.index.nodes.items():
        if stale := drop_colocation(node, keep=editor.index.nodes):
            changes.append(Change("stale-colocation", name, f"dropped the colocation with {listing(stale)}"))
    return changes


def mend_attributes(editor: Editor) -> list[Change]:
    changes = []
    for scope in editor.graph.scopes:
        definitions = [definition for op in scope.by_op if (definition := registry.op_def(op))]
        known = {definition.name: {attr.name for attr in definition.attr} for definition in definitions}
        for name in scope.with_op(known):
            node = scope.nodes[name]
            for key in unknown_attributes_of(node, known[node.op]):
                del node.attr[key]
                text = f"dropped the attribute '{key}', which a newer TensorFlow may have used"
                changes.append(Change("unknown-attr", scope.label(name), text, changes_behaviour=True))
    return changes


def mend_input_order(editor: Editor) -> list[Change]:
    changes = []
    for scope in editor.scopes():
        for name in scope.index.with_early_control_input():
            scope.set_inputs(name, scope.index.inputs[name])
            changes.append(Change("import-rejected", scope.index.label(name), "moved the control inputs to the end"))
    return changes


def _waiting_for(editor: Editor, name: str, ref: Ref) -> Ref:
    """A control edge from a Switch itself would not say which branch is meant."""
    if editor.index.ops[ref.node] not in traits.SWITCHES:
        return Ref(ref.node, CONTROL)
    dtype = Type(dtypes.name(editor.index.type_of(ref)))
    return Ref(editor.add("Identity", name + "/pivot", [ref], T=dtype), CONTROL)


def _mend_constants(editor: Editor) -> list[Change]:
    index, changes = editor.index, []
    names = [name for name in index.with_op({"Const"}) if index.data_inputs(name)]
    if not names:
        return []
    # A constant belongs to a TF1 loop or branch only by waiting for a node in it. One on a cycle cannot wait.
    in_control_flow = index.dependents(index.with_op(traits.DATAFLOW_CONTROL)).intersection(index.order)
    for name in names:
        inputs = index.control_inputs(name)
        for ref in index.data_inputs(name):
            if name in in_control_flow and ref.node in in_control_flow and index.type_of(ref):
                inputs.append(_waiting_for(editor, name, ref))
                text = f"the stray input {ref} became a control input"
            else:
                text = f"dropped the stray input {ref}"
            changes.append(Change("input-count", index.label(name), text))
        editor.set_inputs(name, dict.fromkeys(inputs))
    return changes


def mend_constant_inputs(editor: Editor) -> list[Change]:
    """A node that was turned into a Const often keeps the inputs that it had."""
    return [change for scope in editor.scopes() for change in _mend_constants(scope)]
