"""A pipeline's graph and its model as one plan, so that every put and get is watched as a user's own would be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfctl.execution.plan import Plan
from tfctl.execution.runner import import_plan
from tfctl.execution.state.restore import Saver
from tfctl.execution.state.setup import Setup
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.editor import Editor
from tfctl.runtime.graph import Ref
from tfctl.staging.graph import PipelineGraph
from tfctl.staging.splice import Splice


def joined_plan(graph: PipelineGraph, splice: Splice | None) -> Plan:
    """It fetches the model's outputs, if there is a model."""
    fed = [graph.key, *graph.fed, *(area.take.wanted for area in graph.areas if area.take.wanted)]
    feeds = {ref: ref for ref in map(Ref.parse, fed)}
    if not (splice and graph.host):
        model = Model("the pipeline", "graphdef", graph.builder.graph_def)
        return Plan(model, Editor(model.index), Setup(), [], feeds, [], set(), set())
    own, scope = splice.plan, graph.host.scope + "/"

    def moved(names: Sequence[str]) -> list[str]:
        return [scope + name for name in names]

    imported, fetches = import_plan(own, graph.builder.device, graph.host)
    model, setup = Model(own.model.label, "graphdef", imported.to_graph_def()), own.setup
    return Plan(
        model=model,
        editor=Editor(model.index),
        setup=replace(
            setup,
            initializers=moved(setup.initializers),
            user_init=moved(setup.user_init),
            preparations=moved(setup.preparations),
        ),
        savers=[Saver(*moved(saver)) for saver in own.savers],
        feeds=feeds,
        fetches=list(map(Ref.parse, fetches)),
        needed=model.index.needed_by(list(map(Ref.parse, fetches)), feeds),
        setup_nodes=set(),
    )
