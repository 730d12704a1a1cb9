"""What each node of a graph is for: the model itself, a chore around it, or its loss.

The roles follow the data. A real input meets the weights somewhere, a label only meets the model's result, and what
depends on a label is a loss or a metric.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator

from tfctl.graphs.ir.index import PLACEHOLDERS, VARIABLES, GraphIndex, attribute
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
_CHORE_OP = re.compile(
    r"Assign|Save|Restore|Summary|Apply|^(?:Resource)?Scatter(?!Nd$)|Assert|Initializ|ShardedFile|Checkpoints|^NoOp$"
    r"|Queue(?!Dequeue)|Dataset|^Iterator(?!GetNext)|Reader(?!Read)|LookupTable(?:Import|Export|Insert)"
    r"|Stage$|(?:Stage|Map|MapIncomplete)(?:Size|Clear)$"
)
_QUEUE_OP = re.compile(r"QueueDequeue|^IteratorGetNext(?:Sync)?$|Unstage|^ReaderRead")
_LOSS_OP = re.compile(r"CrossEntropy|CTCLoss|^L2Loss$|^SquaredDifference$|^InTopK")
_WRAPPED_CHORES = ("SaveV2", "RestoreV2", "InitializeTable", "LookupTableImport")
#: Their result says nothing of their input's values.
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_WEIGHT_VIEW = re.compile("Identity|ReadVariableOp|Enter|Switch|Cast|Reshape|Transpose|ConcatV2|Dequantize|ExpandDims")


def is_queue(op: str) -> bool:
    """Whether an op takes its data from a queue, a reader, an iterator or a staging area."""
    return bool(_QUEUE_OP.search(op))


class Roles:
    """Each attribute is a set of node names, unless it says otherwise."""

    def __init__(self, index: GraphIndex) -> None:
        self.index, self.ops = index, index.ops
        self._queues = self._with_op(_QUEUE_OP)
        self.gradients = self._downstream(self._named(_GRADIENT_SCOPE) | self._with_op(re.compile("Apply")))
        chores = self._named(_CHORE_SCOPE) | self._with_op(_CHORE_OP) | set(self._wrapped_chores())
        self.chores = self._downstream(chores - self._queues, stop=self._queues) | self.gradients
        sources = (self._queues | set(index.with_op({*PLACEHOLDERS, "_Arg"}))) - self.chores
        blind = self.chores | set(index.with_op(SHAPE_OPS))
        self.data = self._downstream(sources, stop=blind)
        #: What takes data from an input outside every scope, as opposed to the inside of an imported module.
        top = {name for name in sources if "/" not in name}
        self.from_top = self.data if top == sources else self._downstream(top, stop=blind)
        self.weights = self._weights()
        self.meets_weight = {user for name in self.weights for user in self._users(name) if user in self.data}
        self.learned = self._downstream(self.meets_weight, stop=blind)
        self.before_weight = self._upstream(self.meets_weight)
        #: The tensors at which data enters, and those of them that are labels.
        self.entries = [ref for name in index.nodes if name in sources for ref in self._used_outputs(name)]
        self.labels = self._labels()
        self.losses = self._downstream(self._loss_starts())

    def _with_op(self, pattern: re.Pattern[str]) -> set[str]:
        return {name for op, names in self.index.by_op.items() if pattern.search(op) for name in names}

    def _named(self, pattern: re.Pattern[str]) -> set[str]:
        return set(filter(pattern.search, self.ops))

    def _users(self, name: str) -> Iterator[str]:
        return (edge.node for edge in self.index.consumers.get(name, ()) if edge.source_index != CONTROL)

    def sources_of(self, name: str) -> list[str]:
        return [ref.node for ref in self.index.inputs[name] if ref.index != CONTROL and ref.node in self.ops]

    def _downstream(self, roots: Iterable[str], stop: Container[str] = ()) -> set[str]:
        return self.index.descendants(roots, stop)

    def _upstream(self, roots: Iterable[str]) -> set[str]:
        """What the roots take data from, not counting themselves."""
        found, stack = set[str](), list(roots)
        while stack:
            fresh = set(self.sources_of(stack.pop())) - found
            found |= fresh
            stack += fresh
        return found

    def _wrapped_chores(self) -> Iterator[str]:
        """TF2 wraps its savers and table initialisers in functions, whose results nothing uses."""
        for name in self.index.with_op({"PartitionedCall", "StatefulPartitionedCall"}):
            unused = next(self._users(name), None) is None
            if unused and any(op.startswith(_WRAPPED_CHORES) for op in self.index.ops_needed_by([name])):
                yield name

    def _weights(self) -> set[str]:
        """Variables, float constants of more than one element, and mere views of them."""
        found = set(self.index.with_op(VARIABLES))
        for name in self.index.by_op.get("Const", ()):
            value = attribute(self.index.nodes[name], "value").tensor
            if dtypes.is_float(dtypes.name(value.dtype)) and constants.elements(value.tensor_shape) > 1:
                found.add(name)
        views = self._with_op(_WEIGHT_VIEW) - self.data
        return self._downstream(found, stop=self.ops.keys() - views) if found else found

    def _readers(self, ref: Ref) -> set[str]:
        return {edge.node for edge in self.index.readers_of(ref)}

    def _used_outputs(self, name: str) -> list[Ref]:
        refs = [Ref(name, number) for number in range(len(self.index.output_types(name) or [0]))]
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
            if "label" in ref.node.lower() or (
                unweighted and (self._readers(ref) & trained or _LABEL_NAME.search(ref.node))
            ):
                labels.add(ref)
        return labels

    def _loss_starts(self) -> set[str]:
        starts = {name for ref in self.labels for name in self._readers(ref)}
        if not self.meets_weight:
            return starts
        suspects = self._with_op(_LOSS_OP)
        suspects |= {name for name in self._named(_LOSS_NAME) - self.meets_weight if self.sources_of(name)}
        for name in self.index.with_op({"Square", "Pow"}) if self.gradients else ():
            if any(self.ops[source] == "Sub" for source in self.sources_of(name)):  # a squared error
                suspects.add(name)
        return starts | (suspects - self.before_weight - self.chores - self._queues)
