"""Graphs that a session is not given as they are, because its set-up would take quadratic time."""

import numpy as np
import pytest
import tensorflow as tf
from driving import cli
from oracle import evaluate, graph_file, v1

from tfctl.execution import scaling
from tfctl.execution.plan import make_plan
from tfctl.graphs.formats.opening import open_model
from tfctl.runtime.graph import Ref


def plan_for(fetch):
    return make_plan(open_model("model.pb"), {}, [Ref(fetch, 0)], None)


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(scaling, "MANY_FUNCTIONS", 3)
    monkeypatch.setattr(scaling, "MANY_INPUTS", 5)


def test_many_functions_are_inlined_unless_that_could_change_a_result(low_limits):
    with graph_file():
        value = tf.constant([1.0, 2.0])
        for factor in (2.0, 3.0, 4.0):
            value = tf.function(lambda x, factor=factor: x * factor, autograph=False)(value)
        tf.identity(value, name="plain")
        noise = tf.function(
            lambda x: x + tf.random.uniform([2], seed=1), autograph=False, experimental_attributes={"_noinline": True}
        )
        noisy = noise(noise(value))
        tf.identity(noisy, name="y")
        tf.identity(tf.function(lambda x: x + 1, autograph=False, jit_compile=True)(noisy), name="compiled")
        tf.identity(tf.function(lambda x: -x, autograph=False)(tf.constant(1.0)), name="few")
    left = {
        name: len(scaling.with_few_functions(plan_for(name)).editor.graph.functions)
        for name in ("plain", "y", "compiled", "few")
    }
    assert left == {"plain": 0, "y": 1, "compiled": 2, "few": 1}
    cli("run", "model.pb", "--fetch", "y", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), evaluate("model.pb", "y:0"))


def test_only_a_wide_node_that_runs_loses_the_optimisers(low_limits):
    with graph_file():
        x = v1.placeholder_with_default([1.0, 2.0], [2])
        terms = [x * float(number) for number in range(6)]
        tf.add_n(terms, name="wide")
        tf.add_n(terms[:5], name="narrow")
        with tf.control_dependencies(terms):
            tf.identity(x, name="waiting")
        tf.identity(tf.function(lambda *all: all[0], autograph=False)(*terms), name="call")
        tf.identity(tf.function(lambda one: tf.stack([one] * 6), autograph=False)(x), name="inside")
    names = ("wide", "narrow", "waiting", "call", "inside")
    assert [name for name in names if scaling.has_wide_node(plan_for(name))] == ["wide", "inside"]
    assert cli("run", "model.pb", "--fetch", "wide")["outputs"][0]["values"] == [15, 30]
