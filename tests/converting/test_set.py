"""--set, in convert and import."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import cli
from oracle import evaluate, graph_file, load, save_module, v1
from PIL import Image
from tensorflow.python.ops import control_flow_ops

X = np.array([[1, -2], [3, 5]], np.float32)
BRANCHING = {"Switch", "RefSwitch", "Merge", "If", "StatelessIf", "Case", "StatelessCase"}


def ops(name):
    graph_def = load(name)
    return {node.op for node in [*graph_def.node, *(n for f in graph_def.library.function for n in f.node_def)]}


@pytest.fixture(params=["switches", "functions"])
def any_control_flow(request):
    if request.param == "switches":
        v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def inputs():
    return v1.placeholder(tf.float32, [None, 2], name="x"), v1.placeholder(tf.bool, [], name="training")


@pytest.mark.parametrize(
    ("any_control_flow", "resource"),
    [("switches", False), ("switches", True), ("functions", True)],
    indirect=["any_control_flow"],
)
def test_batch_norm_freezes_once_training_is_off(any_control_flow, resource):
    with tf.Graph().as_default(), v1.Session() as session:
        (x, training), keep = inputs(), v1.placeholder(tf.float32, name="keep")
        mean = v1.get_variable("mean", initializer=[0.5, 2.0], use_resource=resource)
        extra = v1.placeholder(tf.float32, [], name="noise")

        def train():
            with tf.control_dependencies([v1.assign_sub(mean, tf.reduce_mean(x, 0))]):
                return x + extra

        y = tf.identity(tf.cond(training, train, lambda: x - mean) / keep, name="y")
        session.run(mean.initializer)
        v1.train.Saver().save(session, "./model")
        expected = session.run(y, {x: X, training: False, keep: 0.5, extra: 0})
    assert "training=false" in cli("run", "model.meta", "--fetch", "y", status=2).said("missing-feed")
    freeze = ("convert", "model.meta", "--freeze", "--outputs", "y", "-o", "f.pb", "--set", "keep=0.5")
    assert "variable-write" in cli(*freeze, status=1).codes
    report = cli(*freeze, "--set", "training=false")
    assert [each["name"] for each in report["inputs"]] == ["x:0"] and report["findings"] == []
    assert not ops("f.pb") & {*BRANCHING, "AssignSub", "AssignSubVariableOp"}
    np.testing.assert_array_equal(evaluate("f.pb", "y:0", {"x:0": X}), expected)


@pytest.mark.parametrize("verb", ["convert", "import"])
@pytest.mark.parametrize("value", [False, True])
def test_nested_computed_and_looped_conditions(any_control_flow, verb, value):
    with graph_file():
        (x, training), other = inputs(), v1.placeholder(tf.bool, [], name="other")

        def choose(t):
            return tf.cond(tf.logical_not(training), lambda: t * 2, lambda: tf.ones([2, 2]))

        def loop(t):
            return tf.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, choose(t) + 1), [0, tf.reshape(t, [2, 2])])[1]

        derived = tf.cond(training, lambda: tf.constant(False), lambda: tf.constant(True))
        a = tf.cond(other, lambda: choose(x), lambda: x - 7)
        b = tf.cond(derived, lambda: loop(x), lambda: tf.cond(other, lambda: x, lambda: -x))
        tf.add(a, b, name="y")
    cli(verb, "model.pb", "--set", f"training={value}", "-o", "one.pb")
    for other in (False, True):
        expected = evaluate("model.pb", "y:0", {"x:0": X, "other:0": other, "training:0": value})
        np.testing.assert_array_equal(evaluate("one.pb", "y:0", {"x:0": X, "other:0": other}), expected)
    cli(verb, "model.pb", "--set", f"training={value}", "--set", "other=true", "-o", "two.pb")
    np.testing.assert_array_equal(evaluate("two.pb", "y:0", {"x:0": X}), expected)
    loops = sum(node.op == "Enter" and not node.attr["is_constant"].b for node in load("two.pb").node)
    assert sum(node.op == "Merge" for node in load("two.pb").node) == loops
    assert not ops("two.pb") & {"If", "StatelessIf"}


@pytest.mark.parametrize(("mode", "factor"), [(0, 2), (1, 3), (-1, 5), (9, 5)])
def test_a_case_out_of_range_takes_the_last_branch(mode, factor):
    with graph_file():
        x, _ = inputs()
        tf.identity(
            tf.switch_case(v1.placeholder(tf.int32, [], "mode"), [lambda: x * 2, lambda: x * 3, lambda: x * 5]), "y"
        )
    cli("convert", "model.pb", "--set", f"mode={mode}", "--outputs", "y", "-o", "out.pb")
    assert not ops("out.pb") & BRANCHING
    np.testing.assert_array_equal(evaluate("out.pb", "y:0", {"x:0": X}), X * factor)


@pytest.mark.usefixtures("overwriting")
def test_branches_inside_calls_of_a_saved_model():
    class Model(tf.Module):
        def __init__(self):
            self.mean = tf.Variable([1.0, 2.0])

        @tf.function(autograph=False)
        def layer(self, x, training):
            return tf.cond(training, lambda: x - self.mean.assign_add([1.0, 1.0]), lambda: x - self.mean)

        @tf.function(autograph=False)
        def scale(self, x, double):
            return tf.cond(double, lambda: x * 2, lambda: x * 3)

        @tf.function(autograph=False)
        def serve(self, x, training):
            return {"y": self.scale(self.layer(x, training), training) + self.scale(x, ~training)}

    model = Model()
    save_module(model, "saved", tf.TensorSpec([None, 2], name="x"), tf.TensorSpec([], tf.bool, name="training"))
    expected = model.serve(X, tf.constant(False))["y"]
    cli("convert", "saved", "--set", "training=false", "--to", "saved-model", "-o", "out")
    np.testing.assert_array_equal(
        tf.saved_model.load("out").signatures["serving_default"](x=tf.constant(X))["y"], expected
    )
    for flags in ([], ["--keep-functions"]):
        report = cli("convert", "saved", "--set", "training=false", "--freeze", *flags, "-o", "f.pb")
        (x,), (y,) = report["inputs"], report["outputs"]
        assert not ops("f.pb") & BRANCHING and bool(load("f.pb").library.function) == bool(flags)
        np.testing.assert_array_equal(evaluate("f.pb", y["name"], {x["name"]: X}), expected)


def test_a_merge_keeps_its_numbering_and_a_dead_output_is_refused():
    with graph_file():
        x, training = inputs()
        off, on = control_flow_ops.switch(x, training, name="switch")
        left, right = control_flow_ops.switch(on, v1.placeholder(tf.bool, [], name="other"))
        control_flow_ops.merge([tf.negative(off, name="off"), left, right], name="three")
        control_flow_ops.merge([off, on], name="two")
    cli("convert", "model.pb", "--set", "training=true", "--outputs", "three:1,two:1,switch:1", "-o", "out.pb")
    three, two, passed = evaluate("out.pb", ["three:1", "two:1", "switch:1"], {"x:0": X, "other:0": True})
    assert (three, two, passed.tolist()) == (2, 1, X.tolist())
    assert "off:0" in cli("import", "model.pb", "--set", "training=true", "-t", "off", status=2).said("dead-branch")


def test_import_sets_an_input_of_the_base():
    with graph_file("base.pb"):
        x, training = inputs()
        tf.identity(tf.cond(training, lambda: x * 0, lambda: x + 1), name="features")
    with graph_file():
        tf.negative(v1.placeholder(tf.float32, [None, 2], name="given"), name="y")
    cli("import", "model.pb", "--into", "base.pb", "-m", "given=features", "--set", "training=false", "-o", "out.pb")
    assert not ops("out.pb") & BRANCHING
    np.testing.assert_array_equal(evaluate("out.pb", "y:0", {"x:0": X}), -X - 1)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--set", "trainin=false"], "unknown-name"),
        (["--set", "training=maybe"], "dtype-mismatch"),
        (["--set", "x=[1]"], "shape-mismatch"),
        (["--set", "training"], "usage"),
        (["--set", "training=true", "--set", "training:0=false"], "usage"),
    ],
)
@pytest.mark.parametrize("verb", ["convert", "import"])
def test_a_wrong_setting_writes_nothing(verb, flags, code):
    with graph_file():
        inputs()
    assert cli(verb, "model.pb", *flags, "-o", "out.pb", status=2).codes == [code]
    assert not Path("out.pb").exists()


@pytest.mark.parametrize("words", [["convert"], ["convert", "--outputs", "y"], ["import", "-t", "y"]])
def test_fitting_a_picture_that_is_set_is_noted(words):
    Image.new("RGB", (8, 6)).save("photo.png")
    with graph_file():
        tf.identity(v1.placeholder(tf.float32, [1, 3, 4, 3], name="x"), name="y")
    report = cli(words[0], "model.pb", *words[1:], "--set", "x=@photo.png", "-o", "set.pb")
    assert "resized to 4 wide and 3 high" in report.said("picture-fitted")
