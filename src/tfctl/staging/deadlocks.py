"""Explaining a deadlock: who waits for what, what the area holds, and the advice."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from tfctl.buffers.area_ops import Area
from tfctl.findings import Finding, error
from tfctl.notation import listing, show_size
from tfctl.staging.drivers.gated import Deadlock
from tfctl.staging.items.source import ItemSource
from tfctl.staging.report import Workers


@dataclass(frozen=True)
class Explanation:
    finding: Finding
    #: What would end the deadlock; None where the present value is enough.
    needed_capacity: int | None
    needed_memory_limit: int | None


def show_keys(keys: Iterable[int]) -> str:
    """'keys 1, 3 and 6-9'."""
    ordered = sorted(keys)
    if not ordered:
        return "no keys"
    words: list[str] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [key for _, key in pairs]
        if len(run) > 2 and run[0] >= 0:
            words.append(f"{run[0]}-{run[-1]}")
        else:
            words += map(str, run)
    noun = "key" if len(ordered) == 1 else "keys"
    return f"{noun} {listing(words, 10)}"


def room_needed(workers: Workers, source: ItemSource) -> int | None:
    """The fewest items that the area must hold for the pipeline to finish. None while a pipe's length is unknown."""
    keys = source.keys
    if not workers.fill_first:
        return keys.room_to_take_in_order() if workers.in_order else 1
    if keys.listed:
        return len(set(keys.listed[:-1])) + 1  # a duplicate is dropped, but only once there is room for it
    return source.total


def _message(deadlock: Deadlock, area: Area, workers: Workers) -> str:
    if len(deadlock.held) == area.capacity:
        fill = f"{len(deadlock.held):,} of {area.capacity:,}"
    else:
        fill = f"{show_size(deadlock.held_bytes)} of {show_size(area.memory_limit)}"
    who = "the producer waits" if len(deadlock.blocked) == 1 else f"{len(deadlock.blocked)} producers wait"
    producers = f"{who} to put {show_keys(item.key for item in deadlock.blocked)}"
    if deadlock.awaited is None:
        consumers = "nothing is taken until all is put"
    elif workers.consumers == 1:
        consumers = f"the consumer waits for key {deadlock.awaited}"
    else:
        consumers = f"the consumers wait for key {deadlock.awaited}"
    return f"deadlock: the area is full ({fill}, {show_keys(deadlock.held)}), {producers}, and {consumers}"


def explain(deadlock: Deadlock, area: Area, workers: Workers, source: ItemSource) -> Explanation:
    room = room_needed(workers, source) or 0
    capacity = memory_limit = None
    flags = []
    if 0 < area.capacity < room:
        capacity = room
        flags.append(f"--capacity {capacity}")
    if 0 < area.memory_limit < room * source.largest_item:
        memory_limit = room * source.largest_item
        flags.append(f"--memory-limit {memory_limit}")
    advice = " ".join(flags) or "an unbounded area"
    if workers.fill_first:
        hint = f"Filling first needs {advice}, or leave out --fill-first."
    else:
        hint = f"This key order needs {advice}, or use --take smallest."
    finding = error("deadlock", _message(deadlock, area, workers), hint, area.shared_name)
    return Explanation(finding=finding, needed_capacity=capacity, needed_memory_limit=memory_limit)
