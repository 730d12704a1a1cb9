"""Feeds that nothing in a plan uses."""

from __future__ import annotations

from tfctl.execution.plan import Plan
from tfctl.findings import usage
from tfctl.graphs.formats.model import keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.notation import flag, listing
from tfctl.runtime.graph import Ref


def unused_feeds(plan: Plan) -> list[Ref]:
    """A spare value for one of the model's own inputs does no harm. Any other was meant to replace a value."""
    model, running = plan.model, plan.needed | plan.setup_nodes
    own = {ref for signature in model.signatures.values() for ref in keys_by_tensor(signature.inputs)}
    return [
        ref
        for ref, fed in plan.feeds.items()
        if ref not in own and model.index.ops.get(ref.node) not in traits.INPUTS
        if not any(edge.node in running for edge in model.index.readers_of(ref))
        and not plan.editor.graph.readers_of(fed)
    ]


def refuse_unused_feeds(plan: Plan) -> None:
    if not (unused := unused_feeds(plan)):
        return
    hint = ["Feed a tensor that the fetches depend on."]
    if "OneShotIterator" in plan.model.index.ops_needed_by(plan.needed):
        advice = f"To read other files, give them to --files in: {flag('tfctl pipeline', plan.model.label)}"
        hint = ["A one-shot iterator has its own copy of each constant, inside its function.", advice]
    raise usage(f"nothing that runs uses the feed {listing(unused)}", hint, str(unused[0]), "unused-feed")
