"""Inlined graphs against the originals, with TensorFlow running both."""

import random
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from driving import DEPTH, cli, spawn_json
from oracle import editor_of, evaluate, evaluate_edited, graph_file, load, node, save, v1

from tfctl.graphs.ir.attributes import origin_of
from tfctl.graphs.passes.inline import inline

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
function = partial(tf.function, autograph=False)


def all_ops(graph_def):
    return {each.op for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)) for each in nodes}


class Program:
    """A random function of two numbers to two, with calls, variables, control dependencies, loops and branches."""

    def __init__(self, seed, variables, writes):
        self.random, self.variables, self.writes = random.Random(seed), variables, writes
        self.made = []

    def step(self, depth):
        variable, flip = self.random.choice(self.variables), self.random.choice([1, -1])
        kinds = [
            lambda a, b: (tf.sin(a) + b, a - b * 0.5)[::flip],
            lambda a, b: (a * variable, b),
            lambda a, b: tuple(tf.unstack(tf.concat(tf.split(tf.stack([a, b]), 2)[::-1], 0))),
            lambda a, b: (a, tf.constant(3.0)),
        ]
        if self.writes:
            kinds += [partial(self.write_first, variable), partial(self.write_unseen, variable)]
        if depth and self.random.random() < 0.7:
            f, g = (self.callee(depth - 1) for _ in range(2))
            kinds = [
                f,
                lambda a, b: f(*f(a, b)),
                lambda a, b: (f(a, b)[1], g(b, a)[0]),
                lambda a, b: tf.cond(a > b, lambda: f(a, b), lambda: g(a, b)),
                lambda a, b: tf.while_loop(lambda *_: True, f, (a, b), maximum_iterations=2),
            ]
        return self.random.choice(kinds)

    @staticmethod
    def write_first(variable, a, b):
        with tf.control_dependencies([variable.assign_add(tf.tanh(a), read_value=False)]):
            return tf.identity(a), b + variable

    @staticmethod
    def write_unseen(variable, a, b):
        before = variable.read_value()
        variable.assign(tf.cos(b) + 0.5 * before)
        return a + before, b

    def callee(self, depth):
        if self.made and self.random.random() < 0.25:
            return self.random.choice(self.made)
        steps = [self.step(depth) for _ in range(self.random.randint(1, 3))]

        def run(a, b):
            for each in steps:
                a, b = each(a, b)
            return a, b

        self.made.append(function(run))
        return self.made[-1]


def random_graph(seed, writes):
    with graph_file():
        variables = [
            v1.get_variable(name, initializer=value, use_resource=True) for name, value in (("u", 0.5), ("w", -1.5))
        ]
        tf.group([each.initializer for each in variables], name="init")
        results = Program(seed, variables, writes).callee(2)(*(v1.placeholder(tf.float32, [], name) for name in "ab"))
        with tf.control_dependencies(results[:1]):
            tf.stack([*results, *(each.read_value() for each in variables)], name="y")
    return "model.pb"


FEEDS = {"a:0": 0.3, "b:0": -0.8}
SEEDS = range(12 * DEPTH)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_inlined_graph_gives_the_same_values(seed):
    expected = evaluate(random_graph(seed, writes=True), "y:0", FEEDS, "init")
    editor = editor_of(load("model.pb"))
    assert inline(editor, path="model.pb") and not all_ops(editor.graph_def) & CALLS
    np.testing.assert_allclose(evaluate_edited(editor, "y:0", FEEDS, "init"), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_flat_frozen_graph_gives_the_same_values(seed):
    expected = evaluate(random_graph(seed + 1000, writes=False), "y:0", FEEDS, "init")
    cli("convert", "model.pb", "--freeze", "--init", "init", "--outputs", "y", "--inputs", "a,b", "-o", "frozen.pb")
    assert not all_ops(load("frozen.pb")) & {*CALLS, "ReadVariableOp"}
    np.testing.assert_allclose(evaluate("frozen.pb", "y:0", FEEDS), expected, rtol=1e-5)


def test_calls_in_tf1_loops_and_branches():
    v1.disable_control_flow_v2()
    try:
        with graph_file():
            x, scale = v1.placeholder(tf.float32, [], "x"), function(lambda v: v * 2 + 1)
            looped = tf.while_loop(lambda v: v < 20, lambda v: [scale(v)], [tf.abs(x)])
            chosen = tf.cond(x > 0, lambda: function(lambda: tf.constant(7.0))(), lambda: scale(x))
            tf.add(tf.squeeze(looped), chosen, name="y")
    finally:
        v1.enable_control_flow_v2()
    cli("convert", "model.pb", "--inline", "-o", "flat.pb")
    assert not load("flat.pb").library.function
    assert [evaluate("flat.pb", "y:0", {"x:0": x}) for x in (1, -3)] == [38, 26]


def test_devices_colocation_and_origins():
    def placed(x):
        with tf.device("/cpu:1"):
            first = tf.abs(x, name="first")
        with v1.colocate_with(x := tf.negative(first, name="second")):
            return tf.square(x, name="third")

    with graph_file(), tf.device("/job:localhost/device:CPU:0"):
        function(placed)(v1.placeholder(tf.float32, []))
    editor = editor_of(load("model.pb"))
    (name,) = editor.graph.functions
    inline(editor, path="model.pb")
    first, second, third = (editor.index.nodes[f"PartitionedCall/{each}"] for each in ("first", "second", "third"))
    assert (first.device, second.device) == ("/job:localhost/device:CPU:1", "/job:localhost/device:CPU:0")
    assert third.attr["_class"].list.s == [b"loc:@PartitionedCall/second"] and origin_of(third) == ("third", name)


def test_a_function_with_attributes_called_as_an_op():
    graph = v1.GraphDef()
    twice = graph.library.function.add(ret={"y": "sum:z:0"})
    twice.signature.name = "Twice"
    twice.signature.attr.add(name="T", type="type")
    twice.signature.input_arg.add(name="x", type_attr="T"), twice.signature.output_arg.add(name="y", type_attr="T")
    twice.node_def.add(name="sum", op="AddV2", input=["x", "x"], attr={"T": v1.AttrValue(placeholder="T")})
    for name, dtype in (("whole", 3), ("real", 1)):
        graph.node.add(name=name, op="Placeholder", attr={"dtype": v1.AttrValue(type=dtype)})
        graph.node.add(name=f"{name}_2", op="Twice", input=[name], attr={"T": v1.AttrValue(type=dtype)})
    cli("convert", save(graph), "--inline", "-o", "flat.pb")
    assert "Twice" not in all_ops(load("flat.pb"))
    assert evaluate("flat.pb", ["whole_2:0", "real_2:0"], {"whole:0": 2, "real:0": 0.25}) == [4, 0.5]


def test_a_name_that_is_taken():
    with graph_file():
        x = function(lambda x: tf.abs(x, name="size"))(v1.placeholder(tf.float32, [], "x"))
        tf.negative(x, name="y")
    graph = load("model.pb")
    node(graph, "y").name = "PartitionedCall/size"
    cli("convert", save(graph), "--inline", "-o", "flat.pb")
    assert evaluate("flat.pb", "PartitionedCall/size:0", {"x:0": -2}) == -2


def layered(levels, recursive=False):
    """Each level calls the one below twice."""
    inner = function(lambda x: x + 1)
    with graph_file():
        tf.identity(function(lambda x: inner(inner(x)))(v1.placeholder(tf.float32, [], "x")), "y")
    graph = load("model.pb")
    outer = next(f for f in graph.library.function if any(each.op in CALLS for each in f.node_def))
    below = next(f.signature.name for f in graph.library.function if f != outer)
    for level in range(levels):
        copy = graph.library.function.add()
        copy.CopyFrom(outer)
        copy.signature.name = f"level_{level}"
        for call in (each for each in copy.node_def if each.op in CALLS):
            call.attr["f"].func.name = copy.signature.name if recursive else below
        below = copy.signature.name
    node(graph, "PartitionedCall").attr["f"].func.name = below
    return save(graph)


@pytest.mark.parametrize(("levels", "recursive"), [(40, False), (1, True), (1000, False)])
def test_what_would_never_end_is_refused(levels, recursive):
    graph = layered(levels, recursive)
    assert spawn_json("inspect", graph, "--timeout", 30, status=3).codes == ["too-large"]
    for command in (
        ("import",),
        ("run", "--feed", "x=1"),
        ("convert", "--inline", "-o", "o.pb"),
        ("convert", "-o", "o.pb"),
    ):
        assert cli(command[0], graph, *command[1:], status=3).codes == ["too-large"]
    assert cli("run", graph, "--feed", "x=1", "--fetch", "x")["outputs"][0]["values"] == [1]


def test_a_few_levels_are_fine():
    cli("convert", layered(6), "--freeze", "-o", "flat.pb")
    assert evaluate("flat.pb", "y:0", {"x:0": 0}) == 64 and len(load("flat.pb").node) == 2 * 64 + 3
