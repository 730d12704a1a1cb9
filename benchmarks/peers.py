"""The scripts that people write today, each with its best settings. Usage: peers.py NAME ARGUMENTS..."""

import contextlib
import io
import os
import sys
import threading
import time


def import_graph(path, output):
    import tensorflow as tf
    from google.protobuf import text_format

    graph_def = tf.compat.v1.GraphDef()
    with open(path, "rb") as file:
        if path.endswith(".pbtxt"):
            text_format.Parse(file.read(), graph_def)
        else:
            graph_def.ParseFromString(file.read())
    with tf.Graph().as_default():
        new = tf.compat.v1.placeholder(tf.float32, name="new")
        print(tf.import_graph_def(graph_def, {"x:0": new}, [output + ":0", output]))


def freeze(folder, output):
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = tf.saved_model.load(folder)
    frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
    with open(output, "wb") as file:
        file.write(frozen.graph.as_graph_def().SerializeToString())


def tf_data(path, record_bytes, compression=""):
    """Hands every record on to /dev/null, and prints the seconds that it took."""
    import tensorflow as tf

    size = int(record_bytes)
    records = tf.data.FixedLengthRecordDataset(path, size, buffer_size=2**22, compression_type=compression)
    batches = records.batch(min(16384, 2**20 // size)).map(
        lambda batch: tf.io.decode_raw(batch, tf.uint8), tf.data.AUTOTUNE
    )
    iterator = batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    started = time.perf_counter()
    with open(os.devnull, "wb") as output:
        output.writelines(iterator)
    print(time.perf_counter() - started)


def handed_on(path, record_bytes):
    """tfctl's own side, without its start-up. Prints the seconds of a whole command, after one that loads all."""
    from tfctl import cli

    command = ["read-records", path, "--record-bytes", record_bytes, "-o", os.devnull]
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main([*command, "--limit", "1"])
        started = time.perf_counter()
        assert cli.main(command) == 0
    print(time.perf_counter() - started)


def reader_op(path):
    """TensorFlow's reader ops, as tfctl drives them, with nothing done to their blocks. Prints the seconds in them."""
    from tfctl.records.layout import Layout
    from tfctl.records.sources.reader_op import Reader
    from tfctl.records.sources.record_data import Segment
    from tfctl.runtime.devices import LOCAL_CPU

    reader, records = Reader(LOCAL_CPU), os.path.getsize(path) // 3073
    for _ in reader.read(Segment(path, Layout(3073), records), path, 0, records):
        pass
    print(reader.stopwatch.seconds)


def summary(path):
    import keras

    keras.models.load_model(path).summary()


def lite(path):
    import numpy as np
    import tensorflow as tf

    interpreter = tf.lite.Interpreter(path)
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(given["index"], np.ones(given["shape"], given["dtype"]))
    interpreter.invoke()
    print(interpreter.get_tensor(made["index"]))


def iterate(path, steps):
    """Prints steps per second, after the first."""
    from datasets import DATASETS

    iterator = iter(DATASETS[path]())
    next(iterator)
    started = time.perf_counter()
    for _ in range(int(steps) - 1):
        next(iterator)
    print((int(steps) - 1) / (time.perf_counter() - started))


def fromfile(path, record_bytes):
    import numpy as np

    sys.stdout.buffer.write(np.fromfile(path, np.uint8).reshape(-1, int(record_bytes)))


def staging(items, take):
    """Prints items per second. The item is made in the graph, and each op is a precompiled callable."""
    import tensorflow as tf
    from tensorflow.python.ops.data_flow_ops import MapStagingArea

    v1, count = tf.compat.v1, int(items)
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(inter_op_parallelism_threads=4)) as session:
        area = MapStagingArea([tf.uint8], [[1024]], capacity=256, ordered=True)
        key = v1.placeholder(tf.int64, [])
        put = session.make_callable(area.put(key, [tf.fill([1024], tf.cast(key, tf.uint8))], [0]), [key])
        # Given a key, `get` hands that same tensor back first, and fetching it would take nothing.
        get = session.make_callable(area.get(key)[1] if take == "in-order" else area.get()[0], [key])
        put(-1), get(-1)
        producer = threading.Thread(target=lambda: [put(number) for number in range(count)])
        started = time.perf_counter()
        producer.start()
        for number in range(count):
            get(number)
        print(count / (time.perf_counter() - started))
        producer.join()


def savetxt(path, columns):
    import numpy as np

    np.savetxt("peer.csv", np.fromfile(path, np.float32).reshape(-1, int(columns)), delimiter=",")


def count_tfrecords(path, batch):
    """Prints the seconds spent reading."""
    import tensorflow as tf

    iterator = iter(tf.data.TFRecordDataset(path, buffer_size=2**22).batch(int(batch)).map(tf.size))
    started = time.perf_counter()
    for _ in iterator:
        pass
    print(time.perf_counter() - started)


def records_through_model(path, graph_path):
    """Prints records per second, after the first batch."""
    import tensorflow as tf

    with open(graph_path, "rb") as file:
        graph_def = tf.compat.v1.GraphDef.FromString(file.read())

    @tf.function(input_signature=[tf.TensorSpec([None, 784], tf.float32)])
    def model(images):
        return tf.import_graph_def(graph_def, {"x:0": images}, ["y_pred:0"])[0]

    def decode(batch):
        return tf.cast(tf.io.decode_raw(batch, tf.uint8), tf.float32) / 255

    records = tf.data.FixedLengthRecordDataset(path, 784, buffer_size=2**22)
    batches = iter(records.batch(128).map(decode, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))
    model(next(batches))
    started = time.perf_counter()
    count = sum(len(model(batch).numpy()) for batch in batches)
    print(count / (time.perf_counter() - started))


def cifar_input(path, unit):
    """Two shuffled epochs, with three steps on each "record" or "batch". Prints records per second."""
    import tensorflow as tf

    def pictures(records):
        raw = tf.io.decode_raw(records, tf.uint8)
        return tf.transpose(tf.reshape(raw[..., 1:], [-1, 3, 32, 32]), [0, 2, 3, 1]), raw[..., 0]

    def each_record(record):
        images, label = pictures(record)
        image = tf.image.random_flip_left_right(tf.image.random_crop(images[0], [24, 24, 3]))
        return tf.image.per_image_standardization(image), label

    def each_batch(records):
        images, labels = pictures(records)
        count = tf.shape(labels)[0]
        corners = tf.cast(tf.random.uniform([count, 2], 0, 9, tf.int32), tf.float32)
        crops = tf.image.crop_and_resize(
            images, tf.concat([corners, corners + 23], 1) / 31, tf.range(count), [24, 24], "nearest"
        )
        return tf.image.per_image_standardization(tf.image.random_flip_left_right(crops)), labels

    records = tf.data.FixedLengthRecordDataset(path, 3073, buffer_size=2**22).shuffle(10_000).repeat(2)
    if unit == "record":
        dataset = records.map(each_record, tf.data.AUTOTUNE).batch(128)
    else:
        dataset = records.batch(128).map(each_batch, tf.data.AUTOTUNE)
    batches = iter(dataset.prefetch(tf.data.AUTOTUNE))
    next(batches)
    started = time.perf_counter()
    count = sum(len(labels) for _, labels in batches)
    print(count / (time.perf_counter() - started))


def train(steps):
    """A loop whose step waits for 1 ms, which a busy machine does not stretch. Prints steps per second, after 2 s."""
    import tensorflow as tf

    def step(batch):
        time.sleep(0.001)

    batches = iter(tf.data.Dataset.from_tensors(tf.ones([256, 384])).repeat().prefetch(2))
    until = time.perf_counter() + 2
    while time.perf_counter() < until:
        step(next(batches))
    started = time.perf_counter()
    for _ in range(int(steps)):
        step(next(batches))
    print(int(steps) / (time.perf_counter() - started))


def score(model_path, path, side):
    """A tuned script for the score of `eval`. Prints records per second, without loading and tracing."""
    import tensorflow as tf

    loaded = tf.saved_model.load(model_path)  # it owns the variables
    model = loaded.signatures["serving_default"]
    wanted = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def decode(record):
        return tf.image.resize(tf.io.decode_jpeg(record["image"], 3), [int(side)] * 2) / 255, record["label"]

    @tf.function(reduce_retracing=True)
    def correct(images, labels):
        (scores,) = model(images).values()
        return tf.math.count_nonzero(tf.argmax(scores, 1) == labels), tf.size(labels)

    records = (
        tf.data.TFRecordDataset(path, buffer_size=2**22)
        .batch(256)
        .map(lambda batch: tf.io.parse_example(batch, wanted))
    )
    batches = (
        records.unbatch().map(decode, tf.data.AUTOTUNE).batch(256 if int(side) < 100 else 16).prefetch(tf.data.AUTOTUNE)
    )
    correct(*next(iter(batches)))
    started = time.perf_counter()
    count = sum(int(correct(*batch)[1]) for batch in batches)
    print(count / (time.perf_counter() - started))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
