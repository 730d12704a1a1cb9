"""A rewritten TF2 checkpoint, as Python restores it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from driving import cli


def network():
    return keras.Sequential([keras.Input([3]), keras.layers.Dense(4), keras.layers.Dense(2)])


@pytest.mark.parametrize("compiled", [False, True])
def test_dropping_keras_optimiser_keeps_the_weights(compiled):
    model, optimizer = network(), keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    if compiled:
        model.compile(optimizer)
    tf.train.Checkpoint(model=model, optimizer=optimizer).write("full")
    report = cli("checkpoint", "full", "--drop", "optimizer/*", "-o", "slim")
    assert len(report["dropped"]) == 10 and all(each["owner"].startswith("model/") for each in report["kept"])
    assert not any("adam" in (each["variable"] or "") for each in report["tensors"])
    assert "nothing" in cli("checkpoint", "full", "--drop", "optimizer/_trainable*", "-o", "same", status=2).said(
        "usage"
    )
    fresh = network()
    tf.train.Checkpoint(model=fresh).read("slim").expect_partial().assert_existing_objects_matched()
    np.testing.assert_equal(fresh.get_weights(), model.get_weights())


def objects(start):
    root = tf.train.Checkpoint(encoder=tf.Module(), decoder=tf.Module())
    root.encoder.own, root.encoder.tied = tf.Variable(start, name="own"), tf.Module()
    root.encoder.tied.table = tf.Variable(start + 1, name="tied")
    root.decoder.zz = tf.Module()
    root.decoder.zz.shared = root.encoder.tied
    root.words = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    root.words.insert("a", start + 2)
    return root


def restored(prefix):
    root = objects(0.0)
    root.read(prefix).expect_partial()
    return [float(each) for each in (root.encoder.own, root.encoder.tied.table, root.words.lookup("a"))]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("--drop", "encoder/*"), [0, 11, 12]),
        (("--drop", "tied"), [10, 1, 12]),
        (("--drop", "words/*"), [10, 11, 2]),
        (("--rename", "=tower/"), [10, 11, 12]),
        (("--rename", "encoder/=", "--rename", "words=w"), [10, 11, 12]),
    ],
)
def test_a_copy_restores(edit, expected):
    cli("checkpoint", objects(10.0).write("old"), *edit, "-o", "new")
    assert restored("new") == expected


@pytest.mark.parametrize(
    "edit",
    [
        ("--rename", "encoder/own/.ATTRIBUTES/VARIABLE_VALUE=own"),
        ("--rename", "words/="),
        ("--rename", "words/.ATTRIBUTES/table-keys=other/.ATTRIBUTES/table-keys"),
        ("--drop", "*-keys"),
    ],
)
def test_what_python_could_not_restore_is_refused(edit):
    assert cli("checkpoint", objects(10.0).write("old"), *edit, "-o", "new", status=2).codes == ["usage"]
