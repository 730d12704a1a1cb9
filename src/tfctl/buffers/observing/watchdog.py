"""Reading the probes while a graph runs, and telling a deadlock from slow or idle work."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tfctl.buffers.observing.probes import Probe, Probes
from tfctl.buffers.spec import Holding
from tfctl.graphs.analysis.resources import Buffer
from tfctl.graphs.ir import io_ops, traits
from tfctl.notation import listing
from tfctl.runtime import activity, protos
from tfctl.runtime.activity import start
from tfctl.runtime.graph import Ref
from tfctl.runtime.session import Call, Session

T = TypeVar("T")
POLL_SECONDS = 0.05
#: How many polls in a row must find nothing at work.
_QUIET_POLLS = 12


@dataclass(frozen=True)
class Count:
    begun: int
    ended: int
    #: Spent inside the op, by all the threads that ran it.
    seconds: float
    detail: int | None

    @property
    def inside(self) -> int:
        return self.begun - self.ended


@dataclass(frozen=True)
class Standstill:
    """A run that can never end."""

    blocked: list[Probe]
    #: Those of the runs that are under way, whether or not they have begun.
    active: set[Probe]
    counts: Mapping[Probe, Count]
    fills: Mapping[Buffer, Holding]


class StuckError(Exception):
    def __init__(self, standstill: Standstill) -> None:
        self.standstill = standstill


class Watchdog:
    """A deadlock is certain when an op waits, no thread has work, and nothing is under way that ends by itself.

    Counters that stand still would prove nothing on their own: a slow reader or model looks the same.
    """

    def __init__(self, session: Session, probes: Probes, scope: str) -> None:
        self._session, self.probes, self._scope = session, probes, scope
        self._runs: dict[object, Collection[Probe]] = {}

    def _reader(self, refs: Sequence[Ref | None]) -> Callable[[], dict[Ref | None, list[float]]]:
        """It runs in the caller's thread, since blocked ops may hold all of the pool's."""
        wanted = [ref for ref in refs if ref]
        options = protos.RunOptions(inter_op_thread_pool=-1)
        call = Call(self._session, [f"{self._scope}{ref}" for ref in wanted], options=options)

        def read() -> dict[Ref | None, list[float]]:
            values = call() if wanted else []
            return {ref: value.ravel().tolist() for ref, value in zip(wanted, values, strict=True)}

        return read

    @cached_property
    def _read_counts(self) -> Callable[[], dict[Ref | None, list[float]]]:
        return self._reader([ref for probe in self.probes.probes for ref in (probe.counts, probe.detail)])

    @cached_property
    def _read_fills(self) -> Callable[[], dict[Ref | None, list[float]]]:
        return self._reader(
            [ref for gauge in self.probes.gauges for ref in (gauge.size, gauge.incomplete, gauge.closed)]
        )

    def counts(self) -> dict[Probe, Count]:
        values, now, counts = self._read_counts(), time.time(), {}
        for probe in self.probes.probes:
            begun, ended, clocks = values[probe.counts]
            detail = next(map(int, values.get(probe.detail, ())), None)
            counts[probe] = Count(int(begun), int(ended), seconds=clocks + (begun - ended) * now, detail=detail)
        return counts

    def fills(self) -> dict[Buffer, Holding]:
        values, fills = self._read_fills(), {}
        for gauge in self.probes.gauges:
            size, incomplete, closed = (values.get(ref, [0])[0] for ref in (gauge.size, gauge.incomplete, gauge.closed))
            fills[gauge.buffer] = Holding(size=int(size), incomplete=int(incomplete), closed=bool(closed))
        return fills

    def close(self, title: str) -> None:
        """No more will be put in the queue or area of this name."""
        nodes = [self._scope + gauge.close for gauge in self.probes.gauges if gauge.buffer.title == title]
        if nodes:
            self._session.run([], targets=nodes)

    @contextmanager
    def running(self, probes: Collection[Probe]) -> Iterator[None]:
        """Around runs that have these probes. An op that failed never ends, so only runs under way are looked at."""
        key = object()
        self._runs[key] = probes
        try:
            yield
        finally:
            del self._runs[key]

    def _standstill(self, counts: Mapping[Probe, Count]) -> Standstill | None:
        active = {probe for probes in list(self._runs.values()) for probe in probes}
        inside = [probe for probe in self.probes.probes if probe in active and counts[probe].inside]
        blocked = [probe for probe in inside if probe.op in traits.BLOCKING]
        idle = [probe for probe in inside if probe.op not in traits.BLOCKING]
        if any(probe.in_dataset for probe in blocked):  # whatever runs that dataset is not merely slow
            idle = [probe for probe in idle if probe.op in io_ops.IO_OPS]
        if not blocked or idle:
            return None
        fills = self.fills()
        # A reader with a closed queue, or with names left in it, waits for its file.
        for probe in blocked:
            fill = fills.get(probe.buffer) if probe.buffer else None
            if probe.op in traits.READS and fill and (fill.closed or fill.size):
                return None
        return Standstill(blocked=blocked, active=active, counts=counts, fills=fills)

    def watch(
        self,
        work: Callable[[], T],
        doing: str,
        tick: Callable[[], None],
        may_go_on: Callable[[int], bool],
    ) -> T:
        """Does `work` in a thread, and raises StuckError if it cannot end. `tick` is called at each poll.

        `may_go_on` gets the number of threads at the most crowded blocked op, and says whether another may yet come.
        """
        future = start(work)
        is_idle = activity.IdleTest()
        quiet_polls = 0
        last_progress: list[tuple[int, int]] = []
        said = ""
        while not wait([future], POLL_SECONDS).done:
            was_idle = bool(self.probes.probes) and is_idle()
            counts = self.counts()
            progress = [(count.begun, count.ended) for count in counts.values()]
            standstill = self._standstill(counts) if was_idle and progress == last_progress else None
            last_progress = progress
            if standstill and may_go_on(max(counts[probe].inside for probe in standstill.blocked)):
                standstill = None
            quiet_polls = quiet_polls + 1 if standstill else 0
            if standstill and quiet_polls >= _QUIET_POLLS and not future.done():
                raise StuckError(standstill)
            inside = listing((f"{probe.name} ({probe.op})" for probe, count in counts.items() if count.inside), 3)
            if inside != said:
                activity.announce(f"{doing}, inside {inside}" if inside else doing)
                said = inside
            tick()
        return future.result()
