"""Reading values with TensorFlow's RestoreV2, which crosses the boundaries between parts, in V1 files too."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from tfctl.checkpoints import slices, table
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.slices import Box
from tfctl.files.npy import Array
from tfctl.files.scratch import scratch_folder
from tfctl.findings import Exit, Finding, TfctlError, bad_file
from tfctl.notation import MAX_RANK
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session


@contextmanager
def restorable(checkpoint: Checkpoint) -> Iterator[str]:
    """A prefix for RestoreV2. It reads its prefix as a glob, so a path such as run[1]/ is reached through links."""
    if faults := checkpoint.shard_faults():
        raise TfctlError(Exit.BAD_FILE, *faults)
    prefix = os.path.abspath(checkpoint.prefix)
    if len(checkpoint.index_files) == 1 and not re.search(r"[*?\[\]\\]", prefix.replace(os.sep, "/")):
        yield prefix
        return
    with scratch_folder() as folder:
        link = os.path.join(folder, "checkpoint")
        for number, path in enumerate(checkpoint.files):
            suffix = path.removeprefix(checkpoint.prefix) if checkpoint.format == "v2" else f"-{number:05}"
            os.symlink(os.path.abspath(path), link + suffix)
        yield link if checkpoint.format == "v2" else link + "-?????"


def add_restore(builder: Builder, prefix: str, entry: Entry, piece: str, device: str | None = None) -> str:
    """A node that reads one tensor, or the slice `piece` of it, from the prefix in the tensor `prefix`."""
    name = builder.constant("tfctl/restore/name", [encode(entry.name)], "string", device)
    spec = builder.constant("tfctl/restore/slice", [piece.encode()], "string", device)
    return builder.add("RestoreV2", "tfctl/restore", [prefix, name, spec], device, dtypes=Types([entry.dtype]))


def unreadable(checkpoint: Checkpoint, problem: TensorFlowError, name: str = "") -> TfctlError:
    if problem.code == Code.RESOURCE_EXHAUSTED:
        return problem
    what = f"'{name}' from {checkpoint.prefix}" if name else checkpoint.prefix
    return bad_file(
        "corrupt",
        f"cannot read {what}: {problem.summary}",
        "Copy the checkpoint again, or use an earlier one.",
        name or checkpoint.prefix,
    )


def _check_readable(entry: Entry) -> None:
    if entry.dtype == "invalid":
        raise bad_file("corrupt", f"'{entry.name}' has a dtype that this TensorFlow does not know", "", entry.name)
    if len(entry.shape) > MAX_RANK:
        message = f"'{entry.name}' has {len(entry.shape)} dimensions, and the limit is {MAX_RANK}"
        raise bad_file("too-large", message, "", entry.name)


class Reader(ExitStack):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        builder = Builder()
        inputs = [builder.placeholder(name, "string", None) for name in ("prefix", "name", "slice")]
        for dtype in {entry.dtype for entry in checkpoint.tensors.values()} - {"invalid"}:
            builder.add("RestoreV2", dtype, inputs, dtypes=Types([dtype]))
        self.prefix = self.enter_context(restorable(checkpoint))
        self._session = self.enter_context(Session(Graph(builder.graph_def)))

    def piece(self, entry: Entry, piece: str) -> Array:
        _check_readable(entry)
        feeds = {"prefix": encode(self.prefix), "name": [encode(entry.name)], "slice": [piece.encode()]}
        try:
            return self._session.run([entry.dtype], feeds)[0]
        except TensorFlowError as problem:
            raise unreadable(self._checkpoint, problem, entry.name) from None

    def read(self, entry: Entry, box: Box | None = None) -> Array:
        _check_readable(entry)
        box = slices.whole(entry.shape) if box is None else box
        if faults := entry.coverage_faults(box):
            raise TfctlError(Exit.BAD_FILE, *faults)
        if box == slices.whole(entry.shape) and not entry.slices:
            return self.piece(entry, "")
        if slices.volume(box) and entry.dtype in ("float32", "float64", "int32", "int64"):
            return self.piece(entry, slices.shape_and_slice(entry.shape, box))
        # TensorFlow can cut only some dtypes (not float16 or strings), but reads any piece as it was stored.
        result = np.empty([length for _, length in box], dtypes.to_numpy(entry.dtype))
        stored = [each.box for each in entry.slices] or [slices.whole(entry.shape)]
        for part, piece in zip(stored, entry.stored_pieces(), strict=True):
            if slices.volume(common := slices.intersection(part, box)):
                result[_within(common, box)] = self.piece(entry, piece)[_within(common, part)]
        return result


def _within(inner: Box, outer: Box) -> tuple[slice, ...]:
    return tuple(
        slice(start - origin, start - origin + length)
        for (start, length), (origin, _) in zip(inner, outer, strict=True)
    )


def verify(checkpoint: Checkpoint) -> list[Finding]:
    """Read everything, and return every fault."""
    faults = checkpoint.coverage_faults()
    if missing := checkpoint.shard_faults():
        return faults + missing
    overlapping = {fault.where for fault in faults if fault.code == "slice-overlap"}
    if checkpoint.format == "v1":
        for path in checkpoint.index_files:
            for _ in table.entries(path):  # TensorFlow does not check the checksums of a V1 file
                pass
        if overlapping:
            return faults
    with Reader(checkpoint) as reader:
        for entry in checkpoint.tensors.values():
            if entry.name in overlapping:
                continue
            try:
                for piece in entry.stored_pieces():
                    reader.piece(entry, piece)
            except TfctlError as problem:
                faults += problem.findings
    return faults
