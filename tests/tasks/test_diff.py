import numpy as np
import pytest
import tensorflow as tf
from driving import cli
from oracle import dense_graph, graph_file, node, save, save_module, v1


def test_order_defaults_and_encodings_do_not_count():
    other = dense_graph()
    del node(other, "logits").attr["transpose_a"]
    node(other, "probs").input[0] = "logits:0"
    weights = node(other, "w").attr["value"].tensor
    weights.float_val.extend(np.frombuffer(weights.tensor_content, "f4"))
    weights.ClearField("tensor_content")
    other.node.reverse()
    report = cli("diff", save(dense_graph(), "a"), save(other, "b"))
    assert report["added"] == report["removed"] == report["changed"] == []


def test_added_removed_and_changed():
    other = dense_graph()
    node(other, "probs").name = "renamed"
    node(other, "logits").attr["transpose_b"].b = True
    weights = node(other, "w").attr["value"].tensor
    weights.tensor_content = (np.frombuffer(weights.tensor_content, "f4") + np.eye(12, dtype="f4")[0] / 4).tobytes()
    report = cli("diff", save(dense_graph(), "a"), save(other, "b"), status=1)
    assert (report["added"], report["removed"]) == (["renamed"], ["probs"])
    assert {c["name"]: c["differences"] for c in report["changed"]} == {
        "w": ["value: differs by up to 0.25 in 1 of 12 elements"],
        "logits": ["transpose_b: false -> true"],
    }


def test_function_bodies_count():
    with graph_file("a") as graph:
        tf.function(tf.abs)(v1.placeholder(tf.float32))
    other = graph.as_graph_def()
    other.library.function[0].node_def[0].op = "Neg"
    assert cli("diff", "a", save(other, "b"), status=1)["functions"]["changed"][0]["differences"] == [
        "Abs: op: Abs -> Neg"
    ]


def build(name, function, input_name="x", output_name="y"):
    with graph_file(name):
        tf.identity(function(v1.placeholder(tf.float32, [None, 16], name=input_name)), name=output_name)
    return name


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        (lambda x: x + x, lambda x: 2 * x, 0),
        (lambda x: tf.sqrt(-1 - x * x), lambda x: x * np.nan, 0),
        (lambda x: x, lambda x: x * np.nan, 1),
        (lambda x: x, lambda x: x + np.inf, 1),
        (lambda x: x, tf.nn.relu, 1),
        (lambda x: x, lambda x: x[:, :2], 1),
    ],
)
def test_with_run_the_outputs_alone_decide(first, second, status):
    (output,) = cli("diff", build("a", first), build("b", second, "renamed"), "--run", status=status)["outputs"]
    assert output["name"] == "y:0" and output["close"] == (status == 0)


def test_tolerances_feeds_and_no_common_output():
    flags = ("diff", build("a", lambda x: x), build("b", lambda x: x + 0.001), "--run")
    assert cli(*flags, "--feed", "x=zeros", status=1)["outputs"][0]["max_abs_diff"] == pytest.approx(0.001)
    cli(*flags, "--atol", 0.01)
    assert cli("diff", "a", build("c", tf.abs, output_name="z"), "--run", status=2).codes == ["no-common-output"]


def test_saved_models_are_compared_with_their_variables():
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    module.serve = tf.function(lambda x: x * module.gain)
    save_module(module, "a", tf.TensorSpec([None], tf.float32))
    module.gain.assign(2.5)
    save_module(module, "b", tf.TensorSpec([None], tf.float32))
    assert cli("diff", "a", "b", status=1)["variables"]["changed"][0]["max_abs_diff"] == 0.5
    cli("diff", "a", "b", "--run", status=1)
    cli("convert", "a", "--freeze", "-o", "frozen.pb")
    cli("diff", "a", "frozen.pb", "--run")


def test_a_signature_input_with_a_default_is_fed():
    for folder, power in (("a", 1), ("b", 2)):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder_with_default([1.0], [None], name="x")
            v1.saved_model.simple_save(session, folder, {"x": x}, {"y": tf.pow(x, power, name="y")})
    cli("diff", "a", "b", "--run", status=1)
