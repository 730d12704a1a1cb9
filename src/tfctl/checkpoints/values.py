"""Reading values with TensorFlow's RestoreV2, which crosses the boundaries between parts, in V1 files too."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from tfctl.checkpoints import slices, table
from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.pieces import Piece, batches, piece_of, stored_pieces
from tfctl.checkpoints.slices import Box
from tfctl.files.npy import Array
from tfctl.files.scratch import scratch_folder
from tfctl.findings import Exit, Finding, TfctlError, bad_file
from tfctl.notation import MAX_RANK, MIB
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

#: How much one op reads, unless a single piece is larger.
_BATCH_BYTES = 16 * MIB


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


def add_restore(builder: Builder, prefix: str, pieces: Sequence[Piece]) -> list[str]:
    """A tensor for each piece. One op reads them all, since every op opens the checkpoint anew."""
    inputs = [
        builder.constant(encode(prefix), "string", name="tfctl/restore/prefix"),
        builder.constant([piece.name for piece in pieces], "string", name="tfctl/restore/names"),
        builder.constant([piece.shape_and_slice.encode() for piece in pieces], "string", name="tfctl/restore/slices"),
    ]
    node = builder.add("RestoreV2", "tfctl/restore", inputs, dtypes=Types([piece.entry.dtype for piece in pieces]))
    return [f"{node}:{number}" for number in range(len(pieces))]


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

    def piece(self, piece: Piece) -> Array:
        _check_readable(piece.entry)
        feeds = {"prefix": encode(self.prefix), "name": [piece.name], "slice": [piece.shape_and_slice.encode()]}
        try:
            return self._session.run([piece.entry.dtype], feeds)[0]
        except TensorFlowError as problem:
            raise unreadable(self._checkpoint, problem, piece.entry.name) from None

    def together(self, pieces: Sequence[Piece]) -> list[Array]:
        """Far quicker than one by one. An error names the first piece's tensor, whichever is at fault."""
        if len(pieces) == 1:
            return [self.piece(pieces[0])]
        for piece in pieces:
            _check_readable(piece.entry)
        builder = Builder()
        tensors = add_restore(builder, self.prefix, pieces)
        try:
            with Session(Graph(builder.graph_def)) as session:
                return session.run(tensors)
        except TensorFlowError as problem:
            raise unreadable(self._checkpoint, problem, pieces[0].entry.name) from None

    def read(self, entry: Entry, box: Box | None = None) -> Array:
        _check_readable(entry)
        box = slices.whole(entry.shape) if box is None else box
        if faults := entry.coverage_faults(box):
            raise TfctlError(Exit.BAD_FILE, *faults)
        if box == slices.whole(entry.shape) and not entry.slices:
            return self.piece(stored_pieces(self._checkpoint, entry)[0])
        if slices.volume(box) and entry.dtype in ("float32", "float64", "int32", "int64"):
            spec = slices.shape_and_slice(entry.shape, box)
            return self.piece(piece_of(self._checkpoint, entry, box, encode(entry.name), spec))
        # TensorFlow can cut only some dtypes (not float16 or strings), but reads any piece as it was stored.
        result = np.empty([length for _, length in box], dtypes.to_numpy(entry.dtype))
        stored = stored_pieces(self._checkpoint, entry)
        wanted = [piece for piece in stored if slices.volume(slices.intersection(piece.box, box))]
        for batch in batches(wanted, lambda piece: piece.size, _BATCH_BYTES):
            for piece, value in zip(batch, self.together(batch), strict=True):
                common = slices.intersection(piece.box, box)
                result[slices.within(common, box)] = value[slices.within(common, piece.box)]
        return result


def _can_read(reader: Reader, pieces: Sequence[Piece]) -> bool:
    try:
        reader.together(pieces)
    except TfctlError:
        return False
    return True


def _damage(reader: Reader, pieces: Sequence[Piece]) -> Iterator[Finding]:
    """The first fault of each tensor."""
    damaged = set[str]()
    for batch in batches(pieces, lambda piece: piece.size, _BATCH_BYTES):
        if _can_read(reader, batch):
            continue
        for piece in batch:
            try:
                if piece.entry.name not in damaged:
                    reader.piece(piece)
            except TfctlError as problem:
                damaged.add(piece.entry.name)
                yield from problem.findings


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
    entries = [entry for entry in checkpoint.tensors.values() if entry.name not in overlapping]
    pieces = [piece for entry in entries for piece in stored_pieces(checkpoint, entry)]
    with Reader(checkpoint) as reader:
        return [*faults, *_damage(reader, pieces)]
