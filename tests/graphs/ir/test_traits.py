"""The table against TensorFlow's registry, so that a misspelt or forgotten op shows."""

import re
import subprocess
import sys

import pytest

from tfctl.graphs.ir import io_ops, traits
from tfctl.runtime import dtypes, registry

SETS = {
    name: set(ops)
    for name, ops in (vars(traits) | vars(io_ops)).items()
    if name.isupper() and isinstance(ops, set | frozenset | dict)
}


def registered(pattern):
    return {op for op in registry.op_names() if re.fullmatch(pattern, op)}


@pytest.mark.skipif(registry.graph_version() < 2474, reason="an older TensorFlow lacks some of the ops")
def test_every_op_exists():
    absent = {op for ops in SETS.values() for op in ops if registry.op_def(op) is None}
    assert {op for op in absent if not re.search("TRT|CalibrationData", op)} == set()  # older releases have TensorRT's


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("TRAINING_STEPS", "(Resource)?(Sparse)?Apply.*"),
        ("UPDATES", "(Resource)?Scatter(Nd)?(Add|Div|Max|Min|Mul|Sub|Update)"),
        ("TABLES", ".*HashTable.*"),
        ("QUEUES", ".*(FIFO|Priority|Shuffle)Queue(V2)?"),
        ("PUTS", "QueueEnqueue.*|(Map|OrderedMap)?Stage"),
        ("DATASET_VARIANTS", r"(Experimental|Parallel|Legacy)\w+Dataset|\w+DatasetV\d"),
        ("EITHER_CHANNEL_ORDER", r"BiasAdd(Grad)?|FusedBatchNorm.*"),
        ("WAITS_FOR_ITEM", "QueueDequeue.*|(Map|OrderedMap)?Unstage.*|.*Peek"),
    ],
)
def test_families_are_whole(name, pattern):
    assert registered(pattern) and registered(pattern) <= SETS[name]


def test_datasets_are_known_by_their_definition():
    assert all(map(traits.handles_dataset, registered(r"[A-Z]\w*Dataset(V\d)?")))
    assert not any(map(traits.handles_dataset, ["TensorListReserve", "MatMul", "NoSuchDataset"]))


def test_every_stateful_op_is_sorted_into_harmless_or_not():
    """A new TensorFlow's ops count as writers until someone has read what they do, and put them in a list."""
    listing = "from tfctl.graphs.ir import io_ops; print(*filter(io_ops.is_unsorted, io_ops.registry.op_names()))"
    # In a process of its own, since `import tensorflow` registers test ops.
    assert subprocess.run([sys.executable, "-c", listing], capture_output=True, check=True).stdout.split() == []
    assert io_ops.HARMLESS.isdisjoint(io_ops.IO_OPS)


def test_every_op_with_a_path_or_an_address_is_known():
    def names(op):
        definition = registry.op_def(op)
        texts = [each.name for each in definition.attr if "string" in each.type]
        return " ".join(texts + [each.name for each in definition.input_arg if each.type == dtypes.code("string")])

    reaching = {
        op for op in registry.op_names() if re.search(r"(?<!pro)file|path|_dir|logdir|url|uri\b|address", names(op))
    }
    assert "WriteFile" in reaching and {op for op in reaching if registry.kernel_devices(op)} <= io_ops.IO_OPS.keys()
