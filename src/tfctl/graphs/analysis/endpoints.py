"""A graph's real inputs and outputs. A signature settles it; otherwise they are ranked by their nodes' roles."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfctl.graphs.analysis.roles import SHAPE_OPS, Roles, is_queue
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import BACK_EDGES, PLACEHOLDERS
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref

_OUTPUT_NAME = re.compile(r"pred|prob|out|logit|softmax|score|final|result|class|embed|^y$|^y_", re.IGNORECASE)
_SETTING_NAME = re.compile(r"keep_prob|dropout|rate|training|phase", re.IGNORECASE)
_HEADS = frozenset({"Softmax", "Sigmoid", "ArgMax", "TopKV2"})
#: What a loss does to the model's result before it meets the labels.
_LOSS_STEP = re.compile(
    "Reshape|Squeeze|ExpandDims|Transpose|Cast|Slice|StridedSlice|Select|SelectV2|GreaterEqual|Minimum|Maximum"
    "|ClipByValue|Log|Log1p|LogSoftmax|Exp|Neg|Sub|Abs|Pow|Square"
)
_PLUMBING = frozenset({"Switch", "RefSwitch", "Enter", "LoopCond", "Const", "PlaceholderWithDefault", *PLACEHOLDERS})
_MANY_ENDS = 8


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
    roles = Roles(model.index)
    outputs = _outputs(roles)
    return Endpoints(_inputs(roles, outputs), outputs)


def _is_plumbing(roles: Roles, name: str) -> bool:
    op = roles.ops[name]
    if op in _PLUMBING or name in roles.weights:
        return True
    if op == "Identity" and (name.endswith("/pred_id") or "Switch" in map(roles.ops.get, roles.sources_of(name))):
        return True  # the pivots of a TF1 cond
    types = roles.index.output_types(name)
    return types is not None and all(dtypes.name(dtype) in dtypes.OPAQUE for dtype in types)


def _is_used(roles: Roles, name: str) -> bool:
    """Gradients and summaries hang on everything, so they do not count."""
    return any(
        edge.source_index >= 0
        and edge.node not in roles.gradients
        and not roles.ops[edge.node].endswith(("Summary", "_Retval"))
        for edge in roles.index.consumers.get(name, ())
    )


def _ends(roles: Roles) -> list[str]:
    """The last nodes of the model proper, walking back from whatever was set aside."""
    index, ends = roles.index, []
    inner, feeds_loss = set[str](), set[str]()
    for name in reversed(index.order if len(index.order) == len(index.nodes) else index.nodes):
        op = roles.ops[name]
        if name in roles.chores:
            continue
        if name in roles.losses:
            feeds_loss.update(roles.sources_of(name))
        elif name in inner or op in BACK_EDGES:
            inner.update(roles.sources_of(name))
            is_last_layer = name in roles.meets_weight or (op in _HEADS and name in roles.learned)
            if is_last_layer and name in feeds_loss and name not in roles.before_weight:  # logits, before an ArgMax
                ends.append(name)
        else:
            is_result = name in feeds_loss and name in roles.data and not _LOSS_STEP.fullmatch(op)
            is_head = op in _HEADS and name in roles.learned
            if is_end := (is_result or is_head or not _is_used(roles, name)) and not _is_plumbing(roles, name):
                ends.append(name)
            if op not in SHAPE_OPS and (is_end or name in feeds_loss):
                (inner if is_end else feeds_loss).update(roles.sources_of(name))
    return ends[::-1]


def _likelihood(roles: Roles, name: str) -> tuple[bool, bool, int]:
    op, base = roles.ops[name], name.rpartition("/")[2]
    default_names = (op.lower(), op.lower().removesuffix("v2"), "truediv", "strided_slice")
    hints = {
        "its name sounds like an output": 4 * bool(_OUTPUT_NAME.search(base)),
        "so does its name or scope": bool(_OUTPUT_NAME.search(name)),
        "someone chose its name": 2 * (re.sub(r"_\d+$", "", base).lower() not in default_names),
        "it is a classifier's head": 2 * (op in _HEADS),
        "it is fed from the top level": name in roles.from_top,
    }
    return name in roles.learned, name in roles.data, sum(hints.values())


def _outputs(roles: Roles) -> list[Ref]:
    index, ends = roles.index, _ends(roles)
    if roles.gradients:
        # Among equals the latest comes first: unused side outputs of inner layers were made before the real one.
        ends = [name for name in reversed(ends) if name in roles.learned] or ends
    if roles.gradients or len(ends) > _MANY_ENDS:
        ends = [name for name in ends if name in roles.data] or ends
    ends = [name for name in ends if roles.ops[name] != "Exit"] or ends  # a loop leaves its counters unused
    if not ends:
        sinks = [name for name in index.nodes if name not in index.consumers and index.output_types(name) != []]
        ends = [name for name in sinks if name not in roles.chores] or sinks
    outputs = []
    for name in sorted(ends, key=lambda name: _likelihood(roles, name), reverse=True):
        has_side_outputs = re.match(r"FusedBatchNorm|Merge|.*CrossEntropy", roles.ops[name])
        outputs += [Ref(name, n) for n in range(1 if has_side_outputs else len(index.output_types(name) or [0]))]
    return outputs


def _inputs(roles: Roles, outputs: list[Ref]) -> list[Ref]:
    index = roles.index
    defaults = [Ref(name, 0) for name in index.by_op.get("PlaceholderWithDefault", ()) if name not in roles.chores]
    if len(entries := roles.entries + defaults) < 2:
        return entries
    queues = {ref for ref in entries if is_queue(roles.ops[ref.node])}
    needed = index.ancestors((ref.node for ref in outputs), queues)

    def rank(ref: Ref) -> tuple[bool, ...]:
        is_label = ref in roles.labels
        is_needed = ref.node in needed or any(edge.node in needed for edge in index.readers_of(ref))
        is_setting = dtypes.name(index.type_of(ref)) == "bool" or bool(_SETTING_NAME.search(ref.node))
        has_default = roles.ops[ref.node] == "PlaceholderWithDefault"
        return is_label or not is_needed, not is_label, has_default, is_setting, not roles.reaches_weights(ref)

    return sorted(entries, key=rank)
