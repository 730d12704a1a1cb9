"""Hints that depend on the model. Each is pasted, and the result is compared with TensorFlow's own."""

import glob
import os
import re
import shlex

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from oracle import bare_saved_model, evaluate, graph_file, save, save_module, trained, v1
from pasting import offered_flags, run_commands


def hint(report, code):
    return "\n".join(finding["hint"] for finding in report["findings"] if finding["code"] == code)


def values(report):
    return report["outputs"][0]["values"]


def lookup():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [10, 20]), -1)
    return tf.identity(table.lookup(v1.placeholder(tf.int32, [], name="x")), name="y")


def sum_of_batch(parts):
    iterator = v1.data.make_initializable_iterator(tf.data.Dataset.from_tensors(tuple(map(float, range(parts)))))
    return tf.add_n(iterator.get_next(name="next"), name="y")


def carelessly_frozen(build):
    with tf.Graph().as_default() as graph:
        build()
        tf.no_op(name="init")  # it fills nothing
    return save(v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y", "init"]))


def test_a_table_whose_initialiser_was_frozen_away_gets_no_init():
    model = carelessly_frozen(lookup)
    said = hint(cli("run", model, "--feed", "x=1", status=4), "uninitialized")
    assert "Freeze the original model again" in said and not offered_flags(said)
    assert cli("inspect", model).said("uninitialized").startswith("warning nothing in the graph fills the table")


@pytest.mark.usefixtures("overwriting")
def test_an_iterator_whose_initialiser_was_frozen_away_is_cut():
    model = carelessly_frozen(lambda: sum_of_batch(3))
    for report in (cli("run", model, "--fetch", "y", status=4), cli("inspect", model)):
        assert not offered_flags(hint(report, "uninitialized"))
        (cut,) = run_commands(hint(report, "uninitialized"))
        assert evaluate("cut.pb", "y:0", {spec["name"]: 2 for spec in cut["inputs"]}) == 6
        assert "uninitialized" not in cli("inspect", "cut.pb").codes


def test_every_initialiser_that_is_needed_is_offered_at_once():
    with graph_file():
        tf.no_op(name="init_nothing")
        total = sum_of_batch(3) + tf.cast(lookup(), tf.float32) + v1.Variable(100.0, use_resource=True)
        tf.identity(total, name="total")
        v1.global_variables_initializer(), v1.tables_initializer()
    run = ("run", "model.pb", "--feed", "x=2", "--fetch", "total")
    flags = offered_flags(hint(cli(*run, status=4), "uninitialized"))
    assert "init_nothing" not in flags and values(cli(*run, *flags)) == [123]
    assert "uninitialized" not in cli("inspect", "model.pb").codes


@pytest.mark.parametrize("has_main_op", [False, True])
def test_a_saved_model_that_does_not_fill_its_table(has_main_op):
    with tf.Graph().as_default():
        y, fill = lookup(), v1.tables_initializer()
        bare_saved_model("sm", {"y": y}, main_op=fill if has_main_op else None)
    report = cli("inspect", "sm")
    assert ("uninitialized" in report.codes) != has_main_op
    if not has_main_op:
        run_commands(hint(report, "uninitialized"))
        assert cli("inspect", "served", "--strict").codes == []
        with tf.Graph().as_default(), v1.Session() as session:  # this loader runs only the main op, as Serving does
            v1.saved_model.load(session, ["serve"], "served")
            assert session.run("y:0", {"x:0": 2}) == 20


def test_constants_behind_resource_switches_are_one_finding_that_fix_mends():
    with tf.Graph().as_default() as graph:
        on = v1.placeholder(tf.bool, [], name="on")
        handles = [tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], name=f"v{number}") for number in range(10)]
        taken = [tf.raw_ops.Switch(data=handle, pred=on)[1] for handle in handles]
        tf.add_n([tf.raw_ops.ReadVariableOp(resource=each, dtype=tf.float32) for each in taken], name="y")
        two = tf.constant(2.0).op.node_def
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        if node.op == "VarHandleOp":
            node.CopyFrom(v1.NodeDef(name=node.name, op="Const", attr=two.attr))
    report = cli("import", save(graph_def), status=1)
    assert report.codes == ["dtype-mismatch"] and "Cast" not in report.said("dtype-mismatch")
    run_commands(hint(report, "dtype-mismatch"))
    assert evaluate("fixed.pb", "y:0", {"on:0": True}) == 20


def test_a_wrong_output_is_answered_with_the_likely_ones():
    batch, expected = trained()
    freeze = ("convert", "ckpt/model.meta", "--freeze", "-o", "f.pb", "--outputs")
    said = hint(cli(*freeze, "qqqq", status=2), "unknown-name")
    offered = re.match(r"Its outputs are (\S+:0)", said)[1]
    cli(*freeze, offered)
    np.testing.assert_allclose(evaluate("f.pb", offered, {"x:0": batch}), expected, rtol=1e-5)


@pytest.mark.parametrize("has_weights", [False, True])
def test_another_batch_size_points_to_the_import(has_weights):
    if has_weights:
        module = tf.Module()
        module.w = tf.Variable(3.0)
        module.serve = tf.function(lambda a, b: a * module.w + b)
        model = save_module(module, "my model", *[tf.TensorSpec([1, 2], tf.float32)] * 2)
    else:
        with graph_file(model := "my model.pb"):
            v1.placeholder(tf.float32, [1, 2], name="a") * 3 + v1.placeholder(tf.float32, [1, 2], name="b")
    said = hint(cli("run", model, "--feed", "a=ones:4x2", "--feed", "b=ones:4x2", status=2), "shape-mismatch")
    run_commands(said)
    a, b = re.search(r"feed (\S+) and (\S+)\.", said).groups()
    assert values(cli("run", "rebatched.pb", "--feed", f"{a}=ones:4x2", "--feed", f"{b}=ones:4x2")) == [4] * 8


def with_local_variables(has_group):
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.get_variable("w", initializer=1.0)
        a, b = (v1.Variable(value, collections=[v1.GraphKeys.LOCAL_VARIABLES]) for value in (2.0, 5.0))
        tf.identity(v1.placeholder(tf.float32, [1, 2], name="x") * w * a + b, name="y")
        v1.variables_initializer([w, a, b])  # it would undo the restore
        if has_group:
            v1.local_variables_initializer()
        session.run(v1.assign(w, 3.0))
        return v1.train.Saver().save(session, "./model") + ".meta"


@pytest.mark.parametrize("has_group", [False, True])
def test_local_variables_are_offered_their_initialisers(has_group):
    model = with_local_variables(has_group)
    run = ("run", model, "--fetch", "y", "--feed")
    flags = offered_flags(hint(cli(*run, "x=ones", status=3), "not-found"))
    assert len(flags) == (2 if has_group else 4) and values(cli(*run, "x=ones", *flags)) == [11] * 2

    run_commands(hint(cli(*run, "x=ones:3x2", *flags, status=2), "shape-mismatch"))
    assert evaluate("rebatched.pb", "y:0", {"new_x:0": np.ones((3, 2))}).tolist() == [[11, 11]] * 3

    chain = (
        "import",
        model,
        "--into",
        model,
        "-m",
        "x=y",
        "--prefix",
        "b",
        "-t",
        "y",
        "--freeze",
        "-o",
        "f.pb",
        *flags,
    )
    cli(*chain, *offered_flags(hint(cli(*chain, status=3), "not-found")))
    assert evaluate("f.pb", "b/y:0", {"x:0": [[1, 1]]}).tolist() == [[71, 71]]


def test_another_batch_size_keeps_what_fills_a_queue():
    with graph_file():
        queue, w = tf.queue.FIFOQueue(1, tf.float32, shapes=[()]), v1.Variable(2.0, name="w")
        queue.enqueue(5.0, name="fill")
        tf.identity(v1.placeholder(tf.float32, [1, 2], name="x") * w + queue.dequeue(), name="y")
    init = ("--init", "w/Assign", "--init", "fill")
    said = hint(cli("run", "model.pb", "--fetch", "y", "--feed", "x=ones:2x2", *init, status=2), "shape-mismatch")
    run_commands(said)
    flags = re.search(r"with (.*), and feed new_x", said)[1].split()
    assert values(cli("run", "rebatched.pb", "--fetch", "y", "--feed", "new_x=ones", *flags)) == [7] * 4


def test_the_flag_that_avoids_a_write_may_have_to_be_true():
    with graph_file():
        total, (evaluating, double) = v1.Variable(5.0, name="total"), (v1.placeholder(tf.bool, [], n) for n in "ed")
        value = tf.cond(evaluating, lambda: total + 0, lambda: total.assign_add(1.0) + 0)
        tf.identity(tf.cond(double, lambda: value * 2, lambda: value), name="y")
    freeze = ("convert", "model.pb", "--freeze", "--init", "total/Assign", "--outputs", "y", "-o", "f.pb")
    cli(*freeze, *offered_flags(hint(cli(*freeze, status=1), "variable-write")))
    assert evaluate("f.pb", "y:0", {"d:0": True}) == 10


def test_a_write_that_a_word_decides_names_that_input():
    with graph_file():
        total, mode = v1.Variable(5.0, name="total"), v1.placeholder(tf.string, [], "mode")
        tf.identity(tf.cond(tf.equal(mode, "train"), lambda: total.assign_add(1.0) + 0, lambda: total + 0), name="y")
    freeze = ("convert", "model.pb", "--freeze", "--init", "total/Assign", "--outputs", "y", "-o", "f.pb")
    assert "depends on mode, fix that value with --set" in hint(cli(*freeze, status=1), "variable-write")
    cli(*freeze, "--set", "mode=eval")
    assert evaluate("f.pb", "y:0") == 5


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize("way_out", ["", "--signature", "--set"])
def test_a_model_that_writes_is_offered_only_what_it_has(way_out):
    module = tf.Module()
    module.total = tf.Variable(5.0)
    number, switch = tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.bool)
    functions = {"serving_default": (lambda x: module.total.assign_add(x), number)}
    if way_out == "--signature":
        functions["predict"] = lambda x: module.total * x, number
    elif way_out == "--set":
        functions["serving_default"] = (
            lambda x, training: tf.cond(training, lambda: module.total.assign_add(x) + 0, lambda: module.total * x),
            number,
            switch,
        )
    signatures = {
        key: tf.function(function, autograph=False).get_concrete_function(*specs)
        for key, (function, *specs) in functions.items()
    }
    tf.saved_model.save(module, "sm", signatures=signatures)
    for verb in ("convert", "import"):
        freeze = (verb, "sm", "--freeze", "-o", "f.pb")
        said = hint(cli(*freeze, status=1), "variable-write")
        if not way_out:
            assert "Keep the SavedModel" in said and "signature" not in said and not offered_flags(said)
            continue
        assert offered_flags(said)[0] == way_out
        cli(*freeze, *offered_flags(said))
        report = cli("inspect", "f.pb")
        assert evaluate("f.pb", report["outputs"][0]["name"], {report["inputs"][0]["name"]: 2}) == 10


def test_a_denied_op_that_the_outputs_do_not_need_is_cut_out():
    trained()
    run_commands(hint(cli("inspect", "ckpt/model.meta", "--deny-op", "SaveV2", status=1), "denied-op"))
    cli("inspect", "cut.pb", "--deny-op", "SaveV2")


def test_a_cut_at_an_iterator_names_all_its_tensors():
    with graph_file():
        sum_of_batch(13)
    (cut,) = run_commands(hint(cli("inspect", "model.pb"), "queue-input"))
    assert evaluate("cut.pb", "y:0", {spec["name"]: 1 for spec in cut["inputs"]}) == 13
    assert cut.codes == cli("inspect", "cut.pb").codes == []


@pytest.mark.parametrize("name", ["sound.wav", "picture.jpg"])
def test_an_input_that_is_decoded_is_offered_a_file(name):
    def decode(data):
        return tf.audio.decode_wav(data).audio if name == "sound.wav" else tf.io.decode_jpeg(data)

    encoded = tf.audio.encode_wav([[0.5], [-0.25]], 8000)
    if name == "picture.jpg":
        encoded = tf.io.encode_jpeg(np.full((2, 2, 1), 77, np.uint8))
    write(name, encoded.numpy())
    with graph_file():
        tf.identity(decode(tf.identity(v1.placeholder(tf.string, [], name="x"))), name="y")
    flags = offered_flags(hint(cli("run", "model.pb", status=2), "missing-feed"))
    assert np.ravel(values(cli("run", "model.pb", *flags))).tolist() == decode(encoded).numpy().ravel().tolist()


def test_a_folder_of_records_is_offered_its_files():
    os.mkdir("my data")
    write("my data/part 0", bytes(32))
    offered = hint(cli("read-records", "my data", "--record-bytes", 4, status=3), "wrong-format")
    (pattern,) = shlex.split(offered.partition(": ")[2])
    assert cli("read-records", *glob.glob(pattern), "--record-bytes", 4)["records"] == 8
