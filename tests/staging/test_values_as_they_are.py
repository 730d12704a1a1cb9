"""`run` and `stage` give a model the same values, as they are, or refuse them."""

import numpy as np
import pytest
import tensorflow as tf
from driving import ENV, cli, spawn_json, write
from oracle import graph_file, v1

CHW = np.arange(60, dtype="f").reshape(3, 4, 5)
pytestmark = pytest.mark.usefixtures("overwriting")


def reaching(verb, record, dtype, shape, *flags, status=0):
    """The batch of one record that the model gets, or the report of why it gets none."""
    np.save("x.npy", np.asarray(record)[None])
    with graph_file():
        tf.identity(v1.placeholder(dtype, [None, *shape], name="x"), name="y")
    start = ("run", "model.pb", "--feed", "x=@x.npy")
    if verb == "stage":
        start = ("stage", "--records", "x.npy", "--graph", "model.pb", "--feed", "x=record")
    report = cli(*start, *flags, "-o", "y.npy", status=status)
    return report if report.status else np.load("y.npy")[0]


@pytest.mark.parametrize("verb", ["run", "stage"])
@pytest.mark.parametrize(
    ("record", "shape", "expected"),
    [
        (CHW, [60], CHW.ravel()),
        (CHW.ravel(), [3, 4, 5], CHW),
        (CHW[0], [4, 5, 1], CHW[0, ..., None]),
        (CHW, [4, 5, 3], CHW.transpose(1, 2, 0)),
        (CHW.transpose(1, 2, 0), [3, 4, 5], CHW),
        (CHW[0], [5, 4], None),
        (CHW, [5, 4, 3], None),
        (CHW, [12, 5], None),
    ],
)
def test_shapes(verb, record, shape, expected):
    if expected is None:
        assert reaching(verb, record, tf.float32, shape, status=2).codes == ["shape-mismatch"]
    else:
        assert reaching(verb, record, tf.float32, shape).tolist() == expected.tolist()


@pytest.mark.parametrize("verb", ["run", "stage"])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(300, tf.uint8), (-1, tf.uint32), (0.5, tf.int32), (np.nan, tf.int64), (1e6, tf.float16), (2, tf.bool)],
)
def test_a_value_that_does_not_fit_is_refused(verb, value, dtype):
    assert reaching(verb, [1, value], dtype, [2], status=(2, 3)).codes == ["dtype-mismatch"]
    assert reaching(verb, [1.0, 0.0], dtype, [2]).tolist() == [1, 0]


def test_cast_changes_values_on_request():
    assert reaching("stage", [1.5, 2.5], tf.int32, [2], "--cast").tolist() == [1, 2]


@pytest.mark.parametrize("verb", ["run", "stage"])
def test_normalising_finds_the_channels(verb):
    expected = (CHW - np.reshape([1, 2, 3], (3, 1, 1))) / 2
    assert reaching(verb, CHW, tf.float32, [3, 4, 5], "--normalize", "1:2:3,2:2:2").tolist() == expected.tolist()


def test_an_array_keeps_its_shape_through_a_tfrecord_file():
    np.save("x.npy", CHW)
    cli("read-records", "x.npy", "-o", "x.tfrecord")
    cli("read-records", "x.tfrecord", "-o", "back.npz")
    assert [each.tolist() for each in np.load("back.npz").values()] == [CHW.tolist()]


def scored(labels, fetch, *flags, status=0):
    np.save("x.npy", np.eye(3, dtype="f")[[0, 1, 2, 2]])
    with graph_file():
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        tf.tile([[0, 1, 2]], [tf.shape(x)[0], 1], name="all_ids")
        tf.nn.softmax(x, name="scores")
        if fetch:
            tf.argmax(x, 1, name="best"), tf.math.top_k(x, 3, name="sorted")
    model = ("--graph", "model.pb", "--feed", "x=record", *(word for name in fetch for word in ("--fetch", name)))
    return cli("stage", "--records", "x.npy", "--labels", labels, *model, "--accuracy", *flags, status=status)


@pytest.mark.parametrize(
    "text",
    ["0\n1\n2\n1\n", "label\n0\n1\n2\n1", '\ufeffid,label\r\n7,"0"\r\n8,1\r\n9,2\r\n15,1\r\n', "0.0\n1.0\n2e0\n1.00\n"],
)
def test_labels_as_people_save_them(text):
    accuracy = scored(write("labels.csv", text), [])["accuracy"]
    assert (accuracy["scored"], accuracy["misclassified"]) == ("scores:0", [3])


def test_what_cannot_be_scored():
    scored(write("labels.txt", "0\n1\n2\n1\n"), ["all_ids"], status=2)
    scored(write("labels.txt", "0\n1\n2\n0.5\n"), ["scores"], status=3)
    scored(write("labels.txt", "0\n1\n2\n1\n"), ["sorted"], status=2)
    scored(write("labels.txt", "1\n2\n3\n2\n"), ["best"], status=2)
    scored(write("labels.csv", "ImageId,Label\n2,1\n1,0\n3,2\n4,2\n"), ["scores"], status=3)
    np.save("several.npy", [[1, 0, 0], [0, 1, 1], [0, 0, 1], [1, 0, 0]])
    scored("several.npy", ["scores"], status=(2, 3))


def test_an_output_that_contradicts_the_graph_is_a_failure():
    """With oneDNN, a convolution that has no room gives garbage."""
    with graph_file():
        tf.nn.conv2d(
            v1.placeholder(tf.float32, [None, None, None, 1], name="x"), np.ones((3, 3, 1, 2), "f"), 1, "VALID"
        )
    np.save("x.npy", np.ones((1, 2, 2, 1), "f"))
    for start in (("run", "--feed", "x=@x.npy"), ("stage", "--records", "x.npy", "--feed", "x=record", "--graph")):
        report = spawn_json(*start, "model.pb", env={**ENV, "TF_ENABLE_ONEDNN_OPTS": "1"}, status=(0, 1, 4))
        assert report.status or report["outputs"][0]["shape"] == [1, 0, 0, 2]
