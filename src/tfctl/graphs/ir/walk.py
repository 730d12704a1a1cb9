"""The one traversal. It keeps its own stack, because a graph can be far deeper than Python's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def walk(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The roots, then all that `neighbours` leads to from them, each once and the nearest first."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for item in queue:  # the list grows as it is read
        yield item
        for neighbour in neighbours(item):
            if neighbour not in seen:
                seen.add(neighbour)
                queue.append(neighbour)
