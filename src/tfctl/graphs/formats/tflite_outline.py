"""A TFLite model in the form of a graph, so that names, feeds and pairing work on it as on any other.

Each signature is its inputs, one opaque node and its outputs. TensorFlow never runs that node.
"""

from __future__ import annotations

import re

from tfctl.files.formats import TFLITE
from tfctl.graphs.formats.model import DEFAULT_SIGNATURE, Model
from tfctl.graphs.formats.tflite import Port, open_lite_model
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.builder import Builder, Dims, Type, Types


def _node_name(port: Port) -> str:
    return re.sub(r"[^\w./-]|^[^A-Za-z0-9]|^$", "x", port.key.replace(":", "_"), flags=re.ASCII)


def _record(info: protos.TensorInfo, node: str, port: Port) -> None:
    info.name, info.dtype = f"{node}:0", dtypes.code(port.real.dtype)
    constants.write_shape(info.tensor_shape, port.shape)


def open_outline(path: str) -> Model:
    lite, builder, meta = open_lite_model(path), Builder(), protos.MetaGraphDef()
    for entry in lite.entries:
        signature = meta.signature_def[entry.name or DEFAULT_SIGNATURE]
        inputs = [builder.placeholder(_node_name(port), port.real.dtype, port.shape) for port in entry.inputs]
        given, made = (Types([port.real.dtype for port in side]) for side in (entry.inputs, entry.outputs))
        model = builder.add("PyFuncStateless", "tflite", inputs, token="", Tin=given, Tout=made)
        for node, port in zip(inputs, entry.inputs, strict=True):
            _record(signature.inputs[port.key], node, port)
        for number, port in enumerate(entry.outputs):
            source, dtype = [f"{model}:{number}"], Type(port.real.dtype)
            node = builder.add("EnsureShape", _node_name(port), source, T=dtype, shape=Dims(port.shape))
            _record(signature.outputs[port.key], node, port)
    return Model(path, TFLITE, builder.graph_def, meta=meta, files=[path], lite=lite)
