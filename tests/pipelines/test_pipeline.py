"""`tfctl pipeline` on a graph's own queues, areas and iterators."""

import contextlib
import json
import os
import signal
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, ENV, TFCTL, cli, on_any_machine, parsed, text, timed_out, write
from oracle import graph_file, needs_dataset_times, v1
from PIL import Image
from tensorflow.python.ops.data_flow_ops import MapStagingArea, StagingArea

LABELS = [n % 10 for n in range(200)]
FILES = ("--files", "train.bin")


@pytest.fixture(autouse=True)
def train_bin(in_scratch_folder):
    write("train.bin", b"".join(bytes([n % 10]) + bytes([n]) * 16 for n in range(200)))


@contextlib.contextmanager
def meta_file(name="model.meta"):
    with tf.Graph().as_default():
        yield
        v1.train.export_meta_graph(name)


def decode(record):
    data = tf.io.decode_raw(record, tf.uint8)
    return tf.cast(tf.reshape(data[1:], [16]), tf.float32), tf.cast(data[0], tf.int32)


def slowly(x, size):
    wide = tf.fill([size, size], tf.reshape(x, [-1])[0])  # on some CPUs a Tile would take longer than the product
    return x + tf.minimum(tf.abs(tf.reduce_mean(tf.matmul(wide, wide, name="heavy"))), 0)  # times 0 is optimised away


def model(x, y):
    logits = tf.matmul(tf.identity(x, "images"), v1.get_variable("w", [16, 10]), name="logits")
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.identity(y, "labels"), logits), name="loss")


def records(path="old/place.bin"):
    return tf.data.FixedLengthRecordDataset([path], 17).map(decode, name="decode")


def example(path="old/place.bin", epochs=None):
    names = v1.train.string_input_producer([path], num_epochs=epochs, name="files")
    return decode(v1.FixedLengthRecordReader(17).read(names)[1])


def serialize(dataset):
    variant = tf.data.experimental.to_variant(dataset)
    return write("dataset.pb", tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy())


def by_name(items):
    return {item["name"]: item for item in items}


def labels(path, *args):
    report = cli("pipeline", path, "--step", "labels", "-o", "l.npy", *args)
    return report, np.load("l.npy").tolist()


# Queues


def test_queue_runners():
    with meta_file():
        model(*v1.train.shuffle_batch(example(), 8, capacity=100, min_after_dequeue=40, num_threads=2, name="batch"))
    report, got = labels("model.meta", *FILES, "--steps", 5)
    assert len(got) == 40 and set(got) <= set(range(10)) and (report["steps"], report["ended"]) == (5, "steps")
    files, batch = report["buffers"]
    assert (files["name"], files["kind"], files["capacity"]) == ("files", "FIFOQueue", 32)
    assert (batch["name"], batch["capacity"]) == ("batch/random_shuffle_queue", 100) and 40 <= batch["size"] <= 100
    assert by_name(report["stages"])["batch/random_shuffle_queue_enqueue"]["parallelism"] == 2
    missing = cli("pipeline", "model.meta", status=3).said("not-found")
    assert "old/place.bin" in missing and "--files" in missing


@pytest.mark.parametrize("saved", [meta_file, graph_file])
def test_epochs_end_the_data_with_or_without_a_list_of_runners(saved):
    with saved("g"):
        model(*v1.train.batch(example(epochs=2), 16, allow_smaller_final_batch=True))
    report, got = labels("g", *FILES)
    assert (report["steps"], report["ended"], got) == (25, "end-of-data", LABELS * 2) and not report["findings"]


def test_with_no_flags_it_takes_the_batch_of_a_training_graph():
    with meta_file():
        v1.train.GradientDescentOptimizer(0.1).minimize(model(*v1.train.batch(example("train.bin"), 4, name="batch")))
    cli("pipeline", "model.meta", "-o", "b.npz", "--steps", 3)
    assert np.load("b.npz")["batch:1"].tolist() == LABELS[:12]
    report = cli("pipeline", "model.meta", "--step", "GradientDescent", "--steps", 3)
    assert report["steps"] == 3 and "initial values: w" in report.said("uninitialized")


def test_a_checkpoint_wins_over_initial_values():
    with tf.Graph().as_default(), v1.Session() as session:
        scale = v1.Variable(1, name="scale")
        tf.multiply(v1.train.batch([example("train.bin", epochs=1)[1]], 4), scale, name="labels")
        session.run(scale.assign(7))
        v1.train.Saver().save(session, "./model")
    report, got = labels("model.meta")
    assert got == [7 * label for label in LABELS] and not report["findings"]


def test_a_runner_that_fails_is_reported():
    with meta_file():
        x, y = example("train.bin")
        v1.train.batch([tf.debugging.check_numerics(x / tf.cast(y - 5, tf.float32), "bad pixel")], 50, name="batch")
    report = cli("pipeline", "model.meta", status=4)
    assert "runner of batch/fifo_queue_enqueue" in report.said("run-failed") and "bad pixel" in report.said(
        "run-failed"
    )
    assert report["ended"] == "error"


def test_a_pipeline_fed_from_python_names_its_placeholders():
    with graph_file():
        queue = tf.queue.FIFOQueue(-1, [tf.int32], [[]], name="queue")
        queue.enqueue(v1.placeholder(tf.int32, [], name="label"))
        queue.dequeue_many(2, name="labels")
    assert "--feed label=" in cli("pipeline", "model.pb", status=2).said("missing-feed")
    report, got = labels("model.pb", "--feed", "label=3", "--steps", 4, "--consume-ms", 100)
    (queue,) = report["buffers"]
    assert got == [3] * 8 and queue["capacity"] == 0 and queue["peak_size"] <= 256


def test_a_queue_that_is_filled_once_and_closed():
    with graph_file():
        queue = tf.queue.FIFOQueue(9, [tf.int32], [[]])
        with tf.control_dependencies([queue.enqueue_many([tf.range(5)])]):
            queue.close()
        queue.dequeue(name="labels")
    assert labels("model.pb")[1] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("slow", ["first", "second"])
@on_any_machine
def test_the_slow_runner_is_found(slow, scale=1):
    with meta_file():
        x, _ = example("train.bin")
        for name in ("first", "second"):
            x = v1.train.batch([slowly(x, int(700 * scale ** (1 / 3))) if name == slow else x], 1, name=name)[0]
    report = cli("pipeline", "model.meta", "--steps", 40)
    assert report["bottleneck"] == f"{slow}/fifo_queue_enqueue"
    assert "more threads" in report["verdict"] and "heavy (MatMul)" in report["verdict"]


def test_two_queues_of_one_model_are_one_step():
    with meta_file():
        (first, y), (second, _) = (v1.train.batch(example("train.bin"), 4, name=name) for name in ("first", "second"))
        v1.train.GradientDescentOptimizer(0.1).minimize(model(first + second, y))
    assert not cli("pipeline", "model.meta", "--steps", 2, "-o", "b.npz")["findings"]
    assert sorted(np.load("b.npz")) == ["first:0", "first:1", "second:0", "second:1"]


def test_files_with_no_record_are_named_as_the_cause_of_a_timeout():
    with meta_file():
        v1.train.batch(example(write("empty.bin", b"")), 4, name="batch")
    said = timed_out("pipeline", "model.meta", saying="given nothing")
    assert "batch/fifo_queue_enqueue has given nothing" in said and "Raise" not in said


@on_any_machine
def test_a_slow_model_is_found(scale=1):
    with meta_file():
        tf.identity(slowly(v1.train.batch([example("train.bin")[0]], 2), int(1300 * scale ** (1 / 3))), "out")
    report = cli("pipeline", "model.meta", "--step", "out", "--steps", 15)
    assert report["bottleneck"] == "consumer" and report["input_wait"] < 0.5


def test_a_long_pause_with_full_queues_is_no_deadlock():
    with meta_file():
        v1.train.batch(example("train.bin"), 2)
    assert cli("pipeline", "model.meta", "--steps", 1, "--consume-ms", 1500)["ended"] == "steps"


# Iterators


def test_a_one_shot_iterator_on_other_files():
    with meta_file():
        model(*v1.data.make_one_shot_iterator(records().batch(8)).get_next())
    report, got = labels("model.meta", *FILES, "train.bin")
    assert (report["steps"], report["ended"], got) == (50, "end-of-data", LABELS * 2)


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize("is_feedable", [False, True])
def test_the_first_of_two_datasets_is_read_unless_init_names_the_other(is_feedable):
    with graph_file():
        datasets = {"train": tf.data.Dataset.range(3), "test": tf.data.Dataset.range(7, 9)}
        handle = v1.placeholder(tf.string, [])
        shared = v1.data.Iterator.from_structure(tf.int64, [])
        for name, dataset in datasets.items():
            own = v1.data.Iterator.from_structure(tf.int64, []) if is_feedable else shared
            own.make_initializer(dataset, name=name)
        (v1.data.Iterator.from_string_handle(handle, tf.int64, []) if is_feedable else shared).get_next(name="labels")
    report, got = labels("model.pb")
    assert got == [0, 1, 2] and "chosen-pipeline" in report.codes
    assert labels("model.pb", "--init", "test")[1] == [7, 8]


@needs_dataset_times
@on_any_machine
def test_the_slow_map_of_a_serialized_dataset_and_a_slower_model(scale=1):
    dataset = records().repeat().shuffle(50).map(lambda x, y: (slowly(x, 512), y), name="augment")
    path = serialize(dataset.batch(8).prefetch(2))
    report = cli("pipeline", path, *FILES, "--steps", 30)
    assert report["bottleneck"] == "augment" and by_name(report["stages"])["augment"]["autotuned"]
    assert cli("pipeline", path, *FILES, "--steps", 5, "--consume-ms", 300 * scale)["bottleneck"] == "consumer"


def test_the_output_of_a_serialized_dataset_is_the_dataset():
    (output,) = cli("inspect", serialize(records().batch(8)))["outputs"]
    assert output["name"].startswith("BatchDataset") and output["dtype"] == "variant"


@pytest.mark.usefixtures("overwriting")
def test_strings_of_all_lengths_are_saved_whole():
    words = [b"a", b"", b"x" * 50, b"bc"]
    cli("pipeline", serialize(tf.data.Dataset.from_tensor_slices(words).batch(2)), "-o", "s.npy")
    assert np.load("s.npy").tolist() == words
    raw = [b"ab", b"c\0", b"de"]
    cli("pipeline", serialize(tf.data.Dataset.from_tensor_slices(raw)), "-o", "s.npy")
    assert np.load("s.npy").tobytes() == b"".join(raw)


def test_data_of_another_format_is_a_bad_file():
    report = cli("pipeline", serialize(tf.data.TFRecordDataset(["train.bin"])), "-o", "out.npy", status=3)
    assert "train.bin" in report.said("corrupt") and not os.path.exists("out.npy")


def test_a_placeholder_for_file_names_asks_for_files():
    with graph_file():
        dataset = tf.data.FixedLengthRecordDataset(v1.placeholder(tf.string, [None]), 17).map(decode)
        tf.identity(v1.data.make_initializable_iterator(dataset.batch(50)).get_next()[1], "labels")
    assert "--files" in cli("pipeline", "model.pb", status=2).said("missing-feed")
    assert labels("model.pb", *FILES)[1] == LABELS


def test_batches_of_several_widths_are_not_joined():
    path = serialize(tf.data.Dataset.range(1, 5).map(tf.range).padded_batch(2))
    assert "IteratorGetNext:0: it is 2x2, and later 2x4" in cli("pipeline", path, "-o", "a.npy", status=2).said("usage")


def test_a_graph_with_no_pipeline():
    assert "no input pipeline" in cli("pipeline", CLASSIFIER, status=2).said("usage")


# Areas


@pytest.fixture
def two_areas():
    with graph_file():
        host, device = (
            StagingArea([tf.float32, tf.int32], [[8, 16], [8]], capacity=1, shared_name=name)
            for name in ("host", "device")
        )
        batch = v1.data.make_initializable_iterator(records("train.bin").batch(8)).get_next()
        puts = host.put(batch, name="put_host"), device.put(host.get(name="get_host"), name="put_device")
        tf.group(model(*device.get(name="get_device")), *puts, name="step")
    return "model.pb"


def test_areas_are_kept_filled_to_the_end_of_the_data(two_areas):
    report = cli("pipeline", two_areas, "-o", "b.npz")
    assert (report["steps"], report["ended"]) == (25, "end-of-data") and "no-overlap" not in report.codes
    assert np.load("b.npz")["get_device:1"].tolist() == LABELS
    assert [buffer["name"] for buffer in report["buffers"]][-2:] == ["host", "device"]


def test_no_overlap_and_the_warm_up_that_cures_it(two_areas):
    warm_up = "--init put_host --init put_device --init put_host"
    report = cli("pipeline", two_areas, "--step", "step")
    assert (report["steps"], report["ended"]) == (25, "end-of-data") and warm_up in report.said("no-overlap")
    assert "no-overlap" not in cli("pipeline", two_areas, "--step", "step", "--steps", 9, *warm_up.split()).codes


def test_a_step_that_fills_no_area_is_a_deadlock_and_keeps_its_plot(two_areas):
    report = cli("pipeline", two_areas, "--step", "loss", "--plot", "p.png", status=5)
    assert (report["ended"], report["blocked"]) == ("deadlock", [{"node": "get_device", "buffer": "device", "size": 0}])
    assert "--step put_host --step put_device" in report.said("deadlock") and Image.open("p.png").width > 500


@pytest.mark.parametrize("ordered", [False, True])
def test_map_areas(ordered):
    with graph_file():
        area = MapStagingArea([tf.int64], [[]], ordered=ordered, shared_name="area")
        key = v1.data.make_one_shot_iterator(tf.data.Dataset.range(30)).get_next()
        area.put(key, [key * 2], [0])
        area.get(name="get")
    (buffer,) = [each for each in cli("pipeline", "model.pb", "-o", "b.npz")["buffers"] if each["name"] == "area"]
    assert sorted(np.load("b.npz")["get:1"]) == list(range(0, 60, 2)) and buffer["peak_size"] <= 2


# What it shows


@needs_dataset_times
def test_the_chain_and_the_trace(two_areas):
    status, shown, _ = text("pipeline", two_areas, "--steps", 20, "--trace", "t.json")
    rows = [line.split()[0] for line in shown.splitlines() if line.startswith("  ")]
    assert status == 0 and [row for row in rows if "host" in row or "dev" in row or row == "decode"] == [
        "decode", "put_host", "host", "put_device", "device"
    ]  # fmt: skip
    with open("t.json") as file:
        events = json.load(file)["traceEvents"]
    assert sum(event["name"] == "step" for event in events) == 20
    assert {"host", "device"} <= {event["name"] for event in events if event["ph"] == "C"}


@needs_dataset_times
def test_ctrl_c_and_a_timeout_report_what_was_measured():
    arguments = ["pipeline", serialize(records("train.bin").repeat()), "--steps", str(10**9)]
    os.mkfifo("trace.json")
    command = [*TFCTL, *arguments, "--json", "--trace", "trace.json", "--consume-ms", "1"]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE) as process, open("trace.json") as trace:
        trace.read(20_000)  # so some steps have run
        process.send_signal(signal.SIGINT)
        trace.read()
        report = parsed(process.stdout.read(), process.wait(), 130)
    assert report["steps"] > 50 and report["ended"] == "stopped" and "decode" in by_name(report["stages"])
    assert "still running steps of IteratorGetNext" in timed_out(*arguments, saying="steps of")
