"""Feeds that nothing in a plan uses."""

from __future__ import annotations

from collections.abc import Iterator

from tfctl.findings import Finding, note, warning
from tfctl.graphs.execution.plan import Plan
from tfctl.graphs.ir import traits
from tfctl.notation import flag


def unused_feeds(plan: Plan) -> Iterator[Finding]:
    """An input too many does no harm. Anything else was meant to replace a value, and does not."""
    index, running = plan.model.index, plan.needed | plan.setup_nodes
    for ref, fed in plan.feeds.items():
        if any(edge.node in running for edge in index.readers_of(ref)) or plan.editor.graph.readers_of(fed):
            continue
        message = f"nothing that runs uses the feed {ref}"
        if index.ops.get(ref.node) in traits.INPUTS:
            yield note("unused-feed", message, "", str(ref))
        elif "OneShotIterator" in index.ops_needed_by(plan.needed):
            cure = f"To read other files, give them to --files in: {flag('tfctl pipeline', plan.model.path)}"
            hint = ["A one-shot iterator has its own copy of each constant, inside its function.", cure]
            yield warning("unused-feed", message, hint, str(ref))
        else:
            yield warning("unused-feed", message, "Feed a tensor that the fetches depend on.", str(ref))
