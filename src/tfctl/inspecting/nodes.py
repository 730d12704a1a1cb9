"""Single nodes, for --node and --nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tfctl.findings import Exit, TfctlError
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.attributes import noted_shape, show_attribute
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.names import Names, Side, ambiguous
from tfctl.runtime import dtypes, protos
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


@dataclass(frozen=True)
class NodeLine:
    name: str
    op: str
    device: str
    inputs: list[str]


@dataclass(frozen=True)
class NodeDetail(NodeLine):
    #: Where the file has a node that is inside a function, as node@function.
    origin: str | None
    attributes: dict[str, str]
    producers: list[TensorSpec]
    outputs: list[TensorSpec]
    consumers: list[str]


def node_line(node: protos.NodeDef) -> NodeLine:
    return NodeLine(name=node.name, op=node.op, device=node.device, inputs=list(node.input))


def _detail(
    model: Model, scope: Scope, name: str, spec_of: Callable[[Ref], TensorSpec], prefix: str = ""
) -> NodeDetail:
    node, origin = scope.nodes[name], model.origin(name, scope)

    def producer(ref: Ref) -> TensorSpec:
        return TensorSpec(f"^{prefix}{ref.node}", "", None) if ref.index == CONTROL else spec_of(ref)

    return NodeDetail(
        **vars(replace(node_line(node), name=prefix + name)),
        origin=str(origin) if origin.node and origin.function else None,
        attributes={key: show_attribute(value) for key, value in sorted(node.attr.items())},
        producers=list(map(producer, scope.inputs[name])),
        outputs=[spec_of(Ref(name, number)) for number in range(len(scope.output_types(name) or ()))],
        consumers=list(dict.fromkeys(prefix + edge.node for edge in scope.consumers.get(name, ()))),
    )


def _enclosed_detail(model: Model, path: str, scope: Scope, name: str) -> NodeDetail:
    """TensorFlow infers no shape inside a loop or a branch, so these are the ones that the file notes."""
    prefix = path.removesuffix(name)

    def spec_of(ref: Ref) -> TensorSpec:
        shape = noted_shape(scope.nodes[ref.node], ref.index) if ref.node in scope.nodes else None
        label = f"{prefix}{ref}" if ref.node in scope.nodes else f"(the argument {ref.node})"
        return TensorSpec(label, dtypes.name(scope.type_of(ref)), shape)

    return _detail(model, scope, name, spec_of, prefix)


def node_detail(model: Model, typed: str, specs: Specs) -> NodeDetail:
    names, bare = Names(model, model.signature()), Ref.parse(typed).node
    if not isinstance(names.find(bare, "node", Side.OUTPUT), Ref) and (inside := names.find_enclosed(bare)):
        if len(inside) > 1:
            raise TfctlError(Exit.USAGE, ambiguous(typed, "node", [each.path for each in inside]))
        return _enclosed_detail(names.model, inside[0].path, inside[0].scope, inside[0].name)
    name = names.node(typed, "node")
    names.check()
    if names.model.is_inner(name):
        model, specs = names.model, Specs(names.model)
    return _detail(model, model.index, name, specs.__getitem__)
