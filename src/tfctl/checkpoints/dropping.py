"""Which tensors `--drop` leaves out of a copy of a checkpoint.

In a TF2 checkpoint a key is only the shortest way to a tensor, and other objects may own it too. Keras 3 stores a
model's kernels under its optimiser.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tfctl.checkpoints.index import Checkpoint
from tfctl.checkpoints.object_graph import RECORD_KEY, VALUE_SUFFIX, object_of, short_key
from tfctl.checkpoints.renaming import no_match, spellings_of, starting_with
from tfctl.findings import usage
from tfctl.notation import flag
from tfctl.runtime import protos


@dataclass(frozen=True)
class Kept:
    """A tensor whose key matches, but that an object which stays owns too."""

    name: str
    #: The way to it that stays, such as model/dense/kernel.
    owner: str


@dataclass(frozen=True)
class Drops:
    dropped: set[str]
    kept: list[Kept]


def _paths(objects: protos.TrackableObjectGraph, may_enter: Callable[[int, str], bool]) -> dict[int, str]:
    """The shortest path to each object, as Python finds it for a key."""
    paths, pending = {0: ""}, [0] if objects.nodes else []
    for parent in pending:  # the list grows as it is read
        for child in objects.nodes[parent].children:
            path = f"{paths[parent]}/{child.local_name}".removeprefix("/")
            is_new = 0 <= child.node_id < len(objects.nodes) and child.node_id not in paths
            if is_new and may_enter(child.node_id, path):
                paths[child.node_id] = path
                pending.append(child.node_id)
    return paths


def _other_owners(objects: protos.TrackableObjectGraph, globs: Sequence[str]) -> dict[str, str]:
    """For each object as its keys name it, a path to it through objects that stay, if there is one."""

    def matches(path: str) -> bool:
        return any(fnmatchcase(path + end, glob) for glob in globs for end in ("", "/", VALUE_SUFFIX))

    # An object that a pattern names goes whatever else leads to it, as model/optimizer leads to optimizer.
    shortest = _paths(objects, lambda number, path: True)
    named = {
        number
        for number, path in shortest.items()
        if objects.nodes[number].children and matches(path) and not matches(path.rpartition("/")[0])
    }
    staying = _paths(objects, lambda number, path: number not in named and not matches(path))
    attributes = ((each, path) for number, path in staying.items() for each in objects.nodes[number].attributes)
    return {object_of(each.checkpoint_key): path for each, path in attributes}


def choose_drops(checkpoint: Checkpoint, globs: Sequence[str], objects: protos.TrackableObjectGraph | None) -> Drops:
    """A variable's name, or a whole key, means that very tensor whoever owns it."""
    spellings = spellings_of(checkpoint)
    owners = _other_owners(objects, globs) if objects and globs else {}
    dropped, kept = set[str](), dict[str, str]()
    for glob in globs:
        candidates = starting_with(spellings, re.split(r"[*?\[]", glob)[0])
        matching = [(name, key) for name, key in candidates if name == glob or fnmatchcase(name, glob)]
        if glob == RECORD_KEY and glob in checkpoint.tensors:
            matching.append((glob, glob))
        if not matching:
            raise no_match(checkpoint, "--drop", glob, "matches")
        own = set()
        for name, key in matching:
            owner = owners.get(object_of(key))
            if owner in (None, object_of(key)) or name in (glob, checkpoint.tensors[key].variable):
                own.add(key)
            else:
                kept[key] = str(owner)
        if not own:
            key = matching[0][1]
            message = f"--drop '{glob}' would drop nothing: what it matches belongs to {kept[key]} and the like too"
            hint = f"To drop such a tensor all the same, name it in full: {flag('--drop', short_key(key))}"
            raise usage(message, hint, "--drop")
        dropped |= own
    return Drops(dropped, [Kept(name=key, owner=owner) for key, owner in kept.items() if key not in dropped])
