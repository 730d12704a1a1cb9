"""What `pipeline` and `inspect` say of a serialized dataset: its order, its memory, its changes and its data."""

import io

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, spawn_json, write
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import example_bytes, needs_dataset_times
from PIL import Image

from tfctl.graphs.analysis.datasets import Datasets, serialized_dataset
from tfctl.graphs.formats.opening import open_model
from tfctl.pipelines.tf_data.memory import machine_memory

Dataset = tf.data.Dataset
SIZE = tf.Variable(1, dtype=tf.int64)


def saved(dataset):
    return write("d.pb", tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset)).numpy())


def noisy(x):
    return x + tf.random.uniform([], 0, 9, tf.int64)


def keyed(x):
    return x + tf.random.stateless_uniform([], [x, x], 0, 9, tf.int64)


@pytest.mark.parametrize(
    ("make", "codes"),
    [
        (lambda d: d.shuffle(9, seed=1).batch(2).skip(3), ["split-leak"]),
        (lambda d: d.shuffle(9, reshuffle_each_iteration=False).skip(3), []),
        (lambda d: d.skip(3).shuffle(9).take(2), []),
        (lambda d: d.shuffle(9).enumerate().filter(lambda at, x: at % 4 == 0), ["split-leak"]),
        (lambda d: d.shuffle(9).enumerate().filter(lambda at, x: x % 4 == 0), []),
        (lambda d: d.enumerate().shuffle(9).filter(lambda at, x: at % 4 == 0), []),
        (lambda d: d.shuffle(9).repeat().skip(30), []),
        (lambda d: d.map(noisy).cache().shuffle(9), ["frozen-cache"]),
        (lambda d: d.interleave(lambda x: d.map(noisy)).cache(), ["frozen-cache"]),
        (lambda d: d.shuffle(9).cache(), ["frozen-cache"]),
        (lambda d: d.shuffle(9).cache().shuffle(9).map(noisy), []),
        (lambda d: d.map(keyed).cache(), []),
        (lambda d: Dataset.list_files("*").cache(), []),
        (lambda d: Dataset.zip(d.repeat(), d.repeat()).batch(2).cache(), ["endless-cache"]),
        (lambda d: Dataset.zip(d.repeat(), d).cache().repeat(), []),
        (lambda d: d.repeat().take(50).cache(), []),
        (lambda d: Dataset.list_files("*").shard(2, 0), ["unseeded-shard"]),
        (lambda d: d.shuffle(9, seed=5).shard(2, 0), []),
        (lambda d: d.shard(2, 0).shuffle(9), []),
        (lambda d: d.flat_map(lambda x: Dataset.from_tensors(noisy(x))).cache(), ["frozen-cache"]),
        (lambda d: Dataset.zip(d, Dataset.random(1, rerandomize_each_iteration=True)).cache(), ["frozen-cache"]),
        (lambda d: Dataset.sample_from_datasets([d.repeat(), d.repeat()]).cache(), ["endless-cache"]),
        (lambda d: d.shuffle(9).cache().skip(3), ["frozen-cache", "split-leak"]),
    ],
)
def test_the_order_of_the_stages(make, codes):
    for name in "ab":
        write(name, "x")
    assert cli("inspect", saved(make(Dataset.range(9)))).codes == codes


STAGES = {
    "batch": lambda d, n: d.batch(n).map(lambda x: x[0]),
    "take": Dataset.take,
    "skip": Dataset.skip,
    "repeat": Dataset.repeat,
    "shuffle": Dataset.shuffle,
    "shard": lambda d, n: d.shard(n, 0),
    "zip": lambda d, n: Dataset.zip(d, Dataset.range(n * 3)).map(lambda x, _: x),
    "concatenate": lambda d, n: d.concatenate(Dataset.range(n)),
}


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(sorted(STAGES)), st.integers(1, 5)), max_size=5))
def test_the_length_of_a_dataset(stages):
    dataset = Dataset.from_tensor_slices(np.arange(17))
    for name, number in stages:
        dataset = STAGES[name](dataset, number)
    index = open_model(saved(dataset)).index
    datasets = Datasets(index, index.nodes)
    assert datasets.length(*datasets.taken_by(serialized_dataset(index))) == len(list(dataset))


def grown(x):
    return tf.fill([250_000], tf.cast(x, tf.float32))


@needs_dataset_times
def test_buffers_in_bytes():
    report = cli("pipeline", saved(Dataset.range(30).map(grown).cache().repeat().shuffle(20).batch(2).prefetch(3)))
    full = {buffer["kind"]: round(buffer["full_bytes"] / 1e6) for buffer in report["buffers"]}
    assert full == {"cache": 30, "shuffle": 20, "prefetch": 6} and "large-buffer" not in report.codes
    assert "tfctl pipeline" in spawn_json("run", "d.pb", "--memory", status=2).said("usage")


@needs_dataset_times
def test_a_cache_that_memory_cannot_hold_and_a_shuffle_that_could_come_earlier():
    report = cli("pipeline", saved(Dataset.range(machine_memory() // 10**6).map(grown).cache()), "--steps", 5)
    assert report.said("large-buffer").startswith("warning")
    report = cli("pipeline", saved(Dataset.range(400).map(grown, name="decode").shuffle(300)), "--steps", 5)
    assert "Shuffle before decode" in report.said("large-buffer")


def heavy(x):
    wide = tf.fill([200, 200], tf.cast(x, tf.float32))
    return x + tf.cast(tf.reduce_min(tf.abs(tf.sin(wide @ wide))) > 2, tf.int64)


@needs_dataset_times
@pytest.mark.parametrize(
    ("option", "make"),
    [
        ("map_fusion", lambda d: d.map(heavy, -1, name="heavy").map(lambda x: x + 1, -1, name="cheap").batch(2)),
        (
            "filter_fusion",
            lambda d: d.filter(lambda x: heavy(x) >= 0, name="heavy").filter(lambda x: x >= 0, name="cheap"),
        ),
        ("map_and_filter_fusion", lambda d: d.map(heavy, name="heavy").filter(lambda x: x >= 0, name="cheap")),
    ],
)
def test_the_cheap_half_of_a_fused_pair_is_not_blamed_alone(option, make):
    options = tf.data.Options()
    setattr(options.experimental_optimization, option, True)
    assert "heavy" in cli("pipeline", saved(make(Dataset.range(10**6)).with_options(options)))["bottleneck"]


@needs_dataset_times
@pytest.mark.parametrize(
    ("make", "is_advised"),
    [
        (lambda d: d.map(heavy), True),
        (lambda d: d.map(noisy).map(heavy, -1), False),
        (lambda d: d.map(heavy).cache(), False),
        (lambda d: d.map(lambda x, size=SIZE: heavy(x + size), -1), False),
        (lambda d: d.shuffle(9).map(heavy), False),
    ],
)
def test_a_cache_is_advised_only_where_it_is_right(make, is_advised):
    verdict = cli("pipeline", saved(make(Dataset.range(1000))))["verdict"]
    assert (".cache()" in verdict) == ("That takes 154" in verdict) == is_advised


@needs_dataset_times
@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (lambda d: d.map(lambda row: row * 2).map(tf.sin).batch(256), ["batch-first"]),
        (lambda d: d.map(lambda row: row - tf.reduce_mean(row)).batch(256), []),
        (lambda d: d.map(lambda row: tf.where(tf.reduce_any(row > 9), 0.0, row)).batch(256), []),
        (lambda d: d.map(lambda row: row * tf.random.uniform([]), -1).batch(256), []),
    ],
)
def test_only_a_change_that_gives_the_same_elements_is_listed(make, changes):
    rows = Dataset.from_tensor_slices(np.random.default_rng(0).random((999, 4))).map(
        lambda row: tf.cast(row, "float32")
    )
    report = spawn_json("pipeline", saved(make(rows.cache().repeat().shuffle(50))), "--tune")
    assert sorted({each["change"] for each in report["tuning"]}) == changes


def jpeg():
    Image.effect_noise((32, 32), 50).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


def example(features):
    lists = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    return example_bytes(**{name: {lists[type(values[0])]: {"value": values}} for name, values in features.items()})


def parse(record):
    wanted = {"ids": ([2], tf.int64), "picture": ([], tf.string), "raw": ([], tf.string)}
    parsed = tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature(*how) for name, how in wanted.items()})
    return (
        parsed["ids"],
        tf.io.decode_jpeg(parsed["picture"]),
        tf.reshape(tf.io.decode_raw(parsed["raw"], tf.float32), [6]),
    )


@pytest.mark.parametrize(
    ("odd", "code", "words"),
    [
        ({"ids": [1]}, "feature-mismatch", "'ids' has 1 value"),
        ({"ids": [1.0, 2.0]}, "feature-mismatch", "is float32"),
        ({"picture": [jpeg()[:-90]]}, "bad-record", "cut short"),
        ({"picture": [b"<html>"]}, "bad-record", "web page"),
        ({"raw": [bytes(48)]}, "bad-record", "tf.float64"),
        ({"raw": [tf.io.serialize_tensor(tf.ones([6])).numpy()]}, "bad-record", "parse_tensor"),
    ],
)
def test_the_record_that_broke_it(odd, code, words):
    sound = {"ids": [1, 2], "picture": [jpeg()], "raw": [bytes(24)]}
    for name in "ab":
        with tf.io.TFRecordWriter(name) as writer:
            for number in range(9):
                writer.write(example(sound | (odd if (name, number) == ("b", 5) else {})))
    said = cli("pipeline", saved(tf.data.TFRecordDataset(["a", "b"]).shuffle(9).map(parse)), status=4).said(code)
    assert "b: record 5" in said and words in said


def test_the_file_that_broke_it():
    with tf.io.TFRecordWriter("zipped", "GZIP") as writer:
        writer.write(b"x" * 99)
    assert 'compression_type="GZIP"' in cli("pipeline", saved(tf.data.TFRecordDataset("zipped")), status=3).said(
        "wrong-format"
    )
    endless = Dataset.from_tensor_slices([write("empty", "")]).repeat().interleave(tf.data.TFRecordDataset)
    assert "empty is empty" in cli("pipeline", saved(endless), status=3).said("empty-file")
    python = Dataset.range(3).map(lambda x: tf.numpy_function(abs, [x], tf.int64))
    assert "pipeline -- " in cli("pipeline", saved(python), status=4).said("python-op")


def test_a_runner_ends_on_its_own_errors_and_a_wait_for_a_peer_is_explained():
    v1, device = tf.compat.v1, "/job:localhost/replica:0/task:0/device:CPU:0"
    with tf.Graph().as_default():
        queue = tf.queue.FIFOQueue(8, [tf.float32], [()])
        number = tf.strings.to_number(
            v1.data.make_one_shot_iterator(Dataset.from_tensor_slices(["1", "2", "end"])).get_next()
        )
        ends = (tf.errors.InvalidArgumentError,)
        v1.train.add_queue_runner(
            v1.train.QueueRunner(queue, [queue.enqueue(number)], queue_closed_exception_types=ends)
        )
        queue.dequeue(name="get")
        tf.raw_ops.Recv(
            tensor_type=tf.float32,
            tensor_name="t",
            send_device=device,
            send_device_incarnation=1,
            recv_device=device,
            name="y",
        )
        tf.raw_ops.CollectiveReduceV2(
            input=1.0,
            group_size=2,
            group_key=1,
            instance_key=1,
            ordering_token=[],
            merge_op="Add",
            final_op="Id",
            name="z",
        )
        v1.train.export_meta_graph("g.meta")
    assert spawn_json("pipeline", "g.meta", "--step", "get")["steps"] == 2
    assert "a Send" in spawn_json("run", "g.meta", "--fetch", "y", status=5).said("deadlock")
    assert "its group" in spawn_json("run", "g.meta", "--fetch", "z", status=5).said("deadlock")
