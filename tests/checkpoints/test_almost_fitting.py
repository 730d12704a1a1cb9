"""Dropping and renaming tensors, and the hints that lead there. Each hint is run as it is given."""

import os
import shlex

import numpy as np
import pytest
import tensorflow as tf
from driving import cli
from oracle import evaluate, graph_file, save_module, save_slices, trained, v1
from pasting import offered_flags, run_commands

from tfctl.checkpoints import rewriting


def values(prefix):
    reader = tf.train.load_checkpoint(prefix)
    return {name: np.asarray(reader.get_tensor(name)).tolist() for name in reader.get_variable_to_shape_map()}


def numbered(*names):
    """A checkpoint in which the tensors are 1, 2, 3 and so on."""
    return save_slices("ckpt", [(name, "", float(number)) for number, name in enumerate(names, 1)])


def commands(report, code):
    (finding,) = [each for each in report["findings"] if each["code"] == code]
    lines = finding["hint"].splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("tfctl checkpoint") and " -o " in line]


def test_dropping_an_optimiser_keeps_the_weights_and_their_slices():
    trained("model", parts=2)
    before = {each["name"]: each for each in cli("checkpoint", "model")["tensors"]}
    report = cli("checkpoint", "model", "--drop", "*/Adam*", "--drop", "beta?_power", "-o", "small")
    assert report["tensors"] == [before["b"], before["w"]] and len(before["w"]["slices"]) == 2
    assert values("small") == {name: values("model")[name] for name in ("b", "w")}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rename =t/", {"t/a/w": 1, "t/b/w": 2, "t/n[0]": 3}),
        ("--rename a/=b/,b/=a/", {"b/w": 1, "a/w": 2, "n[0]": 3}),
        ("--rename a/=", {"w": 1, "b/w": 2, "n[0]": 3}),
        ("--rename a/=b/ --rename b/=a/", {"b/w": 1, "a/w": 2, "n[0]": 3}),
        ("--rename =t/ --rename n=n", {"t/a/w": 1, "t/b/w": 2, "n[0]": 3}),
        ("--rename a/=b/ --drop b/* --drop n[0]", {"b/w": 1}),
    ],
)
def test_renaming(flags, expected):
    cli("checkpoint", numbered("a/w", "b/w", "n[0]"), *flags.split(), "-o", "new")
    assert values("new") == expected


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--rename a/=b/ -o new", "name-clash"),
        ("--rename c/=d/ -o new", "unknown-name"),
        ("--drop a -o new", "unknown-name"),
        ("--use-averages -o new", "unknown-name"),
        ("--rename a/ -o new", "usage"),
        ("--rename a/w= -o new", "usage"),
        ("--rename a=c --rename a=d -o new", "usage"),
        ("--drop * -o new", "usage"),
        ("--drop a/w", "usage"),
        ("--drop a/w -o ckpt", "usage"),
    ],
)
def test_a_refusal_writes_nothing(flags, code):
    numbered("a/w", "b/w")
    files = sorted(os.listdir())
    assert cli("checkpoint", "ckpt", *flags.split(), status=2).codes == [code]
    assert sorted(os.listdir()) == files and values("ckpt") == {"a/w": 1, "b/w": 2}


def test_slices_and_strings_are_copied_a_little_at_a_time(monkeypatch):
    monkeypatch.setattr(rewriting, "_SHARD_BYTES", 150)
    rows = [("e", f"3 25 {n},1:-", np.full((1, 25), n, np.float32)) for n in range(3)]
    save_slices("ckpt", [*rows, ("s", "", b"s" * 100), ("t", "", b"t" * 100)])
    cli("checkpoint", "ckpt", "--rename", "=x/", "-o", "new")
    assert values("new") == {"x/" + name: value for name, value in values("ckpt").items()}
    assert max(os.path.getsize(name) for name in os.listdir() if name.startswith("new.data")) <= 150


def test_python_restores_a_changed_tf2_checkpoint():
    def objects(value):
        return tf.train.Checkpoint(a=tf.Variable(value, name="net/a"), b=tf.Variable(value, name="slot"))

    objects(5.0).write("ckpt")
    report = cli("checkpoint", "ckpt", "--drop", "slot", "--rename", "=t/", "-o", "new")
    assert [each["variable"] for each in report["tensors"]] == [None, "t/net/a"]
    fresh = objects(0.0)
    fresh.read("new")
    assert (fresh.a.numpy(), fresh.b.numpy()) == (5, 0)
    tf.train.Checkpoint(a=tf.Variable(0.0)).read("new").assert_consumed()


def reading(*names):
    """A graph whose output y lists these variables."""
    with graph_file():
        tf.stack([v1.get_variable(name, []) for name in names], name="y")
    return "run", "model.pb", "--fetch", "y", "-o", "y.npy", "--checkpoint"


@pytest.mark.parametrize(
    ("saved", "asked"),
    [
        ("a/w b/w a/w/Adam", "t/a/w t/b/w"),
        ("t/a/w t/b/w", "a/w b/w"),
        ("m/old/w m/old/b m/head/w", "m/new/w m/new/b m/head/w"),
        ("a/w a/b step head/w", "t/a/w t/a/b step head/w"),
        ("enc/w enc/b dec/k", "encoder/w encoder/b decoder/k"),
        ("$(x)'/w", "a/w"),
    ],
)
def test_the_hint_renames_a_scope(saved, asked):
    numbered(*saved.split())
    run = reading(*asked.split())
    (command,) = commands(cli(*run, "ckpt", status=3), "not-found")
    cli(*command)
    cli(*run, command[-1])
    assert np.load("y.npy").tolist() == list(range(1, len(asked.split()) + 1))


def test_each_scope_that_would_do_is_offered():
    numbered("online/w", "target/w")
    offered = commands(cli(*reading("w"), "ckpt", status=3), "not-found")
    assert [command[3] for command in offered] == ["online/=", "target/="]


@pytest.mark.parametrize(("saved", "asked"), [("a/w", "t/a/w t/a/b"), ("a/w", "a/w b/w"), ("a/w b/w", "c/w d/w")])
def test_no_rename_is_offered_that_would_not_cure_or_is_a_guess(saved, asked):
    numbered(*saved.split())
    assert "--rename" not in cli(*reading(*asked.split()), "ckpt", status=3).said("not-found")


@pytest.mark.parametrize("with_saver", [True, False])
def test_a_scoped_model_gives_the_trained_values_after_the_hint(with_saver):
    batch, expected = trained("model", parts=2)
    with graph_file("scoped.pb"), v1.variable_scope("tower"):
        w = v1.get_variable("w", [4, 3], partitioner=v1.fixed_size_partitioner(2))
        tf.nn.softmax(tf.matmul(v1.placeholder(tf.float32, [None, 4], "x"), w) + v1.get_variable("b", [3]), name="y")
        if with_saver:
            v1.train.Saver()
    freeze = ("convert", "scoped.pb", "--freeze", "--outputs", "tower/y", "-o", "f.pb", "--checkpoint")
    (command,) = commands(cli(*freeze, "model", status=3), "not-found")
    assert command == ["checkpoint", "model", "--rename", "=tower/", "-o", "renamed"]
    cli(*command)
    cli(*freeze, "renamed")
    np.testing.assert_allclose(evaluate("f.pb", "tower/y:0", {"tower/x:0": batch}), expected, rtol=1e-6)


def test_the_hint_renames_the_variables_of_a_tf2_checkpoint():
    tf.train.Checkpoint(first=tf.Variable(1.0, name="a/w"), second=tf.Variable(2.0, name="a/b")).write("ckpt")
    run = reading("t/w", "t/b")
    cli(*commands(cli(*run, "ckpt", status=3), "not-found")[0])
    cli(*run, "renamed")
    assert np.load("y.npy").tolist() == [1, 2]


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize("scope", ["", "train"])
def test_freezing_raw_weights_points_to_their_averages(scope):
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.get_variable("w", initializer=2.0)
        tf.identity(w, name="y")
        averages = tf.train.ExponentialMovingAverage(0.5)
        with v1.variable_scope(scope):
            update = averages.apply([w])
        tf.subtract(w, averages.average(w), name="both")
        for step in (v1.global_variables_initializer(), w.assign(4.0), update):
            session.run(step)
        v1.train.Saver().save(session, "model")
    freeze = ("convert", "model.meta", "--freeze", "--strict", "-o", "f.pb", "--outputs")
    assert cli(*freeze, "both").codes == []
    report = cli(*freeze, "y")
    assert evaluate("f.pb", "y:0") == 4
    (command,) = commands(report, "averaged-weights")
    cli(*command)
    assert cli(*freeze, "y", "--checkpoint", command[-1]).codes == []
    assert evaluate("f.pb", "y:0") == 3


@pytest.mark.usefixtures("overwriting")
def test_a_saved_model_has_averages_too():
    module = tf.Module()
    module.w, module.average = tf.Variable(4.0, name="w"), tf.Variable(3.0, name="w/ExponentialMovingAverage")
    module.serve = tf.function(lambda: {"y": module.w + 0})
    freeze = ("convert", save_module(module, "model"), "--freeze", "-o", "f.pb")
    cli(*commands(cli(*freeze), "averaged-weights")[0])
    report = cli(*freeze, "--checkpoint", "averages")
    assert report.codes == [] and evaluate("f.pb", report["outputs"][0]["name"]) == 3


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize("average_name", ["adam/dense_1_kernel_average", "Adam/average/dense_1/kernel"])
def test_the_averages_of_a_keras_optimiser(average_name):
    module = tf.Module()
    module.kernel = tf.Variable(2.0, name="dense_1/kernel")
    module.slots = [tf.Variable(7.0, name="adam/dense_1_kernel_momentum"), tf.Variable(3.0, name=average_name)]
    module.serve = tf.function(lambda x: x * module.kernel)
    freeze = ("convert", save_module(module, "sm", tf.TensorSpec([], tf.float32)), "--freeze", "-o", "f.pb")
    (finding,) = cli(*freeze)["findings"]
    run_commands(finding["hint"])
    report = cli(*freeze, *offered_flags(finding["hint"]))
    assert finding["code"] == "averaged-weights" and report.codes == []
    assert evaluate("f.pb", report["outputs"][0]["name"], {"serving_default_x:0": 5}) == 15
