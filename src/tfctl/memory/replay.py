"""Replaying requests on TensorFlow's own BFC allocator."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.findings import Exit, TfctlError, error
from tfctl.memory.events import Event
from tfctl.memory.usage import memory_use
from tfctl.notation import MIB, show_size
from tfctl.runtime import allocator, native_log, settings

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


def prepare() -> None:
    """Call this first, before TensorFlow is loaded."""
    settings.log_verbosely("log_memory=2")
    allocator.confirm()


def _all_granted(events: Sequence[Event], limit_mib: int) -> bool:
    settings.cap_cpu_allocator(limit_mib)
    bfc = allocator.Allocator()
    blocks: dict[int, object] = {}
    for event in events:
        if event.event == "release":
            bfc.release(blocks.pop(event.id))
            continue
        blocks[event.id] = bfc.allocate(event.bytes, False, True, None)
        if blocks[event.id] is None:
            return False
    return True


def _fits(events: Sequence[Event], limit_mib: int) -> bool:
    """A process has one allocator with one limit, so each try is a fork of this one, which has made none yet."""
    if (child := os.fork()) == 0:
        status = 2
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            status = 0 if _all_granted(events, limit_mib) else 1
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status not in (0, 1):
        message = f"a trial of the allocator ended with status {status}"
        raise TfctlError(Exit.UNAVAILABLE, error("no-allocator", message))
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
        if _fits(events, middle):
            high = middle
        else:
            low = middle
    return high


def _allocate(
    bfc: allocator.Allocator, event: Event, attributes: Attributes, log: native_log.CapturedLog
) -> tuple[object, Allocation]:
    """The block, which is None if it was refused, and what was seen meanwhile."""
    calls = 0

    def count_call() -> int:
        nonlocal calls
        calls += 1
        return attributes.freed_by or 0

    freed_by = None if attributes.freed_by is None else count_call
    started = time.perf_counter()
    block = bfc.allocate(event.bytes, attributes.retry_on_failure, attributes.will_be_logged, freed_by)
    waited = time.perf_counter() - started
    lines = list(log.new_lines())
    return block, Allocation(
        bytes=event.bytes,
        ok=block is not None,
        waited_seconds=waited,
        logged_by_allocator=any("MemoryLogTensorAllocation" in line for line in lines),
        freed_by_calls=calls,
        node=event.node,
    )


def replay(events: Sequence[Event], limit_mib: int, attributes: Attributes) -> tuple[list[Allocation], int]:
    """The requests up to the first that fails, and the number of events that succeeded."""
    settings.cap_cpu_allocator(limit_mib)
    bfc = allocator.Allocator()
    blocks: dict[int, object] = {}
    allocations: list[Allocation] = []
    with native_log.capture() as log:
        for done, event in enumerate(events):
            if event.event == "release":
                bfc.release(blocks.pop(event.id))
                continue
            blocks[event.id], allocation = _allocate(bfc, event, attributes, log)
            allocations.append(allocation)
            if not allocation.ok:
                return allocations, done
    return allocations, len(events)
