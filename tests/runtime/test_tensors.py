"""A fed value stays whole for as long as TensorFlow keeps it, and no longer."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from driving import ENV, cli, write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from oracle import graph_file, load, v1

from tfctl.buffers.area_ops import AreaOps
from tfctl.buffers.spec import BufferSpec
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

LONG = b"a string too long to fit inside its header \0\xff"


def through_an_area(value, dtype):
    builder = Builder()
    ops = AreaOps(builder, BufferSpec(), [dtype])
    put = ops.put(builder.constant(1, "int64", name="key"), [builder.placeholder("value", dtype, None)])
    (taken,) = ops.outputs(ops.pop(), first=1)
    with Session(Graph(builder.graph_def)) as session:
        session.run([], {"value": value}, [put])
        return session.run([taken])[0]


@pytest.mark.parametrize("dtype", [dtype for dtype in dtypes.PLAIN if dtype != "string"])
@given(shape=array_shapes(min_dims=0, min_side=0, max_side=4), seed=st.integers(0, 99))
def test_any_bits_of_any_dtype_come_back_from_an_area(dtype, shape, seed):
    numpy_type = dtypes.to_numpy(dtype)
    bits = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 256, (*shape, numpy_type.itemsize))
    value = bits.astype(np.uint8).view(numpy_type).reshape(shape)
    taken = through_an_area(value, dtype)
    assert (taken.dtype, taken.shape, taken.tobytes()) == (numpy_type, shape, value.tobytes())


def test_strings_of_every_length_come_back_from_an_area():
    generator = np.random.default_rng(0)
    strings = [generator.bytes(length) for length in [*range(300), 2**16, 2**24]]
    assert through_an_area(np.array(strings, object), "string").tolist() == strings


@given(st.data(), array_shapes(min_dims=0, min_side=0, max_side=3))
def test_strings_of_any_shape_come_back_from_an_area(data, shape):
    value = np.empty(shape, object)
    for position in np.ndindex(shape):
        value[position] = data.draw(st.binary(min_size=20, max_size=26) | st.binary())
    taken = through_an_area(value, "string")
    assert (taken.shape, taken.tolist()) == (shape, value.tolist())


def queue(fed):
    fifo = tf.queue.FIFOQueue(1, [tf.string])
    return fifo.enqueue(fed), fifo.dequeue()


def variable(fed):
    kept = v1.Variable(fed, use_resource=True)
    return kept.initializer, kept.read_value()


def iterator(fed):
    elements = v1.data.make_initializable_iterator(tf.data.Dataset.from_tensors(fed))
    return elements.initializer, elements.get_next()


@pytest.mark.parametrize("keeper", [queue, variable, iterator])
def test_whatever_keeps_a_fed_string_keeps_all_of_it(keeper):
    with graph_file():
        keep, kept = keeper(v1.placeholder(tf.string, [], name="x"))
        tf.group(keep, name="keep")
        tf.identity(kept, name="kept")
    with Session(Graph(protos.GraphDef.FromString(load("model.pb").SerializeToString()))) as session:
        session.run([], {"x": LONG}, ["keep"])
        assert session.run(["kept"])[0].item() == LONG


def test_an_output_that_shares_the_feeds_buffer():
    with graph_file():
        x = v1.placeholder(tf.string, [2], name="x")
        tf.reshape(x, [2, 1], name="y")
    words = ["short", "a good deal longer than twenty-two bytes"]
    report = cli("run", "model.pb", "--feed", f'x=["{words[0]}","{words[1]}"]', "--fetch", "y", "--fetch", "x")
    assert [output["values"] for output in report["outputs"]] == [words, words]


MANY_FEEDS = """
import resource
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session
from tfctl.buffers.area_ops import AreaOps
from tfctl.buffers.spec import BufferSpec

builder = Builder()
ops = AreaOps(builder, BufferSpec(), ["string"])
put = ops.put(builder.constant(1, "int64"), [builder.placeholder("value", "string", ())])
pop = ops.pop()
with Session(Graph(builder.graph_def)) as session:
    for round in range(1000):
        session.run([], {"value": b"x" * 2**20}, [put])
        assert len(session.run([pop + ":1"])[0].item()) == 2**20
        if round in (9, 999):
            print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads its memory from /proc")
def test_a_gigabyte_of_fed_strings_leaks_nothing():
    done = subprocess.run([sys.executable, write("feed.py", MANY_FEEDS)], env=ENV, capture_output=True, check=True)
    early, late = map(int, done.stdout.split())
    assert late - early < 50 * 2**20
