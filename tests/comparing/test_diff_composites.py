"""`diff --run` of models with ragged and sparse inputs. The models themselves check what they are given."""

import pytest
import tensorflow as tf
from driving import DEPTH, cli
from oracle import save_module, v1

SPECS = {
    "ragged": tf.RaggedTensorSpec([None, None], tf.float32),
    "twice ragged": tf.RaggedTensorSpec([None, None, None], tf.float32, 2),
    "fixed rows": tf.RaggedTensorSpec([5, None, 2], tf.float32, 1, tf.int32),
    "uniform": tf.RaggedTensorSpec([None, 2, None], tf.float32, 2),
    "sparse": tf.SparseTensorSpec([None, None], tf.float32),
    "fixed sparse": tf.SparseTensorSpec([2, 3, None], tf.float32),
}


def checked(x):
    """As a dense tensor, if it is valid and has several rows and values."""
    if isinstance(x, tf.SparseTensor):
        dense = tf.sparse.to_dense(x, validate_indices=True)
        rows = tf.size(tf.unique(x.indices[:, 0]).y)
    else:
        dense = tf.RaggedTensor.from_nested_row_splits(x.flat_values, x.nested_row_splits, validate=True).to_tensor()
        rows = tf.math.count_nonzero(x.row_splits[1:] - x.row_splits[:-1], dtype=tf.int32)
    with tf.control_dependencies([tf.debugging.assert_greater(rows, 1)]):
        return tf.identity(dense)


def model(folder, function, *specs):
    module = tf.Module()
    module.serve = tf.function(function)
    return save_module(module, folder, *specs)


@pytest.mark.parametrize("kind", SPECS)
def test_equal_models_agree_and_unequal_ones_differ(kind):
    spec = SPECS[kind]
    a = model("a", lambda x: tf.ensure_shape(checked(x), spec.shape) * 2, spec)
    b = model("b", lambda x: checked(x) + checked(x), spec)
    for seed in range(DEPTH):
        cli("diff", a, b, "--run", "--seed", seed, "--strict")
    # Only the second round has negative values, and it is dropped if the first model fails on it.
    cli("diff", a, model("c", lambda x: tf.nn.relu(checked(x)) * 2, spec), "--run", status=1)
    cli("diff", a, model("d", lambda x: checked(x)[::-1] * 2, spec), "--run", status=1)


def test_several_inputs_fit_together_in_a_frozen_copy_too():
    def combine(scale, words, more):
        return checked(words * more["weights"])[:, :1] + tf.concat([scale, checked(more["bag"])], 1)

    more = {"weights": SPECS["ragged"], "bag": SPECS["sparse"]}
    model("a", combine, tf.TensorSpec([None, 1]), SPECS["ragged"], more)
    cli("convert", "a", "--freeze", "-o", "frozen.pb")
    assert cli("diff", "frozen.pb", "a", "--run")["outputs"][0]["shape_a"][0] > 1


@pytest.mark.parametrize(
    ("kind", "feed", "shape"),
    [
        ("ragged", "x=[1,2,3]", [3, 1]),
        ("ragged", "x_1=[0,1,6]", [2, 5]),
        ("sparse", "x_2=[6,2]", [6, 2]),
        ("sparse", "x=[[0,0],[7,9]]", [8, 10]),
    ],
)
def test_the_other_parts_agree_with_one_that_is_fed(kind, feed, shape):
    module = tf.Module()
    module.serve = tf.function(lambda x: checked(x), input_signature=[SPECS[kind]])
    tf.saved_model.save(module, a := "a", signatures=module.serve)
    assert cli("diff", a, a, "--run", "--feed", feed)["outputs"][0]["shape_a"] == shape


@pytest.mark.parametrize(
    "placeholder",
    [lambda: v1.sparse_placeholder(tf.float32, [None, 5]), lambda: v1.ragged.placeholder(tf.float32, 2, [])],
)
def test_tf1_signatures(placeholder):
    for folder, function in (("a", tf.identity), ("b", lambda x: x * 1), ("c", tf.nn.relu)):
        with tf.Graph().as_default(), v1.Session() as session:
            x = placeholder()
            v1.saved_model.simple_save(session, folder, {"x": x}, {"y": function(checked(x))})
    cli("diff", "a", "b", "--run")
    cli("diff", "a", "c", "--run", status=1)
