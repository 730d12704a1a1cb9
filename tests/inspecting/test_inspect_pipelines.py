from pathlib import Path

import tensorflow as tf
from driving import cli, text
from oracle import graph_file, v1

Dataset = tf.data.Dataset


def stages(dataset):
    return [(stage["name"], stage["op"], stage["settings"]) for stage in dataset["stages"]]


def paths(report):
    return [effect["path"] for effect in report["side_effects"]]


def test_queues_are_listed_with_their_users():
    with graph_file():
        names = v1.train.string_input_producer(["a.txt"], name="files")
        line = v1.TextLineReader().read(names, name="read")[1]
        batch = v1.train.shuffle_batch([line], 8, capacity=100, min_after_dequeue=40, name="batch")
        tf.strings.to_number(batch, name="out")
        tf.queue.FIFOQueue(-1, [tf.int32], shared_name="spare")
    report = cli("inspect", "model.pb")
    assert [tuple(queue.values()) for queue in report["queues"]] == [
        ("files", "FIFOQueue", 32, 0, ["files/files_EnqueueMany"], ["read"]),
        (
            "batch/random_shuffle_queue",
            "RandomShuffleQueue",
            100,
            40,
            ["batch/random_shuffle_queue_enqueue"],
            ["batch"],
        ),
        ("spare", "FIFOQueue", 0, 0, [], []),
    ]
    assert paths(report) == ["a.txt"]
    screen = text("inspect", "model.pb")[1]
    assert "100, of which 40 must stay" in screen and "unbounded" in screen


def test_each_dataset_of_an_iterator_has_its_own_files():
    def lines(files):
        return tf.data.TextLineDataset(files, name="read").batch(4, name="group")

    with graph_file():
        iterator = v1.data.Iterator.from_structure(tf.string, tf.TensorShape([None]))
        iterator.make_initializer(lines(["a.txt", "b.txt"]), name="train")
        iterator.make_initializer(lines(v1.placeholder(tf.string, [None], name="paths")), name="test")
        tf.strings.to_number(iterator.get_next(), name="out")
    report = cli("inspect", "model.pb")
    train, test = report["datasets"]
    assert (train["initializer"], train["files"]) == ("train", ["a.txt", "b.txt"])
    assert (test["name"], test["files"], test["files_from"]) == (train["name"], [], ["paths"])
    assert stages(train) == [("read", "TextLineDataset", {}), ("group", "BatchDatasetV2", {"batch_size": 4})]
    assert set(paths(report)) == {"a.txt", "b.txt", None}
    assert "from the files in paths" in text("inspect", "model.pb")[1]


def test_a_one_shot_iterator_is_listed_once_with_the_stages_in_its_functions():
    with graph_file():
        files = Dataset.list_files("data/*.txt", shuffle=False, name="files")
        lines = files.interleave(tf.data.TextLineDataset, 3, num_parallel_calls=tf.data.AUTOTUNE, name="mix")
        tf.strings.to_number(v1.data.make_one_shot_iterator(lines).get_next(), name="out")
    (dataset,) = cli("inspect", "model.pb")["datasets"]
    assert (dataset["initializer"], dataset["files"]) == (None, ["data/*.txt"])
    assert stages(dataset) == [
        ("files", "TensorSliceDataset", {}),
        ("mix/TextLineDataset", "TextLineDataset", {}),
        ("mix", "ParallelInterleaveDatasetV4", {"cycle_length": 3, "num_parallel_calls": -1}),
    ]
    assert "num_parallel_calls AUTOTUNE" in text("inspect", "model.pb")[1]


def test_a_serialized_dataset():
    dataset = tf.data.TFRecordDataset(["a", "b"]).shuffle(5, name="mix").prefetch(2, name="ready")
    variant = tf.data.experimental.to_variant(dataset)
    Path("data.pb").write_bytes(tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy())
    report = cli("inspect", "data.pb")
    (found,) = report["datasets"]
    assert found["files"] == paths(report) == ["a", "b"]
    assert [(name, settings) for name, _, settings in stages(found)] == [
        ("TFRecordDataset", {}),
        ("mix", {"buffer_size": 5}),
        ("ready", {"buffer_size": 2}),
    ]
