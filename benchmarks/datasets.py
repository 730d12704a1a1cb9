"""The tf.data pipelines that are both serialized for tfctl and iterated by its peer."""

import tensorflow as tf


def images():
    def decode(record):
        pixels = tf.reshape(tf.io.decode_raw(record, tf.uint8)[1:], [32, 32, 3])
        return tf.image.per_image_standardization(tf.image.random_flip_left_right(tf.cast(pixels, tf.float32)))

    records = tf.data.FixedLengthRecordDataset("100MB", 3073).repeat().shuffle(1000)
    return records.map(decode, tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)


def numbers():
    """So cheap that only the cost of a step is left."""
    return tf.data.Dataset.range(10**9).batch(8)


DATASETS = {"images.pb": images, "numbers.pb": numbers}
