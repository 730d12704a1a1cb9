import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, TRAINED, cli, spawn_json, write
from oracle import dense_graph, graph_file, save, save_module, trained, v1

from tfctl.runtime import dtypes


def values(report, number=0):
    return report["outputs"][number]["values"]


def identity(dtype, shape=None):
    with graph_file():
        tf.identity(v1.placeholder(dtype, shape, name="x"), name="y")
    return "model.pb"


def test_the_tensor_object():
    report = cli(
        "run",
        identity(tf.float32),
        "--feed",
        "x=[[1, NaN], [-inf, 2]]",
        "--fetch",
        "y",
        "--fetch",
        "x",
        "--device",
        "cpu:1",
    )
    assert report["outputs"][0] == {
        "name": "y:0",
        "dtype": "float32",
        "shape": [2, 2],
        "values": [1, "nan", "-inf", 2],
        "sum": "nan",
        "min": "nan",
        "max": "nan",
        "key": None,
    }
    assert report["outputs"][1]["name"] == "x:0" and report["device"].endswith("CPU:1")
    output = cli("run", identity(tf.int64), "--feed", f"x={[2**63 - 1] * 150}")["outputs"][0]
    assert (len(output["values"]), output["sum"]) == (100, 150 * (2**63 - 1))


@pytest.mark.parametrize("dtype", [*dtypes.PLAIN, "qint8", "float8_e5m2"])
def test_every_dtype(dtype):
    report = cli("run", identity(tf.as_dtype(dtype), [None]), "--feed", "x=[1, 0]", "-o", "y.npy")
    assert report["outputs"][0]["dtype"] == dtype
    assert np.load("y.npy").tolist() == ([b"1", b"0"] if dtype == "string" else [1, 0])
    assert cli("run", "model.pb", "--feed", "x=random:3")["outputs"][0]["shape"] == [3]


def test_strings():
    assert values(cli("run", identity(tf.string), "--feed", "x=@" + write("blob", b"caf\xc3\xa9\xff" + bytes(40)))) == [
        "café\\xff" + "\0" * 40
    ]
    assert values(cli("run", "model.pb", "--feed", "x=__import__('os')")) == ["__import__('os')"]


@pytest.mark.parametrize(
    ("value", "code"),
    [
        ("[1.5]", "dtype-mismatch"),
        ("[256]", "dtype-mismatch"),
        ("[-1]", "dtype-mismatch"),
        ("[[1], 2]", "shape-mismatch"),
        ("ones:99999999999", "too-large"),
        ("[1", "usage"),
    ],
)
def test_values_that_do_not_fit(value, code):
    assert cli("run", identity(tf.uint8, [None]), "--feed", f"x={value}", status=2).codes == [code]


def test_pickles_are_never_loaded():
    np.save("object.npy", np.array([{}], object))
    assert cli("run", identity(tf.float32), "--feed", "x=@object.npy", status=3).codes == ["wrong-format"]


def test_any_tensor_can_be_fed_and_is_checked():
    graph = dense_graph()
    graph.node.add(name="unrelated", op="NotAnOp", device="/gpu:5")
    assert values(cli("run", save(graph), "--feed", "logits=zeros", "--fetch", "probs")) == pytest.approx([1 / 3] * 3)
    assert "?x3" in cli("run", "model.pb", "--feed", "logits=ones:2x2", "--fetch", "probs", status=2).said(
        "shape-mismatch"
    )
    assert cli("run", "model.pb", "--feed", "z=1", "--fetch", "prob", status=2).codes == ["unknown-name"] * 2


def test_all_missing_feeds_at_once_and_defaults_left_alone():
    with graph_file():
        a, b = (v1.placeholder(tf.float32, [None, 2], name=name) for name in "ab")
        tf.multiply(a + b, v1.placeholder_with_default(0.5, [], name="keep_prob"), name="y")
    flags = cli("run", "model.pb", status=2)["findings"][0]["hint"].removeprefix("Add: ").split()
    assert flags == ["--feed", "a=ones:1x2", "--feed", "b=ones:1x2"] and values(cli("run", "model.pb", *flags)) == [
        1,
        1,
    ]


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("parts", [1, 2])
def test_the_checkpoint_beside_a_meta_file(resource, parts):
    batch, expected = trained(resource=resource, parts=parts)
    os.rename("ckpt", "run[1]")
    np.save("x.npy", batch)
    assert values(cli("run", "run[1]/model.meta", "--feed", "x=@x.npy")) == pytest.approx(expected.ravel())
    shutil.copy("run[1]/model.meta", "alone.meta")
    assert values(cli("run", "alone.meta", "--feed", "x=@x.npy", "--checkpoint", "run[1]")) == pytest.approx(
        expected.ravel()
    )
    assert values(cli("run", "alone.meta", "--fetch", "keep_prob")) == [1]
    assert "--init init" in cli("run", "alone.meta", "--feed", "x=ones", status=4).said("uninitialized")
    assert sum(values(cli("run", "alone.meta", "--feed", "x=ones", "--init", "init"))) == pytest.approx(1)


def test_a_checkpoint_from_another_model():
    trained()
    assert (
        cli("run", "ckpt/model.meta", "--feed", "x=ones", "--checkpoint", TRAINED, status=3)["findings"][0]["where"]
        == "w, b"
    )


class Lookups(tf.Module):
    def __init__(self):
        self.words = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(write("words.txt", "a\nb\n"), tf.string, -2, tf.int64, -1), -1
        )
        self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.counts.insert(["b"], tf.constant([10], tf.int64))
        self.calls = tf.Variable(0)

    @tf.function
    def serve(self, word):
        return {"id": self.words.lookup(word) + self.counts.lookup(word), "calls": self.calls.assign_add(1)}


def test_saved_model_with_assets_and_tables_runs_exactly_once():
    save_module(Lookups(), "sm", tf.TensorSpec([None], tf.string))
    os.remove("words.txt")
    os.rename("sm", "moved[1]")
    report = spawn_json(
        "run",
        "moved[1]",
        "--feed",
        'word=["b", "a", "z"]',
        "--fetch",
        "id",
        "--fetch",
        "calls",
        "--profile",
        "-o",
        "out.npz",
    )
    assert [(o["key"], o["values"]) for o in report["outputs"]] == [("id", [11, 0, -1]), ("calls", [1])]
    assert np.load("out.npz")["id"].tolist() == [11, 0, -1] and report["latency"] is None
    report = cli("run", "moved[1]", "--feed", "word=zeros", "--fetch", "calls", "--repeat", 5)
    assert values(report) == [6] and report["latency"]["min"] <= report["latency"]["p50"] <= report["latency"]["p99"]


def test_profile_and_trace():
    report = cli("run", CLASSIFIER, "--feed", "x=ones", "--profile", "--trace", "t.json")
    assert {"MatMul", "Softmax"} <= {op["op"] for op in report["profile"]["ops"]}
    spans = {event["name"] for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"}
    assert spans == {each["name"] for each in report["profile"]["nodes"]} >= {"logits", "probs"}


def test_what_cannot_run_here():
    with graph_file():
        with tf.device("/gpu:7"):
            tf.constant(1, name="pinned")
        v1.py_func(abs, [1.0], tf.float32, name="python")
        tf.gather([1], v1.placeholder(tf.int32, name="at"), name="fails")
    assert "--clear-devices" in cli("run", "model.pb", "--fetch", "pinned", status=6).said("device-pin")
    assert values(cli("run", "model.pb", "--fetch", "pinned", "--clear-devices")) == [1]
    assert spawn_json("run", "model.pb", "--fetch", "python", status=4).codes == ["python-op"]
    assert "at fails: indices[0] = 5" in cli("run", "model.pb", "--fetch", "fails", "--feed", "at=[5]", status=4).said(
        "run-failed"
    )
