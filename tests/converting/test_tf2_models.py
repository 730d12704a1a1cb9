"""Seeing inside a Keras model: inner names, the description, flat freezing and profiles."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from driving import CORPUS, ENV, cli, spawn_json, text
from oracle import evaluate, graph_file, load, save_module, trained, v1

ONES = np.ones((1, 8, 8, 3), np.float32)
CALL = "StatefulPartitionedCall_1"
FEED = ("--feed", "image=ones")


@pytest.fixture(scope="module")
def net():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    parts = [layers.Conv2D(4, 3, name="conv"), layers.BatchNormalization(name="bn"), layers.ReLU(name="act")]
    parts += [
        layers.Flatten(name="flat"),
        layers.Dense(6, "relu", name="embed"),
        layers.Dense(5, "softmax", name="head"),
    ]
    return keras.Sequential([keras.Input((8, 8, 3), name="image"), *parts], name="net")


@pytest.fixture(scope="module")
def cnn(net, tmp_path_factory):
    net.export(folder := str(tmp_path_factory.mktemp("cnn")), verbose=False)
    return folder


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    model = keras.Sequential(
        [keras.Input((5, 3), name="steps"), keras.layers.LSTM(4, dropout=0.2), keras.layers.Dense(2)]
    )
    model.export(folder := str(tmp_path_factory.mktemp("lstm")), verbose=False)
    return folder, model(np.ones((1, 5, 3), np.float32)).numpy()


def values(report):
    return report["outputs"][0]["values"]


def embedding(net):
    return keras.Model(net.inputs, net.get_layer("embed").output)([ONES]).numpy()


def tail(cnn, pattern):
    """Keras numbers its scopes differently from release to release."""
    names = [line["name"] for line in cli("inspect", cnn, "--nodes", "--inline")["node_list"]]
    return next(match[0] for name in names if (match := re.search(pattern + "$", name)))


def test_every_spelling_of_an_inner_name(net, cnn):
    relu = tail(cnn, r"embed(_1)?/Relu")
    report = cli("run", cnn, *FEED, "--fetch", relu)
    np.testing.assert_allclose(values(report), embedding(net)[0], rtol=1e-5)
    printed = report["outputs"][0]["name"]
    assert printed.startswith(f"{CALL}/StatefulPartitionedCall/") and printed.endswith(f"/{relu}:0")
    origin = cli("inspect", cnn, "--node", printed)["node"]["origin"]
    for spelling in (printed, origin):
        assert cli("run", cnn, *FEED, "--fetch", spelling)["outputs"] == report["outputs"]
    other = cli("run", cnn, *FEED, "--fetch", relu, "--signature", "serve")["outputs"][0]
    assert other["name"].startswith("StatefulPartitionedCall/") and other["values"] == values(report)


def test_feeding_and_staging_inner_tensors(net, cnn):
    relu = tail(cnn, r"embed(_1)?/Relu")
    head = net.get_layer("head")(np.ones((1, 6), np.float32)).numpy()
    np.testing.assert_allclose(values(cli("run", cnn, "--feed", f"{relu}=ones")), head[0], rtol=1e-5)
    stage = ("stage", "--keys", "1", "--tensor", "float32:1x8x8x3", "--graph", cnn, "--feed", "image=record")
    cli(*stage, "--fetch", relu, "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[0], embedding(net), rtol=1e-5)


def test_a_layers_name_suggests_its_last_node(net, cnn):
    layers = [layer["name"] for layer in cli("inspect", cnn, "--layers")["layers"]]
    typed = next(name for name in layers if name.startswith("embed"))
    hint = cli("run", cnn, *FEED, "--fetch", typed, status=2)["findings"][0]["hint"]
    report = cli("run", cnn, *FEED, "--fetch", hint.removeprefix("Did you mean ").removesuffix("?"))
    np.testing.assert_allclose(values(report), embedding(net)[0], rtol=1e-5)


def test_wrong_names(cnn):
    assert "Did you mean image?" in cli("run", cnn, "--feed", "imag=ones", status=2).said("unknown-name")
    hint = cli("run", cnn, *FEED, "--fetch", "embd/Relu", status=2)["findings"][0]["hint"]
    assert hint.startswith(f"Did you mean {CALL}/") and " StatefulPartitionedCall/" not in hint
    for typo in ("net/head/kernl", "serve_imag"):
        said = cli("run", cnn, *FEED, "--fetch", typo, status=2).said("unknown-name")
        assert "kernel" not in said and "serve_image" not in said
    several = cli("run", cnn, *FEED, "--fetch", "Relu", status=2)["findings"][0]["hint"].splitlines()[1:]
    assert len(several) == 2 and all(cli("run", cnn, *FEED, "--fetch", name) for name in several)


def test_import_takes_keys_and_inner_names(cnn):
    relu = tail(cnn, r"embed(_1)?/Relu")
    asked = ("import", cnn, "-m", "image=pixels", "-t", "output_0", "-t", "image", "-t", relu, "-n", relu)
    assert "--inline" in cli(*asked, status=1).said("unknown-name")  # no program would find it in this file
    report = cli(*asked, "--freeze", "-o", "flat.pb")
    assert [each["shape"] for each in report["return_tensors"]] == [[None, 5], [None, 8, 8, 3], [None, 6]]
    assert report["return_tensors"][1]["name"] == "pixels:0" and report["return_nodes"][0]["op"] == "Relu"
    cli("import", cnn, "-m", f"{relu}=features", "-t", "output_0", "--prune", "--graph-only", "-o", "head.pb")
    assert "Conv2D" not in {node.op for node in load("head.pb").node}
    assert cli("import", cnn, "-m", "Softmax=x", status=1)["missing_unused_key_names"] == ["Softmax"]
    with graph_file():
        tf.negative(v1.placeholder(tf.float32, name="x"), name="y")
    for target, shape in (("output_0", [None, 5]), (relu, [None, 6])):
        saving = ("--graph-only", "--overwrite", "-o", "joined.pb")
        report = cli("import", "model.pb", "--into", cnn, "-m", f"x={target}", "-t", "y", *saving)
        assert report["return_tensors"][0]["shape"] == shape


def test_a_tensor_inside_a_loop(lstm):
    said = cli("run", lstm[0], "--feed", "steps=ones", "--fetch", "MatMul_1", status=2).said("unknown-name")
    assert "inside the loop" in said
    assert cli("inspect", lstm[0], "--node", said.rpartition("--node ")[2].split()[0])["node"]["op"].endswith("While")
    assert cli("inspect", lstm[0], "--node", "MatMul_1")["node"]["op"] == "MatMul"
    report = cli("inspect", lstm[0], "--strict")
    assert report["flops"] is None and "loop" in report.said("unknown-flops") and report["model_parameters"] == 138


def test_the_description(net, cnn):
    report = cli("inspect", cnn, "--layers")
    assert (report["model_ops"]["Conv2D"], report["model_parameters"], report["flops"]) == (1, 1033, 9564)
    assert not {"SaveV2", "StatefulPartitionedCall", "IdentityN"} & report["model_ops"].keys()
    assert (report["inputs"][0]["key"], report["outputs"][0]["key"]) == ("image", "output_0")
    rows = [(row["name"].removesuffix("_1"), tuple(row["shape"]), row["parameters"]) for row in report["layers"][1:]]
    assert rows == [(layer.name, layer.output.shape, layer.count_params()) for layer in net.layers]
    assert sum(row["flops"] for row in report["layers"]) == 9564
    assert "Conv2D 1" in text("inspect", cnn)[1]


def test_tf1_layers_leave_out_the_optimiser():
    trained()
    report = cli("inspect", "ckpt/model.meta", "--layers")
    assert (report["model_parameters"], report["flops"]) == (15, 24) and report["parameters"] > 45
    assert sum(row["parameters"] for row in report["layers"]) == 15


@pytest.mark.parametrize(
    ("shape", "product", "multiply_adds"),
    [
        ([None, 5, 4], lambda x: tf.reshape(x, [-1, 4]) @ tf.ones([4, 3]), 5 * 4 * 3),
        ([2, 4], lambda x: tf.matmul(x, tf.ones([2, 7]), transpose_a=True), 4 * 2 * 7),
        ([None, 2, 5, 4], lambda x: tf.matmul(x, x, adjoint_b=True), 2 * 5 * 5 * 4),
        ([None, 5, 4], lambda x: tf.einsum("...c,cde->...de", x, tf.ones([4, 2, 3])), 5 * 4 * 2 * 3),
        ([None, 4, 4, 2], lambda x: tf.nn.depthwise_conv2d(x, tf.ones([3, 3, 2, 5]), [1] * 4, "SAME"), 16 * 9 * 10),
        ([1, 4, 4, 2], lambda x: tf.nn.conv2d_transpose(x, tf.ones([3, 3, 5, 2]), [1, 8, 8, 5], 2), 16 * 2 * 9 * 5),
        ([None, 3, 3, 3, 2], lambda x: tf.nn.conv3d(x, tf.ones([2, 2, 2, 2, 5]), [1] * 5, "VALID"), 8 * 8 * 2 * 5),
        ([None, None, 4], lambda x: tf.reshape(x, [-1, 4]) @ tf.ones([4, 3]), None),
    ],
)
def test_flops(shape, product, multiply_adds):
    with graph_file():
        tf.identity(product(v1.placeholder(tf.float32, shape, "x")), "y")
    assert cli("inspect", "model.pb")["flops"] == (multiply_adds and 2 * multiply_adds)


@pytest.mark.skipif(not CORPUS.is_dir(), reason="needs ../shared/corpus")
def test_a_keras_2_model():
    report = cli("inspect", CORPUS / "kws-tf2")
    assert (report["model_ops"]["Conv2D"], report["model_parameters"], report["flops"]) == (5, 24908, 5313536)
    (output,) = cli("run", CORPUS / "kws-tf2", "--feed", "input_1=ones", "--fetch", "activation_1/Relu")["outputs"]
    assert output["shape"] == [1, 25, 5, 64] and output["sum"] == pytest.approx(1402.48, abs=0.01)


def test_freezing_is_flat(net, cnn):
    report = cli("convert", cnn, "--freeze", "-o", "flat.pb")
    cli("convert", cnn, "--freeze", "--keep-functions", "-o", "kept.pb")
    flat = load("flat.pb")
    assert not flat.library.function and load("kept.pb").library.function
    assert [node.name for node in flat.node if node.op in ("Identity", "IdentityN", "NoOp")] == [CALL]
    assert sum(change["code"] == "frozen" for change in report["changes"]) == 10
    assert "kernel" not in text("convert", cnn, "--freeze", "-o", "flat.pb")[1]
    for name in ("flat.pb", "kept.pb"):
        np.testing.assert_allclose(evaluate(name, f"{CALL}:0", {"serving_default_image:0": ONES}), net(ONES), rtol=1e-5)


def test_inlining_alone_keeps_the_variables(net, cnn):
    cli("convert", cnn, "--inline", "--graph-only", "-o", "flat.pb")
    assert not load("flat.pb").library.function
    run = ("run", "flat.pb", "--checkpoint", cnn, "--feed", "serving_default_image=ones", "--fetch", CALL)
    np.testing.assert_allclose(values(cli(*run)), net(ONES)[0], rtol=1e-5)


def test_named_ends(net, cnn):
    ends = ("--inputs", f"features={tail(cnn, r'embed(_1)?/Relu')}", "--outputs", "probs=output_0")
    assert len(cli("convert", cnn, "--freeze", *ends, "-o", "head.pb")["inputs"]) == 1
    np.testing.assert_allclose(evaluate("head.pb", "probs:0", {"features:0": embedding(net)}), net(ONES), rtol=1e-5)
    cli("convert", cnn, *ends, "--to", "saved-model", "-o", "out")
    served = tf.saved_model.load("out").signatures["serving_default"](features=tf.constant(embedding(net)))
    np.testing.assert_allclose(served["probs"], net(ONES), rtol=1e-5)
    clash = ("--outputs", "serving_default_image=output_0", "-o", "no.pb")
    assert cli("convert", cnn, *clash, status=2).codes == ["name-clash"]


def test_one_result_of_several_needs_only_its_own_inputs():
    module = tf.Module()
    module.serve = tf.function(lambda a, b: {"first": tf.abs(a), "second": tf.negative(b, name="inner") * 2})
    save_module(module, "sm", *[tf.TensorSpec([], tf.float32)] * 2)
    assert values(cli("run", "sm", "--feed", "inner=4", "--fetch", "second")) == [8]
    report = cli("convert", "sm", "--freeze", "--outputs", "second", "-o", "part.pb")
    assert [spec["name"] for spec in report["inputs"]] == ["serving_default_b:0"]
    assert evaluate("part.pb", report["outputs"][0]["name"], {"serving_default_b:0": 3}) == -6


@pytest.mark.parametrize("form", [(), ("--keep-functions",)])
def test_the_seed_of_an_unused_dropout_does_not_block_freezing(lstm, form):
    report = cli("convert", lstm[0], "--freeze", *form, "--strict", "-o", "frozen.pb")
    assert report.codes == []
    frozen = evaluate("frozen.pb", f"{CALL}:0", {"serving_default_steps:0": np.ones((1, 5, 3))})
    np.testing.assert_allclose(frozen, lstm[1], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_write_is_dropped_only_if_no_output_reads_the_variable(is_read, in_loop):
    module = tf.Module()
    module.state = tf.Variable(1.0)

    def step(x):
        y = x * module.state if is_read else x * 2
        module.state.assign_add(y)  # for the next run, as a stateful RNN does
        return [y]

    module.serve = tf.function(
        lambda x: tf.while_loop(lambda _: True, step, [x], maximum_iterations=1) if in_loop else step(x)
    )
    report = cli(
        "convert",
        save_module(module, "sm", tf.TensorSpec([], tf.float32)),
        "--freeze",
        "-o",
        "f.pb",
        status=int(is_read),
    )
    assert report.codes == ["variable-write"] * is_read
    assert is_read or evaluate("f.pb", report["outputs"][0]["name"], {"serving_default_x:0": 3}) == 6


def test_each_inner_node_is_measured_once(cnn):
    env = {**ENV, "TF_ENABLE_ONEDNN_OPTS": "0"}  # its convolution takes more memory than its result
    flags = ("--feed", "image=ones:16x8x8x3", "--profile", "--memory", "--trace", "trace.json")
    report = spawn_json("run", cnn, *flags, env=env)
    ops = {op["op"]: op["calls"] for op in report["profile"]["ops"]}
    assert (ops["Conv2D"], ops["MatMul"], ops["Relu"]) == (1, 2, 2) and not any(
        "Call" in op or op[0] == "_" for op in ops
    )
    spans = [event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert sorted(spans) == sorted(node["name"] for node in report["profile"]["nodes"]) and report.codes == []
    convolution = next(node for node in report["memory"]["nodes"] if node["name"].endswith("convolution"))
    assert convolution["bytes"] == 16 * 6 * 6 * 4 * 4 and report["latency"] is None


def test_names_in_a_loops_profile_can_be_pasted(lstm):
    nodes = cli("run", lstm[0], "--feed", "steps=ones", "--profile")["profile"]["nodes"]
    in_loop = [node for node in nodes if node["op"] == "MatMul" and node["calls"] == 5]
    assert len(in_loop) == 2 and not any(node["op"] in ("Switch", "Merge", "Enter") for node in nodes)
    assert cli("inspect", lstm[0], "--node", in_loop[0]["name"])["node"]["name"] == in_loop[0]["name"]


def test_a_model_with_state_runs_exactly_once():
    module = tf.Module()
    module.total = tf.Variable(0)
    module.serve = tf.function(lambda x: module.total.assign_add(x))
    report = cli(
        "run", save_module(module, "sm", tf.TensorSpec([], tf.int32)), "--feed", "x=5", "--profile", "--strict"
    )
    assert values(report) == [5] and "cold" in report.said("cold-run")
