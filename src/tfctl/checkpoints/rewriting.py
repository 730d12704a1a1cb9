"""Writing a checkpoint again, with some of its tensors left out, renamed or partitioned differently."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import PurePath

import numpy as np

from tfctl.checkpoints import locating, slices
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.object_graph import RECORD_KEY, check_restorable, edit_record, object_of
from tfctl.checkpoints.options import Partition
from tfctl.checkpoints.pieces import Piece, batches, stored_pieces
from tfctl.checkpoints.renaming import Renames, new_keys, renamed
from tfctl.checkpoints.slices import Box
from tfctl.checkpoints.values import Reader, add_restore, unreadable
from tfctl.files.npy import Array
from tfctl.files.staged_outputs import StagedOutput
from tfctl.files.suffixes import CHECKPOINT
from tfctl.findings import Exit, TfctlError, bad_file, usage
from tfctl.notation import MIB, flag, show_shape
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

MAX_PARTS = 10_000
#: Tensors are copied a data file at a time, so this bounds the memory used.
_SHARD_BYTES = 256 * MIB


class CheckpointOutput(StagedOutput):
    """The files of a V2 checkpoint with the prefix `path`."""

    def __init__(self, path: str) -> None:
        path = path.removesuffix(".index")
        if os.path.isdir(path) or not os.path.basename(path):
            hint = f"Name a prefix inside it, such as: {flag('-o', os.path.join(path, 'model'))}"
            raise usage(f"-o {path} is a folder", hint, "-o")
        CHECKPOINT.check_name(path)
        folder, self._name = os.path.split(path)
        super().__init__(path, folder or ".")
        #: Where to write it.
        self.prefix = os.path.join(self.folder, self._name)

    def old_files(self, names: list[str]) -> list[str]:
        """A V1 checkpoint of this prefix counts too: left in place, it would be hidden by the new one."""
        own = re.compile(re.escape(self._name) + r"\.(index|data-\d{5}-of-\d{5})")
        old = [name for name in reversed(names) if own.fullmatch(name)]  # the index first
        return old + [os.path.basename(path) for path in locating.v1_files(self.path)]

    def is_main_file(self, name: PurePath) -> bool:
        return name.suffix == ".index"


def _split(entry: Entry, parts: int, axis: int) -> list[Box]:
    title = f"'{entry.name}' ({show_shape(entry.shape)})"
    if not -len(entry.shape) <= axis < len(entry.shape):
        raise usage(f"{title} has no axis {axis}", "", "--repartition")
    most = min(entry.shape[axis], MAX_PARTS)
    if not 1 <= parts <= most or 0 in entry.shape:
        raise usage(f"axis {axis} of {title} splits into 1 to {most:,} parts, not {parts:,}", "", "--repartition")
    return slices.split(entry.shape, parts, axis % len(entry.shape))


def plan_partitions(given: Sequence[Partition], checkpoint: Checkpoint) -> dict[str, list[Box]]:
    plans = {}
    for name, parts, axis in given:
        entry = checkpoint.entry(name)
        if parts == 1 and axis is None:
            plans[entry.name] = [slices.whole(entry.shape)]
        else:
            plans[entry.name] = _split(entry, parts, axis or 0)
    return plans


@dataclass(frozen=True)
class Edits:
    """How the copy differs. Tensors go by the keys that they have now."""

    dropped: Collection[str]
    renames: Renames
    partitions: Mapping[str, list[Box]]
    #: The tensor whose value each of these keys takes.
    replacements: Mapping[str, Entry]


@dataclass(frozen=True)
class _Part:
    """A tensor of the copy, or one slice of it."""

    key: str
    source: Entry
    box: Box
    shape_and_slice: str
    size: int
    #: What it is a plain copy of. None for a part that has to be cut anew.
    stored: Piece | None = None


def _parts(checkpoint: Checkpoint, edits: Edits) -> Iterator[_Part]:
    for key, old in new_keys(checkpoint, edits.dropped, edits.renames).items():
        source = edits.replacements.get(old, checkpoint.tensors[old])
        if boxes := edits.partitions.get(old):
            for box in boxes:
                spec = slices.shape_and_slice(source.shape, box) if len(boxes) > 1 else ""
                yield _Part(key, source, box, spec, size=slices.volume(box) * dtypes.size(source.dtype))
            continue
        if overlaps := [fault for fault in source.coverage_faults() if fault.code == "slice-overlap"]:
            raise TfctlError(Exit.BAD_FILE, *overlaps)
        specs = [source.spec_of(each) for each in source.slices] or [""]
        for piece, spec in zip(stored_pieces(checkpoint, source), specs, strict=True):
            yield _Part(key, source, piece.box, spec, size=piece.size, stored=piece)


class _Cutter:
    """Cuts new parts out of one read, since TensorFlow reads a stored piece whole for any slice of it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        #: An unpartitioned tensor whose parts may go on in the next data file.
        self._held: dict[str, Array] = {}

    def cut(self, source: Entry, boxes: Sequence[Box]) -> list[Array]:
        region = slices.hull(boxes) if source.slices else slices.whole(source.shape)
        value = self._held.pop(source.name) if source.name in self._held else self._reader.read(source, region)
        if slices.far_corner(boxes[-1]) != slices.far_corner(region):  # more parts are to come
            self._held[source.name] = value
        return [np.asarray(value[slices.within(box, region)], value.dtype) for box in boxes]


def read_record(checkpoint: Checkpoint) -> protos.TrackableObjectGraph:
    entry = checkpoint.tensors[RECORD_KEY]
    objects: protos.TrackableObjectGraph | None = None
    if entry.dtype == "string" and entry.shape == ():
        with Reader(checkpoint) as reader:
            objects = protos.parse(protos.TrackableObjectGraph, reader.read(entry).item())
    if objects is None:
        message = f"{RECORD_KEY} in {checkpoint.prefix} is not a record of objects"
        raise bad_file("corrupt", message, f"Leave it out: --drop {RECORD_KEY}", RECORD_KEY)
    return objects


def _new_record(checkpoint: Checkpoint, edits: Edits) -> bytes:
    objects, rename = read_record(checkpoint), partial(renamed, renames=edits.renames)
    check_restorable(objects, {key: None if key in edits.dropped else rename(key) for key in checkpoint.tensors})
    gone = set(map(object_of, edits.dropped))
    edit_record(objects, lambda key: object_of(key) in gone, rename)
    record: bytes = objects.SerializeToString()
    return record


def _run(
    builder: Builder, last: str, feeds: Mapping[str, object], checkpoint: Checkpoint, output: CheckpointOutput
) -> None:
    try:
        with Session(Graph(builder.graph_def)) as session:
            session.run([], feeds, [last])
    except TensorFlowError as problem:
        if problem.node.startswith("tfctl/restore") or problem.code == Code.DATA_LOSS:  # a slice's key cuts the text
            raise unreadable(checkpoint, problem) from None
        raise bad_file("unwritable", f"cannot write {output.path}: {problem.summary}", "", output.path) from None


def _new_values(parts: list[_Part], checkpoint: Checkpoint, edits: Edits, cutter: _Cutter) -> dict[int, object]:
    """What changes, by the position of its part."""
    values: dict[int, object] = {}
    for _, same_tensor in groupby(range(len(parts)), lambda at: parts[at].key):
        positions = list(same_tensor)
        first = parts[positions[0]]
        if first.source.name == RECORD_KEY and (edits.dropped or edits.renames):
            values[positions[0]] = _new_record(checkpoint, edits)
        elif first.stored is None:
            values.update(zip(positions, cutter.cut(first.source, [parts[at].box for at in positions]), strict=True))
    return values


def _add_save(builder: Builder, source: str, target: bytes, parts: list[_Part], fed: Mapping[int, str]) -> str:
    """The parts that are not fed never leave TensorFlow."""
    copied = {at: part.stored for at, part in enumerate(parts) if part.stored and at not in fed}
    tensors = dict(fed)
    if copied:
        tensors.update(zip(copied, add_restore(builder, source, list(copied.values())), strict=True))
    inputs = [
        builder.constant(target, "string", name="target"),
        builder.constant([encode(part.key) for part in parts], "string", name="names"),
        builder.constant([part.shape_and_slice.encode() for part in parts], "string", name="slices"),
        *(tensors[at] for at in range(len(parts))),
    ]
    return builder.add("SaveV2", "save", inputs, dtypes=Types([part.source.dtype for part in parts]))


def rewrite(checkpoint: Checkpoint, edits: Edits, output: CheckpointOutput) -> None:
    groups = list(batches(_parts(checkpoint, edits), lambda part: part.size, _SHARD_BYTES)) or [[]]
    prefixes = [encode(os.path.join(output.workspace, f"part{number}")) for number in range(len(groups))]
    with Reader(checkpoint) as reader:
        cutter = _Cutter(reader)
        for prefix, parts in zip(prefixes, groups, strict=True):
            builder, values = Builder(), _new_values(parts, checkpoint, edits, cutter)
            fed = {at: builder.placeholder("part", parts[at].source.dtype, None) for at in values}
            save = _add_save(builder, reader.prefix, prefix, parts, fed)
            _run(builder, save, {fed[at]: value for at, value in values.items()}, checkpoint, output)
            values.clear()  # or they would be held while the next are read
    builder = Builder()
    inputs = [
        builder.constant(prefixes, "string", name="parts"),
        builder.constant(encode(output.prefix), "string", name="target"),
    ]
    _run(builder, builder.add("MergeV2Checkpoints", "merge", inputs, delete_old_dirs=False), {}, checkpoint, output)
