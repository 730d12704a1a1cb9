"""Reading records with TensorFlow's FixedLengthRecordReaderV2, a block of them as one op record."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB
from tfctl.records.layout import Layout
from tfctl.records.source import Segment
from tfctl.runtime import resources
from tfctl.runtime.builder import Builder, Type, Types
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session, placed_on
from tfctl.runtime.tensors import Tensor

BLOCK_BYTES = 2 * MIB


@dataclass(frozen=True)
class ReaderOps:
    reader: str
    queue: str
    filenames: str
    enqueue: str


def add_reader(
    builder: Builder, layout: Layout, files: Sequence[str], host: str, container: str = "", shared_name: str = ""
) -> ReaderOps:
    """The reader and its queue of file names. Both have a CPU kernel only."""
    strings = Types(["string"])
    queue = builder.add("FIFOQueueV2", "files/queue", device=host, component_types=strings)
    filenames = builder.constant("files/names", list(map(encode, files)), "string", host)
    enqueue = builder.add("QueueEnqueueManyV2", "files/enqueue", [queue, filenames], host, Tcomponents=strings)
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
    return ReaderOps(reader, queue, filenames, builder.add("QueueCloseV2", "files/start", [queue, "^" + enqueue], host))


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
        "ReaderReadUpToV2", "read", [ops.reader, ops.queue, builder.constant("read/size", batch, "int64", host)], host
    )
    return builder.add("DecodeRaw", "decode", [read + ":1"], host, out_type=Type("uint8"))


def plan_blocks(records: int, layout: Layout) -> tuple[int, int]:
    """(records from one block's start to the next, records in a block), so that the last block ends with the data.

    The reader drops a short last record, and a second reader for the tail would inflate a compressed file all over
    again. So blocks overlap by the remainder instead, and the size with the least overlap wins.
    """
    most = max(1, BLOCK_BYTES // max(layout.step, layout.record_bytes))
    if records <= most:
        return records, records
    stride = min(range(most, max(most // 2, most - 512), -1), key=lambda size: records % size)
    return stride, stride + records % stride


class Reader:
    """Each shape of block needs a reader op of its own, and gets a session to itself."""

    def __init__(self, place: Place, container: str = "", shared_name: str = "") -> None:
        resources.check_names(container, shared_name)
        self._place, self._container, self._shared_name = place, container, shared_name
        #: Where TensorFlow put the records.
        self.device = place.device
        #: The time spent inside the reader op.
        self.seconds = 0.0
        self._placed = place.parts.type == "CPU" and place.parts.index == "0" and not place.target

    def _graph(self, block: Layout, file: str) -> Graph:
        builder, host = Builder(), self._place.host
        ops = add_reader(builder, block, [file], host, self._container, self._shared_name)
        builder.add("ReaderReadV2", "read", [ops.reader, ops.queue], host)
        decoded = builder.add("DecodeRaw", "decode", ["read:1"], host, out_type=Type("uint8"))
        builder.add("Identity", "records", [decoded], self._place.device, T=Type("uint8"))
        return Graph(builder.graph_def)

    def read(self, segment: Segment, name: str, first: int, records: int) -> Iterator[Array]:
        """Records `first` onwards as uint8 rows, each block a view of TensorFlow's own memory."""
        layout, place = segment.layout, self._place
        stride, length = plan_blocks(records, layout)
        # The count is known, so the footer has done its work; the op would copy it again with every block.
        block = replace(
            layout,
            header_bytes=layout.header_bytes + first * layout.step,
            record_bytes=(length - 1) * layout.step + layout.record_bytes,
            hop_bytes=stride * layout.step if records > length else 0,
            footer_bytes=0,
        )
        moved = place.device != place.host
        with Session(self._graph(block, segment.file), place.config(), place.target) as session:
            read = Call(session, ["records" if moved else "read:1"])
            try:
                session.run([], targets=["files/start"])
                for start in range(0, records - length + 1, stride):
                    started = time.perf_counter()
                    tensor = self._next(read, "records" if moved else "read")
                    self.seconds += time.perf_counter() - started
                    data = tensor.array() if moved else tensor.string_view()
                    rows = length if start + length == records else stride
                    yield np.ndarray(
                        (rows, layout.record_bytes),
                        np.uint8,
                        data,
                        0,
                        (layout.step if rows > 1 else layout.record_bytes, 1),
                    )
            except TensorFlowError as problem:
                raise self._explain(problem, name) from None

    def _next(self, read: Call, node: str) -> Tensor:
        if self._placed:
            return read.tensors()[0]
        tensors, metadata = read.traced()
        self.device, self._placed = placed_on(metadata, node) or self.device, True
        return tensors[0]

    def _explain(self, problem: TensorFlowError, name: str) -> TfctlError:
        if problem.code == Code.OUT_OF_RANGE:
            return bad_file(
                "truncated",
                f"{name} became shorter while it was being read",
                "Wait until nothing is writing to it.",
                name,
            )
        if problem.code == Code.DATA_LOSS:
            return bad_file(
                "corrupt", f"{name} does not decompress: {re.sub(r'^.*?: ', '', problem.summary)}", "", name
            )
        if problem.code == Code.NOT_FOUND:
            hint = (
                "The worker reads the file itself, so it needs it at the same absolute path."
                if self._place.target
                else ""
            )
            return bad_file("not-found", f"TensorFlow cannot open {name}: {problem.summary}", hint, name)
        return problem
