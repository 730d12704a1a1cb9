"""Tables for `inspect` of a Keras file, a TFLite model or a folder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.display.console import facts, paragraph, say, table
from tfctl.notation import count, listing, show_shape, show_size

if TYPE_CHECKING:
    from tfctl.graphs.formats.tflite import Port
    from tfctl.inspecting.inventory import Found, Inventory
    from tfctl.inspecting.keras_file import KerasReport
    from tfctl.inspecting.tflite_file import LiteReport


def show_keras(report: KerasReport, all_layers: bool) -> None:
    kind = f"Keras model ({report.model_class})" if report.model_class else "Keras weights, with no model"
    facts(
        ("format", kind + (f", written by Keras {report.keras_version}" if report.keras_version else "")),
        ("size", count(len(report.layers), "layer")),
        ("parameters", f"{report.parameters:,} ({show_size(report.parameter_bytes)})"),
        ("Keras 3", report.model_class and ("refuses it" if report.keras_3_refusals else "no known obstacle")),
    )
    table("Inputs", ["key", "dtype", "shape"], ((end.key, end.dtype, show_shape(end.shape)) for end in report.inputs))
    table("Outputs", ["key", "layer"], ((end.key, end.kind) for end in report.outputs))
    table("Not Keras's own", ["layer", "uses"], ((each.layer, each.what) for each in report.custom))
    if all_layers:
        rows = ((layer.name, layer.kind, f"{layer.parameters:,}") for layer in report.layers)
        table("Layers", ["name", "class", ">parameters"], rows)


def _port_row(port: Port) -> list[object]:
    grid = port.quantization
    scale = f"{grid.scale:.6g} x (q {-grid.zero_point:+})" if grid else ""
    return [port.index, port.key, port.dtype, show_shape(port.shape), scale]


def show_tflite(report: LiteReport) -> None:
    facts(
        ("format", "TensorFlow Lite" + (", quantised" if report.quantized else "")),
        ("written by", report.written_by),
        ("needs runtime", report.min_runtime_version),
        ("parameters", f"{report.parameters:,}"),
        ("ops", listing((f"{op} {number:,}" for op, number in report.ops.items()), 8)),
        ("unknown ops", listing(report.unknown_ops, 8)),
    )
    for title, ports in (("Inputs", report.inputs), ("Outputs", report.outputs)):
        last = "real value" if any(port.quantization for port in ports) else " "
        table(title, [">index", "key", "dtype", "shape", last], map(_port_row, ports), empty="none")
    signatures = (
        (name, *(listing((port.key for port in side), 4) for side in (entry.inputs, entry.outputs)))
        for name, entry in report.signatures.items()
    )
    table("Signatures", ["name", "input keys", "output keys"], signatures, most=8)


def _state(found: Found) -> str:
    warnings = dict.fromkeys(each.code for each in found.findings if each.severity == "warning")
    return ("sound" + (f" ({listing(warnings, 2)})" if warnings else "")) if found.ok else "BROKEN"


def show_inventory(report: Inventory) -> None:
    rows = ((each.path, each.kind, each.written_by, _state(each)) for each in report.files)
    table("Models, checkpoints and records", ["path", "kind", "written by", "state"], rows)
    if report.other_files:
        say(f"  and {count(report.other_files, 'other file')}")
    for found in (each for each in report.files if not each.ok):
        say()
        cause = next(each.message for each in found.findings if each.severity == "error")
        paragraph(cause if found.path in cause else f"{found.path}: {cause}")
