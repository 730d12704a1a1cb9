import os
import shlex

import numpy as np
import pytest
import tensorflow as tf
from driving import DEPTH, cli
from oracle import graph_file, save_module, v1
from random_models import WEIGHTED, RandomModel, last_part

SEEDS = range(8 * DEPTH)
W = np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4)


def compared(build_a, build_b, *flags, status=1):
    for name, build in (("a.pb", build_a), ("b.pb", build_b)):
        with graph_file(name):
            tf.identity(build(v1.placeholder(tf.float32, [3, 4], name="x")), name="out")
    return cli("diff", "a.pb", "b.pb", "--run", "--fetch", "out", *flags, status=status)


def located(build_a, build_b):
    return compared(build_a, build_b, "--locate")["first_difference"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_changed_weight_is_found(seed):
    model = RandomModel(seed)
    model.save("a.pb")
    place = model.chance.choice([number for number, kind in enumerate(model.kinds) if kind in WEIGHTED])
    model.weights[place][0, model.chance.randrange(4)] += 0.5
    model.save("b.pb", prefix=model.chance.choice(["", "copy"]))
    report = cli("diff", "a.pb", "b.pb", "--run", "--fetch", "out", "--atol", 0, "--rtol", 0, "--locate", status=1)
    first = report["first_difference"]
    assert (last_part(first["a"]), last_part(first["b"]), first["cause"]) == (f"step{place}", f"step{place}", "weight")
    assert first["max_abs_diff"] > 0


def test_an_op_under_another_name():
    first = located(lambda x: tf.nn.relu(x @ W) @ W, lambda x: tf.tanh(x @ W) @ W)
    assert (first["a"], first["b"], first["cause"]) == ("Relu:0", "Tanh:0", "op")


def test_an_attribute():
    first = located(lambda x: tf.nn.leaky_relu(x - 1, 0.1) @ W, lambda x: tf.nn.leaky_relu(x - 1, 0.3) @ W)
    assert (first["op"], first["cause"], first["differences"]) == (
        "LeakyRelu",
        "attribute",
        ["the attribute alpha: 0.1 -> 0.3"],
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_node_that_one_lacks(order):
    first = located(*[lambda x: tf.nn.relu(x - 1) @ W, lambda x: (x - 1) @ W][::order])
    assert (first["op"], first["cause"]) == ("MatMul", "inputs") and "Relu" in first["differences"][0]


def test_numbers_against_strings():
    first = located(tf.tanh, tf.as_string)
    assert (first["differences"], first["max_abs_diff"]) == (["the op is Tanh in A and AsString in B"], None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_that_gives_its_input_back(order):
    first = located(*[lambda x: x, tf.tanh][::order])
    assert first["cause"] == "op" and "Tanh" in first["differences"][0]


def test_a_weight_in_another_dtype():
    def build(dtype):
        return lambda x: tf.cast(tf.cast(x, dtype) * tf.constant(3, dtype, name="scale"), tf.float32)

    assert "the weight scale differs in dtype" in located(build(tf.float16), build(tf.float32))["differences"]


def test_swapped_inputs():
    first = located(lambda x: tf.tanh(x) - x, lambda x: x - tf.tanh(x))
    assert (first["op"], first["cause"]) == ("Sub", "inputs")


def test_a_difference_that_reaches_no_output_is_passed_over():
    def build(unused, used):
        return lambda x: tf.add(
            tf.nn.relu(-tf.abs(x @ (W * unused))), tf.multiply(x, tf.constant(used, name="scale"), name="real")
        )

    first = located(build(1, 1.0), build(2, 3.0))
    assert first["a"] == "real:0" and first["differences"] == ["the weight scale differs: 1.0 -> 3.0"]


def test_rounding_and_folded_weights_are_passed_over():
    first = located(
        lambda x: tf.add(tf.identity(tf.matmul(x, W, name="product") / 3.0) + 1, 1.0, name="real"),
        lambda x: tf.add(tf.matmul(x, W / 3, name="product") + 1, 1.1, name="real"),
    )
    assert first["a"] == "real:0"


def test_a_slight_difference_that_grows():
    def build(scale):
        return lambda x: (tf.multiply(x, scale, name="real") - x) * 1e6

    assert located(build(1.0), build(1.000001))["a"] == "real:0"


def test_layers_that_were_numbered_anew():
    def build(first, weights):
        def layers(x):
            for number, weight in enumerate(weights, first):
                with tf.name_scope(f"dense_{number}"):
                    x = tf.tanh(x @ weight)
            return x

        return layers

    first = located(build(0, [W, W.T, -W]), build(1, [W, W.T, W]))
    assert (first["a"], first["b"], first["cause"]) == ("dense_2/matmul:0", "dense_3/matmul:0", "weight")


def test_only_the_wide_round_differs():
    first = located(lambda x: tf.maximum(x, -1.0) + 1, lambda x: tf.maximum(x, -2.0) + 1)
    assert (first["op"], first["max_abs_diff"]) == ("Maximum", 1)


def test_agreement_locates_nothing():
    report = compared(tf.tanh, tf.tanh, "--repro", "r", status=0)
    assert report["first_difference"] is None and report.codes == [] and not os.path.exists("r")
    assert cli("diff", "a.pb", "b.pb", "--locate", status=2).codes == ["usage"]


class Recurrent(tf.Module):
    def __init__(self, table, kernel):
        self.table, self.kernel = tf.Variable(table, name="table"), tf.Variable(kernel, name="kernel")

    @tf.function
    def serve(self, ids):
        rows, state = tf.gather(self.table, ids % 4, name="embed"), tf.zeros([1, 4])
        for step in tf.range(3):
            state = tf.tanh(tf.matmul(state + rows[step], self.kernel, name="mix"))
        return {"state": state}


@pytest.mark.parametrize(
    ("table", "kernel", "node", "weight"), [(W + 1, W, "embed", "table"), (W, W.T, "mix", "kernel")]
)
def test_a_model_against_a_frozen_copy(table, kernel, node, weight):
    save_module(Recurrent(W, W), "a", tf.TensorSpec([3], tf.int32, name="ids"))
    save_module(Recurrent(table, kernel), "b", tf.TensorSpec([3], tf.int32, name="ids"))
    cli("convert", "b", "--freeze", "-o", "b.pb")
    report = cli("diff", "a", "b.pb", "--run", "--repro", "r", status=1)
    first = report["first_difference"]
    assert (last_part(first["a"]), last_part(first["b"]), first["cause"]) == (node, node, "weight")
    assert weight in first["differences"][0] and bool(first["inside"]) == (node == "mix")
    a, b = (cli(*shlex.split(line)[1:])["outputs"][0]["values"] for line in report["repro"]["commands"])
    assert np.abs(np.subtract(a, b)).max() == pytest.approx(first["max_abs_diff"])


class Counting(tf.Module):
    def __init__(self, step):
        self.calls, self.step = tf.Variable(0.0), step

    @tf.function
    def serve(self, x):
        return {"y": tf.multiply(x + self.calls.assign_add(1.0), self.step, name="real")}


def test_each_try_starts_from_the_same_state():
    for name, step in (("a", 1.0), ("b", 2.0)):
        save_module(Counting(step), name, tf.TensorSpec([1], name="x"))
    first = cli("diff", "a", "b", "--run", "--feed", "x=[2]", "--locate", status=1)["first_difference"]
    assert (last_part(first["a"]), first["max_abs_diff"]) == ("real", 3)


def dropout(x):
    return tf.nn.dropout(tf.tile(x, [20, 1]), 0.5)


def test_a_random_op_is_named():
    assert "RandomUniform" in compared(dropout, dropout).said("random-op")
    assert located(dropout, dropout)["cause"] == "random"
    assert "RandomUniform) in A" in compared(dropout, lambda x: tf.tile(x, [20, 1])).said("random-op")
    assert "RandomUniform" in cli("convert", "a.pb", "--freeze", "-o", "f.pb", "--strict").said("random-op")


def test_a_cause_behind_a_random_op_is_still_found():
    report = compared(lambda x: dropout(x) + 1, lambda x: dropout(x) + 2, "--locate")
    assert "also differ" in report.said("random-op") and report["first_difference"]["cause"] == "weight"


def test_a_random_op_that_changes_nothing_is_not_named():
    def build(shift):
        return lambda x: v1.cond(tf.size(x) < 0, lambda: tf.nn.dropout(x, 0.5), lambda: x) + shift

    assert compared(build(1), build(2)).codes == ["different"]


@pytest.mark.parametrize(
    ("build", "flags", "said"),
    [
        (lambda x: tf.sqrt(-1 - x * x), (), "only NaN"),
        (lambda x: tf.nn.relu(-tf.abs(x)), (), "the same out:0 for differing inputs"),
        (lambda x: x * 0, ("--feed", "x=random"), "for differing inputs"),
    ],
)
def test_weak_evidence(build, flags, said):
    found = compared(build, build, *flags).said("weak-evidence")
    assert found.startswith("error") and said in found


@pytest.mark.parametrize(
    ("build", "flags"), [(tf.math.log, ()), (tf.tanh, ("--feed", "x=ones")), (lambda x: tf.constant([1.0, 1.0]), ())]
)
def test_sound_evidence(build, flags):
    assert "weak-evidence" not in compared(build, build, *flags, "--strict", status=0).codes


def test_an_unchanging_class_beside_its_scores_passes_strict():
    def build(x):
        tf.argmax(tf.add(x, [0, 100, 0, 0]), 1, name="class")
        return x

    assert compared(build, build, "--fetch", "class", "--strict", status=0).codes == []


def test_words_are_drawn_from_the_tables():
    for name, number in (("a.pb", 2), ("b.pb", 3)):
        with graph_file(name):
            table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["b"], [number]), 0, name="words")
            tf.identity(table.lookup(v1.placeholder(tf.string, [1], name="x")), name="out")
    assert cli("diff", "a.pb", "b.pb", "--run", status=1).codes == ["different"]
    first = cli("diff", "a.pb", "b.pb", "--run", "--feed", 'x=["b"]', "--locate", status=1)["first_difference"]
    assert first["cause"] == "weight" and "the table words" in first["differences"][0]


def test_a_nan_in_a_weight_is_called_that():
    (said,) = located(lambda x: x @ W, lambda x: x @ np.where(W == 1, np.nan, W))["differences"]
    assert said.endswith("in 1 of 16 elements, with all finite in A and 1 NaN in B")


@pytest.mark.parametrize("flags", [(), ("--feed", "x=random", "--fetch", "sum"), ("--fetch", "copy/sum")])
def test_a_copy_under_a_prefix(flags):
    with graph_file("a.pb"):
        x, z = (v1.placeholder(tf.float32, [2], name=name) for name in "xz")
        tf.add(x, z, name="sum"), tf.subtract(x, z, name="gap")
    cli("import", "a.pb", "--prefix", "copy", "-o", "b.pb")
    assert cli("diff", "a.pb", "b.pb", "--run", *flags).codes == []
