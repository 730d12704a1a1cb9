"""The threads that keep a graph's queues and areas filled, as its queue runners would."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from tfctl.buffers.observing.probes import Probe
from tfctl.execution.runner import Runner
from tfctl.files.npy import Array
from tfctl.graphs.analysis.resources import Kind
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.traits import Role
from tfctl.pipelines.timing import PutWork, Timer
from tfctl.pipelines.topology import Link, Topology
from tfctl.runtime.activity import Worker
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.graph import CONTROL, Ref

#: How many items a feeder keeps in an unbounded area.
UNBOUNDED_AREA_ROOM = 2
#: Told of each run: its lane, its node, its start and its end.
Listener = Callable[[str, str, float, float], None]


@dataclass
class Feeder:
    node: str
    link: Link
    needed: set[str]
    timer: Timer
    probes: list[Probe]
    #: An area takes a key twice without waiting, and cannot be woken from a put. So its feeder waits for room here.
    room: threading.Semaphore | None
    #: Of each thread.
    runs: list[int]


class Feeders:
    def __init__(
        self, runner: Runner, model: Model, layout: Topology, values: Mapping[Ref, Array], listener: Listener
    ) -> None:
        self._runner, self._listener = runner, listener
        self._lock, self._is_started, self._is_stopped = threading.Lock(), False, False
        self._running = {link.buffer.title: sum(link.feeders.values()) for link in layout.links if link.feeders}
        #: The first error, and the node whose thread had it.
        self.failure: tuple[str, Exception] | None = None
        self.all: list[Feeder] = []
        for link in layout.links:
            for node, threads in link.feeders.items():
                wanted = [Ref(node, CONTROL)]
                needed, step = model.index.needed_by(wanted, values), runner.step(wanted, values)
                is_area = link.buffer.kind is Kind.AREA
                room = threading.Semaphore(link.buffer.capacity or UNBOUNDED_AREA_ROOM) if is_area else None
                timer = Timer(step, model, {node: PutWork(needed)})
                self.all.append(Feeder(node, link, needed, timer, step.probes, room, runs=[0] * threads))

    def rooms_freed_by(self, needed: Collection[str]) -> list[threading.Semaphore]:
        """To release after each run of these nodes."""
        gets = ((feeder.room, get) for feeder in self.all for get in feeder.link.buffer.roots_that(Role.DRAIN))
        return [room for room, get in gets if room and get in needed]

    def has_ended(self, title: str | None) -> bool:
        """Whether all that filled this buffer came to the end of its data."""
        return title in self._running and not self._running[title]

    def start(self) -> None:
        if self._is_started:
            return
        self._is_started = True
        for feeder in self.all:
            for number in range(len(feeder.runs)):
                Worker(target=self._work, args=(feeder, number), daemon=True).start()

    def stop(self) -> None:
        """A thread that waits inside TensorFlow stays there until the process ends."""
        self._is_stopped = True

    def _repeat(self, feeder: Feeder, number: int) -> None:
        freed, lane = self.rooms_freed_by(feeder.needed), f"{feeder.node} #{number}"
        while not self._is_stopped:
            if feeder.room:
                feeder.room.acquire()
            started = time.perf_counter()
            with self._runner.watchdog.running(feeder.probes):
                feeder.timer.run()
            feeder.runs[number] += 1
            for room in freed:
                room.release()
            self._listener(lane, feeder.node, started, time.perf_counter())

    def _end(self, title: str) -> None:
        with self._lock:
            self._running[title] -= 1
            if self.has_ended(title):
                self._runner.watchdog.close(title)

    def _work(self, feeder: Feeder, number: int) -> None:
        try:
            try:
                self._repeat(feeder, number)
            except TensorFlowError as problem:
                if problem.code not in (Code.OUT_OF_RANGE, Code.CANCELLED):  # the second is a put to a closed queue
                    raise
                self._end(feeder.link.buffer.title)
        except Exception as problem:
            if not self._is_stopped:
                self.failure = self.failure or (feeder.node, problem)
