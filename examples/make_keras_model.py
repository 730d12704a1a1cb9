"""Rebuilds keras_model/: a small Keras network for the 4x4 images in graphs/shapes.bin, exported as a SavedModel."""

import shutil
from pathlib import Path

import keras
import numpy as np

HERE = Path(__file__).resolve().parent

records = np.fromfile(HERE / "graphs" / "shapes.bin", np.uint8).reshape(-1, 17)
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((4, 4, 1), name="image"),
        keras.layers.Conv2D(4, 3, activation="relu", name="conv"),
        keras.layers.Flatten(name="flat"),
        keras.layers.Dense(6, "relu", name="embed"),
        keras.layers.Dense(3, "softmax", name="head"),
    ],
    name="net",
)
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(records[:, 1:].reshape(-1, 4, 4, 1) / 255, records[:, 0], epochs=60, verbose=0)
shutil.rmtree(HERE / "keras_model", ignore_errors=True)
model.export(HERE / "keras_model", verbose=False)
