"""The one change that is likeliest to help when a tf.data stage is the bottleneck."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from itertools import takewhile

from tfctl.graphs.analysis.datasets import Datasets, kind_of_op
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.notation import count, show_size
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.tf_data.memory import machine_memory
from tfctl.runtime import protos

AUTOTUNE = "num_parallel_calls=tf.data.AUTOTUNE"
#: A call that takes less is mostly the cost of calling.
_SMALL_SECONDS = 50e-6
#: On a batch these fail, or move values, or give each row what it got alone. None mixes rows only for rare values.
_ROW_BY_ROW = traits.ops(
    "Abs Add AddV2 AsString Assert Bitcast Bucketize Cast Ceil ClipByValue ConcatV2 Const Cos DecodeCSV DecodeRaw Div "
    "DivNoNan EnsureShape Equal Exp ExpandDims Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity IsFinite "
    "IsNan Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr LookupTableFindV2 Maximum Minimum Mul Neg NoOp "
    "NotEqual OneHot Pack ParseExampleV2 PartitionedCall Pow RealDiv Relu Reshape Round Rsqrt SelectV2 Sigmoid Sign "
    "Sin Sqrt Square SquaredDifference Squeeze StaticRegexReplace StringLower StringStrip StringToHashBucketFast "
    "StringToNumber Sub Tanh"
)
_BY_KIND = {
    "BatchDataset": "Copying takes its time. Make its elements smaller, for example by casting them after it.",
    "PaddedBatchDataset": "Pad less: group elements of like length with bucket_by_sequence_length.",
    "FilterDataset": f"A filter runs one call at a time. Compute its test before it, in a map with {AUTOTUNE}.",
    "RepeatDataset": "Each epoch starts the stages before it anew. Repeat earlier.",
    "ShuffleDataset": "Shuffle earlier, while the elements are small, or with a smaller buffer.",
    "CacheDataset": "Batch before it, so that it hands on fewer elements.",
    "TensorSliceDataset": "Slicing copies each element. Slice whole batches, or gather by batches of indices.",
}


class Advisor:
    """What applies to the stages of one pipeline."""

    def __init__(self, datasets: Datasets, stages: list[Place]) -> None:
        self._datasets = datasets
        #: In a program, the nodes that a library made, which the user cannot edit.
        self.inside_libraries: Collection[str] = ()
        self._last = stages[-1]
        self._next = {source: stage for stage in stages for source in (*datasets.inputs(stage), *datasets.inner(stage))}

    def downstream(self, stage: Place) -> list[Place]:
        """Without those that only hold options."""
        later = []
        while stage in self._next:
            stage = self._next[stage]
            later += [] if stage.op in traits.SETTING_DATASETS else [stage]
        return later

    def is_generator(self, stage: Place) -> bool:
        return any(
            each.op == "GeneratorDataset"
            for last in self._datasets.inner(stage)
            for each in self._datasets.chain([last])
        )

    def batch_after(self, stage: Place) -> list[Place]:
        """A map, any that follow it, and the batch after those, if all of them could take whole batches."""
        run: list[Place] = []
        for each in (stage, *self.downstream(stage)):
            if kind_of_op(each.op) != "MapDataset":
                return [*run, each] if run and kind_of_op(each.op) == "BatchDataset" else []
            if self._datasets.ops_of(each) - _ROW_BY_ROW or each.ref.node in self.inside_libraries:
                break
            run.append(each)
        return []

    def can_cache(self, stage: Place) -> bool:
        """Whether a cache after it would freeze no draw and no order, and there is none yet."""
        datasets, later = self._datasets, self.downstream(stage)
        before = [stage, *datasets.upstream(stage)]
        if stage.scope.function or datasets.length(stage) == math.inf or any(map(datasets.draws, before)):
            return False
        if any(op.startswith(("Resource", "ReadVariable")) for each in before for op in datasets.ops_of(each)):
            return False  # the variable may change between epochs
        if any(kind_of_op(each.op) == "CacheDataset" for each in later):
            return False
        return not any(map(datasets.reshuffles, before)) or any(map(datasets.reshuffles, later))

    def _cache(self, stage: Place, size: float | None) -> str:
        if not self.can_cache(stage):
            return ""
        condition = " If its Python draws no random numbers, put" if self._datasets.calls_python(stage) else " Put"
        if size is None:
            return f"{condition} .cache() after it, if one epoch fits in memory.".strip()
        where = "" if size < machine_memory() / 2 else "FILE"
        return (
            f"{condition} .cache({where}) after it, for the later epochs. That takes {show_size(round(size))}.".strip()
        )

    def _for_map(self, place: Place, stage: Stage, is_parallel: bool, cache: str) -> str:
        if stage.elements and stage.seconds < _SMALL_SECONDS * stage.elements and self.batch_after(place):
            return "Its calls are many and small. Batch before it, if its function works on a whole batch."
        is_python, cores = self._datasets.calls_python(place), os.cpu_count() or 1
        if not is_parallel or (stage.parallelism, stage.autotuned) == (1, False):
            return f"It runs one call at a time. Give it {AUTOTUNE}."
        if not stage.autotuned and stage.parallelism < cores:
            return f"It runs {count(stage.parallelism, 'call')} at once, on {count(cores, 'core')}. Give it {AUTOTUNE}."
        if is_python and not self._has_own_threads(place):
            return (
                "If its Python waits, give it more threads than cores, with options.threading.private_threadpool_size."
            )
        return f"It is parallel already. {cache or 'Make its function cheaper.'}"

    def _library_part(self, place: Place) -> list[Place]:
        """It and the stages after it that a library made."""
        stages = [each for each in (place, *self.downstream(place)) if not each.scope.function]
        return list(takewhile(lambda each: each.ref.node in self.inside_libraries, stages))

    def _has_own_threads(self, place: Place) -> bool:
        stages = [place, *self._next.values()]
        return any(options_of(each).threading_options.private_threadpool_size for each in stages)

    def advice(self, place: Place, stage: Stage, is_parallel: bool, cache_bytes: float | None) -> str:
        """`is_parallel` is for a stage that has threads of its own, however few."""
        kind, cache = kind_of_op(place.op), self._cache(place, cache_bytes)
        if inside := self._library_part(place):
            cache = (
                self._cache(inside[-1], cache_bytes).replace("after it", "after that call")
                if inside[-1] != self._last
                else ""
            )
            return f"That call makes this stage itself. {cache or 'To change it, build the dataset yourself.'}"
        if place.op == "GeneratorDataset" or self.is_generator(place):
            return f"A generator has one thread. Have it yield only names, and do the work in a map with {AUTOTUNE}."
        if stage.op in traits.RECORD_DATASETS:
            more = (
                "from a faster disk"
                if stage.parallelism > 1
                else f"several files at once, in an interleave with {AUTOTUNE}"
            )
            return cache or f"Read {more}."
        if kind in ("MapDataset", "ParseExampleDataset"):
            return self._for_map(place, stage, is_parallel, cache)
        if kind in ("InterleaveDataset", "FlatMapDataset") and not is_parallel:
            return f"Make it an interleave with {AUTOTUNE}."
        return _BY_KIND.get(kind) or cache or "Batch before it, so that it handles fewer elements."


def options_of(stage: Place) -> protos.Options:
    data = attribute(stage.node, "serialized_options").s if stage.op == "OptionsDataset" else b""
    return protos.parse(protos.Options, data) or protos.Options()
