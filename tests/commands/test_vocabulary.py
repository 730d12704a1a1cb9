"""What all the verbs have in common."""

import os

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, ROOT, SHAPE_FIELDS, SHAPES, TRAINED, cli, text, write
from oracle import graph_file, v1


@pytest.mark.parametrize(
    ("command", "flag", "names"),
    [
        (["run", CLASSIFIER, "--feed", "x=ones"], "--fetch", ["probs", "class"]),
        (["import", CLASSIFIER], "-t", ["probs", "class"]),
        (["import", CLASSIFIER], "-n", ["probs", "class"]),
        (["diff", CLASSIFIER, CLASSIFIER, "--run"], "--fetch", ["probs", "logits"]),
    ],
)
def test_a_list_of_names_takes_commas_as_well_as_repeats(command, flag, names):
    assert cli(*command, flag, ",".join(names)) == cli(*command, flag, names[0], flag, names[1])
    assert "no name" in cli(*command, flag, ",", status=2).said("usage")


def test_a_seed_repeats_a_run():
    with graph_file():
        tf.add(v1.placeholder(tf.float32, [4], "x"), tf.random.normal([4], name="noise"), name="y")

    def values(seed):
        report = cli("run", "model.pb", "--feed", "x=random", "--fetch", "x,noise", "--seed", seed)
        return np.array([each["values"] for each in report["outputs"]])

    assert (values(0) == values(0)).all() and (values(0) != values(1)).all()


def test_import_denies_an_op_in_either_graph():
    assert "ArgMax" in cli("import", CLASSIFIER, "--deny-op", "PyFunc,ArgMax", status=1).said("denied-op")
    cli("import", TRAINED / "model.meta", "--into", CLASSIFIER, "--deny-op", "ArgMax", status=1)
    cli("import", CLASSIFIER, "--deny-op", "PyFunc")
    cli("import", CLASSIFIER, "--deny-op", "Argmax", status=2)


def test_json_names_the_files_that_were_read_and_written():
    report = cli("eval", CLASSIFIER, SHAPES, *SHAPE_FIELDS, "-o", "p.csv")
    assert (report["files_read"], report["files_written"]) == ([str(CLASSIFIER), str(SHAPES)], ["p.csv"])
    report = cli("convert", TRAINED / "model.meta", "-o", "f.pb", status=2)
    assert str(TRAINED / "model.meta") in report["files_read"] and report["files_written"] == []


def test_help_leads_with_what_most_users_need():
    shown = text("stage", "--help")[1]
    assert shown.index("--preset cifar10") < shown.index("A staging area") < shown.index("Common flags:\n  --records")


def test_a_seed_keeps_the_calls_of_one_function_independent():
    draw = tf.function(lambda: tf.random.uniform([2]))
    pair = tf.function(lambda: tf.concat([draw(), draw()], 0))
    module = tf.Module()
    module.call = tf.function(lambda x: tf.concat([pair(), pair(), tf.cond(x > 0, draw, draw)], 0), [tf.TensorSpec([])])
    tf.saved_model.save(module, "m", module.call)
    first, second = (cli("run", "m", "--feed", "x=1", "--seed", 1)["outputs"][0]["values"] for _ in range(2))
    assert first == second and len(set(first)) == 10


@pytest.mark.parametrize(
    "command",
    [("import", "-m", "x=a,y=b"), ("import", "--placeholder", "p:float32,q:int8"), ("run", "--feed", "x=ones,y=1")],
)
def test_pairs_that_take_no_commas_say_so(command):
    assert "Repeat" in cli(command[0], CLASSIFIER, *command[1:], status=2)["findings"][0]["hint"]


def test_a_key_names_the_input_to_decode_in_a_graphdef_too():
    report = cli("convert", ROOT / "examples/keras_model", "--freeze", "--decode", "image", "-o", "out.pb")
    assert [each["dtype"] for each in report["inputs"]] == ["string"]


def test_a_folder_that_is_listed_counts_as_read():
    os.mkdir("m")
    write("m/t.csv", "a\n1")
    assert cli("inspect", "m", "--recursive")["files_read"] == ["m"]
