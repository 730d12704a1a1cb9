"""Reading records with TensorFlow's FixedLengthRecordReaderV2, a block of them as one op record."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfctl.files.inputs import became_shorter
from tfctl.files.npy import Array
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB, check_resource_names
from tfctl.records.layout import Layout
from tfctl.records.sources.lanes import Stopwatch, in_turns, lanes_for
from tfctl.records.sources.record_data import Segment
from tfctl.runtime.builder import Builder, Type, Types
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph, Ref
from tfctl.runtime.session import Call, Session, placed_on

#: Each block costs a run, and the op copies it four times, which is slow once it outgrows the processor's cache.
BLOCK_BYTES = 2 * MIB
_BLOCKS_AHEAD = 2


@dataclass(frozen=True)
class ReaderOps:
    reader: str
    queue: str
    start: str


def add_file_queue(builder: Builder, files: Sequence[str], host: str) -> tuple[str, str]:
    """A reader's queue of file names, and the node that fills it."""
    strings = Types(["string"])
    queue = builder.add("FIFOQueueV2", "files/queue", device=host, component_types=strings)
    filenames = builder.constant(list(map(encode, files)), "string", name="files/names", device=host)
    return queue, builder.add("QueueEnqueueManyV2", "files/enqueue", [queue, filenames], host, Tcomponents=strings)


def add_reader(
    builder: Builder, layout: Layout, files: Sequence[str], host: str, container: str = "", shared_name: str = ""
) -> ReaderOps:
    """The reader and its queue of file names. Both have a CPU kernel only."""
    queue, enqueue = add_file_queue(builder, files, host)
    reader = builder.add(
        "FixedLengthRecordReaderV2",
        "reader",
        device=host,
        record_bytes=layout.record_bytes,
        header_bytes=layout.header_bytes,
        footer_bytes=layout.footer_bytes,
        hop_bytes=layout.hop_bytes,
        encoding=layout.encoding,
        container=container,
        shared_name=shared_name,
    )
    # With the queue closed, a read past the last file fails instead of waiting for another.
    start = builder.add("QueueCloseV2", "files/start", [queue, "^" + enqueue], host)
    return ReaderOps(reader=reader, queue=queue, start=start)


def add_batch_reader(
    builder: Builder,
    layout: Layout,
    files: Sequence[str],
    host: str,
    batch: int,
    container: str = "",
    shared_name: str = "",
) -> str:
    """The reader as a user's graph would have it: run files/start once, then each fetch is a batch of uint8 rows."""
    ops = add_reader(builder, layout, files, host, container, shared_name)
    read = builder.add(
        "ReaderReadUpToV2",
        "read",
        [ops.reader, ops.queue, builder.constant(batch, "int64", name="read/size", device=host)],
        host,
    )
    return builder.add("DecodeRaw", "decode", [read + ":1"], host, out_type=Type("uint8"))


def plan_blocks(records: int, layout: Layout, block_bytes: int) -> tuple[int, int]:
    """(records from one block's start to the next, records in a block), so that the last block ends with the data.

    The reader drops a short last record, and a second reader for the tail would inflate a compressed file all over
    again. So blocks overlap by the remainder instead, and the size with the least overlap wins.
    """
    size = max(layout.step, layout.record_bytes)
    most = max(1, block_bytes // size)
    if records <= most:
        return records, records
    stride = min(range(most, max(most // 2, most - 512), -1), key=lambda rows: records % rows)
    return stride, stride + records % stride


def _op_layout(layout: Layout, first: int, length: int, hop: int) -> Layout:
    """For an op that reads `length` records as one, from record `first`, and then again after every `hop` records."""
    return replace(
        layout,
        record_bytes=(length - 1) * layout.step + layout.record_bytes,
        header_bytes=layout.header_bytes + first * layout.step,
        hop_bytes=hop * layout.step,
        footer_bytes=0,  # the count is known, so it has done its work; the op would copy it with every block
    )


class Reader:
    """Each run of records gets a session of its own. On a large plain file, several reader ops take turns."""

    def __init__(self, place: Place, container: str = "", shared_name: str = "") -> None:
        check_resource_names(container, shared_name)
        self._place, self._container, self._shared_name = place, container, shared_name
        self.is_on_server = bool(place.target)
        self._moved = place.device != place.host
        #: Where TensorFlow put the records.
        self.device = place.device
        self._placed = not self._moved and not place.target
        self.stopwatch = Stopwatch()

    def _add_lane(self, builder: Builder, block: Layout, file: str, lane: int) -> ReaderOps:
        name = self._shared_name
        if name and lane > 0:  # readers that share a name share their position
            name += f"/{lane}"
        return add_reader(builder, block, [file], self._place.host, self._container, name)

    def _add_read(self, builder: Builder, ops: ReaderOps) -> str:
        """The tensor that is a reader's next block."""
        host = self._place.host
        read = builder.add("ReaderReadV2", "read", [ops.reader, ops.queue], host) + ":1"
        if not self._moved:
            return read
        decoded = builder.add("DecodeRaw", "decode", [read], host, out_type=Type("uint8"))
        return builder.add("Identity", "records", [decoded], self._place.device, T=Type("uint8"))

    @contextmanager
    def _started(self, builder: Builder, readers: Sequence[ReaderOps], name: str) -> Iterator[Session]:
        with Session(Graph(builder.graph_def), self._place.config(), self._place.target) as session:
            try:
                session.run([], targets=[ops.start for ops in readers])
                yield session
            except TensorFlowError as problem:
                raise self._explain(problem, name) from None

    def read(self, segment: Segment, name: str, first: int, records: int) -> Generator[Array, None, None]:
        """Records `first` onwards as uint8 rows, each block a view of TensorFlow's own memory."""
        layout, builder = segment.layout, Builder()
        stride, length = plan_blocks(records, layout, BLOCK_BYTES)
        blocks = (records - length) // stride + 1
        lanes = 1 if layout.encoding else lanes_for(blocks)
        hop = lanes * stride if blocks > 1 else 0
        readers = [
            self._add_lane(builder, _op_layout(layout, first + lane * stride, length, hop), segment.file, lane)
            for lane in range(lanes)
        ]
        tensors = [self._add_read(builder, ops) for ops in readers]
        with self._started(builder, readers, name) as session:
            reads = [partial(self._next, Call(session, [tensor]), tensor) for tensor in tensors]
            with closing(in_turns(reads, blocks, _BLOCKS_AHEAD)) as turns:
                for number, data in enumerate(turns):
                    rows = length if number == blocks - 1 else stride
                    strides = (layout.step if rows > 1 else layout.record_bytes, 1)
                    yield np.ndarray((rows, layout.record_bytes), np.uint8, data, 0, strides)

    def _next(self, read: Call, tensor: str) -> Array:
        with self.stopwatch:
            if self._placed:
                (block,) = read.tensors()
            else:
                (block,), metadata = read.traced()
                self.device = placed_on(metadata, Ref.parse(tensor).node) or self.device
                self._placed = True
        return block.array() if self._moved else block.string_view()

    def _explain(self, problem: TensorFlowError, name: str) -> TfctlError:
        if problem.code == Code.OUT_OF_RANGE:
            return became_shorter(name, name)
        if problem.code == Code.DATA_LOSS:
            return bad_file(
                "corrupt", f"{name} does not decompress: {re.sub(r'^.*?: ', '', problem.summary)}", "", name
            )
        if problem.code == Code.NOT_FOUND:
            hint = ""
            if self._place.target:
                hint = "The worker reads the file itself, so it needs it at the same absolute path."
            return bad_file("not-found", f"TensorFlow cannot open {name}: {problem.summary}", hint, name)
        return problem
