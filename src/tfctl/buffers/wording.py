"""The words for each cause of a deadlock, whether it was proved from a graph, seen in a run, or simulated."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from tfctl.notation import count, listing

#: The ways in which TensorFlow miscounts a memory limit.
LAST_TENSOR_ONLY = "a put is charged for its last tensor only, while a get refunds all"
PEEK_REFUNDS = "a peek refunds bytes that stay in the area"
DUPLICATE_LEAKS = "a duplicate key's bytes are never refunded"
AVOID_MISCOUNTS = (
    "A put can then block on an empty area. Bound it by capacity, or use one tensor an item, unique keys and no peek."
)
UNSPLIT = "Each device has an area of its own, so a get waits for ever and Size says 0. Pin them all to one device."


def title(kind: str, name: str) -> str:
    return f"the {kind} '{name}'"


def split(name: str, places: str) -> str:
    return f"area '{name}' is split over devices: {places}"


def wanted(key: int | None) -> str:
    """What a get waits for."""
    return "an item" if key is None else f"key {key}"


def holds(size: int, capacity: int) -> str:
    return f"holds {size:,} of {count(capacity, 'item')}" if capacity else f"holds {count(size, 'item')}"


def is_full(fill: str, keys: Iterable[int]) -> str:
    """Of an area whose keys are known. `fill` is such as '4 of 4'."""
    return f"the area is full ({fill}, {show_keys(keys)})"


def put_the_rest(puts: str) -> str:
    """For an incomplete item."""
    return f"Stage the rest under the same key, in {puts} or in a new put."


def needs_warm_up(puts: str) -> str:
    """For a put that waits for its own get."""
    return f"Add a put that needs no get, and run it before {puts}."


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
