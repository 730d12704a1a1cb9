"""Each pass on its own, with TensorFlow running the result."""

import numpy as np
import pytest
import tensorflow as tf
from driving import GRAPHS, write
from oracle import dense_graph, editor_of, evaluate_edited, load, node, v1

from tfctl.findings import TfctlError
from tfctl.graphs.passes.bake_assets import bake_assets
from tfctl.graphs.passes.clear_devices import clear_devices
from tfctl.graphs.passes.for_runs.fix_order import fix_order
from tfctl.graphs.passes.for_runs.optimizer_marks import unoptimized_call
from tfctl.graphs.passes.freeze import freeze
from tfctl.graphs.passes.mending.nodes import mend_attributes, mend_colocation
from tfctl.graphs.passes.mending.references import mend_references, mend_resource_reads
from tfctl.graphs.passes.pruning.cut import cut, name_stand_ins
from tfctl.runtime.graph import Ref, TensorSpec

Y = Ref("y", 0)


def nodes(changes):
    return [change.node for change in changes]


def test_cut():
    with tf.Graph().as_default() as graph:
        left, right = tf.split(tf.function(tf.abs)(v1.placeholder(tf.float32, [2], "x")), 2, name="halves")
        tf.subtract(left, right, name="y"), tf.exp(left, name="unused")
    editor, point = editor_of(graph), Ref("halves", 1)
    stand_ins = name_stand_ins(editor.graph, {point: TensorSpec(str(point), "float32", (1,))}, [Y])
    assert nodes(cut(editor, stand_ins=stand_ins, outputs=[Y])) == ["halves_1"] and "unused" not in editor.index.nodes
    assert evaluate_edited(editor, "y:0", {"x:0": [-5, 99], "halves_1:0": [1]}) == 4


def variable_graph(body):
    with tf.Graph().as_default() as graph:
        weights = v1.get_variable("w", [3], use_resource=True)
        tf.identity(tf.function(lambda: body(weights))(), name="y")
    return editor_of(graph)


def test_freeze_gets_its_values_from_a_callable():
    asked = []
    editor = variable_graph(lambda weights: tf.gather(weights, 2) + weights[0])
    changes = freeze(editor, outputs=[Y], others=[], read_values=lambda types: asked.append(types) or [np.arange(1, 4)])
    assert nodes(changes) == ["w"] and asked == [{"w": "float32"}] and evaluate_edited(editor, "y:0") == 4


def test_freeze_refuses_before_it_reads():
    with pytest.raises(TfctlError) as failure:
        editor = variable_graph(lambda weights: weights.assign_add([1, 1, 1]))
        freeze(editor, outputs=[Y], others=[], read_values=pytest.fail)
    assert [finding.code for finding in failure.value.findings] == ["variable-write"]


def test_bake_assets():
    with tf.Graph().as_default() as graph:
        tf.io.read_file(v1.placeholder(tf.string, [], "path"), name="y")
    editor = editor_of(graph)
    bake_assets(editor, paths={"path": write("words.txt", "hello"), "cut_away": "other.txt"})
    assert evaluate_edited(editor, "y:0") == b"hello"


def test_the_mends_one_after_another():
    graph = load(GRAPHS / "badly_frozen.pbtxt")
    node(graph, "y").attr["shiny"].b = True
    graph.node.add(name="read", op="ReadVariableOp", input=["mean"], attr={"dtype": v1.AttrValue(type=1)})
    editor = editor_of(graph)
    assert nodes(clear_devices(editor, only=lambda device: "worker" in device)) == []
    mends = {mend_colocation: "update", mend_attributes: "y", clear_devices: "y", mend_references: "update"}
    for mend, mended in (mends | {mend_resource_reads: "read"}).items():
        assert nodes(mend(editor)) == [mended] and mend(editor) == []
        assert mend(editor_of(dense_graph())) == []
    assert evaluate_edited(editor, ["y:0", "read:0"], {"x:0": 3}) == [7, 10]


def test_fix_order_chains_nodes_that_were_free():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        tf.add(tf.abs(x, name="a"), tf.negative(x, name="b"), name="y")
    editor = editor_of(graph)
    assert nodes(fix_order(editor, nodes={"a", "b", "y"})) == ["b"] and "a" in editor.index.ancestors(["b"])
    assert evaluate_edited(editor, "y:0", {"x:0": -2}) == 4


def test_unoptimized_call_keeps_the_rest_of_the_call_s_config():
    with tf.Graph().as_default() as graph:
        call = tf.function(tf.abs)(v1.placeholder(tf.float32, [], "x")).op.name
    editor = editor_of(graph)
    config = editor.index.nodes[call].attr["config_proto"]
    wanted = v1.ConfigProto.FromString(config.s)
    wanted.graph_options.rewrite_options.disable_meta_optimizer = True
    wanted.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    assert nodes(unoptimized_call(editor, name="x") + unoptimized_call(editor, name=call)) == [call]
    assert v1.ConfigProto.FromString(config.s) == wanted and evaluate_edited(editor, f"{call}:0", {"x:0": -2}) == 2
