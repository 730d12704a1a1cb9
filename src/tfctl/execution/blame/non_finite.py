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
from tfctl.execution.plan import Plan
from tfctl.files.npy import Array, is_finite
from tfctl.graphs.ir import traits
from tfctl.runtime.builder import Builder, Input, Type, after
from tfctl.runtime.devices import Place
from tfctl.runtime.dtypes import COMPLEX_PARTS
from tfctl.runtime.graph import Ref

#: The mode of DebugNumericSummaryV2 that gives three numbers: -inf, inf and NaN where the tensor holds them, else 0.
_THREE_SLOTS = 8
_NAN_SLOT = 2


def _finite_kinds(builder: Builder, tensor: Input) -> Input:
    """Three booleans: whether it is free of -inf, of inf and of NaN. One pass, and no copy of the tensor."""
    if part := COMPLEX_PARTS.get(builder.dtype(tensor)):
        tensor = builder.apply("Bitcast", tensor, type=Type(part))
    slots = builder.apply("DebugNumericSummaryV2", tensor, tensor_debug_mode=_THREE_SLOTS)
    return builder.apply("IsFinite", slots)


def _times(builder: Builder, tensor: Input) -> Input:
    finite = _finite_kinds(builder, tensor)
    return builder.select(finite, builder.constant(NEVER, "float64"), builder.op("Timestamp", after(finite)))


#: A loop's tensors depend on each other in a circle, and only the times say which was first.
_FIRST_TIMES = Summary(width=3, compute=_times, join="ResourceScatterMin", initial=NEVER)


def _where_finite(builder: Builder, tensors: Collection[Input]) -> Input:
    """True where all of them are. IsFinite takes no complex numbers."""
    each = [builder.apply("Equal", builder.apply("Sub", ref, ref), builder.apply("ZerosLike", ref)) for ref in tensors]
    return reduce(partial(builder.op, "LogicalAnd"), each)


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

    def _made(self, taps: Taps, site: Site, builder: Builder, tensor: Input) -> Input:
        """For a risky node, zero where an input is not finite."""
        if not is_risky(self._flow, site):
            return tensor
        return builder.select(_where_finite(builder, taps.inputs_of(site)), tensor, builder.apply("ZerosLike", tensor))

    def _mend(self, taps: Taps, site: Site, builder: Builder, tensor: Input) -> list[Input]:
        is_sound = _where_finite(builder, [self._made(taps, site, builder, tensor)])
        return [builder.select(is_sound, tensor, builder.apply("OnesLike", tensor))]

    def _note(self, taps: Taps, table: Table, site: Site, builder: Builder, tensor: Input) -> list[Input]:
        parts = [tensor]
        if is_risky(self._flow, site):
            clean, zeros = _where_finite(builder, taps.inputs_of(site)), builder.apply("ZerosLike", tensor)
            parts = [builder.select(clean, tensor, zeros), builder.select(clean, zeros, tensor)]
        return [tensor, *(table.note(builder, part, row) for row, part in enumerate(parts, 2 * self._watched[site]))]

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

        def is_spoilt(builder: Builder, tensor: Input, size: Input) -> Input:
            kinds = _finite_kinds(builder, self._made(taps, site, builder, tensor))
            return builder.cast(
                builder.op("LogicalNot", builder.op("All", kinds, builder.constant(0, "int32"))), "int64"
            )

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
