"""What is said when a run fails on the values that it was fed."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from driving import ENV, cli, spawn_json
from oracle import graph_file, v1


def convolution(shape):
    with graph_file():
        x = v1.placeholder(tf.float32, shape, "x")
        convolved = tf.nn.conv2d(x, np.ones((5, 5, 3, 4), "f"), 1, "VALID", name="conv")
        tf.nn.relu(tf.nn.bias_add(convolved, np.ones(4, "f"), name="bias"), name="y")


@pytest.mark.parametrize("onednn", ["0", "1"])
@pytest.mark.parametrize("command", [("run", "model.pb"), ("diff", "model.pb", "model.pb", "--run")])
def test_the_convolution_is_blamed_and_not_the_node_that_it_was_joined_with(command, onednn):
    convolution([1, 8, 8, None])
    env = {**ENV, "TF_ENABLE_ONEDNN_OPTS": onednn}
    report = spawn_json(*command, "--feed", "x=ones:1x8x8x2", env=env, status=4)
    assert report["findings"][0]["where"] == "conv" and "made up" not in report.said("run-failed")


def test_a_made_up_shape_that_is_too_small_gets_a_flag_that_works():
    convolution([None, None, None, 3])
    said = cli("run", "model.pb", "--feed", "x=ones", status=4).said("run-failed")
    assert "made up the shape" in said
    [value] = re.findall(r"--feed (\S+)", said)
    cli("run", "model.pb", "--feed", value)
    assert cli("diff", "model.pb", "model.pb", "--run").codes == []  # it goes on to larger sizes by itself


def test_a_graph_that_writes_a_file_is_not_run_again():
    with graph_file():
        x = v1.placeholder(tf.float32, [1, 8, 8, None], "x")
        with tf.control_dependencies([tf.print("ran", output_stream="file://trace.txt")]):
            convolved = tf.nn.conv2d(tf.identity(x), np.ones((5, 5, 3, 4), "f"), 1, "VALID", name="conv")
        tf.nn.relu(tf.nn.bias_add(convolved, np.ones(4, "f"), name="bias"), name="y")
    cli("run", "model.pb", "--feed", "x=ones:1x8x8x2", "--fetch", "y", "--trust", status=4)
    assert Path("trace.txt").read_text() == "ran\n"


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_convolution_of_a_keras_model_is_blamed(onednn):
    keras.Sequential([keras.Input((None, None, 3), name="x"), keras.layers.Conv2D(4, 5, activation="relu")]).export("m")
    report = spawn_json("run", "m", "--feed", "x=ones", env={**ENV, "TF_ENABLE_ONEDNN_OPTS": onednn}, status=4)
    assert report["findings"][0]["where"].endswith("/convolution")


def test_the_value_offered_for_a_missing_feed_leads_on_to_a_shape_that_fits():
    convolution([None, None, None, 3])
    [first] = re.findall(r"--feed (\S+)", cli("run", "model.pb", status=2).said("missing-feed"))
    [second] = re.findall(r"--feed (\S+)", cli("run", "model.pb", "--feed", first, status=4).said("run-failed"))
    assert cli("run", "model.pb", "--feed", second)["outputs"][0]["shape"] == [1, 220, 220, 4]
