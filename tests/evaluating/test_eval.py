"""`eval`, `diff --records` and `convert --decode`, held against TensorFlow on the same data."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from data_sets import CLASSES, classifier, pictures, save_folder, save_model, save_records
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, TRAINED, cli, spawn_json, write
from PIL import Image

NORMALIZED = ("--normalize", "128,64")


@pytest.mark.parametrize("save", [save_folder, save_records])
@pytest.mark.parametrize("flags", [[], ["--batch-size", 3, "--device", "cpu:0", "--device", "cpu:1"]])
def test_a_classifier_gets_the_scores_that_tensorflow_gives(save, flags):
    files, labels = pictures()
    scores = classifier()(files)
    report = cli("eval", "model", save(files, labels), *NORMALIZED, *flags, "-o", "p.parquet", "--plot", "p.png")
    accuracy, best = report["accuracy"], scores.argmax(1)
    assert accuracy["correct"] == (best == labels).sum() and accuracy["total"] == report["records"] == 35
    assert accuracy["top5"] == pytest.approx(tf.math.in_top_k(labels, scores, 5).numpy().mean())
    matrix = tf.math.confusion_matrix(labels, best).numpy()
    assert [each["recall"] for each in accuracy["classes"]] == pytest.approx(matrix.diagonal() / 5)
    precisions = [
        right / given if given else None for right, given in zip(matrix.diagonal(), matrix.sum(0), strict=True)
    ]
    assert [each["precision"] for each in accuracy["classes"]] == precisions
    assert report["worst"][0]["record"] == (scores.max(1) - scores[range(35), labels]).argmax()
    exported = pq.read_table("p.parquet").to_pydict()
    np.testing.assert_allclose(exported["probs"], scores, atol=1e-5)
    assert (exported["record"], exported["predicted"]) == (list(range(35)), best.tolist())
    assert save is save_records or exported["path"][1] == "photos/ant/01.JPG"
    assert Image.open("p.png").width > 500


def test_classes_never_shift():
    files, labels = pictures()
    right = classifier()(files).argmax(1) == labels
    shutil.rmtree(save_folder(files, labels) + "/bee")
    assert "7 classes" in cli("eval", "model", "photos", *NORMALIZED, status=2).said("class-order")
    names = write("names.txt", "\ufeff" + "\r\n".join(CLASSES))
    report = cli("eval", "model", "photos", *NORMALIZED, "--class-names", names)
    assert report["accuracy"]["correct"] == right[labels != 1].sum()
    Path("photos/yak").mkdir()
    assert "yak" in cli("eval", "model", "photos", "--class-names", names, status=2).said("class-order")


def test_a_record_that_cannot_be_used_stops_the_score():
    files, labels = pictures()
    right = classifier()(files).argmax(1) == labels
    files[0], files[21] = b"\0\1junk", files[21][:-50]
    data = save_records(files, labels)
    assert "record 0" in cli("eval", "model", data, *NORMALIZED, "-o", "p.csv", status=3).said("bad-record")
    assert not Path("p.csv").exists()
    save_records(files, [None if number == 9 else label for number, label in enumerate(labels)])
    report = cli("eval", "model", data, *NORMALIZED, "--salvage", "--batch-size", 1, "-o", "p.csv")
    kept = [number for number in range(35) if number not in (0, 9, 21)]
    assert report["accuracy"]["correct"] == right[kept].sum() and "3 records were left out" in report.said("bad-record")
    with open("p.csv") as file:
        assert [int(row["record"]) for row in csv.DictReader(file)] == kept


ROWS = "id,rooms,area,price\na,1,30.5,100\nb,2,61.25,250.5\nc,4,80,330\n"
ERRORS = np.abs(np.array([10 + 91.5, 20 + 183.75, 40 + 240]) - [100, 250.5, 330])


def by_name():
    specs = [tf.TensorSpec([None, 1], name=name) for name in ("rooms", "area")]
    return save_model("model", lambda rooms, area: {"y": 10 * rooms + 3 * area}, *specs)


def as_one_row():
    return save_model("model", lambda x: {"y": x @ [[10.0], [3.0]]}, tf.TensorSpec([None, 2], name="x"))


def from_examples():
    def compute(examples):
        wanted = {"rooms": tf.io.FixedLenFeature([], tf.int64), "area": tf.io.FixedLenFeature([], tf.float32)}
        parsed = tf.io.parse_example(examples, wanted)
        return {"y": 10 * tf.cast(parsed["rooms"], tf.float32) + 3 * parsed["area"]}

    return save_model("model", compute, tf.TensorSpec([None], tf.string, "examples"))


@pytest.mark.parametrize("model", [by_name, as_one_row, from_examples])
def test_columns_find_their_inputs(model):
    report = cli("eval", model(), write("t.csv", ROWS), "--label", "price", "--plot", "p.png")
    assert report["error"] == pytest.approx({"mae": ERRORS.mean(), "rmse": np.sqrt(np.mean(ERRORS**2))})
    assert report["accuracy"] is None and "rooms" in str(report["inputs"])
    gappy = write("gap.csv", ROWS.replace("61.25", ""))
    assert "gap.csv: record 1" in str(cli("eval", "model", gappy, "--label", "price", status=3)["findings"])


def test_it_never_guesses():
    three = write("three.csv", "a,b,c,label\n1,2,3,0\n")
    assert "a (int64), b (int64)" in cli("eval", as_one_row(), three, status=2).said("missing-feed")
    assert "--label" in cli("eval", "model", write("t.csv", ROWS), status=2).said("unknown-name")
    assert "is random" in cli("eval", "model", three, "--map", "flip", status=2).said("usage")


def test_labels_that_are_words_and_one_probability():
    save_model("model", lambda x: {"y": tf.sigmoid(x)}, tf.TensorSpec([None, 1], name="x"))
    data = write("t.csv", "x,label\n-1,no\n2,yes\n3,no\n")
    accuracy = cli("eval", "model", data, "--class-names", write("names", "no\nyes\n"))["accuracy"]
    assert accuracy["classes"][1] == {"name": "yes", "records": 1, "precision": 0.5, "recall": 1}
    cli("eval", "model", data, status=2)


def test_it_gives_the_score_of_stage():
    flags = (*SHAPE_FIELDS, "--normalize", "0,-255")
    staged = cli("stage", "--records", SHAPES, *flags, "--graph", CLASSIFIER, "--feed", "x=record.image", "--accuracy")
    assert cli("eval", CLASSIFIER, SHAPES, *flags)["accuracy"] == staged["accuracy"]


def test_two_models_on_real_data():
    files, labels = pictures()
    a, b, data = classifier("a")(files), classifier("b", seed=1, batch=1)(files), save_records(files, labels)
    (output,) = cli("diff", "a", "b", "--run", "--records", data, data, *NORMALIZED, status=1)["outputs"]
    assert output["agreement"] == pytest.approx((a.argmax(1) == b.argmax(1)).mean())
    assert output["max_abs_diff"] == pytest.approx(np.abs(a - b).max(), abs=1e-5)
    assert np.abs(a - b)[output["records"][0]["record"] % 35].max() == pytest.approx(output["max_abs_diff"], abs=1e-5)
    assert (
        cli("diff", "a", "a", "--run", "--records", data, "--device", "cpu", "--device", "cpu:1")["outputs"][0][
            "agreement"
        ]
        == 1
    )
    assert cli("diff", "a", "a", "--run", "--records", data, "--normalize", "1e30,1e30", status=1).codes == [
        "weak-evidence"
    ]


def test_diff_takes_a_checkpoint_for_each_side():
    meta = shutil.copy(TRAINED / "model.meta", "bare.meta")
    cli("convert", TRAINED / "model.meta", "--freeze", "-o", "frozen.pb")
    assert cli("diff", meta, "frozen.pb", "--run", "--values-only", "--checkpoint", TRAINED)["outputs"][0]["close"]
    cli("diff", meta, meta, "--run", "--checkpoint", TRAINED, "--checkpoint", TRAINED)
    assert "not clear" in cli("diff", meta, meta, "--run", "--checkpoint", TRAINED, status=2).said("usage")


@pytest.mark.parametrize("batch", [None, 1])
def test_a_model_is_made_to_take_picture_files(batch):
    files = pictures(4)[0][:batch]
    expected = classifier(batch=batch)(files)
    cli("convert", "model", "--decode", "image", *NORMALIZED, "--to", "saved-model", "-o", "served")
    served = tf.saved_model.load("served").signatures["serving_default"]
    np.testing.assert_allclose(served(image=tf.constant(files))["probs"], expected, atol=1e-5)
    assert "image" in cli("convert", "model", "--decode", "imag", "--freeze", "-o", "f.pb", status=2).said(
        "unknown-name"
    )


@pytest.mark.parametrize("cells", [("01234", "99999"), ("TRUE", "FALSE"), ("1.50", "2.25")])
def test_a_string_feature_gets_a_cell_as_it_is_written(cells):
    def compute(examples):
        parsed = tf.io.parse_example(examples, {"code": tf.io.FixedLenFeature([], tf.string, "")})
        return {"class": tf.cast(parsed["code"] == cells[0], tf.int64)}

    save_model("model", compute, tf.TensorSpec([None], tf.string, "examples"))
    data = write("d.csv", f"code,label\n{cells[0]},1\n{cells[1]},0\n")
    assert cli("eval", "model", data, "--strict")["accuracy"]["correct"] == 2
    cli("read-records", write("other.csv", "CODE,label\nx,1\ny,0\n"), "-o", "other.tfrecord")
    assert "parses code" in cli("eval", "model", "other.tfrecord", status=2).said("missing-feed")


def test_a_fixed_batch_is_filled_up_and_an_index_is_no_feature():
    save_model("model", lambda x: {"y": tf.reshape(x, [8, 2]) * 2}, tf.TensorSpec([8, 2], tf.float32, "x"))
    rows = "".join(f"{n},{n % 2},0.5,{1 - n % 2}\n" for n in range(11))
    report = cli("eval", "model", write("d.csv", ",a,b,label\n" + rows), "-o", "p.npz")
    assert (report["accuracy"]["correct"], report["records"]) == (11, 11)
    assert np.load("p.npz")["y"].tolist() == [[n % 2 * 2, 1] for n in range(11)]


def test_proportions_are_no_classes():
    save_model("model", lambda x: {"y": x + 0.25}, tf.TensorSpec([None, 3], tf.float32, "x"))
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 20).astype(np.float32)
    np.savez("d.npz", x=shares, label=shares)
    assert cli("eval", "model", "d.npz")["error"]["mae"] == pytest.approx(0.25)


def test_two_devices_get_through_many_batches():
    flags = ["--device", "cpu:0", "--device", "cpu:1", "--batch-size", 1, "--normalize", "0,255", "--timeout", 100]
    assert spawn_json("eval", CLASSIFIER, SHAPES, *SHAPE_FIELDS, *flags)["accuracy"]["correct"] == 60
