"""Pairing the items of two lists by a series of ever weaker likenesses."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

#: What an item of the first (0) or second (1) list is known by. None keeps it out of that round.
Likeness = Callable[[int, str], Hashable]


def match(first: Iterable[str], second: Iterable[str], likenesses: Sequence[Likeness]) -> dict[str, str]:
    """The partner in `second` of each item of `first` that has one. Items that are alike pair up in their order."""
    partners: dict[str, str] = {}
    left, right = list(first), list(second)
    for likeness in likenesses:
        if not left or not right:
            break
        waiting: dict[Hashable, deque[str]] = defaultdict(deque)
        for item in right:
            waiting[likeness(1, item)].append(item)
        waiting.pop(None, None)
        for item in left:
            if alike := waiting.get(likeness(0, item)):
                partners[item] = alike.popleft()
        taken = set(partners.values())
        left, right = [item for item in left if item not in partners], [item for item in right if item not in taken]
    return partners
