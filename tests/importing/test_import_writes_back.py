"""What `import -o` saves is what came in, but for what was asked."""

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, text
from oracle import dense_graph, evaluate, graph_file, load, node, save, v1

X = np.arange(16, dtype=np.float32).reshape(4, 4)


def old_graph(producer=134):
    graph_def = dense_graph()
    graph_def.versions.producer = producer
    for key in set(node(graph_def, "logits").attr) - {"T", "transpose_a"}:
        del node(graph_def, "logits").attr[key]
    node(graph_def, "w").attr["_output_shapes"].list.shape.append(tf.TensorShape([4, 3]).as_proto())
    node(graph_def, "probs").input[0] = "logits:0"
    return graph_def


@pytest.mark.parametrize("producer", [134, 2000])
def test_nodes_and_producer_are_saved_as_they_came(producer):
    old = old_graph(producer)
    report = cli("import", save(old), "-m", "x=images", "-o", "out.pb")
    assert report["created"] == [{"name": "images", "dtype": "float32", "shape": [None, 4]}]
    saved = load("out.pb")
    node(old, "logits").input[0] = "images"
    assert list(saved.node[1:]) == list(old.node) and saved.versions.producer == producer


@pytest.mark.parametrize("flags", [["--uniquify-names"], ["--prefix", "x", "--uniquify-prefix"]])
def test_renamed_nodes_and_those_of_the_base_gain_no_attribute(flags):
    cli("import", save(old_graph(2000)), "--into", save(old_graph(), "base.pb"), *flags, "-o", "out.pb")
    saved = load("out.pb")
    assert [set(each.attr) for each in saved.node] == 2 * [set(each.attr) for each in old_graph().node]
    assert saved.versions.producer == 134


@pytest.mark.parametrize("in_calls", [False, True])
def test_a_new_batch_size(in_calls):
    def layer(x):
        y = tf.matmul(x, tf.ones([4, 3]))
        return tf.cond(tf.reduce_sum(y) > 0, lambda: y * 2, lambda: y) if in_calls else y

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [1, 4], name="x")
        dense = tf.function(lambda x: x + 1, autograph=False) if in_calls else (lambda x: x + 1)
        tf.identity(dense(x), name="hidden")
        tf.identity((tf.function(layer, autograph=False) if in_calls else layer)(x), name="y")
    save(graph.as_graph_def(add_shapes=True))
    mapping = ("--placeholder", "x4:float32:4x4", "-m", "x=x4")
    report = cli("import", "model.pb", *mapping, "-t", "hidden", "-t", "y", "-o", "out.pb", "--strict")
    assert [each["shape"] for each in report["return_tensors"]] == [[4, 4], None if in_calls else [4, 3]]
    expected = np.concatenate([evaluate("model.pb", "y:0", {"x:0": row[None]}) for row in X])
    np.testing.assert_array_equal(evaluate("out.pb", "y:0", {"x4:0": X}), expected)


def test_a_batch_size_that_a_call_holds_as_a_constant_is_refused():
    with graph_file():
        flatten = tf.function(lambda x: tf.reshape(x, [4]), autograph=False)
        tf.identity(flatten(v1.placeholder(tf.float32, [1, 4], name="x")), name="y")
    report = cli("import", "model.pb", "--placeholder", "x4:float32:4x4", "-m", "x=x4", "-t", "y", status=1)
    assert "Reshape" in report.said("shape-mismatch")


def test_notes_that_stay_true_are_kept():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        tf.identity(tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x), name="y")
        tf.negative(x, name="z")
    save(graph.as_graph_def(add_shapes=True))
    report = cli("import", "model.pb", "--placeholder", "x4:float32:4x4", "-m", "x=x4", "-t", "y", "-t", "z")
    assert [each["shape"] for each in report["return_tensors"]] == [[None, 4], [4, 4]]


def test_cast_bridges_a_dtype():
    args = ("import", save(dense_graph()), "--placeholder", "pixels:uint8:?x4", "-m", "x=pixels", "-o", "out.pb")
    assert "--cast" in cli(*args, status=1).said("dtype-mismatch")
    assert cli(*args, "--cast")["findings"] == []
    expected = evaluate("model.pb", "probs:0", {"x:0": X})
    np.testing.assert_array_equal(evaluate("out.pb", "probs:0", {"pixels:0": X.astype(np.uint8)}), expected)
    words = cli("import", "model.pb", "--placeholder", "s:string", "-m", "x=s", "--cast", status=1)
    assert "--cast" not in words.said("dtype-mismatch")


@pytest.mark.parametrize("value", ["false", "True", "1.0", "0"])
def test_a_placeholder_named_like_a_value_points_to_set(value):
    with graph_file():
        tf.logical_not(v1.placeholder(tf.bool, [], name="is_training"))
    assert f"--set is_training={value}" in cli("import", "model.pb", "-m", f"is_training={value}", status=2).said(
        "named-like-value"
    )
    assert cli("import", "model.pb", "--set", f"is_training={value}")["findings"] == []
    status, out, err = text("import", "model.pb", "-m", "is_training=falsehood")
    assert (status, err) == (0, "") and "falsehood  bool  scalar" in out
