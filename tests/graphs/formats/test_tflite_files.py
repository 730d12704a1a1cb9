"""TFLite models, held against LiteRT's interpreter and against what they were converted from."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from driving import cli, spawn_json, write

pytestmark = pytest.mark.filterwarnings("ignore")
GENERATOR = np.random.default_rng(0)
WEIGHTS, DATA = GENERATOR.normal(size=(4, 3)).astype(np.float32), GENERATOR.random((50, 4), np.float32)


def converted(compute, *specs, path="m.tflite", **settings):
    module = tf.Module()
    module.serve = tf.function(compute, input_signature=specs)
    tf.saved_model.save(module, "source", module.serve)
    converter = tf.lite.TFLiteConverter.from_saved_model("source")
    vars(converter).update(settings)
    return write(path, converter.convert())


def quantised(rows=None):
    return converted(
        lambda x: {"scores": tf.matmul(x, WEIGHTS)},
        tf.TensorSpec([rows, 4], name="x"),
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([row[None]] for row in DATA),
        inference_input_type=tf.int8,
        inference_output_type=tf.int8,
    )


def test_inputs_and_outputs_are_paired_by_key():
    def compute(b, a):
        return {"w": a - b, "x": a * 2, "y": b + 3, "z": a / (b * b + 1)}

    specs = tf.TensorSpec([None, 2], name="b"), tf.TensorSpec([None, 2], name="a")
    model = converted(compute, *specs)
    listed = [each["name"] for each in Interpreter(model).get_output_details()]
    assert [each["name"] for each in cli("inspect", model)["outputs"]] == listed
    report = cli("run", model, "--feed", "a=[[1,2],[3,4]]", "--feed", "b=[[0,1],[0,1]]", "--repeat", 2)
    expected = compute(np.array([0, 1, 0, 1]), np.array([1, 2, 3, 4]))
    assert {each["key"]: each["values"] for each in report["outputs"]} == {k: list(v) for k, v in expected.items()}
    assert len(cli("diff", "source", model, "--run")["outputs"]) == 4
    converted(lambda b, a: compute(a, b), *specs, path="crossed.tflite")
    assert not any(each["close"] for each in cli("diff", model, "source", "--run", status=1)["outputs"])
    assert "b (float32" in cli("run", model, "--feed", "a=ones", status=2).said("missing-feed")


@pytest.mark.parametrize("rows", [None, 1])
def test_a_quantised_model_takes_and_gives_real_values(rows):
    runner = Interpreter(model := quantised(rows)).get_signature_runner()
    (scale, zero), (out_scale, out_zero) = (
        runner.get_input_details()["x"]["quantization"],
        runner.get_output_details()["scores"]["quantization"],
    )
    stored = np.clip(np.round(DATA / scale) + zero, -128, 127).astype(np.int8)
    expected = (np.concatenate([runner(x=row[None])["scores"] for row in stored]).astype(int) - out_zero) * out_scale
    np.savez("d.npz", x=DATA, label=(labels := (DATA @ WEIGHTS).argmax(1)))
    assert cli("eval", model, "d.npz", "-o", "p.npz")["accuracy"]["correct"] == (expected.argmax(1) == labels).sum()
    np.testing.assert_allclose(np.load("p.npz")["scores"], expected, atol=1e-5)
    assert cli("inspect", model)["inputs"][0]["quantization"] == {"scale": scale, "zero_point": zero}
    report = cli("diff", "source", model, "--run", "--records", "d.npz", status=1)
    assert report["outputs"][0]["steps"] == pytest.approx(np.abs(DATA @ WEIGHTS - expected).max() / out_scale, 1e-3)
    said = cli("diff", "source", model, "--run", status=1).said("different")
    assert "own steps" in said and "--records" in said


def test_values_that_a_quantised_input_would_clip_are_refused():
    np.savez("d.npz", x=DATA * 255, label=np.zeros(50, int))
    model = quantised()
    assert "--normalize" in cli("eval", model, "d.npz", status=2).said("dtype-mismatch")
    cli("run", model, "--feed", "x=[9,9,9,9]", status=2)
    cli("eval", model, "d.npz", "--normalize", "0,255", "--strict")


def test_a_recurrent_layer_starts_afresh_for_each_record():
    model = tf_keras.Sequential([tf_keras.Input((3, 2), batch_size=1, name="x"), tf_keras.layers.LSTM(2)])
    write("m.tflite", tf.lite.TFLiteConverter.from_keras_model(model).convert())
    np.savez("d.npz", x=(data := DATA.ravel()[:30].reshape(5, 3, 2)))
    cli("eval", "m.tflite", "d.npz", "-o", "p.npz")
    expected = np.concatenate([model(row[None]) for row in data])
    np.testing.assert_allclose(np.load("p.npz")[model.layers[0].name], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["FlexErf", "Erf"])
def test_an_op_that_cannot_run_is_named(name):
    ops = tf.lite.TargetSpec([tf.lite.OpsSet.SELECT_TF_OPS]) if name == "FlexErf" else tf.lite.TargetSpec()
    model = converted(
        lambda x: {"y": tf.math.erf(x)}, tf.TensorSpec([2], name="x"), target_spec=ops, allow_custom_ops=True
    )
    # In processes of their own, since an older `import tensorflow` lends LiteRT its Flex ops.
    assert name in spawn_json("inspect", model)["unknown_ops"]
    assert name in spawn_json("run", model, "--feed", "x=ones", status=1).said("unknown-op")


def test_what_needs_a_graph_says_so():
    model = quantised()
    for command in (["import"], ["convert", "-o", "o.pb"], ["pipeline"], ["diff", "source"], ["stage", "--graph"]):
        assert "needs a TensorFlow graph" in cli(*command, model, status=3).said("wrong-format")
    for command in (["run", "--profile"], ["inspect", "--nodes"]):
        assert "TFLite" in cli(*command, model, status=2).said("usage")
