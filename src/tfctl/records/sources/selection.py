"""Which of a source's records are read."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfctl.findings import usage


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
            message = f"--shard wants I/N with I from 0 to N-1, not '{shard}'"
            raise usage(message, "The first of four is 0/4.", "--shard")
        return cls(skip=skip, limit=limit, shard=int(match[1]), shards=int(match[2]))

    def span(self, total: int | None) -> tuple[int, int | None]:
        """The first record and the one after the last, which is None for all of a pipe."""
        stop = None if self.limit is None else self.skip + self.limit
        if total is None:
            return self.skip, stop
        start = min(self.skip, total)
        stop = total if stop is None else min(stop, total)
        length = stop - start
        return start + length * self.shard // self.shards, start + length * (self.shard + 1) // self.shards
