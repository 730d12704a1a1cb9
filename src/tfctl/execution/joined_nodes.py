"""Finding the node that really failed, where TensorFlow's optimisers may have joined it with others.

A convolution, its bias and its activation become one node with the name of the last. So a wrong number of channels is
blamed on a Relu, or on a node that the optimisers made up.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tfctl.execution.failures import is_unexplained
from tfctl.execution.plan import Plan
from tfctl.execution.runner import Runner, model_config
from tfctl.files.npy import Array
from tfctl.findings import TfctlError
from tfctl.graphs.analysis.side_effects import side_effects
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.for_runs.keep_apart import keep_apart
from tfctl.graphs.passes.inline import inline
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref


def _may_be_joined(plan: Plan, name: str) -> bool:
    """TensorFlow names a node of a function without its call, so every function is looked at."""
    ops = {scope.ops[name] for scope in plan.editor.graph.scopes if name in scope.ops}
    return not ops or not ops.isdisjoint(traits.NAMES_A_JOINED_NODE)


def _can_run_again(plan: Plan, place: Place) -> bool:
    graph = plan.editor.graph
    reaches_out = any(effect.writes or effect.connects for effect in side_effects(graph, graph.nodes, assets={}))
    return not (plan.state_changes() or reaches_out or place.target)


@contextmanager
def blaming_a_written_node(plan: Plan, place: Place, values: Mapping[Ref, Array], advice: str = "") -> Iterator[None]:
    """If an optimised run in the block fails at such a node, the failure of a run without the optimisers is raised.

    `advice` is for when that run succeeds.
    """
    try:
        yield
    except TfctlError as failure:
        finding = failure.findings[0]
        is_doubtful = is_unexplained(failure) and finding.where and _may_be_joined(plan, finding.where)
        if not is_doubtful or not _can_run_again(plan, place):
            raise
        apart = replace(plan, editor=Editor.on_copy(plan.editor.graph))
        inline(apart.editor, path=plan.model.path)  # a call has a config of its own, with the optimisers on
        keep_apart(apart.editor)
        with Runner(apart, place, model_config(place, optimize=False), values) as runner:
            runner.run(values)
        hint = ["The graph runs without TensorFlow's optimisers, which join this node with others.", advice]
        raise TfctlError(failure.status, finding.with_hint(hint)) from None
