"""Damaged and tiny-but-greedy graphs: always an answer, never a crash. FUZZ_DEPTH=100 searches further."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
import tf_keras
from driving import DEPTH, ENV, ROOT, cli, spawn_json, write
from oracle import SavedModel, graph_file, load, node, save, save_module, trained, v1

ROUNDS = 2 * DEPTH


class Gated(tf.Module):
    def __init__(self):
        self.gain, self.rows = tf.Variable([2.0, 3.0]), tf.Variable([[1.0, 2.0], [3.0, 4.0]])
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [0]), 1)

    @tf.function
    def step(self, x):
        return x * self.gain + tf.gather(self.rows, self.table.lookup(tf.constant(1)))

    @tf.function
    def serve(self, x):
        x = tf.cond(x[0] > 0, lambda: self.step(x), lambda: -x)
        return tf.while_loop(lambda _: True, lambda y: [self.step(y)], [x], maximum_iterations=2)[0]


def gated():
    save_module(Gated(), "sound", tf.TensorSpec([2], tf.float32))
    return "sound/saved_model.pb", SavedModel


def tf1():
    trained("sound/model", parts=2)
    return "sound/model.meta", v1.MetaGraphDef


def with_pipeline():
    """An iterator fills a queue, whose batches are staged."""
    with tf.Graph().as_default():
        dataset = tf.data.Dataset.range(40).map(lambda n: n * 2).prefetch(1)
        batch = v1.train.shuffle_batch([v1.data.make_initializable_iterator(dataset).get_next()], 4, 12, 2)
        tf.raw_ops.Stage(values=[batch], capacity=1, shared_name="area")
        tf.raw_ops.Unstage(dtypes=[tf.int64], capacity=1, shared_name="area")
        os.mkdir("sound")
        v1.train.export_meta_graph("sound/model.meta")
    return "sound/model.meta", v1.MetaGraphDef


def change_bytes(data, kind, generator):
    """A few bytes, such that the file still parses: otherwise it would never get past the first check."""
    while True:
        changed = bytearray(data)
        for _ in range(generator.randint(1, 6)):
            changed[generator.randrange(len(data))] = generator.choice(
                [0, 1, 20, 49, 127, 255, generator.randrange(128)]
            )
        try:
            kind.FromString(bytes(changed))
            return bytes(changed)
        except Exception:
            continue


def change_structure(data, kind, generator):
    message = kind.FromString(data)
    graph = (message.meta_graphs[0] if kind is SavedModel else message).graph_def
    function = generator.choice([None, *graph.library.function])
    nodes = function.node_def if function else graph.node
    victim, other = generator.choice(nodes), generator.choice(nodes)
    value = victim.attr[generator.choice([*sorted(victim.attr), "T"])]
    changes = [
        lambda: nodes.remove(victim),
        lambda: setattr(victim, "op", other.op),
        lambda: victim.input.append(generator.choice([other.name, "^" + other.name, *other.input])),
        lambda: victim.ClearField("input"),
        lambda: value.Clear(),
        lambda: setattr(value, "type", generator.choice([3, 7, 20, 21, 101, 999])),
        lambda: setattr(value, "i", generator.choice([-1, 0, 3, 2**30, 2**40])),
        lambda: value.list.type.append(1),
        lambda: value.tensor.tensor_shape.dim.add(size=generator.choice([-1, 0, 3, 2**33])),
    ]
    if function:
        changes += [
            lambda: function.ClearField(generator.choice(["ret", "control_ret"])),
            lambda: function.signature.ClearField(generator.choice(["input_arg", "output_arg"])),
            lambda: setattr(victim, "op", function.signature.name),
        ]
    generator.choice(changes)()
    return message.SerializeToString()


@pytest.mark.parametrize("change", [change_bytes, change_structure])
@pytest.mark.parametrize("make", [gated, tf1, with_pipeline])
def test_no_command_crashes(make, change):
    (sound, kind), commands = make(), []
    generator = random.Random(os.environ.get("FUZZ_SEED", "0"))
    for number in range(ROUNDS):
        shutil.copytree("sound", f"copy{number}")
        path = sound.replace("sound", f"copy{number}")
        Path(path).write_bytes(change(Path(sound).read_bytes(), kind, generator))
        commands += [
            ["inspect", path],
            ["pipeline", path] if make is with_pipeline else ["run", path, "--feed", "x=ones"],
            ["convert", path, "--fix", "--freeze", "-o", "out.pb"],
            ["diff", sound, path, *generator.choice([[], ["--run"]])],
        ]
    assert not (crashes := other_outcomes(commands, range(7))), crashes


def other_outcomes(commands, allowed):
    forked = [sys.executable, ROOT / "tests/forked.py"]
    done = subprocess.run(forked, input=json.dumps(commands), capture_output=True, text=True, env=ENV, check=True)
    outcomes = zip(commands, json.loads(done.stdout), strict=True)
    return "\n".join(
        f"{' '.join(command)}: {status} {said}" for command, (status, said) in outcomes if status not in allowed
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["h5", "keras", "tflite"])
def test_no_keras_or_tflite_file_crashes_a_command(suffix):
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [layers.Input((4, 4, 1), name="x"), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(2)]
    )
    sound, generator = Path(f"sound.{suffix}"), random.Random(os.environ.get("FUZZ_SEED", "0"))
    sound.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert()) if suffix == "tflite" else model.save(
        sound
    )
    data, changed, cut = sound.read_bytes(), [], []
    for number in range(4 * ROUNDS):
        copy = bytearray(data)
        for _ in range(generator.randint(1, 3)):
            copy[generator.randrange(len(data))] = generator.choice([0, 1, 127, 255, generator.randrange(256)])
        changed.append(["inspect", write(f"changed{number}.{suffix}", copy)])
        changed += [["run", changed[-1][1], "--feed", "x=ones"]] * (suffix == "tflite")
        cut.append(
            [("inspect", "run")[number % 2], write(f"cut{number}.{suffix}", data[: generator.randrange(len(data))])]
        )
    assert not (crashes := other_outcomes(changed, range(5)) + other_outcomes(cut, [3])), crashes


def test_a_constant_of_another_dtype_than_it_says():
    trained()
    meta = v1.MetaGraphDef.FromString(Path("ckpt/model.meta").read_bytes())
    node(meta.graph_def, "save/RestoreV2/shape_and_slices").attr["value"].tensor.dtype = 20
    assert "holds a value of dtype resource" in spawn_json("inspect", save(meta, "bad.meta")).said("corrupt")


@pytest.mark.parametrize(
    ("op", "key", "sizes"), [("Neg", "T", [-1]), ("Neg", "T", [2**33] * 2), ("Const", "value", [-1])]
)
def test_a_tensor_of_an_impossible_shape_in_a_function(op, key, sizes):
    with graph_file():
        tf.function(lambda x: tf.cond(x > 0, lambda: x, lambda: -x * 2), autograph=False)(
            v1.placeholder(tf.float32, [], "x")
        )
    graph = load("model.pb")
    branch = next(each for each in graph.library.function if "false" in each.signature.name)
    victim = next(each for each in branch.node_def if each.op == op)
    for size in sizes:
        victim.attr[key].tensor.tensor_shape.dim.add(size=size)
    assert "impossible shape" in spawn_json("run", save(graph), "--feed", "x=1", status=3).said("corrupt")


def test_a_saver_with_a_damaged_slice():
    trained()
    meta = v1.MetaGraphDef.FromString(Path("ckpt/model.meta").read_bytes())
    pieces = node(meta.graph_def, "save/RestoreV2/shape_and_slices").attr["value"].tensor.string_val
    pieces[:] = [b"\xff"] * len(pieces)
    assert set(cli("diff", save(meta, "ckpt/model.meta"), "ckpt/model.meta", "--run", status=3).codes) == {"corrupt"}


@pytest.mark.parametrize("name", ["absent:0", "StatefulPartitionedCall:9"])
@pytest.mark.parametrize(("side", "status"), [("outputs", 2), ("inputs", (0, 2))])
def test_a_signature_that_names_no_tensor(side, status, name):
    path, _ = gated()
    saved = SavedModel.FromString(Path(path).read_bytes())
    for info in getattr(saved.meta_graphs[0].signature_def["serving_default"], side).values():
        info.name = name
    save(saved, path)
    for command in (["convert", path, "--freeze"], ["import", path, "--freeze"]):
        cli(*command, "-o", "out.pb", status=status)


def test_a_call_that_does_not_fit_its_function():
    path, _ = gated()
    saved = SavedModel.FromString(Path(path).read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        if "serve" in function.signature.name:
            del function.signature.input_arg[-1]
    assert cli("convert", save(saved, path), "--freeze", "-o", "out.pb", status=3).codes == ["corrupt"]


@pytest.mark.parametrize(("name", "key"), [("parts", "num_split"), ("sum", "N")])
def test_a_declared_count_is_checked_first(name, key):
    with graph_file():
        tf.add_n(tf.split(v1.placeholder(tf.float32, [4], "x"), 2, name="parts"), name="sum")
    graph = load("model.pb")
    node(graph, name).attr[key].i = 2_000_000_000
    for verb in ("inspect", "import", "run"):
        assert key in cli(verb, save(graph), status=3).said("too-large")


def test_a_constant_that_declares_terabytes():
    for name, last in (("a", 2.0), ("b", 3.0)):
        tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": 2**40}]}, "float_val": [1.0, last]}
        attributes = {"dtype": v1.AttrValue(type=1), "value": v1.AttrValue(tensor=tensor)}
        save(v1.GraphDef(node=[{"name": "y", "op": "Const", "attr": attributes}]), name)
    assert cli("diff", "a", "b", status=1)["changed"][0]["max_abs_diff"] == 1
    assert cli("run", "a", status=3).codes == ["too-large"]
