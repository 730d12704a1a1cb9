"""What each node of a graph is for: the model itself, a chore around it, or its loss.

The roles follow the data. A real input meets the weights somewhere, a label only meets the model's result, and what
depends on a label is a loss or a metric.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import CONTROL, Ref

_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients|gradient_tape)(?:_\d+)?/")
_CHORE_SCOPE = re.compile(
    r"(?:^|/)(?:save|Initializer|IsInitialized|report_uninitialized_\w+|zero_fraction|Assert|assert_\w+"
    r"|Adam|Adagrad|Ftrl|RMSProp|Momentum)(?:_\d+)?/|^saver_filename$"
)
_LOSS_NAME = re.compile(
    r"(?:^|[/_])(?:loss(?:es)?|cost|xent|cross_?entropy|accuracy|metrics?|regulariz\w+|summar(?:y|ies))(?:$|[/_\d])",
    re.IGNORECASE,
)
_LABEL_NAME = re.compile(r"label|target|truth|(?:^|/)y(?:_|_true|[-_]input)?$", re.IGNORECASE)


class Roles:
    """Each attribute is a set of node names, unless it says otherwise."""

    def __init__(self, index: GraphIndex) -> None:
        self.index, self.ops = index, index.ops
        self._queues = self._with_op(traits.PIPELINE_ENDS)
        self.gradients = index.descendants(self._named(_GRADIENT_SCOPE) | self._with_op(traits.TRAINING_STEPS))
        chore_ops = {op for op in index.by_op if op in traits.CHORES or traits.handles_dataset(op)}
        chores = self._named(_CHORE_SCOPE) | self._with_op(chore_ops) | set(self._wrapped_chores())
        self.chores = index.descendants(chores - self._queues, stop=self._queues) | self.gradients
        sources = (self._queues | self._with_op({*traits.PLACEHOLDERS, "_Arg"})) - self.chores
        blind = self.chores | self._with_op(traits.SHAPE_ONLY)
        self.data = index.descendants(sources, stop=blind)
        #: What takes data from an input outside every scope, as opposed to the inside of an imported module.
        top = {name for name in sources if "/" not in name}
        self.from_top = self.data if top == sources else index.descendants(top, stop=blind)
        self.weights = self._weights()
        self.meets_weight = {user for name in self.weights for user in index.data_users(name) if user in self.data}
        self.learned = index.descendants(self.meets_weight, stop=blind)
        self.before_weight = self._upstream(self.meets_weight)
        #: The tensors at which data enters, and those of them that are labels.
        self.entries = [ref for name in index.nodes if name in sources for ref in self._used_outputs(name)]
        self.labels = self._labels()
        self.losses = index.descendants(self._loss_starts())

    def _with_op(self, ops: Container[str]) -> set[str]:
        return set(self.index.with_op(ops))

    def _named(self, pattern: re.Pattern[str]) -> set[str]:
        return {name for name in self.ops if pattern.search(name)}

    def sources_of(self, name: str) -> list[str]:
        return [ref.node for ref in self.index.inputs[name] if ref.index != CONTROL and ref.node in self.ops]

    def _upstream(self, roots: Iterable[str]) -> set[str]:
        """What the roots take data from, not counting themselves."""
        return set(walk((source for root in roots for source in self.sources_of(root)), self.sources_of))

    def _wrapped_chores(self) -> Iterator[str]:
        """TF2 wraps its savers and table initialisers in functions, whose results nothing uses."""
        wrapped = traits.SAVES | traits.RESTORES | traits.TABLE_INITIALIZERS
        for name in self.index.with_op(traits.CALLS):
            if not self.index.data_users(name) and wrapped & self.index.ops_needed_by([name]):
                yield name

    def _weights(self) -> set[str]:
        """Variables, float constants of more than one element, and mere views of them."""
        found = self._with_op(traits.VARIABLES)
        for name in self.index.by_op.get("Const", ()):
            value = attribute(self.index.nodes[name], "value").tensor
            if dtypes.is_float(dtypes.name(value.dtype)) and constants.elements(value.tensor_shape) > 1:
                found.add(name)
        views = self._with_op(traits.WEIGHT_VIEWS) - self.data
        return set(walk(found, lambda name: views.intersection(self.index.data_users(name))))

    def _readers(self, ref: Ref) -> set[str]:
        return {edge.node for edge in self.index.readers_of(ref)}

    def _used_outputs(self, name: str) -> list[Ref]:
        refs = self.index.outputs(name)
        if name in self._queues:
            return [ref for ref in refs if self._readers(ref) - self.chores]
        return refs if name in self.index.consumers or "/" not in name else []

    def reaches_weights(self, ref: Ref) -> bool:
        return any(name in self.meets_weight or name in self.before_weight for name in self._readers(ref))

    def _labels(self) -> set[Ref]:
        if not self.gradients:
            return set()
        trained = self._upstream(self.gradients) | self.gradients
        labels = set()
        for ref in self.entries:
            unweighted = bool(self.meets_weight) and not self.reaches_weights(ref)
            meets_training = bool(self._readers(ref) & trained or _LABEL_NAME.search(ref.node))
            if "label" in ref.node.lower() or (unweighted and meets_training):
                labels.add(ref)
        return labels

    def _squares_a_difference(self, name: str) -> bool:
        return any(self.ops[source] == "Sub" for source in self.sources_of(name))

    def _loss_starts(self) -> set[str]:
        starts = {name for ref in self.labels for name in self._readers(ref)}
        if not self.meets_weight:
            return starts
        suspects = self._with_op(traits.LOSSES)
        suspects |= {name for name in self._named(_LOSS_NAME) - self.meets_weight if self.sources_of(name)}
        if self.gradients:
            suspects |= {name for name in self._with_op({"Square", "Pow"}) if self._squares_a_difference(name)}
        return starts | (suspects - self.before_weight - self.chores - self._queues)
