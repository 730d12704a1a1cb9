"""oneDNN is on by default on some CPUs only, so these tests set it both ways."""

import numpy as np
import pytest
import tensorflow as tf
from driving import ENV, spawn_json
from oracle import evaluate, graph_file, v1

FILTER = np.ones((3, 3, 2, 2), "f")


def joinable(x):
    """Each group that oneDNN joins. Some have other nodes between their parts, which a fixed order makes wait."""
    padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], name="pad")
    first = tf.nn.conv2d(padded, tf.reduce_max(x) * FILTER, 1, "VALID", name="first")
    second = tf.nn.conv2d(first, FILTER, 1, "SAME", name="second")
    biased = tf.nn.bias_add(second, tf.reduce_max(x, [0, 1, 2]), name="bias")
    last = tf.transpose(biased, [0, 2, 3, 1], name="to_last")
    third = tf.nn.conv2d(last, np.ones((1, 1, 4, 2), "f"), 1, "SAME", name="third")
    gradient = tf.transpose(third, [0, 3, 1, 2], name="to_first") + 1
    of_bias = tf.raw_ops.BiasAddGrad(out_backprop=gradient, name="of_bias")
    of_filter = v1.nn.conv2d_backprop_filter(
        gradient * 2, [1, 1, 2, 2], gradient, [1, 1, 1, 1], "SAME", name="of_filter"
    )
    return tf.add(tf.reduce_sum(of_bias), tf.reduce_sum(of_filter), name="y")


def in_a_loop(x):
    return tf.while_loop(lambda i, _: i < 1, lambda i, _: (i + 1, joinable(x)), (0, 0.0))[1]


@pytest.mark.parametrize("onednn", ["0", "1"])
@pytest.mark.parametrize(
    ("build", "flags"), [(joinable, ["--profile"]), (joinable, ["--profile", "--memory"]), (in_a_loop, ["--profile"])]
)
def test_no_node_is_joined_with_another(build, flags, onednn):
    with graph_file():
        tf.identity(build(v1.placeholder(tf.float32, [1, 4, 4, 2], "x")), "result")
    env = {**ENV, "TF_ENABLE_ONEDNN_OPTS": onednn}
    report = spawn_json("run", "model.pb", "--feed", "x=ones", "--fetch", "result", *flags, env=env)
    expected = evaluate("model.pb", "result:0", {"x:0": np.ones((1, 4, 4, 2))})
    assert report["outputs"][0]["values"] == pytest.approx([expected], rel=1e-5)
    timed = {node["name"].rpartition("/")[2] for node in report["profile"]["nodes"]}
    assert timed >= {"pad", "first", "second", "bias", "to_last", "third", "to_first", "of_bias", "of_filter"}
