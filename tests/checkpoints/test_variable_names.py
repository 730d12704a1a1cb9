import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import TRAINED, cli, text
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

SUFFIX, RECORD = "/.ATTRIBUTES/VARIABLE_VALUE", "_CHECKPOINTABLE_OBJECT_GRAPH"


@pytest.fixture
def saved():
    return tf.train.Checkpoint(
        layers=[tf.Variable([float(number)] * 4, name=f"layer_{number}/kernel") for number in range(12)],
        first=tf.Variable(1, name="second"),
        second=tf.Variable(2),
        third=tf.Variable(3),
    ).write("model")


def names(report):
    return {tensor["name"]: tensor["variable"] for tensor in report["tensors"]}


def test_the_names_are_those_that_tensorflow_reads(saved):
    record = TrackableObjectGraph.FromString(tf.train.load_variable(saved, RECORD))
    expected = {each.checkpoint_key: each.full_name for node in record.nodes for each in node.attributes}
    found = names(cli("checkpoint", saved))
    assert found == {**expected, RECORD: None} and list(found) == sorted(found)
    assert found["layers/10" + SUFFIX] == "layer_10/kernel"
    assert set(names(cli("checkpoint", TRAINED)).values()) == {None}


def test_listing_names_loads_neither_numpy_nor_tensorflow(saved):
    program = (
        "import sys; from tfctl.cli import main; main(['checkpoint', 'model']);"
        "print('numpy' in sys.modules, 'libtensorflow' in open('/proc/self/maps').read())"
    )
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "layer_10/kernel" in shown and shown.endswith("False False\n")


def test_the_table_counts_as_people_do(saved):
    rows = re.findall(r"layer_(\d+)/kernel +layers/(\d+) ", text("checkpoint", saved)[1])
    assert rows == [(str(number), str(number)) for number in range(12)]


@pytest.mark.parametrize("length", [5, 28, 50])
def test_the_table_fits_80_columns(length, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    key, name = "k" * length, "n" * length
    tf.train.Checkpoint(**{key: tf.Variable(np.ones((10, 10, 10), "float32"), name=name)}).write("model")
    shown = text("checkpoint", "model")[1]
    assert key in shown and name in shown and "float32" in shown and max(map(len, shown.splitlines())) <= 80


def test_a_tensor_by_name_or_by_key(saved):
    def value(name):
        return cli("checkpoint", saved, "--tensor", name)["value"]["values"]

    assert value("layer_10/kernel") == value("layer_10/kernel:0") == value("layers/10") == [10] * 4
    assert value("second") == [2]
    ambiguous = cli("checkpoint", saved, "--tensor", "Variable", status=2)
    assert "second and third" in ambiguous.said("unknown-name")
    assert "layer_7/kernel" in cli("checkpoint", saved, "--tensor", "layer_7/kernal", status=2).said("unknown-name")


def test_repartitioning_takes_a_name_and_keeps_the_names(saved):
    report = cli("checkpoint", saved, "--repartition", "layer_3/kernel=2", "-o", "split")
    assert [tensor["variable"] for tensor in report["tensors"] if tensor["slices"]] == ["layer_3/kernel"]
    assert names(report) == names(cli("checkpoint", saved))


@pytest.mark.parametrize("damage", ["missing", "short", "flipped"])
def test_a_listing_survives_a_lost_record(saved, damage):
    keys, shard = list(names(cli("checkpoint", saved))), Path("model.data-00000-of-00001")
    data = shard.read_bytes()
    shard.write_bytes(data[:-20] if damage == "short" else data.replace(b"layer_3/kernel", b"layer_4/kernel"))
    if damage == "missing":
        os.remove(shard)
    assert names(cli("checkpoint", saved)) == dict.fromkeys(keys)


@pytest.mark.parametrize("record", [b"\xff\xff not a message", b"", [b"a", b"b"], 7])
def test_a_record_that_is_something_else(record):
    tf.raw_ops.SaveV2(prefix="odd", tensor_names=[RECORD, "w"], shape_and_slices=["", ""], tensors=[record, 1.0])
    assert names(cli("checkpoint", "odd")) == {RECORD: None, "w": None}
