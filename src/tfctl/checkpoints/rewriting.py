"""Writing a checkpoint again, with some of its tensors left out, renamed or partitioned differently."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from tfctl.checkpoints import locating, slices
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.object_graph import RECORD_KEY, edit_record
from tfctl.checkpoints.renaming import Renames, new_keys, renamed
from tfctl.checkpoints.slices import Box
from tfctl.checkpoints.values import Reader, add_restore, unreadable
from tfctl.files.staged_outputs import StagedOutput
from tfctl.findings import bad_file, usage
from tfctl.notation import MIB, flag, show_shape
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.capi import TensorFlowError, encode
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

MAX_PARTS = 10_000
#: Tensors are copied a data file at a time, so this bounds the memory used.
_SHARD_BYTES = 256 * MIB


class CheckpointOutput(StagedOutput):
    """The files of a V2 checkpoint with the prefix `path`."""

    def __init__(self, path: str, overwrite: bool) -> None:
        path = path.removesuffix(".index")
        if os.path.isdir(path) or not os.path.basename(path):
            hint = f"Name a prefix inside it, such as: {flag('-o', os.path.join(path, 'model'))}"
            raise usage(f"-o {path} is a folder", hint, "-o")
        folder, self._name = os.path.split(path)
        self._overwrite = overwrite
        super().__init__(path, folder or ".")
        #: Where to write it.
        self.prefix = os.path.join(self.folder, self._name)

    def old_files(self, names: list[str]) -> list[str]:
        """A V1 checkpoint of this prefix counts too: left in place, it would be hidden by the new one."""
        own = re.compile(re.escape(self._name) + r"\.(index|data-\d{5}-of-\d{5})")
        old = [name for name in reversed(names) if own.fullmatch(name)]  # the index first
        old += [os.path.basename(path) for path in locating.v1_files(self.path)]
        if old and not self._overwrite:
            raise usage(f"the checkpoint {self.path} already exists", "Add --overwrite to replace it.", self.path)
        return old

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


def parse_partitions(texts: Sequence[str], checkpoint: Checkpoint) -> dict[str, list[Box]]:
    plans = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,9})(?:@(-?[0-9]{1,9}))?", text, re.DOTALL)):
            hint = "For example: emb=4, or emb=2@1"
            raise usage(f"--repartition wants NAME=PARTS[@AXIS], not '{text}'", hint, "--repartition")
        entry, parts, axis = checkpoint.entry(match[1]), int(match[2]), match[3]
        if parts == 1 and axis is None:
            plans[entry.name] = [slices.whole(entry.shape)]
        else:
            plans[entry.name] = _split(entry, parts, int(axis or 0))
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
class _Piece:
    """A tensor of the copy, or one slice of it."""

    key: str
    source: Entry
    shape_and_slice: str
    size: int
    #: For a part that has to be cut anew. Any other is read as it was stored.
    cut: Box | None = None


def _pieces(checkpoint: Checkpoint, edits: Edits) -> Iterator[_Piece]:
    for key, old in new_keys(checkpoint, edits.dropped, edits.renames).items():
        source = edits.replacements.get(old, checkpoint.tensors[old])
        element_bytes = dtypes.size(source.dtype)
        if boxes := edits.partitions.get(old):
            for box in boxes:
                spec = slices.shape_and_slice(source.shape, box) if len(boxes) > 1 else ""
                yield _Piece(key, source, spec, size=slices.volume(box) * element_bytes, cut=box)
        elif source.slices:
            for part, spec in zip(source.slices, source.stored_pieces(), strict=True):
                yield _Piece(key, source, spec, size=slices.volume(part.box) * element_bytes)
        else:
            size = checkpoint.stored_bytes.get(source.name, math.prod(source.shape) * element_bytes)
            yield _Piece(key, source, "", size=size)


def _groups(pieces: Sequence[_Piece]) -> Iterator[list[_Piece]]:
    group, size = list[_Piece](), 0
    for piece in pieces:
        if group and size + piece.size > _SHARD_BYTES:
            yield group
            group, size = [], 0
        group.append(piece)
        size += piece.size
    yield group


def _new_record(checkpoint: Checkpoint, edits: Edits, reader: Reader) -> bytes:
    def is_dropped(key: str) -> bool:
        if key in checkpoint.tensors:
            return key in edits.dropped
        return any(each.startswith(key) for each in edits.dropped)  # a table is saved as KEY-keys and KEY-values

    entry = checkpoint.tensors[RECORD_KEY]
    objects = None
    if entry.dtype == "string" and entry.shape == ():
        objects = protos.parse(protos.TrackableObjectGraph, reader.read(entry).item())
    if objects is None:
        message = f"{RECORD_KEY} in {checkpoint.prefix} is not a record of objects"
        raise bad_file("corrupt", message, f"Leave it out: --drop {RECORD_KEY}", RECORD_KEY)
    edit_record(objects, is_dropped, partial(renamed, renames=edits.renames))
    record: bytes = objects.SerializeToString()
    return record


def _run(
    builder: Builder, last: str, feeds: Mapping[str, object], checkpoint: Checkpoint, output: CheckpointOutput
) -> None:
    try:
        with Session(Graph(builder.graph_def)) as session:
            session.run([], feeds, [last])
    except TensorFlowError as problem:
        if problem.node.startswith("tfctl/restore"):
            raise unreadable(checkpoint, problem) from None
        raise bad_file("unwritable", f"cannot write {output.path}: {problem.summary}", "", output.path) from None


def _add_values(
    builder: Builder, pieces: list[_Piece], checkpoint: Checkpoint, edits: Edits, reader: Reader
) -> tuple[list[str], dict[str, object]]:
    """A tensor for each piece, and the feeds. What changes is made here and fed; the rest never leaves TensorFlow."""
    prefix = builder.constant("source", encode(reader.prefix), "string")
    tensors: list[str] = []
    feeds: dict[str, object] = {}
    for piece in pieces:
        if piece.source.name == RECORD_KEY and (edits.dropped or edits.renames):
            tensor = builder.placeholder("record", "string", None)
            feeds[tensor] = _new_record(checkpoint, edits, reader)
        elif piece.cut is not None:
            tensor = builder.placeholder("part", piece.source.dtype, None)
            feeds[tensor] = reader.read(piece.source, piece.cut)
        else:
            tensor = add_restore(builder, prefix, piece.source, piece.shape_and_slice)
        tensors.append(tensor)
    return tensors, feeds


def _add_save(builder: Builder, prefix: bytes, pieces: list[_Piece], tensors: list[str]) -> str:
    inputs = [
        builder.constant("target", prefix, "string"),
        builder.constant("names", [encode(piece.key) for piece in pieces], "string"),
        builder.constant("slices", [piece.shape_and_slice.encode() for piece in pieces], "string"),
        *tensors,
    ]
    return builder.add("SaveV2", "save", inputs, dtypes=Types([piece.source.dtype for piece in pieces]))


def rewrite(checkpoint: Checkpoint, edits: Edits, output: CheckpointOutput) -> None:
    pieces = list(_pieces(checkpoint, edits))
    prefixes: list[bytes] = []
    with Reader(checkpoint) as reader:
        for number, group in enumerate(_groups(pieces)):
            prefixes.append(encode(os.path.join(output.workspace, f"part{number}")))
            builder = Builder()
            tensors, feeds = _add_values(builder, group, checkpoint, edits, reader)
            _run(builder, _add_save(builder, prefixes[-1], group, tensors), feeds, checkpoint, output)
            feeds.clear()  # or they would be held while the next are read
    builder = Builder()
    inputs = [
        builder.constant("parts", prefixes, "string"),
        builder.constant("target", encode(output.prefix), "string"),
    ]
    _run(builder, builder.add("MergeV2Checkpoints", "merge", inputs, delete_old_dirs=False), {}, checkpoint, output)
