import csv
import gzip
import io
import json
import resource
import struct
import wave
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import SHAPE_FIELDS, SHAPES, cli, spawn_json, text, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

FIELDS = (
    "--field",
    "id:int64",
    "--field",
    "_:uint8:3",
    "--field",
    "v:float32:2",
    "--field",
    "t:float64",
    "--field",
    "tag:string:4",
    "--endian",
    "big",
)


@pytest.fixture
def table():
    rows = np.zeros(3, [("id", ">i8"), ("_", "u1", 3), ("v", ">f4", 2), ("t", ">f8"), ("tag", "S4")])
    rows["id"], rows["t"], rows["tag"] = [2**62 + 1, -5, 0], [0.1, 1e300, -0.0], [b"=1+1", b"a,\n", b""]
    rows["v"] = [[0.1, np.nan], [np.inf, 2], [3, 4]]
    write("f", rows.tobytes())
    return rows


def test_npz_and_npy(table):
    cli("read-records", "f", *FIELDS, "-o", "out.npz")
    cli("read-records", "f", *FIELDS, "-o", "out.npy")
    for loaded in (np.load("out.npz"), np.load("out.npy")):
        for name in ("id", "v", "t", "tag"):
            assert loaded[name].dtype.isnative
            np.testing.assert_array_equal(loaded[name], table[name])
    cli("read-records", "f", *FIELDS, "--skip", 9, "-o", "none.npz")
    assert np.load("none.npz")["v"].shape == (0, 2)


def test_csv(table):
    cli("read-records", "f", *FIELDS, "-o", "out.csv")
    with open("out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "v_0", "v_1", "t", "tag"]
    assert [int(row["id"]) for row in rows] == table["id"].tolist() and [float(row["t"]) for row in rows] == table[
        "t"
    ].tolist()
    np.testing.assert_array_equal([[float(row["v_0"]), float(row["v_1"])] for row in rows], table["v"])
    assert [row["tag"] for row in rows] == ["'=1+1", "a,\n", ""]


def test_jsonl(table):
    cli("read-records", "f", *FIELDS, "-o", "out.jsonl")
    first, second, _ = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert first == {"id": 2**62 + 1, "v": [float(np.float32(0.1)), "nan"], "t": 0.1, "tag": "=1+1"} and second[
        "v"
    ] == ["inf", 2]


def test_tfrecord(table):
    assert cli("read-records", "f", *FIELDS, "-o", "out.tfrecord").codes == ["stored-as-bytes"]
    kinds = {"id": ([], tf.int64), "v": ([2], tf.float32), "t": ([], tf.string), "tag": ([], tf.string)}
    got = tf.io.parse_example(
        list(tf.data.TFRecordDataset("out.tfrecord")),
        {name: tf.io.FixedLenFeature(*kind) for name, kind in kinds.items()},
    )
    got["t"] = tf.io.decode_raw(got["t"], tf.float64)[:, 0]
    for name in kinds:
        np.testing.assert_array_equal(got[name].numpy().astype(table[name].dtype), table[name])


def test_stats_and_the_table_of_values(table):
    stats = cli("read-records", "f", *FIELDS, "--stats")["stats"]
    assert (stats["v"]["nan"], stats["v"]["max"], stats["id"]["min"], stats["id"]["mean"]) == (
        1,
        "inf",
        -5,
        (2**62 - 4) / 3,
    )
    stats = cli("read-records", SHAPES, *SHAPE_FIELDS, "--stats")["stats"]
    assert stats["label"]["histogram"] == {"0": 20, "1": 20, "2": 20} and stats["image"]["histogram"] is None
    assert stats["image"]["mean"] == pytest.approx(np.fromfile(SHAPES, np.uint8).reshape(60, 17)[:, 1:].mean())
    assert "4611686018427387905" in text("read-records", "f", *FIELDS)[1]


def exported(name, *flags):
    report = cli("read-records", name, *flags, "-o", "out.npy")
    assert report["findings"] == []
    return np.load("out.npy")


@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")])
@pytest.mark.parametrize("shape", [(6,), (2, 3), (2, 1, 3, 2)])
def test_idx(code, dtype, shape):
    array = (np.arange(np.prod(shape)) - 2).astype(dtype).reshape(shape)
    data = bytes([0, 0, code, len(shape)]) + struct.pack(f">{len(shape)}I", *shape) + array.tobytes()
    np.testing.assert_array_equal(exported(write("f", gzip.compress(data))), array)
    assert "count-mismatch" in cli("read-records", write("f", data[: -array[:1].nbytes])).codes


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("zipped", [False, True])
def test_wav_with_chunks_around_the_data(width, zipped):
    samples = np.arange(10).reshape(5, 2) - 3 * (width > 1)
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(int(v).to_bytes(width, "little", signed=True) for v in samples.flat))
    plain = buffer.getvalue()
    data = plain[:36] + b"LIST" + struct.pack("<I", 70_001) + bytes(70_002) + plain[36:] + b"id3 \x04\0\0\0abcd"
    np.testing.assert_array_equal(exported(write("f", gzip.compress(data) if zipped else data)), samples)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=">f4").reshape(4, 3, 2),
        np.array([True, False]),
        np.array([1 + 2j], ">c8"),
        np.array([b"ab", b"c"]),
        np.ones(2, [("a", "<i2"), ("b", "<f8", 2)]),
    ],
)
def test_npy(array):
    np.save("in.npy", array)
    np.testing.assert_array_equal(exported("in.npy"), array)


@pytest.mark.parametrize("array", [np.array([{}], object), np.asfortranarray(np.ones((2, 3)))])
def test_npy_that_has_no_fixed_records(array):
    np.save("in.npy", array)
    assert cli("read-records", "in.npy", status=3).codes == ["wrong-format"]


@pytest.mark.usefixtures("overwriting")
def test_cifar_and_flags_over_a_preset():
    data = np.random.default_rng(0).integers(0, 255, (2, 3074), np.uint8)
    rows = exported(write("f", data.tobytes()), "--preset", "cifar100")
    assert rows["label"].tolist() == data[:, 1].tolist() and rows["image"].shape == (2, 3, 32, 32)
    assert (
        exported(write("f", data.tobytes()[:3075]), "--preset", "cifar10", "--header-bytes", 2)["label"] == data[0, 2]
    )
    np.save("in.npy", np.arange(4, dtype="<u2"))
    assert exported("in.npy", "--endian", "big").tolist() == [0, 256, 512, 768]


@pytest.mark.parametrize("shape", ["3x8x8", "8x8x3"])
def test_contact_sheet_has_the_right_colours(shape):
    image = np.broadcast_to(np.array([250, 40, 10], np.uint8), (8, 8, 3))
    write("f", (image.transpose(2, 0, 1) if shape[0] == "3" else image).tobytes())
    cli("read-records", "f", "--field", f"image:uint8:{shape}", "--preview", "p.png")
    assert Image.open("p.png").getpixel((50, 80)) == (250, 40, 10)


@pytest.mark.parametrize("field", ["a:int16", "a:float32:20"])
def test_line_plot(field):
    cli(
        "read-records",
        write("f", np.sin(np.arange(20_000), dtype="f4").tobytes()),
        "--field",
        field,
        "--preview",
        "p.png",
    )
    red, _, blue = np.asarray(Image.open("p.png").convert("RGB"), int).T
    assert (blue - red > 80).sum() > 500


def _headers():
    np.save(npy := io.BytesIO(), np.ones((2, 3), "f4"))
    wav = b"RIFF\0\0\0\0WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 8000, 16000, 2, 16) + b"data\x08\0\0\0" + bytes(8)
    np.save(structured := io.BytesIO(), np.ones(2, [("a", "<i2", 2), ("b", "S3"), ("c", "V2")]))
    return [npy.getvalue(), structured.getvalue(), wav, bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3]) + bytes(6)]


@given(st.sampled_from(_headers()), st.data())
def test_fuzzed_headers_never_crash(original, data):
    damaged = bytearray(original)
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, min(75, len(damaged) - 1)))] = data.draw(st.integers(0, 255))
    damaged = damaged[: data.draw(st.sampled_from([None, None, 5, 11, 30]))]
    output = "out." + data.draw(st.sampled_from(["jsonl", "csv", "npy", "npz", "tfrecord", "bin"]))
    report = cli("read-records", write("f", damaged), "--stats", "-o", output, status=(0, 2, 3))
    assert report.status or report["bytes"] <= len(damaged)


def test_choices_take_any_letter_case_and_their_other_spellings():
    write("f", bytes(3073))
    report = cli("read-records", "f", "--preset", "CIFAR-10", "--encoding", "", "--endian", "Big")
    assert (report["records"], report["layout"]["encoding"], report["fields"][0]["big_endian"]) == (1, "", True)
    assert exported(write("f", b"\0\0\x08\x01\0\0\0\x01\x07"), "--preset", "MNIST").tolist() == [7]
    assert "cifar10" in cli("read-records", "f", "--preset", "cifar", status=2).said("usage")


def unescaped(text):
    return text.encode().decode("unicode_escape").encode("latin-1")


@pytest.mark.usefixtures("overwriting")
@given(st.lists(st.binary(min_size=4, max_size=4), max_size=3))
def test_a_bytes_field_keeps_every_byte(records):
    records = [b"ab\0\0", bytes(4), b"\\xff", b"\xff\xc3\xa9\0", b"=1+1", *records]
    write("f", b"".join(records))
    for suffix in ("tfrecord", "npy", "csv", "jsonl"):
        assert cli("read-records", "f", "--field", "x:bytes:4", "--stats", "-o", f"out.{suffix}").codes == []
    examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset("out.tfrecord").as_numpy_iterator())
    assert [example.features.feature["x"].bytes_list.value[0] for example in examples] == records
    assert np.load("out.npy").tolist() == exported_again("out.npy") == records
    with open("out.csv", newline="", encoding="utf-8") as file:
        cells = [row["x"] for row in csv.DictReader(file)]
    assert list(map(unescaped, cells)) == records and not any(cell.startswith("=") for cell in cells)
    assert [unescaped(json.loads(line)["x"]) for line in Path("out.jsonl").read_bytes().splitlines()] == records


def exported_again(name):
    cli("read-records", name, "-o", "again.npy")
    return np.load("again.npy").tolist()


def test_an_npy_member_called_like_padding_is_kept():
    np.save("in.npy", np.array([(1, 2)], [("_", "u1"), ("b", "u1")]))
    assert exported_again("in.npy") == [(1, 2)]


def test_the_csv_guard_leaves_plain_numbers_alone():
    numbers, formulas = ["-123.45", "+7", "-.5", "-1e-3", "-2.  "], ["-1+1", "-", "+A1", "-1e", "@x", "-1\n"]
    write("f", b"".join(cell.encode().ljust(8, b"\0") for cell in numbers + formulas))
    cli("read-records", "f", "--field", "x:string:8", "-o", "out.csv")
    with open("out.csv", newline="") as file:
        assert [row["x"] for row in csv.DictReader(file)] == numbers + ["'" + cell for cell in formulas]


def wav_file(riff_size, data_size, rest):
    form = struct.pack("<IHHIIHH", 16, 1, 1, 8000, 16000, 2, 16)
    return b"RIFF" + struct.pack("<I", riff_size) + b"WAVEfmt " + form + b"data" + struct.pack("<I", data_size) + rest


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "sizes", [(36, 0), (0, 0), (236, 0), (56, 20), (2**32 - 1, 2**32 - 1), (2**31 - 1, 2**31 - 37)]
)
def test_a_wav_with_an_unfinished_size_is_read_whole(sizes, compress):
    samples = np.arange(100, dtype="<i2")
    report = cli("read-records", write("f", compress(wav_file(*sizes, samples.tobytes()))), "-o", "out.npy")
    assert report.codes == ["count-mismatch"] and np.load("out.npy").tolist() == samples.tolist()


@pytest.mark.parametrize(
    ("data", "after"), [(b"", b""), (b"", b"LIST\4\0\0\0INFO"), (b"ab", b"TAG" + bytes(125)), (b"ab", bytes(466))]
)
def test_what_follows_a_finished_wav_is_not_samples(data, after):
    assert len(exported(write("f", wav_file(36 + len(data), len(data), data + after)))) == len(data) // 2


def little_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


@pytest.mark.parametrize(
    ("shape", "output"),
    [((2_000_000_000,), "npy"), ((40_000, 50_000), "npz"), ((2_000_000_000,), "jsonl"), ((2**30, 1), "tfrecord")],
)
def test_a_declared_width_costs_nothing(shape, output):
    write("f", bytes([0, 0, 8, len(shape) + 1]) + struct.pack(f">{len(shape) + 1}I", 0, *shape))
    flags = ("--stats", "--preview", "p.png", "-o", f"out.{output}")
    assert spawn_json("read-records", "f", *flags, preexec_fn=little_memory)["records"] == 0


def test_a_width_past_a_limit_is_refused():
    write("f", struct.pack(">4BII", 0, 0, 8, 2, 0, 2_000_000_000))
    assert spawn_json("read-records", "f", "-o", "o.csv", preexec_fn=little_memory, status=3).codes == ["too-large"]
    with open("sparse", "wb") as file:
        file.truncate(2**31)
    for flags in (("-o", "o.csv"), ("-o", "o.jsonl"), ("-o", "o.tfrecord"), ("--hop-bytes", 1, "--head", 2000)):
        assert cli("read-records", "sparse", "--record-bytes", "1GiB", *flags, status=2).codes == ["too-large"]
    widened = ("--field", "a:bfloat16:1000000000", "--field", "b:uint8", "--salvage")
    assert cli("read-records", "sparse", *widened, "-o", "o.npy", status=2).codes == ["too-large"]


def test_a_field_name_that_is_not_utf8():
    for suffix in ("npz", "tfrecord"):
        cli("read-records", write("f", b"\7"), "--field", "a\udcff:uint8", "-o", f"out.{suffix}")
    assert np.load("out.npz")["a\\udcff"].tolist() == [7] and b"a\\udcff" in Path("out.tfrecord").read_bytes()
