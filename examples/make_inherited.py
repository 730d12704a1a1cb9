"""Rebuilds inherited/, the tutorial's folder: a Keras 2 model, its quantised copy, a cut backup, and test records."""

from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf
import tf_keras

HERE = Path(__file__).resolve().parent
FOLDER = HERE / "inherited"

records = np.fromfile(HERE / "graphs" / "shapes.bin", np.uint8).reshape(-1, 17)
labels, pixels = records[:, 0], records[:, 1:].reshape(-1, 4, 4, 1)
images = pixels.astype(np.float32) / 255
tf_keras.utils.set_random_seed(0)
model = tf_keras.Sequential(
    [
        tf_keras.Input((4, 4, 1), name="image"),
        tf_keras.layers.DepthwiseConv2D(3, depth_multiplier=4, activation="relu", name="edges"),
        tf_keras.layers.Flatten(name="flat"),
        tf_keras.layers.Dense(3, "softmax", name="probs"),
    ]
)
model.compile(tf_keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(images, labels, epochs=40, verbose=0)
FOLDER.mkdir(exist_ok=True)
model.save(FOLDER / "shapes.h5", include_optimizer=False)
with h5py.File(FOLDER / "shapes.h5", "r+") as file:  # older releases of Keras 2 refuse this setting
    file.attrs["model_config"] = file.attrs["model_config"].replace(', "optional": false', "")
(FOLDER / "backup.h5").write_bytes((FOLDER / "shapes.h5").read_bytes()[:4000])

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([image[None]] for image in images)
converter.inference_input_type = converter.inference_output_type = tf.int8
(FOLDER / "shapes_int8.tflite").write_bytes(converter.convert())

with tf.io.TFRecordWriter(str(FOLDER / "test.tfrecord")) as writer:
    for label, picture in zip(labels, pixels, strict=True):
        features = {
            "image": {"bytes_list": {"value": [tf.io.encode_png(picture).numpy()]}},
            "label": {"int64_list": {"value": [label]}},
        }
        writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
(FOLDER / "row.png").write_bytes(tf.io.encode_png(pixels[0]).numpy())
(FOLDER / "classes.txt").write_text("row\ncolumn\ndiagonal\n")
