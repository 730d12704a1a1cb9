"""Putting a model behind the area, through the importer's input map."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tfctl.execution.feeds.adapting import Adapting, adapt
from tfctl.execution.feeds.values import Feeding, to_arrays
from tfctl.execution.resolving import resolve
from tfctl.execution.runner import Host
from tfctl.findings import Finding, usage
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.features import Feature, features_of, with_features
from tfctl.graphs.analysis.shapes import describe
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.notation import flag
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref, TensorSpec
from tfctl.staging.options import StagedModel

if TYPE_CHECKING:
    from tfctl.staging.items.source import ItemSource

_SCOPE = "model"
_RECORD = re.compile(r"record(?:\.(.+))?")


class Splice:
    def __init__(
        self,
        model: Model,
        options: StagedModel,
        place: Place,
        label: str = "",
        likely_feed: str = "record",
    ) -> None:
        """`label` names a field that each take fetches too. `likely_feed` is the VALUE that hints offer."""
        self.label = label
        self.options = options
        resolved = resolve(model, options)
        #: Each input that takes the items, and the name of the part that it takes.
        self._parts: dict[Ref, str] = {}
        for ref, (_, value) in resolved.feeds.items():
            if match := _RECORD.fullmatch(value.text):
                self._parts[ref] = match[1] or ""
        self.plan = resolved.plan(place, sample_value=likely_feed)
        if not self._parts:
            inputs = [*resolved.feeds, *likely_endpoints(model).inputs]
            hint = (
                f"Feed them to one: {flag('--feed', f'{inputs[0]}={likely_feed}')}"
                if inputs
                else "The model has no input."
            )
            raise usage("no input of the model takes the items", hint, "--feed")
        if options.normalization and not any(dtypes.is_float(resolved.feeds[ref][0].dtype) for ref in self._parts):
            raise usage("--normalize applies to float inputs, and the records feed none", "", "--normalize")
        index = resolved.model.index
        needed = index.needed_by([ref for ref, _ in resolved.fetches], list(resolved.feeds))
        self._specs = {ref: with_features(spec, index, needed) for ref, (spec, _) in resolved.feeds.items()}
        self._feeding = Feeding()
        others = {
            ref: (self._specs[ref], value) for ref, (_, value) in resolved.feeds.items() if ref not in self._parts
        }
        self._values = to_arrays(others, feeding=self._feeding)
        #: Each part of a record that is used, and the features that the model parses from it.
        self.parsed_from: dict[str, list[Feature]] = {label: []} if label else {}
        for ref, part in self._parts.items():
            self.parsed_from.setdefault(part, []).extend(features_of(self._specs[ref]))
        #: Each part whose values must fit an input's dtype, with that input.
        self.casts = [] if options.cast else self.inputs
        #: Each fetch with its key in the signature, and each one's name in an .npz file.
        self.fetches, self.names = resolved.tensors, resolved.labels
        self.can_block = any(scope.with_op(traits.BLOCKING) for scope in self.plan.editor.graph.scopes)
        #: Whether an input has a batch axis, so that a scalar that comes out is a whole batch's. `host` finds out.
        self.takes_batches = False
        self.findings: list[Finding] = []
        self.failure_hint = ""
        #: The parts whose channels have been moved before the area, if that was asked for.
        self.turned: Collection[str] = ()

    @property
    def inputs(self) -> list[tuple[str, TensorSpec]]:
        """Each part that is fed, with the input that takes it."""
        return [(part, self._specs[ref]) for ref, part in self._parts.items()]

    def _adapt(self, builder: Builder, part: TensorSpec, target: TensorSpec, batch: int, is_turned: bool) -> str:
        how = Adapting(self.options.normalization, self.options.channels_last and not is_turned, self.options.cast)
        tensor, has_batch = adapt(builder, part, target, batch, how)
        self.takes_batches |= has_batch
        if has_batch and target.shape and target.shape[0] not in (None, batch):
            # Most such graphs take any batch, so this is only worth saying if the run fails.
            self.failure_hint = f"The input is {describe(target)}: try --batch-size {target.shape[0]}."
        return tensor

    def add_labels(self, builder: Builder, source: ItemSource, taken: Sequence[str]) -> list[str]:
        """The tensor of a batch's labels, one for each record, if they are wanted."""
        if not self.label:
            return []
        column = source.add_part(builder, taken, self.label)
        shape = [dim or 1 for dim in column.shape or ()]
        return [builder.reshape(column.name, [-1, *shape], dtype=column.dtype, name="label")]

    def host(self, builder: Builder, source: ItemSource, taken: Sequence[str]) -> Host:
        """The builder's graph, with what turns the tensors in `taken` into the model's inputs."""
        sources = {}
        self.findings = list(self._feeding.findings)  # a sweep builds the graph many times
        for ref, value in self._values.items():
            sources[ref] = builder.constant(value, self._specs[ref].dtype, name="input/value")
        ranks = set()
        for ref, part in self._parts.items():
            column = source.add_part(builder, taken, part)
            ranks.add(len(column.shape or ()))
            sources[ref] = self._adapt(builder, column, self._specs[ref], source.batch_size, part in self.turned)
        if self.options.channels_last and 3 not in ranks:
            hint = "Give the field a shape of channels, height and width, such as 3x32x32."
            raise usage("--channels-last needs records of three dimensions", hint, "--channels-last")
        refs = {ref: Ref.parse(name) for ref, name in sources.items()}
        return Host(graph_def=builder.graph_def, scope=_SCOPE, sources=refs, failure_hint=self.failure_hint)
