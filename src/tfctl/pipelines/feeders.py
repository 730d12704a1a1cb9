"""The threads that keep a graph's queues and areas filled, as its queue runners would."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfctl.buffers.observing.probes import Probe
from tfctl.execution.runner import Runner
from tfctl.files.npy import Array
from tfctl.graphs.analysis.resources import Buffer, Kind
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.traits import Role
from tfctl.pipelines.timing import PutWork, Timer
from tfctl.pipelines.topology import Topology, ending_codes
from tfctl.runtime.activity import Worker
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.graph import CONTROL, Ref
from tfctl.runtime.tensors import Tensor

#: How many items a feeder keeps in an unbounded area.
UNBOUNDED_AREA_ROOM = 2
#: Told of each run: its lane, its node, its start and its end.
Listener = Callable[[str, str, float, float], None]


#: One run of a put, with what it is fed.
Run = Callable[..., list[Tensor]]


def _for_ever(run: Run) -> None:
    while True:
        run()


class _StoppedError(Exception):
    pass


@dataclass
class Feeder:
    node: str
    buffer: Buffer
    needed: set[str]
    timer: Timer
    probes: list[Probe]
    #: Of each thread.
    runs: list[int]
    #: An area takes a key twice without waiting, and cannot be woken from a put. So its feeder waits for room here.
    room: threading.Semaphore | None = None
    #: What each thread does. Its return, or a run that is out of range, is the end of the data.
    work: Callable[[Run], None] = _for_ever
    #: The titles of the buffers that have no feeder of their own, and that it fills on its way.
    others: Sequence[str] = ()
    #: Further errors that are the end of the data.
    ends: Collection[int] = ()

    @property
    def titles(self) -> list[str]:
        return [self.buffer.title, *self.others]


def feeders_of(runner: Runner, model: Model, layout: Topology, values: Mapping[Ref, Array]) -> Iterator[Feeder]:
    ends = ending_codes(model)
    for link in layout.links:
        for node, threads in link.feeders.items():
            wanted, buffer = [Ref(node, CONTROL)], link.buffer
            needed, step = model.index.needed_by(wanted, values), runner.step(wanted, values)
            room = threading.Semaphore(buffer.capacity or UNBOUNDED_AREA_ROOM) if buffer.kind is Kind.AREA else None
            unfed = (each.buffer for each in layout.links if not (each.feeders or each.in_step or each.once))
            others = [each.title for each in unfed if not needed.isdisjoint(each.roots_that(Role.FILL))]
            timer = Timer(step, model, {node: PutWork(needed)})
            yield Feeder(
                node, buffer, needed, timer, step.probes, [0] * threads, room, others=others, ends=ends.get(node, ())
            )


class Feeders:
    def __init__(self, runner: Runner, feeders: Iterable[Feeder], listener: Listener) -> None:
        self._runner, self.all, self._listener = runner, list(feeders), listener
        self._lock, self._is_started, self._is_stopped = threading.Lock(), False, False
        self._running = Counter(title for feeder in self.all for title in feeder.titles * len(feeder.runs))
        self._threads: list[threading.Thread] = []
        #: The first error, and the node whose thread had it.
        self.failure: tuple[str, Exception] | None = None

    def rooms_freed_by(self, needed: Collection[str]) -> list[threading.Semaphore]:
        """To release after each run of these nodes."""
        gets = ((feeder.room, get) for feeder in self.all for get in feeder.buffer.roots_that(Role.DRAIN))
        return [room for room, get in gets if room and get in needed]

    def has_ended(self, title: str | None) -> bool:
        """Whether all that filled this buffer came to the end of its data."""
        return title is not None and title in self._running and not self._running[title]

    def start(self) -> None:
        if self._is_started:
            return
        self._is_started = True
        for feeder in self.all:
            for number in range(len(feeder.runs)):
                self._threads.append(Worker(target=self._work, args=(feeder, number), daemon=True))
                self._threads[-1].start()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def stop(self) -> None:
        """A thread that waits inside TensorFlow stays there until the process ends."""
        self._is_stopped = True

    def _repeat(self, feeder: Feeder, number: int) -> None:
        freed, lane = self.rooms_freed_by(feeder.needed), f"{feeder.node} #{number}"

        def run(*values: object) -> list[Tensor]:
            if self._is_stopped:
                raise _StoppedError
            if feeder.room:
                feeder.room.acquire()
            started = time.perf_counter()
            with self._runner.watchdog.running(feeder.probes):
                tensors = feeder.timer.run(*values)
            feeder.runs[number] += 1
            for room in freed:
                room.release()
            self._listener(lane, feeder.node, started, time.perf_counter())
            return tensors

        try:
            feeder.work(run)
        except TensorFlowError as problem:
            if problem.code not in (
                Code.OUT_OF_RANGE,
                Code.CANCELLED,
                *feeder.ends,
            ):  # the second is a put to a closed queue
                raise

    def _end(self, title: str) -> None:
        with self._lock:
            self._running[title] -= 1
            if self.has_ended(title):
                self._runner.watchdog.close(title)

    def _work(self, feeder: Feeder, number: int) -> None:
        try:
            self._repeat(feeder, number)
            for title in feeder.titles:
                self._end(title)
        except Exception as problem:
            if not self._is_stopped:
                self.failure = self.failure or (feeder.node, problem)
