"""`diff` of models with functions."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from driving import cli, text, write
from oracle import graph_file, needs_plain_layer_names, node, save, save_module, v1
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

VECTOR = tf.TensorSpec([None], tf.float32, name="x")


def names(report):
    return [change["name"] for change in report["changed"]]


def cnn(folder, epsilon=0.001):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((4, 4, 1), name="image"),
        keras.layers.Conv2D(2, 3),
        keras.layers.BatchNormalization(epsilon=epsilon, name="bn"),
        keras.layers.Flatten(),
        keras.layers.Dense(3, "relu", name="embed"),
        keras.layers.Dense(2, "softmax"),
    ]
    keras.Sequential(layers, name="net").export(str(folder), verbose=False)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    cnn(folder / "cnn"), cnn(folder / "again"), cnn(folder / "epsilon", 0.1)
    loaded = tf.saved_model.load(str(folder / "cnn"))
    save(convert_variables_to_constants_v2(loaded.signatures["serving_default"]).graph.as_graph_def(), folder / "tf.pb")
    return folder


def test_a_keras_model_equals_its_second_export(exports):
    cli("diff", exports / "cnn", exports / "again", "--strict")


@needs_plain_layer_names
def test_a_node_of_two_signatures_is_reported_once_under_the_default(exports):
    report = cli("diff", exports / "cnn", exports / "epsilon", status=1)
    (name,) = names(report)
    outputs = cli("diff", exports / "cnn", exports / "again", "--run")["outputs"]
    (output,) = (each for each in outputs if each["signature"] == "serving_default")
    assert "/bn/" in name and name.startswith(output["name"].replace(":0", "/"))
    assert not report["added"] and not report["removed"] and not any(report["variables"].values())
    assert [len(each) for each in report["functions"].values()] == [0, 0, 1]
    fetched = cli("diff", exports / "cnn", exports / "epsilon", "--run", "--fetch", name, status=1)
    assert fetched["outputs"][0]["max_abs_diff"] == pytest.approx(0.099)


@pytest.mark.usefixtures("overwriting")
@needs_plain_layer_names
def test_a_model_against_its_frozen_and_cut_copies(exports):
    model = exports / "cnn"
    assert cli("diff", model, exports / "tf.pb", "--run").codes == ["paired-output"]
    cli("diff", exports / "epsilon", exports / "tf.pb", "--run", status=1)
    cli("convert", model, "--freeze", "-o", "frozen.pb")
    for pair in ((model, "frozen.pb"), (exports / "tf.pb", model), (model, exports / "again")):
        (output,) = cli("diff", *pair, "--run", "--fetch", "embed/Relu", "--feed", "image=random")["outputs"]
        assert output["name"].endswith("/embed/Relu:0") and output["shape_a"][1:] == [3]
    for flag in ("--inputs", "--outputs"):
        cli("convert", model, "--freeze", flag, "embed/Relu", "-o", "cut.pb")
        assert cli("diff", model, "cut.pb", "--run", "--values-only").codes == []
    assert "only A has the output" in cli("diff", model, "cut.pb", "--run", status=1).said("different")


@needs_plain_layer_names
def test_an_inner_feed_cuts_off_what_comes_before_it(exports):
    flags = ("diff", exports / "cnn", exports / "epsilon", "--run", "--fetch", "output_0")
    cli(*flags, status=1)
    assert cli(*flags, "--feed", "embed/Relu=random").codes == []


@needs_plain_layer_names
def test_wrong_names_are_explained(exports):
    flags = ("diff", exports / "cnn", exports / "again", "--run")
    assert "/net/embed/Relu or" in cli(*flags, "--fetch", "embed/Relo", status=2).said("unknown-name")
    assert "fits" in cli(*flags, "--fetch", "BiasAdd", status=2).said("unknown-name")
    assert "Did you mean image" in cli(*flags, "--feed", "imge=ones", status=2).said("unknown-name")


def test_recurrent_layers_and_several_outputs():
    for folder, activation in (("a", "tanh"), ("b", "tanh"), ("c", "relu")):
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        steps = keras.Input((None, 2))
        state = keras.layers.GRU(2, activation=activation)(steps)
        keras.Model(steps, [keras.layers.Dense(1, "silu")(state), state]).export(folder, verbose=False)
    cli("diff", "a", "b")
    report = cli("diff", "a", "c", status=1)
    # Before 3.13, Keras adds _1 to each layer's scope.
    assert sum(name.endswith(("gru/while", "gru_1/while")) for name in names(report)) == 1
    assert ["body" in change["name"] for change in report["functions"]["changed"]].count(True) == 1


def served(folder, function, spec=VECTOR, **members):
    module = tf.Module()
    for name, member in members.items():
        setattr(module, name, member)
    module.serve = tf.function(function)
    return save_module(module, folder, spec)


def with_tables(folder, default=-1, words="a\nb\n", value=1):
    Path(folder + "_source").mkdir()
    path = write(folder + "_source/words.txt", words)
    listed = tf.lookup.KeyValueTensorInitializer(["a"], tf.constant([value], tf.int64))
    tables = [
        tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), default),
        tf.lookup.StaticHashTable(listed, -1),
        tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0),
    ]
    spec = tf.TensorSpec([None], tf.string)
    return served(folder, lambda x: sum(table.lookup(x) for table in tables), spec, tables=tables)


def edited(source, folder, edit):
    shutil.copytree(source, folder)
    saved = SavedModel.FromString(Path(source, "saved_model.pb").read_bytes())
    edit(saved.meta_graphs[0].graph_def)
    save(saved, f"{folder}/saved_model.pb")
    return folder


def test_tables_and_assets():
    cli("diff", with_tables("a"), with_tables("b"))
    assert len(names(cli("diff", "a", with_tables("c", default=7), status=1))) == 1
    assert len(names(cli("diff", "a", with_tables("d", value=2), status=1))) == 1
    report = cli("diff", "a", with_tables("e", words="b\na\n"), status=1)
    assert not names(report) and report["assets"]["changed"]

    def share(graph):
        node(graph, "hash_table_1").attr["shared_name"].s = node(graph, "hash_table").attr["shared_name"].s

    assert names(cli("diff", "a", edited("a", "f", share), status=1)) == ["hash_table_1"]


def test_the_path_that_an_asset_had_at_export_does_not_count():
    def default_to(path):
        def edit(graph):
            asset = node(graph, "asset_path_initializer")
            asset.op = "Const"
            del asset.attr["shape"]
            asset.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(path))

        return edit

    with_tables("a")
    cli("diff", edited("a", "b", default_to("here/words.txt")), edited("a", "c", default_to("there/words.txt")))


def in_loop(step):
    return lambda x: tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + step), (0, x))[1]


def in_branch(step):
    inner = tf.function(lambda x: x + step)
    return lambda x: tf.cond(tf.size(x) > 1, lambda: inner(x), lambda: x)


def in_gradient(step):
    return lambda x: tf.custom_gradient(lambda y: (y * 2, lambda dy: dy * step))(x)


def in_dataset(step):
    return lambda x: tf.data.Dataset.from_tensors(x).map(lambda y: y + step).get_single_element()


@pytest.mark.parametrize("make", [in_loop, in_branch, in_gradient, in_dataset])
def test_a_change_in_a_function_that_stays_is_found(make):
    cli("diff", served("a", make(1.0)), served("b", make(1.0)))
    report = cli("diff", "a", served("c", make(1.5)), status=1)
    (difference,) = {each for change in report["functions"]["changed"] for each in change["differences"]}
    assert "differs by up to 0.5" in difference and len(names(report)) == 1
    assert not report["functions"]["added"] and not report["functions"]["removed"]


def test_arguments_count_by_position():
    def subtract(folder, inner):
        return served(folder, lambda x: tf.function(inner, jit_compile=False)(x, x * x))

    cli("diff", subtract("a", lambda p, q: p - q), subtract("b", lambda r, s: r - s))
    assert cli("diff", "a", subtract("c", lambda q, p: p - q), status=1)["functions"]["changed"]


def test_the_settings_of_an_inlined_call_count():
    for name, compiled in (("a", False), ("b", True)):
        with graph_file(name):
            tf.function(tf.abs, jit_compile=compiled)(v1.placeholder(tf.float32))
    assert "_XlaMustCompile" in str(cli("diff", "a", "b", status=1)["changed"])


def test_one_more_signature_leaves_the_other_alone():
    module = tf.Module()
    module.first, module.second = (tf.function(each, input_signature=[VECTOR]) for each in (tf.sin, tf.cos))
    tf.saved_model.save(module, "a", signatures={"serving_default": module.first})
    tf.saved_model.save(module, "b", signatures={"other": module.second, "serving_default": module.first})
    report = cli("diff", "a", "b", status=1)
    assert not report["removed"] and not report["changed"] and report["signatures"]["added"] == ["other"]
    assert any(name.endswith("/Cos") for name in report["added"])
    (output,) = cli("diff", "a", "b", "--run", "--fetch", "Sin")["outputs"]
    assert output["close"]


def test_functions_without_a_signature():
    def unsigned(folder, *steps):
        module = tf.Module()
        module.all = [tf.function(lambda x, step=step: x + step, input_signature=[VECTOR]) for step in steps]
        tf.saved_model.save(module, folder, signatures={})
        return folder

    cli("diff", unsigned("a", 1.0, 2.0), unsigned("b", 1.0, 2.0))
    for folder, steps, sizes in (("c", (1.0, 3.0), [0, 0, 1]), ("d", (0.5, 1.0, 2.0), [1, 0, 0])):
        report = cli("diff", "a", unsigned(folder, *steps), status=1)
        assert [len(each) for each in report["functions"].values()] == sizes


def test_graphs_that_cannot_be_inlined_are_compared_as_written():
    with tf.Graph().as_default() as graph:
        tf.function(tf.abs)(v1.placeholder(tf.float32, name="x"))
    sound = graph.as_graph_def()
    doubling = graph.as_graph_def()
    call = node(doubling, "PartitionedCall")
    for level in range(30):
        function = doubling.library.function.add(signature=sound.library.function[0].signature)
        function.signature.name, function.ret["identity"] = f"level{level}", "second:output:0"
        function.node_def.add(name="first", op=call.op, input=["x"], attr=call.attr)
        function.node_def.add(name="second", op=call.op, input=["first:output:0"], attr=call.attr)
        call.attr["f"].func.name = function.signature.name
    node(sound, "PartitionedCall").input.append("x")
    for graph_def, code in ((doubling, "too-large"), (sound, "corrupt")):
        assert cli("diff", save(graph_def, "a"), "a", "--strict").codes == [code]
        graph_def.library.function[0].node_def[0].op = "Neg"
        (change,) = cli("diff", "a", save(graph_def, "b"), status=1)["functions"]["changed"]
        assert change["differences"] == ["Abs: op: Abs -> Neg"]


def test_a_tf1_saver_still_counts():
    for name in "ab":
        with graph_file(name):
            tf.function(tf.abs)(v1.get_variable("w", [1]))
            v1.train.Saver(name=name)
    assert "a/SaveV2" in cli("diff", "a", "b", status=1)["removed"]


def test_variables_pair_by_name():
    def weighted(folder, **values):
        weights = [tf.Variable(value, name=name) for name, value in values.items()]
        return served(folder, lambda x: x + tf.add_n(weights), weights=weights)

    weighted("a", gain=1.0, bias=2.0), weighted("b", extra=5.0, gain=1.0, bias=2.5)
    variables = cli("diff", "a", "b", status=1)["variables"]
    (change,) = variables["changed"]
    assert (change["name"], change["variable"]) == ("weights/1/.ATTRIBUTES/VARIABLE_VALUE", "bias")
    assert change["max_abs_diff"] == 0.5
    assert (variables["added"], variables["removed"]) == (["weights/0/.ATTRIBUTES/VARIABLE_VALUE"], [])
    shown = text("diff", "a", "b")[1]
    assert "~  bias (weights/1)" in shown and "+  extra (weights/0)" in shown
    assert shown.splitlines()[0].endswith(" 2 variables differ.")
    (renamed,) = cli("diff", "a", weighted("c", gain=1.0, shift=2.0), status=1)["variables"]["changed"]
    assert renamed["differences"] == ["name: bias -> shift"]


def test_variables_of_one_name_pair_by_key():
    def weighted(folder, *values):
        weights = list(map(tf.Variable, values))
        return served(folder, lambda x: x * weights[0] + weights[1], weights=weights)

    assert len(cli("diff", weighted("a", 1.0, 2.0), weighted("b", 2.0, 1.0), status=1)["variables"]["changed"]) == 2


def test_keys_pair_with_the_nodes_of_a_graph_without_a_signature():
    module = tf.Module()
    module.serve = tf.function(lambda p, q: {"gap": p - q, "total": p + q})
    save_module(module, "model", *(tf.TensorSpec([2], name=name) for name in "pq"))
    for order, status in (("pq", 0), ("qp", 1)):
        with graph_file():
            first, second = (v1.placeholder(np.float32, [2], name=name) for name in order)
            tf.subtract(first, second, name="gap"), tf.add(first, second, name="total")
        report = cli("diff", "model", "model.pb", "--run", status=status)
        assert [output["close"] for output in report["outputs"]] == [status == 0, True]


def test_an_output_is_not_paired_with_the_saver_of_that_name():
    gain, module = tf.Variable(2.0), tf.Module()
    module.gain, module.serve = gain, tf.function(lambda x: {"y": x * gain}, input_signature=[VECTOR])
    tf.saved_model.save(module, "a", signatures={"other": module.serve, "serving_default": module.serve})
    assert cli("diff", "a", served("b", lambda x: x * gain, gain=gain), "--run", "--values-only").codes == [
        "paired-output"
    ]
