"""What in a Keras file is not Keras's own. A config can name any Python code, and loading it runs that code."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.formats.keras.reading import Config, KerasFile

_CLASSES = "layers initializers regularizers constraints optimizers losses metrics dtype_policies mixed_precision"
#: What a config is made of, beside the classes of the public modules.
_STRUCTURE = {
    *("Sequential", "Functional", "Model", "FeatureSpace", "TensorShape", "TypeSpec", "CompositeTensor"),
    *("__keras_tensor__", "__tensor__", "__numpy__", "__bytes__", "__ellipsis__", "__slice__", "__tuple__"),
    *("InstanceMethod", "InstanceProperty", "ClassMethod", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"),
    *("AddLoss", "AddMetric"),
}
#: Keras's own, but their whole job is to run code or a file that the config names.
_WRAPPERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_KERAS_MODULE = re.compile(r"(tf_)?keras(\.(?!_)\w+)*")
#: The functions of TensorFlow that a Keras 2 config may call: those that only compute.
_TF_FUNCTION = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|strings|bitwise|sparse|ragged|random|dtypes|__operators__)\.\w+"
    r"|argsort|batch_to_space(_nd)?|bitcast|boolean_mask|broadcast_to|cast|clip_by_(value|norm)|concat"
    r"|convert_to_tensor|einsum|ensure_shape|expand_dims|eye|fill|gather(_nd)?|identity|linspace|matmul|meshgrid|norm"
    r"|one_hot|(ones|zeros)(_like)?|pad|range|rank|repeat|reshape|reverse(_sequence)?|roll|scatter_nd|searchsorted"
    r"|sequence_mask|shape|size|slice|sort|space_to_batch(_nd)?|split|squeeze|stack|stop_gradient|strided_slice"
    r"|tensor_scatter_nd_\w+|tensordot|tile|transpose|unstack|where|(arg|reduce_)(max|min)|reduce_(sum|mean|prod))"
)


@dataclass(frozen=True)
class Outsider:
    layer: str
    #: The class or function, or else what the layer does.
    what: str
    #: Whether it is code that the file names and does not hold.
    is_missing: bool = False

    def __str__(self) -> str:
        return f"{self.what} in {self.layer}" if self.layer else self.what


def package_of(file: KerasFile) -> str:
    return "keras" if file.is_keras_3 else "tf_keras"


@cache
def public_names(package: str, modules: str) -> frozenset[str]:
    """From the text of the installed Keras's generated modules, which would take seconds to import."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        message = f"the package {package}, which reads such files, is not installed"
        raise TfctlError(Exit.UNAVAILABLE, error("no-tensorflow", message, f"Run: pip install {package}"))
    root = Path(spec.origin).parent
    folders = [root / api / module for api in ("", "api", "api/_v2/keras") for module in modules.split()]
    text = "".join(path.read_text() for folder in folders for path in folder.rglob("__init__.py"))
    names = re.findall(r"^from \S+\.src\S* import \(?\s*(\w+)(?: as (\w+))?", text, re.MULTILINE)
    return frozenset(name for pair in names for name in pair if name) - {"get", "serialize", "deserialize"}


def is_own_class(package: str, name: object) -> bool:
    return name in _STRUCTURE or (str(name)[:1].isupper() and name in public_names(package, _CLASSES))


def objects_in(value: Any, layer: str = "") -> Iterator[tuple[str, Config]]:
    """Everything that Keras would build from a config, each with the name of the layer that it is or belongs to."""
    if isinstance(value, dict) and "class_name" in value:
        settings = value.get("config")
        if isinstance(settings, dict) and ("trainable" in settings or "inbound_nodes" in value):
            layer = str(settings.get("name", layer))
        yield layer, value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner, layer)


def _is_known(package: str, entry: Config) -> bool:
    name, module = str(entry["class_name"]), str(entry.get("module", "keras"))
    if entry.get("registered_name") not in (None, name, entry.get("config")):  # Keras would look that up too
        return False
    if name == "__typespec__":
        return bool(re.fullmatch(r"tensorflow(\.python\.(framework|ops)[\w.]*)?", module))
    if name == "function":
        modules = "activations losses metrics" + " ops" * (".ops" in module)
        is_keras = module == "builtins" or _KERAS_MODULE.fullmatch(module)
        return bool(is_keras) and str(entry.get("config")) in public_names(package, modules)
    is_operation = module.startswith("keras.src.ops.") and name[:1].isupper()
    return bool(_KERAS_MODULE.fullmatch(module)) and (is_operation or is_own_class(package, name))


def _unsafe_call(name: str, settings: Config) -> str | None:
    """For the layers that Keras 2 makes of TensorFlow's functions."""
    if name in ("TFOpLambda", "SlicingOpLambda"):
        function = str(settings.get("function"))
        return None if _TF_FUNCTION.fullmatch(function) else f"tf.{function}"
    if name == "TensorFlowOpLayer":
        from tfctl.graphs.ir import io_ops, traits

        node = settings.get("node_def")
        op = str(node.get("op") if isinstance(node, dict) else "")
        return f"the op {op}" if op in io_ops.IO_OPS or op in traits.PYTHON else None
    if name in ("InstanceMethod", "InstanceProperty", "ClassMethod"):
        method = str(settings.get("attr_name", settings.get("method_name")))
        is_tensors = settings.get("cls_symbol", "RaggedTensor") in ("RaggedTensor", "sparse.SparseTensor")
        return None if is_tensors and not method.startswith("_") else f"the method {method}"
    return None


def _outsiders_of(package: str, layer: str, entry: Config) -> Iterator[Outsider]:
    name, settings = str(entry["class_name"]), entry.get("config")
    if name in _WRAPPERS:
        yield Outsider(layer, "Lambda" if name == "__lambda__" else name)
    elif not _is_known(package, entry):
        yield Outsider(layer, str(settings) if name == "function" else name, is_missing=True)
    elif isinstance(settings, dict):
        if call := _unsafe_call(name, settings):
            yield Outsider(layer, call)
        for key in ("activation", "recurrent_activation"):
            if isinstance(word := settings.get(key), str) and word not in public_names(package, "activations"):
                yield Outsider(layer, word, is_missing=True)
        if isinstance(path := settings.get("vocabulary"), str):
            yield Outsider(layer, f"the file {path}")


def outsiders(file: KerasFile) -> list[Outsider]:
    """How the model as a whole was compiled does not count, since that is never loaded."""
    config = {key: value for key, value in (file.config or {}).items() if key != "compile_config"}
    found = [each for layer, entry in objects_in(config) for each in _outsiders_of(package_of(file), layer, entry)]
    return list(dict.fromkeys([*found, *(Outsider("", what) for what in file.foreign)]))
