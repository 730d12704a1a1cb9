"""Traps that a run in tfctl survives, but that the same pipeline in a user's own graph would fall into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tfctl.buffers import wording
from tfctl.buffers.spec import FIFO, BufferSpec
from tfctl.buffers.wording import show_keys
from tfctl.findings import Finding, note, warning
from tfctl.notation import MIB, count, listing, show_size
from tfctl.staging.deadlocks import room_needed
from tfctl.staging.items.source import ItemSource
from tfctl.staging.meter import Meter
from tfctl.staging.options import Workers

#: An area that holds this much, by either measure, is worth bounding.
_MANY_BYTES, _MANY_ITEMS = 4 * MIB, 10_000


def memory_limit_miscount(area: BufferSpec, source: ItemSource) -> list[Finding]:
    if not area.memory_limit or area.kind == FIFO:
        return []
    if len(source.dtypes) > 1:
        reason = wording.LAST_TENSOR_ONLY
    elif source.keys.has_duplicates:
        reason = wording.DUPLICATE_LEAKS
    else:
        return []
    message = f"tfctl keeps the memory limit, but your own graph would not: in TensorFlow {reason}"
    return [warning("memory-limit-miscount", message, wording.AVOID_MISCOUNTS, area.shared_name)]


def producer_race(area: BufferSpec, workers: Workers, room: int) -> list[Finding]:
    if not (room and workers.race) or workers.fill_first:
        return []
    message = "these producers race, and a late one can let the others fill the area"
    hint = "The consumer would then wait for ever, whatever the capacity. Producers that do not race are held back."
    return [note("producer-race", message, hint, area.shared_name)]


def unbounded_growth(area: BufferSpec, workers: Workers, source: ItemSource, meter: Meter) -> list[Finding]:
    if area.capacity or area.memory_limit or workers.fill_first:
        return []
    enough = 2 * max(workers.producers, workers.consumers, 2)
    is_large = meter.peak_bytes >= _MANY_BYTES or meter.peak_size >= _MANY_ITEMS
    if not is_large or meter.peak_size <= max(enough, meter.staged / 2):
        return []
    held = f"{meter.peak_size:,} of the {meter.staged:,} items ({show_size(meter.peak_bytes)})"
    if (room_needed(workers, source) or 0) > enough:
        hint = f"This key order needs the room. To do without it, use --take smallest --capacity {enough}"
    else:
        hint = f"Its memory grows with the input, and the consumers gain nothing. Bound it, as with --capacity {enough}"
    return [note("unbounded-area", f"the area is unbounded, and came to hold {held}", hint + ".", area.shared_name)]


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
