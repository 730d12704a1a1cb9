"""What to change when a tf.data stage is the bottleneck."""

from __future__ import annotations

import os

from tfctl.graphs.ir import traits
from tfctl.notation import count
from tfctl.pipelines.tf_data.kinds import kind_of_op

_AUTOTUNE = "num_parallel_calls=tf.data.AUTOTUNE"
_CACHE = "put .cache() after it if its results are the same in every epoch"
_BY_KIND = {
    "BatchDataset": f"Give the batch {_AUTOTUNE}, or make its elements smaller, for example by casting them after it.",
    "PaddedBatchDataset": "Pad less: group elements of like length with bucket_by_sequence_length.",
    "FilterDataset": (
        f"A filter runs one call at a time. Compute its test in a map with {_AUTOTUNE}, and filter on that."
    ),
    "FlatMapDataset": f"Replace the flat_map by an interleave with {_AUTOTUNE}.",
    "InterleaveDataset": f"Give the interleave {_AUTOTUNE}.",
    "MapDataset": f"Make it a parallel map: give it {_AUTOTUNE}.",
    "RepeatDataset": "Each epoch starts the stages before it anew. Put .cache() before the repeat, or repeat earlier.",
    "ShuffleDataset": "Shuffle earlier, while the elements are small, or with a smaller buffer.",
    "CacheDataset": "Keep the cache in memory or on a faster disk, or batch before it.",
    "TensorSliceDataset": (
        "Slicing copies each element. Slice whole batches, or batch indices and gather them in a map."
    ),
}


def _for_reader(parallelism: int) -> str:
    if parallelism > 1:
        return (
            f"It reads {parallelism} files at once. Read more at once or from a faster disk, or put .cache() after it."
        )
    return f"Split the data into several files and read them at once, in an interleave with {_AUTOTUNE}; or {_CACHE}."


def _for_parallel(kind: str, parallelism: int, autotuned: bool) -> str:
    calls, cores = count(parallelism, "call"), os.cpu_count() or 1
    if not autotuned and parallelism < cores:
        return f"It runs {calls} at once, on {count(cores, 'core')}. Raise that, or give it {_AUTOTUNE}."
    if kind == "InterleaveDataset":
        return "It is already a parallel interleave. Batch inside its function, so that it hands on fewer elements."
    if kind == "BatchDataset":
        return "It is already a parallel batch. Make its elements smaller, for example by casting them after it."
    chosen = ", as tf.data chose" if autotuned else ""
    return (
        f"It is already a parallel map, with {calls} at once{chosen}. "
        f"Make its function cheaper, run it on whole batches, give it more cores, or {_CACHE}."
    )


def advice(op: str, *, parallelism: int, is_parallel: bool, autotuned: bool) -> str:
    """`is_parallel` is for a stage that has threads of its own, however few."""
    kind = kind_of_op(op)
    if op in traits.RECORD_DATASETS:
        return _for_reader(parallelism)
    if is_parallel and kind != "FilterDataset":
        return _for_parallel(kind, parallelism, autotuned)
    return _BY_KIND.get(kind, f"Batch before it, so that it handles fewer elements, or {_CACHE}.")
