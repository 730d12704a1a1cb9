import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, GRAPHS, TRAINED, cli, write
from oracle import dense_graph, evaluate, graph_file, load, node, save, save_module, trained, v1


def test_formats_round_trip():
    with graph_file():
        tf.constant([np.nan, -np.inf, 1e-45, 0.1], name="c"), tf.constant(np.pi, tf.float64), tf.constant(b'\xff\n"\0')
        tf.nn.leaky_relu(1.0, alpha=1 / 3)
    cli("convert", "model.pb", "-o", "text.pbtxt")
    cli("convert", "text.pbtxt", "-o", "back.pb")
    assert load("back.pb").SerializeToString(deterministic=True) == load("model.pb").SerializeToString(
        deterministic=True
    )
    assert len(load("text.pbtxt").node) == 5


def test_cutting():
    with graph_file():
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        left, right = tf.split(tf.function(tf.abs)(x), 2, axis=1, name="halves")
        with v1.colocate_with(x):
            tf.add(tf.negative(left, name="neg"), right, name="y")
    report = cli("convert", "model.pb", "--inputs", "neg,halves:1", "--outputs", "y", "-o", "cut.pb")
    assert report["inputs"] == [
        {"name": name, "dtype": "float32", "shape": [None, 2]} for name in ("neg:0", "halves_1:0")
    ]
    assert report["nodes"] == 3 and not load("cut.pb").library.function
    assert evaluate("cut.pb", "y:0", {"neg:0": [[1, 2]], "halves_1:0": [[3, 4]]}).tolist() == [[4, 6]]


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("parts", [1, 3])
def test_freezing_tf1(resource, parts):
    batch, expected = trained(resource=resource, parts=parts)
    cli("convert", "ckpt/model.meta", "--freeze", "-o", "frozen.pb")
    np.testing.assert_allclose(evaluate("frozen.pb", "probs:0", {"x:0": batch}), expected, rtol=1e-6)
    cli("convert", "ckpt/model.meta", "--outputs", "probs", "--graph-only", "-o", "bare.pb")  # no saver is left in it
    cli("convert", "bare.pb", "--freeze", "-o", "no.pb", status=2)
    cli("convert", "bare.pb", "--freeze", "--checkpoint", "ckpt", "-o", "again.pb")
    cli("diff", "frozen.pb", "again.pb")
    lacking = cli("convert", "bare.pb", "--freeze", "--checkpoint", TRAINED, "-o", "no.pb", status=3)["findings"][0][
        "where"
    ]
    assert len(lacking.split(", ")) == parts + 1 and not Path("no.pb").exists()


def test_freezing_through_tf1_control_flow():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, table = (
                v1.placeholder(tf.float32, [], name="x"),
                v1.get_variable("t", initializer=[2.0, 3.0, 4.0], use_resource=True),
            )
            total = tf.while_loop(lambda i, _: i < 3, lambda i, t: (i + 1, t + tf.gather(table, i)), [0, x])[1]
            tf.identity(tf.cond(x > 0, lambda: total * table[0], lambda: total), name="y")
            session.run(table.initializer)
            v1.train.Saver().save(session, "./m")
    finally:
        v1.enable_control_flow_v2()
    cli("convert", "m.meta", "--freeze", "--outputs", "y", "-o", "frozen.pb")
    assert [evaluate("frozen.pb", "y:0", {"x:0": x}) for x in (1, -1)] == [20, 8]


class Recurrent(tf.Module):
    def __init__(self):
        self.table, self.gain = tf.Variable(np.arange(6, dtype=np.float32).reshape(3, 2)), tf.Variable([2.0, 3.0])

    @tf.function
    def step(self, state, token):
        return state * self.gain + tf.gather(self.table, token) + tf.gather_nd(self.table, [0, 1])

    @tf.function
    def serve(self, tokens):
        state = tf.zeros([2])
        for token in tokens:
            if token > 0:
                state = self.step(state, token)
            else:
                state = tf.switch_case(token, [lambda: -self.gain, lambda: self.gain + 0])
        return {"state": state}


def test_freezing_tf2_through_calls_loops_and_branches():
    module, tokens = Recurrent(), tf.constant([1, 0, 2, 1])
    save_module(module, "sm", tf.TensorSpec([None], tf.int32))
    expected = module.serve(tokens)["state"].numpy()
    report = cli("convert", "sm", "--freeze", "-o", "frozen.pbtxt")
    assert [spec["name"] for spec in report["inputs"] + report["outputs"]] == [
        "serving_default_tokens:0",
        "StatefulPartitionedCall:0",
    ]
    np.testing.assert_array_equal(
        evaluate("frozen.pbtxt", "StatefulPartitionedCall:0", {"serving_default_tokens:0": tokens.numpy()}), expected
    )
    assert "DT_RESOURCE" not in Path("frozen.pbtxt").read_text()
    cli("convert", "sm", "--to", "saved-model", "-o", "out")
    np.testing.assert_array_equal(
        tf.saved_model.load("out").signatures["serving_default"](tokens=tokens)["state"], expected
    )


class Vocabulary(tf.Module):
    def __init__(self):
        self.from_file = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(write("words.txt", "a\nb\n"), tf.string, -2, tf.int64, -1), -1
        )
        self.inline = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(["b"], tf.constant([5], tf.int64)), 0
        )
        self.offset = tf.Variable(100, dtype=tf.int64)

    @tf.function
    def serve(self, word):
        return {"id": self.from_file.lookup(word) + self.inline.lookup(word) + self.offset}


def test_lookup_tables_keep_their_initialisers():
    save_module(Vocabulary(), "sm", tf.TensorSpec([None], tf.string))
    os.remove("words.txt")
    report = cli("convert", "sm", "--freeze", "-o", "frozen.pb")
    assert "--init init_all_tables" in report.said("table-init")
    assert evaluate(
        "frozen.pb", report["outputs"][0]["name"], {"serving_default_word:0": ["b", "a"]}, "init_all_tables"
    ).tolist() == [106, 100]
    for init in ((), ("--init", "init_all_tables")):
        assert cli("run", "frozen.pb", "--feed", 'serving_default_word=["b"]', *init)["outputs"][0]["values"] == [106]
    cli("convert", "sm", "--to", "saved-model", "-o", "out")
    shutil.rmtree("sm")
    loaded = tf.saved_model.load("out")
    assert loaded.signatures["serving_default"](word=tf.constant(["b"]))["id"].numpy().tolist() == [106]
    assert cli("run", "out", "--feed", 'word=["b"]')["outputs"][0]["values"] == [106]


@pytest.mark.parametrize("code", ["variable-write", "mutable-table"])
def test_what_would_freeze_to_wrong_values_is_refused(code):
    module = tf.Module()
    module.count, module.table = tf.Variable(0), tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0)
    module.serve = tf.function(
        lambda x: module.count.assign_add(x) if code == "variable-write" else module.table.lookup(x)
    )
    save_module(module, "sm", tf.TensorSpec([], tf.int32))
    report = cli("convert", "sm", "--freeze", "-o", "frozen.pb", status=1)
    assert ("AssignAddVariableOp@" if code == "variable-write" else "MutableHashTable") in report.said(
        code
    ) and not Path("frozen.pb").exists()


def test_a_result_above_2_gib_is_refused_before_anything_is_read():
    with graph_file():
        tf.reduce_sum(v1.get_variable("big", [2**30], use_resource=False), name="y")
    assert cli(
        "convert", "model.pb", "--freeze", "--outputs", "y", "--checkpoint", TRAINED, "-o", "out.pb", status=3
    ).codes == ["too-large"]


def test_saved_model_folders_are_not_replaced_lightly():
    flags = ("convert", CLASSIFIER, "--to", "saved-model", "-o")
    cli(*flags, "out")
    assert tf.saved_model.load("out").signatures["serving_default"](x=tf.eye(16)[5:6])["class"].numpy().tolist() == [2]
    cli(*flags, "out", status=2)
    cli(*flags, "out", "--overwrite")
    cli("convert", "out", "--to", "saved-model", "-o", "out", "--overwrite", status=2)
    os.mkdir("documents"), write("documents/thesis", "precious")
    cli(*flags, "documents", "--overwrite", status=2)
    assert sorted(os.listdir()) == ["documents", "out"] and os.listdir("documents") == ["thesis"]


def test_fix():
    graph = load(GRAPHS / "badly_frozen.pbtxt")
    node(graph, "y").attr["shiny"].b = True
    floats = {"T": v1.AttrValue(type=1)}
    graph.node.add(name="assign", op="Assign", input=["update", "x"], attr=floats)
    graph.node.add(name="read", op="ReadVariableOp", input=["mean"], attr={"dtype": v1.AttrValue(type=1)})
    cli("convert", save(graph), "-o", "out.pb", status=1)
    assert not Path("out.pb").exists()
    report = cli("convert", "model.pb", "--fix", "-o", "out.pb")
    assert {(c["code"], c["node"]) for c in report["changes"]} == {
        ("stale-colocation", "update"),
        ("ref-mismatch", "update"),
        ("ref-mismatch", "assign"),
        ("unknown-attr", "y"),
        ("device-pin", "y"),
        ("dtype-mismatch", "read"),
    }
    assert set(report.codes) == {"ref-mismatch", "unknown-attr"} and cli("import", "out.pb")["findings"] == []
    assert evaluate("out.pb", ["y:0", "assign:0", "read:0"], {"x:0": 3}) == [7, 3, 10]


def test_a_sound_graph_is_left_as_it_is():
    assert cli("convert", save(dense_graph()), "--fix", "--freeze", "-o", "out.pb")["changes"] == []
    cli("diff", "model.pb", "out.pb")
