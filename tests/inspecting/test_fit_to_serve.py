"""What `inspect` says of a model that is to be served, and of a whole folder."""

import os
import shutil
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras
from driving import CLASSIFIER, TRAINED, cli, spawn_json, write
from oracle import example_bytes, graph_file, v1

pytestmark = pytest.mark.filterwarnings("ignore")


def exported(library, layer, training=False):
    layers = library.layers
    model = library.Sequential([library.Input((4, 4, 2)), layers.Conv2D(2, 1), layer(layers), layers.Dense(2)])
    archive = library.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda x: model(x, training=training), [tf.TensorSpec([None, 4, 4, 2], name="x")])
    archive.write_out(path := f"model_{training}")
    return path


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize(
    "layer",
    [
        lambda layers: layers.Dropout(0.5, name="suspect"),
        lambda layers: layers.GaussianNoise(0.5, name="suspect"),
        lambda layers: layers.GaussianDropout(0.5, name="suspect"),
        lambda layers: layers.BatchNormalization(name="suspect"),
    ],
)
def test_training_mode_is_found_and_its_layer_named(library, layer):
    report = cli("inspect", exported(library, layer, training=True), "--strict", status=1)
    assert "suspect" in report.said("training-mode") and report["model_parameters"] <= report["parameters"]
    cli("inspect", exported(library, layer), "--strict")


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_layer_norm_is_the_same_in_training(library):
    cli("inspect", exported(library, lambda layers: layers.LayerNormalization(), training=True), "--strict")


def saved(compute, **more):
    module = tf.Module()
    functions = {
        name: tf.function(each, [tf.TensorSpec([None, 2], name="x")])
        for name, each in (more or {"serving_default": compute}).items()
    }
    tf.saved_model.save(module, "model", functions)
    return "model"


def test_sampling_on_purpose_gets_only_a_note():
    model = saved(lambda x: x + tf.exp(x) * tf.random.normal(tf.shape(x)))
    assert cli("inspect", model, "--strict").said("random-op").startswith("info")


def test_a_numbered_output_is_told_by_its_layer():
    x, names = keras.Input((2,)), ["price", "age", "risk"]
    keras.Model(x, [keras.layers.Dense(1, name=name)(x) for name in names]).export("model", verbose=False)
    assert [each["layer"].removesuffix("_1") for each in cli("inspect", "model")["outputs"]] == names


def test_with_no_default_signature_errors_name_the_flag():
    saved(None, twice=lambda x: {"y": x * 2}, thrice=lambda x: {"y": x * 3})
    commands = [
        ["run", "--feed", "x=ones"],
        ["run", "--fetch", "y"],
        ["convert", "--freeze", "--outputs", "y", "-o", "f.pb"],
        ["eval", write("d.csv", "a,b,label\n1,2,0\n")],
    ]
    for verb, *flags in commands:
        assert "--signature" in str(cli(verb, "model", *flags, status=2)["findings"])


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


REQUEST = field(1, field(1, b"model")) + field(
    2, field(1, b"x") + field(2, tf.make_tensor_proto(1.0).SerializeToString())
)


@pytest.mark.parametrize(
    ("records", "compression", "fault"),
    [
        ([field(6, field(1, REQUEST))] * 2, "", None),
        ([field(6, field(1, REQUEST))], "GZIP", "uncompressed"),
        ([field(6, field(1, REQUEST))] * 1001, "", "over 1,000"),
        ([REQUEST], "", "no PredictionLog"),
        ([example_bytes(x={"float_list": {"value": [1.0]}})], "", "no PredictionLog"),
    ],
)
def test_a_warm_up_file_is_checked(records, compression, fault):
    os.mkdir(saved(lambda x: x + 1) + "/assets.extra")
    with tf.io.TFRecordWriter("model/assets.extra/tf_serving_warmup_requests", compression) as writer:
        for record in records:
            writer.write(record)
    report = cli("inspect", "model")
    assert fault in report.said("corrupt") if fault else not report.codes


def test_a_frozen_convolution_has_its_bias_as_one_constant():
    model = exported(keras, lambda layers: layers.ReLU())
    cli("convert", model, "--freeze", "-o", "f.pb")
    graph = tf.compat.v1.GraphDef.FromString(Path("f.pb").read_bytes())
    ops = {node.name: node.op for node in graph.node}
    assert {ops[node.input[1]] for node in graph.node if node.op == "BiasAdd"} == {"Const"}
    cli("diff", model, "f.pb", "--run")


def test_a_folder_is_listed_whatever_is_broken_in_it():
    shutil.copytree(TRAINED, "old/run")
    shutil.copy(CLASSIFIER, "old")
    shutil.move(saved(lambda x: x + 1), "old")
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save("old/whole.keras")
    write("old/cut.keras", Path("old/whole.keras").read_bytes()[:999])
    write("old/page.tflite", "<html>Sign in</html>")
    write("old/labels.pbtxt", "item { id: 1 name: 'cat' }")
    write("old/notes.txt", "Good luck.")
    os.mkfifo("old/pipe.pb")
    os.symlink(".", "old/again")
    with tf.io.TFRecordWriter("old/train-0") as writer:
        writer.write(example_bytes(x={"float_list": {"value": [1.0]}}))
    write("old/train-1", Path("old/train-0").read_bytes()[:-1])
    report = spawn_json("inspect", "old", "--recursive", status=1)
    found = {each["path"].removeprefix("old/"): (each["kind"], each["ok"]) for each in report["files"]}
    assert {path: each for path, each in found.items() if not path.startswith("run/")} == {
        "classifier.pbtxt": ("graphdef", True),
        "cut.keras": ("keras", False),
        "model": ("saved_model", True),
        "page.tflite": ("tflite", False),
        "train-0": ("tfrecord", True),
        "train-1": ("tfrecord", False),
        "whole.keras": ("keras", True),
    }
    assert {each for path, each in found.items() if path.startswith("run/")} == {
        ("checkpoint", True),
        ("metagraph", True),
    }
    assert report["other_files"] == 3


@pytest.mark.parametrize(("keep", "codes"), [(0.5, ["training-mode"]), (1.0, []), (None, [])])
def test_dropout_that_an_input_controls_is_judged_by_its_default(keep, codes):
    with graph_file():
        share = v1.placeholder(tf.float32, []) if keep is None else v1.placeholder_with_default(keep, [])
        v1.nn.dropout(v1.placeholder(tf.float32, [2], "x"), keep_prob=share)
    assert cli("inspect", "model.pb").codes == codes
