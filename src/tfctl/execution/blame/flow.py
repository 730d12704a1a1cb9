"""The tensors that a plan's outputs are computed from, through loops, branches and variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from tfctl.execution.plan import Plan
from tfctl.graphs.analysis.dataflow import Sources
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import dtypes, protos
from tfctl.runtime.graph import CONTROL, Ref

_WRITERS = traits.UPDATES | traits.TRAINING_STEPS | traits.PER_RUN_STATE
_HOLDERS = traits.VARIABLES | traits.TABLES | {"Const"}
_HAND_ON = {*traits.PASS_THROUGH, *traits.BRANCHES, *traits.LOOPS, "IdentityN", "PlaceholderWithDefault"}


class Site(NamedTuple):
    """A tensor of the graph, or of the body of a loop or branch."""

    scope: Scope
    ref: Ref

    @property
    def node(self) -> protos.NodeDef:
        return self.scope.nodes[self.ref.node]

    @property
    def op(self) -> str:
        """Empty for a function's argument."""
        return self.scope.ops.get(self.ref.node, "")

    @property
    def dtype(self) -> str:
        return dtypes.name(self.scope.type_of(self.ref))

    @property
    def label(self) -> str:
        """Its node's name, as messages give it."""
        return self.scope.label(self.ref.node)

    @property
    def tensor_label(self) -> str:
        return self.scope.label(str(self.ref))

    @property
    def is_handle(self) -> bool:
        """Whether it stands for something else, such as a variable, and has no value to look at."""
        return self.dtype in dtypes.OPAQUE or dtypes.is_ref(self.scope.type_of(self.ref))

    @property
    def inputs(self) -> list[Site]:
        return [Site(self.scope, ref) for ref in self.scope.data_inputs(self.ref.node)]

    @property
    def reads_variable(self) -> bool:
        if self.op in traits.VARIABLE_READS:
            return True
        return self.op in ("Identity", "DeepCopy") and not self.is_handle and self.inputs[0].is_handle


class Flow:
    """Of a plan whose calls are inlined. One that could not be inlined counts as a single op."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.graph = plan, plan.editor.graph
        self.fed = {Site(self.graph, ref) for ref in plan.feeds.values()}
        self.outputs = [Site(self.graph, ref) for ref in plan.fetches if ref.index != CONTROL]
        self._running = self.graph.needed_by(plan.fetches, plan.feeds.values())
        self._by_edges = Sources(self.graph, self._running, set(plan.feeds.values()))
        self._ranks: dict[Scope, dict[str, int]] = {}
        #: Every tensor on the way to the outputs, producers first.
        self.sites = sorted(walk(self.outputs, self.sources), key=self.rank)

    def _direct_sources(self, site: Site) -> list[Site]:
        if site not in self.fed and (site.op in traits.CALLS or site.op in self.graph.functions):
            return site.inputs
        return [Site(*tensor) for tensor in self._by_edges(site)]

    def _handles_behind(self, site: Site) -> Iterator[Site]:
        return walk([site], lambda each: [source for source in self._direct_sources(each) if source.is_handle])

    @cached_property
    def _written(self) -> dict[Site, list[Site]]:
        """What this run stores in each variable or TF1 array. No edge leads from those values to a read."""
        written: dict[Site, list[Site]] = defaultdict(list)
        for scope, name in self.graph.run_by(self._running, _WRITERS):
            inputs = Site(scope, Ref(name, 0)).inputs
            if inputs and inputs[0].is_handle:
                for handle in self._handles_behind(inputs[0]):
                    written[handle] += [value for value in inputs if not value.is_handle]
        return written

    def sources(self, site: Site) -> list[Site]:
        return [*self._direct_sources(site), *self._written.get(site, ())]

    def is_computed(self, site: Site) -> bool:
        """Whether a value starts here, and is not just handed on."""
        if site.is_handle or not site.op:
            return False
        return site in self.fed or site.op not in _HAND_ON or site.reads_variable

    def nearest(self, sites: Iterable[Site], watched: Container[Site]) -> list[Site]:
        """Those that are watched, and for each other one the first watched tensors behind it."""
        behind = walk(sites, lambda site: [] if site in watched else self.sources(site))
        return [site for site in behind if site in watched]

    def downstream(self, starts: Iterable[Site]) -> set[Site]:
        users: dict[Site, list[Site]] = defaultdict(list)
        for site in self.sites:
            for source in self.sources(site):
                users[source].append(site)
        return set(walk(starts, users.__getitem__))

    def holder_of(self, site: Site) -> Site:
        """The variable, table or constant that a weight, or a handle, comes from."""
        start = site.inputs[0] if site.reads_variable else site
        behind = walk([start], lambda each: [] if self.is_computed(each) else self._direct_sources(each))
        return next((each for each in behind if each.op in _HOLDERS), site)

    def enclosing(self, site: Site) -> list[tuple[Scope, str]]:
        """The loops and branches around a tensor, the outermost first."""

        def callers(scope: Scope) -> list[tuple[Scope, str]]:
            calls = self.graph.calls_of(scope)
            return [(outer, name) for outer, name in calls if outer.function or name in self._running]

        inside_out = walk(callers(site.scope)[:1], lambda call: callers(call[0])[:1])
        return list(inside_out)[::-1]

    def inside(self, site: Site) -> str | None:
        """The top-level loop or branch that a tensor is in."""
        return next((name for _, name in self.enclosing(site)), None)

    def _position(self, scope: Scope, name: str) -> int:
        if scope not in self._ranks:
            self._ranks[scope] = {node: number for number, node in enumerate(scope.order)}
        return self._ranks[scope].get(name, -1)

    def rank(self, site: Site) -> tuple[float, ...]:
        """Sorts producers first, and what is inside a loop or branch just before its results."""
        steps = [*self.enclosing(site), (site.scope, site.ref.node)]
        return (*(self._position(scope, name) for scope, name in steps), float("inf"), site.ref.index)

    def path(self, site: Site) -> str:
        """A name that does not depend on what an exporter called the functions."""
        return "/".join([*(name for _, name in self.enclosing(site)), str(site.ref)])

    def select(self, wanted: Callable[[Site], bool]) -> dict[Site, int]:
        """The tensors to watch, each with a number."""
        return {site: number for number, site in enumerate(filter(wanted, self.sites))}
