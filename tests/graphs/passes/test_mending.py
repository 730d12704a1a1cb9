"""Graphs that were edited by hand or frozen carelessly: what is said of them, and what --fix makes of them."""

import shlex

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, write
from oracle import dense_graph, evaluate, node, save, v1

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def follow_hint(graph_def, code):
    """The hint's command must remove the finding. It writes fixed.pb."""
    (finding,) = cli("import", save(graph_def), status=1)["findings"]
    assert finding["code"] == code
    report = cli(*shlex.split(finding["hint"].partition("tfctl ")[2]))
    assert cli("import", "fixed.pb").codes == []
    return report


@pytest.mark.parametrize(
    ("name", "inputs", "code"),
    [
        ("logits", ["^w", "x", "w"], "import-rejected"),
        ("logits", ["x", "^x", "w"], "import-rejected"),
        ("w", ["x"], "input-count"),
    ],
)
def test_inputs_are_mended(name, inputs, code):
    graph_def = dense_graph()
    expected = evaluate(save(graph_def), "probs:0", {"x:0": X})
    node(graph_def, name).input[:] = inputs
    report = follow_hint(graph_def, code)
    assert [change["node"] for change in report["changes"]] == [name] and report.codes == []
    np.testing.assert_array_equal(evaluate("fixed.pb", "probs:0", {"x:0": X}), expected)
    assert evaluate("fixed.pb", "w:0").shape == (4, 3)


def test_a_control_input_is_moved_in_a_function():
    with tf.Graph().as_default() as graph:
        tf.identity(tf.function(lambda x: tf.subtract(x, 1.0, name="less"))(tf.constant(3.0)), name="y")
    graph_def = graph.as_graph_def()
    next(each for each in graph_def.library.function[0].node_def if each.name == "less").input.insert(0, "^less/y")
    follow_hint(graph_def, "import-rejected")
    assert evaluate("fixed.pb", "y:0") == 2


def test_a_constant_stays_in_its_branch():
    with tf.Graph().as_default() as graph:
        flag = v1.placeholder(tf.bool, [], name="flag")
        tf.raw_ops.Switch(data=flag, pred=flag, name="switch")
        tf.raw_ops.Merge(inputs=[tf.constant(1, name="no"), tf.constant(2, name="yes")], name="y")
    graph_def = graph.as_graph_def()
    node(graph_def, "no").input.append("switch:0")
    node(graph_def, "yes").input.append("switch:1")
    follow_hint(graph_def, "input-count")
    assert [evaluate("fixed.pb", "y:0", {"flag:0": flag}) for flag in (False, True)] == [1, 2]


def test_scatters_on_a_constant_give_what_the_variable_would_hold():
    start = np.arange(24, 36).reshape(4, 3)
    cases = [
        (f"Scatter{kind}", indices, updates)
        for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
        for indices, updates in (([[3, 0]], [[[2, 3, 40], [5, 6, 7]]]), ([1, 1], 3), (2, [2, 3, 40]))
    ]
    cases += [(f"ScatterNd{kind}", [[0, 1], [3, 2]], [2, 40]) for kind in ("Update", "Add", "Sub", "Min", "Max")]
    with tf.Graph().as_default() as graph, v1.Session() as session:
        values, outputs = {}, []
        for op, indices, updates in cases:
            for dtype in (tf.float32, tf.int64):
                value = tf.constant(start, dtype)
                variable = tf.raw_ops.VariableV2(shape=start.shape, dtype=dtype)
                ref = tf.raw_ops.Assign(ref=variable, value=value)
                outputs.append(getattr(tf.raw_ops, op)(ref=ref, indices=indices, updates=tf.constant(updates, dtype)))
                values[outputs[-1].op.name] = value.op.name
        expected = session.run(outputs)
    graph_def = graph.as_graph_def()
    for name, value in values.items():
        node(graph_def, name).input[0] = value
    report = cli("convert", save(graph_def), "--fix", "-o", "fixed.pb")
    assert "no longer updates anything" in report.said("ref-mismatch")
    for got, wanted in zip(evaluate("fixed.pb", [each.name for each in outputs]), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_writes_to_a_resource_that_became_a_constant_reach_the_reads_after_them():
    start, row = np.arange(1, 7, dtype=np.float32).reshape(3, 2), np.float32([[2, 4]])
    kinds = ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
    writes = [(f"ResourceScatter{kind}", [1], row) for kind in kinds]
    writes += [(f"ResourceScatterNd{kind}", [[2]], row) for kind in ("Update", "Add", "Sub", "Min", "Max")]
    writes += [(f"Assign{kind}VariableOp", start * 3) for kind in ("Add", "", "Sub")]
    with tf.Graph().as_default() as graph, v1.Session() as session:
        handle, reads = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=start.shape, name="v"), []
        for op, *operands in writes:
            with tf.control_dependencies(reads[-1:]):
                write = graph.create_op(op, [handle, *map(tf.constant, operands)], attrs=types_of(op))
            with tf.control_dependencies([write]):
                reads.append(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) + 0)
        constant, graph_def = tf.constant(start), graph.as_graph_def()
        session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=constant))
        expected = session.run(reads)
    node(graph_def, "v").CopyFrom(v1.NodeDef(name="v", op="Const", attr=constant.op.node_def.attr))
    report = cli("convert", save(graph_def), "--fix", "-o", "fixed.pb")
    assert "no longer updates anything" in report.said("dtype-mismatch")
    np.testing.assert_allclose(evaluate("fixed.pb", [each.name for each in reads]), expected, rtol=1e-6)


@pytest.mark.usefixtures("overwriting")
def test_a_stale_shape_is_mended_and_does_not_stop_a_splice_that_leaves_it_out():
    with tf.Graph().as_default() as graph:
        y = tf.negative(v1.placeholder(tf.float32, [2, 4], name="x"), name="y")
        tf.square(tf.exp(tf.exp(y, name="a"), name="b"), name="c")
    graph_def = graph.as_graph_def(add_shapes=True)
    for name in "abc":
        node(graph_def, name).attr["_output_shapes"].list.shape[0].dim[0].size = 3
    model = save(graph_def)
    cli("import", model, status=1)
    assert [change["node"] for change in cli("convert", model, "--fix", "-o", "fixed.pb")["changes"]] == list("abc")
    np.testing.assert_allclose(evaluate("fixed.pb", "a:0", {"x:0": X}), np.exp(-X), rtol=1e-6)
    for saving in ("--freeze", "--prune"):
        cli("import", model, "--into", model, "-m", "x=y", "--prefix", "p", "-t", "y", saving, "-o", "both.pb")
        assert (evaluate("both.pb", "p/y:0", {"x:0": X}) == X).all()


def types_of(write):
    types = {"T" if "ScatterNd" in write else "dtype": tf.float32} | (
        {"Tindices": tf.int32} if "Scatter" in write else {}
    )
    return {key: v1.AttrValue(type=dtype.as_datatype_enum) for key, dtype in types.items()}


@pytest.mark.parametrize(
    ("op", "package"),
    [
        ("PhraseTokenize", "tensorflow-text"),
        ("CaseFoldUTF8", "tensorflow-text"),
        ("TFText>FastWordpieceDetokenize", "tensorflow-text"),
        ("SimpleMLCreateModelResource", "tensorflow-decision-forests"),
        ("Addons>Resampler", "tensorflow-addons"),
        ("IO>DecodeWebP", "tensorflow-io"),
        ("TFRA>CuckooHashTableOfTensors", "tensorflow-recommenders-addons"),
        ("HorovodAllreduce", "horovod"),
        ("GatherTree", "tf.contrib"),
        ("MyOwnOp", None),
    ],
)
def test_an_unknown_op_names_its_package(op, package):
    said = cli("import", write("g.pbtxt", f"node {{ name: 'y' op: '{op}' }}"), status=1).said("unknown-op")
    assert package in said if package else "comes from" not in said
