"""`tfctl alloc`: replaying requests on TensorFlow's own BFC allocator."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.findings import Exit, TfctlError, error, usage
from tfctl.memory.events import MAX_REQUEST_BYTES, Event
from tfctl.memory.usage import OutOfMemory, memory_use, shortage
from tfctl.notation import MIB, show_size
from tfctl.runtime import allocator, native_log, settings

DEFAULT_LIMIT_MIB = 1024
#: Fitting is not monotonic in the limit, so this many limits above the peak are tried one by one before bisecting.
_LINEAR_TRIES = 96


@dataclass(frozen=True)
class Attributes:
    retry_on_failure: bool = True
    will_be_logged: bool = False
    freed_by: int | None = None


@dataclass(frozen=True)
class Allocation:
    bytes: int
    ok: bool
    waited_seconds: float
    logged_by_allocator: bool
    freed_by_calls: int
    node: str
    cause: str | None = None


@dataclass(frozen=True)
class AllocReport:
    allocations: list[Allocation]
    peak_bytes: int
    limit_bytes: int
    smallest_limit: int | None
    out_of_memory: OutOfMemory | None = None


def requests(sizes: Sequence[int]) -> list[Event]:
    if not all(0 < size <= MAX_REQUEST_BYTES for size in sizes):
        raise usage(f"--size must be above 0, and at most {show_size(MAX_REQUEST_BYTES)}", "", "--size")
    return [Event("allocate", number, size) for number, size in enumerate(sizes, 1)]


def _fits(events: Sequence[Event], limit_mib: int) -> bool:
    """A process has one allocator with one limit, so each try is a fork of this one, which has made none yet."""
    if (child := os.fork()) == 0:
        status = 2
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            settings.cap_cpu_allocator(limit_mib)
            bfc, blocks = allocator.Allocator(), dict[int, object]()
            status = 0
            for event in events:
                if event.event == "release":
                    bfc.release(blocks.pop(event.id))
                elif blocks.setdefault(event.id, bfc.allocate(event.bytes, False, True, None)) is None:
                    status = 1
                    break
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status not in (0, 1):
        raise TfctlError(
            Exit.UNAVAILABLE, error("no-allocator", f"a trial of the allocator ended with status {status}")
        )
    return status == 0


def smallest_limit_mib(events: Sequence[Event]) -> int:
    peak = max(1, -(-memory_use(events).peak_bytes // MIB))
    for limit in range(peak, peak + _LINEAR_TRIES):
        if _fits(events, limit):
            return limit
    low, high = peak + _LINEAR_TRIES - 1, 2 * peak + _LINEAR_TRIES
    while not _fits(events, high):
        if high > 64 * (peak + _LINEAR_TRIES):
            message = f"the requests, {show_size(peak * MIB)} at their peak, fit under no limit on this machine"
            raise TfctlError(
                Exit.FAILED, error("out-of-memory", message, "The system refuses to reserve that much memory.")
            )
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _fits(events, middle) else (middle, high)
    return high


def replay(
    events: Sequence[Event], limit_mib: int | None, attributes: Attributes, find_limit: bool = False
) -> AllocReport:
    """Stops at the first request that fails. TensorFlow must not have been loaded yet."""
    settings.log_verbosely("log_memory=2")
    allocator.confirm()
    smallest = smallest_limit_mib(events) if find_limit else None
    limit = (limit_mib or smallest or DEFAULT_LIMIT_MIB) * MIB
    settings.cap_cpu_allocator(limit // MIB)
    bfc, blocks, results = allocator.Allocator(), dict[int, object](), list[Allocation]()
    calls = 0

    def freed_by() -> int:
        nonlocal calls
        calls += 1
        return attributes.freed_by or 0

    with native_log.capture() as log:
        for at, event in enumerate(events):
            if event.event == "release":
                bfc.release(blocks.pop(event.id))
                continue
            calls, started = 0, time.perf_counter()
            retry = attributes.retry_on_failure and not find_limit
            block = bfc.allocate(
                event.bytes, retry, attributes.will_be_logged, None if attributes.freed_by is None else freed_by
            )
            waited = time.perf_counter() - started
            logged = any("MemoryLogTensorAllocation" in line for line in list(log.new_lines()))
            results.append(Allocation(event.bytes, block is not None, waited, logged, calls, event.node))
            if block is None:
                details, finding = shortage(events[:at], event, limit)
                results[-1] = replace(results[-1], cause=details.cause)
                report = AllocReport(
                    results, memory_use(events[:at]).peak_bytes, limit, smallest and smallest * MIB, details
                )
                hint = finding.hint_lines[:-1]  # the last is advice on running a graph
                if not find_limit:
                    hint.append("--find-limit finds the smallest limit that fits.")
                raise TfctlError(Exit.FAILED, finding.with_hint(hint), report=report)
            blocks[event.id] = block
    return AllocReport(results, memory_use(events).peak_bytes, limit, smallest and smallest * MIB)
