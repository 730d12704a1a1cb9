"""Where each item's results go: into the summary of the fetches, to the scorer, and on to `-o`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import TfctlError
from tfctl.runtime.graph import Ref
from tfctl.staging.items.source import Item, ItemSource
from tfctl.staging.outputs.fetched import Fetched
from tfctl.staging.report import FetchedTensor

if TYPE_CHECKING:
    from tfctl.execution.runner import Runner
    from tfctl.staging.outputs.scoring import Scorer
    from tfctl.staging.splice import Splice

#: Receives the key of each item taken, with its tensors or what the model made of them.
Deliver = Callable[[int, list[Array]], None]


class Results:
    """Of one run. Only one thread at a time may call `add`."""

    def __init__(self, source: ItemSource, splice: Splice | None, scorer: Scorer | None, save: Deliver | None) -> None:
        self._source, self._splice, self.scorer, self._save = source, splice, scorer, save
        #: Each batch that has been read and not yet delivered.
        self._pending: dict[int, Item] = {}
        self._fetches: list[Fetched] = []
        self._check_shapes: Callable[[list[Array]], None] = lambda arrays: None
        #: Those of the batches delivered.
        self.records = 0

    @property
    def wants_tensors(self) -> bool:
        return self._splice is not None or self._save is not None

    def expect(self, runner: Runner) -> None:
        """The dtypes of the model's fetches, which are known once it has been imported."""
        if self._splice is None:
            return
        self._check_shapes = runner.check_shapes
        dtypes = [runner.session.graph.dtype(Ref.parse(name)) for name in runner.fetches]
        joined = self._source.batch_size > 0
        self._fetches = [
            Fetched(name=str(ref), key=key, dtype=dtype, joined=joined, per_batch=self._splice.takes_batches)
            for (ref, key), dtype in zip(self._splice.fetches, dtypes, strict=True)
        ]

    def noted(self, items: Iterable[Item]) -> Iterator[Item]:
        """The same items. A model's records are kept until they are delivered, for `misfit` to look through."""
        keeps_records = self._splice is not None or bool(self._source.stages)
        for item in items:
            if len(item.numbers):
                self._pending[item.key] = item if keeps_records else replace(item, feeds=())
            yield item

    def add(self, key: int, arrays: list[Array]) -> None:
        """After a model's fetches come the labels, if the splice asks for them."""
        numbers = self._pending.pop(key).numbers if self._source.batch_size else ()
        records = len(numbers)
        self.records += records
        self._check_shapes(arrays[: len(self._fetches)])
        for number, fetched in enumerate(self._fetches):
            fetched.add(key, arrays[number], records)
        if self.scorer and self._splice:
            self.scorer.add(np.asarray(numbers), arrays[self.scorer.number], arrays[-1], self._splice.takes_batches)
        if self._save:
            self._save(key, arrays if self._splice else self._source.decode(arrays))

    def outputs(self) -> list[FetchedTensor] | None:
        return [fetched.report() for fetched in self._fetches] if self._splice else None

    def misfit(self, threads: int) -> TfctlError | None:
        """After a failed run: the first record that does not fit, in the batches that the threads had reached."""
        undelivered = [item for _, item in sorted(self._pending.copy().items())]
        if self._source.stages:  # the steps fail on the latest batches, and a model on the earliest
            undelivered[2 * threads : -4 * threads] = []
        else:
            undelivered[2 * threads :] = []
        if self._splice is None:
            return self._source.misfit(undelivered, {}, []) if self._source.stages else None
        return self._source.misfit(undelivered, self._splice.parsed_from, self._splice.casts)
