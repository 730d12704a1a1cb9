"""The names that tensors get in a copy of a checkpoint."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tfctl.checkpoints.index import Checkpoint
from tfctl.checkpoints.object_graph import RECORD_KEY, short_key
from tfctl.findings import TfctlError, usage
from tfctl.notation import flag

#: For each old prefix, the new one.
Renames = Mapping[str, str]


def spellings_of(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """The names that a listing shows, in order, each with its tensor's key.

    Python cannot restore objects without their record, so no pattern takes that.
    """
    entries = (entry for entry in checkpoint.tensors.values() if entry.name != RECORD_KEY)
    return sorted(
        (name, each.name) for each in entries for name in {each.name, short_key(each.name), each.variable} if name
    )


def starting_with(spellings: Sequence[tuple[str, str]], start: str) -> Iterator[tuple[str, str]]:
    at = bisect_left(spellings, (start, ""))
    while at < len(spellings) and spellings[at][0].startswith(start):
        yield spellings[at]
        at += 1


def no_match(checkpoint: Checkpoint, name: str, value: str, what: str) -> TfctlError:
    message = f"no tensor in {checkpoint.prefix} {what} '{value}'"
    return usage(message, checkpoint.suggestion_for(value), name, "unknown-name")


def check_renames(given: Sequence[tuple[str, str]], checkpoint: Checkpoint) -> Renames:
    spellings = spellings_of(checkpoint)
    renames: dict[str, str] = {}
    for old, new in given:
        if renames.setdefault(old, new) != new:
            raise usage(f"--rename turns '{old}' into both '{renames[old]}' and '{new}'", "Keep one.", "--rename")
        if not any(starting_with(spellings, old)):
            raise no_match(checkpoint, "--rename", old, "starts with")
    return renames


def renamed(name: str, renames: Renames) -> str:
    """The longest prefix that fits is replaced, once."""
    candidates = renames if len(renames) < len(name) else (name[:end] for end in range(len(name) + 1))
    fitting = [old for old in candidates if old in renames and name.startswith(old)]
    if not fitting or name == RECORD_KEY:
        return name
    old = max(fitting, key=len)
    return renames[old] + name.removeprefix(old)


def new_keys(checkpoint: Checkpoint, dropped: Collection[str], renames: Renames) -> dict[str, str]:
    """For each key of the copy, the key that it has now."""
    keys: dict[str, str] = {}
    for old in checkpoint.tensors:
        if old in dropped:
            continue
        new = renamed(old, renames)
        if not new:
            raise usage(f"--rename leaves '{old}' without a name", f"To remove it: {flag('--drop', old)}", "--rename")
        if new in keys:
            message = f"--rename would call both '{keys[new]}' and '{old}' '{new}'"
            hint = f"Choose another name, or leave one out: {flag('--drop', old if old == new else keys[new])}"
            raise usage(message, hint, new, "name-clash")
        keys[new] = old
    if not keys.keys() - {RECORD_KEY} and dropped:
        raise usage(f"--drop leaves no tensor of {checkpoint.prefix}", "Use a narrower pattern.", "--drop")
    return keys


def as_if_renamed(checkpoint: Checkpoint, renames: Renames) -> Checkpoint:
    """What a renamed copy would list. Its values cannot be read."""
    tensors = {}
    for new, old in new_keys(checkpoint, (), renames).items():
        entry = checkpoint.tensors[old]
        tensors[new] = replace(entry, name=new, variable=entry.variable and renamed(entry.variable, renames))
    return replace(checkpoint, tensors=tensors)
