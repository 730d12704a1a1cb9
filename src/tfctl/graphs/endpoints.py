"""Guessing a graph's real inputs and outputs among its savers, initialisers, summaries, losses and gradients.

A signature settles it. Otherwise the guess follows the data: a real input meets the weights somewhere, a label only
meets the model's result, and what depends on a label is a loss or a metric.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from tfctl.graphs.index import BACK_EDGES, PLACEHOLDERS, VARIABLES, GraphIndex, attribute
from tfctl.graphs.model import Model
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import CONTROL, Ref

_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradients|gradient_tape)(?:_\d+)?/")
_CHORE_SCOPE = re.compile(
    r"(?:^|/)(?:save|Initializer|IsInitialized|report_uninitialized_\w+|zero_fraction|Assert|assert_\w+|Adam|Adagrad|Ftrl|RMSProp|Momentum)(?:_\d+)?/|^saver_filename$|/Read/(?:ReadVariableOp|Identity)"
)
_LOSS_NAME = re.compile(
    r"(?i)(?:^|[/_])(?:loss(?:es)?|cost|xent|cross_?entropy|accuracy|metrics?|regulariz\w+|summar(?:y|ies))(?:$|[/_\d])"
)
_LABEL_NAME = re.compile(r"(?i)label|target|truth|(?:^|/)y(?:_|_true|[-_]input)?$")
_OUTPUT_NAME = re.compile(r"(?i)pred|prob|out|logit|softmax|score|final|result|class|embed|^y$|^y_")
_CHORE_OP = re.compile(
    r"Assign|Save|Restore|Summary|Apply|Scatter(?!Nd$)|Enqueue|Queue(?!Dequeue)|Assert|Initializ|Dataset|^Iterator(?!GetNext)|Reader"
    r"|Stage$|(?:Stage|Map|MapIncomplete)(?:Size|Clear)$|LookupTable(?:Import|Export|Insert)|ShardedFile|Checkpoints|^NoOp$"
)
_WRAPPED_CHORES = ("SaveV2", "RestoreV2", "InitializeTable", "LookupTableImport")
_SOURCE_OP = re.compile(r"^Placeholder(?:V2)?$|QueueDequeue|^IteratorGetNext(?:Sync)?$|Unstage|^_Arg$")
_LOSS_OP = re.compile(r"CrossEntropy|CTCLoss|^L2Loss$|^SquaredDifference$|^InTopK")
_HEADS = frozenset({"Softmax", "Sigmoid", "ArgMax", "TopKV2"})
_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_WEIGHT_VIEWS = frozenset(
    {
        "Identity",
        "ReadVariableOp",
        "Enter",
        "Switch",
        "Cast",
        "Reshape",
        "Transpose",
        "ConcatV2",
        "Dequantize",
        "ExpandDims",
    }
)
#: What a loss does to the model's result before it meets the labels.
_LOSS_STEPS = frozenset(
    {"Reshape", "Log", "LogSoftmax", "Neg", "Cast", "Minimum", "Maximum", "ClipByValue", "Sub", "Squeeze", "Transpose"}
    | {
        "Exp",
        "Log1p",
        "Select",
        "SelectV2",
        "GreaterEqual",
        "Slice",
        "StridedSlice",
        "ExpandDims",
        "Abs",
        "Pow",
        "Square",
    }
)
_PLUMBING = frozenset({"Switch", "RefSwitch", "Enter", "NextIteration", "LoopCond", "Const", "PlaceholderWithDefault"})

# What is known of a node, as bits.
_CHORE, _GRADIENT, _DATA, _WEIGHT, _MEETS_WEIGHT, _LEARNED, _BEFORE_WEIGHT, _TRAINED, _LOSS, _KEPT, _TO_LOSS = (
    1 << n for n in range(11)
)
_FROM_TOP = 1 << 11  # takes data from an input outside every scope, not from the inside of an imported module


@dataclass(frozen=True)
class Endpoints:
    """Likeliest first."""

    inputs: list[Ref]
    outputs: list[Ref]


def likely_endpoints(model: Model) -> Endpoints:
    signatures = [default] if (default := model.signature()) else list(model.signatures.values())
    inputs = [Ref.parse(spec.name) for signature in signatures for spec in signature.inputs.values()]
    outputs = [Ref.parse(spec.name) for signature in signatures for spec in signature.outputs.values()]
    if outputs := [ref for ref in dict.fromkeys(outputs) if model.index.has(ref)]:
        return Endpoints([ref for ref in dict.fromkeys(inputs) if model.index.has(ref)], outputs)
    guess = _Guess(model.index)
    outputs = guess.outputs()
    return Endpoints(guess.inputs(outputs), outputs)


@cache
def _is(pattern: re.Pattern[str], op: str) -> bool:
    return bool(pattern.search(op))


def is_queue(op: str) -> bool:
    """Whether an op takes its data from a queue, an iterator or a staging area, and so waits for ever on its own."""
    return _is(_SOURCE_OP, op) and op not in (*PLACEHOLDERS, "_Arg")


class _Guess:
    def __init__(self, index: GraphIndex) -> None:
        self.index, self.ops = index, index.ops
        self.order = index.order if len(index.order) == len(index.nodes) else list(index.nodes)
        self.sources = {
            name: [ref.node for ref in refs if ref.index != CONTROL and ref.node in self.ops]
            for name, refs in index.inputs.items()
        }
        self.bits = dict.fromkeys(self.ops, 0)
        self.training = False
        self.labels: set[Ref] = set()
        self.entries: list[Ref] = []
        self._follow_data()
        self._look_ahead()
        self._mark_losses()

    def _is_weight(self, name: str) -> bool:
        if self.ops[name] != "Const":
            return self.ops[name] in VARIABLES
        value = attribute(self.index.nodes[name], "value").tensor
        return dtypes.is_float(dtypes.name(value.dtype)) and constants.elements(value.tensor_shape) > 1

    def _calls_a_chore(self, name: str) -> bool:
        """TF2 wraps its savers and table initialisers in functions, whose results nothing uses."""
        if any(edge.source_index != CONTROL for edge in self.index.consumers.get(name, ())):
            return False
        return any(op.startswith(_WRAPPED_CHORES) for op in self.index.ops_needed_by([name]))

    def _follow_data(self) -> None:
        bits = self.bits
        for name in self.order:
            op, incoming = self.ops[name], 0
            for source in self.sources[name]:
                incoming |= bits[source]
            own = incoming & (_CHORE | _GRADIENT)
            if "/" in name or name == "saver_filename":
                own |= (
                    _CHORE | _GRADIENT if _GRADIENT_SCOPE.search(name) else _CHORE if _CHORE_SCOPE.search(name) else 0
                )
            if _is(_SOURCE_OP, op):
                own = _DATA | _FROM_TOP * ("/" not in name) if is_queue(op) or not own else own
            elif _is(_CHORE_OP, op) or (op.endswith("PartitionedCall") and self._calls_a_chore(name)):
                own |= _CHORE | (_GRADIENT if "Apply" in op else 0)
            elif op not in _SHAPE_OPS:
                own |= incoming & (_DATA | _LEARNED | _FROM_TOP)
                if incoming & _DATA and incoming & _WEIGHT and not own & _CHORE:
                    own |= _MEETS_WEIGHT | _LEARNED
                elif (incoming & _WEIGHT and op in _WEIGHT_VIEWS) or (not incoming and self._is_weight(name)):
                    own |= _WEIGHT
            self.training |= bool(own & _GRADIENT)
            bits[name] = own

    def _look_ahead(self) -> None:
        bits = self.bits
        for name in reversed(self.order):
            own = bits[name]
            ahead = _TRAINED if own & (_GRADIENT | _TRAINED) else 0
            if own & (_MEETS_WEIGHT | _BEFORE_WEIGHT) and not own & _CHORE:
                ahead |= _BEFORE_WEIGHT
            if ahead:
                for source in self.sources[name]:
                    bits[source] |= ahead

    def _use_of(self, ref: Ref) -> int:
        use = 0
        for edge in self.index.readers_of(ref):
            use |= self.bits[edge.node] | _KEPT * (not self.bits[edge.node] & _CHORE)
        return use

    def _mark_losses(self) -> None:
        bits, index = self.bits, self.index
        learns = any(own & _MEETS_WEIGHT for own in bits.values())
        for name in (name for name in self.ops if _is(_SOURCE_OP, self.ops[name]) and not bits[name] & _CHORE):
            for number in range(len(index.output_types(name) or [0])):
                ref = Ref(name, number)
                use = self._use_of(ref)
                if use & _KEPT or (not is_queue(self.ops[name]) and (use or "/" not in name)):
                    self.entries.append(ref)
                unweighted = learns and not use & (_MEETS_WEIGHT | _BEFORE_WEIGHT)
                if (unweighted and use & _TRAINED) or (
                    self.training and (unweighted or "label" in name.lower()) and _LABEL_NAME.search(name)
                ):
                    self.labels.add(ref)
        seeds = [edge.node for ref in self.labels for edge in index.readers_of(ref)]
        for name, op in self.ops.items():
            if learns and not bits[name] & (_BEFORE_WEIGHT | _CHORE) and not _is(_SOURCE_OP, op):
                squared_error = (
                    self.training and op in ("Square", "Pow") and any(self.ops[s] == "Sub" for s in self.sources[name])
                )
                if (
                    squared_error
                    or _is(_LOSS_OP, op)
                    or (self.sources[name] and not bits[name] & _MEETS_WEIGHT and _LOSS_NAME.search(name))
                ):
                    seeds.append(name)
        for name in index.descendants(seeds) if seeds else ():
            bits[name] |= _LOSS

    def _is_plumbing(self, name: str) -> bool:
        op, sources = self.ops[name], self.sources[name]
        if op in _PLUMBING or op in VARIABLES or op in PLACEHOLDERS or self.bits[name] & _WEIGHT:
            return True
        if op == "Identity" and sources and (self.ops[sources[0]] == "Switch" or name.endswith("/pred_id")):
            return True
        types = self.index.output_types(name)
        return types is not None and all(dtypes.name(dtype) in dtypes.OPAQUE for dtype in types)

    def _ends(self) -> list[str]:
        """The last nodes of the model proper, walking back from whatever was set aside."""
        bits, ends = self.bits, []
        used = {
            source
            for name, sources in self.sources.items()
            if not bits[name] & _GRADIENT and "Summary" not in self.ops[name] and self.ops[name] != "_Retval"
            for source in sources
        }
        for name in reversed(self.order):
            own, op = bits[name], self.ops[name]
            if own & (_CHORE | _LOSS):
                passed = _TO_LOSS if own & _LOSS and not own & _CHORE else 0
            elif own & _KEPT or op in BACK_EDGES:
                passed = _KEPT
                if (
                    own & _TO_LOSS
                    and own & _LEARNED
                    and not own & _BEFORE_WEIGHT
                    and (own & _MEETS_WEIGHT or op in _HEADS)
                ):
                    ends.append(name)
            else:
                feeds_loss = own & _TO_LOSS and own & _DATA and op not in _LOSS_STEPS
                is_end = (
                    name not in used or feeds_loss or (op in _HEADS and own & _LEARNED)
                ) and not self._is_plumbing(name)
                passed = _KEPT if is_end and op not in _SHAPE_OPS else own & _TO_LOSS if op not in _SHAPE_OPS else 0
                if is_end:
                    ends.append(name)
            if passed:
                for source in self.sources[name]:
                    bits[source] |= passed
        return ends[::-1]

    def _score(self, name: str) -> int:
        own, op, base = self.bits[name], self.ops[name], name.rpartition("/")[2]
        chosen = re.sub(r"_\d+$", "", base).lower() not in (
            op.lower(),
            op.lower().removesuffix("v2"),
            "truediv",
            "strided_slice",
            "concat",
        )
        hints = (
            bool(_OUTPUT_NAME.search(base)) * 4
            + bool(_OUTPUT_NAME.search(name))
            + bool(own & _FROM_TOP)
            + chosen * 2
            + (op in _HEADS) * 2
        )
        return bool(own & _LEARNED) * 32 + bool(own & _DATA) * 16 + hints

    def outputs(self) -> list[Ref]:
        ends = self._ends()
        for wanted in (_LEARNED if self.training else 0, _DATA if self.training or len(ends) > 8 else 0):
            ends = [name for name in ends if self.bits[name] & wanted] or ends
        ends = [name for name in ends if self.ops[name] != "Exit"] or ends  # a loop leaves its counters unused
        if not ends:
            sinks = [
                name for name in self.order if self.index.output_types(name) != [] and name not in self.index.consumers
            ]
            ends = [name for name in sinks if not self.bits[name] & _CHORE] or sinks
        ends.sort(key=self._score, reverse=True)
        return [Ref(name, number) for name in ends for number in range(self._useful_outputs(name))]

    def _useful_outputs(self, name: str) -> int:
        if re.match(r"FusedBatchNorm|Merge|.*CrossEntropy", self.ops[name]):
            return 1
        return len(self.index.output_types(name) or [0])

    def inputs(self, outputs: list[Ref]) -> list[Ref]:
        index = self.index
        defaults = [
            Ref(name, 0) for name in index.by_op.get("PlaceholderWithDefault", ()) if not self.bits[name] & _CHORE
        ]
        entries = self.entries + defaults
        if len(entries) < 2:
            return entries
        needed = index.ancestors(
            (ref.node for ref in outputs), {ref for ref in entries if is_queue(self.ops[ref.node])}
        )
        needed |= {ref.node for ref in entries for edge in index.readers_of(ref) if edge.node in needed}

        def rank(ref: Ref) -> tuple[bool, ...]:
            node = index.nodes[ref.node]
            is_flag = dtypes.name(index.type_of(ref)) == "bool" or bool(
                re.search(r"(?i)keep_prob|dropout|rate|training|phase", ref.node)
            )
            has_default = node.op == "PlaceholderWithDefault"
            return (
                ref in self.labels or ref.node not in needed,
                ref not in self.labels,
                has_default,
                is_flag,
                not self._use_of(ref) & (_MEETS_WEIGHT | _BEFORE_WEIGHT),
            )

        return sorted(entries, key=rank)
