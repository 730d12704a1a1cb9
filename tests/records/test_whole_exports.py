"""An export holds all of its input and reads back exactly, or it is not written."""

import csv
import gzip
import io
import os
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from oracle import example_bytes


def examples(name, *rows, options=None):
    with tf.io.TFRecordWriter(name, options) as writer:
        for row in rows:
            writer.write(example_bytes(**row))
    return name


def as_bytes(*values):
    return {"bytes_list": {"value": values}}


def cut_npy():
    np.save("whole.npy", np.ones((4, 2), "u1"))
    with open("whole.npy", "rb") as file:
        return [write("cut.npy", file.read()[:-2])]


def archive():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("a", "abc")
    return [write("data", data.getvalue()), "--record-bytes", 1]


@pytest.mark.parametrize("make", [lambda: [write("f", range(7)), "--record-bytes", 2], cut_npy, archive])
def test_what_is_not_whole_is_shown_but_exported_only_with_salvage(make):
    flags = ("read-records", *make())
    seen = cli(*flags)["records"]
    assert "--salvage" in cli(*flags, "-o", "out.npy", status=3)["findings"][0]["hint"]
    assert not os.path.exists("out.npy")
    cli(*flags, "--salvage", "-o", "out.npy")
    assert len(np.load("out.npy")) == seen


def test_a_field_decodes_a_feature_that_is_stored_as_bytes():
    array = np.arange(6, dtype="<i2").reshape(2, 3)
    row = {"raw": as_bytes(array.tobytes()), "tensor": as_bytes(tf.io.serialize_tensor(array).numpy())}
    cli("read-records", examples("f", row, row), "--field", "raw:int16:2x3", "--field", "tensor:tensor", "-o", "o.npz")
    assert np.load("o.npz")["raw"].tolist() == np.load("o.npz")["tensor"].tolist() == [array.tolist()] * 2
    cli("read-records", "f", "--field", "raw:int16:2x2", "-o", "wrong.npz", status=(2, 3))


def test_an_unsigned_value_that_an_example_cannot_hold():
    np.save("u.npy", np.array([1, 2**63], "u8"))
    cli("read-records", "u.npy", "-o", "u.tfrecord", status=(2, 3))
    assert not os.path.exists("u.tfrecord")


def test_csv_headers_never_collide():
    row = {"a": {"int64_list": {"value": [1, 2]}}, "a_0": {"int64_list": {"value": [3]}}}
    cli("read-records", examples("f", row), "-o", "o.csv")
    with open("o.csv") as file:
        (read,) = csv.DictReader(file)
    assert read["a_0"] == "3" and sorted(read.values()) == ["1", "2", "3"]


def test_the_quote_that_guards_a_formula_can_be_taken_off():
    texts = ["=1+1", "'=1+1", "'plain", "plain"]
    cli("read-records", examples("f", *({"t": as_bytes(text.encode())} for text in texts)), "-o", "o.csv")
    with open("o.csv") as file:
        assert [row["t"] for row in csv.DictReader(file)] == ["'=1+1", "''=1+1", "'plain", "plain"]


def test_a_wide_array_of_its_own_is_read_back():
    row = {f"feature_number_{n}": {"float_list": {"value": [n]}} for n in range(600)}
    cli("read-records", examples("f", row), "-o", "wide.npy")
    assert cli("read-records", "wide.npy")["records"] == 1


def test_a_file_that_tensorflow_cannot_read_is_not_called_sound():
    with open(examples("plain", {"a": as_bytes(b"x")}), "rb") as file:
        write("padded.gz", gzip.compress(file.read()) + bytes(64))
    with pytest.raises(tf.errors.DataLossError):
        list(tf.data.TFRecordDataset("padded.gz", "GZIP"))
    assert "TensorFlow" in str(cli("read-records", "padded.gz", "--strict", status=(1, 3))["findings"])


def test_tensors_of_several_shapes_are_not_flattened_into_one():
    rows = ({"t": as_bytes(tf.io.serialize_tensor(np.ones(shape)).numpy())} for shape in ((2, 3), (3, 2)))
    report = cli("read-records", examples("f", *rows), "--field", "t:tensor", "-o", "o.npz", status=3)
    assert "2x3 and 3x2" in report.said("feature-mismatch")
