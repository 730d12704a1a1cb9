"""Writes the binary example files again: graphs/shapes.bin, and the small trained model in checkpoint/."""

import os

import numpy as np
import tensorflow.compat.v1 as tf

os.chdir(os.path.dirname(os.path.abspath(__file__)))

shapes = np.zeros((3, 4, 4), bool)
shapes[0, 0, :] = shapes[1, :, 0] = True
shapes[2] = np.eye(4)
labels = np.arange(60) % 3
pixels = np.random.default_rng(0).integers(0, 56, (60, 4, 4)) + 200 * shapes[labels]
np.column_stack([labels, pixels.reshape(60, 16)]).astype(np.uint8).tofile("graphs/shapes.bin")

with tf.Graph().as_default(), tf.Session() as session:
    ids = tf.placeholder(tf.int32, [None], name="ids")
    table = np.arange(40, dtype=np.float32).reshape(10, 4)
    emb = tf.get_variable(
        "emb",
        shape=[10, 4],
        initializer=lambda shape, dtype, partition_info: table[partition_info.var_offset[0] :][: shape[0]],
        partitioner=tf.fixed_size_partitioner(3),
        use_resource=False,
    )
    bias = tf.get_variable("bias", initializer=np.full(4, 0.5, np.float32), use_resource=False)
    tf.add(tf.gather(tf.convert_to_tensor(emb), ids), bias, name="vectors")
    session.run(tf.global_variables_initializer())
    tf.train.Saver(save_relative_paths=True).save(session, "checkpoint/model")
