"""`tfctl alloc`: replay a log, or requests of given sizes, under a limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.files.inputs import label
from tfctl.findings import Exit, TfctlError, bad_file, usage
from tfctl.memory.events import MAX_REQUEST_BYTES, Event, read_log
from tfctl.memory.options import AllocOptions
from tfctl.memory.replay import Allocation, Attributes, prepare, replay, smallest_limit_mib
from tfctl.memory.usage import OutOfMemory, limit_in_mib, memory_use, shortage
from tfctl.notation import MIB, show_size
from tfctl.process.context import Context

DEFAULT_LIMIT_MIB = 1024


@dataclass(frozen=True)
class AllocReport:
    allocations: list[Allocation]
    peak_bytes: int
    limit_bytes: int
    smallest_limit: int | None
    out_of_memory: OutOfMemory | None = None


def _cut_short(log: str) -> TfctlError:
    message = f"{label(log)} ends where its run ran out of memory, so it cannot tell the limit for a whole run"
    return bad_file("truncated", message, "Make the log again, with no --memory-limit.", log)


def _events(request: AllocOptions) -> list[Event]:
    if request.log is not None:
        logged = list(read_log(request.log))
        if request.find_limit and not all(event.ok for event in logged):
            raise _cut_short(request.log)
        return [replace(event, ok=True) for event in logged]  # a request that was refused is made again
    if not all(0 < size <= MAX_REQUEST_BYTES for size in request.sizes):
        raise usage(f"--size must be above 0, and at most {show_size(MAX_REQUEST_BYTES)}", "", "--size")
    return [Event(event="allocate", id=number, bytes=size) for number, size in enumerate(request.sizes, 1)]


def alloc(request: AllocOptions, context: Context) -> AllocReport:
    """TensorFlow must not have been loaded yet."""
    asked_mib = None if request.limit_bytes is None else limit_in_mib(request.limit_bytes, "--limit")
    events = _events(request)
    prepare()
    smallest_mib = smallest_limit_mib(events) if request.find_limit else None
    limit_mib = asked_mib or smallest_mib or DEFAULT_LIMIT_MIB
    attributes = Attributes(
        retry_on_failure=not (request.no_retry or request.find_limit),
        will_be_logged=request.will_be_logged,
        freed_by=request.freed_by,
    )
    allocations, done = replay(events, limit_mib, attributes)
    report = AllocReport(
        allocations=allocations,
        peak_bytes=memory_use(events[:done]).peak_bytes,
        limit_bytes=limit_mib * MIB,
        smallest_limit=smallest_mib * MIB if smallest_mib else None,
    )
    if done < len(events):
        raise _out_of_memory(report, events[:done], events[done])
    return report


def _out_of_memory(report: AllocReport, before: Sequence[Event], failed: Event) -> TfctlError:
    advice = ["--find-limit finds the smallest limit that fits."] if report.smallest_limit is None else []
    details, finding = shortage(before, failed, report.limit_bytes, advice)
    *granted, refused = report.allocations
    report = replace(report, allocations=[*granted, replace(refused, cause=details.cause)], out_of_memory=details)
    return TfctlError(Exit.FAILED, finding, report=report)
