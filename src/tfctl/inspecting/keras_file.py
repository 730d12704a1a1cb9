"""`tfctl inspect` for a Keras file, from its config and the shapes of its weights."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfctl.files.formats import KERAS
from tfctl.findings import Finding, bad_file, note, warning
from tfctl.graphs.formats.keras.reading import Config, KerasFile, read_keras_file
from tfctl.graphs.formats.keras.vetting import Outsider, objects_in, outsiders
from tfctl.inspecting.keras_3_refusals import refusals
from tfctl.notation import Namer, Shape, flag, listing

_RANDOM_IN_TRAINING = re.compile(r".*Dropout(\dD)?|GaussianNoise|BatchNormalization|Random\w+")


@dataclass(frozen=True)
class KerasEnd:
    """An input or an output. Only Keras could work out what the file does not say."""

    key: str
    name: str
    kind: str
    dtype: str | None = None
    shape: Shape = None


@dataclass(frozen=True)
class KerasLayer:
    name: str
    #: Its class, with the settings that say most.
    kind: str
    parameters: int


@dataclass(frozen=True, kw_only=True)
class KerasReport:
    format: str = KERAS
    keras_version: str
    #: None for weights alone.
    model_class: str | None
    parameters: int
    parameter_bytes: int
    inputs: list[KerasEnd]
    outputs: list[KerasEnd]
    layers: list[KerasLayer]
    custom: list[Outsider]
    keras_3_refusals: list[str]
    findings: list[Finding]


def _layers_in(model: Config) -> list[Config]:
    settings = model["config"]
    return list(settings if isinstance(settings, list) else settings.get("layers", ()))


def _kind(layer: Config) -> str:
    settings, words = layer["config"], [layer["class_name"]]
    words += [f"{settings[key]} {key}" for key in ("units", "filters") if key in settings]
    words += [settings[key] for key in ("activation", "function") if isinstance(settings.get(key), str)]
    return ", ".join(word for word in words if word != "linear" and len(word) < 40)


def _plain(value: Any) -> Any:
    """Keras 2 wraps a tuple."""
    return value.get("items") if isinstance(value, dict) else value


def _input(key: str, settings: Config) -> KerasEnd:
    shape, dtype = _plain(settings.get("batch_shape", settings.get("batch_input_shape"))), settings.get("dtype")
    return KerasEnd(key, key, "InputLayer", dtype if isinstance(dtype, str) else None, shape and tuple(shape))


def _named_in(ends: Any) -> Iterator[str]:
    """Each end is [layer, call, tensor], in any nest of lists and dictionaries."""
    if isinstance(ends, list) and ends and isinstance(ends[0], str):
        yield ends[0]
    else:
        for inner in [ends[key] for key in sorted(ends) if key != "class_name"] if isinstance(ends, dict) else ends:
            yield from _named_in(inner)


def _output(key: str, layer: Config) -> KerasEnd:
    return KerasEnd(key, layer["config"]["name"], _kind(layer))


def _ends(model: Config) -> tuple[list[KerasEnd], list[KerasEnd]]:
    layers = {layer["config"]["name"]: layer for layer in _layers_in(model)}
    if not layers:
        return [], []
    if model["class_name"] == "Sequential":
        name, first = next(iter(layers.items()))
        key = name if first["class_name"] == "InputLayer" else f"{name}_input"
        return [_input(key, first["config"])], [_output(*list(layers.items())[-1])]
    inputs, outputs = (_named_in(model["config"].get(side, [])) for side in ("input_layers", "output_layers"))
    names = list(outputs)
    others = Namer(names)  # for a layer's further outputs
    keys = [others.claim(name) if name in names[:number] else name for number, name in enumerate(names)]
    ends = [_output(key, layers[name]) for key, name in zip(keys, names, strict=True)]
    return [_input(name, layers[name]["config"]) for name in inputs], ends


def _groups(layers: list[Config]) -> list[str]:
    """The newer format names a layer's weights after its class, and counts those of one class."""
    names = Namer()
    words = (re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", each["class_name"]).lower() for each in layers)
    return [names.claim(word) for word in words]


def _layers(file: KerasFile) -> list[KerasLayer]:
    if file.config is None:
        depth = min(map(len, filter(None, file.names)), default=2)
        sizes = Counter[tuple[str, ...]]()
        for weight in file.weights:
            sizes[weight.path[:depth]] += weight.elements
        return [KerasLayer(file.names.get(path, path[-1]), "", size) for path, size in sizes.items()]
    layers, found = _layers_in(file.config), []
    for layer, group in zip(layers, _groups(layers), strict=True):
        name = layer["config"]["name"]
        own = tuple(name.split("/")) if file.is_hdf5 else (group,)
        size = sum(weight.elements for weight in file.weights if weight.path[1 : 1 + len(own)] == own)
        found.append(KerasLayer(name, _kind(layer), size))
    return found


def _forced_training(file: KerasFile) -> list[str]:
    """A layer that was called with training=True obeys that even in inference."""
    return [
        layer
        for layer, entry in objects_in(file.config)
        if _RANDOM_IN_TRAINING.fullmatch(str(entry["class_name"]))
        and "'training': True" in repr(entry.get("inbound_nodes"))
    ]


def _findings(file: KerasFile, custom: list[Outsider], refused: list[str]) -> Iterator[Finding]:
    if custom:
        message = f"it uses code or data that is not Keras's own: {listing(custom)}"
        yield warning("python-op", message, "tfctl loads such a model only with --trust.", file.path)
    if refused:
        hint = "" if custom else f"To keep it usable: {flag('tfctl convert', file.path)} --to saved-model -o FOLDER"
        yield note("version", f"Keras 3 would refuse it: {'; '.join(refused)}", hint, file.path)
    if forced := _forced_training(file):
        message = f"training mode stays on in {listing(forced)}, where the model says training=True"
        yield warning("training-mode", message, "Unless that is meant, build the model again without it.", forced[0])


def inspect_keras(path: str) -> KerasReport:
    file = read_keras_file(path)
    try:
        inputs, outputs = _ends(file.config) if file.config else ([], [])
        layers, custom = _layers(file), outsiders(file)
        refused = refusals(file, custom)
        return KerasReport(
            keras_version=file.version,
            model_class=str(file.config["class_name"]) if file.config else None,
            parameters=sum(weight.elements for weight in file.weights),
            parameter_bytes=sum(weight.bytes for weight in file.weights),
            inputs=inputs,
            outputs=outputs,
            layers=layers,
            custom=custom,
            keras_3_refusals=refused,
            findings=list(_findings(file, custom, refused)),
        )
    except (LookupError, TypeError, AttributeError, RecursionError) as problem:
        message = f"the config in {path} is not as Keras writes it ({type(problem).__name__}: {problem})"
        raise bad_file("corrupt", message, "Copy or download it again.", path) from None
