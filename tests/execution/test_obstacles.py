"""The feeds that a missing-feed error offers work when pasted."""

import shlex

import pytest
import tensorflow as tf
from driving import cli


@pytest.mark.parametrize(
    ("spec", "total"),
    [
        (tf.RaggedTensorSpec([None, None], tf.float32), 1),
        (tf.RaggedTensorSpec([2, None, None, 3], tf.float32, ragged_rank=2), 6),
        (tf.SparseTensorSpec([None, 5], tf.float32), 1),
    ],
)
def test_the_feeds_offered_for_a_ragged_or_sparse_input_are_valid(spec, total):
    def add_up(x):
        return tf.reduce_sum(tf.sparse.to_dense(x) if isinstance(x, tf.SparseTensor) else x.to_tensor())

    module = tf.Module()
    module.serve = tf.function(add_up, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, "model", signatures=module.serve)
    hint = cli("run", "model", status=2)["findings"][0]["hint"]
    assert cli("run", "model", *shlex.split(hint.removeprefix("Add: ")))["outputs"][0]["values"] == [total]
