"""Explaining a deadlock: who waits for what, what the area holds, and the cure."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from tfctl.findings import Finding, error
from tfctl.notation import listing, show_size
from tfctl.staging.area import Area
from tfctl.staging.drivers.gated import Deadlock
from tfctl.staging.report import Workers
from tfctl.staging.supply import Supply


def show_keys(keys: Iterable[int]) -> str:
    """'keys 1, 3 and 6-9'."""
    ordered = sorted(keys)
    runs = [[key for _, key in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    words = (
        word for run in runs for word in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 and run[0] >= 0 else map(str, run))
    )
    return f"{'key' if len(ordered) == 1 else 'keys'} {listing(words, 10)}" if ordered else "no keys"


def room_needed(workers: Workers, supply: Supply) -> int | None:
    """The fewest items that the area must hold for the pipeline to finish. None while a pipe's length is unknown."""
    keys = supply.keys
    if not workers.fill_first:
        return keys.room_to_take_in_order() if workers.in_order else 1
    # A duplicate is dropped, but only once there is room for it.
    return len(set(keys.listed[:-1])) + 1 if keys.listed else supply.total


def explain(deadlock: Deadlock, area: Area, workers: Workers, supply: Supply) -> tuple[Finding, int | None, int | None]:
    """The finding, and the capacity and memory limit that would cure it, where the present ones would not."""
    room = room_needed(workers, supply)
    capacity = room if room and 0 < area.capacity < room else None
    limit = room * supply.largest_item if room and 0 < area.memory_limit < room * supply.largest_item else None
    full = f"{len(deadlock.held):,} of {area.capacity:,}"
    if len(deadlock.held) != area.capacity:
        full = f"{show_size(deadlock.held_bytes)} of {show_size(area.memory_limit)}"
    who = "the producer waits" if len(deadlock.blocked) == 1 else f"{len(deadlock.blocked)} producers wait"
    producers = f"{who} to put {show_keys(item.key for item in deadlock.blocked)}"
    consumers = "nothing is taken until all is put"
    if deadlock.awaited is not None:
        consumers = (
            f"{'the consumer waits' if workers.consumers == 1 else 'the consumers wait'} for key {deadlock.awaited}"
        )
    needs = (
        " ".join([f"--capacity {capacity}"] * bool(capacity) + [f"--memory-limit {limit}"] * bool(limit))
        or "an unbounded area"
    )
    hint = (
        f"Filling first needs {needs}, or leave out --fill-first."
        if workers.fill_first
        else f"This key order needs {needs}, or use --take smallest."
    )
    message = f"deadlock: the area is full ({full}, {show_keys(deadlock.held)}), {producers}, and {consumers}"
    return error("deadlock", message, hint, area.shared_name), capacity, limit
