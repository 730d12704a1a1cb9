"""Cases that could exit 0 with a wrong answer, or choose something without a word."""

import os
import shlex
import shutil

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, cli, text, write
from oracle import bare_saved_model, evaluate, graph_file, load, node, save, save_slices, trained, v1


def difference(name, order):
    with graph_file(name):
        tf.subtract(*[v1.placeholder(tf.float32, [None, 4], each) for each in order], name="y")
    return name


def test_each_random_feed_of_diff_has_its_own_values():
    flags = ("diff", difference("ab", "ab"), difference("ba", "ba"), "--run", "--feed")
    cli(*flags, "a=random:8x4", "--feed", "b=random:8x4", status=1)
    lone = cli(*flags, "a=zeros", "--feed", "b=random", status=1)["outputs"][0]["max_abs_diff"]
    fed = cli("run", flags[1], "--feed", "a=zeros", "--feed", "b=random", "--fetch", "b")["outputs"][0]["values"]
    assert lone == pytest.approx(2 * max(fed))


def test_diff_looks_at_signatures_assets_and_lost_variables():
    with tf.Graph().as_default(), v1.Session() as session:
        logits = tf.identity(v1.get_variable("w", initializer=[1.0, 2.0]), "logits")
        probs, path = tf.nn.softmax(logits, name="probs"), tf.constant("unset")
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        for folder, output in (("a", logits), ("b", probs)):
            bare_saved_model(folder, {"y": output}, [(path, "words")]), write(f"{folder}/assets/words", "one")
            saver.save(session, f"{folder}/variables/variables", write_meta_graph=False, write_state=False)
    report = cli("diff", "a", "b", status=1)
    assert "serving_default" in report.said("different") and "probs:0" in str(report["signatures"]["changed"])
    shutil.copytree("a", "c"), cli("diff", "a", "c"), write("c/assets/words", "two")
    assert cli("diff", "a", "c", status=1)["assets"]["changed"][0]["name"] == "words"
    shutil.rmtree("c/assets"), shutil.rmtree("c/variables")
    report = cli("diff", "a", "c", status=1)
    assert (report["assets"]["removed"], report["variables"]["removed"]) == (["words"], ["w"])
    assert cli("diff", "c", "a", status=1)["variables"]["added"] == ["w"]


def test_another_steps_checkpoint_must_be_named():
    trained("run/model-100")
    os.rename("run/model-100.meta", meta := "run/model-900.meta")
    for command in (
        ("convert", meta, "--freeze", "-o", "frozen.pb"),
        ("run", meta, "--feed", "x=ones"),
        ("diff", meta, meta, "--run"),
        ("stage", "--tensor", "float32:1x4", "--items", 1, "--graph", meta, "--feed", "x=record"),
    ):
        assert "--checkpoint run/model-100" in cli(*command, status=3).said("other-checkpoint")
    assert cli("run", meta, "--feed", "x=ones", "--checkpoint", "run/model-100").codes == []


def test_a_main_op_always_runs_and_goes_along():
    with tf.Graph().as_default():
        iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(5, 9))
        bare_saved_model("sm", {"y": iterator.get_next()}, main_op=tf.group(iterator.initializer))
    cli("convert", "sm", "--to", "saved-model", "-o", "out")
    assert [cli("run", folder)["outputs"][0]["values"] for folder in ("sm", "out")] == [[5], [5]]


def test_a_main_op_that_the_user_names_runs_once():
    with tf.Graph().as_default():
        queue = tf.queue.FIFOQueue(9, tf.int32)
        bare_saved_model("sm", {"y": queue.size()}, main_op=queue.enqueue(1, name="start"))
    assert cli("run", "sm", "--init", "start")["outputs"][0]["values"] == [1]


def test_a_variable_inside_a_function_is_not_passed_over():
    def read():
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="w")
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    with graph_file():
        tf.identity(tf.function(read, autograph=False)(), name="y")
    freeze = ("convert", "model.pb", "--freeze", "-o", "frozen.pb")
    assert "no checkpoint" in cli(*freeze, status=2).said("usage")
    weights = ("--checkpoint", save_slices("./weights", [("w", "", 7.0)]))
    assert cli(*freeze, *weights, "--keep-functions", status=1).codes == ["not-freezable"]
    cli(*freeze, *weights)
    assert evaluate("frozen.pb", "y:0") == 7 and cli("run", "model.pb", *weights)["outputs"][0]["values"] == [7]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b'dtype: DT_STRING string_val: "caf\xe9"', "caf\\xe9"),
        (rb'dtype: DT_STRING string_val: "why\?"', "why?"),
        (rb'dtype: DT_STRING string_val: "C:\data"', "C:\\data"),
        ('dtype:\u00a0DT_STRING string_val: "\u20ac"'.encode(), "\u20ac"),
        (b"dtype: DT_INT32 int_val: +1_000", 1000),
        (b"dtype: DT_INT32 int_val: - 1", -1),
    ],
)
@pytest.mark.parametrize("padding", [0, 20_000])
def test_a_text_graph_is_read_as_tensorflow_reads_it(value, expected, padding):
    dtype = b"DT_STRING" if isinstance(expected, str) else b"DT_INT32"
    attributes = b'attr { key: "dtype" value { type: %b } } attr { key: "value" value { tensor { %b } } }'
    write("g.pbtxt", b'node { name: "y" op: "Const" %b }\n' % (attributes % (dtype, value)) + b"# padding\n" * padding)
    report = cli("run", "g.pbtxt", status=(0, 3) if padding else 0)  # only a small text goes to Python's parser too
    assert report.codes == ["parse-error"] if report.status else report["outputs"][0]["values"] == [expected]


def test_a_name_cannot_forge_a_line():
    graph = load(CLASSIFIER)
    node(graph, "probs").input[0] = "gone\nTry: something else"
    said = text("import", save(graph))[2]
    assert "gone\\nTry" in said and not any(line.strip().startswith("Try:") for line in said.splitlines())


def test_hints_hold_the_users_own_words():
    np.save("my images.npy", np.zeros((1, 16), np.float32))
    hint = cli("import", CLASSIFIER, "-m", "input=@my images.npy", status=1)["findings"][0]["hint"]
    cli("import", CLASSIFIER, *shlex.split(hint.rpartition("Try: ")[2]))
    graph = load(CLASSIFIER)
    node(graph, "probs").op = "Nope"
    node(graph, "logits").attr["_class"].list.s.append(b"loc:@gone")
    for command in (("convert", save(graph), "-o", "out.pb"), ("import", CLASSIFIER, "--into", "model.pb")):
        assert "tfctl convert model.pb --fix" in cli(*command, status=1).said("stale-colocation")
