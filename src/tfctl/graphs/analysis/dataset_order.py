"""Stages of a tf.data pipeline in an order that gives wrong data, and no error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from tfctl.findings import Finding, warning
from tfctl.graphs.analysis.datasets import SHUFFLES, Datasets, kind_of_op
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir.attributes import attribute

_NO_GLOBAL_SEED, _LARGE_SEED = 87654321, 10**8


def _is(*kinds: str) -> Callable[[Place], bool]:
    return lambda stage: kind_of_op(stage.op) in kinds


class _Order:
    def __init__(self, datasets: Datasets, last: list[Place], label: Callable[[Place], str] | None) -> None:
        self._datasets, self.stages = datasets, datasets.chain(last)
        names = datasets.names(self.stages)
        self._label = label or (lambda stage: names.get(stage, stage.label))

    def _splits(self, stage: Place) -> bool:
        """A take alone may be a peek, so only a skip tells of a split, or a filter on the position."""
        if kind_of_op(stage.op) == "FilterDataset":
            return self._datasets.filters_by_position(stage)
        return self._datasets.setting(stage, "count") != 0

    def split_leak(self, stage: Place) -> Iterator[Finding]:
        """After a repeat, a skip only resumes a run."""
        before = self._datasets.upstream(stage, _is("RepeatDataset"))
        shuffles = [each for each in before if _is("ShuffleDataset")(each) and self._datasets.reshuffles(each)]
        if shuffles and self._splits(stage):
            shuffle, split = self._label(shuffles[0]), self._label(stage)
            message = f"{split} splits what {shuffle} orders anew each time, so this part and the rest share records"
            hint = "A seed does not stop it. Split first and shuffle after, or add reshuffle_each_iteration=False."
            yield warning("split-leak", message, hint, split)

    def _lists_files(self, shuffle: Place) -> bool:
        """`list_files` shuffles without being asked."""
        sources = self._datasets.inputs(shuffle)
        return any(each.op == "TensorSliceDataset" and attribute(each.node, "is_files").b for each in sources)

    def cache_faults(self, cache: Place) -> Iterator[Finding]:
        datasets, name = self._datasets, self._label(cache)
        before = datasets.upstream(cache, _is("CacheDataset"))
        if datasets.length(cache) == math.inf:
            repeat = [each for each in datasets.upstream(cache) if datasets.length(each) == math.inf][-1]
            message = (
                f"{name} comes after {self._label(repeat)}, which never ends, so it grows for ever and is never read"
            )
            yield warning("endless-cache", message, "Put the cache before the repeat.", name)
            return
        drawing = sorted(filter(datasets.draws, before), key=lambda each: bool(datasets.inner(each)))
        if drawing:
            message = f"{name} keeps the first epoch's draws of {self._label(drawing[0])}, so every epoch gets the same"
            yield warning("frozen-cache", message, "Put the cache before that stage.", name)
        shuffles = [each for each in before if datasets.reshuffles(each) and not self._lists_files(each)]
        later = (each for each in self.stages if datasets.reshuffles(each) and cache in datasets.upstream(each))
        if shuffles and not any(later):
            message = (
                f"{name} keeps the first epoch's order of {self._label(shuffles[0])}, so every epoch gets the same"
            )
            yield warning("frozen-cache", message, "Shuffle after the cache.", name)

    def _lacks_seed(self, shuffle: Place) -> bool:
        """Under a global seed it gets a large second one, which depends on the ops that its worker has made before."""
        first, second = (self._datasets.setting(shuffle, word) for word in ("seed", "seed2"))
        return first == second == 0 or (
            first not in (None, _NO_GLOBAL_SEED) and _LARGE_SEED < (second or 0) < 2**31 - 1
        )

    def unseeded_shard(self, shard: Place) -> Iterator[Finding]:
        datasets = self._datasets
        shuffles = [
            each
            for each in datasets.upstream(shard)
            if _is(*SHUFFLES)(each) and datasets.setting(each, "buffer_size") != 1
        ]
        unseeded = [each for each in shuffles if self._lacks_seed(each)]
        if unseeded and datasets.setting(shard, "num_shards") != 1:
            name, shuffle = self._label(shard), self._label(unseeded[0])
            message = f"{name} comes after {shuffle}, which has no seed of its own, so workers' shards can overlap"
            hint = (
                "Give list_files shuffle=False, or a seed."
                if self._lists_files(unseeded[0])
                else "Shard first, or give every worker's shuffle the same seed."
            )
            yield warning("unseeded-shard", message, hint, name)


def order_faults(
    datasets: Datasets, last: list[Place], label: Callable[[Place], str] | None = None
) -> Iterator[Finding]:
    """Of the pipeline that ends with `last`. `label` says what to call a stage."""
    order = _Order(datasets, last, label)
    checks = {
        "SkipDataset": order.split_leak,
        "FilterDataset": order.split_leak,
        "CacheDataset": order.cache_faults,
        "ShardDataset": order.unseeded_shard,
    }
    for stage in order.stages:
        if check := checks.get(kind_of_op(stage.op)):
            yield from check(stage)
