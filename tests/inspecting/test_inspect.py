import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
from driving import GRAPHS, cli, text
from oracle import dense_graph, graph_file, save, trained, v1
from tensorflow.python.ops.data_flow_ops import MapStagingArea, StagingArea


def names(specs):
    return [spec["name"] for spec in specs]


def test_summary():
    report = cli("inspect", save(dense_graph()), "--nodes", "--node", "logits:0")
    assert report["inputs"] == [{"name": "x:0", "dtype": "float32", "shape": [None, 4]}]
    assert report["outputs"] == [{"name": "probs:0", "dtype": "float32", "shape": [None, 3]}]
    assert (report["parameters"], report["parameter_bytes"], report["ops"]["MatMul"]) == (12, 48, 1)
    assert names(report["node"]["producers"]) == ["x:0", "w:0"] and report["node"]["consumers"] == ["probs"]
    assert report["node"]["attributes"]["T"] == "float32" and names(report["node_list"]) == [
        "x",
        "w",
        "logits",
        "probs",
    ]
    assert "logits" in cli("inspect", "model.pb", "--node", "logit", status=2).said("unknown-name")


@pytest.mark.parametrize("resource", [False, True])
def test_a_training_graph_puts_the_real_ends_first(resource):
    trained(resource=resource)
    report = cli("inspect", "ckpt/model.meta")
    assert names(report["inputs"]) == ["x:0", "keep_prob:0", "targets:0"]
    assert names(report["outputs"])[0] == "probs:0" and len(report["outputs"]) <= 2
    assert len(text("inspect", "ckpt/model.meta")[1].splitlines()) < 24


def test_a_regression_with_a_hand_made_loss():
    with graph_file():
        a, b = v1.placeholder(tf.float32, name="a"), v1.placeholder(tf.float32, name="b")
        line = tf.add(b * v1.get_variable("slope", []), v1.get_variable("offset", []), name="line")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(tf.abs(line - a)) / 2)
    report = cli("inspect", "model.pb")
    assert (names(report["inputs"]), names(report["outputs"])) == (["b:0", "a:0"], ["line:0"])


def test_a_queue_is_named_as_the_place_to_cut():
    with graph_file():
        queue = tf.queue.FIFOQueue(4, tf.float32, shapes=[2])
        queue.enqueue(tf.random.uniform([2]))
        tf.nn.relu(queue.dequeue_many(3, name="batch"), name="y")
    report = cli("inspect", "model.pb")
    assert report["inputs"] == [{"name": "batch:0", "dtype": "float32", "shape": [3, 2]}] and names(
        report["outputs"]
    ) == ["y:0"]
    assert "--inputs batch:0" in report.said("queue-input")
    assert "wait for ever" in cli("run", "model.pb", status=5).said("deadlock")


def test_ops_that_only_sound_like_chores():
    with graph_file():
        line = v1.TextLineReader().read(tf.queue.FIFOQueue(1, tf.string), name="read")[1]
        tf.tensor_scatter_nd_update(tf.zeros([3]), [[1]], [tf.strings.to_number(line)], name="y")
        tf.constant(1.0) + 1
    report = cli("inspect", "model.pb")
    assert (names(report["inputs"]), names(report["outputs"])[0]) == (["read:1"], "y:0")


def test_deny_op():
    assert "logits" in cli("inspect", save(dense_graph()), "--deny-op", "MatMul", status=1).said("denied-op")
    assert cli("inspect", "model.pb", "--deny-op", "ReadFile")["findings"] == []
    assert cli("inspect", "model.pb", "--deny-op", "matmul", status=2).codes == ["unknown-name"]


def test_names_from_strangers_stay_text():
    graph = dense_graph()
    graph.node.add(name='[red]\x1b]0;x\x07"\\\n\u202e', op="[/bold]", input=["x"])
    _, out, err = text("inspect", save(graph), "--nodes", "--dot", "g.dot")
    assert not set(out + err + Path("g.dot").read_text()) & set("\x1b\x07\u202e")
    assert "[red]\\x1b" in out and "[/bold]" in err


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_dot_folds_scopes():
    trained()
    cli("inspect", "ckpt/model.meta", "--dot", "g.dot")
    drawn = subprocess.run(["dot", "-Tplain", "g.dot"], capture_output=True, text=True, check=True).stdout
    assert '"gradients\\n' in drawn and "gradients/" not in drawn


def test_sound_areas_get_no_warning_and_readers_are_listed():
    with graph_file():
        plain = StagingArea([tf.float32, tf.int32], capacity=2, memory_limit=99, shared_name="plain")
        plain.put([tf.constant(1.0), tf.constant(2)]), plain.get(), plain.size(), plain.peek(0)
        area = MapStagingArea([tf.float32, tf.int32, tf.string], ordered=True, capacity=3, shared_name="map")
        key = tf.constant(1, tf.int64)
        area.put(key, [tf.constant(1.0)], [0]), area.get(key, [1, 2]), area.get(key, [0]), area.size(), area.clear()
        tf.function(lambda: area.get())()
        v1.FixedLengthRecordReader(8, header_bytes=4, name="bytes")
    report = cli("inspect", "model.pb")
    assert report["findings"] == []
    plain, ordered = report["staging_areas"]
    assert (plain["kind"], plain["capacity"], plain["memory_limit"], len(plain["filled_by"])) == ("Stage", 2, 99, 1)
    assert ordered["dtypes"] == ["float32", "int32", "string"] and "@" in ordered["drained_by"][-1]
    assert [(r["name"], r["record_bytes"], r["header_bytes"]) for r in report["readers"]] == [("bytes", 8, 4)]


@pytest.mark.parametrize(
    ("code", "put", "size", "device"),
    [
        ("split-area", {}, {}, "/cpu:1"),
        ("conflicting-attrs", {"capacity": 2}, {"capacity": 3}, ""),
        ("conflicting-attrs", {}, {"dtypes": [tf.int32]}, ""),
        ("memory-limit-miscount", {"memory_limit": 64}, {"memory_limit": 64}, ""),
    ],
)
def test_area_mistakes(code, put, size, device):
    area = {"shared_name": "a", "dtypes": [tf.float32] * 2}
    with graph_file():
        tf.raw_ops.OrderedMapStage(key=1, indices=[0, 1], values=[1.0, 2.0], **area | put)
        with tf.device(device):
            tf.raw_ops.OrderedMapSize(**area | size)
    assert set(cli("inspect", "model.pb").codes) - {"device-pin"} == {code}


def test_unshared_areas():
    assert "put and get" in cli("inspect", GRAPHS / "stuck_pipeline.pbtxt").said("unshared-area")
    with graph_file():
        tf.raw_ops.MapStage(key=1, indices=[0], values=[1.0], dtypes=[tf.float32], shared_name="a")
        tf.raw_ops.OrderedMapUnstage(key=1, indices=[0], dtypes=[tf.float32], shared_name="a")
    assert cli("inspect", "model.pb", "--strict", status=1).codes == ["unshared-area"]
