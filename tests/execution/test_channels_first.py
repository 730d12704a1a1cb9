import numpy as np
import pytest
import tensorflow as tf
from driving import ENV, spawn_json
from oracle import graph_file, v1

from tfctl.runtime import registry

pytestmark = pytest.mark.skipif(not registry.kernel_devices("_MklNativeConv2D"), reason="needs a wheel with oneDNN")


def run(fetch, onednn, status):
    env = {**ENV, "TF_ENABLE_ONEDNN_OPTS": onednn}
    return spawn_json("run", "model.pb", "--feed", "x=ones", "--fetch", fetch, status=status, env=env)


def test_onednn_is_offered_only_where_it_cures():
    with graph_file():
        x = v1.placeholder(tf.float32, [1, 4, 2, 2], "x")
        convolved = tf.nn.bias_add(tf.nn.conv2d(x, np.ones((1, 1, 4, 4), "f"), 1, "SAME", "NCHW"), [1.0] * 4, "NCHW")
        tf.nn.max_pool2d(convolved, 2, 2, "SAME", "NCHW", name="pooled")
        tf.nn.depth_to_space(convolved, 2, name="spread", data_format="NCHW")
    said = run("pooled", "0", status=4).said("run-failed")
    assert "--device gpu" in said and "TF_ENABLE_ONEDNN_OPTS=1" in said
    assert run("pooled", "1", status=0)["outputs"][0]["values"] == [5] * 4
    said = run("spread", "0", status=4).said("run-failed")
    assert "--device gpu" in said and "ONEDNN" not in said
