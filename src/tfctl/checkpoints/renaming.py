"""Which tensors a copy of a checkpoint keeps, and under what names."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.object_graph import RECORD_KEY, short_key
from tfctl.findings import TfctlError, usage
from tfctl.notation import did_you_mean, flag

#: For each old prefix, the new one.
Renames = Mapping[str, str]


def _spellings(entry: Entry) -> list[str]:
    """The names that a listing shows for a tensor."""
    return [name for name in (entry.name, short_key(entry.name), entry.variable) if name]


def _no_match(checkpoint: Checkpoint, name: str, value: str, what: str) -> TfctlError:
    known = dict.fromkeys([*checkpoint.by_variable, *map(short_key, checkpoint.tensors)])
    return usage(f"no tensor in {checkpoint.prefix} {what} '{value}'", did_you_mean(value, known), name, "unknown-name")


def _matches(entry: Entry, glob: str) -> bool:
    if entry.name == RECORD_KEY:  # Python cannot restore objects without it, so no wildcard takes it
        return glob == RECORD_KEY
    return any(name == glob or fnmatchcase(name, glob) for name in _spellings(entry))


def dropped_keys(checkpoint: Checkpoint, globs: Sequence[str]) -> set[str]:
    dropped: set[str] = set()
    for glob in globs:
        keys = {key for key, entry in checkpoint.tensors.items() if _matches(entry, glob)}
        if not keys:
            raise _no_match(checkpoint, "--drop", glob, "matches")
        dropped |= keys
    return dropped


def parse_renames(texts: Sequence[str], checkpoint: Checkpoint) -> Renames:
    entries = (entry for entry in checkpoint.tensors.values() if entry.name != RECORD_KEY)
    names = [name for entry in entries for name in _spellings(entry)]
    renames: dict[str, str] = {}
    for text in texts:
        old, equals, new = text.partition("=")
        if not equals:
            hint = "For example: old/=new/, or =tower/ to put a scope before every name."
            raise usage(f"--rename wants OLD=NEW, not '{text}'", hint, "--rename")
        if renames.setdefault(old, new) != new:
            raise usage(f"--rename turns '{old}' into both '{renames[old]}' and '{new}'", "Keep one.", "--rename")
        if not any(name.startswith(old) for name in names):
            raise _no_match(checkpoint, "--rename", old, "starts with")
    return renames


def renamed(name: str, renames: Renames) -> str:
    """The longest prefix that fits is replaced, once."""
    fitting = [old for old in renames if name.startswith(old)]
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
