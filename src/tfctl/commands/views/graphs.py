"""Tables for `import` and `inspect`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tfctl.commands.views.graph_inputs import show_datasets, show_features, show_queues
from tfctl.display.console import facts, say, table
from tfctl.notation import count, flag, listing, show_shape, show_size

if TYPE_CHECKING:
    from tfctl.graphs.analysis.side_effects import SideEffect
    from tfctl.importing.import_graph import ImportReport
    from tfctl.inspecting.layers import Layer
    from tfctl.inspecting.nodes import NodeDetail
    from tfctl.inspecting.pipelines import GraphArea
    from tfctl.inspecting.summary import InspectReport
    from tfctl.runtime.graph import TensorSpec

_FORMATS = {
    "graphdef": "GraphDef",
    "metagraph": "MetaGraphDef",
    "saved_model": "SavedModel",
    "events": "event file",
    "keras": "Keras model",
}
#: Every saver is pinned there.
_FIRST_CPU = {"/device:CPU:0", "/device:CPU:*", "/cpu:0"}
_MOST_SPECS = 8


def _spec_row(spec: TensorSpec) -> list[str]:
    return [spec.name, spec.dtype, show_shape(spec.shape)]


def show_specs(title: str, specs: Sequence[TensorSpec]) -> None:
    table(title, ["", "", ""], map(_spec_row, specs), empty="none", most=_MOST_SPECS)


def _show_endpoints(title: str, specs: Sequence[TensorSpec]) -> None:
    """A model's inputs or outputs, with their keys if a signature has them."""
    from tfctl.inspecting.summary import KeyedSpec

    keys = [spec.key if isinstance(spec, KeyedSpec) else "" for spec in specs]
    if any(keys):
        layers = [spec.layer or "" if isinstance(spec, KeyedSpec) else "" for spec in specs]
        each = zip(keys, specs, layers, strict=True)
        rows = ([key, *_spec_row(spec), *[layer] * any(layers)] for key, spec, layer in each)
        table(title, ["key", "tensor", "dtype", "shape", *["layer"] * any(layers)], rows, most=_MOST_SPECS)
    else:
        show_specs(title, specs)


def show_import(report: ImportReport, has_input_map: bool) -> None:
    if not report.imported:
        return
    say(f"Imported {count(report.nodes, 'node')} from this {_FORMATS[report.format]}.")
    tensors = ((t.requested, t.name, t.dtype, show_shape(t.shape)) for t in report.return_tensors)
    table("Return tensors", ["requested", "tensor", "dtype", "shape"], tensors)
    table("Return nodes", ["requested", "node", "op"], ((n.requested, n.name, n.op) for n in report.return_nodes))
    table("Mapped inputs", ["requested", "key", "replaced by"], ((m.requested, m.name, m.to) for m in report.mapped))
    missing = zip(report.missing_unused_key_names, report.missing_unused_key_indexes, strict=True)
    table("Missing input-map keys", ["name", ">index"], missing, empty="none" if has_input_map else "")
    if report.created:
        show_specs("Placeholders created", report.created)
    if report.suggested_return_tensors:
        say()
        say("The likely outputs: " + " ".join(flag("-t", name) for name in report.suggested_return_tensors))


def _attributes(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value not in ("", None, 0))


def _show_node(node: NodeDetail) -> None:
    facts(("node", node.name), ("op", node.op), ("in the file", node.origin), ("device", node.device))
    table("Attributes", ["", ""], node.attributes.items())
    table(
        "Producers",
        ["", "", ""],
        ((s.name, s.dtype, show_shape(s.shape) if s.dtype else "") for s in node.producers),
        empty="none",
    )
    show_specs("Outputs", node.outputs)
    table("Consumers", [""], ([name] for name in node.consumers), empty="none")


def _show_area(area: GraphArea) -> None:
    limits = {"capacity": area.capacity or "unbounded", "memory_limit": area.memory_limit, "container": area.container}
    rows = [
        ("attributes", _attributes(limits)),
        ("dtypes", ", ".join(area.dtypes)),
        ("devices", listing(area.devices)),
        ("filled by", listing(area.filled_by) or "nothing"),
        ("drained by", listing(area.drained_by) or "nothing"),
        ("also used by", listing(area.other_ops)),
    ]
    table(f"Staging area {area.shared_name or '(unnamed)'} ({area.kind})", ["", ""], (row for row in rows if row[1]))


def _parameters(report: InspectReport) -> str:
    size = show_size(report.parameter_bytes)
    if not report.parameters and not report.model_parameters:
        return ""
    if report.model_parameters == report.parameters:
        return f"{report.parameters:,} ({size})"
    return f"{report.model_parameters:,} (the whole file has {report.parameters:,}, {size})"


def _main_ops(ops: Mapping[str, int]) -> list[tuple[str, int]]:
    """Convolutions and products first, and none that only holds a value, unless there is no other."""
    from tfctl.graphs.ir import traits

    computing = {op: number for op, number in ops.items() if op not in traits.CARRIERS} or ops
    return sorted(computing.items(), key=lambda item: item[0] not in traits.PRODUCTS)


def _layer_row(layer: Layer) -> list[str]:
    ops = [op for op, _ in _main_ops(layer.ops)]
    shown = ops[0] if len(ops) == 1 else f"{ops[0]} +{len(ops) - 1}"
    flops = "?" if layer.flops is None else f"{layer.flops:,}"
    return [layer.name, shown, show_shape(layer.shape), f"{layer.parameters:,}", flops]


def show_summary(report: InspectReport) -> None:
    if report.node:
        _show_node(report.node)
        return
    form = _FORMATS[report.format] + (" (text)" if report.text else "")
    written_by = f", written by TensorFlow {report.written_by}" if report.written_by else ""
    # Without a signature, the nodes of a TF2 model only save and restore it.
    only_saves = any(finding.code == "no-signature" for finding in report.findings)
    ops = {} if only_saves else report.model_ops or report.ops
    facts(
        ("format", f"{form}, producer {report.producer}{written_by}"),
        ("tags", ", ".join(report.tags)),
        (
            "size",
            count(report.nodes, "node") + (f", {count(report.functions, 'function')}" if report.functions else ""),
        ),
        ("parameters", _parameters(report)),
        ("FLOPs", f"{report.flops:,}" if report.flops else None),
        ("ops", listing((f"{op} {number:,}" for op, number in _main_ops(ops)), 8)),
        ("unknown ops", listing(report.unknown_ops, 8)),
        ("devices", "" if set(report.devices) <= _FIRST_CPU else listing(report.devices)),
        ("imports", "yes" if report.imports else "no"),
    )
    _show_endpoints("Inputs", report.inputs)
    _show_endpoints("Outputs", report.outputs)
    table("Layers", ["name", "ops", "shape", ">parameters", ">FLOPs"], map(_layer_row, report.layers or ()))
    signatures = ((name, listing(s.inputs, 4), listing(s.outputs, 4)) for name, s in report.signatures.items())
    table("Signatures", ["name", "input keys", "output keys"], signatures, most=8)
    for area in report.staging_areas:
        _show_area(area)
    show_features(report.features)
    show_queues(report.queues)
    show_datasets(report.datasets)
    readers = (
        (reader["name"], reader["op"], _attributes({k: v for k, v in reader.items() if k not in ("name", "op")}))
        for reader in report.readers
    )
    table("Readers", ["node", "op", "attributes"], readers, most=8)
    files = (
        (_access(effect), effect.path or "(named at run time)", effect.node, effect.op)
        for effect in sorted(report.side_effects, key=lambda effect: effect.reads)
    )
    table("Files and connections", [" ", "path", "node", "op"], files, most=12)
    table("Nodes", ["name", "op", "inputs"], ((n.name, n.op, ", ".join(n.inputs)) for n in report.node_list or ()))


def _access(effect: SideEffect) -> str:
    if effect.connects:
        return "connects"
    return "writes" if effect.writes else "reads"
