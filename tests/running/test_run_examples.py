import json
import shlex

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from oracle import evaluate, example_bytes, graph_file, v1

FEATURES = {
    "size": tf.io.FixedLenFeature([2, 2], tf.float32),
    "city": tf.io.FixedLenFeature([], tf.string, "?"),
    "ids": tf.io.VarLenFeature(tf.int64),
}
RECORDS = [{"size": [0, 1, 1, 0], "city": "Tromsø", "ids": [2, 3.0]}, {"size": [[1, 2], [3, 4.5]], "city": None}]
ANSWERS = [2 + 7 + 5, 10.5 + 1]


def score(parsed):
    ids = tf.reduce_sum(tf.sparse.to_dense(parsed["ids"]), -1)
    whole = ids + tf.cast(tf.strings.length(parsed["city"]), tf.int64)
    return tf.add(tf.reduce_sum(parsed["size"], [-1, -2]), tf.cast(whole, tf.float32), name="y")


def model(shape=(None,), parse=tf.io.parse_example):
    with graph_file():
        score(parse(v1.placeholder(tf.string, shape, name="x"), FEATURES))
    return "model.pb"


def run(value, status=0):
    return cli("run", "model.pb", "--feed", f"x={value}", "--fetch", "y", status=status)


def values(value):
    return run(value)["outputs"][0]["values"]


def test_json_objects_inline_and_from_files():
    model()
    lines = "\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)
    assert values(json.dumps(RECORDS)) == ANSWERS
    assert values("@" + write("rows.json", json.dumps(RECORDS, indent=2).encode("utf-16"))) == ANSWERS
    assert values("@" + write("rows.jsonl", lines.encode("utf-8-sig"))) == ANSWERS
    assert values("@" + write("rows.txt", lines)) == ANSWERS
    assert values('{"size": [0, 0, 0, 0], "city": {"b64": "AP8A"}}') == [3]
    assert "line 2" in run("@" + write("bad.jsonl", '{}\n{"size": }'), 3).said("corrupt")
    assert run("@" + write("none.json", "[]"), 3).codes == ["empty-file"]


@pytest.mark.parametrize("shape", [(), None])
def test_a_parser_of_one_record_gets_a_scalar(shape):
    model(shape, tf.io.parse_single_example)
    assert values(json.dumps(RECORDS[:1])) == ANSWERS[:1]
    assert values("ones") == [4 + 1 + 1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"citty": "Oslo"}, "no feature 'citty' Did you mean"),
        ({"size": None}, "required feature 'size' is missing"),
        ({"size": [1, 2, 3]}, "'size' has 3 values, but the model takes 4"),
        ({"size": [[1, 2, 3, 4]]}, "'size' has shape 1x4"),
        ({"size": [1, 2, 3, "4"]}, "'size' takes float32, and \"4\""),
        ({"size": [1, 2, 3, 1e39]}, "'size' takes float32"),
        ({"city": 7}, "'city' takes string"),
        ({"ids": [1.5]}, "'ids' takes int64, and 1.5"),
        ({"ids": 2**63}, "'ids' takes int64"),
    ],
)
def test_an_object_that_does_not_fit(change, said):
    model()
    message = run(json.dumps([RECORDS[0], RECORDS[0] | change]), 2).said("feature-mismatch")
    assert "record 1" in message and said in message


def test_serialized_examples():
    model()
    good, short = (example_bytes(size={"float_list": {"value": [1.1] * length}}) for length in (4, 3))
    np.save("rows.npy", np.array([good, good, short]))
    assert "record 2 for x:0: the feature 'size' has 3 values" in run("@rows.npy", 4).said("feature-mismatch")
    assert "not a serialized Example" in run('["hello"]', 4).said("feature-mismatch")
    padded = (
        example_bytes(size={"float_list": {"value": [1] * 4}}, city={"bytes_list": {"value": [b"a" * n]}})
        for n in range(99)
    )
    like_json = next(record for record in padded if record.startswith(b"\n{"))
    assert values("@" + write("one.bin", like_json)) == evaluate("model.pb", "y:0", {"x:0": [like_json]}).tolist()


def test_generated_examples_are_valid():
    model()
    assert values("zeros") == [1]
    assert len(set(values("random:5"))) == 5
    with graph_file():
        parsed = tf.io.parse_single_example(v1.placeholder(tf.string, [], "x"), {"jpeg": FEATURES["city"]})
        tf.shape(tf.io.decode_jpeg(parsed["jpeg"]), name="y")
    assert values("random")[-1] == 3


def test_sequence_examples():
    with graph_file():
        steps = {"xy": tf.io.FixedLenSequenceFeature([2], tf.float32)}
        context, lists, _ = tf.io.parse_sequence_example(
            v1.placeholder(tf.string, [None], "x"), {"size": FEATURES["size"]}, steps
        )
        tf.matmul(lists["xy"], context["size"], name="y")
    assert values('{"size": [0, 1, 1, 0], "xy": [[1, 2], [3, 4]]}') == [2, 1, 4, 3]
    assert values("ones") == [2, 2]
    assert "step 1 of the feature 'xy'" in run('{"size": [0,1,1,0], "xy": [[1,2], [3]]}', 2).said("feature-mismatch")


def test_a_tf2_signature():
    serve = tf.function(lambda examples: {"y": score(tf.io.parse_example(examples, FEATURES))}, autograph=False)
    tf.saved_model.save(tf.Module(), "saved", serve.get_concrete_function(tf.TensorSpec([None], tf.string)))
    assert cli("run", "saved", "--feed", f"examples={json.dumps(RECORDS)}")["outputs"][0]["values"] == ANSWERS


def test_inspect_lists_the_features():
    assert cli("inspect", model())["features"] == [
        {"name": "city", "dtype": "string", "shape": [], "required": False, "input": "x:0"},
        {"name": "ids", "dtype": "int64", "shape": [None], "required": False, "input": "x:0"},
        {"name": "size", "dtype": "float32", "shape": [2, 2], "required": True, "input": "x:0"},
    ]


@pytest.mark.parametrize("shape", [(None,), (3,), None])
def test_the_hint_for_a_missing_feed_is_json_that_works(shape):
    command = "run", model(shape), "--fetch", "y"
    flags = shlex.split(cli(*command, status=2)["findings"][0]["hint"].removeprefix("Add: "))
    assert flags[1].startswith('x=[{"city"')
    assert set(cli(*command, *flags)["outputs"][0]["values"]) == {4 + 1 + 1}


def test_diff_generates_examples_that_show_a_changed_default():
    with graph_file("other.pb"):
        features = FEATURES | {"city": tf.io.FixedLenFeature([], tf.string, "unknown")}
        score(tf.io.parse_example(v1.placeholder(tf.string, [None], name="x"), features))
    assert cli("diff", model(), "model.pb", "--run", "--fetch", "y")["outputs"][0]["max_abs_diff"] == 0
    assert cli("diff", "model.pb", "other.pb", "--run", "--fetch", "y", status=1)["outputs"][0][
        "max_abs_diff"
    ] == pytest.approx(6)
