"""The model in a file: what its outputs need, without savers, optimiser slots or other signatures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfctl.findings import Finding, TfctlError, as_warnings, note
from tfctl.graphs.analysis.dataflow import value_sources
from tfctl.graphs.analysis.features import Feature, parsed_features
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, text_attribute
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.passes.inline import inlined
from tfctl.inspecting.flops import count_flops
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Ref


@dataclass(frozen=True, kw_only=True)
class InputFeature(Feature):
    #: The tensor that takes the Examples. None if the graph reads them by itself.
    input: str | None


def input_features(model: Model, inputs: Iterable[Ref]) -> list[InputFeature]:
    """Those of the likely inputs and of every signature's, or failing these, all that the graph parses."""
    index = model.index
    if not index.has_op(traits.EXAMPLE_PARSERS):
        return []
    keyed = (Ref.parse(spec.name) for signature in model.signatures.values() for spec in signature.inputs.values())
    # Signatures often take the same Examples, each through an input of its own. The first stands for them all.
    first_input: dict[tuple[Feature, ...], str | None] = {}
    for ref in dict.fromkeys([*inputs, *keyed]):
        if features := parsed_features(index, ref):
            first_input.setdefault(tuple(features), str(ref))
    found = first_input or {tuple(parsed_features(index, None)): None}
    return [InputFeature(**vars(feature), input=name) for features, name in found.items() for feature in features]


def elements_of(scope: Scope, name: str) -> int:
    """Of a constant or a variable."""
    value = scope.constant(Ref(name, 0))
    shape = value.tensor_shape if value else attribute(scope.nodes[name], "shape").shape
    return 0 if shape.unknown_rank else constants.elements(shape)


class Description:
    def __init__(self, model: Model, outputs: Sequence[Ref]) -> None:
        self.findings: list[Finding] = []
        try:
            model = inlined(model, model.index.needed_by(outputs))
        except TfctlError as failure:  # a damaged call stays as it is
            self.findings += as_warnings(failure.findings)
        #: With the calls that the outputs need inlined.
        self.model, self.outputs = model, outputs
        #: By scope, the nodes that the outputs' values depend on.
        self.sources = value_sources(model.index, outputs)
        #: The elements of each parameter.
        self.parameters = dict(self._variables()) or dict(self._float_constants())
        self.flops = count_flops(model, self.sources)
        if name := self.flops.unknown_at:
            self.findings.append(
                note("unknown-flops", f"FLOPs are not counted: at {name}, {self.flops.reason}", "", name)
            )

    def _with_op(self, ops: frozenset[str]) -> list[tuple[Scope, str]]:
        return [(scope, name) for scope, names in self.sources.items() for name in scope.with_op(ops) if name in names]

    def _variables(self) -> Iterator[tuple[tuple[Scope, str], int]]:
        seen = set()  # nodes with one shared name are one variable
        for scope, name in self._with_op(traits.VARIABLES):
            shared_name = text_attribute(scope.nodes[name], "shared_name") or scope.label(name)
            if shared_name not in seen and dtypes.is_float(dtype_attribute(scope.nodes[name])):  # not a seed or a step
                seen.add(shared_name)
                yield (scope, name), elements_of(scope, name)

    def _float_constants(self) -> Iterator[tuple[tuple[Scope, str], int]]:
        for scope, name in self._with_op(frozenset({"Const"})):
            if dtypes.is_float(dtype_attribute(scope.nodes[name])):
                yield (scope, name), elements_of(scope, name)

    def count_ops(self, nodes: set[str]) -> dict[str, int]:
        """Of these top-level nodes, and of the bodies of their loops and branches."""
        ops = Counter[str]()
        for scope, _ in self.model.index.scopes_run_by(nodes):
            names = sorted(nodes) if scope is self.model.index else scope.nodes
            ops.update(scope.ops[name] for name in names if not self.model.is_glue(name, scope))
        return dict(ops.most_common())

    def ops(self) -> dict[str, int]:
        return self.count_ops(self.model.index.needed_by(self.outputs))
