"""Small models and their data, with TensorFlow's own answers."""

import io
from pathlib import Path

import numpy as np
import tensorflow as tf
from oracle import example_bytes
from PIL import Image

CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]


def save_model(path, compute, *specs):
    module = tf.Module()
    module.call = tf.function(compute, input_signature=specs)
    tf.saved_model.save(module, path, module.call)
    return path


def classifier(path="model", seed=0, batch=None):
    weights = np.random.default_rng(seed).normal(size=(48, len(CLASSES))).astype(np.float32)

    def compute(image):
        return {"probs": tf.nn.softmax(tf.reshape(image, [-1, 48]) @ weights)}

    save_model(path, compute, tf.TensorSpec([batch, 4, 4, 3], name="image"))
    return lambda files: compute(tf.stack([prepared(each) for each in files]))["probs"].numpy()


def prepared(data):
    return (tf.image.resize(tf.io.decode_image(data, 3), (4, 4)) - 128) / 64


def pictures(number=35):
    """Files of several sizes and formats, in the order of their labels."""
    generator, files = np.random.default_rng(1), []
    for each in range(number):
        pixels = generator.integers(0, 256, (5 + each % 4, 9, 3), np.uint8)
        Image.fromarray(pixels).save(data := io.BytesIO(), ("PNG", "JPEG")[each % 2])
        files.append(data.getvalue())
    return files, np.arange(number) * len(CLASSES) // number


def save_folder(files, labels, folder="photos"):
    for number, (data, label) in enumerate(zip(files, labels, strict=True)):
        path = Path(folder, CLASSES[label], f"{number:02}.{('png', 'JPG')[number % 2]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder


def save_records(files, labels, path="data.tfrecord"):
    with tf.io.TFRecordWriter(path) as writer:
        for data, label in zip(files, labels, strict=True):
            known = {} if label is None else {"image/class/label": {"int64_list": {"value": [label]}}}
            writer.write(example_bytes(**{"image/encoded": {"bytes_list": {"value": [data]}}}, **known))
    return path
