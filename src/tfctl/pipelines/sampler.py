"""Looking into a pipeline's buffers and iterators while it runs, and writing its trace."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfctl.buffers.history import FillHistory
from tfctl.buffers.in_graph import spec_of
from tfctl.buffers.observing.probes import Probe
from tfctl.buffers.observing.watchdog import Count
from tfctl.execution.runner import Runner
from tfctl.files.perfetto import Trace
from tfctl.pipelines.chain import Chain, Held, Histories, Stage
from tfctl.pipelines.tf_data.measuring import DatasetMeter
from tfctl.pipelines.topology import Link, Topology
from tfctl.runtime import protos
from tfctl.runtime.session import Call

#: After a sample, this many times as long as it took passes before the next.
_REST = 50


class Sampler:
    """Any thread may use it."""

    def __init__(
        self, runner: Runner, layout: Topology, meters: Mapping[str, DatasetMeter], trace: Trace | None
    ) -> None:
        self._watchdog, self._layout, self._trace = runner.watchdog, layout, trace
        self._meters = {name: meter for name, meter in meters.items() if meter.fetch}
        options = protos.RunOptions(inter_op_thread_pool=-1)
        self._figures = Call(runner.session, [str(meter.fetch) for meter in self._meters.values()], options=options)
        self._lock, self._origin = threading.RLock(), time.perf_counter()
        self._is_stopped = False
        self._next_sample = 0.0
        #: Whether the iterators are initialised. Until then they have no figures to ask for.
        self.has_iterators = False
        self.histories = Histories()
        # As they were at the last sample.
        self.counts: dict[Probe, Count] = {}
        self._chains: dict[str, Chain] = {}

    def stop(self) -> None:
        """Nothing touches the session or the trace once this has returned."""
        with self._lock:
            self._is_stopped = True

    def note_run(self, lane: str, name: str, start: float, end: float) -> None:
        if self._trace:
            with self._lock:
                if not self._is_stopped:
                    self._trace.span(lane, name, start - self._origin, end - self._origin, {})

    def sizes(self) -> dict[str, int]:
        """What each queue and area holds now."""
        return {buffer.title: fill.size for buffer, fill in self._watchdog.fills().items()}

    def _read_chains(self) -> Iterator[tuple[str, Chain]]:
        sizes = self.sizes()
        for link in self._layout.links:
            buffer, name = link.buffer, link.buffer.title
            if name in sizes:
                yield name, [Held(replace(spec_of(buffer), shared_name=name), sizes[name])]
        if self._meters and self.has_iterators:
            for (name, meter), figures in zip(self._meters.items(), self._figures(), strict=True):
                yield name, meter.read(protos.ModelProto.FromString(figures.item()))

    def sample(self) -> None:
        with self._lock:
            if self._is_stopped:
                return
            self.counts, self._chains = self._watchdog.counts(), dict(self._read_chains())
            seconds = time.perf_counter() - self._origin
            for chain in self._chains.values():
                for history in self.histories.add(chain, seconds):
                    if self._trace:
                        self._trace.counter(history.name, seconds, history.size)

    def sample_if_due(self) -> None:
        """Samples are kept apart, because each holds Python's lock, and so holds up the next step."""
        if time.perf_counter() >= self._next_sample:
            used = time.thread_time()
            self.sample()
            self._next_sample = time.perf_counter() + _REST * (time.thread_time() - used)

    def chain_of(self, link: Link) -> list[Stage | FillHistory]:
        """A queue or an area itself, or the stages and buffers behind an iterator."""
        return self.histories.of(self._chains.get(link.buffer.title, []))
