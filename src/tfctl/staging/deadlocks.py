"""Explaining a deadlock: who waits for what, what the area holds, and the advice."""

from __future__ import annotations

from dataclasses import dataclass

from tfctl.buffers.spec import BufferSpec
from tfctl.buffers.wording import is_full, show_keys
from tfctl.findings import Finding, error
from tfctl.notation import show_size
from tfctl.staging.drivers.gated import Deadlock
from tfctl.staging.items.source import ItemSource
from tfctl.staging.options import Workers


@dataclass(frozen=True)
class Explanation:
    finding: Finding
    #: What would end the deadlock; None where the present value is enough.
    needed_capacity: int | None
    needed_memory_limit: int | None


def room_needed(workers: Workers, source: ItemSource) -> int | None:
    """The fewest items that the area must hold for the pipeline to finish. None while a pipe's length is unknown."""
    keys = source.keys
    if not workers.fill_first:
        return keys.room_to_take_in_order() if workers.in_order else 1
    if keys.listed:
        return len(set(keys.listed[:-1])) + 1  # a duplicate is dropped, but only once there is room for it
    return source.total


def _message(deadlock: Deadlock, area: BufferSpec, workers: Workers) -> str:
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
    return f"deadlock: {is_full(fill, deadlock.held)}, {producers}, and {consumers}"


RACE = "A late producer was overtaken, and no capacity rules that out. Without --race, the others are held back."


def explain(deadlock: Deadlock, area: BufferSpec, workers: Workers, source: ItemSource) -> Explanation:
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
    elif workers.race and not flags:
        hint = RACE
    else:
        hint = f"This key order needs {advice}, or use --take smallest."
    finding = error("deadlock", _message(deadlock, area, workers), hint, area.shared_name)
    return Explanation(finding=finding, needed_capacity=capacity, needed_memory_limit=memory_limit)
