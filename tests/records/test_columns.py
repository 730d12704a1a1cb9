"""Tables, archives and folders as sources; --verify and --against."""

import gzip
import io
import json
import os
from datetime import datetime
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from driving import cli, write
from hypothesis import given
from hypothesis import strategies as st
from oracle import example_bytes
from PIL import Image

TABLE = 'name,count,size\n"Müller, A",1,1.5\nB,20,-0.25\n'
ROWS = [{"name": "Müller, A", "count": 1, "size": 1.5}, {"name": "B", "count": 20, "size": -0.25}]


def rows_of(*arguments):
    cli("read-records", *arguments, "-o", "rows.jsonl", "--overwrite")
    return [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.replace("\n", "\r\n").encode("utf-16"),
        TABLE.replace("\n", "\r").encode(),
        (TABLE + ",,\n\n,,").encode(),
        gzip.compress(TABLE.rstrip().encode(), mtime=0),
        "name;count;size\nMüller, A;1;1,5\nB;20;-0,25\n".encode(),
        "sep=|\nname|count|size\nMüller, A|1|1.5\nB|20|-0.25\n".encode(),
        "name\tcount \t size\nMüller, A\t 1\t+1.5\nB\t20 \t-2.5e-1\n".encode(),
    ],
)
def test_a_csv_file_as_people_save_it(data):
    assert rows_of(write("t.CSV", data)) == ROWS


def test_what_a_csv_file_leaves_in_doubt():
    assert rows_of(write("t.csv", "5.1,3,setosa\n4.9,2,other\n"))[0] == {"0": 5.1, "1": 3, "2": "setosa"}
    assert rows_of(write("t.csv", "a;b\n1.234;1\n12;2\n"))[0]["a"] == "1.234"
    assert rows_of(write("t.csv", "a\n" + "1\n" * 3_000_000 + "0.5\n"), "--skip", 2_999_999) == [{"a": 1.0}, {"a": 0.5}]
    assert "Expected 2 columns" in cli("read-records", write("t.csv", "a,b\n1,2\n3,4,5\n"), status=3).said("corrupt")
    assert "c" in cli("read-records", write("t.csv", "a,b\n1,2"), write("u.csv", "a,c\n1,2"), status=3).said(
        "schema-drift"
    )


@given(
    st.sampled_from(["npz", "parquet"]),
    st.integers(0, 12),
    st.integers(0, 12),
    st.sampled_from(["<f4", ">i2", "?", "u8"]),
)
def test_an_export_reads_back_as_it_was(format, skip, limit, dtype):
    arrays = {"x": np.asfortranarray(np.arange(30).reshape(5, 2, 3).astype(dtype)), "name": np.array(list("abcdé"))}
    np.savez_compressed("given.npz", **arrays)
    cli("read-records", "given.npz", "-o", f"copy.{format}", "--overwrite")
    expected = [{"x": x.tolist(), "name": name} for x, name in zip(*arrays.values(), strict=True)] * 2
    assert rows_of(f"copy.{format}", f"copy.{format}", "--skip", skip, "--limit", limit) == expected[skip:][:limit]


def png(value):
    Image.new("L", (3, 3), value).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def test_parquet_with_lists_structs_and_gaps():
    columns = {"ids": [[1], None, [2, 3]], "image": [{"bytes": png(n)} for n in range(3)], "n": [1, None, 3]}
    pq.write_table(pa.table(columns), "t.parquet")
    assert [row["ids"] for row in rows_of("t.parquet")] == columns["ids"]
    report = cli("read-records", "t.parquet", "--verify", "--preview", "p.png")
    assert report["bad_records"] == [] and "t.parquet: record 1" in report.said("non-finite")


def test_a_folder_is_read_as_keras_reads_it():
    names = ["b/2.png", "b/10.PNG", "b/deeper/1.png", "B/0.png", "a b/é.png", "10/0.png", "9/0.png"]
    for number, name in enumerate(names):
        os.makedirs(os.path.dirname("f/" + name), exist_ok=True)
        write("f/" + name, png(number))
    os.mkdir("f/empty")
    write("f/b/Thumbs.db", "x")
    expected = keras.utils.image_dataset_from_directory("f", shuffle=False, batch_size=None, verbose=False)
    for name in ("f/.DS_Store", "f/b/._2.png"):
        write(name, "x")
    assert cli("read-records", "f", "-o", "f.tfrecord")["classes"] == expected.class_names
    found = [
        tf.train.Example.FromString(each.numpy()).features.feature for each in tf.data.TFRecordDataset("f.tfrecord")
    ]
    assert [each["label"].int64_list.value[0] for each in found] == [label for _, label in expected]
    assert [each["image"].bytes_list.value[0] for each in found] == [
        Path(path).read_bytes() for path in expected.file_paths
    ]
    cli("read-records", "f", "--preview", "f/b/2.png", "--overwrite", status=2)


def save(path, rows):
    with tf.io.TFRecordWriter(path) as writer:
        for picture, label in rows:
            writer.write(
                example_bytes(image={"bytes_list": {"value": [picture]}}, label={"int64_list": {"value": label}})
            )
    return path


def test_verify():
    rows = [(png(number), [number // 5]) for number in range(10)]
    report = cli("read-records", save("a", [*rows, rows[9]]), "--verify")
    assert (report["duplicates"], report["bad_records"], report.codes) == (1, [], ["overlap", "class-order"])
    report = cli("read-records", "a", save("b", [(png(1), [0, 1]), (png(2)[:-30], [0, 1])]), "--verify", status=3)
    assert [(each["path"], each["record"], each["field"]) for each in report["bad_records"]] == [("b", 1, "image")]
    assert "2 values in b" in report.said("schema-drift")


def test_against_goes_by_the_pictures_and_takes_several_files():
    test, first = save("test", [(png(n), [0]) for n in range(5)]), save("train-0", [(png(n), [1]) for n in (7, 3)])
    report = cli("read-records", test, "--against", first, save("train-1", [(png(4), [1])]), status=1)
    assert [tuple(each.values()) for each in report["overlap"]["examples"]] == [
        ("test", 3, "train-0", 1),
        ("test", 4, "train-1", 0),
    ]
    assert cli("read-records", test, "--against", save("other", [(png(9), [0])]))["overlap"]["records"] == 0
    assert (
        cli(
            "read-records", write("t.csv", TABLE), "--against", write("u.csv", "size,count,name\n-.25,20.0,B"), status=1
        )["overlap"]["records"]
        == 1
    )


def test_classes_are_counted_whether_they_are_words_or_many():
    table = "kind,label\n" + "".join(f"{'ab'[number % 2]},{number}\n" for number in range(300))
    stats = cli("read-records", write("t.csv", table), "--stats")["stats"]
    assert stats["kind"]["histogram"] == {"a": 150, "b": 150} and len(stats["label"]["histogram"]) == 300


def test_a_serialized_tensor_is_recognised_and_is_no_picture():
    report = cli("read-records", save("t", [(tf.io.serialize_tensor(tf.ones([4, 4])).numpy(), [0])]))
    assert report["features"][0]["content"] == "tensor"


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("zip,n\n01234,1\n", {"zip": "01234", "n": 1}),
        ("id,n\n9007199254740993,1\n,2\n", {"id": "9007199254740993", "n": 1}),
        ("400,410,420\n0.5,0.25,1.5\n", {"400": 0.5, "410": 0.25, "420": 1.5}),
        ("4,5,6\n1,2,3\n", {"0": 4, "1": 5, "2": 6}),
    ],
)
def test_no_cell_changes_its_value_or_its_row(text, first):
    cli("read-records", write("t.csv", text), "-o", "t.jsonl")
    assert json.loads(Path("t.jsonl").read_text().splitlines()[0]) == first


def test_a_stray_quote_does_not_merge_rows():
    data = write("t.tsv", 'text\tlabel\n"so he said\t1\nplain\t0\nthe end"\t1\n')
    assert "several rows" in cli("read-records", data, status=3).said("corrupt")


def test_records_are_the_same_only_if_their_values_are():
    close = write("close.csv", f"time,id\n1700000000.25,{2**53}\n1700000000.5,{2**53}\n1700000000.25,{2**53 + 1}\n")
    assert cli("read-records", close, "--verify")["duplicates"] == 0
    other = write("other.csv", f"time,id\n1700000000.75,{2**53}\n1700000000.5,{2**53}\n")
    assert cli("read-records", close, "--against", other, status=1)["overlap"]["records"] == 1


def test_a_table_meets_its_float32_copy_whose_features_vary_in_length():
    with tf.io.TFRecordWriter("copy.tfrecord") as writer:
        for values in ([0.1], [0.1, 0.2], [-0.0], [7.0]):
            writer.write(example_bytes(x={"float_list": {"value": values}}))
    table = write("table.csv", "x\n0.1\n0.2\n0\n")
    for first, second in ((table, "copy.tfrecord"), ("copy.tfrecord", table)):
        assert cli("read-records", first, "--against", second, status=1)["overlap"]["records"] == 2


MIXED = "code,x,when\n1,0.1,2020-01-01 10:00:00\n2,,2020-01-02\n3,2.0,2020-01-03T00:00:00.5\n"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz", "tfrecord"])
def test_a_table_is_found_in_its_own_export_where_a_column_has_become_text(suffix):
    cli("read-records", write("more.csv", MIXED + "A7,5,never\n"), "-o", other := f"other.{suffix}")
    table = write("table.csv", MIXED + "4,0.1,2020-01-01 10:00:00\n")
    for first, second in ((table, other), (other, table)):
        assert cli("read-records", first, "--against", second, status=1)["overlap"]["records"] == 3


def test_times_and_gaps_are_the_same_in_each_format():
    times = pa.array([datetime(2020, 1, 1, 10), datetime(2020, 1, 2), datetime(2020, 1, 3)])
    pq.write_table(pa.table({"when": times, "x": [[0.1], None, [2.0]]}), "times.parquet")
    assert cli("read-records", write("t.csv", MIXED), "--against", "times.parquet", status=1)["overlap"]["records"] == 2


def test_sets_that_could_never_agree_are_refused():
    pq.write_table(pa.table({"x": [[1], [1, 2]]}), "lists.parquet")
    cli("read-records", "lists.parquet", "-o", "padded.npz")
    assert "padded" in cli("read-records", "lists.parquet", "--against", "padded.npz", status=2).said("shape-mismatch")
    assert "scalar" in cli("read-records", write("t.csv", "x\n1"), "--against", "padded.npz", status=2).said(
        "shape-mismatch"
    )


def test_long_ids_beside_a_gap_are_not_rounded():
    pq.write_table(pa.table({"id": [2**53 + 1, None], "small": [1, None]}), "t.parquet")
    assert rows_of("t.parquet") == [{"id": str(2**53 + 1), "small": 1.0}, {"id": "", "small": "nan"}]


@pytest.mark.parametrize("saved", ["a,b,\n1,2,\n3,n/a,\n", "a,b\n1,2\n  \n3,\n"])
def test_a_last_delimiter_and_a_line_of_blanks_add_nothing(saved):
    assert rows_of(write("t.csv", saved)) == [{"a": 1, "b": 2.0}, {"a": 3, "b": "nan"}]


def test_shared_records_are_counted_and_named_far_into_a_set():
    np.append(np.arange(70_000), [69_000, 5]).tofile("first.bin")
    np.array([-1, 69_000, 69_000]).tofile("second.bin")
    overlap = cli("read-records", "first.bin", "--record-bytes", 8, "--against", "second.bin", status=1)["overlap"]
    assert overlap["records"] == 2
    assert [(each["record"], each["against_record"]) for each in overlap["examples"]] == [(69_000, 1), (70_000, 1)]
