import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, text, write
from oracle import evaluate, needs_plain_layer_names, save
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

v1 = tf.compat.v1
X = np.ones((1, 2), "float32")
VECTOR = tf.TensorSpec([2])


def values(*args):
    return cli("run", *args)["outputs"][0]["values"]


def says(report, code, *words):
    return all(word in report.said(code) for word in words)


def severities(report):
    return [(finding["code"], finding["severity"]) for finding in report["findings"]]


# Keras 3


@pytest.fixture(scope="module")
def keras_files(tmp_path_factory):
    """One model saved both ways, then trained further, with its outputs before and after."""
    import keras

    folder = tmp_path_factory.mktemp("keras")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(2, activation="tanh", name="embed"), keras.layers.Dense(2, name="head")]
    model = keras.Sequential([keras.Input((2,), name="inputs"), *layers], name="net")
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.train_on_batch(X, X)
    model.export(folder / "exported", verbose=False)
    tf.saved_model.save(model, folder / "not_exported")
    spec = tf.TensorSpec([None, 2], name="inputs")
    parts = {"whole": model, "last": layers[1]}
    signatures = {name: tf.function(lambda x, f=f: f(x)).get_concrete_function(spec) for name, f in parts.items()}
    tf.saved_model.save(model, folder / "two", signatures)
    results = {"whole": model(X), "embed": layers[0](X), "last": layers[1](X)}
    model.train_on_batch(X, X)
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(str(folder / "training"))
    return folder, {name: pytest.approx(np.ravel(y), abs=1e-6) for name, y in {**results, "later": model(X)}.items()}


@needs_plain_layer_names
def test_a_keras_model_that_was_not_exported_runs_with_a_note(keras_files):
    folder, expected = keras_files
    model = folder / "not_exported"
    report = cli("run", model, "--feed", "inputs=ones", "--strict")
    assert report["outputs"][0]["values"] == expected["whole"]
    assert says(report, "uninitialized", "info", "TensorFlow Serving", "model.export")
    assert values(model, "--feed", "inputs=ones", "--fetch", "embed/Tanh") == expected["embed"]
    for name in ("whole", "last"):
        assert values(folder / "two", "--signature", name, "--feed", "inputs=ones") == expected[name]
    assert "uninitialized" in cli("diff", model, folder / "exported", "--run", "--values-only").codes
    np.ones((4, 2), "float32").tofile("records.bin")
    staged = cli(
        "stage", "--records", "records.bin", "--field", "x:float32:2", "--graph", model, "--feed", "inputs=record"
    )
    assert "uninitialized" in staged.codes
    assert cli("run", folder / "exported", "--feed", "inputs=ones").codes == []


def test_inspect_gives_that_note_without_the_checkpoint(keras_files):
    folder, _ = keras_files
    shutil.copytree(folder / "not_exported", "bare", ignore=shutil.ignore_patterns("variables"))
    assert ("uninitialized", "info") in severities(cli("inspect", "bare"))
    assert "uninitialized" not in cli("inspect", folder / "exported").codes


@pytest.mark.parametrize("flags", [[], ["--keep-functions"]])
def test_it_freezes(keras_files, flags):
    folder, expected = keras_files
    report = cli("convert", folder / "not_exported", "--freeze", *flags, "-o", "frozen.pb")
    assert "uninitialized" in report.codes
    frozen = evaluate("frozen.pb", report["outputs"][0]["name"], {report["inputs"][0]["name"]: X})
    assert np.ravel(frozen) == expected["whole"]


@pytest.mark.parametrize("model", ["exported", "not_exported"])
def test_a_keras_training_checkpoint(keras_files, model):
    folder, expected = keras_files
    assert values(folder / model, "--feed", "inputs=ones", "--checkpoint", folder / "training") == expected["later"]


def test_a_training_checkpoint_need_not_hold_the_random_seeds():
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((1, 2), name="x"), keras.layers.LSTM(2, dropout=0.5)])
    model.export("model", verbose=False)
    model.set_weights([weight + 1 for weight in model.get_weights()])
    tf.train.Checkpoint(model=model).write("training")
    report = cli("run", "model", "--feed", "x=ones", "--checkpoint", "training", "--strict")
    assert report["outputs"][0]["values"] == pytest.approx(np.ravel(model(X[None])), abs=1e-6)
    assert report.codes == []


def test_the_init_op_reads_a_keras_variable():
    import keras

    class Table(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.HashTableV2(key_dtype=tf.int32, value_dtype=tf.float32, shared_name="from_weight")

        def _initialize(self):
            tf.raw_ops.LookupTableImportV2(table_handle=self.resource_handle, keys=[0, 1], values=module.w.value)

    module = tf.Module()
    module.w, module.table = keras.Variable([3.0, 4.0], name="w"), Table()

    @tf.function(input_signature=[])
    def serve():
        return tf.raw_ops.LookupTableFindV2(table_handle=module.table.resource_handle, keys=[1], default_value=0.0)

    tf.saved_model.save(module, "model", serve)
    assert values("model") == [4]


def test_a_damaged_object_graph_is_never_a_crash(keras_files):
    shutil.copytree(keras_files[0] / "not_exported", "model")
    sound, choose = Path("model/saved_model.pb").read_bytes(), random.Random(0).choice
    for round_number in range(24):
        saved = SavedModel.FromString(sound)
        meta = saved.meta_graphs[0]
        objects = meta.object_graph_def
        numbers = [-1, 0, 1, 10**6, *range(0, len(objects.nodes), 9)]
        for _ in range(6):
            choose([child for node in objects.nodes for child in node.children]).node_id = choose(numbers)
            choose(objects.nodes).ClearField(choose(["variable", "children", "user_object", "function"]))
        for _, function in sorted(objects.concrete_functions.items()) if round_number % 3 == 0 else ():
            function.bound_inputs.insert(choose([0, 2, 9]), choose(numbers))
        if round_number % 2:
            meta.ClearField("signature_def")
        write("model/saved_model.pb", saved.SerializeToString())
        cli("inspect", "model")
        report = cli("run", "model", "--feed", "inputs=ones", status=(0, 2, 3))
        assert report.status or report["outputs"][0]["values"] == keras_files[1]["whole"]


# No signature


@pytest.fixture
def unsigned():
    module = tf.Module()
    module.w, module.inner = tf.Variable([2.0, 3.0], name="w"), [tf.Module()]
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    module.scale = tf.function(lambda x: x * module.w, input_signature=[VECTOR])
    module.shift = tf.function(lambda x: x + module.w, input_signature=[VECTOR])
    module.inner[0].twice = tf.function(lambda n: 2 * n, input_signature=[tf.TensorSpec([None, 3], tf.int32)])
    tf.saved_model.save(module, "unsigned")
    return "unsigned"


def test_a_model_with_no_signature_lists_its_functions(unsigned):
    functions = ["scale(x: float32 2)", "shift(x: float32 2)", "inner.0.twice(n: int32 ?x3)"]
    write("records.bin", bytes(16))
    for command in (
        ["run", unsigned],
        ["run", unsigned, "--feed", "x=ones"],
        ["convert", unsigned, "--freeze", "-o", "frozen.pb"],
        ["diff", unsigned, unsigned, "--run"],
        ["stage", "--records", "records.bin", "--field", "x:float32:2", "--graph", unsigned, "--feed", "x=record"],
    ):
        assert says(cli(*command, status=2), "no-signature", *functions)
    report = cli("inspect", unsigned, "--strict")
    assert report["outputs"] == [] and says(report, "no-signature", "info", *functions)
    assert "_initialize" not in report.said("no-signature")
    assert values(unsigned, "--fetch", "w/Read/ReadVariableOp") == [2, 3]
    cli("convert", unsigned, "--freeze", "--outputs", "w/Read/ReadVariableOp", "-o", "frozen.pb")


def test_its_savers_are_not_shown_as_its_ops(unsigned):
    assert "StatefulPartitionedCall" not in text("inspect", unsigned)[1]


def test_the_cure_works_when_pasted(unsigned):
    hint = cli("run", unsigned, status=2)["findings"][0]["hint"]
    exec("\n".join(line.strip() for line in hint.splitlines()[-2:]), {"tf": tf})
    assert values("with_signature", "--feed", "x=ones") == [2, 3]


def test_freezing_refuses_one_without_variables_too():
    module = tf.Module()
    module.f, module.g = (tf.function(lambda x: -x, input_signature=[VECTOR]) for _ in range(2))
    tf.saved_model.save(module, "unsigned")
    assert cli("convert", "unsigned", "--freeze", "-o", "frozen.pb", status=2).codes == ["no-signature"]


# --checkpoint


def listed(*pairs):
    """A module whose keys are positions, as those of model.export are."""
    module = tf.Module()
    module.weights = [tf.Variable(value, name=name) for name, value in pairs]
    return module


def export(module, folder="model"):
    serve = tf.function(lambda: tf.concat([tf.reshape(each, [-1]) for each in module.weights], 0), input_signature=[])
    tf.saved_model.save(module, folder, serve)


def restored(names, checkpoint, status=0):
    export(listed(*((name, 0.0) for name in names)))
    checkpoint.write("other")
    return cli("run", "model", "--checkpoint", "other", status=status)


def holding(*pairs):
    return tf.train.Checkpoint(listed(*pairs))


@pytest.mark.parametrize(
    "ours, theirs, expected, severity",
    [
        (["a/w", "b/w"], ["a/w", "b/w"], [1, 2], None),
        ([None, None], [None, None], [1, 2], None),
        (["a/w", "b/w"], ["b/w", "a/w"], [2, 1], "info"),
        (["a/w", "b/w"], ["new/w", "a/w", "b/w"], [2, 3], "info"),
        (["d/w", "d_1/w"], ["d_1/w", "d/w"], [2, 1], "info"),
        (["d/w", "d_1/w"], ["d_2/w", "d_3/w"], [1, 2], "info"),
        (["d/w", "d_1/w"], ["d_1/w", "d_2/w"], [1, 2], "refused"),
        (["a/w", "b/w"], ["a/w", "c/w"], [1, 2], "refused"),
    ],
)
def test_keys_that_coincide(ours, theirs, expected, severity):
    is_refused = severity == "refused"
    report = restored(ours, holding(*zip(theirs, [1.0, 2.0, 3.0], strict=False)), status=3 if is_refused else 0)
    if is_refused:
        assert "--by-position" in report.said("other-checkpoint")
        report, severity = cli("run", "model", "--checkpoint", "other", "--by-position"), "info"
    assert report["outputs"][0]["values"] == expected
    assert severities(report) == ([("other-checkpoint", severity)] if severity else [])


@pytest.mark.parametrize(
    "theirs, code, named",
    [
        ([("b/w", 1.0), ("c/w", 2.0)], "not-found", "a/w"),
        ([("a/w", 1.0), ("norm/gamma", 2.0)], "not-found", "b/w"),
        ([("a/w", 1.0)], "not-found", "b/w"),
        ([("b/w", 1.0), ("a/w", 2.0), ("b/w", 3.0)], "not-found", "'b/w' is ambiguous"),
        ([("a/w", 1.0), ("b/w", [2.0, 3.0])], "shape-mismatch", "b/w"),
        ([("a/w", 1.0), ("b/w", 2)], "dtype-mismatch", "b/w"),
    ],
)
def test_what_does_not_fit_is_named(theirs, code, named):
    assert named in restored(["a/w", "b/w"], holding(*theirs), status=3).said(code)


def test_unnamed_variables_are_found_by_their_place_in_the_model():
    first, second = (listed((None, start), (None, start + 1)) for start in (1.0, 3.0))
    report = restored([None, None], tf.train.Checkpoint(step=tf.Variable(9.0), model=first))
    assert report["outputs"][0]["values"] == [1, 2] and report.codes == []
    said = restored([None, None], tf.train.Checkpoint(model=first, average=second), status=3).said("not-found")
    assert "ambiguous" in said and "model/weights/0" in said and "average/weights/1" in said


def test_namesakes_of_different_shapes():
    export(listed(("w", [0.0]), ("w", [0.0, 0.0])))
    tf.train.Checkpoint(a=tf.Variable([2.0, 3.0], name="w"), b=tf.Variable([1.0], name="w")).write("other")
    assert values("model", "--checkpoint", "other") == [1, 2, 3]


def test_a_mutable_table_needs_the_models_own_keys():
    module = listed(("a", 1.0), ("b", 2.0))
    module.table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 0.0, name="counts")
    serve = tf.function(lambda: tf.stack([*module.weights, module.table.lookup(1)]), input_signature=[])
    tf.saved_model.save(module, "model", serve)
    module.table.insert(1, 7.0)
    module.weights.reverse()
    swapped = tf.train.Checkpoint(weights=list(module.weights), table=module.table).write("swapped")
    assert values("model", "--checkpoint", swapped) == [1, 2, 7]
    wrapped = tf.train.Checkpoint(model=tf.train.Checkpoint(table=module.table, weights=list(module.weights)))
    assert "counts" in cli("run", "model", "--checkpoint", wrapped.write("wrapped"), status=3).said("not-found")


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("graph", ["model.pb", "model.meta"])
def test_a_tf1_graph_takes_a_tf2_checkpoint(resource, graph):
    with tf.Graph().as_default() as built:
        whole = v1.get_variable("dense/kernel", [2], use_resource=resource)
        parts = v1.get_variable("emb", [2], use_resource=resource, partitioner=v1.fixed_size_partitioner(2))
        tf.concat([whole, parts], 0, name="y")
        save(built.as_graph_def())
        v1.train.Saver().export_meta_graph("model.meta")
    pairs = [("emb", [3.0, 4.0])] if graph == "model.meta" else [("emb/part_1", [4.0]), ("emb/part_0", [3.0])]
    holding(*pairs, ("dense/kernel", [1.0, 2.0])).write("other")
    assert values(graph, "--fetch", "y", "--checkpoint", "other") == [1, 2, 3, 4]


def test_a_graph_def_taken_out_of_a_saved_model():
    export(listed((None, 1.0), (None, 2.0), ("w", 3.0)))
    cli("convert", "model", "--graph-only", "-o", "bare.pb")
    report = cli("run", "bare.pb", "--fetch", "StatefulPartitionedCall", "--checkpoint", "model")
    assert report["outputs"][0]["values"] == [1, 2, 3] and report.codes == []
