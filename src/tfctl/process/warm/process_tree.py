"""Which processes a command has started, as Linux's /proc tells."""

import os
from collections import defaultdict


def _state_and_parent(process: int) -> tuple[bytes, int]:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            state, parent, *_ = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):  # it has ended meanwhile
        return b"X", 0
    return state, int(parent)


def is_running(process: int) -> bool:
    return _state_and_parent(process)[0] not in (b"X", b"Z")


def family(process: int) -> list[int]:
    """The process and its descendants, parents first."""
    children = defaultdict(list)
    for each in map(int, filter(str.isdigit, os.listdir("/proc"))):
        children[_state_and_parent(each)[1]].append(each)
    members = [process]
    for member in members:
        members += children[member]
    return members
