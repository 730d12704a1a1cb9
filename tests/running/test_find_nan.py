import os
import shlex

import numpy as np
import pytest
import tensorflow as tf
from driving import DEPTH, cli, text, write
from oracle import evaluate, graph_file, save_module, v1
from random_models import RandomModel, control_flow, last_part

SEEDS = range(10 * DEPTH)
PLANTS = {
    "Sqrt": lambda x: tf.sqrt(-1 - x * x, name="planted"),
    "Log": lambda x: tf.sin(tf.math.log(x - x, name="planted")),
    "RealDiv": lambda x: tf.divide(x - x, x - x, name="planted"),
    "Mul": lambda x: tf.sin(tf.multiply(3e38 + x, 10.0, name="planted")),
}
DECOYS = (
    lambda x: x,
    lambda x: tf.where(x * x >= 0, x, tf.math.log(-1 - x * x)),
    lambda x: tf.concat([x, tf.sqrt(-1 - x * x)], 0)[:2],
    lambda x: x + tf.exp(tf.fill([4], -np.inf)),
)


def blamed(build, feed="[1,-2,0]", *flags, status=1):
    with graph_file():
        tf.identity(build(v1.placeholder(tf.float32, [None], name="x")), name="out")
    return cli("run", "model.pb", "--feed", f"x={feed}", "--fetch", "out", "--find-nan", *flags, status=status)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_nan_is_found_among_masked_ones(seed):
    model = RandomModel(seed)
    place, op = model.chance.randrange(len(model.kinds)), model.chance.choice(list(PLANTS))
    decoys = model.chance.choices(DECOYS, (3, 1, 1, 1), k=len(model.kinds))
    model.save("model.pb", lambda number, x: (PLANTS[op] if number == place else decoys[number])(x))
    assert not np.isfinite(evaluate("model.pb", "out:0", {"x:0": np.ones((2, 4))})).all()
    first = cli("run", "model.pb", "--feed", "x=ones", "--fetch", "out", "--find-nan", status=1)["first_nan"]
    assert (last_part(first["node"]), first["op"]) == ("planted", op)
    assert all(each["nan"] == each["inf"] == 0 for each in first["inputs"])


@pytest.mark.parametrize(
    ("build", "op", "reason"),
    [
        (tf.sqrt, "Sqrt", "root of a negative number (-2)"),
        (lambda x: tf.math.log(x * x), "Log", "logarithm of 0"),
        (tf.math.log1p, "Log1p", "a negative number (1 - 2)"),
        (lambda x: x / x, "RealDiv", "0/0"),
        (lambda x: tf.exp(100 * x), "Exp", "overflow: the result for 100 is"),
        (lambda x: x**0.5, "Pow", "-2 to the power 0.5"),
        (tf.asin, "Asin", "(-2)"),
        (lambda x: tf.cast(1e5 * x, tf.float16), "Cast", "too large for float16"),
        (lambda x: tf.reduce_mean(x[:0]), "Mean", "the mean of no elements"),
        (lambda x: tf.sqrt(tf.cast(x, tf.bfloat16)), "Sqrt", "negative"),
        (lambda x: 1 / tf.cast(x, tf.complex64), "RealDiv", "division by zero"),
        (lambda x: x * tf.strings.to_number("nan"), "StringToNumber", "in the data"),
        (lambda x: tf.nn.softmax(tf.exp(100 * x)), "Exp", "overflow"),
    ],
)
def test_the_reason(build, op, reason):
    first = blamed(build)["first_nan"]
    assert first["op"] == op and reason in first["reason"]


def test_the_inputs_ranges_are_shown():
    first = blamed(tf.sqrt)["first_nan"]
    expected = {"name": "x:0", "dtype": "float32", "shape": [3], "min": -2, "max": 1, "nan": 0, "inf": 0}
    assert first["inputs"] == [expected] and first["output"]["nan"] == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.where(x > 0, tf.math.log(x), tf.divide(x, x, name="real")),
        lambda x: tf.concat([tf.math.log(x), tf.sqrt(x, name="real")], 0)[3:],
        lambda x: tf.exp(tf.math.log(x * x) * 100, name="real"),
        lambda x: tf.sqrt(tf.concat([tf.math.log(x), x], 0), name="real")[3:],
        lambda x: tf.nn.softmax(tf.constant([0, 0, -np.inf]) + tf.sqrt(x, name="real")),
        lambda x: tf.cast(tf.argmax(tf.math.log(x)), tf.float32) + tf.sqrt(x, name="real"),
    ],
)
def test_what_is_masked_is_not_to_blame(build):
    assert blamed(build)["first_nan"]["node"] == "real"


def test_clean_outputs():
    report = blamed(lambda x: tf.where(x > 0, tf.math.log(x), 0), "[1,-2,0]", "--repro", "r", status=0)
    assert report["first_nan"] is None and report.codes == [] and not os.path.exists("r")


def test_a_plain_run_points_to_the_flag_and_passes_strict():
    blamed(tf.sqrt)
    assert "--find-nan" in cli("run", "model.pb", "--feed", "x=[-1]", "--strict").said("non-finite")


def test_a_feed():
    first = blamed(lambda x: 2 * x, "[1,NaN]")["first_nan"]
    assert (first["kind"], first["node"], first["output"]["nan"]) == ("feed", "x", 1)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("read", [lambda w: w * 2, lambda w: tf.gather(w, [1])])
def test_a_variable(resource, read):
    def build(x):
        v1.get_variable("sound", initializer=[1.0, 2.0], use_resource=resource)
        weight = v1.get_variable("weight", initializer=[1.0, np.nan], use_resource=resource)
        v1.global_variables_initializer()
        return tf.reduce_sum(x) + read(weight)

    first = blamed(build, "ones", "--init", "init")["first_nan"]
    assert (first["kind"], first["node"]) == ("weight", "weight")


def test_a_value_that_passes_through_a_variable():
    def build(x):
        total = tf.Variable(0.0, name="total")
        v1.global_variables_initializer()
        with tf.control_dependencies([total.assign_add(tf.reduce_sum(tf.sqrt(x, name="real")))]):
            return total.read_value()

    assert blamed(build, "[-1]", "--init", "init")["first_nan"]["node"] == "real"


def test_each_try_starts_from_the_same_state():
    def build(x):
        left = tf.Variable(3.0)
        v1.global_variables_initializer()
        return tf.math.log(left.assign_sub(1.0)) + x

    assert blamed(build, "ones", "--init", "init", status=0)["first_nan"] is None
    report = blamed(build, "ones", "--init", "init", "--repeat", 5)
    assert report["first_nan"]["reason"] == "the logarithm of 0" and "in run 3" in report.said("non-finite")


@pytest.mark.parametrize("is_tf1", [False, True])
def test_the_round_of_a_loop_that_overflows(is_tf1):
    def build(x):
        return v1.while_loop(lambda n, _: n < 20, lambda n, h: (n + 1, tf.multiply(h + 0, h, name="square")), (0, x))[1]

    with control_flow(is_tf1):
        first = blamed(build, "[10]")["first_nan"]
    assert last_part(first["node"]) == "square" and first["inputs"][0]["max"] == pytest.approx(1e32)
    assert first["inside"] == (None if is_tf1 else "while")


@pytest.mark.parametrize("is_tf1", [False, True])
def test_through_a_tensor_array(is_tf1):
    with control_flow(is_tf1):
        first = blamed(lambda x: tf.map_fn(lambda each: tf.sqrt(each, name="real"), x))["first_nan"]
    assert last_part(first["node"]) == "real" and first["inputs"][0]["min"] == -2


def test_random_numbers_are_the_same_in_each_try():
    report = blamed(lambda x: tf.sqrt(tf.random.normal([200])))
    lacking = [value == "nan" for value in report["outputs"][0]["values"]]
    assert report["first_nan"]["output"]["nan"] >= sum(lacking) > 0


def test_the_search_writes_no_file_again():
    def build(x):
        with tf.control_dependencies([tf.print(x, output_stream="file://log.txt")]):
            return tf.sqrt(x)

    blamed(build, "[1,-2,0]", "--trust")
    with open("log.txt") as log:
        assert len(log.readlines()) == 1


class Normalizing(tf.Module):
    def __init__(self):
        self.variance = tf.Variable([1.0, -1.0], name="variance")

    @tf.function
    def scale(self):
        with tf.name_scope("bn"):
            return tf.math.rsqrt(self.variance + 0.001)

    @tf.function
    def serve(self, x):
        return {"y": x * self.scale()}


@pytest.mark.usefixtures("overwriting")
def test_through_calls_and_a_repro_that_shows_it():
    save_module(Normalizing(), "model", tf.TensorSpec([2], name="x"))
    os.mkdir("my report")
    write("my report/graph.pbtxt", "mine")
    write("my report/repro_input_7.npy", "of an earlier repro")
    command = ("run", "model", "--feed", "x=ones", "--repro", "my report")
    report = cli(*command, status=1)
    assert report["first_nan"]["node"].endswith("/bn/Rsqrt")
    assert sorted(os.listdir("my report")) == ["graph.pbtxt", "repro.pbtxt", "repro_input_0.npy"]
    value = np.load("my report/repro_input_0.npy")
    np.testing.assert_allclose(value, [1.001, -0.999])
    assert np.isnan(evaluate("my report/repro.pbtxt", report["first_nan"]["node"] + ":0", {"input_0:0": value})[1])
    (line,) = report["repro"]["commands"]
    assert line in text(*command)[1] and cli(*shlex.split(line)[1:])["outputs"][0]["values"][1] == "nan"


def test_a_repro_cannot_replace_a_file():
    write("taken", "mine")
    assert blamed(tf.sqrt, "[-1]", "--repro", "taken", status=3).codes == ["unwritable"]


@pytest.mark.parametrize("resource", [False, True])
def test_a_gradient_that_spoils_a_weight_for_the_next_run(resource):
    def build(x):
        weight = v1.get_variable("weight", initializer=[0.0, 2.0], use_resource=resource)
        loss = tf.reduce_sum(tf.sqrt(weight * x))
        v1.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")
        v1.global_variables_initializer()
        return loss

    first = blamed(build, "[1,1]", "--init", "init", "--fetch", "train", "--repeat", 3)["first_nan"]
    assert first["op"] == "SqrtGrad" and "slope of a root at 0" in first["reason"]


def test_inputs_are_those_from_before_a_training_step():
    def build(x):
        weight = v1.get_variable("weight", initializer=[-1.0], use_resource=False)
        loss = tf.math.log(weight) * x
        with tf.control_dependencies([loss]):
            v1.assign_add(weight, [5.0], name="train")
        v1.global_variables_initializer()
        return loss

    assert blamed(build, "[1]", "--init", "init", "--fetch", "train")["first_nan"]["inputs"][0]["min"] == -1


def test_where_a_masks_infinity_becomes_nan():
    report = blamed(lambda x: tf.nn.softmax(tf.where(x > 5, x, -np.inf), name="attend"))
    assert report["first_nan"]["becomes_nan"] == "attend" and "a whole row" in report.said("non-finite")
