"""Writing a checkpoint again with some of its tensors partitioned differently."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from tfctl.checkpoints import locating, slices
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.slices import Box
from tfctl.checkpoints.values import Reader, add_restore, unreadable
from tfctl.files.staged_outputs import StagedOutput
from tfctl.findings import bad_file, usage
from tfctl.notation import GIB, flag, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.capi import TensorFlowError, encode
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

MAX_PARTS = 10_000
#: Tensors are copied a data file at a time, so this bounds the memory used.
_SHARD_BYTES = GIB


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


def _groups(checkpoint: Checkpoint) -> Iterator[list[Entry]]:
    group, size = list[Entry](), 0
    for entry in checkpoint.tensors.values():
        own = math.prod(entry.shape) * dtypes.size(entry.dtype)
        if group and size + own > _SHARD_BYTES:
            yield group
            group, size = [], 0
        group.append(entry)
        size += own
    yield group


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


@dataclass(frozen=True)
class _Piece:
    """What SaveV2 needs of a tensor, or of one slice of it."""

    entry: Entry
    shape_and_slice: str
    tensor: str


def _add_pieces(
    builder: Builder, group: list[Entry], plans: Mapping[str, list[Box]], reader: Reader
) -> tuple[list[_Piece], dict[str, object]]:
    """The pieces, and their feeds. New parts are cut here and fed; the rest never leave TensorFlow."""
    source = builder.constant("source", encode(reader.prefix), "string")
    pieces: list[_Piece] = []
    feeds: dict[str, object] = {}
    for entry in group:
        if entry.name not in plans:
            for spec in entry.stored_pieces():
                pieces.append(_Piece(entry, spec, add_restore(builder, source, entry, spec)))
            continue
        boxes = plans[entry.name]
        for box in boxes:
            part = builder.placeholder("part", entry.dtype, None)
            feeds[part] = reader.read(entry, box)
            spec = slices.shape_and_slice(entry.shape, box) if len(boxes) > 1 else ""
            pieces.append(_Piece(entry, spec, part))
    return pieces, feeds


def _add_save(builder: Builder, prefix: bytes, pieces: list[_Piece]) -> str:
    inputs = [
        builder.constant("target", prefix, "string"),
        builder.constant("names", [encode(piece.entry.name) for piece in pieces], "string"),
        builder.constant("slices", [piece.shape_and_slice.encode() for piece in pieces], "string"),
        *(piece.tensor for piece in pieces),
    ]
    return builder.add("SaveV2", "save", inputs, dtypes=Types([piece.entry.dtype for piece in pieces]))


def repartition(checkpoint: Checkpoint, plans: Mapping[str, list[Box]], output: CheckpointOutput) -> None:
    prefixes: list[bytes] = []
    with Reader(checkpoint) as reader:
        for number, group in enumerate(_groups(checkpoint)):
            prefixes.append(encode(os.path.join(output.workspace, f"part{number}")))
            builder = Builder()
            pieces, feeds = _add_pieces(builder, group, plans, reader)
            _run(builder, _add_save(builder, prefixes[-1], pieces), feeds, checkpoint, output)
    builder = Builder()
    inputs = [
        builder.constant("parts", prefixes, "string"),
        builder.constant("target", encode(output.prefix), "string"),
    ]
    _run(builder, builder.add("MergeV2Checkpoints", "merge", inputs, delete_old_dirs=False), {}, checkpoint, output)
