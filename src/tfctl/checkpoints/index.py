"""What a checkpoint holds, from its index alone. TensorFlow's library is not loaded."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tfctl.checkpoints import slices, table
from tfctl.checkpoints.locating import locate
from tfctl.checkpoints.object_graph import RECORD_KEY, VALUE_SUFFIX, short_key, variable_names
from tfctl.checkpoints.slices import Box, slice_key
from tfctl.files import formats
from tfctl.files.inputs import note_read, open_input
from tfctl.findings import Finding, bad_file, error, usage
from tfctl.notation import MAX_INT64, did_you_mean, flag, listing, show_shape
from tfctl.runtime import dtypes, protos


@dataclass(frozen=True)
class Extent:
    start: int
    length: int


@dataclass(frozen=True)
class Slice:
    spec: str
    extent: tuple[Extent, ...]
    proto: str

    @property
    def box(self) -> Box:
        return tuple((extent.start, extent.length) for extent in self.extent)


@dataclass(frozen=True)
class Entry:
    name: str
    dtype: str
    shape: tuple[int, ...]
    slices: tuple[Slice, ...]
    #: The name of the variable behind a TF2 key. It need not be unique.
    variable: str | None = None

    @property
    def stored_elements(self) -> int:
        if self.slices:
            return sum(slices.volume(each.box) for each in self.slices)
        return math.prod(self.shape)

    def spec_of(self, part: Slice | None) -> str:
        """The shape-and-slice string under which a slice was saved. That of the whole is empty."""
        return slices.shape_and_slice(self.shape, part.spec) if part else ""

    def coverage_faults(self, region: Box | None = None) -> list[Finding]:
        if not self.slices:
            return []
        gaps, overlaps = slices.coverage(region or slices.whole(self.shape), (each.box for each in self.slices))
        title = f"'{self.name}' ({show_shape(self.shape)})"
        hint = "It was saved from an incomplete or conflicting set of parts."
        faults = []
        if gaps:
            faults.append(error("slice-gap", f"no slice of {title} covers {self._describe(gaps)}", hint, self.name))
        if overlaps:
            message = f"slices of {title} overlap within {self._describe(overlaps)}"
            faults.append(error("slice-overlap", message, hint, self.name))
        return faults

    def _describe(self, boxes: list[Box]) -> str:
        return listing(slices.describe(box, self.shape) for box in boxes)


def _short_shard(path: str, needed: int) -> Finding:
    with open_input(path) as file:
        head = file.read(formats.HEAD_BYTES)
    if formats.is_lfs_pointer(head):
        return error("lfs-pointer", f"{path} is a Git LFS pointer", "Run: git lfs pull", path)
    return error("truncated", f"{path} has {os.path.getsize(path):,} of its {needed:,} bytes", "Copy it again.", path)


@dataclass(frozen=True)
class Checkpoint:
    format: str
    prefix: str
    tensors: dict[str, Entry]
    index_files: list[str]
    #: Each data file of a V2 checkpoint, and the least size that it must have.
    shards: dict[str, int] = field(default_factory=dict)
    #: The size of the data under each key of a V2 checkpoint, a slice's too. A shape does not tell that of strings.
    stored_bytes: dict[bytes, int] = field(default_factory=dict)
    #: Warnings that this may not be the checkpoint that was meant.
    findings: list[Finding] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return [*self.index_files, *self.shards]

    @cached_property
    def by_variable(self) -> dict[str, list[Entry]]:
        """The tensors of a TF2 checkpoint under their variables' names."""
        found: dict[str, list[Entry]] = {}
        for entry in self.tensors.values():
            if entry.variable:
                found.setdefault(entry.variable, []).append(entry)
        return found

    def suggestion_for(self, typed: str) -> str:
        """The nearest of the names that a listing shows."""
        return did_you_mean(typed, dict.fromkeys([*self.by_variable, *map(short_key, self.tensors)]))

    def shard_faults(self) -> list[Finding]:
        faults = []
        if absent := [path for path in self.shards if not os.path.isfile(path)]:
            message = f"the data is missing: there is no {listing(absent, 3)}"
            faults.append(error("not-found", message, "Copy every .data file along with the index.", absent[0]))
        for path, needed in self.shards.items():
            if os.path.isfile(path) and os.path.getsize(path) < needed:
                faults.append(_short_shard(path, needed))
        return faults

    def coverage_faults(self) -> list[Finding]:
        return [fault for entry in self.tensors.values() for fault in entry.coverage_faults()]

    def part(self, name: str) -> tuple[Entry, Slice | None] | None:
        """What a graph's variable `emb/part_3` is saved as: the fourth slice of `emb`."""
        match = re.fullmatch(r"(.*)/part_([0-9]{1,9})(/.*|)", name)
        if not match or not (entry := self.tensors.get(match[1] + match[3])):
            return None
        number = int(match[2])
        if number < len(entry.slices):
            return entry, entry.slices[number]
        if number == 0:  # a variable of one part is saved whole
            return entry, None
        return None

    def entry(self, name: str) -> Entry:
        """By its key, or else by its variable's name."""
        for candidate in (name, name.removesuffix(":0"), name + VALUE_SUFFIX):
            if candidate in self.tensors:
                return self.tensors[candidate]
        entries = self.by_variable.get(name) or self.by_variable.get(name.removesuffix(":0"), [])
        if len(entries) == 1:
            return entries[0]
        if entries:
            hint = f"Name one by its key: {listing((short_key(entry.name) for entry in entries), 50)}."
            raise usage(f"{len(entries):,} variables in {self.prefix} are called '{name}'", hint, name, "unknown-name")
        raise usage(f"{self.prefix} has no tensor '{name}'", self._advice(name), name, "unknown-name")

    def _advice(self, name: str) -> list[str]:
        if not (part := self.part(name.removesuffix(":0"))):
            return [self.suggestion_for(short_key(name))]
        entry, piece = part
        flags = flag("--tensor", entry.name)
        if piece:
            flags += " " + flag("--slice", piece.spec)
        return ["A partitioned variable is saved under its full name.", f"This part is: {flags}"]


def _slice(message: protos.TensorSliceProto, shape: tuple[int, ...]) -> Slice:
    extent = tuple(Extent(start=start, length=length) for start, length in slices.box_of(message, shape))
    return Slice(spec=slices.spec_of(message), extent=extent, proto=message.SerializeToString().hex())


def _entry(
    name: str, dtype: int, shape_proto: protos.TensorShapeProto, messages: Iterable[protos.TensorSliceProto]
) -> Entry:
    shape = tuple(dim.size for dim in shape_proto.dim)
    if min(shape, default=0) < 0 or math.prod(dim or 1 for dim in shape) > MAX_INT64 // 32:
        raise ValueError("an impossible shape")
    parts = sorted((_slice(message, shape) for message in messages), key=lambda part: part.box)
    if len(parts) == 1 and parts[0].box == slices.whole(shape):
        parts = []
    return Entry(name=name, dtype=dtypes.name(dtype), shape=shape, slices=tuple(parts))


def _check_slice_data(key: bytes, whole: protos.BundleEntryProto, data: dict[bytes, protos.BundleEntryProto]) -> None:
    """TensorFlow aborts on a slice whose data has another dtype or shape than its tensor says."""
    shape = [dim.size for dim in whole.shape.dim]
    for part in whole.slices:
        if stored := data.get(slice_key(key, part)):
            lengths = [length for _, length in slices.box_of(part, shape)]
            if stored.dtype != whole.dtype or [dim.size for dim in stored.shape.dim] != lengths:
                raise ValueError("a slice does not fit its tensor")


def _read_v2(path: str) -> Checkpoint:
    prefix, pairs = path.removesuffix(".index"), table.entries(path)
    key, value = next(pairs, (None, b""))
    count = protos.BundleHeaderProto.FromString(value).num_shards
    if key != b"" or not 0 < count < 100_000:
        raise table.damaged(path, "it has no header")
    tensors, slice_data, sizes, ends = {}, {}, {}, [0] * count
    record = None
    for key, value in pairs:
        message = protos.BundleEntryProto.FromString(value)
        ends[message.shard_id] = max(ends[message.shard_id], message.offset + message.size)
        sizes[key] = message.size
        if key.startswith(b"\0"):  # these come first
            slice_data[key] = message
        else:
            _check_slice_data(key, message, slice_data)
            name = key.decode(errors="surrogateescape")
            tensors[name] = _entry(name, message.dtype, message.shape, message.slices)
            if name == RECORD_KEY:
                record = message
    shards = {f"{prefix}.data-{n:05}-of-{count:05}": end for n, end in enumerate(ends)}
    names = variable_names(list(shards)[record.shard_id], record) if record else {}
    tensors = {key: replace(entry, variable=names[key]) if key in names else entry for key, entry in tensors.items()}
    return Checkpoint(
        format="v2", prefix=prefix, tensors=tensors, index_files=[path], shards=shards, stored_bytes=sizes
    )


def _read_v1(paths: list[str]) -> Checkpoint:
    if absent := [path for path in paths if not os.path.isfile(path)]:
        raise bad_file(
            "not-found", f"a shard is missing: there is no {listing(absent, 3)}", "Copy every shard.", absent[0]
        )
    found: dict[str, tuple[Any, list[protos.TensorSliceProto]]] = {}
    for path in paths:
        key, value = next(table.entries(path), (None, b""))
        if key != b"" or value.startswith(b"\x08"):
            hint = "If it is the index of a V2 checkpoint, its name must end in .index."
            raise bad_file("wrong-format", f"{path} is a table, but not a V1 checkpoint", hint, path)
        for meta in protos.SavedTensorSlices.FromString(value).meta.tensor:
            found.setdefault(meta.name, (meta, []))[1].extend(meta.slice)
    tensors = {name: _entry(name, meta.type, meta.shape, parts) for name, (meta, parts) in sorted(found.items())}
    return Checkpoint(format="v1", prefix=paths[0], tensors=tensors, index_files=paths)


def _check_sizes(checkpoint: Checkpoint) -> None:
    """TensorFlow allocates what a shape declares before it looks at the data. An element takes a byte at least."""
    if checkpoint.format == "v2":
        room = sum(checkpoint.shards.values())  # `shard_faults` compares these with the files
    else:
        room = table.MOST_EXPANSION * sum(map(os.path.getsize, checkpoint.index_files))
    for entry in checkpoint.tensors.values():
        if entry.stored_elements > room:
            what = f"'{entry.name}' ({show_shape(entry.shape)}) declares more values than the checkpoint holds"
            raise table.damaged(checkpoint.index_files[0], what)


def open_checkpoint(path: str) -> Checkpoint:
    located = locate(path)
    first = located.files[0]
    protos.message_class("BundleEntryProto")
    from google.protobuf.message import DecodeError

    try:
        checkpoint = _read_v2(first) if first.endswith(".index") else _read_v1(located.files)
    except (DecodeError, ValueError, IndexError):
        raise table.damaged(first, "an entry does not describe a tensor") from None
    _check_sizes(checkpoint)
    for shard in checkpoint.shards:  # only TensorFlow opens these
        note_read(shard)
    return replace(checkpoint, findings=located.findings)
