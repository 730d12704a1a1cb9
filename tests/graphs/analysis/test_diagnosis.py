import os
import random
import shutil
import subprocess

import pytest
import tensorflow as tf
from driving import DEPTH, GRAPHS, cli, spawn_json, text
from oracle import dense_graph, graph_file, load, node, save, trained, v1

FLOAT = {"T": v1.AttrValue(type=1)}


def test_every_dangling_input_with_a_mapping_that_mends_it():
    graph = dense_graph()
    del graph.node[:2]
    report = cli("import", save(graph), status=1)
    assert report.codes == ["dangling-input"] * 2
    flags = [word for finding in report["findings"] for word in finding["hint"].rpartition("import: ")[2].split()]
    assert cli("import", "model.pb", *flags)["findings"] == []


def test_all_unknown_ops_and_whether_the_outputs_need_them():
    graph = dense_graph()
    node(graph, "logits").op = "Needed"
    graph.node.add(name="a", op="SpareOne", input=["x"])
    graph.node.add(name="b", op="SpareOne", input=["x"])
    graph.node.add(name="c", op="SpareTwo", input=["x"])
    found = cli("import", save(graph), "-t", "probs", status=1)["findings"]
    assert [(f["code"], f["where"], "do not need" in f["hint"]) for f in found] == [
        ("unknown-op", "logits", False),
        ("unknown-op", "a, b", True),
        ("unknown-op", "c", True),
    ]


def test_many_kinds_in_one_pass():
    graph = load(GRAPHS / "badly_frozen.pbtxt")
    graph.versions.min_consumer = 10**6
    graph.node.add(name="x", op="NoOp")
    graph.node.add(name="p", op="Identity", input=["q"], attr=FLOAT)
    graph.node.add(name="q", op="Identity", input=["p"], attr=FLOAT)
    graph.node.add(name="wrong", op="Identity", input=["mean"], attr={"T": v1.AttrValue(type=3)})
    graph.node.add(name="newer", op="NoOp", attr={"shiny": v1.AttrValue(b=True)})
    report = cli("import", save(graph), status=1)
    assert set(report.codes) == {
        "version",
        "duplicate-name",
        "cycle",
        "dtype-mismatch",
        "ref-mismatch",
        "stale-colocation",
        "unknown-attr",
        "device-pin",
    }
    assert "producer version is 1000" in report.said("unknown-attr")
    assert "--fix" in report.said("ref-mismatch") and "--clear-devices" in report.said("device-pin")
    assert {f["severity"] for f in cli("inspect", "model.pb")["findings"]} == {"warning"}


def test_errors_that_only_tensorflow_sees_are_all_found():
    graph = dense_graph()
    for name in ("first", "second"):
        graph.node.add(name=name, op="MatMul", input=["w", "w"], attr=FLOAT)
    graph.node.add(name="odd", op="Softmax", input=["x"], attr={"T": v1.AttrValue(s=b"text")})
    found = cli("import", save(graph), status=1)["findings"]
    assert {(f["code"], f["where"]) for f in found} == {
        ("shape-mismatch", "first"),
        ("shape-mismatch", "second"),
        ("import-rejected", "odd"),
    }


def test_accepted_now_but_painful_later():
    with graph_file(), tf.device("/device:GPU:7"):
        v1.py_func(abs, [tf.constant([1.0, 2.0], name="short")], tf.float32)
    graph = load("model.pb")
    node(graph, "short").attr["value"].tensor.tensor_content = b"abc"
    report = spawn_json("import", save(graph))
    assert set(report.codes) == {"device-pin", "python-op", "corrupt"}
    assert "device-pin" not in cli("import", "model.pb", "--clear-devices").codes


def test_function_bodies_are_checked():
    with graph_file():
        tf.function(lambda x: tf.nn.relu(tf.abs(x)))(v1.placeholder(tf.float32))
    graph = load("model.pb")
    body = graph.library.function[0].node_def
    body[0].op, body[1].input[0] = "Custom", "gone:y:0"
    report = cli("inspect", save(graph))
    assert report["unknown_ops"] == ["Custom"] and "Relu@" in report.said("dangling-input")
    cli("inspect", "model.pb", "--deny-op", "Relu", status=1)


def test_loops_are_not_cycles_and_colocation_can_be_waived():
    v1.disable_control_flow_v2()
    try:
        with graph_file():
            tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])
    finally:
        v1.enable_control_flow_v2()
    graph = load("model.pb")
    graph.node[0].attr["_class"].list.s.append(b"loc:@gone")
    assert cli("import", save(graph), status=1).codes == ["stale-colocation"]
    cli("import", "model.pb", "--no-validate-colocation", "-o", "out.pb")
    assert cli("import", "out.pb")["findings"] == []


def test_a_deep_chain_and_a_cycle_that_would_overflow_the_stack():
    graph = v1.GraphDef(node=[{"name": f"n{n}", "op": "NoOp", "input": [f"^n{n + 1}"]} for n in range(110_000)])
    graph.node.add(name="n110000", op="NoOp")
    assert spawn_json("import", save(graph), "-n", "n0", "--prune", "-o", "out.pb")["nodes"] == 110_001
    graph.node[-1].input.append("^n0")
    assert spawn_json("import", save(graph), status=1).codes == ["cycle"]


def damage(graph, generator):
    victim, other = generator.choice(graph.node), generator.choice(graph.node)
    key = generator.choice([*sorted(victim.attr), "extra"])
    kind = generator.randrange(10)
    if kind == 0:
        graph.node.remove(victim)
    elif kind == 1:
        victim.op = generator.choice([other.op, "Nope", ""])
    elif kind == 2:
        victim.name = generator.choice([other.name, "", "a b", "^x", "\x1b[31m"])
    elif kind == 3 and victim.input:
        victim.input[0] = generator.choice(
            [other.name, other.name + ":9", "^" + other.name, ":", "x:-2", "", "x:99999999999"]
        )
    elif kind == 4:
        victim.input.append(other.name)
    elif kind == 5 and key in victim.attr:
        del victim.attr[key]
    elif kind == 6:
        victim.attr[key].type = generator.choice([0, 3, 7, 20, 101, 999])
    elif kind == 7:
        victim.attr[key].i = generator.choice([-1, 0, 2**40])
    elif kind == 8:
        shape = victim.attr["value"].tensor.tensor_shape if victim.op == "Const" else victim.attr["shape"].shape
        shape.dim.add(size=generator.choice([-1, -5, 0, 2**33, 2**62]))
    else:
        victim.device = generator.choice(["/gpu:9", "nonsense", "/job:"])


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize("seed", range(3))
def test_damaged_graphs_never_crash(seed):
    trained()
    sound = v1.MetaGraphDef.FromString(tf.io.gfile.GFile("ckpt/model.meta", "rb").read()).graph_def
    generator = random.Random(seed)
    for _ in range(8 * DEPTH):
        graph = v1.GraphDef.FromString(sound.SerializeToString())
        for _ in range(generator.randint(1, 4)):
            damage(graph, generator)
        imported = cli("import", save(graph), status=(0, 1))
        assert cli("inspect", "model.pb")["imports"] == (imported.status == 0)
        status, out, err = text("convert", "model.pb", "--fix", "-o", "out.pb")
        assert status in (0, 1) and "\x1b" not in out + err, err
        if status == 0:
            cli("import", "out.pb")
        else:
            assert imported.status == 1, err  # mending never breaks a graph that imports
        cli("diff", "model.pb", "ckpt/model.meta", status=(0, 1))


CUSTOM_OP = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void Compute(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* input;
  TF_GetInput(context, 0, &input, status);
  int value = *static_cast<int*>(TF_TensorData(input));
  if (value < 0) __builtin_trap();
  TF_Tensor* output = TF_AllocateOutput(context, 0, TF_INT32, nullptr, 0, sizeof(int), status);
  *static_cast<int*>(TF_TensorData(output)) = 3 * value;
  TF_DeleteTensor(input);
  TF_DeleteTensor(output);
  TF_DeleteStatus(status);
}

static int registered = [] {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Triple");
  TF_OpDefinitionBuilderAddInput(op, "x: int32");
  TF_OpDefinitionBuilderAddOutput(op, "y: int32");
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("Triple", TF_NewKernelBuilder("Triple", "CPU", nullptr, Compute, nullptr), status);
  return 0;
}();
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_op_library_and_a_crash_inside_it():
    """The op has no shape function, which TensorFlow's importer would ask for."""
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", "triple.so", *flags], input=CUSTOM_OP.encode(), check=True
    )
    save(
        v1.GraphDef(
            node=[
                {"name": "x", "op": "Placeholder", "attr": {"dtype": v1.AttrValue(type=3)}},
                {"name": "y", "op": "Triple", "input": ["x"]},
            ]
        )
    )
    assert cli("import", "model.pb", status=1).codes == ["unknown-op"]
    run = ("run", "model.pb", "--op-library", "triple.so", "-o", "y.npy", "--overwrite", "--feed")
    assert spawn_json(*run, "x=14")["outputs"][0]["values"] == [42]
    before = {name: os.stat(name) for name in os.listdir()}
    assert spawn_json(*run, "x=-1", status=70).codes == ["crash"]
    assert {name: os.stat(name).st_ino for name in os.listdir()} == {name: s.st_ino for name, s in before.items()}
    assert cli("import", "model.pb", "--op-library", "model.pb", status=3).codes == ["wrong-format"]
