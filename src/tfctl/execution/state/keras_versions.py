"""Matching a checkpoint of Keras 2 to the same model as Keras 3 exports it, where no key and no whole name agrees."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.findings import bad_file

_LAYER, _IN_ORDER = "layer_with_weights-", "variables/"
_PART = re.compile(r"(forward|backward)_|(query|key|value|attention_output)$")


def _in_order(key: str) -> list[int]:
    return list(map(int, re.findall(r"(?<=[-/])\d+(?=/)", key)))


def _split(name: str) -> tuple[list[str], str]:
    """The scopes and the weight, without what the two versions spell differently."""
    *scopes, weight = re.sub(r"/\w*_cell(_\d+)?/", "/", name).replace("depthwise_kernel", "kernel").split("/")
    return scopes, weight


def _by_name(names: Sequence[str], stored: Sequence[Entry]) -> dict[str, Entry]:
    """Keras 3 puts the names of the models around a layer before its own."""
    by_name = defaultdict[tuple[str, ...], list[Entry]](list)
    for entry in stored:
        scopes, weight = _split(entry.variable or "")
        by_name[(*scopes, weight)].append(entry)
    found = {}
    for name in names:
        scopes, weight = _split(name)
        tails = (by_name.get((*scopes[start:], weight)) for start in range(len(scopes)))
        if len(entries := next(filter(None, tails), [])) == 1:
            found[name] = entries[0]
    return found if len({entry.name for entry in found.values()}) == len(found) else {}


def _role(name: str) -> tuple[str, str]:
    """What a weight is in its layer. The versions list the parts of a composite layer in different orders."""
    scopes, weight = _split(name)
    part = _PART.match(scopes[-1]) if len(scopes) > 1 else None
    return part[0] if part else "", weight


def _by_place(names: Sequence[str], stored: Sequence[Entry], any_names: bool) -> dict[str, Entry]:
    """Keras numbers a layer anew each time that it is built, so those numbers may differ, and nothing else."""
    ours, theirs = defaultdict[tuple[str, str], list[str]](list), defaultdict[tuple[str, str], list[Entry]](list)
    for name in names:
        ours[_role(name)].append(name)
    for entry in stored:
        theirs[_role(entry.variable or "")].append(entry)
    for role, own in ours.items():
        if not len(own) == len(theirs[role]) == len({tuple(_in_order(entry.name)) for entry in theirs[role]}):
            return {}  # their number differs, or two of them have one place
    found = {name: entry for role, own in ours.items() for name, entry in zip(own, theirs[role], strict=True)}
    layers = ([_split(each)[0][-1:] for each in (name, entry.variable or "")] for name, entry in found.items())
    are_alike = all(len({re.sub(r"_\d+$", "", "".join(each)) for each in pair}) == 1 for pair in layers)
    return found if are_alike or any_names else {}


def from_keras_2(variables: Sequence[tuple[str, str]], checkpoint: Checkpoint, by_position: bool) -> dict[str, Entry]:
    """`variables` has the name and key of each of the graph's. The result is by name, and all or nothing."""
    # Some releases export each variable twice. Only the list `variables` is in the order of the layers.
    keys = dict(sorted(variables, key=lambda each: (each[1].startswith(_IN_ORDER), bool(each[1]))))
    stored = [entry for key, entry in checkpoint.tensors.items() if _LAYER in key and ".OPTIMIZER_SLOT" not in key]
    names = sorted(
        (name for name in keys if "/" in name and "seed_generator" not in name), key=lambda name: _in_order(keys[name])
    )
    if not stored or not all(re.match(r"\w*variables/\d+/", keys[name]) for name in names):
        return {}
    if baked := next((name for name in names if name.endswith("/variance")), None):
        message = f"Keras 3 exports {baked} as a constant, which no checkpoint can change"
        raise bad_file("other-checkpoint", message, "Load the weights in Keras 2, and export the model there.", baked)
    stored.sort(key=lambda entry: _in_order(entry.name))
    named = _by_name(names, stored)
    if len(named) == len(names):
        return named
    return _by_place(names, stored, by_position) if all(keys[name].startswith(_IN_ORDER) for name in names) else {}
