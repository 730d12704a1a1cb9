import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from oracle import v1
from tensorflow.python.framework import function

from tfctl.execution.feeds.examples import first_misfit
from tfctl.graphs.analysis.features import parsed_features
from tfctl.graphs.ir.index import GraphIndex
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

SPEC = {
    "size": tf.io.FixedLenFeature([2], tf.float32),
    "city": tf.io.FixedLenFeature([], tf.string, "?"),
    "ids": tf.io.VarLenFeature(tf.int64),
    "pairs": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
    "words": tf.io.RaggedFeature(tf.string),
}
CITY, IDS = ("city", "string", (), False), ("ids", "int64", (None,), False)
SIZE = ("size", "float32", (2,), True)
ALL = [CITY, IDS, ("pairs", "int64", (None, 2), False), SIZE, ("words", "string", (None,), False)]
CONTEXT = {name: SPEC[name] for name in ("size", "city", "ids")}
STEPS = {
    "xy": tf.io.FixedLenSequenceFeature([2], tf.float32),
    "yz": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "zz": tf.io.VarLenFeature(tf.string),
}
IN_STEPS = [("xy", "float32", (None, 2), True), ("yz", "int64", (None,), False), ("zz", "string", (None, None), False)]
EMPTY = np.zeros(0, np.float32)


def features(build):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.string, [None], name="x"))
    return parsed_features(
        GraphIndex(protos.GraphDef.FromString(graph.as_graph_def().SerializeToString())), Ref("x", 0)
    )


def size_of(record):
    return tf.io.parse_single_example(record, {"size": SPEC["size"]})["size"]


def in_old_loop(x):
    v1.disable_control_flow_v2()
    try:
        tf.map_fn(size_of, x, fn_output_signature=tf.float32)
    finally:
        v1.enable_control_flow_v2()


def old_sequence(op, part, **more):
    return lambda x: op(
        serialized=x[part], debug_name=x[part], context_sparse_keys=[], context_dense_keys=["size"],
        context_dense_defaults=[EMPTY], context_dense_shapes=[[2]], feature_list_sparse_keys=[],
        feature_list_dense_keys=["xy", "yz"], feature_list_dense_types=[tf.float32, tf.int64],
        feature_list_dense_shapes=[[2], []], feature_list_dense_missing_assumed_empty=["yz"], **more,
    )  # fmt: skip


OLD = {"sparse_keys": ["ids"], "sparse_types": [tf.int64], "dense_keys": ["size"], "dense_shapes": [[2]]}
CASES = {
    "v2": (lambda x: tf.io.parse_example(tf.reshape(tf.identity(x), [-1]), SPEC), ALL),
    "call": (lambda x: tf.function(lambda y: tf.io.parse_example(y, SPEC), autograph=False)(x), ALL),
    "v1": (lambda x: tf.raw_ops.ParseExample(serialized=x, names=[], dense_defaults=[EMPTY], **OLD), [IDS, SIZE]),
    "single": (
        lambda x: tf.raw_ops.ParseSingleExample(serialized=x[0], num_sparse=1, dense_defaults=[EMPTY], **OLD),
        [IDS, SIZE],
    ),
    "loop": (lambda x: tf.map_fn(size_of, x, fn_output_signature=tf.float32), [SIZE]),
    "if": (lambda x: size_of(tf.cond(tf.size(x) > 1, lambda: x[1], lambda: x[0])), [SIZE]),
    "case": (lambda x: size_of(tf.switch_case(tf.size(x), [lambda: x[1], lambda: x[0]])), [SIZE]),
    "plain call": (lambda x: size_of(function.Defun(tf.string, func_name="first")(lambda y: y[0])(x)), [SIZE]),
    "old loop": (in_old_loop, [SIZE]),
    "twice": (lambda x: (tf.io.parse_example(x, {"size": tf.io.VarLenFeature(tf.float32)}), size_of(x[0])), [SIZE]),
    "sequence": (lambda x: tf.io.parse_sequence_example(x, CONTEXT, STEPS), [CITY, IDS, SIZE, *IN_STEPS]),
    "old sequence": (
        old_sequence(tf.raw_ops.ParseSequenceExample, slice(None), Ncontext_dense=1, Nfeature_list_dense=2),
        [SIZE, *IN_STEPS[:2]],
    ),
    "single sequence": (old_sequence(tf.raw_ops.ParseSingleSequenceExample, 0), [SIZE, *IN_STEPS[:2]]),
    "another input": (lambda x: tf.io.parse_example(v1.placeholder(tf.string, [None]), SPEC), []),
    "decoded first": (lambda x: tf.io.parse_example(tf.io.decode_base64(x), SPEC), []),
}


@pytest.mark.parametrize("case", CASES)
def test_the_features_of_each_kind_of_parser(case):
    build, expected = CASES[case]
    assert [(f.name, f.dtype, f.shape, f.required) for f in features(build)] == expected


def held(kind, length):
    values = {"float_list": [1.0], "int64_list": [1], "bytes_list": [b"a"]}
    return tf.train.Feature(**{kind: {"value": values[kind] * length}} if kind else {})


LISTS = st.builds(held, st.sampled_from(["float_list", "int64_list", "bytes_list", None]), st.integers(0, 4))
PARSED = features(CASES["v2"][0])


@given(st.dictionaries(st.sampled_from([*SPEC, "other"]), LISTS, max_size=2))
def test_a_record_fits_exactly_if_tensorflow_parses_it(changes):
    good = {"size": held("float_list", 2)}
    records = [tf.train.Example(features={"feature": each}).SerializeToString() for each in (good, good | changes)]
    misfit = first_misfit(PARSED, records)
    try:
        tf.io.parse_example(records, SPEC)
    except tf.errors.InvalidArgumentError:
        assert misfit.index == 1 and misfit.feature in changes and misfit.feature in misfit.message
    else:
        assert misfit is None
