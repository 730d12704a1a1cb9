"""`import` with weights. Each result is loaded by TensorFlow, and compared with the originals chained there."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from oracle import evaluate, graph_file, load, save, save_module, trained, v1
from pasting import offered_flags

CHAIN = ("-m", "x=y", "--prefix", "second")
SAVED = ("--to", "saved-model", "-o", "both")
X = np.float32([1, -2])


class Affine(tf.Module):
    def __init__(self, scale, shift):
        self.scale, self.shift = tf.Variable(float(scale)), tf.Variable(float(shift))

    @tf.function
    def serve(self, x):
        return {"y": tf.add(x * self.scale, self.shift, name="layer/sum"), "scaled": x * self.scale}


class Words(tf.Module):
    """Turns each word into the word that follows it in a file."""

    def __init__(self, path):
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(path, tf.string, 0, tf.string, 1, delimiter=" "), "?"
        )

    @tf.function
    def serve(self, x):
        return {"y": self.table.lookup(x)}


class Nested(Affine):
    """Its results, of several dtypes, come out of an inner call."""

    @tf.function
    def parts(self, x):
        return tf.size(x), x * self.scale + self.shift, tf.strings.as_string(x)

    @tf.function
    def serve(self, x):
        return dict(zip(("count", "y", "text"), self.parts(x), strict=True))


class Trainable(Affine):
    @tf.function
    def step(self, x, training):
        if training:
            self.shift.assign_add(1.0)
        return x * self.scale + self.shift

    @tf.function
    def serve(self, x, training):
        for _ in tf.range(2):
            x = self.step(x, training)
        return {"y": x}


def serve(folder, **inputs):
    model = tf.saved_model.load(str(folder))
    outputs = model.signatures["serving_default"](**{key: tf.constant(value) for key, value in inputs.items()})
    return {key: value.numpy().tolist() for key, value in outputs.items()}


def tf1_model(folder, build, **more_signatures):
    """`build` returns the inputs and the outputs, each by key."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs = build()
        session.run(v1.global_variables_initializer())
        signatures = {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}
        for name, keys in more_signatures.items():
            signatures[name] = v1.saved_model.predict_signature_def(inputs, {k: outputs[v] for k, v in keys.items()})
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=v1.tables_initializer())
        builder.save()
    return folder


def old_affine():
    x = v1.placeholder(tf.float32, [None], name="input")
    scaled = x * v1.get_variable("Variable", initializer=7.0, use_resource=False)
    return {"x": x}, {"y": scaled + 4, "scaled": scaled}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, spec = tmp_path_factory.mktemp("models"), tf.TensorSpec([None], tf.float32)
    return {
        "new": save_module(Affine(2, 3), str(folder / "new"), spec),
        "other": save_module(Affine(5, -1), str(folder / "other"), spec),
        "old": tf1_model(folder / "old", old_affine, unshifted={"out": "scaled"}),
    }


@pytest.mark.parametrize("pair", ["new new", "new old", "old new"])
def test_a_chain_gives_the_values_of_its_parts(models, pair):
    first, second = (models[name] for name in pair.split())
    expected = serve(second, x=serve(first, x=X)["y"])["y"]
    assert cli("import", second, "--into", first, *CHAIN, "-t", "y", *SAVED).codes == []
    assert serve("both", x=X) == {"y": expected}
    assert cli("run", "both", "--feed", "x=[1,-2]")["outputs"][0]["values"] == expected

    report = cli("import", second, "--into", first, *CHAIN, "-t", "y", "--freeze", "-o", "both.pb")
    fed = "input:0" if pair.startswith("old") else "serving_default_x:0"
    assert evaluate("both.pb", report["return_tensors"][0]["name"], {fed: X}).tolist() == expected
    assert not load("both.pb").library.function


def test_outputs_are_named_as_asked_or_else_as_in_the_signature(models):
    command = ("import", models["other"], "--into", models["new"], "-m", "x=layer/sum", "--uniquify-names", *SAVED)
    middle = serve(models["new"], x=X)["y"]
    expected = serve(models["other"], x=middle)
    cli(*command)
    assert serve("both", x=X) == expected
    assert "--overwrite" in cli(*command, status=(2, 3))["findings"][0]["hint"]
    cli(*command, "--overwrite", "-t", "layer/sum", "-t", "x", "--prune")
    assert serve("both", x=X) == {"layer/sum": expected["y"], "x": middle}


def test_each_side_has_its_own_signature(models):
    sides = ("import", models["old"], "--into", models["old"], "--prefix", "p", "-m", "x=out")
    cli(*sides, "--signature", "unshifted", "--into-signature", "unshifted", *SAVED)
    assert serve("both", x=X) == {"out": (X * 49).tolist()}


def test_inputs_keep_their_keys(models):
    def build():
        x, inner = v1.placeholder(tf.float32, [None], name="a"), tf.negative(v1.placeholder(tf.float32, [None]))
        return {"x": x, "features": inner, "z": (z := v1.placeholder(tf.float32, [None]))}, {"y": x * inner - z}

    cli("import", tf1_model("three", build), "--into", models["new"], "-m", "z=y", "--prefix", "p", *SAVED)
    expected = serve("three", x=X + 1, features=X + 2, z=serve(models["new"], x=X)["y"])
    assert serve("both", x=X, x_=X + 1, features=X + 2) == expected


def test_assets_of_one_name_stay_apart():
    for name, lines in (("first", "a b\nb c\n"), ("second", "b x\nc y\n")):
        Path(name + "_words").mkdir()
        save_module(Words(write(f"{name}_words/words.txt", lines)), name, tf.TensorSpec([None], tf.string))
    expected = serve("second", x=serve("first", x=["a", "b", "c"])["y"])
    assert expected == {"y": [b"x", b"y", b"?"]}
    report = cli("import", "second", "--into", "first", *CHAIN, "--freeze", "-o", "both.pb")
    feed, fetch = {"serving_default_x:0": ["a", "b", "c"]}, report["return_tensors"][0]["name"]
    assert report.codes == ["table-init"]
    assert evaluate("both.pb", fetch, feed, "init_all_tables").tolist() == expected["y"]
    cli("import", "first", "--into", "first", *CHAIN, "--to", "saved-model", "-o", "twice")
    cli("import", "second", "--into", "first", *CHAIN, *SAVED)
    for name in ("first", "second"):
        Path(name).rename(name + "_gone")
    assert serve("both", x=["a", "b", "c"]) == expected
    assert serve("twice", x=["a"]) == {"y": [b"c"]}


def test_tables_of_one_shared_name_stay_apart():
    for name, values in (("first.pb", [2, 1]), ("second.pb", [10, 20])):
        with graph_file(name):
            table = tf.raw_ops.HashTableV2(key_dtype=tf.int32, value_dtype=tf.int32, shared_name="table")
            tf.raw_ops.LookupTableImportV2(table_handle=table, keys=[1, 2], values=values)
            x = v1.placeholder(tf.int32, [None], name="x")
            tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=0, name="y")
    cli("import", "second.pb", "--into", "first.pb", *CHAIN, *SAVED)
    assert serve("both", x=[1, 2]) == {"y": [20, 10]}
    cli("import", "second.pb", "--into", "first.pb", *CHAIN, "-o", "plain.pb")
    assert {node.attr["shared_name"].s for node in load("plain.pb").node if node.op == "HashTableV2"} == {b"table"}


def test_each_side_has_its_own_checkpoint():
    for name, value in (("first", 2.0), ("second", 5.0)):
        with graph_file(name + ".pb"), v1.Session() as session:
            tf.multiply(v1.placeholder(tf.float32, name="x"), v1.get_variable("w", initializer=value), name="scaled")
            tf.add(v1.get_default_graph().get_tensor_by_name("scaled:0"), 1, name="y")
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, f"{name}/model")
    command = ("import", "second.pb", "--into", "first.pb", *CHAIN, "-t", "y", "--freeze", "-o", "both.pb")
    assert "with --into-checkpoint" in cli(*command, "--checkpoint", "second", status=2).said("usage")
    cli(*command, "--checkpoint", "second", "--into-checkpoint", "first")
    assert evaluate("both.pb", "second/y:0", {"x:0": 1}) == 16
    cli("import", "first/model.meta", "--into", "second/model.meta", *CHAIN, "-t", "y", *SAVED)
    assert serve("both", x=1.0) == {"y": 13}


def test_a_setting_comes_before_freezing():
    class Counting(Affine):
        @tf.function
        def serve(self, x, training):
            shift = tf.cond(training, lambda: self.shift.assign_add(1.0), lambda: self.shift + 0)
            return {"y": tf.add(x * self.scale, shift, name="layer/sum")}

    save_module(Counting(2, 3), "model", tf.TensorSpec([None], tf.float32), tf.TensorSpec([], tf.bool))
    expected = serve("model", x=X, training=False)["y"]
    assert "variable-write" in cli("import", "model", *SAVED, status=1).codes
    assert not Path("both").exists()
    for name in ("y", "layer/sum"):
        cli("import", "model", "-m", "x=images", "--set", "training=false", "-t", name, *SAVED, "--overwrite")
        assert serve("both", images=X) == {name: expected}


@pytest.mark.parametrize("naming", [("--prefix", "p"), ("--uniquify-names",)])
def test_a_tf1_loop_goes_behind_itself(naming):
    def build():
        x, w = v1.placeholder(tf.float32, [None]), v1.get_variable("w", initializer=2.0)
        return {"x": x}, {"y": v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * w), (0, x))[1]}

    v1.disable_control_flow_v2()
    try:
        tf1_model("model", build)
    finally:
        v1.enable_control_flow_v2()
    cli("import", "model", "--into", "model", "-m", "x=y", *naming, *SAVED)
    assert serve("both", x=X) == {"y": (X * 64).tolist()}
    fetch = cli("import", "model", "--freeze", "-o", "one.pb")["return_tensors"][0]["name"]
    report = cli(
        "import", "one.pb", "--into", "one.pb", "-m", f"Placeholder={fetch}", "-t", fetch, *naming, "-o", "two.pb"
    )
    assert evaluate("two.pb", report["return_tensors"][0]["name"], {"Placeholder:0": X}).tolist() == (X * 64).tolist()


def test_a_tf2_loop_with_a_seed_goes_behind_itself():
    class Looping(Affine):
        @tf.function
        def serve(self, x):
            self.shift.assign_add(1.0)
            return {"y": tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * self.scale), (0, x))[1]}

    save_module(Looping(2, 0), "model", tf.TensorSpec([None], tf.float32))
    assert cli("import", "model", "--into", "model", *CHAIN, *SAVED).codes == []
    assert serve("both", x=X) == serve("model", x=serve("model", x=X)["y"])


def calling_graph(name, factor, rows):
    """y = outer(x), which calls inner. The functions have those names whatever they compute."""
    inner = tf.function(lambda x: x * factor, autograph=False)
    with tf.Graph().as_default() as graph:
        y = tf.function(lambda x: inner(x) + 1, autograph=False)(v1.placeholder(tf.float32, [rows], name="x"))
        tf.concat([tf.identity(y, name="y"), y], 0, name="twice")
    graph_def = graph.as_graph_def(add_shapes=True)
    functions = graph_def.library.function
    names = {f.signature.name: "outer" if any("f" in n.attr for n in f.node_def) else "inner" for f in functions}
    for function in functions:
        function.signature.name = names[function.signature.name]
    for node in [*graph_def.node, *(node for function in functions for node in function.node_def)]:
        if "f" in node.attr:
            node.attr["f"].func.name = names[node.attr["f"].func.name]
    return save(graph_def, name)


@pytest.mark.parametrize(("factor", "target", "functions"), [(2, "y", 2), (5, "y", 4), (2, "twice", 4)])
def test_functions_of_one_name_are_renamed_if_they_differ(factor, target, functions):
    first, second = calling_graph("first.pb", 2, 2), calling_graph("second.pb", factor, 2)
    report = cli("import", second, "--into", first, "-m", f"x={target}", "--prefix", "p", "-t", "y", "-o", "both.pb")
    expected = evaluate(first, f"{target}:0", {"x:0": X}) * factor + 1
    assert evaluate("both.pb", "p/y:0", {"x:0": X}).tolist() == expected.tolist()
    assert report["return_tensors"][0]["shape"] in (None, [len(expected)])
    assert len(load("both.pb").library.function) == functions


@pytest.mark.usefixtures("overwriting")
def test_weights_are_left_behind_only_on_request(models):
    assert cli("import", models["new"]).codes == []
    assert "--graph-only" in cli("import", models["new"], "-o", "bare.pb", status=2).said("not-frozen")
    cli("import", models["new"], "--graph-only", "-o", "bare.pb")
    assert cli("import", "bare.pb", "-o", "f.pb", "--strict").codes == []
    assert cli("import", models["new"], "-t", "x", "--prune", "-o", "f.pb").codes == []
    trained()
    report = cli("import", "bare.pb", "--into", "ckpt/model.meta", "--prefix", "p", "-o", "f.pb", status=2)
    assert "ckpt/model.meta" in report.said("not-frozen")


@pytest.mark.parametrize(
    "flags", [("--checkpoint", "c"), ("--into-signature", "s"), ("--to", "saved-model", "-o", "-")]
)
def test_flags_that_cannot_work_are_refused(flags):
    assert cli("import", "model.pb", *flags, status=2).codes == ["usage"]


def test_one_of_several_results_is_taken_from_each_side():
    model = save_module(Nested(2, 3), "nested", tf.TensorSpec([None], tf.float32))
    cli("import", model, "--into", model, *CHAIN, "-t", "y", *SAVED)
    assert serve("both", x=X) == {"y": serve(model, x=serve(model, x=X)["y"])["y"]}


def test_a_model_that_trains_is_put_behind_itself_as_the_hint_says():
    model = save_module(Trainable(2, 3), "m", tf.TensorSpec([None], tf.float32), tf.TensorSpec([], tf.bool))
    once = serve(model, x=X, training=False)["y"]
    for command, expected in (
        (("convert", model, *SAVED, "--overwrite"), once),
        (("import", model, "--into", model, *CHAIN, *SAVED, "--overwrite"), serve(model, x=once, training=False)["y"]),
    ):
        cli(*command, *offered_flags(cli(*command, status=1)["findings"][0]["hint"]))
        assert serve("both", x=X) == {"y": expected}


def test_pruning_to_an_inner_name_leaves_out_the_other_results():
    model = save_module(Nested(2, 3), "nested", tf.TensorSpec([None], tf.float32))
    report = cli("import", model, "-t", "Size", "-t", "count", "--prune", "-o", "part.pb")
    fetches = [tensor["name"] for tensor in report["return_tensors"]]
    assert evaluate("part.pb", fetches, {"serving_default_x:0": X}) == [2, 2]
    assert "AsString" not in {node.op for node in load("part.pb").node}
