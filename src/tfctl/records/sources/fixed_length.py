"""Several record files as one sequence of records."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache

import numpy as np

from tfctl.files.npy import Array
from tfctl.files.scratch import scratch_folder
from tfctl.findings import Finding, bad_file, usage
from tfctl.records.layout import LayoutRequest
from tfctl.records.sources.reader_op import Reader
from tfctl.records.sources.record_file import Source


@dataclass(frozen=True)
class Selection:
    """`skip` and `limit` choose a run of records; a shard is then one of `shards` consecutive parts of that run."""

    skip: int = 0
    limit: int | None = None
    shard: int = 0
    shards: int = 1

    @classmethod
    def parse(cls, skip: int, limit: int | None, shard: str | None) -> Selection:
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*/\s*([0-9]{1,18})\s*", shard or "0/1")
        if not match or int(match[1]) >= int(match[2]):
            raise usage(
                f"--shard wants I/N with I from 0 to N-1, not '{shard}'", "The first of four is 0/4.", "--shard"
            )
        return cls(skip, limit, int(match[1]), int(match[2]))

    def span(self, total: int | None) -> tuple[int, int | None]:
        """The first record and the one after the last, which is None for all of a pipe."""
        stop = None if self.limit is None else self.skip + self.limit
        if total is None:
            return self.skip, stop
        start, stop = min(self.skip, total), total if stop is None else min(stop, total)
        return start + (stop - start) * self.shard // self.shards, start + (stop - start) * (
            self.shard + 1
        ) // self.shards


@dataclass(frozen=True)
class Block:
    source: Source
    #: The number of its first record within its file.
    first: int
    rows: Array


class Dataset(ExitStack):
    """Every file is checked before any record is read, so a damaged one cannot leave half an answer."""

    def __init__(self, paths: Sequence[str], request: LayoutRequest, selection: Selection | None = None) -> None:
        super().__init__()
        if list(paths).count("-") > 1:
            raise usage("standard input can be read only once")
        selection = selection or Selection()
        with ExitStack() as stack:
            scratch = cache(lambda: stack.enter_context(scratch_folder()))
            self.sources = [Source(path, request, scratch, may_stream=selection.shards == 1) for path in paths]
            self.layout = self.sources[0].layout
            for other in self.sources:
                if (other.layout.record_bytes, other.layout.fields) != (self.layout.record_bytes, self.layout.fields):
                    message = f"the records of {other.name} differ in size or type from those of {self.sources[0].name}"
                    raise bad_file("wrong-format", message, "Read the files one at a time.", other.path)
            self.push(stack.pop_all())
        counts = [source.records for source in self.sources]
        known = None if None in counts else sum(filter(None, counts))
        self._start, self._stop = selection.span(known)
        #: The records that will be read, if that can be told beforehand.
        self.total = None if known is None or self._stop is None else self._stop - self._start

    @property
    def findings(self) -> list[Finding]:
        return [finding for source in self.sources for finding in source.findings]

    def blocks(self, reader: Reader) -> Iterator[Block]:
        position = 0
        for source in self.sources:
            ordinal = 0
            for segment in source.segments():
                first = max(0, self._start - position)
                stop = segment.records if self._stop is None else min(segment.records, self._stop - position)
                if first < stop:
                    with closing(reader.read(segment, source.name, first, stop - first)) as blocks:
                        for rows in blocks:
                            yield Block(source, ordinal + first, rows)
                            first += len(rows)
                position += segment.records
                ordinal += segment.records
                if self._stop is not None and position >= self._stop:
                    return

    def batches(self, reader: Reader, size: int) -> Iterator[Array]:
        """Batches of `size` records across the files' ends. The last may be short."""
        parts: list[Array] = []
        missing = size
        for block in self.blocks(reader):
            rows = block.rows
            while len(rows) >= missing:
                yield np.concatenate([*parts, rows[:missing]])
                parts, rows, missing = [], rows[missing:], size
            parts.append(rows)
            missing -= len(rows)
        if missing < size:
            yield np.concatenate(parts)
