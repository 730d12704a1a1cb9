"""`diff --run` passes only on proof. TensorFlow's Python API decides whether two models really differ."""

import random

import numpy as np
import pytest
import tensorflow as tf
from driving import DEPTH, cli
from oracle import graph_file, v1

WORDS, WIDTH = 700, 4
OPS = {"tanh": tf.tanh, "relu": tf.nn.leaky_relu, "elu": tf.nn.elu, "softsign": tf.nn.softsign, "sin": tf.sin}
CHANGES = ("weight", "embedding row", "op", "axis", "lost output", "dtype", "output key", "input key", "signature")


class Model(tf.Module):
    """Ids and numbers go through a few layers to two outputs. A second signature gives the hidden layer."""

    def __init__(self, seed, change=None):
        chance, numbers = random.Random(seed), np.random.default_rng(seed)
        depth = chance.randint(1, 3)
        table = numbers.uniform(-1, 1, (WORDS, WIDTH)).astype("f")
        kernels = [numbers.uniform(-1, 1, (WIDTH, WIDTH)).astype("f") for _ in range(depth)]
        self.ops, layer = chance.choices(list(OPS), k=depth), chance.randrange(depth)
        if change == "weight":
            kernels[layer][chance.randrange(WIDTH), chance.randrange(WIDTH)] += 0.1
        if change == "embedding row":
            table[chance.randrange(WORDS)] = 0
        if change == "op":
            self.ops[layer] = chance.choice([op for op in OPS if op != self.ops[layer]])
        self.table, self.kernels, self.change = tf.Variable(table), list(map(tf.Variable, kernels)), change

    def hidden(self, x, ids):
        x += tf.reduce_mean(tf.gather(self.table, ids), axis=1)
        for op, kernel in zip(self.ops, self.kernels, strict=True):
            x = OPS[op](x @ kernel)
        return x

    def serve(self, x, ids):
        hidden = self.hidden(x, ids)
        total = tf.cast(tf.reduce_sum(hidden, 1), tf.float64 if self.change == "dtype" else tf.float32)
        scores = tf.nn.softmax(hidden, axis=0 if self.change == "axis" else 1)
        outputs = {"probs" if self.change == "output key" else "scores": scores}
        return outputs if self.change == "lost output" else {**outputs, "total": total}

    def embed(self, x, ids):
        return {"hidden": self.hidden(x, ids) * (1.01 if self.change == "signature" else 1)}

    def save(self, folder):
        x = tf.TensorSpec([None, WIDTH], tf.float32, "numbers" if self.change == "input key" else "x")
        specs = (x, tf.TensorSpec([None, 2], tf.int64, "ids"))
        functions = {"serving_default": self.serve, "embed": self.embed}
        traced = {
            key: tf.function(each, autograph=False).get_concrete_function(*specs) for key, each in functions.items()
        }
        tf.saved_model.save(self, folder, signatures=traced)
        return folder


def answers(model):
    """By signature and key, for every id."""
    x = tf.constant(np.random.default_rng(0).normal(size=(WORDS // 2, WIDTH)), tf.float32)
    ids = tf.reshape(tf.range(WORDS, dtype=tf.int64), [-1, 2])
    return {**model.serve(x, ids), **model.embed(x, ids)}


def differs_for_a_client(a, b):
    first, second = answers(a), answers(b)
    if b.change == "input key" or {k: v.dtype for k, v in first.items()} != {k: v.dtype for k, v in second.items()}:
        return True
    return not all(np.allclose(first[key], second[key], atol=1e-3) for key in first)


@pytest.mark.parametrize("seed", range(DEPTH * len(CHANGES)))
def test_one_change_that_matters_is_found_and_a_faithful_copy_passes(seed):
    original, changed = Model(seed), Model(seed, CHANGES[seed % len(CHANGES)])
    assert differs_for_a_client(original, changed)
    report = cli("diff", original.save("a"), changed.save("b"), "--run", "--seed", seed, status=1)
    assert "different" in report.codes
    cli("convert", "a", "--freeze", "-o", "frozen.pb")
    assert len(cli("diff", "a", "frozen.pb", "--run", "--seed", seed, "--strict")["outputs"]) == 2
    cli("convert", "a", "--freeze", "--to", "saved-model", "-o", "copy")
    assert len(cli("diff", "a", "copy", "--run", "--seed", seed, "--strict")["outputs"]) == 3


@pytest.mark.parametrize(
    ("change", "narrowing"),
    [
        ("signature", ("--signature", "serving_default")),
        ("axis", ("--fetch", "total")),
        *((change, ("--values-only",)) for change in ("lost output", "dtype", "output key", "input key")),
    ],
)
def test_a_comparison_can_be_narrowed(change, narrowing):
    assert cli("diff", Model(0).save("a"), Model(0, change).save("b"), "--run", *narrowing)["outputs"]


def compared(first, second, *flags, dtype=tf.float32, status=1):
    for name, build in (("a.pb", first), ("b.pb", second)):
        with graph_file(name):
            tf.identity(build(v1.placeholder(dtype, [None, 3], name="x")), name="y")
    return cli("diff", "a.pb", "b.pb", "--run", *flags, status=status)


def test_integers_compare_exactly():
    assert compared(lambda x: x + 10**9, lambda x: x + 10**9 + 1, dtype=tf.int64).codes == ["different"]


def test_the_tolerance_shrinks_with_the_output():
    assert compared(lambda x: x * 1e-9, lambda x: x * 2e-9).codes == ["different"]
    assert compared(lambda x: x * 1e-9, lambda x: x / 1e9, status=0).codes == []


def test_every_place_of_a_one_hot_is_tried():
    gains = np.ones(300, "f")
    report = compared(
        lambda x: tf.one_hot(x, 300) * gains, lambda x: tf.one_hot(x, 300) * np.append(gains[1:], 0), dtype=tf.int32
    )
    assert report.codes == ["different"]


def test_a_class_that_never_changes_proves_nothing():
    def always_the_first(x):
        return tf.argmax(tf.add(x, [1e9, 0, 0]), 1)

    assert "--feed x:0=@FILE" in compared(always_the_first, always_the_first).said("weak-evidence")


TABLE = np.random.default_rng(0).normal(size=(1000, 2)).astype("f")


@pytest.mark.parametrize(
    "read",
    [
        lambda table, x: tf.gather(table, x[:, 0]) + tf.gather(TABLE[:5], x[:, 1]),
        lambda table, x: tf.gather_nd(table, x[:, :1]),
        lambda table, x: tf.constant(table)[: tf.shape(x)[0]],
    ],
)
def test_rows_that_no_input_reaches_are_compared_as_they_are(read):
    other = np.concatenate([TABLE[:-1], [[0, 0]]]).astype("f")
    compared(lambda x: read(TABLE, x), lambda x: read(other, x), dtype=tf.int32)
    compared(lambda x: read(TABLE, x), lambda x: read(TABLE, x), dtype=tf.int32, status=0)


@pytest.mark.parametrize(
    ("dtype", "first", "second"),
    [
        (tf.float32, lambda x: tf.nn.relu(x / 25), lambda x: tf.nn.relu6(x / 25)),
        (tf.int32, tf.identity, tf.abs),
        (tf.int32, tf.identity, lambda x: tf.cast(tf.cast(x, tf.uint8), tf.int32)),
        (tf.string, tf.identity, tf.strings.lower),
        (tf.complex64, tf.identity, tf.math.conj),
    ],
)
def test_a_change_that_only_raw_values_show(dtype, first, second):
    assert compared(first, second, dtype=dtype).codes == ["different"]
