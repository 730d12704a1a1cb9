"""Passes that keep TensorFlow's optimisers from hiding nodes, so that each can be timed or blamed."""

from __future__ import annotations

from tfctl.graphs.analysis.checking.recursion import recursing_functions
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.runtime import protos
from tfctl.runtime.graph import CONTROL, Ref
from tfctl.runtime.session import disable_optimizers


def unoptimized_call(editor: Editor, *, name: str) -> list[Change]:
    """A call has a config of its own, and ignores the session's.

    Any other node is left as it is.
    """
    node = editor.index.nodes[name]
    if node.op not in traits.CALLS or "config_proto" not in node.attr:
        return []
    config = protos.parse(protos.ConfigProto, node.attr["config_proto"].s)
    if config is None:
        return []
    disable_optimizers(config)
    editor.update(name, config_proto=config.SerializeToString())
    return [Change("unoptimized", name, "runs without the optimisers")]


def keep_apart(editor: Editor) -> list[Change]:
    """Keeps oneDNN from joining nodes, which it does even with the optimisers off.

    A joined node has the name of one of its parts, so a profile would give a convolution's time to its BiasAdd.
    And if a third node is ordered between the parts, the joined node waits for itself. oneDNN leaves nodes alone
    whose control inputs differ, so one of them gets a control edge beside a data edge that it has already.
    """
    changes = []
    for scope in editor.scopes():
        index = scope.index
        for name in index.with_op(traits.JOINED_BY_ONEDNN):
            inputs = index.inputs[name]
            if inputs and (wait := Ref(inputs[0].node, CONTROL)) not in inputs:
                scope.set_inputs(name, [*inputs, wait])
                changes.append(Change("ordered", index.label(name), f"waits for {wait.node}"))
    return changes


def lower_control_flow(editor: Editor) -> list[Change]:
    """A loop or branch that stays a function is timed on top of its own nodes, and those are fused regardless."""
    graph = editor.graph
    flow = [scope.nodes[name] for scope in graph.scopes for name in scope.with_op(traits.FUNCTIONAL_CONTROL)]
    recursing = recursing_functions(graph, flow)
    for scope in editor.scopes():
        for name in scope.index.with_op(traits.FUNCTIONAL_CONTROL):
            if recursing.isdisjoint(graph.callees(scope.index.nodes[name])[0]):
                scope.update(name, _lower_using_switch_merge=True)
    return []
