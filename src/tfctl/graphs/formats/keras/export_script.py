"""Run as `python export_script.py PACKAGE FILE FOLDER TRUST`: Keras loads FILE, and exports it for inference.

It is the only place where tfctl imports Keras or TensorFlow, and it imports nothing of tfctl.
"""

from __future__ import annotations

import gc
import importlib
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _mend_seeking_in_archives() -> None:
    """These Pythons seek from wherever another member was last read, so Keras 2 would get the wrong bytes."""
    if (3, 12) <= sys.version_info < (3, 13, 2):
        shared = vars(importlib.import_module("zipfile"))["_SharedFile"]
        seek = shared.seek
        shared.seek = lambda file, offset, whence=os.SEEK_SET: (
            seek(file, file.tell() + offset) if whence == os.SEEK_CUR else seek(file, offset, whence)
        )


def _distinct(names: list[str]) -> list[str]:
    """A layer with several outputs gives its name, then name_1 and so on, unless another layer has that."""
    taken: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in range(1, 2 * len(names)))
        taken.append(next(each for each in numbered if each not in names + taken) if name in taken else name)
    return taken


def _spec(tf: Any, tensor: Any, name: str, has_open_batch: bool) -> Any:
    shape = [None, *tensor.shape[1:]] if has_open_batch else tensor.shape
    if getattr(tensor, "sparse", False):
        return tf.SparseTensorSpec(shape, tensor.dtype)
    if not isinstance(own := getattr(tensor, "type_spec", None), tf.TensorSpec | None):
        return own
    return tf.TensorSpec(shape, tensor.dtype, name)


def _restore_keys(folder: str, keys: dict[str, str]) -> None:
    """TensorFlow allows an input only a name in lower case that Python could give to an argument."""
    path = Path(folder, "saved_model.pb")
    saved = importlib.import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel.FromString(path.read_bytes())
    inputs = saved.meta_graphs[0].signature_def["serving_default"].inputs
    infos = {keys.get(name, name): info.SerializeToString() for name, info in inputs.items()}
    inputs.clear()
    for key, info in infos.items():
        inputs[key].ParseFromString(info)
    path.write_bytes(saved.SerializeToString())


def export(tf: Any, keras: Any, path: str, folder: str, trust: str) -> None:
    model = keras.models.load_model(path, compile=False, safe_mode=not trust)
    graph = getattr(model, "_functional", None) or model  # a Sequential of Keras 3 wraps one
    if not getattr(graph, "inputs", None):
        raise ValueError("the model was saved before it knew the shape of its input")
    layers = list(model._flatten_layers())
    for layer in layers:
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # in a nested model of an HDF5 file, Keras 3 loads its mean and then ignores it
    # A Sequential that was built by its first data records that batch's size, which Keras itself does not hold it to.
    has_open_batch = isinstance(model, keras.Sequential) and not any(getattr(each, "stateful", 0) for each in layers)
    inputs, outputs = tf.nest.flatten(graph.input), tf.nest.flatten(graph.output)
    input_keys, output_keys = (_distinct([each._keras_history[0].name for each in side]) for side in (inputs, outputs))
    names = _distinct([re.sub(r"\W|^(?=\d)", "_", key.lower(), flags=re.ASCII) for key in input_keys])

    def serve(*tensors: Any) -> dict[str, Any]:
        results = model(tf.nest.pack_sequence_as(graph.input, tensors), training=False)
        return dict(zip(output_keys, tf.nest.flatten(results), strict=True))

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        serve,
        [_spec(tf, tensor, name, has_open_batch) for tensor, name in zip(inputs, names, strict=True)],
    )
    archive.write_out(folder)
    _restore_keys(folder, dict(zip(names, input_keys, strict=True)))


if __name__ == "__main__":
    gc.disable()  # it would take a third of the time, and the process is soon over
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _mend_seeking_in_archives()
    outcome = ".no_keras"
    try:
        libraries = importlib.import_module("tensorflow"), importlib.import_module(sys.argv[1])
        outcome = ".failure"
        export(*libraries, *sys.argv[2:])
    except Exception as problem:
        Path(sys.argv[3] + outcome).write_text(f"{type(problem).__name__}: {problem}", "utf-8", "replace")
    os._exit(0)
