"""Training graphs that are not classifiers of images, or that have more than one use for their weights."""

import pytest
import tensorflow as tf
import training_graphs as parts
from driving import cli
from oracle import graph_file, v1


def language_model():
    """The PTB tutorial: a queue of positions, an unrolled cell, clipped gradients and a rate that Python assigns."""
    data = tf.reshape(tf.range(400) % 20, [4, 100])
    position = v1.train.range_input_producer(30, shuffle=False).dequeue()
    words, targets = (tf.slice(data, [0, position * 3 + shift], [4, 3]) for shift in (0, 1))
    vectors = tf.nn.embedding_lookup(v1.get_variable("embedding", [20, 5]), words)
    kernel, state, states = v1.get_variable("kernel", [10, 5]), tf.zeros([4, 5]), []
    for step in range(3):
        states.append(state := tf.tanh(tf.concat([vectors[:, step], state], 1) @ kernel))
    output = tf.reshape(tf.concat(states, 1), [-1, 5])
    logits = v1.nn.xw_plus_b(output, v1.get_variable("softmax_w", [5, 20]), v1.get_variable("softmax_b", [20]))
    cost = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, tf.reshape(logits, [4, 3, 20])))
    rate, variables = v1.get_variable("lr", [], trainable=False), v1.trainable_variables()
    gradients, _ = tf.clip_by_global_norm(tf.gradients(cost, variables), 5)
    v1.train.GradientDescentOptimizer(rate).apply_gradients(zip(gradients, variables, strict=True))
    v1.assign(rate, v1.placeholder(tf.float32, [], name="new_learning_rate"))
    return position, logits


def segmentation():
    (name, mask_name) = v1.train.slice_input_producer([["a.png"], ["a_mask.png"]])
    image, mask = (tf.image.resize(tf.io.decode_png(tf.io.read_file(each), 3), [8, 8]) for each in (name, mask_name))
    masks, images = v1.train.batch_join([[mask, image - [104.0, 116.0, 122.0]]] * 2, 4)
    small = tf.nn.relu(tf.nn.conv2d(images, v1.get_variable("k1", [3, 3, 3, 4]), 2, "SAME"))
    logits = v1.image.resize_bilinear(tf.nn.conv2d(small, v1.get_variable("k2", [1, 1, 4, 3]), 1, "SAME"), [8, 8])
    v1.summary.image("guess", tf.cast(logits > 0, tf.uint8) * 255), v1.summary.image("mask", masks)
    parts.train([tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(masks, logits))], parts.cosine)
    return images, logits


def with_a_validation_tower():
    with v1.variable_scope("net", reuse=v1.AUTO_REUSE):
        (images, labels), (other_images, other_labels) = parts.cifar_queues(), parts.tfrecord_queues()
        logits = parts.cifar_net(images)
        v1.metrics.accuracy(other_labels, tf.argmax(parts.cifar_net(other_images), 1))
    parts.train([v1.losses.sparse_softmax_cross_entropy(labels, logits, loss_collection=None)], parts.piecewise)
    return images, logits


def autoencoder():
    images, _ = parts.cifar_queues()
    flat = tf.reshape(images, [parts.BATCH, -1])
    code = tf.sigmoid((flat + tf.random.normal(flat.shape)) @ v1.get_variable("e", [192, 4]))
    decoded = tf.tanh(code @ v1.get_variable("d", [4, 192]))
    parts.train([tf.nn.l2_loss(decoded - flat)], parts.exponential)
    return images, decoded


def fine_tuning_with_a_feedable_iterator():
    handle = v1.placeholder(tf.string, [])
    types, shapes = {"id": tf.string, "x": tf.float32, "a": tf.float32}, {"id": [8], "x": [8, 6], "a": [8, 3]}
    batch = v1.data.Iterator.from_string_handle(handle, types, shapes).get_next()
    hidden = tf.nn.relu(batch["x"] @ v1.get_variable("base", [6, 5], trainable=False))
    logits = v1.nn.bias_add(hidden @ v1.get_variable("w", [5, 3]), v1.get_variable("b", [3]))
    smoothed = batch["a"] * 0.9 + 0.1 / 3
    parts.train([-tf.reduce_sum(smoothed * tf.nn.log_softmax(logits))], parts.cosine)
    return batch["x"], logits


@pytest.mark.parametrize(
    "build", [language_model, segmentation, with_a_validation_tower, autoencoder, fine_tuning_with_a_feedable_iterator]
)
def test_the_batch_and_the_result_come_first(build):
    with graph_file():
        batch, result = build()
    report = cli("inspect", "model.pb", "--strict")
    inputs, outputs = ([spec["name"] for spec in report[side]] for side in ("inputs", "outputs"))
    assert (inputs[0], outputs[0]) == (batch.name, result.name), (inputs, outputs)
