"""One of the two models, with what one run has shown of its tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from tfctl.comparing.locate.sketches import sketch_all
from tfctl.execution.blame.flow import Flow, Site
from tfctl.execution.blame.taps import Snapshot, Taps, for_searching
from tfctl.execution.plan import Plan
from tfctl.files.npy import Array
from tfctl.runtime.builder import Builder, Input
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import Ref

#: Of a node in a loop, no more rounds than this are kept.
_MOST_ROUNDS = 10_000


def _round_number(builder: Builder, tensor: Input, kept: Input) -> Input:
    return builder.apply("Minimum", kept, builder.constant(_MOST_ROUNDS - 1, "int64"))


class Subject:
    def __init__(self, plan: Plan, rounds: Sequence[Mapping[Ref, Array]]) -> None:
        """`rounds` are the feeds of each run. Only the last is looked at, but a model with state needs the others."""
        self.flow, self._rounds = Flow(for_searching(plan)), rounds
        self.sketches = sketch_all(self.flow, rounds)
        #: The tensors that depend on an input. The others are made from weights alone.
        self.live = self.flow.downstream(self.flow.fed)
        self.inputs = cache(self._inputs)

    def computed(self, site: Site) -> list[Site]:
        """Where the value of a tensor that may be just handed on comes from. A loop's condition is no value."""
        sources = self.flow.nearest([site], self.sketches)
        return [source for source in sources if site.is_handle or source.dtype == site.dtype]

    def _inputs(self, site: Site) -> list[list[Site]]:
        """For each input of its node. There are several where branches meet, or a loop comes round."""
        return [] if site in self.flow.fed else list(map(self.computed, site.inputs))

    def is_weight(self, site: Site) -> bool:
        """Whether it is a constant or a variable's whole value."""
        return site.op == "Const" or (site.reads_variable and len(site.inputs) == 1)

    def snapshots(self, site: Site) -> list[Snapshot]:
        """One for each time that its node runs."""
        taps = Taps(self.flow.plan, LOCAL_CPU)
        kept = taps.keep(site, _round_number)
        with taps.after_running(self._rounds) as attempt:
            return list(attempt.snapshots(kept).values())
