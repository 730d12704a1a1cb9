"""Each export, read back by its usual reader."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from driving import SHAPE_FIELDS, SHAPES, cli, spawn, text, write
from tfrecord_files import example, read_records, write_records

from tfctl.records.sinks import to_csv, to_parquet

NUMBERS = ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64", "complex64"]


def export(name, *flags):
    return cli("read-records", SHAPES, *SHAPE_FIELDS, "-o", name, *flags)


def any_bits(dtype, count=3000):
    data = np.frombuffer(np.random.default_rng(0).bytes(count * np.dtype(dtype).itemsize), np.uint8)
    return data > 127 if dtype == "bool" else data.view(dtype)


def by_python(header, rows):
    file = io.StringIO()
    csv.writer(file).writerows([header, *rows])
    return file.getvalue().encode()


def floats_of_every_spelling():
    powers = np.array([float(f"1e{n}") for n in range(-12, 23)])
    near = [powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), 1.5 * powers, np.pi * powers]
    values = np.concatenate([*near, [0, np.inf, np.nan, 5e-324, 2.0**53 + 2]])
    return np.concatenate([values, -values])


@pytest.mark.parametrize("values", [*map(any_bits, NUMBERS), floats_of_every_spelling()], ids=lambda v: v.dtype.name)
def test_csv_numbers_read_back_exactly_and_floats_as_floats(values):
    rows = values.reshape(-1, 2)
    np.save("f.npy", rows)
    cli("read-records", "f.npy", "-o", "f.csv")
    expected = (rows.astype(int) if rows.dtype == bool else rows).tolist()
    cells = list(csv.reader(Path("f.csv").read_text().splitlines()))[1:]
    kind = type(expected[0][0])
    assert repr([list(map(kind, row)) for row in cells]) == repr(expected)
    assert kind is not float or not any(cell.lstrip("-").isdigit() for row in cells for cell in row)


def test_csv_quotes_as_python_does():
    cells = ["", 'a"b', "a,b", "a\nb", "a\r", " é ", "plain"]
    write("f", b"".join(cell.encode().ljust(8, b"\0") for cell in cells))
    cli("read-records", "f", "--field", "a,b:string:8", "-o", "f.csv")
    assert Path("f.csv").read_bytes() == by_python(["a,b"], [[cell] for cell in cells])


def test_a_wide_csv_row_is_written_in_parts(monkeypatch):
    export("whole.csv")
    monkeypatch.setattr(to_csv, "_CELLS", 5)
    export("parts.csv")
    assert Path("parts.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_parquet_keeps_types_shapes_and_bytes(monkeypatch):
    monkeypatch.setattr(to_parquet, "_ROW_GROUP_BYTES", 1)
    rows = np.zeros(5, [*((name, name, (2, 3)) for name in NUMBERS), ("n", ">i4"), ("text", "S4"), ("blob", "V2")])
    for name in NUMBERS:
        rows[name] = np.arange(30).reshape(5, 2, 3)
    rows["n"], rows["text"], rows["blob"] = -7, "é".encode(), b"\xff\0"
    np.save("f.npy", rows)
    report = cli("read-records", "f.npy", "--labels", write("labels", range(5)), "-o", "f.parquet")
    table = pq.read_table("f.parquet")
    assert report["output_format"] == "parquet"
    for name in NUMBERS[:-1]:
        assert table[name].type.value_type.value_type == pa.from_numpy_dtype(np.dtype(name))
        assert table[name].to_pylist() == rows[name].tolist()
    last = table.to_pylist()[-1]
    assert [last[name] for name in ("n", "text", "blob", "label")] == [-7, "é", b"\xff\0", 4]
    assert last["complex64"][1][2] == [29, 0]


def test_features_that_vary_are_lists_and_nulls():
    records = [
        {"n": 1, "tokens": [1, 2, 3], "words": [b"a", b"bc"], "blob": b"\xff"},
        {"tokens": [], "score": 0.5},
        {"n": 3, "words": [b""], "blob": b"\xfe\0"},
    ]
    cli("read-records", write_records("f", [example(**each, none=[]) for each in records]), "-o", "f.parquet")
    assert pq.read_table("f.parquet").to_pydict() == {
        "blob": [b"\xff", None, b"\xfe\0"],
        "n": [1, None, 3],
        "none": [[], [], []],
        "score": [None, 0.5, None],
        "tokens": [[1, 2, 3], [], None],
        "words": [["a", "bc"], None, [""]],
    }


def test_parquet_of_no_records_has_its_columns():
    export("f.parquet", "--limit", 0)
    assert pq.read_table("f.parquet").to_pydict() == {"label": [], "image": []}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "tfrecord", "npy", "parquet", "bin"])
def test_gz_compresses_any_export(suffix):
    plain = export(f"f.{suffix}")
    assert export(f"f.{suffix}.gz")["output_format"] == plain["output_format"] + ".gz"
    assert gzip.decompress(Path(f"f.{suffix}.gz").read_bytes()) == Path(f"f.{suffix}").read_bytes()


@pytest.mark.parametrize(
    "name", ["f.tfrecord-00000-of-00004", "f.tfrecords-00001-of-00004.gz", "f.TFRecord.gz-00003-of-00004"]
)
def test_a_shard_name_is_a_tfrecord_file(name):
    export(name)
    payloads, failed = read_records(name, "GZIP" if ".gz" in name else "")
    assert (len(payloads), failed) == (60, False)


def test_format_says_what_the_name_does_not():
    assert export("f.data", "--format", "jsonl.gz")["output_format"] == "jsonl.gz"
    assert len([json.loads(line) for line in gzip.decompress(Path("f.data").read_bytes()).splitlines()]) == 60
    export("f.dat", "--format", "npz")
    assert np.load("f.dat")["image"].shape == (60, 4, 4)
    assert "export  as csv" in text("read-records", SHAPES, *SHAPE_FIELDS, "-o", "f.txt", "--format", "CSV")[1]
    assert "parquet" in cli("read-records", SHAPES, "--format", "parket", status=2).said("usage")
    assert cli("read-records", SHAPES, *SHAPE_FIELDS, "--format", "csv", status=2).codes == ["usage"]


def test_parquet_to_a_pipe():
    done = spawn("read-records", SHAPES, *SHAPE_FIELDS, "-o", "-", "--format", "parquet")
    assert pq.read_table(io.BytesIO(done.stdout))["label"].to_pylist() == list(SHAPES.read_bytes()[::17])


@pytest.mark.parametrize("name", ["f.h5", "f.XLSX", "f.csv.bz2", "f.json", "f.avro-00000-of-00002"])
def test_a_suffix_that_cannot_be_written_is_refused(name):
    assert ".parquet" in cli("read-records", SHAPES, *SHAPE_FIELDS, "-o", name, status=2).said("usage")
    assert not Path(name).exists()
    assert (export(name, "--format", "raw").codes, Path(name).read_bytes()) == ([], SHAPES.read_bytes())
    assert export("f.record")["output_format"] == "tfrecord"


def test_tfrecords_keep_their_framing_unless_raw_is_asked_for():
    payloads = [b"one", b"", b"three"]
    write_records("f", payloads)
    for name in ("x.record", "x-00000-of-00004", "x.bin", "x.gz"):
        report = cli("read-records", "f", "-o", name)
        assert read_records(name, "GZIP" if name == "x.gz" else "") == (payloads, False)
        assert report.codes == []
    cli("read-records", "f", "-o", "x.raw", "--format", "raw")
    assert Path("x.raw").read_bytes() == b"onethree"
