"""Why Keras 3 would not load a file. A test holds this against the installed Keras."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tfctl.graphs.formats.keras.reading import Config, KerasFile
from tfctl.graphs.formats.keras.vetting import Outsider, is_own_class, objects_in, public_names

#: For the classes that match, a setting that Keras 2 writes and Keras 3 does not take.
_DROPPED_SETTINGS = {
    r"(Depthwise|Separable)Conv\dD|Conv\dDTranspose": "groups",
    r"SeparableConv\dD": "kernel_initializer",
    r"(Simple)?RNN|LSTM|GRU|ConvLSTM\dD": "time_major",
    r"MultiHeadAttention": "query_shape",
    r"Attention": "score_mode",
    r"SpatialDropout\dD|Discretization": "trainable",
    r"Random\w+": "rng_type",
}
_MODELS = ("Sequential", "Functional", "Model", "TensorShape")


def _of_layers(config: Config) -> Iterator[str]:
    for _, entry in objects_in(config):
        name, settings = str(entry["class_name"]), entry.get("config")
        if name == "Policy":
            yield "it cannot read the policy of mixed precision"
        if not isinstance(settings, dict) or "trainable" not in settings or name in _MODELS:
            continue
        if is_own_class("tf_keras", name) and name not in public_names("keras", "layers"):
            yield f"it has no layer {name}"
        for classes, setting in _DROPPED_SETTINGS.items():
            if setting in settings and re.fullmatch(classes, name):
                yield f"its {name} does not take this file's {setting}"


def _of_training(training: Config) -> Iterator[str]:
    loss = training.get("loss")
    if isinstance(loss, dict) and "fn" in (loss.get("config") or ()):
        yield "it cannot read the loss, unless it is given compile=False"


def refusals(file: KerasFile, custom: Sequence[Outsider]) -> list[str]:
    reasons = [f"it needs the code of {each.what}" for each in custom if each.is_missing]
    reasons += ["it loads a Lambda only with safe_mode=False" for each in custom if each.what == "Lambda"]
    if file.config and not file.is_keras_3:
        old = [*_of_layers(file.config), *_of_training(file.training or {})]
        reasons += old if file.is_hdf5 else ["it does not read the .keras files of Keras 2"]
    return list(dict.fromkeys(reasons))
