"""Draws docs/scores.png again: it makes pictures of shapes, trains a small network briefly, and has tfctl score it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageDraw

CORNERS = {"circle": 40, "hexagon": 6, "pentagon": 5, "square": 4, "triangle": 3}
PICTURE = Path(__file__).resolve().parent.parent / "docs" / "scores.png"
generator = np.random.default_rng(0)


def drawn(corners):
    image = Image.new("RGB", (128, 128), tuple(generator.integers(0, 90, 3)))
    circle = (*generator.integers(50, 78, 2).tolist(), int(generator.integers(24, 48)))
    colour = tuple(generator.integers(110, 256, 3))
    ImageDraw.Draw(image).regular_polygon(circle, corners, generator.uniform(0, 360), colour)
    return image.resize((32, 32))


keras.utils.set_random_seed(0)
labels = np.arange(6000) % len(CORNERS)
images = np.stack([drawn(list(CORNERS.values())[label]) for label in labels]) / 255
convolutions = [keras.layers.Conv2D(filters, 3, 2, activation="relu") for filters in (16, 32, 64)]
model = keras.Sequential([keras.Input((32, 32, 3)), *convolutions, keras.layers.GlobalMaxPool2D()])
model.add(keras.layers.Dense(len(CORNERS), "softmax"))
model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
model.fit(images, labels, epochs=20, verbose=0)

with tempfile.TemporaryDirectory() as folder:
    model.export(Path(folder, "model"), verbose=False)
    for name, corners in CORNERS.items():
        Path(folder, "photos", name).mkdir(parents=True)
        for number in range(100):
            drawn(corners).save(Path(folder, "photos", name, f"{number}.png"))
    command = ["eval", "model", "photos", "--normalize", "0,255", "--plot", PICTURE, "--overwrite"]
    subprocess.run([sys.executable, "-m", "tfctl", *command], cwd=folder, check=True)
