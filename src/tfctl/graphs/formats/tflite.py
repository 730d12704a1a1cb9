"""A TFLite model, as LiteRT's interpreter describes it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfctl.files.inputs import note_read, reading
from tfctl.findings import NOT_IN_JSON, Finding, TfctlError, bad_file, error, usage
from tfctl.notation import Namer, did_you_mean, listing
from tfctl.process.isolation import isolated
from tfctl.runtime import dtypes
from tfctl.runtime.graph import TensorSpec

DEFAULT_ENTRY = "serving_default"
_CPU_SECONDS, _BYTES_A_SECOND = 5, 5_000_000


@dataclass(frozen=True)
class Quantization:
    """A stored integer q stands for (q - zero_point) * scale."""

    scale: float
    zero_point: int
    dtype: str = field(metadata=NOT_IN_JSON)

    @property
    def range(self) -> tuple[float, float]:
        stored = np.iinfo(self.dtype)
        return (stored.min - self.zero_point) * self.scale, (stored.max - self.zero_point) * self.scale


@dataclass(frozen=True)
class Port(TensorSpec):
    """An input or an output."""

    key: str
    #: Its place in the interpreter's list, by which programs often address it.
    index: int
    quantization: Quantization | None
    #: Its own quantisation, or for floats that of the integers which the model turns them into or makes them from.
    grid: Quantization | None = field(metadata=NOT_IN_JSON)
    tensor: int = field(metadata=NOT_IN_JSON)

    @property
    def real(self) -> TensorSpec:
        """What tfctl's user feeds or gets."""
        return TensorSpec(self.key, "float32" if self.quantization else self.dtype, self.shape)


@dataclass(frozen=True)
class Entry:
    """A signature. A model that has none has one entry with no name, and its tensors' names as keys."""

    name: str
    inputs: list[Port]
    outputs: list[Port]


@dataclass(frozen=True, kw_only=True)
class LiteModel:
    path: str
    entries: list[Entry]
    is_quantized: bool
    #: Why the interpreter cannot run it, if that is so.
    obstacle: Finding | None

    def entry(self, name: str | None) -> Entry:
        by_name = {each.name: each for each in self.entries}
        if name is None and len(by_name) == 1:
            return self.entries[0]
        if (name or DEFAULT_ENTRY) in by_name:
            return by_name[name or DEFAULT_ENTRY]
        if name is None:
            hint = f"Pick one with --signature: {listing(by_name, 10)}."
            raise usage(f"{self.path} has several signatures, and no default", hint, "--signature")
        raise usage(
            f"{self.path} has no signature '{name}'", did_you_mean(name, filter(None, by_name)), name, "unknown-name"
        )


def damaged(path: str, problem: object) -> TfctlError:
    message = f"{path} is a TFLite model that is cut short or damaged: {' '.join(str(problem).split())[:200]}"
    return bad_file("corrupt", message, "Copy or download it again.", path)


def _quantization(details: Mapping[str, Any]) -> Quantization | None:
    (scale, zero_point), dtype = details["quantization"], np.dtype(details["dtype"])
    return Quantization(float(scale), int(zero_point), dtype.name) if scale > 0 and dtype.kind in "iu" else None


def _ports(keyed: Mapping[str, Any], listed: Sequence[Any], inner: Mapping[int, Quantization | None]) -> list[Port]:
    """`listed` and `inner` are of the first subgraph, which is the one that a program without signatures runs."""
    order = [(each["index"], each["name"]) for each in listed]
    is_first = all((each["index"], each["name"]) in order for each in keyed.values())
    ports = [
        Port(
            name=each["name"],
            dtype=dtypes.from_numpy(np.dtype(each["dtype"])),
            shape=tuple(None if size < 0 else size for size in each["shape_signature"].tolist()),
            key=key,
            index=order.index((each["index"], each["name"])) if is_first else number,
            quantization=_quantization(each),
            grid=_quantization(each) or (inner.get(each["index"]) if is_first else None),
            tensor=int(each["index"]),
        )
        for number, (key, each) in enumerate(keyed.items())
    ]
    return sorted(ports, key=lambda port: port.index)


def _entries(interpreter: Any, tensors: Mapping[int, Any]) -> list[Entry]:
    inner = {}
    for op in interpreter._get_ops_details():
        if op["op_name"] in ("QUANTIZE", "DEQUANTIZE"):
            real, stored = (op["inputs"][0], op["outputs"][0])[:: 1 if op["op_name"] == "QUANTIZE" else -1]
            inner[int(real)] = _quantization(tensors[int(stored)])
    listed = interpreter.get_input_details(), interpreter.get_output_details()
    runners = {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}
    keyed = {name: [each.get_input_details(), each.get_output_details()] for name, each in runners.items()}
    if not keyed:
        keyed[""] = [
            {namer.claim(each["name"]): each for each in side}
            for side, namer in zip(listed, (Namer(), Namer()), strict=True)
        ]
    return [
        Entry(name, _ports(inputs, listed[0], inner), _ports(outputs, listed[1], inner))
        for name, (inputs, outputs) in keyed.items()
    ]


def _obstacle(path: str, interpreter: Any) -> Finding | None:
    try:
        interpreter.allocate_tensors()
    except RuntimeError as problem:
        if not re.search("custom op|TensorFlow op|Flex", str(problem)):
            raise
        names = (op["op_name"] for op in interpreter._get_ops_details())
        custom = [*re.findall(r"custom op: (\w+)", str(problem)), *re.findall(r"\((Flex\w+)\)", str(problem))]
        custom += [name for name in names if name.startswith("Flex")]
        message = f"LiteRT has no kernel for {listing(dict.fromkeys(custom), 10)}, so {path} cannot run here"
        hint = "A Flex op needs TensorFlow's delegate, and a custom op its author's library. Run the source model."
        return error("unknown-op", message, hint, path)
    return None


def _describe(path: str) -> LiteModel:
    try:
        interpreter = Interpreter(model_path=path)
        tensors = {each["index"]: each for each in interpreter.get_tensor_details()}
        entries = _entries(interpreter, tensors)
        if not all(entry.outputs for entry in entries):
            raise ValueError("it has no output")
        return LiteModel(
            path=path,
            entries=entries,
            is_quantized=any(len(each["quantization_parameters"]["scales"]) for each in tensors.values()),
            obstacle=_obstacle(path, interpreter),
        )
    except (ValueError, RuntimeError, LookupError) as problem:
        raise damaged(path, problem) from None


def open_lite_model(path: str) -> LiteModel:
    note_read(path)
    with reading(path):
        size = os.path.getsize(path)
    return isolated(partial(_describe, path), path, _CPU_SECONDS + size // _BYTES_A_SECOND)
