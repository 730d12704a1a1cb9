"""What all the verbs have in common."""

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, TRAINED, cli, text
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
