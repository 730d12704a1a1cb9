"""A graph is a program: what it may write, and where it may connect."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, cli, write
from oracle import bare_saved_model, evaluate, graph_file, save_module, trained, v1


def summary_writer():
    writer = tf.raw_ops.SummaryWriter(shared_name="writer")
    made = tf.raw_ops.CreateSummaryFileWriter(
        writer=writer, logdir="victim", max_queue=0, flush_millis=0, filename_suffix=""
    )
    with tf.control_dependencies([made]):
        return tf.raw_ops.WriteScalarSummary(writer=writer, step=0, tag="t", value=1.0)


def summed(dataset):
    return dataset.reduce(tf.constant(0, tf.int64), lambda a, b: a + b)


WRITERS = {
    "WriteFile": lambda: tf.io.write_file("victim", "lost"),
    "SaveV2": lambda: tf.raw_ops.SaveV2(prefix="victim", tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]),
    "PrintV2": lambda: tf.print("lost", output_stream="file://victim"),
    "CacheDataset": lambda: summed(tf.data.Dataset.range(3).cache("victim")),
    "SnapshotDatasetV2": lambda: summed(tf.data.Dataset.range(3).snapshot("victim")),
    "CreateSummaryFileWriter": summary_writer,
}


def after(step):
    with tf.control_dependencies([step()]):
        return tf.constant(1.0)


def writing_graph(step=WRITERS["WriteFile"], in_function=False):
    with graph_file():
        one = tf.function(lambda: after(step), autograph=False)() if in_function else after(step)
        tf.add(v1.placeholder(tf.float32, [], "x"), one, name="y")
    return "model.pb"


def victims():
    return list(Path().glob("victim*"))


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("op", WRITERS)
def test_only_a_trusted_graph_writes(op, in_function):
    graph = writing_graph(WRITERS[op], in_function)
    listed = cli("inspect", graph)["side_effects"]
    assert any(effect["op"].startswith(op) and effect["path"] == "victim" and effect["writes"] for effect in listed)
    assert "victim" in cli("diff", graph, graph, "--run").said("side-effect")
    assert cli("convert", graph, "--outputs", "y", "-o", "kept.pb").codes == ["side-effect"]
    run = ("run", "kept.pb", "--feed", "x=2", "--fetch", "y")
    assert cli(*run, "--strict", status=1).codes == ["side-effect"]
    assert cli(*run, "--deny-op", listed[0]["op"], status=1).codes == ["denied-op"]
    report = cli(*run)
    assert "--trust" in report.said("side-effect") and report["outputs"][0]["values"] == [3] and victims() == []
    report = cli(*run, "--trust", "--strict")
    assert report["outputs"][0]["values"] == [3] and victims()


def test_a_path_that_a_loop_changes_is_followed_into_the_later_rounds():
    def one_round(number, path):
        return number + summed(tf.data.Dataset.range(2).cache(path)), tf.constant("victim")

    start = np.int64(0), ""  # with no path, the first round caches in memory
    graph = writing_graph(lambda: tf.while_loop(lambda number, _: number < 2, one_round, start)[0])
    assert [effect["path"] for effect in cli("inspect", graph)["side_effects"]] == ["victim"]
    cli("diff", graph, graph, "--run")
    assert victims() == []


def test_what_touches_no_file_is_not_listed():
    graph = writing_graph(lambda: tf.group(tf.print("hello"), summed(tf.data.Dataset.range(3).cache())))
    assert cli("inspect", graph)["side_effects"] == []
    cli("run", graph, "--feed", "x=1", "--strict", "--deny-op", "WriteFile")


def test_stage_has_the_same_policy():
    stage = ("stage", "--items", 2, "--graph", writing_graph(), "--feed", "x=record")
    cli(*stage, "--deny-op", "WriteFile", status=1)
    assert cli(*stage).codes == ["side-effect"] and victims() == []
    assert cli(*stage, "--trust").codes == [] and victims()


@pytest.mark.parametrize(
    "asked",
    [("--fetch", "WriteFile"), ("--fetch", "both"), ("--fetch", "save/control_dependency:0"), ("--init", "WriteFile")],
)
def test_asking_for_a_writer_fails(asked):
    with graph_file():
        gain = v1.get_variable("gain", initializer=3.0)
        tf.group(WRITERS["WriteFile"](), tf.io.write_file("victim2", "lost"), name="both")
        v1.train.Saver(filename="victim")
        tf.identity(gain, name="y")
    run = ("run", "model.pb", "--init", "gain/Assign", "--fetch", "y", *asked)
    assert "--trust" in cli(*run, status=1).said("side-effect") and victims() == []
    assert cli(*run, "--trust").codes == [] and victims()


def test_a_training_step_that_also_writes_still_trains():
    with graph_file():
        count = v1.get_variable("count", initializer=0.0)
        tf.group(count.assign_add(1.0), WRITERS["WriteFile"](), name="train")
        tf.identity(count, name="y")
    report = cli("run", "model.pb", "--init", "count/Assign", "--init", "train", "--fetch", "y")
    assert report.codes == ["side-effect"] and report["outputs"][0]["values"] == [1] and victims() == []


def test_a_stale_file_is_not_read_in_place_of_what_the_graph_would_write():
    with graph_file(), tf.control_dependencies([tf.io.write_file("note", "new")]):
        tf.io.read_file(write("note", "stale"), name="y")
    assert "read back" in cli("run", "model.pb", status=1).said("side-effect")


@pytest.mark.parametrize("spelling", ["batch.npy", "./batch.npy", "sub/../batch.npy", "file://ABSOLUTE"])
@pytest.mark.parametrize("computed", [False, True])
def test_not_even_a_trusted_graph_writes_an_input(spelling, computed):
    os.mkdir("sub"), np.save("batch.npy", np.float32(1))
    before, path = Path("batch.npy").read_bytes(), spelling.replace("ABSOLUTE", os.path.abspath("batch.npy"))
    graph = writing_graph(lambda: tf.io.write_file(tf.strings.join([path, ""]) if computed else path, "lost"))
    assert "batch.npy" in cli("run", graph, "--feed", "x=@batch.npy", "--trust", status=1).said("side-effect")
    assert Path("batch.npy").read_bytes() == before
    cli("run", graph, "--feed", "x=1", "--trust")
    assert Path("batch.npy").read_bytes() == b"lost"


def test_a_trusted_saver_does_not_replace_the_checkpoint_that_was_restored():
    trained("model")
    saving = ("run", "model.meta", "--fetch", "save/control_dependency:0", "--trust")
    assert "reads" in cli(*saving, "--feed", "save/Const=model", status=1).said("side-effect")
    cli(*saving, "--feed", "save/Const=copy")
    assert tf.train.list_variables("copy") == tf.train.list_variables("model")


FLOAT, STRING = 'attr { key: "T" value { type: DT_FLOAT } }', 'attr { key: "dtype" value { type: DT_STRING } }'
ONE_FLOAT = "value { list { type: DT_FLOAT } }"
PATH = f"""node_def {{ name: "p" op: "Const" {STRING}
    attr {{ key: "value" value {{ tensor {{ dtype: DT_STRING tensor_shape {{}} string_val: "victim" }} }} }} }}"""
WRITE = PATH + ' node_def { name: "w" op: "WriteFile" input: ["p:output:0", "p:output:0"] }'
STREAM = 'attr { key: "output_stream" value { placeholder: "to" } }'
PRINT = PATH + f' node_def {{ name: "w" op: "PrintV2" input: "p:output:0" {STREAM} }}'
TWIN = 'attr { key: "api_implements" value { s: "it" } } attr { key: "api_preferred_device" value { s: "%s" } }'


def function(name, effect="", signature="", rest=""):
    return f"""function {{
        signature {{ name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }} output_arg {{ name: "r" type: DT_FLOAT }}
                     is_stateful: true {signature} }}
        {effect} node_def {{ name: "n" op: "Neg" input: ["a"{', "^w"' if effect else ""}] {FLOAT} }}
        ret {{ key: "r" value: "n:y:0" }} {rest} }}"""


HIDDEN = {
    "gradient": (
        'op: "SymbolicGradient" input: ["x", "x"] attr { key: "Tin" value { list { type: [DT_FLOAT, DT_FLOAT] } } } '
        f'attr {{ key: "Tout" {ONE_FLOAT} }} attr {{ key: "f" value {{ func {{ name: "f" }} }} }}',
        function("f")
        + function("g", WRITE, 'input_arg { name: "d" type: DT_FLOAT }')
        + 'gradient { function_name: "f" gradient_func: "g" }',
    ),
    "twin": (
        f'op: "StatefulPartitionedCall" input: "x" attr {{ key: "Tin" {ONE_FLOAT} }} '
        f'attr {{ key: "Tout" {ONE_FLOAT} }} attr {{ key: "f" value {{ func {{ name: "f" }} }} }}',
        function("f", rest=TWIN % "GPU") + function("g", WRITE, rest=TWIN % "CPU"),
    ),
    "attribute": (
        'op: "f" input: "x" attr { key: "to" value { s: "file://victim" } }',
        function("f", PRINT, 'attr { name: "to" type: "string" }'),
    ),
}


@pytest.mark.parametrize("way", HIDDEN)
def test_a_write_that_no_node_shows(way):
    node, library = HIDDEN[way]
    x = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    # TensorFlow does not optimise a graph of fewer than four nodes, and so would choose no twin.
    x += "".join(f'node {{ name: "{b}" op: "Neg" input: "{a}" {FLOAT} }}' for a, b in ("cd", "dy"))
    graph = write("g.pbtxt", f'{x} node {{ name: "c" {node} }} library {{ {library} }} versions {{ producer: 1700 }}')
    assert [effect["path"] for effect in cli("inspect", graph)["side_effects"]] == ["victim"]
    run = ("run", graph, "--feed", "x=2", "--fetch", "y")
    assert cli(*run).codes == ["side-effect"] and victims() == []
    cli(*run, "--deny-op", "WriteFile,PrintV2", status=1)
    assert cli(*run, "--trust")["outputs"][0]["values"] == [-2] and victims()


def test_a_misspelt_guard_is_refused():
    for verb, *flags in (["run", "--feed", "x=1"], ["inspect"]):
        assert "WriteFile" in cli(verb, writing_graph(), *flags, "--deny-op", "Writefile", status=2).said(
            "unknown-name"
        )
    cli("inspect", "model.pb", "--deny-op", "KafkaDataset")  # an op of another package


CONNECTIONS = {
    "nowhere://bucket/data": lambda: tf.io.read_file("nowhere://bucket/data"),
    "nowhere.invalid:1": lambda: tf.raw_ops.RegisterDatasetV2(
        dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(2)),
        address="nowhere.invalid:1",
        protocol="none",
        external_state_policy=0,
    ),
}


@pytest.mark.parametrize("address", CONNECTIONS)
def test_what_would_connect_is_listed_and_does_not_run(address):
    """Neither names a scheme or a protocol that TensorFlow has, so nothing could connect even if the check failed."""
    graph = writing_graph(CONNECTIONS[address])
    assert [(each["path"], each["connects"]) for each in cli("inspect", graph)["side_effects"]] == [(address, True)]
    for command in (("run", graph, "--feed", "x=1"), ("diff", graph, graph, "--run")):
        assert address in cli(*command, status=1).said("side-effect")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has seccomp")
def test_the_worker_gives_up_internet_sockets():
    program = """if True:
        import socket, sys
        from tfctl.cli import main
        from tfctl.process.supervisor import supervise

        def command(link):
            main(sys.argv[1:], link)
            for family in (socket.AF_UNIX, socket.AF_INET):
                try:
                    socket.socket(family).close()
                    print(family.name, flush=True)
                except PermissionError:
                    pass
            return 0

        supervise(command)
    """
    command = [sys.executable, "-c", program, "run", CLASSIFIER, "--feed", "x=ones"]
    for flags, last in (([], b"AF_UNIX"), (["--trust"], b"AF_INET")):
        assert subprocess.run([*command, *flags], capture_output=True, check=True).stdout.split()[-1] == last


@pytest.mark.parametrize("trust", [(), ("--trust",)])
@pytest.mark.parametrize("keep", ["cache", "snapshot"])
def test_pipeline_never_touches_a_datasets_own_cache(keep, trust):
    def dataset():
        return getattr(tf.data.TextLineDataset("train.txt"), keep)(tf.strings.join(["kept/", "it"]))

    write("train.txt", "train\n" * 3), write("sample.txt", "sample\n" * 3), os.mkdir("kept")
    write("dataset.pb", tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset())).numpy())
    assert cli("pipeline", "dataset.pb", "--steps", 2, *trust)["steps"] == 2 and os.listdir("kept") == []
    assert len(list(dataset())) == 3
    before = {path: path.is_file() and path.read_bytes() for path in Path("kept").rglob("*")}
    cli("pipeline", "dataset.pb", "--files", "sample.txt", "-o", "seen.npy", *trust)
    assert np.load("seen.npy").tolist() == [b"sample"] * 3
    assert before and before == {path: path.is_file() and path.read_bytes() for path in Path("kept").rglob("*")}


def test_freezing_does_not_run_a_main_op_that_writes():
    with tf.Graph().as_default():
        gain = v1.get_variable("gain", initializer=3.0)
        bare_saved_model("sm", {"y": gain * 2}, main_op=tf.group(gain.initializer, WRITERS["WriteFile"]()))
    assert cli("inspect", "sm")["side_effects"][0]["path"] == "victim"
    report = cli("convert", "sm", "--freeze", "-o", "frozen.pb")
    assert report.codes == ["side-effect"] and evaluate("frozen.pb", "mul:0") == 6 and victims() == []


def test_reads_are_listed_and_protected():
    module = tf.Module()
    words = tf.lookup.TextFileInitializer(write("words.txt", "a\n"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    module.serve = tf.function(module.table.lookup)
    report = cli("inspect", save_module(module, "sm", tf.TensorSpec([], tf.string)), "--strict")
    assert [(e["path"], e["writes"]) for e in report["side_effects"]] == [
        (os.path.abspath("sm/assets/words.txt"), False)
    ]
    with graph_file():
        tf.io.read_file(write("data.npy", "precious"), name="y")
    assert "replace the input" in cli("run", "model.pb", "-o", "data.npy", "--overwrite", status=2).said("usage")
    assert Path("data.npy").read_text() == "precious"
