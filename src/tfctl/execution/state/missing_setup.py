"""A run that met a variable, table or iterator with nothing in it, and the --init that would fill it."""

from __future__ import annotations

from tfctl.execution.plan import Plan
from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.analysis.checking.unfilled import fillers_of, lost_initializer, needing_set_up, without_initializer
from tfctl.graphs.analysis.resources import Buffer, variable_uses
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import flag
from tfctl.runtime.capi import TensorFlowError

_MOST_OFFERED = 12


def _empty(plan: Plan, buffers: list[Buffer]) -> dict[str, list[str]]:
    """What the run needs and its set-up left empty, with the nodes that would fill each."""
    index = plan.model.index
    empty = {buffer.title: fillers_of(buffer) for buffer in buffers}
    for name, uses in variable_uses(index).items():
        if name in plan.needed and name not in plan.setup_nodes:
            assignments = [root for use in uses if use.op in traits.ASSIGNMENTS for root in use.roots]
            empty[name] = [root for root in assignments if root not in plan.needed]
    ran = plan.setup_nodes | plan.needed
    return {name: fillers for name, fillers in empty.items() if ran.isdisjoint(fillers)}


def _initializers(index: GraphIndex, empty: dict[str, list[str]]) -> list[str]:
    """Few nodes that together fill all that can be filled."""
    groups = [name for name in index.with_op({"NoOp"}) if "init" in name.lower() and "/" not in name]
    single = [
        filler
        for name, fillers in empty.items()
        for filler in fillers
        if index.ops.get(name) not in traits.VARIABLES or filler.startswith(name + "/")
    ]
    chosen, left = [], set(empty)
    runs = {group: index.ancestors([group]) for group in groups} | {filler: {filler} for filler in single}
    fills = {node: {name for name in empty if not run.isdisjoint(empty[name])} for node, run in runs.items()}
    while fills:
        # Of two that do as much, the smaller is less likely to overwrite what was restored.
        best = max(fills, key=lambda node: (len(fills[node] & left), node in groups, -len(runs[node])))
        if not fills[best] & left:
            break
        chosen.append(best)
        left -= fills.pop(best)
    return chosen


def not_set_up(plan: Plan, problem: TensorFlowError) -> TfctlError:
    index = plan.model.index
    message = f"the graph was not set up: {problem.summary.partition(' This could mean')[0]}"
    buffers = needing_set_up(index, plan.needed)
    if lost := without_initializer(buffers):
        cause = lost_initializer(plan.model, lost, plan.needed)
        hint = [f"No --init can help, as {cause.message}.", *cause.hint_lines]
        return TfctlError(Exit.FAILED, error("uninitialized", message, hint, problem.node))
    hint, initializers = [], _initializers(index, _empty(plan, buffers))
    if 0 < len(initializers) <= _MOST_OFFERED:
        hint.append("Add: " + " ".join(flag(plan.model.flag("init"), name) for name in initializers))
    if index.run_by(plan.needed, traits.VARIABLES):
        hint.append(f"{plan.model.flag('checkpoint')} names where the values of its variables are.")
    hint = hint or ["The graph has no initialiser that tfctl knows. If you know one, name it with --init."]
    return TfctlError(Exit.FAILED, error("uninitialized", message, hint, problem.node))
