"""Following a NaN or an infinity in the outputs back to where it came from.

One run notes when each tensor first held one. Going back from the outputs through such tensors ends at the origins. If
there are several, some may be masked, as by a Select or a slice. Each is then tried with the others made finite.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from tfctl.execution.blame.flow import Flow, Site
from tfctl.execution.blame.taps import Snapshot, Summary, Table, Taps, Try, for_searching
from tfctl.execution.blame.trail import FLOATS, NEVER, Timeline, Times, Trail, is_risky
from tfctl.execution.blame.wiring import COMPLEX_PARTS, Wiring, after
from tfctl.execution.plan import Plan
from tfctl.files.npy import Array, is_finite
from tfctl.graphs.ir import traits
from tfctl.runtime.builder import Type
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref

#: The mode of DebugNumericSummaryV2 that gives three numbers: -inf, inf and NaN where the tensor holds them, else 0.
_THREE_SLOTS = 8
_NAN_SLOT = 2


def _finite_kinds(wiring: Wiring, tensor: Ref) -> Ref:
    """Three booleans: whether it is free of -inf, of inf and of NaN. One pass, and no copy of the tensor."""
    if part := COMPLEX_PARTS.get(wiring.dtype(tensor)):
        tensor = wiring.apply("Bitcast", tensor, type=Type(part))
    slots = wiring.apply("DebugNumericSummaryV2", tensor, tensor_debug_mode=_THREE_SLOTS)
    return wiring.apply("IsFinite", slots)


def _times(wiring: Wiring, tensor: Ref) -> Ref:
    finite = _finite_kinds(wiring, tensor)
    return wiring.select(finite, wiring.constant(NEVER, "float64"), wiring.add("Timestamp", after(finite)))


#: A loop's tensors depend on each other in a circle, and only the times say which was first.
_FIRST_TIMES = Summary(width=3, compute=_times, join="ResourceScatterMin", initial=NEVER)


def _where_finite(wiring: Wiring, tensors: Collection[Ref]) -> Ref:
    """True where all of them are. IsFinite takes no complex numbers."""
    each = [wiring.apply("Equal", wiring.apply("Sub", ref, ref), wiring.apply("ZerosLike", ref)) for ref in tensors]
    return reduce(partial(wiring.add, "LogicalAnd"), each)


@dataclass(frozen=True)
class Origin:
    flow: Flow
    site: Site
    #: From the first time that it gave a NaN or an infinity.
    snapshot: Snapshot
    #: The number of the run, from 1.
    run: int
    #: Where the first NaN is on the way to the outputs. If the origin gave an infinity, it became a NaN there.
    first_nan: Site | None


class _Search:
    """A tensor has two rows: for what its node made, and for what a risky node only carried over from its inputs."""

    def __init__(self, plan: Plan, place: Place, values: Mapping[Ref, Array], runs: int) -> None:
        self._flow = Flow(for_searching(plan))
        self._place, self._values, self._runs = place, values, runs
        self._watched = self._flow.select(self._is_watched)

    def _is_watched(self, site: Site) -> bool:
        # A loop can end with a finite value after rounds that had none.
        ends_loop = (site.op in traits.LOOPS or site.op in traits.LOOP_EXITS) and not site.is_handle
        return site.dtype in FLOATS and (ends_loop or self._flow.is_computed(site))

    def _made(self, taps: Taps, site: Site, wiring: Wiring, tensor: Ref) -> Ref:
        """For a risky node, zero where an input is not finite."""
        if not is_risky(self._flow, site):
            return tensor
        return wiring.select(_where_finite(wiring, taps.inputs_of(site)), tensor, wiring.apply("ZerosLike", tensor))

    def _mend(self, taps: Taps, site: Site, wiring: Wiring, tensor: Ref) -> list[Ref]:
        is_sound = _where_finite(wiring, [self._made(taps, site, wiring, tensor)])
        return [wiring.select(is_sound, tensor, wiring.apply("OnesLike", tensor))]

    def _note(self, taps: Taps, table: Table, site: Site, wiring: Wiring, tensor: Ref) -> list[Ref]:
        parts = [tensor]
        if is_risky(self._flow, site):
            clean, zeros = _where_finite(wiring, taps.inputs_of(site)), wiring.apply("ZerosLike", tensor)
            parts = [wiring.select(clean, tensor, zeros), wiring.select(clean, zeros, tensor)]
        return [tensor, *(table.note(wiring, part, row) for row, part in enumerate(parts, 2 * self._watched[site]))]

    def _run_until_spoilt(self, attempt: Try) -> list[Site]:
        """Gives the outputs that are not finite."""
        for _ in range(self._runs):
            outputs = zip(self._flow.outputs, attempt.run(self._values), strict=True)
            if spoilt := [site for site, array in outputs if not is_finite(array)]:
                return spoilt
        return []

    def follow(self, mended: Collection[Site] = ()) -> Trail:
        taps = Taps(self._flow.plan, self._place)
        table = taps.table(_FIRST_TIMES, 2 * len(self._watched))
        for site in mended:
            taps.divert(site, partial(self._mend, taps, site))
        for site in self._watched:
            taps.divert(site, partial(self._note, taps, table, site))
        with taps.running(self._values) as attempt:
            spoilt = self._run_until_spoilt(attempt)
            rows = attempt.summaries(table).reshape(len(self._watched), 2, _FIRST_TIMES.width).tolist()
        times = {
            site: Times(made=min(made), carried=min(carried), nan=min(made[_NAN_SLOT], carried[_NAN_SLOT]))
            for site, (made, carried) in zip(self._watched, rows, strict=True)
        }
        return Timeline(self._flow, times).trail_from(spoilt)

    def follow_alone(self, suspect: Site, others: Collection[Site]) -> Trail | None:
        """None if it reaches no output. Mending one origin can uncover another behind it, which is then mended too."""
        mended = list(others)
        while suspect in (trail := self.follow(mended)).origins:
            uncovered = [site for site in trail.origins if site != suspect and site not in mended]
            if not uncovered:
                return trail
            mended += uncovered
        return None

    def examine(self, site: Site, trail: Trail) -> Origin | None:
        taps = Taps(self._flow.plan, self._place)

        def is_spoilt(wiring: Wiring, tensor: Ref, size: Ref) -> Ref:
            kinds = _finite_kinds(wiring, self._made(taps, site, wiring, tensor))
            return wiring.cast(wiring.add("LogicalNot", wiring.add("All", kinds, wiring.constant(0, "int32"))), "int64")

        kept = taps.keep(site, is_spoilt)
        with taps.running(self._values) as attempt:
            for number in range(1, self._runs + 1):
                attempt.run(self._values)
                if snapshot := attempt.snapshots(kept).get(1):
                    return Origin(flow=self._flow, site=site, snapshot=snapshot, run=number, first_nan=trail.first_nan)
        return None


def find_origin(plan: Plan, place: Place, values: Mapping[Ref, Array], runs: int = 1) -> Origin | None:
    """None if the outputs are finite when the nodes run one by one. `plan` has its calls inlined, and is used up."""
    search = _Search(plan, place, values, runs)
    trail = search.follow()
    if not trail.origins:
        return None
    *doubtful, last = trail.origins
    for suspect in doubtful:
        if own_trail := search.follow_alone(suspect, [site for site in trail.origins if site != suspect]):
            return search.examine(suspect, own_trail)
    return search.examine(last, trail)
