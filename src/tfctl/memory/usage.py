"""How much memory a run takes, and why it ran out."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from tfctl.files.outputs import FileOutput
from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.memory.events import LOG_MODULES, MAX_REQUEST_BYTES, Event, from_native_log, names_gpu_allocator, write_log
from tfctl.notation import MIB, listing, show_size
from tfctl.runtime import native_log, settings
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

_NO_LIMIT_MIB = 2**24
_CHUNK_BYTES = 256


@contextmanager
def _crash_reporter(explain: Callable[[], TfctlError | None]) -> Iterator[None]:
    """Forks a copy of this process, which finishes the command should TensorFlow crash in a way that can be
    explained.

    If this process dies inside the block, a copy from before the block raises what `explain` gives it.

    With no explanation the copy ends, and the supervisor reports the crash. TensorFlow must not be loaded yet,
    since a fork keeps none of its threads.
    """
    if not hasattr(os, "fork"):
        yield
        return
    waiting, held_open = os.pipe()
    copy = os.fork()
    if copy == 0:
        os.close(held_open)
        is_dismissed = os.read(waiting, 1)
        if is_dismissed or (failure := explain()) is None:
            os._exit(0)
        raise failure
    try:
        yield
    finally:
        os.write(held_open, b".")
        os.waitpid(copy, 0)
        os.close(waiting)
        os.close(held_open)


@dataclass(frozen=True)
class NodeBytes:
    name: str
    bytes: int


@dataclass(frozen=True)
class MemoryUse:
    peak_bytes: int
    #: All that each node asked for, largest first.
    nodes: list[NodeBytes]


@dataclass(frozen=True)
class OutOfMemory:
    requested_bytes: int
    limit_bytes: int | None
    in_use_bytes: int
    cause: str
    holders: list[NodeBytes]


@dataclass(frozen=True)
class OutOfMemoryReport:
    memory: MemoryUse
    out_of_memory: OutOfMemory


def limit_in_mib(size: int, flag: str) -> int:
    if not 0 < size <= MAX_REQUEST_BYTES:
        raise usage(f"{flag} must be above 0, and at most {show_size(MAX_REQUEST_BYTES)}", "", flag)
    return -(-size // MIB)


def _by_node(events: Iterable[Event]) -> list[NodeBytes]:
    totals = Counter[str]()
    for event in events:
        totals[event.node] += event.bytes
    return [NodeBytes(*item) for item in totals.most_common()]


def memory_use(events: Sequence[Event]) -> MemoryUse:
    in_use = peak = 0
    for event in (event for event in events if event.ok):
        in_use += event.bytes if event.event == "allocate" else -event.bytes
        peak = max(peak, in_use)
    return MemoryUse(peak, _by_node(event for event in events if event.event == "allocate" and event.ok))


def shortage(
    before: Sequence[Event], failed: Event, limit: int | None, advice: Sequence[str]
) -> tuple[OutOfMemory, Finding]:
    """Explain the request `failed`, given the events before it. The hint ends with `advice`."""
    live: dict[int, Event] = {}
    for event in before:
        if event.event == "release":
            del live[event.id]
        elif event.ok:
            live[event.id] = event
    in_use, holders = sum(event.bytes for event in live.values()), _by_node(live.values())[:10]
    rounded = sum(-(-event.bytes // _CHUNK_BYTES) * _CHUNK_BYTES for event in (*live.values(), failed))
    cause = "fragmentation" if limit and rounded <= limit else "exhaustion"
    who = failed.node or f"request {failed.id}"
    within = f"of a limit of {show_size(limit)}" if limit else "and no limit but the machine's"
    message = (
        f"out of memory ({cause}): {who} asked for {show_size(failed.bytes)} ({failed.bytes:,} bytes), with "
        f"{show_size(in_use)} in use {within}"
    )
    hint = []
    if cause == "fragmentation":
        hint.append("Enough is free in all, but not in one piece.")
    if named := [f"{holder.name} ({show_size(holder.bytes)})" for holder in holders if holder.name]:
        hint.append(f"The largest holders: {listing(named[:5])}.")
    details = OutOfMemory(
        requested_bytes=failed.bytes, limit_bytes=limit, in_use_bytes=in_use, cause=cause, holders=holders
    )
    return details, error("out-of-memory", message, [*hint, *advice], failed.node)


class Watch:
    def __init__(self, log: native_log.CapturedLog, output: FileOutput | None, limit_mib: int | None) -> None:
        self._log, self._output = log, output
        self.limit_mib = limit_mib
        self._earlier_lines: list[str] = []
        #: Whether the events are a GPU's. It is known after `finish`.
        self.saw_gpu = False

    def start_last_run(self) -> None:
        self._earlier_lines += self._log.new_lines()

    def _all_lines(self) -> Iterator[str]:
        for line in chain(self._earlier_lines, self._log.new_lines()):
            self.saw_gpu = self.saw_gpu or names_gpu_allocator(line)
            yield line

    @cached_property
    def _events(self) -> list[Event]:
        return from_native_log(self._all_lines())

    def ran_out(self) -> bool:
        """Like `finish`, this is for when the work is over."""
        return not all(event.ok for event in self._events)

    def finish(self) -> list[Event]:
        """Every event. The log gets them all, since a replay needs the allocator's whole history."""
        if self._output:
            write_log(self._events, self._output)
        return self._events

    def last_run(self) -> list[Event]:
        """Without the blocks that had come and gone before it. Variables, constants and feeds stay."""
        events, earlier = self.finish(), from_native_log(self._earlier_lines)
        gone = {event.id for event in earlier if event.event == "release"}
        return [event for event in events if event.id not in gone]


@contextmanager
def watching_allocations(limit_mib: int | None, on_gpu: bool, output: FileOutput | None) -> Iterator[Watch]:
    """Log every allocation in the block. TensorFlow must not have been loaded yet."""
    cpu_limit_mib = None if on_gpu else limit_mib
    settings.log_verbosely(*LOG_MODULES)
    settings.cap_cpu_allocator(cpu_limit_mib or _NO_LIMIT_MIB)
    with native_log.capture() as log:
        watch = Watch(log, output, limit_mib)
        with _explaining_shortage(watch, caps_cpu=bool(cpu_limit_mib)):
            Session(Graph()).close()  # feeds and constants go to the capped allocator only once a device exists
            yield watch


@contextmanager
def _explaining_shortage(watch: Watch, caps_cpu: bool) -> Iterator[None]:
    def explain_crash() -> TfctlError | None:
        """oneDNN's kernels crash when they are refused memory."""
        return _explained(watch) if watch.ran_out() else None

    with _crash_reporter(explain_crash) if caps_cpu else nullcontext():
        try:
            yield
        except TfctlError as failure:
            # A constant or a variable that does not fit is reported as one that cannot be read.
            if failure.findings[0].code == "out-of-memory" or (caps_cpu and watch.ran_out()):
                raise _explained(watch) or failure from None
            raise
        except MemoryError as failure:
            raise _explained(watch) or failure from None


def _explained(watch: Watch) -> TfctlError | None:
    events = watch.finish()
    limit, advice = None, "Use smaller inputs."
    if watch.limit_mib:
        limit = watch.limit_mib * MIB
        advice = "tfctl alloc --find-limit finds the limit that fits; give it a log from a run with no limit."
    for at, event in enumerate(events):
        if not event.ok:
            unnamed = [] if event.node else ["No node made that request, so it is for a feed, a constant or the like."]
            details, finding = shortage(events[:at], event, limit, [*unnamed, advice])
            return TfctlError(Exit.FAILED, finding, report=OutOfMemoryReport(memory_use(events), details))
    return None
