"""Traps that tfctl's pipeline avoids, but that the same pipeline in a user's own graph would fall into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tfctl.findings import Finding, note, warning
from tfctl.notation import count, listing
from tfctl.staging.area import Area
from tfctl.staging.deadlocks import show_keys
from tfctl.staging.report import Workers
from tfctl.staging.supply import Supply


def memory_limit_miscount(area: Area, supply: Supply) -> list[Finding]:
    if not area.memory_limit:
        return []
    if len(supply.dtypes) > 1:
        reason = "charges a put for its last tensor only, but refunds all"
    elif supply.keys.has_duplicates:
        reason = "never refunds a duplicate key's bytes"
    else:
        return []
    message = f"tfctl keeps the memory limit, but your own graph would not: TensorFlow {reason}"
    hint = "A put can then block on an empty area. Bound it by capacity, or stage one tensor an item under unique keys."
    return [warning("memory-limit-miscount", message, hint, area.shared_name)]


def producer_race(area: Area, workers: Workers, room: int) -> list[Finding]:
    if not (room and workers.in_order and workers.producers > 1) or workers.fill_first:
        return []
    message = "these producers put in turn; in your own graph a late one can let the others fill the area"
    hint = "The consumer would then wait for ever, whatever the capacity."
    return [note("producer-race", message, hint, area.shared_name)]


def duplicate_keys(listed: Sequence[int], dropped: Counter[int]) -> list[Finding]:
    repeated = [key for key, times in Counter(listed).items() if times > 1]
    if not repeated:
        return []
    if dropped:
        puts = count(dropped.total(), "put was", "puts were")
        message = f"{puts} dropped, because the area already held {show_keys(dropped)}"
    else:
        message = (
            f"there is more than one put of {show_keys(repeated)}; "
            "none was dropped, only because the first had been taken"
        )
    hint = "TensorFlow keeps the first value and reports no error. Use unique keys."
    return [warning("duplicate-key", message, hint, listing(dropped))]
