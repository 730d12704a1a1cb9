"""What `convert` writes is the same model, by the judgement of TensorFlow's own loaders."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from oracle import evaluate, graph_file, load, save_module, trained, v1
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

FROZEN_OR_NOT = pytest.mark.parametrize("flags", [(), ("--freeze",)])


def rewritten(folder, *flags):
    """Loaded from another place, with the original gone."""
    cli("convert", folder, "--to", "saved-model", *flags, "-o", "written")
    shutil.rmtree(folder)
    os.rename("written", "moved")
    return tf.saved_model.load("moved")


def signatures(folder):
    found = SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
    return {key: each for key, each in found.items() if not key.startswith("__")}


@FROZEN_OR_NOT
def test_every_signature_keeps_its_method_and_the_extra_assets_come_along(flags):
    with tf.Graph().as_default(), v1.Session() as session:
        x, gain = v1.placeholder(tf.string, [None]), v1.get_variable("gain", initializer=3.0)
        length = tf.cast(tf.strings.length(x), tf.float32)[:, None]
        session.run(gain.initializer)
        builder = v1.saved_model.Builder("model")
        both = {
            "serving_default": v1.saved_model.regression_signature_def(x, length * gain),
            "classify": v1.saved_model.classification_signature_def(x, None, length + gain),
        }
        builder.add_meta_graph_and_variables(session, ["serve"], both)
        builder.save()
    os.mkdir("model/assets.extra")
    write("model/assets.extra/tf_serving_warmup_requests", "warm")
    model = rewritten("model", *flags)
    assert {key: each.method_name for key, each in signatures("moved").items()} == {
        key: each.method_name for key, each in both.items()
    }
    assert model.signatures["serving_default"](tf.constant(["ab"]))["outputs"] == 6
    assert model.signatures["classify"](tf.constant(["ab"]))["scores"] == 5
    assert Path("moved/assets.extra/tf_serving_warmup_requests").read_text() == "warm"


@FROZEN_OR_NOT
def test_a_sparse_input_keeps_its_one_key(flags):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tf.float32, name="x")
        v1.saved_model.simple_save(session, "model", {"x": x}, {"y": tf.sparse.reduce_sum(x)})
    model = rewritten("model", *flags)
    assert list(signatures("moved")["serving_default"].inputs) == ["x"]
    sparse = tf.sparse.from_dense([[0.0, 2], [3, 0]])
    parts = {"x_indices": sparse.indices, "x_values": sparse.values, "x_dense_shape": sparse.dense_shape}
    assert model.signatures["serving_default"](**parts)["y"] == 5


class Reading(tf.Module):
    """Reads one asset at every call, and fills a table from another."""

    def __init__(self):
        self.suffix = tf.saved_model.Asset(write("suffix.txt", "!"))
        whole_line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
        words = tf.lookup.TextFileInitializer(write("words", "a\nb\n"), tf.string, whole_line, tf.int64, number)
        self.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function
    def serve(self, word):
        return {"text": word + tf.io.read_file(self.suffix), "id": self.table.lookup(word)}


def reading_model():
    save_module(Reading(), "model", tf.TensorSpec([], tf.string))
    os.remove("suffix.txt")
    os.remove("words")
    return "model"


@FROZEN_OR_NOT
def test_assets_are_found_wherever_the_model_is_moved(flags):
    model = rewritten(reading_model(), *flags)
    assert model.signatures["serving_default"](word=tf.constant("b")) == {"text": b"b!", "id": 1}
    assert os.getcwd().encode() not in Path("moved/saved_model.pb").read_bytes()


@pytest.mark.parametrize("lost", ["assets/words", "assets/suffix.txt"])
@pytest.mark.parametrize("verb", ["inspect", "import"])
def test_a_model_that_lacks_an_asset_does_not_pass_the_gate(verb, lost):
    os.remove(Path(reading_model(), lost))
    assert os.path.basename(lost) in cli(verb, "model", "--strict", status=1).said("incomplete")


def test_a_model_whose_table_nothing_fills_is_not_written():
    with graph_file():
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
        missing = tf.constant(0, tf.int64)
        tf.raw_ops.LookupTableFindV2(
            table_handle=table, keys=v1.placeholder(tf.string), default_value=missing, name="y"
        )
    cli("convert", "model.pb", "--to", "saved-model", "-o", "out", status=1)
    assert not os.path.exists("out")


def test_a_compiled_call_that_draws_numbers_stays_a_call():
    @tf.function(jit_compile=True)
    def noisy(x):
        return (
            x
            + tf.random.stateless_normal([4], [1, 2])
            + tf.cast(tf.random.stateless_categorical(x[None], 4, [3, 4]), "float32")[0]
        )

    with graph_file():
        tf.identity(noisy(v1.placeholder(tf.float32, [4], "x")), name="y")
    cli("convert", "model.pb", "--freeze", "-o", "frozen.pb")
    before, after = (evaluate(name, "y:0", {"x:0": np.ones(4)}) for name in ("model.pb", "frozen.pb"))
    assert load("frozen.pb").library.function and after.tolist() == before.tolist()


def test_weights_are_neither_left_behind_nor_wiped():
    trained()
    assert "--freeze" in cli("convert", "ckpt/model.meta", "-o", "bare.pb", status=2).said("not-frozen")
    assert "init" in str(
        cli("run", "ckpt/model.meta", "--feed", "x=ones", "--fetch", "probs", "--init", "init", status=2)["findings"]
    )
    assert os.listdir() == ["ckpt"]


def test_a_sharded_variable_is_restored():
    from tensorflow.python.distribute.sharded_variable import ShardedVariable

    module, rows = tf.Module(), np.arange(10, dtype="f").reshape(5, 2)
    module.table = ShardedVariable([tf.Variable(rows[:3]), tf.Variable(rows[3:])])
    module.serve = tf.function(lambda ids: tf.nn.embedding_lookup(module.table, ids))
    save_module(module, "model", tf.TensorSpec([None], tf.int32))
    assert cli("run", "model", "--feed", "ids=[4,0]")["outputs"][0]["values"] == [8, 9, 0, 1]


def exported(serve):
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    module.serve = tf.function(lambda x: {"y": serve(x * module.gain)})
    return save_module(module, "model", tf.TensorSpec([None, 2], tf.float32, "x"))


def test_a_ragged_output_of_one_row_length_loads():
    assert (
        rewritten(exported(tf.RaggedTensor.from_tensor)).signatures["serving_default"].structured_outputs["y"]
        is not None
    )


def test_a_compiled_cast_still_clamps():
    model = rewritten(exported(tf.function(lambda x: tf.cast(x, tf.uint8), jit_compile=True)))
    assert model.signatures["serving_default"](x=tf.constant([[50.0, 200]]))["y"].numpy().tolist() == [[100, 255]]


def test_the_neighbour_of_an_asset_comes_along():
    write(reading_model() + "/assets/words.index", "more")
    rewritten("model")
    assert Path("moved/assets/words.index").read_text() == "more"


def test_an_assignment_by_any_other_name_wipes_too():
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.get_variable("w", initializer=7.0)
        tf.identity(w, name="y"), tf.group(w.assign(0.0), name="reset"), tf.group(w.assign(w + 1), name="step")
        session.run(w.initializer)
        v1.train.Saver().save(session, "./model")
    cli("run", "model.meta", "--fetch", "y", "--init", "reset", status=2)
    assert cli("run", "model.meta", "--fetch", "y", "--init", "step")["outputs"][0]["values"] == [8]


def test_a_key_that_names_its_layer_beats_a_name_that_keras_numbered():
    def two_layers(names, values):
        module = tf.Module()
        module.encoder, module.decoder = (
            tf.Variable(v, name=f"{n}/kernel") for n, v in zip(names, values, strict=True)
        )
        module.serve = tf.function(lambda: tf.stack([module.encoder, module.decoder]))
        return module

    save_module(two_layers(["dense", "dense_1"], [0.0, 0.0]), "model")
    tf.train.Checkpoint(model=two_layers(["dense_1", "dense"], [1.0, 2.0])).write("training")
    assert cli("run", "model", "--checkpoint", "training")["outputs"][0]["values"] == [1, 2]
