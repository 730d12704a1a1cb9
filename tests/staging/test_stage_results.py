"""What `stage` makes of records and a model: outputs, normalising, labels, accuracy and TFRecords."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, CORPUS, SHAPE_FIELDS, SHAPES, cli, on_any_machine, text, write
from oracle import graph_file, v1

#: One for each driver, and several consumers on each.
WORKERS = [(), ("--consumers", 3, "--capacity", 1), ("--producers", 2, "--consumers", 3, "--capacity", 4)]
MODEL = ("--graph", "model.pb", "--feed", "x=record")


def through(values, *flags, dtype=None, shape=None, status=0, **fetches):
    """Stages the rows of an array through a model that fetches these functions of them."""
    np.save("x.npy", values)
    with graph_file():
        x = v1.placeholder(dtype or values.dtype, shape or [None, *values.shape[1:]], name="x")
        for name, function in (fetches or {"y": tf.identity}).items():
            tf.identity(function(x), name=name + "_")
            flags += ("--fetch", name + "_")
    flags += () if "--batch-size" in flags else ("--batch-size", 4)
    return cli("stage", "--records", "x.npy", *MODEL, *flags, status=status)


def scored(values, labels, *flags, **options):
    np.save("labels.npy", labels)
    return through(np.asarray(values), "--labels", "labels.npy", "--accuracy", *flags, **options)


@pytest.mark.parametrize("workers", WORKERS)
def test_outputs_are_those_of_all_the_batches_in_order(workers):
    x = np.random.default_rng(0).normal(size=(203, 3)).astype(np.float32)
    report = through(x, *workers, "-o", "out.npz", rows=tf.abs, mean=tf.reduce_mean, size=lambda x: tf.shape(x)[0])
    rows, mean, size = report["outputs"]
    assert (rows["name"], rows["dtype"], rows["shape"], rows["averaged"]) == ("rows_:0", "float32", [203, 3], False)
    assert rows["values"] == abs(x).ravel()[:100].tolist() and (rows["min"], rows["max"]) == (
        abs(x).min(),
        abs(x).max(),
    )
    assert rows["sum"] == pytest.approx(abs(x).sum(dtype=float))
    assert (mean["shape"], mean["averaged"]) == ([], True) and mean["values"] == [pytest.approx(x.mean(), abs=1e-6)]
    assert (size["dtype"], size["values"]) == ("float64", [pytest.approx((50 * 16 + 9) / 203)])
    assert report["records"] == 203 and report["records_per_second"] == pytest.approx(203 / report["seconds"])
    np.testing.assert_array_equal(np.load("out.npz")["rows_:0"], abs(x))


def test_outputs_that_are_not_plain_rows():
    x = np.array([[1], [2], [3], [4], [np.nan]], np.float32)
    same, turned, words = through(x, same=tf.identity, turned=tf.transpose, words=tf.as_string)["outputs"]
    assert (same["min"], same["max"], turned["shape"], words["sum"]) == ("nan", "nan", [5], None)
    assert through(x, "--limit", 0)["outputs"][0]["shape"] == [0]
    (stacked,) = cli("stage", "--keys", "2,0,1", "--tensor", "int8:1", *MODEL, "--fetch", "x")["outputs"]
    assert (stacked["shape"][0], stacked["values"]) == (3, [0, 1, 2])


def test_warming_up_does_not_run_the_model():
    def counter(x):
        calls = v1.get_variable("calls", initializer=0)
        with tf.control_dependencies([tf.abs(x)]):
            return tf.reshape(calls.assign_add(1), [1])

    assert through(np.zeros((12, 1), np.float32), "--init", "calls/Assign", count=counter)["outputs"][0]["values"] == [
        1,
        2,
        3,
    ]


def test_several_files_skip_and_limit():
    files = ("--records", write("a", range(5)), write("b", range(5, 9)), write("c", [9]), "--field", "n:uint8")
    assert cli("stage", *files, "--skip", 3, "--limit", 6, "--batch-size", 4, "-o", "n.npy")["records"] == 6
    assert np.load("n.npy").tolist() == [3, 4, 5, 6, 7, 8]
    assert cli("stage", *files, "--limit", 6, "--items", 2, "--batch-size", 2)["records"] == 4
    for flags in (("a",), ("--skip", 1), ("--labels", "a"), ("--accuracy",), ("--graph", "a", "--accuracy")):
        assert cli("stage", *flags, status=2).codes == ["usage"]


@pytest.mark.parametrize(
    ("record", "wanted", "axis", "flags"),
    [
        ((2, 4, 3), (2, 4, 3), 3, ()),
        ((3, 2, 4), (3, 2, 4), 1, ()),
        ((3, 2, 4), (24,), 1, ()),
        ((24,), (2, 4, 3), 3, ()),
        ((3,), (3,), 1, ()),
        ((3, 2, 3), (2, 3, 3), 3, ("--channels-last",)),
    ],
)
def test_a_mean_and_deviation_for_each_channel(record, wanted, axis, flags):
    x = np.random.default_rng(0).integers(0, 256, (5, *record), np.uint8)
    through(x, "--normalize", "10:20:30,2:4:8", "-o", "y.npy", *flags, dtype="float32", shape=[None, *wanted])
    shaped = x.transpose(0, 2, 3, 1) if flags else x.reshape(5, *max(record, wanted, key=len))
    expected = np.moveaxis((np.moveaxis(shaped, axis, -1) - [10.0, 20, 30]) / [2, 4, 8], -1, axis)
    np.testing.assert_allclose(np.load("y.npy"), expected.reshape(5, *wanted))


def test_channels_that_fit_no_axis():
    report = through(np.zeros((2, 4, 3, 4), np.float32), "--normalize", "1:2:3,1", status=2)
    assert "3 channels" in report.said("shape-mismatch") and "4x3x4" in report.said("shape-mismatch")


@pytest.mark.parametrize("workers", WORKERS[1:])
def test_accuracy(workers):
    generator = np.random.default_rng(0)
    scores, labels = generator.random((3005, 4), np.float32), generator.integers(0, 4, 3005)
    report = scored(scores, labels, *workers, "--batch-size", 64, "--skip", 2, "-o", "out.npz")
    wrong = [n for n in range(2, 3005) if scores[n].argmax() != labels[n]]
    accuracy = report["accuracy"]
    assert (accuracy["correct"], accuracy["total"]) == (3003 - len(wrong), 3003)
    assert accuracy["misclassified"] == wrong[:1000] and accuracy["score"] == accuracy["correct"] / 3003
    pairs = sorted(Counter((labels[n], scores[n].argmax()) for n in wrong).items(), key=lambda p: (-p[1], p[0]))
    assert [((c["label"], c["predicted"]), c["count"]) for c in accuracy["confusions"]] == pairs[:10]
    assert np.load("out.npz")["label"].tolist() == labels[2:].tolist()


IDS = np.array([0, 1, 1, 0, 1])
ANSWERS = np.array([0, 1, 0, 0, 0])


@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        (ANSWERS, IDS[:, None]),
        (ANSWERS[:, None] * 1.0, IDS * 1.0),
        (ANSWERS == 1, np.eye(2, dtype=np.uint8)[IDS]),
        (np.eye(2)[ANSWERS][:, None] - 5, np.eye(2)[IDS]),
        (ANSWERS[:, None] * 0.4 + 0.3, IDS.astype(">i2")),
    ],
)
def test_the_forms_of_answers_and_labels(answers, labels):
    accuracy = scored(answers, labels, "-o", "y.npy")["accuracy"]
    assert accuracy["misclassified"] == [2, 4] and accuracy["confusions"] == [{"label": 1, "predicted": 0, "count": 2}]
    np.testing.assert_array_equal(np.load("y.npy"), answers)


def test_a_model_without_a_batch_axis():
    for fetch in (tf.identity, tf.argmax):
        report = scored(np.eye(2)[ANSWERS], IDS, "--batch-size", 1, shape=[2], y=fetch)
        assert report["accuracy"]["misclassified"] == [2, 4]
    assert report["outputs"][0]["values"] == ANSWERS.tolist()


def test_a_nan_is_never_right_and_an_impossible_label_is_refused():
    assert "a label 2" in scored([[1.0, 0], [0, 1]], [0, 2], status=2).said("shape-mismatch")
    report = scored([[np.nan, 0], [1, 0], [0, 1]], [0, 0, 0])
    assert report["accuracy"]["misclassified"] == [0, 2] and report.codes == ["non-finite"]
    assert report["accuracy"]["confusions"].count({"label": 0, "predicted": None, "count": 1}) == 1


@pytest.mark.parametrize(
    ("answers", "labels", "fetch", "said"),
    [
        ([0.5, 0.5], [0, 1], tf.reduce_mean, "for 2 records"),
        ([-2.5, 0.5], [0, 1], tf.identity, "sigmoid"),
        ([0.2, 0.5], [0, 3], tf.identity, "label 3"),
        ([0, 1], [0.5, 1], tf.identity, "0.5"),
        ([0, 1], [[3, 1], [0, 2]], tf.identity, "one-hot"),
        ([0, 1], [0, 1], tf.as_string, "strings"),
        (np.eye(2), np.eye(3)[:2], tf.identity, "a label has 3"),
    ],
)
def test_what_cannot_be_scored(answers, labels, fetch, said):
    (finding,) = scored(answers, labels, y=fetch, status=2)["findings"]
    assert said in finding["message"] + finding["hint"]


def test_the_label_may_be_a_field_of_the_records():
    flags = ("stage", "--records", SHAPES, "--batch-size", 7, "--graph", CLASSIFIER, "--normalize", "0,255")
    status, out, _ = text(*flags, *SHAPE_FIELDS, "--feed", "x=record.image", "--fetch", "probs", "--accuracy")
    assert status == 0 and "60 of 60 (100.00%)" in out and "records/s" in out and "60x3" in out
    unlabelled = ("--field", "_:uint8", "--field", "image:uint8:16", "--feed", "x=record", "--accuracy")
    assert "--labels" in cli(*flags, *unlabelled, status=2).said("unknown-name")


def test_labels_without_a_model():
    flags = ("stage", "--records", write("x", [7, 8, 9]), "--field", "n:uint8", "--labels")
    cli(*flags, write("labels", [1, 0, 1]), "-o", "out.npz")
    cli(*flags, "labels", "-o", "out.npy")
    assert np.load("out.npz")["label"].tolist() == [1, 0, 1] and np.load("out.npy").tolist() == [7, 8, 9]
    assert cli(*flags, write("few", [1]), status=3).codes == ["count-mismatch"]


@pytest.mark.skipif(not CORPUS.exists(), reason="needs the corpus")
def test_mnist():
    files = ("--records", CORPUS / "mnist-t10k-images/t10k-images-idx3-ubyte.gz")
    files += ("--labels", CORPUS / "mnist-t10k-labels/t10k-labels-idx1-ubyte.gz")
    model = ("--graph", CORPUS / "mnist-mlp/simple_mnist.pb", "--feed", "x=record", "--normalize", "0,255")
    accuracy = cli("stage", *files, "--batch-size", 128, *model, "--fetch", "y_pred", "--accuracy")["accuracy"]
    assert (accuracy["correct"], accuracy["total"], len(accuracy["misclassified"])) == (9590, 10_000, 410)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_model_that_fails_frees_a_blocked_producer(workers):
    x = np.where(np.arange(400) == 41, np.nan, 1.0)
    capacity = () if "--capacity" in workers else ("--capacity", 1)
    report = through(x, *capacity, *workers, y=lambda x: tf.debugging.check_numerics(x, "odd"), status=4)
    assert "odd" in report.said("run-failed")


@on_any_machine
def test_a_slow_model_blocks_the_producer(scale=1):
    def slow(x):
        square = tf.fill([int(400 * scale ** (1 / 3))] * 2, x[0])
        return tf.reduce_sum(square @ square @ square @ square)

    report = through(np.ones(120, np.float32), "--capacity", 2, "--trace", "t.json", y=slow)
    assert (report["peak_size"], report["peak_bytes"], report["keys"]) == (2, 32, list(range(30)))
    assert report["bottleneck"] == "consumer" and report["producer_blocked"] > report["consumer_starved"]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert Counter(event["name"] for event in events if event["name"] in ("put", "get")) == {"put": 30, "get": 30}


SIZES = np.random.default_rng(1).random((20, 4), np.float32)


def tfrecords(path, sizes=SIZES, labels=None, options=None):
    with tf.io.TFRecordWriter(path, options) as writer:
        for number, size in enumerate(sizes):
            example = tf.train.Example()
            example.features.feature["size"].float_list.value.extend(size)
            example.features.feature["city"].bytes_list.value.append(b"o" * number)
            if labels is not None:
                example.features.feature["label"].int64_list.value.append(labels[number])
            writer.write(example.SerializeToString())
    return path


def parsing(parse=tf.io.parse_example):
    with graph_file():
        features = {"size": tf.io.FixedLenFeature([4], tf.float32), "city": tf.io.FixedLenFeature([], tf.string)}
        tf.identity(parse(v1.placeholder(tf.string, name="x"), features)["size"] * 2, name="y")
    return (*MODEL, "--fetch", "y")


@pytest.mark.parametrize("workers", WORKERS)
def test_tfrecords_through_a_model_that_parses_them(workers):
    labels = SIZES.argmax(axis=1)
    labels[13] ^= 1
    files = ("--records", tfrecords("a", labels=labels), tfrecords("b", labels=labels, options="GZIP"))
    report = cli("stage", *files, "--batch-size", 7, *parsing(), *workers, "--accuracy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.tile(SIZES * 2, (2, 1)))
    assert report["accuracy"]["misclassified"] == [13, 33] and report.codes == []


@pytest.mark.parametrize("workers", WORKERS)
def test_a_record_that_does_not_fit_is_named(workers):
    short = [size[:3] if number in (7, 11) else size for number, size in enumerate(SIZES)]
    files = ("--records", tfrecords("good"), tfrecords("short", short), "--labels", write("labels", [0] * 40))
    report = cli("stage", *files, "--skip", 3, "--batch-size", 4, *parsing(), *workers, "-o", "y.npy", status=4)
    assert "short: record 7: the feature 'size' has 3 values" in report.said("feature-mismatch")
    assert not Path("y.npy").exists()


def test_a_model_that_parses_one_record():
    flags = ("stage", "--records", tfrecords("a"), *parsing(tf.io.parse_single_example))
    assert cli(*flags)["outputs"][0]["values"] == (SIZES * 2).ravel().tolist()
    assert "--batch-size 1" in cli(*flags, "--batch-size", 2, status=2).said("shape-mismatch")


def test_a_feature_feeds_a_numeric_input():
    through(SIZES)
    flags = ("stage", "--graph", "model.pb", "--batch-size", 64, "--records")
    cli(*flags, tfrecords("a"), "--feed", "x=record.size", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), SIZES)
    assert "record.NAME" in cli(*flags, "a", "--feed", "x=record", status=2).said("dtype-mismatch")


def test_salvaged_records_keep_their_numbers():
    data = bytearray(Path(tfrecords("a", labels=SIZES.argmin(axis=1))).read_bytes())
    data[20] ^= 1
    flags = ("stage", "--records", write("a", data), *parsing(), "--batch-size", 8, "--accuracy")
    assert "--salvage" in cli(*flags, status=3).said("corrupt")
    assert cli(*flags, "--salvage")["accuracy"]["misclassified"] == list(range(1, 20))


@pytest.mark.parametrize("workers", WORKERS[::2])
def test_the_memory_limit_counts_the_real_size_of_tfrecords(workers):
    sizes = [len(record.numpy()) + 24 for record in tf.data.TFRecordDataset(tfrecords("a"))]
    flags, largest = ("stage", "--records", "a", "--batch-size", 10, *workers, "--memory-limit"), sum(sizes[10:])
    assert cli(*flags, largest, "-o", "out.npz")["peak_bytes"] == largest
    np.testing.assert_array_equal(np.load("out.npz")["size"], SIZES)
    assert cli(*flags, largest - 1, status=4).codes == ["item-too-large"]


def test_a_model_that_waits_for_its_input():
    with graph_file():
        x = v1.placeholder(tf.float32, [None, 17], name="x")
        with tf.control_dependencies([x.op]):
            tf.size(x, name="size")
    report = cli(
        "stage",
        "--records",
        SHAPES,
        "--record-bytes",
        17,
        "--batch-size",
        60,
        "--graph",
        "model.pb",
        "--feed",
        "x=record",
        "--fetch",
        "size",
    )
    assert report["outputs"][0]["values"] == [60 * 17]


def test_string_labels_and_fields():
    write("words.bin", b"a\0\0b\0cabc")
    np.save("labels.npy", np.array([b"a", b"b\0c", b"no"]))
    with graph_file():
        tf.identity(v1.placeholder(tf.string, [None], name="x"), name="word")
    flags = ("--field", "word:string:3", "--labels", "labels.npy", "--batch-size", 2, "--accuracy")
    report = cli("stage", "--records", "words.bin", *flags, "--graph", "model.pb", "--feed", "x=record.word")
    assert report["outputs"][0]["values"] == ["a", "b\0c", "abc"] and report["accuracy"]["misclassified"] == [2]


def test_the_offered_feed_names_a_field():
    command = ("stage", "--records", SHAPES, *SHAPE_FIELDS, "--graph", CLASSIFIER)
    assert "--feed x=record.image" in cli(*command, status=2).said("missing-feed")


def test_a_loss_is_no_probability_in_a_batch_of_one():
    with graph_file():
        tf.reduce_mean(v1.placeholder(tf.float32, [None, 16], name="x") * 0, name="loss")
    flags = ("--graph", "model.pb", "--feed", "x=record.image", "--fetch", "loss", "--accuracy")
    assert "scalar" in cli("stage", "--records", SHAPES, *SHAPE_FIELDS, *flags, status=2).said("shape-mismatch")
