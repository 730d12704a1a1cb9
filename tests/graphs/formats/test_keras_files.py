"""Keras files, held against the Keras that wrote them. A command that loads one takes seconds, so few do."""

import json
import os
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from driving import cli, write

from tfctl.checkpoints.index import open_checkpoint
from tfctl.execution.state.keras_versions import from_keras_2

pytestmark = pytest.mark.filterwarnings("ignore")


def branching(library, with_text):
    """Several inputs and outputs, a nested model and a recurrent layer. Its names are not in alphabetical order."""
    layers = library.layers
    steps, side = library.Input((5, 3), name="Steps-In"), library.Input((3,), name="a_side")
    inner = library.Sequential([library.Input((3,)), layers.Dense(4), layers.BatchNormalization()], name="inner")
    inputs, parts = [steps, side], [layers.Bidirectional(layers.LSTM(2))(steps), layers.Dropout(0.5)(inner(side)) * 2]
    values = [np.random.default_rng(0).random((2, *each.shape[1:]), np.float32) for each in inputs]
    if with_text:
        words = layers.TextVectorization(output_sequence_length=3)
        words.adapt(["a good day", "a bad day"])
        inputs.append(library.Input((1,), dtype="string", name="text"))
        parts.append(layers.Flatten()(layers.Embedding(8, 2)(words(inputs[-1]))))
        values.append(np.array([["Good day!"], ["bad"]]))
    joined = layers.Concatenate()(parts)
    return library.Model(inputs, [layers.Dense(2, name=name)(joined) for name in ("price", "age")]), values


@pytest.mark.parametrize(("library", "path"), [(tf_keras, "m.h5"), (tf_keras, "m.keras"), (keras, "m.keras")])
def test_a_model_is_described_and_run_as_keras_does(library, path):
    model, values = branching(library, with_text=path.endswith("keras"))
    model.compile("adam", "mse")
    model.save(path)
    keys = ["Steps-In", "a_side", "text"][: len(values)]
    report = cli("inspect", path, "--strict")
    assert [each["key"] for each in report["inputs"] + report["outputs"]] == [*keys, "price", "age"]
    assert report["inputs"][0]["shape"] == [None, 5, 3] and report["parameters"] == model.count_params()
    sizes = {each["name"]: each["parameters"] for each in report["layers"] if each["parameters"]}
    assert sizes == {layer.name: layer.count_params() for layer in model.layers if layer.count_params()}
    os.rename(path, "no suffix")
    cli("convert", "no suffix", "--to", "saved-model", "-o", "saved")
    feeds = [f"--feed={key}={json.dumps(value.tolist())}" for key, value in zip(keys, values, strict=True)]
    cli("run", "saved", *feeds, "-o", "out.npz")
    for key, expected in zip(("price", "age"), model(list(map(tf.constant, values)), training=False), strict=True):
        np.testing.assert_allclose(np.load("out.npz")[key], expected, atol=1e-5)
    assert sorted(tf.saved_model.load("saved").signatures["serving_default"].structured_input_signature[1]) == keys


def small(library=keras, *layers):
    return library.Sequential([library.Input((2,), name="x"), *layers, library.layers.Dense(1, name="y")])


def with_layer(entry):
    small().save("m.keras")
    with zipfile.ZipFile("m.keras") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(parts["config.json"])
    config["config"]["layers"].insert(1, {"module": "keras.layers", **entry})
    with zipfile.ZipFile("changed.keras", "w") as archive:
        for name, data in {**parts, "config.json": json.dumps(config)}.items():
            archive.writestr(name, data)
    return "changed.keras"


def activated_by(module, name):
    function = {"module": module, "class_name": "function", "config": name}
    return {"class_name": "Activation", "config": {"name": "odd", "activation": function}}


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({"module": "subprocess", "class_name": "Dense", "config": {"name": "odd"}}, "Dense"),
        ({"module": None, "class_name": "Mine", "config": {"name": "odd"}}, "Mine"),
        ({"class_name": "Dense", "registered_name": "Lambda", "config": {"name": "odd"}}, "Dense"),
        ({"class_name": "TFSMLayer", "config": {"name": "odd", "filepath": "elsewhere"}}, "TFSMLayer"),
        ({"class_name": "StringLookup", "config": {"name": "odd", "vocabulary": "secret.txt"}}, "secret.txt"),
        ({"class_name": "TFOpLambda", "config": {"name": "odd", "function": "io.write_file"}}, "tf.io.write_file"),
        (activated_by("builtins", "print"), "print"),
        (activated_by("keras.utils", "get_file"), "get_file"),
    ],
)
def test_only_what_is_kerass_own_loads_without_trust(entry, named):
    assert named in cli("inspect", with_layer(entry)).said("python-op")
    said = cli("run", "changed.keras", "--feed", "x=ones", status=1).said("python-op")
    assert named in said and "--trust" in said


def test_trust_runs_a_lambda_and_a_missing_class_is_named():
    model = small(tf_keras, tf_keras.layers.Lambda(lambda x: x * 3))
    model.save("m.h5")
    report = cli("run", "m.h5", "--feed", "x=ones", "--trust")
    assert report["outputs"][0]["values"] == pytest.approx(model(np.ones((1, 2))).numpy()[0])
    assert "--to saved-model" in report.said("keras-export")
    missing = with_layer({"module": None, "class_name": "Mine", "config": {"name": "odd"}})
    assert "Mine" in cli("run", missing, "--feed", "x=ones", "--trust", status=1).said("python-op")


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_no_weight_comes_from_another_file(way):
    small(tf_keras).save("m.h5")
    with h5py.File("other.h5", "w") as other:
        other["secret"] = np.ones(1, np.float32)
    with h5py.File("m.h5", "a") as file:
        group = file["model_weights/y/y"]
        del group["bias:0"]
        if way == "link":
            group["bias:0"] = h5py.ExternalLink("other.h5", "secret")
        elif way == "storage":
            group.create_dataset("bias:0", (1,), np.float32, external=[("other.h5", 0, 4)])
        else:
            layout = h5py.VirtualLayout((1,), np.float32)
            layout[:] = h5py.VirtualSource("other.h5", "secret", (1,))
            group.create_virtual_dataset("bias:0", layout)
    assert "bias:0" in cli("convert", "m.h5", "--freeze", "-o", "f.pb", status=1).said("python-op")


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_weights_alone_are_described_and_not_run(library):
    small(library).save_weights("m.weights.h5" if library is keras else "m.h5")
    (path,) = Path().glob("*.h5")
    report = cli("inspect", path)
    assert (report["model_class"], report["parameters"], report["layers"][0]["name"]) == (None, 3, "y")
    assert "only Keras weights" in cli("run", path, status=3).said("wrong-format")


def test_an_archive_that_expands_too_far_is_refused_at_once():
    with zipfile.ZipFile("m.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("model.weights.h5", bytes(300 * 2**20))
    assert "256 MiB" in cli("inspect", "m.keras", status=3).said("too-large")
    assert cli("inspect", write("cut.keras", Path("m.keras").read_bytes()[:999]), status=3).codes == ["truncated"]


LAYERS = tf_keras.layers
OLD_LAYERS = {
    "Conv2D": lambda x: LAYERS.BatchNormalization()(LAYERS.Conv2D(1, 1)(x)),
    "DepthwiseConv2D": lambda x: LAYERS.DepthwiseConv2D(1)(x),
    "SeparableConv2D": lambda x: LAYERS.SeparableConv2D(1, 1)(x),
    "Conv2DTranspose": lambda x: LAYERS.Conv2DTranspose(1, 1)(x),
    "SpatialDropout2D": lambda x: LAYERS.SpatialDropout2D(0.1)(x),
    "RandomFlip": lambda x: LAYERS.RandomFlip()(x),
    "ThresholdedReLU": lambda x: LAYERS.ThresholdedReLU()(x),
    "GRU": lambda x: LAYERS.Bidirectional(LAYERS.GRU(1))(LAYERS.Reshape((4, 2))(x)),
    "MultiHeadAttention": lambda x: LAYERS.MultiHeadAttention(1, 1)(x, x),
    "TimeDistributed": lambda x: LAYERS.TimeDistributed(LAYERS.Dense(1))(x),
    "TFOpLambda": lambda x: x * 2,
}


@pytest.mark.parametrize("name", OLD_LAYERS)
def test_what_keras_3_would_refuse_is_what_it_refuses(name):
    tf_keras.Model(x := tf_keras.Input((2, 2, 2)), OLD_LAYERS[name](x)).save("m.h5")
    if reasons := cli("inspect", "m.h5", "--strict")["keras_3_refusals"]:
        assert name in reasons[0]
        with pytest.raises((TypeError, ValueError)):
            keras.models.load_model("m.h5")
    else:
        assert keras.models.load_model("m.h5").inputs


def layered(library, names):
    layers, x = library.layers, library.Input((4, 4, 2), name="x")
    y = layers.BatchNormalization(name="norm")(layers.DepthwiseConv2D(1, name="depth")(x))
    y = layers.Bidirectional(layers.LSTM(3, name="memory"), name="both")(layers.Reshape((4, 8))(y))
    for name in names:
        y = layers.Dense(3, name=name)(y)
    return library.Model(x, y)


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        (("a", "b"), ("a", "b"), []),
        (("dense_1", "dense_2"), ("dense", "dense_1"), []),
        (("a", "b"), ("c", "d"), ["--by-position"]),
    ],
)
def test_a_checkpoint_of_keras_2_goes_into_keras_3(old, new, flags):
    trained = layered(tf_keras, old)
    trained.set_weights([np.random.default_rng(n).random(each.shape) for n, each in enumerate(trained.weights)])
    trained.save_weights("old/weights")
    layered(keras, new).export("new", verbose=False)
    command = ["run", "new", "--checkpoint", "old", "--feed", "x=ones"]
    expected = trained(np.ones((1, 4, 4, 2))).numpy()[0]
    assert cli(*command, *flags)["outputs"][0]["values"] == pytest.approx(expected, abs=1e-4)
    if flags:
        cli(*command, status=3)


def test_the_order_of_a_second_list_of_the_same_variables_does_not_count():
    """Keras 3.12 exports each variable again under `_all_variables`, in no order."""
    layers = [tf_keras.layers.Dense(2, use_bias=False, name=name) for name in ("dense_5", "dense_6")]
    tf_keras.Sequential([tf_keras.Input((2,)), *layers]).save_weights("old/weights")
    listed = [("dense/kernel", "variables/0/x"), ("dense_1/kernel", "variables/1/x")]
    again = [("dense_1/kernel", "_all_variables/0/x"), ("dense/kernel", "_all_variables/1/x")]
    found = from_keras_2(listed + again, open_checkpoint("old/weights"), by_position=False)
    assert [found[name].variable for name, _ in listed] == ["dense_5/kernel", "dense_6/kernel"]
    assert not from_keras_2(again, open_checkpoint("old/weights"), by_position=True)


def test_what_keras_3_loses_on_loading_is_put_right():
    scaling = keras.layers.Normalization()
    scaling.adapt(data := np.float32([[10, 20], [30, 60], [20, 10]]))
    model = keras.Sequential([keras.Input((2,), 3, name="x"), keras.Sequential([scaling]), keras.layers.Dense(1)])
    model.save("m.h5")
    (output,) = cli("run", "m.h5", "--feed", "x=[[10,20]]")["outputs"]
    assert output["values"] == pytest.approx(model(data).numpy()[0], abs=1e-5)


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_layer_that_is_always_in_training_is_named(library):
    library.Model(x := library.Input((2,)), library.layers.Dropout(0.5, name="always")(x, training=True)).save("m.h5")
    assert "always" in cli("inspect", "m.h5").said("training-mode")


def test_a_save_that_stopped_halfway_is_damage():
    small(tf_keras).save("m.h5")
    with h5py.File("m.h5", "a") as file:
        del file["model_weights/y/y/bias:0"]
    assert "never saved" in cli("inspect", "m.h5", status=3).said("corrupt")


def test_a_tensorflow_that_cannot_be_imported_is_not_blamed_on_the_file(monkeypatch):
    small(keras).save("m.keras")
    write("tensorflow.py", "raise ImportError('built for another NumPy')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    assert "another NumPy" in cli("run", "m.keras", "--feed", "x=ones", status=6).said("no-tensorflow")
