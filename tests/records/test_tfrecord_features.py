import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CORPUS, cli, text
from PIL import Image
from tfrecord_files import example, feature, features, read_records, write_records

from tfctl.records.sources import tfrecords

ROWS = [
    {"id": 1, "v": [0.5, 1.5], "city": b"=Oslo", "tokens": [1, 2, 3], "blob": b"\xff\0", "score": 0.25},
    {"id": 2, "v": [2.5, 3.5], "city": "Łódź".encode(), "tokens": [], "blob": b"\xfe"},
    {"id": 3, "v": [4.5, 5.5], "city": b"", "blob": b"a\0\0"},
]


@pytest.fixture
def mixed():
    return write_records("f", [example(**row) for row in ROWS])


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_features_head_and_statistics(mixed):
    report = cli("read-records", mixed, "--stats")
    keys = ("dtype", "shape", "min_length", "max_length", "records")
    assert {each["name"]: [each[key] for key in keys] for each in report["features"]} == {
        "blob": ["string", [], 1, 1, 3],
        "city": ["string", [], 1, 1, 3],
        "id": ["int64", [], 1, 1, 3],
        "score": ["float32", [], 1, 1, 1],
        "tokens": ["int64", [None], 0, 3, 2],
        "v": ["float32", [2], 2, 2, 3],
    }
    second = report["head"][1]["values"]
    assert second == {"blob": "\\xfe", "city": "Łódź", "id": 2, "score": None, "tokens": [], "v": [2.5, 3.5]}
    assert [report["stats"][name]["mean"] for name in ("score", "tokens", "v")] == [0.25, 2, 3]
    assert "? (0 to 3 values)" in text("read-records", mixed)[1]


def test_text_exports(mixed):
    cli("read-records", mixed, "-o", "out.jsonl")
    assert [(row["tokens"], row["score"], row["blob"]) for row in lines("out.jsonl")] == [
        ([1, 2, 3], 0.25, "\\xff\0"),
        ([], None, "\\xfe"),
        (None, None, "a\0\0"),
    ]
    cli("read-records", mixed, "-o", "out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["blob", "city", "id", "score", "tokens", "v_0", "v_1"],
            ["\\xff\\x00", "'=Oslo", "1", "0.25", "[1,2,3]", "0.5", "1.5"],
            ["\\xfe", "Łódź", "2", "", "[]", "2.5", "3.5"],
            ["a\\x00\\x00", "", "3", "", "", "4.5", "5.5"],
        ]


@pytest.mark.parametrize("name", ["out.npz", "out.npy"])
def test_arrays_are_padded_and_say_so(mixed, name):
    assert "tokens_length" in cli("read-records", mixed, "-o", name, "--strict").said("padded")
    arrays = np.load(name)
    assert arrays["tokens"].tolist() == [[1, 2, 3], [0, 0, 0], [0, 0, 0]]
    assert arrays["tokens_length"].tolist() == [3, 0, -1] and arrays["score_length"].tolist() == [1, -1, -1]
    blobs = [blob.ljust(size, b"\0") for blob, size in zip(arrays["blob"], arrays["blob_bytes"], strict=True)]
    assert blobs == [row["blob"] for row in ROWS] and arrays["city"].tolist() == [row["city"] for row in ROWS]


def random_example(rng):
    makers = {
        "i": lambda: rng.randint(-(2**63), 2**63 - 1),
        "f": lambda: float(np.float32(rng.uniform(-9, 9))),
        "s": lambda: rng.randbytes(rng.randint(0, 3)),
    }
    row = {name: [make() for _ in range(rng.randint(1, 2))] for name, make in makers.items() if rng.random() < 0.8}
    return example(always=rng.randint(0, 9), **row)


@pytest.mark.usefixtures("overwriting")
def test_fuzzed_examples_equal_tensorflows_parser():
    rng = random.Random(0)
    kinds = {"always": tf.int64, "i": tf.int64, "f": tf.float32, "s": tf.string}
    for _ in range(25):
        payloads = [random_example(rng) for _ in range(rng.randint(1, 4))]
        cli("read-records", write_records("f", payloads), "-o", "out.jsonl")
        cli("read-records", "f", "-o", "out.npz", "--stats")
        rows, arrays = lines("out.jsonl"), np.load("out.npz")
        parsed = tf.io.parse_example(payloads, {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()})
        for name in rows[0]:
            expected = parsed[name].to_list()
            got = [[] if row[name] is None else np.array(row[name], object).ravel().tolist() for row in rows]
            padded = arrays[name].reshape(len(rows), -1).tolist()
            if name != "s":
                assert got == expected == [row[: len(values)] for row, values in zip(padded, got, strict=True)]
            elif arrays[name].dtype.kind == "V" or "s_bytes" in arrays:
                assert [[v.encode().decode("unicode_escape").encode("latin-1") for v in row] for row in got] == expected
        assert set(rows[0]) == {name for name in kinds if parsed[name].flat_values.shape[0]}


def test_fuzzed_payloads_export_without_a_crash(
    overwriting,
):
    rng = random.Random(1)
    for _ in range(15):
        payloads = [bytearray(random_example(rng)) for _ in range(4)]
        for payload in payloads[rng.randint(0, 2) :]:
            payload[rng.randrange(len(payload))] = rng.choice([0, 2, 10, 18, 26, rng.randrange(256)])
        write_records("f", map(bytes, payloads))
        for suffix in ("csv", "npy", "npz"):
            status, out, _ = text("read-records", "f", "--stats", "-o", f"out.{suffix}")
            assert status == 0 and "4 records" in out
        assert len(np.load("out.npy")) == 4


def test_sequence_examples():
    def sequence(user, **lists):
        lists = {name: tf.train.FeatureList(feature=map(feature, steps)) for name, steps in lists.items()}
        lists = tf.train.FeatureLists(feature_list=lists)
        return tf.train.SequenceExample(context=features(user=user), feature_lists=lists).SerializeToString()

    payloads = [
        sequence(1, xy=[[1.0, 2.0], [3.0, 4.0]], words=[[b"a"], [b"b", b"c"]]),
        sequence(2, xy=[[5.0, 6.0]], words=[[b"d"]]),
    ]
    report = cli("read-records", write_records("f", payloads), "-o", "out.jsonl")
    shapes = [(each["name"], each["shape"], each["sequence"]) for each in report["features"]]
    assert shapes == [("user", [], False), ("words", [None, None], True), ("xy", [None, 2], True)]
    assert lines("out.jsonl")[0] == {"user": 1, "words": ["a", "b", "c"], "words_steps": [1, 2], "xy": [[1, 2], [3, 4]]}
    cli("read-records", "f", "-o", "out.npz")
    assert np.load("out.npz")["xy"].tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    cli("read-records", "f", "-o", "out.tfrecord")
    assert read_records("out.tfrecord") == (payloads, False)


@pytest.mark.usefixtures("overwriting")
def test_payloads_that_are_not_examples_are_bytes():
    report = cli("read-records", write_records("f", [b"one", b"", b"three"]), "-o", "out.jsonl")
    assert report["features"] == [] and lines("out.jsonl") == [{"data": "one"}, {"data": ""}, {"data": "three"}]
    report = cli("read-records", write_records("f", [example(n=1), b"two", example(n=1.5)]), "-o", "out.jsonl")
    assert "record 1 of f" in report.said("feature-mismatch")
    assert [[value for value in row.values() if value] for row in lines("out.jsonl")] == [[1], ["two"], [1.5]]


def test_a_large_file_is_sampled_unless_all_of_it_is_needed(monkeypatch):
    monkeypatch.setattr(tfrecords, "_SMALL_RECORDS", 10)
    write_records("f", [example(n=1)] * 1100 + [example(n=1, late=2)])
    assert "first 1,000 records" in text("read-records", "f")[1]
    report = cli("read-records", "f", "-o", "out.jsonl")
    assert report["parsed_records"] == 1101 and lines("out.jsonl")[-1] == {"late": 2, "n": 1}


def test_padding_that_would_fill_the_disk_is_refused():
    write_records("f", [example(n=[0] * 100_000)] + [example(n=1)] * 2000)
    assert ".jsonl" in cli("read-records", "f", "-o", "out.npz", status=3).said("too-large")


def encoded(kind, size):
    Image.new("RGB", size, (250, 40, 10)).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    "first",
    [
        {"image": encoded("png", (30, 30))},
        {"image": encoded("jpeg", (400, 400))},
        {"image": bytes([250, 40, 10] * 30), "height": 6, "width": 5},
    ],
)
def test_previews_of_image_features(first):
    broken = {**first, "image": first["image"][:40]}
    cli("read-records", write_records("f", [example(**first), example(**broken)]), "--preview", "p.png")
    assert np.allclose(Image.open("p.png").getpixel((50, 80)), (250, 40, 10), atol=3)


@pytest.mark.usefixtures("overwriting")
def test_plots_of_features_that_some_records_lack(mixed):
    write_records("long", [example(wave=list(range(n))) for n in (0, 30, 50)] + [example(other=1)])
    for name in (mixed, "long"):
        cli("read-records", name, "--preview", "p.png")
        assert len(Image.open("p.png").convert("RGB").getcolors(2**20)) > 256  # more than the greys of bare axes


def test_a_real_file():
    path = CORPUS / "mnist-tfrecord" / "mnist_train.tfrecord"
    if not path.exists():
        pytest.skip("needs the corpus")
    report = cli("read-records", path)
    assert report["records"] == 10 and report["head"][0]["values"]["image/class/label"] == 5
    assert {each["name"]: each["content"] for each in report["features"]}["image/encoded"] == "png"
