"""Allocations and releases: taken from TensorFlow's log, and stored as JSON lines."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfctl.files import formats
from tfctl.files.inputs import decode_text, label, read_all
from tfctl.files.outputs import FileOutput
from tfctl.findings import bad_file
from tfctl.notation import GIB

MAX_REQUEST_BYTES = 2**50
#: The allocator's own lines miss nothing, not even a kernel's scratch space. LogMemory's lines add the node names.
LOG_MODULES = ("bfc_allocator=3", "log_memory=2")
_ALLOCATE = re.compile(r"\] AllocateRaw (\S+) +(\d+) (0x[0-9a-f]+|0|\(nil\))$")
_RELEASE = re.compile(r"\] DeallocateRaw (\S+) (\d+)$")
_FIELD = re.compile(r'\b(kernel_name|operation|allocator_name|allocation_id|ptr): "?([^"]*?)(?:"| [a-z}])')
_FAILED_OP = re.compile(r"ran out of memory.*requested by op (\S+)")
_NOT_NODES = {"TF_AllocateTensor": "(feeds)", "Unknown (from Proto)": "(constants)"}


@dataclass
class Event:
    event: str
    id: int
    bytes: int
    node: str = ""
    ok: bool = True


def _fields(line: str) -> dict[str, str]:
    # Fields overlap by the one character that ends an unquoted value, so search from each match's value.
    fields, at = {}, 0
    while match := _FIELD.search(line, at):
        fields[match[1]], at = match[2], match.end(2)
    return fields


def from_native_log(lines: Iterable[str]) -> list[Event]:
    """The events of the allocator that matters: a GPU's if one was used, else the CPU's."""
    events: dict[str, list[Event]] = defaultdict(list)
    at_address: dict[int, Event] = {}
    by_native_id: dict[tuple[str, str], Event] = {}
    #: A release line has only a size. It belongs to the block that LogMemory just named, else to an unnamed one.
    releasable: dict[tuple[str, int], list[Event]] = defaultdict(list)
    node, failed_node, requests = "", "", 0
    for line in map(str.rstrip, lines):
        if match := _ALLOCATE.search(line):
            ok, requests = match[3].startswith("0x") and int(match[3], 16) > 0, requests + 1
            event = Event("allocate", requests, int(match[2]), f"(scratch after {node})" if ok else failed_node, ok)
            if event.bytes:
                events[match[1]].append(event)
            if ok:
                at_address[int(match[3], 16)] = event
                releasable[match[1], event.bytes].append(event)
        elif match := _RELEASE.search(line):
            if candidates := releasable[match[1], int(match[2])]:
                event = candidates.pop()
                events[match[1]].append(Event("release", event.id, event.bytes, event.node))
        elif "Allocation {" in line:
            fields = _fields(line)
            allocator, name = fields.get("allocator_name", ""), fields.get("kernel_name") or fields.get("operation", "")
            if "allocation_id" in fields and (named := at_address.pop(int(fields.get("ptr", 0)), None)):
                named.node = node = _NOT_NODES.get(name) or ("(other)" if name.startswith("Unknown") else name)
                by_native_id[allocator, fields["allocation_id"]] = named
                releasable[allocator, named.bytes] = [e for e in releasable[allocator, named.bytes] if e is not named]
        elif "Deallocation {" in line:
            fields = _fields(line)
            if named := by_native_id.pop((fields.get("allocator_name", ""), fields.get("allocation_id", "")), None):
                releasable[fields["allocator_name"], named.bytes].append(named)
        elif match := _FAILED_OP.search(line):
            failed_node = match[1]
    return events[min(events, key=lambda name: not name.startswith("GPU"))] if events else []


def write_log(events: Iterable[Event], output: FileOutput) -> None:
    with output.open() as file:
        for event in events:
            file.write(json.dumps(vars(event)).encode() + b"\n")


def _checked(line: str, live: dict[int, int]) -> Event:
    record = json.loads(line)
    if (
        not isinstance(record, dict)
        or record.get("event") not in ("allocate", "release")
        or type(record.get("id")) is not int
    ):
        raise ValueError('it needs an "event" of "allocate" or "release", and a whole number as "id"')
    if record["event"] == "release":
        if record["id"] not in live:
            raise ValueError(f"it releases id {record['id']}, which is not allocated")
        return Event("release", record["id"], live.pop(record["id"]))
    if type(record.get("bytes")) is not int or not 0 < record["bytes"] <= MAX_REQUEST_BYTES:
        raise ValueError('"bytes" must be a whole number from 1 to 2^50')
    if record["id"] in live:
        raise ValueError(f"id {record['id']} is already allocated")
    live[record["id"]] = record["bytes"]
    return Event("allocate", record["id"], record["bytes"], str(record.get("node") or ""))


def read_log(path: str) -> Iterator[Event]:
    data = read_all(path, GIB, "an allocation log")
    formats.refuse_lfs_pointer(data, path)
    hint, live = "tfctl run --log-allocations FILE writes such a log.", dict[int, int]()
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", decode_text(data)), 1) if line.strip()]
    if not lines:
        raise bad_file("empty-file", f"{label(path)} has no allocations", hint, path)
    for number, line in lines:
        try:
            yield _checked(line, live)
        except (ValueError, RecursionError) as problem:
            reason = f"it is not JSON ({problem.msg})" if isinstance(problem, json.JSONDecodeError) else problem
            raise bad_file("parse-error", f"{label(path)}, line {number}: {reason}", hint, f"{path}:{number}") from None
