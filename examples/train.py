"""A small training program whose input is slow: each row comes from a store that takes 2 ms to answer."""

import time

import numpy as np
import tensorflow as tf


def fetch(number):
    time.sleep(0.002)
    return np.float32([number / 640, 1])


rows = tf.data.Dataset.range(640).shuffle(640)
rows = rows.map(lambda number: tf.numpy_function(fetch, [number], tf.float32))
batches = rows.batch(16)
weights = tf.Variable([0.0, 0.0])


@tf.function(input_signature=[tf.TensorSpec(None)])
def step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.reduce_sum(batch * weights, 1) - 1))
    weights.assign_sub(0.1 * tape.gradient(loss, weights))


for batch in batches:
    step(batch)
