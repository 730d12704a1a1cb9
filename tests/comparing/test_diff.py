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
        (tf.sqrt, lambda x: tf.where(x < 0, np.nan, tf.sqrt(tf.abs(x))), 0),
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
    for name in "ef":
        with graph_file(name):
            x = v1.placeholder(tf.float32, [2], name="x")
            tf.abs(x, name=name), tf.negative(x, name=name * 2)
    assert cli("diff", "e", "f", "--run", status=2).codes == ["no-common-output"]


def test_a_lone_output_on_each_side_is_paired():
    a = build("a", lambda x: x + x)
    assert "y:0 is compared with z:0" in cli(
        "diff", a, build("b", lambda x: 2 * x, "x", "z"), "--run", "--strict"
    ).said("paired-output")
    cli("diff", a, build("c", tf.abs, "x", "z"), "--run", status=1)


def shaped(name, shape, function=tf.reduce_sum, dtype=tf.float32, inputs=1):
    with graph_file(name):
        tf.identity(function(tf.add_n([v1.placeholder(dtype, shape, name="x") for _ in range(inputs)])), name="y")
    return name


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ([None, 8, 8, 3], [None, 3, 8, 8], "A seems to have its channels last"),
        ([1, 8, 8, 3], [8, 8, 3], "B seems to have no batch axis"),
        ([None, 8, 8, 3], [None, 9, 9, 3], "images of different sizes"),
        ([None, 8, 8, 3], [None, 8, 8, 1], "numbers of channels"),
        ([None, 64], [None, 8, 8], "A seems to be flattened"),
        ([2, 5], [4, 5], "batch sizes"),
    ],
)
def test_inputs_of_other_shapes_are_explained(first, second, reason):
    said = cli("diff", shaped("a", first), shaped("b", second), "--run", status=1).said("shape-mismatch")
    assert reason in said and all("x".join(str(n or "?") for n in shape) in said for shape in (first, second))


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (tf.transpose, "5x2", "transposed"),
        (lambda x: x[:, 1:], "2x4", "classes"),
        (lambda x: x[..., None], "2x5x1", "squeezed"),
        (lambda x: tf.argmax(x, 1), "2", "B lacks the last axis"),
    ],
)
def test_outputs_of_other_shapes_are_explained(function, shape, reason):
    report = cli("diff", shaped("a", [2, 5], tf.abs), shaped("b", [2, 5], function), "--run", status=1)
    assert f"2x5 in A and {shape} in B" in report.said("shape-mismatch") and reason in report.said("shape-mismatch")
    assert report["outputs"][0]["shape_a"] == [2, 5]


def test_generated_inputs_are_limited_in_total():
    def size(x):
        return tf.raw_ops.Size(input=x)

    many = shaped("a", [3000, 3000], inputs=6)
    assert "--feed x:0=random" in cli("diff", many, many, "--run", status=2).said("too-large")
    words = shaped("b", [2000, 1000], size, tf.string)
    assert cli("diff", words, words, "--run", status=2).codes == ["too-large"]
    large = shaped("c", [8000, 8000], size, tf.uint8)
    cli("diff", large, large, "--run", status=2)
    cli("diff", large, large, "--run", "--feed", "x=zeros")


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
