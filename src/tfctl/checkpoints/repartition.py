"""Writing a checkpoint again with some of its tensors partitioned differently."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from tfctl.checkpoints import slices
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.slices import Box
from tfctl.checkpoints.values import Reader, add_restore, unreadable
from tfctl.files.outputs import StagedOutput, same_file, writing
from tfctl.findings import bad_file, usage
from tfctl.notation import GIB, show_shape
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
            raise usage(
                f"-o {path} is a folder", f"Name a prefix inside it, such as {os.path.join(path, 'model')}.", "-o"
            )
        with writing(path):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            folder, name = os.path.split(os.path.realpath(path))
            own = re.compile(re.escape(name) + r"\.(index|data-\d{5}-of-\d{5})")
            self._old = [os.path.join(folder, each) for each in os.listdir(folder) if own.fullmatch(each)]
        if self._old and not overwrite:
            raise usage(f"the checkpoint {path} already exists", "Add --overwrite to replace it.", path)
        super().__init__(path)
        self.prefix = os.path.join(self.folder, "new")

    def replaces(self, path: str) -> bool:
        return any(same_file(path, old) for old in (*self._old, self.real_path))

    def commit(self) -> None:
        with writing(self.path):
            suffixes = sorted(name.removeprefix("new") for name in os.listdir(self.folder))  # the index comes last
            for suffix in suffixes:
                os.replace(self.prefix + suffix, self.real_path + suffix)
            for old in self._old:
                if old.removeprefix(self.real_path) not in suffixes:
                    os.unlink(old)


def parse_partitions(texts: Sequence[str], checkpoint: Checkpoint) -> dict[str, list[Box]]:
    plans = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,9})(?:@(-?[0-9]{1,9}))?", text, re.DOTALL)):
            raise usage(
                f"--repartition wants NAME=PARTS[@AXIS], not '{text}'",
                "For example: emb=4, or emb=2@1",
                "--repartition",
            )
        entry, parts, axis = checkpoint.entry(match[1]), int(match[2]), int(match[3] or 0)
        if parts == 1 and not match[3]:
            plans[entry.name] = [slices.whole(entry.shape)]
        elif not -len(entry.shape) <= axis < len(entry.shape):
            raise usage(f"'{entry.name}' ({show_shape(entry.shape)}) has no axis {axis}", "", "--repartition")
        elif not 1 <= parts <= min(entry.shape[axis], MAX_PARTS) or 0 in entry.shape:
            most = min(entry.shape[axis], MAX_PARTS)
            raise usage(
                f"axis {axis} of '{entry.name}' ({show_shape(entry.shape)}) splits into 1 to {most:,} parts, not "
                f"{parts:,}",
                "",
                "--repartition",
            )
        else:
            plans[entry.name] = slices.split(entry.shape, parts, axis % len(entry.shape))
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


def repartition(checkpoint: Checkpoint, plans: Mapping[str, list[Box]], output: CheckpointOutput) -> None:
    prefixes: list[bytes] = []
    with Reader(checkpoint) as reader:
        for group in _groups(checkpoint):
            builder, feeds = Builder(), dict[str, object]()
            source = builder.constant("source", encode(reader.prefix), "string")
            pieces: list[tuple[Entry, str, str]] = []
            for entry in group:
                for piece in () if entry.name in plans else entry.stored_pieces():
                    pieces.append((entry, piece, add_restore(builder, source, entry, piece)))
                for box in plans.get(entry.name, ()):
                    part = builder.placeholder("part", entry.dtype, None)
                    feeds[part] = reader.read(entry, box)
                    pieces.append(
                        (entry, "" if len(plans[entry.name]) == 1 else slices.shape_and_slice(entry.shape, box), part)
                    )
            prefixes.append(encode(os.path.join(output.folder, f"part{len(prefixes)}")))
            inputs = [
                builder.constant("target", prefixes[-1], "string"),
                builder.constant("names", [encode(entry.name) for entry, _, _ in pieces], "string"),
                builder.constant("slices", [piece.encode() for _, piece, _ in pieces], "string"),
                *(tensor for _, _, tensor in pieces),
            ]
            _run(
                builder,
                builder.add("SaveV2", "save", inputs, dtypes=Types([entry.dtype for entry, _, _ in pieces])),
                feeds,
                checkpoint,
                output,
            )
    builder = Builder()
    inputs = [
        builder.constant("parts", prefixes, "string"),
        builder.constant("target", encode(output.prefix), "string"),
    ]
    _run(builder, builder.add("MergeV2Checkpoints", "merge", inputs, delete_old_dirs=False), {}, checkpoint, output)
