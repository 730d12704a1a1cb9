"""Random graphs with one fault planted in them, in plain nodes, calls, loops and branches of TF1 and TF2."""

import contextlib
import random

import numpy as np
import tensorflow as tf
from oracle import graph_file, v1

WIDTH = 4
STEPS = {
    "matmul": lambda x, other, w, name: tf.matmul(x, w, name=name),
    "add": lambda x, other, w, name: tf.add(x, w[0], name=name),
    "multiply": lambda x, other, w, name: tf.multiply(x, w[0], name=name),
    "tanh": lambda x, other, w, name: tf.tanh(x, name=name),
    "join": lambda x, other, w, name: tf.add(x, other, name=name),
    "softmax": lambda x, other, w, name: tf.nn.softmax(x, name=name),
}
WEIGHTED = ("matmul", "add", "multiply")
WRAPPERS = ("plain", "call", "loop", "branch")


@contextlib.contextmanager
def control_flow(is_tf1):
    (v1.disable_control_flow_v2 if is_tf1 else v1.enable_control_flow_v2)()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def wrapped(wrapper, body, x):
    if wrapper == "call":
        return tf.function(body, autograph=False)(x)
    if wrapper == "loop":
        return v1.while_loop(lambda n, _: n < 3, lambda n, h: (n + 1, body(h)), (0, x))[1]
    if wrapper == "branch":
        return v1.cond(tf.size(x) > 0, lambda: body(x), lambda: tf.math.log(-1 - x * x))
    return body(x)


class RandomModel:
    """A chain of steps named step0, step1, ..., each of which reaches the output, out."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.is_tf1 = chance.random() < 0.4
        self.kinds = [chance.choice(WEIGHTED), *chance.choices(list(STEPS), k=chance.randint(2, 6))]
        self.wrappers = chance.choices(WRAPPERS, (3, 1, 1, 1), k=len(self.kinds))
        self.others = [chance.randint(0, number) for number in range(len(self.kinds))]
        numbers = np.random.default_rng(seed)
        self.weights = [numbers.uniform(-1, 1, (WIDTH, WIDTH)).astype("float32") for _ in self.kinds]

    def save(self, name, after_step=lambda number, x: x, prefix=""):
        with control_flow(self.is_tf1), graph_file(name):
            tensors = [v1.placeholder(tf.float32, [2, WIDTH], name="x")]
            for number, kind in enumerate(self.kinds):

                def step(x, number=number, kind=kind):
                    weight = self.weights[number] if kind == "matmul" else self.weights[number][:1]
                    other = tensors[self.others[number]]
                    return after_step(number, STEPS[kind](x, other, weight, f"step{number}"))

                with tf.name_scope(prefix) if prefix else contextlib.nullcontext():
                    tensors.append(wrapped(self.wrappers[number], step, tensors[-1]))
            tf.identity(tensors[-1], name="out")
        return name


def last_part(name):
    """Of a node's or tensor's name, without scopes, function and number. A function adds _0 to its results."""
    return name.partition("@")[0].partition(":")[0].rpartition("/")[2].removesuffix("_0")
