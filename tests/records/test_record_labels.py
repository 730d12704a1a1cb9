import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from PIL import ImageDraw
from tfrecord_files import example, framed, read_records, write_records

from tfctl.findings import TfctlError
from tfctl.records.layout import Field
from tfctl.records.options import LayoutOptions, RecordOptions
from tfctl.records.sources.table import open_source
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session
from tfctl.staging.items.batches import Batches
from tfctl.staging.items.passes import Passes

LABELS = [0, 0, 8, 1, 7, 3, 9, 2, 5, 4]  # as bytes, they start like an IDX file
IDX = b"\0\0\x08\x01" + struct.pack(">I", 10) + bytes(LABELS)
FIELD = ("--field", "n:uint8")


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize("kind", ["bytes", "idx", "idx.gz", "npy"])
def test_labels_stay_with_their_records(kind):
    if kind == "npy":
        np.save(name := "labels.npy", np.array(LABELS, ">i4"))
    else:
        name = write("labels", {"bytes": bytes(LABELS), "idx": IDX, "idx.gz": gzip.compress(IDX)}[kind])
    fixed = (write("a", range(4)), write("b", range(4, 10)), *FIELD)
    examples = [example(n=n) for n in range(10)]
    for files in (fixed, (write_records("c", examples[:4]), write_records("d", examples[4:]))):
        cli("read-records", *files, "--labels", name, "--skip", 1, "--limit", 8, "--shard", "0/2", "-o", "out.npz")
        arrays = np.load("out.npz")
        assert arrays["n"].tolist() == [1, 2, 3, 4] and arrays["label"].tolist() == LABELS[1:5]


def test_labels_that_do_not_fit():
    write("f", range(10))
    for labels, saying in ((bytes(9), "9 labels for 10 records"), (IDX[:-1], "announces 10"), (b"", "0 labels")):
        report = cli("read-records", "f", *FIELD, "--labels", write("labels", labels), "--limit", 2, status=3)
        assert saying in report.said("count-mismatch")
    write("labels", gzip.compress(IDX)[:-4])
    assert cli("read-records", "f", *FIELD, "--labels", "labels", status=3).codes == ["truncated"]
    write("labels", IDX)
    assert "already" in cli("read-records", "f", "--field", "label:uint8", "--labels", "labels", status=2).said("usage")
    cli("read-records", "f", *FIELD, "--labels", "labels", "-o", "labels", status=2)
    assert Path("labels").read_bytes() == IDX


def test_labels_are_added_to_examples_and_outlive_a_lost_record():
    data = bytearray(framed([example(n=n) for n in range(10)]))
    data[len(data) * 3 // 10 + 14] ^= 1
    cli("read-records", write("f", data), "--salvage", "--labels", write("labels", IDX), "-o", "out.tfrecord")
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("n", "label")}
    parsed = tf.io.parse_example(read_records("out.tfrecord")[0], spec)
    assert parsed["n"].numpy().tolist() == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert parsed["label"].numpy().tolist() == LABELS[:3] + LABELS[4:]


def joined(*args):
    cli("read-records", *args, "-o", "out.npz")
    return np.load("out.npz")["label"].tolist()


@pytest.mark.usefixtures("overwriting")
def test_labels_of_a_file_whose_damage_hides_the_number_of_records():
    data = framed([example(n=n) for n in range(10)])
    size, flags = len(data) // 10, ("--salvage", "--labels", write("labels", IDX))
    cut = bytearray(data[: 6 * size + 20])
    assert joined(write("f", cut), *flags) == LABELS[:6]
    assert joined(write("f", data + bytes(99)), *flags) == LABELS
    cut[2 * size + 14] ^= 1  # its length is sound, so it is known to be one record
    assert joined(write("f", gzip.compress(cut)), *flags) == LABELS[:2] + LABELS[3:6]
    report = cli("read-records", "f", "--salvage", "--labels", write("few", bytes(5)), status=3)
    assert "5 labels for the 6 records before the damage" in report.said("count-mismatch")

    holed = [write("holed", data[: 4 * size] + bytes(3 * size) + data[7 * size :])]
    for files in (holed, [write("cut", data[: 4 * size + 5]), write("rest", data[7 * size :])]):
        said = cli("read-records", *files, *flags, "--skip", 1, status=3).said("count-mismatch")
        assert f"damage at record 4 of {files[0]}" in said and "--limit 3" in said
        assert joined(*files, *flags, "--skip", 1, "--limit", 3) == LABELS[1:4]


@pytest.mark.usefixtures("overwriting")
def test_labels_may_be_lines_of_integers():
    values = np.random.default_rng(0).integers(-5, 1000, 20_000).tolist()  # more than one piece of text
    lines = [str(value) for value in values]
    write("f", bytes(len(values)))
    for data in (
        "\r\n".join(lines).encode("utf-8-sig"),
        "\r\n".join([*lines, ""]).encode("utf-16"),
        gzip.compress("\n".join([*lines, "", ""]).encode()),
    ):
        assert joined("f", *FIELD, "--labels", write("labels", data), "--skip", 3) == values[3:]


@pytest.mark.usefixtures("overwriting")
def test_lines_and_one_byte_labels_are_told_apart():
    write("f", range(10))
    report = cli("read-records", "f", *FIELD, "--labels", write("labels", b"1\n2\n3\n4\n5\n"), status=3)
    assert "5 labels for 10 records" in report.said("count-mismatch")
    for data in (b"1\n2\n\n3\n4\n5", b"0\n1\n2\n3\n10"):  # ten bytes each, but text
        cli("read-records", "f", *FIELD, "--labels", write("labels", data), status=3)
    for data in (b"0123456789", b"\n" * 10, b"1\n2\n3\n4\n5\x07"):
        assert joined("f", *FIELD, "--labels", write("labels", data)) == list(data)


def test_the_hint_for_class_names_works():
    write("f", range(2))
    np.save("labels.npy", array := np.array(["cat", "\xe9lan"]))
    said = cli("read-records", "f", *FIELD, "--labels", "labels.npy", status=3).said("wrong-format")
    assert "numpy.char.encode(array, 'utf-8')" in said
    np.save("labels.npy", np.char.encode(array, "utf-8"))
    assert [name.decode() for name in joined("f", *FIELD, "--labels", "labels.npy")] == array.tolist()


@pytest.mark.usefixtures("overwriting")
def test_labels_may_be_text_or_vectors():
    write("f", range(2))
    for labels, expected in ((np.array([b"cat", b"ox"]), ["cat", "ox"]), (np.eye(2, dtype="u1"), [[1, 0], [0, 1]])):
        np.save("labels.npy", labels)
        cli("read-records", "f", *FIELD, "--labels", "labels.npy", "-o", "out.jsonl")
        assert [json.loads(line)["label"] for line in Path("out.jsonl").read_text().splitlines()] == expected


def test_a_contact_sheet_has_numbers_and_labels(monkeypatch):
    drawn, draw = [], ImageDraw.ImageDraw.multiline_text

    def listen(self, place, caption, *more):
        drawn.append(caption)
        draw(self, place, caption, *more)

    monkeypatch.setattr(ImageDraw.ImageDraw, "multiline_text", listen)
    flags = ("--field", "image:uint8:4x4", "--labels", write("labels", IDX), "--skip", 8)
    cli("read-records", write("f", range(160)), *flags, "--preview", "p.png")
    assert drawn == ["#8\nlabel 5", "#9\nlabel 4"]


@pytest.mark.parametrize("is_tfrecord", [False, True])
def test_a_batch_is_taken_apart_alike_in_a_graph_and_outside(is_tfrecord):
    np.save("labels.npy", np.array(LABELS, ">i4"))
    if is_tfrecord:
        write_records("f", [example(n=[n, n]) for n in range(10)])
    else:
        write("f", np.arange(10, dtype="<i2").repeat(2).tobytes())
    layout = LayoutOptions(fields=() if is_tfrecord else (Field("n", "int16", (2,)),))
    with open_source(["f"], RecordOptions(layout=layout, skip=3, labels="labels.npy")) as source:
        batches, builder = Batches(source, 4, Passes()), Builder()
        _, item = batches.items()
        fed, _ = batches.add_values(builder, "key", ())
        taken = [builder.op("Identity", name, T=Type(dtype)) for name, dtype in zip(fed, batches.dtypes, strict=True)]
        specs = [batches.add_part(builder, taken, part) for part in ("", "n", "label")]
        with Session(Graph(builder.graph_def), LOCAL_CPU.config()) as session:
            whole, *columns = session.run([spec.name for spec in specs], dict(zip(fed, item.feeds, strict=True)))
        for n, label in (columns, batches.decode(item.feeds)):
            assert n.ravel().tolist() == [7, 7, 8, 8, 9, 9] and label.ravel().tolist() == LABELS[7:]
        expected = [example(n=[n, n]) for n in (7, 8, 9)] if is_tfrecord else [7, 7, 8, 8, 9, 9]
        assert whole.ravel().tolist() == expected and source.locate(item.numbers[0]) == ("f", 7)


def test_a_feature_of_several_lengths_cannot_be_fed():
    write_records("f", [example(size=[1.0, 2.0])] * 7 + [example(size=1.0)])
    with open_source(["f"], RecordOptions(skip=2)) as source, pytest.raises(TfctlError) as raised:
        source.rows.add_column(Builder(), "batch", source.fields[0])
    assert raised.value.findings[0].code == "feature-mismatch" and "record 7 of f" in str(raised.value)
