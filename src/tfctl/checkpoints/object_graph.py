"""The record of Python objects in a TF2 checkpoint, which says what variable each key belongs to.

A key such as `variables/0/.ATTRIBUTES/VARIABLE_VALUE` is only a path of attributes. The record is one string among the
tensors. It is read here from its data file, so that a listing does not load TensorFlow.
"""

from __future__ import annotations

import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping

from tfctl.files.tfrecord import masked_crc
from tfctl.files.wire import read_varint
from tfctl.findings import usage
from tfctl.notation import GIB, flag
from tfctl.runtime import protos

RECORD_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_ATTRIBUTES = "/.ATTRIBUTES/"
#: How the key of every variable ends.
VALUE_SUFFIX = _ATTRIBUTES + "VARIABLE_VALUE"


def short_key(key: str) -> str:
    return key.removesuffix(VALUE_SUFFIX)


def object_of(key: str) -> str:
    """The part of a key that names an object. One such as a table or an iterator has several tensors."""
    return key.partition(_ATTRIBUTES)[0]


def _stored_string(shard: str, entry: protos.BundleEntryProto) -> bytes | None:
    """A scalar string is stored as its length, four bytes that check the length, and its bytes."""
    try:
        if not os.path.isfile(shard) or not 0 < entry.size <= min(GIB, os.path.getsize(shard)):
            return None
        with open(shard, "rb") as file:
            file.seek(entry.offset)
            stored = file.read(entry.size)
        length, at = read_varint(stored, 0)
        checked = struct.pack("<I", length) + stored[at:]
    except (OSError, ValueError, IndexError, struct.error):
        return None
    return stored[at + 4 :] if masked_crc(checked) == entry.crc32c else None


def variable_names(shard: str, entry: protos.BundleEntryProto) -> dict[str, str]:
    """The name of each key's variable, from the record that `entry` points to; none if that is missing or damaged.

    Several variables can have one name, such as `Variable`, which is the default.
    """
    objects = protos.parse(protos.TrackableObjectGraph, _stored_string(shard, entry) or b"")
    attributes = (attribute for node in objects.nodes for attribute in node.attributes) if objects else ()
    return {attribute.checkpoint_key: attribute.full_name for attribute in attributes if attribute.full_name}


def check_restorable(objects: protos.TrackableObjectGraph, new_keys: Mapping[str, str | None]) -> None:
    """Refuse a copy that Python could not restore. `new_keys` has each key's new one, or None if it is dropped.

    Python splits a key at .ATTRIBUTES, and finds all of an object's tensors from the one name before that.
    """
    fates: dict[str, set[str | None]] = defaultdict(set)
    for old, new in new_keys.items():
        if _ATTRIBUTES not in old:
            continue
        ending = old.removeprefix(object_of(old))
        if new is not None and new.removeprefix(object_of(new)) != ending:
            message = f"--rename would turn {old} into {new}, which Python could not restore"
            raise usage(message, f"Rename only what comes before {_ATTRIBUTES}, and leave a name there.", "--rename")
        fates[object_of(old)].add(None if new is None else object_of(new))
    for name, own in fates.items():
        if len(own) > 1:
            message = f"the tensors of {name} belong together, and Python could not restore only some of them"
            raise usage(message, f"Treat them all alike, as with: {flag('--drop', name + '/*')}", name)
    for node in objects.nodes:
        name = node.registered_saver.object_name
        if node.registered_saver.name and any(old.startswith(name) and new != old for old, new in new_keys.items()):
            message = f"{name} is restored by Python code of its own, which finds its tensors by their present keys"
            raise usage(message, "Leave those tensors as they are.", name)


def edit_record(
    objects: protos.TrackableObjectGraph, is_dropped: Callable[[str], bool], rename: Callable[[str], str]
) -> None:
    """Make the record describe a copy. Python's restore fails on a key that it lists and the checkpoint lacks."""
    gone = set()
    for number, node in enumerate(objects.nodes):
        for attribute in list(node.attributes):
            if is_dropped(attribute.checkpoint_key):
                node.attributes.remove(attribute)
                if not node.attributes and not node.children:
                    gone.add(number)
                continue
            attribute.checkpoint_key = rename(attribute.checkpoint_key)
            if attribute.full_name:
                attribute.full_name = rename(attribute.full_name)
    # Objects refer to each other by position, so an emptied one stays, and only the ways to it go.
    for node in objects.nodes:
        for at in reversed([at for at, child in enumerate(node.children) if child.node_id in gone]):
            del node.children[at]
        for at in reversed([at for at, slot in enumerate(node.slot_variables) if slot.slot_variable_node_id in gone]):
            del node.slot_variables[at]


def reading_order(key: str) -> list[str]:
    """Sorts keys so that 2 comes before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"([0-9]+)", short_key(key))]
