"""Running a graph's nodes in one fixed order, so that its memory use is the same each time."""

from __future__ import annotations

from tfctl.execution.plan import Plan
from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.resources import find_buffers
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.passes.for_runs.fix_order import fix_order
from tfctl.notation import listing
from tfctl.runtime import protos


def _waiting_for_each_other(plan: Plan) -> set[str]:
    """The nodes that put to and take from one buffer in the same run. In a fixed order the first could hang."""
    nodes: set[str] = set()
    for buffer in find_buffers(plan.model.index):
        uses = [use for use in buffer.uses if use.op in traits.BLOCKING and plan.needed.intersection(use.roots)]
        if len({use.role is Role.FILL for use in uses}) > 1:
            nodes.update(root for use in uses for root in use.roots)
    return nodes


def run_in_one_order(plan: Plan, config: protos.ConfigProto) -> list[Finding]:
    """Change the plan and the config. The findings say which parts keep no fixed order."""
    findings = []
    nodes = plan.needed - plan.setup_nodes
    if waiting := _waiting_for_each_other(plan):
        nodes -= plan.model.index.dependents(waiting)
        message = f"{listing(sorted(waiting), 3)} wait for each other, so they and what follows run in no fixed order"
        findings.append(note("unordered", message, "The memory use can differ from run to run."))
    else:
        config.inter_op_parallelism_threads = -1
    fix_order(plan.editor, nodes=nodes)
    control = traits.DATAFLOW_CONTROL | traits.LOOPS | traits.BRANCHES
    if flow := sorted(plan.model.index.ops_needed_by(nodes) & control):
        message = f"control flow ({listing(flow)}) keeps part of this graph from running in one fixed order"
        hint = "Its memory use can differ from run to run, so leave some room above a limit."
        findings.append(warning("unordered", message, hint))
    return findings
