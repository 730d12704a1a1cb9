"""`tfctl inspect` for a TFLite model."""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from tfctl.files.formats import TFLITE
from tfctl.files.inputs import read_all
from tfctl.findings import Finding, as_warnings, note
from tfctl.graphs.formats.tflite import DEFAULT_ENTRY, Entry, LiteModel, Port, damaged, open_lite_model
from tfctl.notation import GIB, listing

_OP_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_PLAIN_INTEGERS = (schema.TensorType.INT32, schema.TensorType.INT64, schema.TensorType.BOOL, schema.TensorType.STRING)


@dataclass(frozen=True, kw_only=True)
class LiteReport:
    format: str = TFLITE
    written_by: str
    min_runtime_version: str
    quantized: bool
    parameters: int
    ops: dict[str, int]
    #: Flex and custom ops.
    unknown_ops: list[str]
    inputs: list[Port]
    outputs: list[Port]
    signatures: dict[str, Entry]
    findings: list[Finding]


def _parts(table: Any, name: str) -> list[Any]:
    """A list of the flatbuffer."""
    return [getattr(table, name)(number) for number in range(getattr(table, f"{name}Length")())]


def _text(data: bytes | None) -> str:
    return (data or b"").rstrip(b"\0").decode(errors="backslashreplace")


def _weights(model: Any) -> Iterator[tuple[int, int]]:
    """The buffer and the elements of each constant that is no shape or index."""
    for tensor in (tensor for graph in _parts(model, "Subgraphs") for tensor in _parts(graph, "Tensors")):
        buffer, grid = model.Buffers(tensor.Buffer()), tensor.Quantization()
        is_weight = tensor.Type() not in _PLAIN_INTEGERS or (grid and grid.ScaleLength())
        if is_weight and (buffer.DataLength() or buffer.Size()):
            yield tensor.Buffer(), math.prod(_parts(tensor, "Shape"))


def _reordered(entry: Entry) -> Iterator[Finding]:
    for role, ports in (("inputs", entry.inputs), ("outputs", entry.outputs)):
        if entry.name and (keys := [port.key for port in ports]) != sorted(keys):
            message = f"by index, its {role} are {listing(keys, 12)}"
            yield note("unordered", message, "The converter chooses that order, so address them by key.")


def _report(lite: LiteModel, model: Any) -> LiteReport:
    codes = _parts(model, "OperatorCodes")
    names = [
        _text(code.CustomCode()) or _OP_NAMES.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "unknown")
        for code in codes
    ]
    ops = Counter(names[op.OpcodeIndex()] for graph in _parts(model, "Subgraphs") for op in _parts(graph, "Operators"))
    metadata = {_text(each.Name()): model.Buffers(each.Buffer()) for each in _parts(model, "Metadata")}
    runtime = metadata.get("min_runtime_version")
    entry = next((each for each in lite.entries if each.name == DEFAULT_ENTRY), lite.entries[0])
    return LiteReport(
        written_by=_text(model.Description()),
        min_runtime_version=_text(bytes(_parts(runtime, "Data"))) if runtime else "",
        quantized=lite.is_quantized,
        parameters=sum(dict(_weights(model)).values()),
        ops=dict(ops.most_common()),
        unknown_ops=[_text(code.CustomCode()) for code in codes if code.CustomCode() and lite.obstacle],
        inputs=entry.inputs,
        outputs=entry.outputs,
        signatures={each.name: each for each in lite.entries if each.name},
        findings=[*as_warnings(filter(None, [lite.obstacle])), *_reordered(entry)],
    )


def inspect_tflite(path: str) -> LiteReport:
    lite = open_lite_model(path)
    try:
        return _report(lite, schema.Model.GetRootAs(read_all(path, 16 * GIB, "a TFLite model")))
    except (struct.error, LookupError, TypeError) as problem:  # in a part that the interpreter does not verify
        raise damaged(path, problem) from None
