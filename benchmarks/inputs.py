"""Makes the benchmarks' inputs in the current folder. A process of its own, so that its memory is not counted."""

import gzip
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from cases import DIGITS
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


def model(name, layers, width):
    with tf.Graph().as_default(), v1.Session() as session:
        hidden = x = v1.placeholder(tf.float32, [None, width], name="x")
        for n in range(layers):
            weights, bias = (
                v1.get_variable(f"layer{n}/{part}", shape) for part, shape in (("w", [width, width]), ("b", [width]))
            )
            hidden = tf.nn.relu(hidden @ weights + bias)
        y = tf.identity(hidden, name="y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, name, {"x": x}, {"y": y})


def records(name, size, opener=open):
    block = np.random.default_rng(0).integers(0, 64, 2**20, np.uint8).tobytes()
    with opener(name, "wb") as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])


def mobilenets():
    """MobileNetV2 three times: sound, with one weight changed, and with a variance that gives NaN."""
    keras.utils.set_random_seed(0)
    network = keras.applications.MobileNetV2(weights=None)
    images = np.random.default_rng(0).random((8, 224, 224, 3), np.float32)
    for layer in network.layers:
        layer.momentum = 0.0
    network(images, training=True)  # without real statistics in its batch norms, every activation fades to 0
    np.save("images.npy", images)
    network.export("mobilenet", verbose=False)
    network.save("mobilenet.h5")
    Path("mobilenet.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("mobilenet").convert())
    layer = network.get_layer("block_9_expand_BN")
    layer.beta.assign(layer.beta + 0.5)
    network.export("mobilenet_changed", verbose=False)
    layer.moving_variance.assign(-1 - layer.moving_variance)
    network.export("mobilenet_nan", verbose=False)


def classifier():
    """Frozen, with layers of 128, 64 and 10 units."""
    numbers = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        hidden = v1.placeholder(tf.float32, [None, 784], name="x")
        for units in (128, 64, 10):
            weights = numbers.normal(0, 0.1, (hidden.shape[1], units)).astype(np.float32)
            hidden = tf.nn.bias_add(hidden @ weights, np.zeros(units, np.float32))
            hidden = tf.nn.softmax(hidden, name="y_pred") if units == 10 else tf.nn.relu(hidden)
    return graph.as_graph_def()


def tfrecords(name, number, size):
    value = np.random.default_rng(0).bytes(size - 20)
    record = tf.train.Example(features={"feature": {"data": {"bytes_list": {"value": [value]}}}}).SerializeToString()
    with tf.io.TFRecordWriter(name) as writer:
        for _ in range(number):
            writer.write(record)


def graphs():
    for nodes, suffix in ((20, "pb"), (20_000, "pb"), (200_000, "pb"), (20_000, "pbtxt")):
        save(chain(nodes), f"chain{nodes}.{suffix}")
    save(heavy(500), "heavy.pb")
    save(classifier(), "mlp.pb")
    model("model5", 5, 64)
    model("model_400MB", 25, 2000)
    np.save("x.npy", np.ones((8, 64), np.float32))
    mobilenets()
    keras.applications.EfficientNetB0(weights=None).export("efficientnet", verbose=False)
    for name, dataset in DATASETS.items():
        variant = tf.data.experimental.to_variant(dataset())
        tf.io.write_file(name, tf.raw_ops.DatasetToGraphV2(input_dataset=variant))


def jpeg_records(path, records, side):
    generator = np.random.default_rng(0)
    with tf.io.TFRecordWriter(path) as writer:
        for number in range(records):
            pixels = tf.cast(tf.image.resize(generator.integers(0, 256, (8, 8, 3)), (side, side)), tf.uint8)
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(tf.io.encode_jpeg(pixels).numpy())
            example.features.feature["label"].int64_list.value.append(number % 10)
            writer.write(example.SerializeToString())


def scored_files():
    jpeg_records("small_jpegs.tfrecord", 12_000, 40)
    jpeg_records("large_jpegs.tfrecord", 480, 300)
    layers = [keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)]
    keras.Sequential(layers).export("small_model", verbose=False)


def record_files():
    both = 3073 * 16
    for name, megabytes in (("100MB", 100), ("200MB", 200), ("2GB", 2000)):
        records(name, megabytes * 10**6 // both * both)
    records("256MiB.gz", 2**28 // both * both, partial(gzip.open, compresslevel=6))
    records("digits", DIGITS * 784)
    np.random.default_rng(0).normal(size=(200_000, 50)).astype(np.float32).tofile("floats")
    tfrecords("small.tfrecord", 1_500_000, 190)
    tfrecords("large.tfrecord", 8000, 100_000)


if __name__ == "__main__":
    graphs()
    record_files()
    scored_files()
    Path("done").touch()
