"""A typed name that only a node inside a loop has."""

import tensorflow as tf
from driving import cli
from oracle import graph_file, v1


def test_a_feed_that_is_inside_a_loop_also_lists_the_inputs():
    with graph_file():
        tokens = v1.placeholder(tf.float32, [], name="tokens")
        (last,) = tf.while_loop(lambda value: value < 9, lambda value: [2 * value], [tokens])  # the 2 is mul/x
        tf.identity(last, name="y")
    said = cli("run", "model.pb", "--feed", "x=1", status=2).said("unknown-name")
    assert "inside the loop" in said and "The graph's inputs are tokens:0." in said
