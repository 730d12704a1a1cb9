"""Tables for `alloc`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.display.console import facts, show_seconds, table
from tfctl.notation import MIB, show_size

if TYPE_CHECKING:
    from tfctl.memory.alloc import AllocReport
    from tfctl.memory.replay import Allocation

_MOST_ALLOCATION_ROWS = 20


def _request_row(number: int, request: Allocation) -> list[object]:
    result = "ok" if request.ok else request.cause
    logged = "yes" if request.logged_by_allocator else "no"
    waited = show_seconds(request.waited_seconds)
    return [number, request.node, show_size(request.bytes), result, waited, logged, request.freed_by_calls]


def _limit(size: int) -> str:
    """Limits are whole MiB. Rounding to GiB would show one that fits and one that does not as the same."""
    return f"{size // MIB:,} MiB"


def show_alloc(report: AllocReport) -> None:
    facts(
        ("limit", _limit(report.limit_bytes)),
        ("requests", f"{len(report.allocations):,}"),
        ("peak", show_size(report.peak_bytes)),
        ("smallest limit", _limit(report.smallest_limit) if report.smallest_limit else None),
    )
    numbered = list(enumerate(report.allocations, 1))
    title = "Requests" if len(numbered) <= _MOST_ALLOCATION_ROWS else f"The last {_MOST_ALLOCATION_ROWS} requests"
    node = "node" if any(request.node for request in report.allocations) else " "
    rows = (_request_row(*each) for each in numbered[-_MOST_ALLOCATION_ROWS:])
    table(title, [">#", node, ">size", "result", ">waited", "logged", ">freed_by calls"], rows)
