"""Makes the benchmarks' inputs in the current folder. A process of its own, so that its memory is not counted."""

import gzip
import os
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from datasets import DATASETS

v1 = tf.compat.v1
FLOAT = {"T": {"type": 1}}
PLACEHOLDER = {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": 1}}}


def save(graph_def, name):
    with open(name, "wb") as file:
        file.write(str(graph_def).encode() if name.endswith(".pbtxt") else graph_def.SerializeToString())


def chain(length):
    names = ["x", *(f"layer{n // 10}/relu{n}" for n in range(length - 2)), "y"]
    nodes = [{"name": name, "op": "Relu", "input": [names[n]], "attr": FLOAT} for n, name in enumerate(names[1:])]
    return v1.GraphDef(node=[PLACEHOLDER, *nodes], versions={"producer": 1000})


def heavy(megabytes):
    graph = v1.GraphDef(node=[PLACEHOLDER], versions={"producer": 1000})
    value, last = tf.make_tensor_proto(np.ones(2_500_000, np.float32)), "x"
    for n in range(megabytes // 10):
        graph.node.add(name=f"w{n}", op="Const", attr={"dtype": {"type": 1}, "value": {"tensor": value}})
        last = graph.node.add(name=f"sum{n}", op="AddV2", input=[last, f"w{n}"], attr=FLOAT).name
    graph.node.add(name="y", op="Identity", input=[last], attr=FLOAT)
    return graph


def model(layers):
    with tf.Graph().as_default(), v1.Session() as session:
        hidden = x = v1.placeholder(tf.float32, [None, 64], name="x")
        for n in range(layers):
            weights, bias = (
                v1.get_variable(f"layer{n}/{name}", shape) for name, shape in (("w", [64, 64]), ("b", [64]))
            )
            hidden = tf.nn.relu(hidden @ weights + bias)
        y = tf.identity(hidden, name="y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, f"model{layers}", {"x": x}, {"y": y})


def records(name, size, opener=open):
    block = np.random.default_rng(0).integers(0, 64, 2**20, np.uint8).tobytes()
    with opener(name, "wb") as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])


if not os.path.exists("done"):
    for nodes in (20, 200, 20_000, 200_000):
        for suffix in ("pb", "pbtxt"):
            save(chain(nodes), f"chain{nodes}.{suffix}")
    save(heavy(500), "heavy.pb")
    model(5), model(50)
    keras.applications.EfficientNetB0(weights=None).export("efficientnet", verbose=False)
    np.save("x.npy", np.ones((8, 64), np.float32))
    both = 3073 * 16
    for name, megabytes in (("100MB", 100), ("200MB", 200), ("1GB", 1000), ("2GB", 2000)):
        records(name, megabytes * 10**6 // both * both)
    records("256MiB.gz", 2**28 // both * both, partial(gzip.open, compresslevel=6))
    for name, dataset in DATASETS.items():
        variant = tf.data.experimental.to_variant(dataset())
        tf.io.write_file(name, tf.raw_ops.DatasetToGraphV2(input_dataset=variant))
    Path("done").touch()
