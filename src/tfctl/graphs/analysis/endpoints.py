"""A graph's real inputs and outputs. A signature settles it; otherwise they are ranked by their nodes' roles."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tfctl.findings import Exit, TfctlError, usage
from tfctl.graphs.analysis.roles import Roles
from tfctl.graphs.formats.model import Model, Signature
from tfctl.graphs.formats.object_graph import missing_signature
from tfctl.graphs.ir import traits
from tfctl.notation import listing
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref, TensorSpec

_OUTPUT_NAME = re.compile(r"pred|prob|out|logit|softmax|score|final|result|class|embed|^y$|^y_", re.IGNORECASE)
_SETTING_NAME = re.compile(r"keep_prob|dropout|rate|training|phase", re.IGNORECASE)
_PLUMBING = traits.SWITCHES | traits.PLACEHOLDERS | {"Enter", "LoopCond", "Const", "PlaceholderWithDefault"}
_MANY_ENDS = 8


@dataclass(frozen=True)
class Endpoints:
    """Likeliest first."""

    inputs: list[Ref]
    outputs: list[Ref]


def _present(model: Model, specs: Iterable[TensorSpec]) -> list[Ref]:
    return [ref for ref in dict.fromkeys(Ref.parse(spec.name) for spec in specs) if model.index.has(ref)]


def likely_endpoints(model: Model) -> Endpoints:
    default = model.signature()
    signatures = [default] if default else list(model.signatures.values())
    if outputs := _present(model, (spec for each in signatures for spec in each.outputs.values())):
        return Endpoints(_present(model, (spec for each in signatures for spec in each.inputs.values())), outputs)
    if missing_signature(model):  # all that its graph holds is weights and savers
        return Endpoints([], [])
    roles = Roles(model.index)
    outputs = _outputs(roles)
    return Endpoints(_inputs(roles, outputs), outputs)


def require_signature(model: Model) -> None:
    """Refuse a TF2 SavedModel that has none. For when the user has named no output."""
    if notes := missing_signature(model):
        raise TfctlError(Exit.USAGE, *(finding.at("error") for finding in notes))


def default_outputs(model: Model, signature: Signature | None) -> list[tuple[Ref, str | None]]:
    """What to compute when the user names nothing, each with its key in the signature."""
    if signature:
        return [(Ref.parse(spec.name), key) for key, spec in signature.outputs.items()]
    if model.signatures:  # they may change the model's state, so do not run them all
        hint = f"Pick one with --signature: {listing(model.signatures, 10)}."
        raise usage(f"{model.path} has several signatures, and no default", hint, "--signature")
    require_signature(model)
    if not (outputs := likely_endpoints(model).outputs):
        raise usage(f"{model.path} has no likely output", "Name the tensors; tfctl inspect --nodes lists them.")
    return [(ref, None) for ref in outputs]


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
    users = (user for user in roles.index.data_users(name) if user not in roles.gradients)
    return any(roles.ops[user] not in traits.SUMMARIES and roles.ops[user] != "_Retval" for user in users)


def _ends(roles: Roles) -> list[str]:
    """The last nodes of the model proper, walking back from whatever was set aside."""
    index, ends = roles.index, []
    inner, feeds_loss = set[str](), set[str]()
    order = index.order if len(index.order) == len(index.nodes) else list(index.nodes)
    for name in reversed(order):
        if name in roles.chores:
            continue
        op = roles.ops[name]
        is_head = op in traits.HEADS and name in roles.learned
        if name in roles.losses:
            feeds_loss.update(roles.sources_of(name))
        elif name in inner or op in traits.BACK_EDGES:
            inner.update(roles.sources_of(name))
            is_last_layer = (is_head or name in roles.meets_weight) and name not in roles.before_weight
            if is_last_layer and name in feeds_loss:  # logits, before an ArgMax
                ends.append(name)
        else:
            is_result = name in feeds_loss and name in roles.data and op not in traits.LOSS_STEPS
            sources = [] if op in traits.SHAPE_ONLY else roles.sources_of(name)
            if (is_result or is_head or not _is_used(roles, name)) and not _is_plumbing(roles, name):
                ends.append(name)
                inner.update(sources)
            elif name in feeds_loss:
                feeds_loss.update(sources)
    return ends[::-1]


def _likelihood(roles: Roles, name: str) -> tuple[bool, bool, int]:
    op, base = roles.ops[name], name.rpartition("/")[2]
    default_names = (op.lower(), op.lower().removesuffix("v2"), "truediv", "strided_slice")
    hints = (
        (4, _OUTPUT_NAME.search(base)),
        (1, _OUTPUT_NAME.search(name)),
        (2, re.sub(r"_\d+$", "", base).lower() not in default_names),  # someone chose its name
        (2, op in traits.HEADS),
        (1, name in roles.from_top),
    )
    return name in roles.learned, name in roles.data, sum(points for points, holds in hints if holds)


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
        outputs += [Ref(name, 0)] if roles.ops[name] in traits.ONE_REAL_OUTPUT else index.outputs(name)
    return outputs


def _inputs(roles: Roles, outputs: list[Ref]) -> list[Ref]:
    index = roles.index
    defaults = [Ref(name, 0) for name in index.by_op.get("PlaceholderWithDefault", ()) if name not in roles.chores]
    if len(entries := roles.entries + defaults) < 2:
        return entries
    queues = {ref for ref in entries if roles.ops[ref.node] in traits.PIPELINE_ENDS}
    needed = index.ancestors((ref.node for ref in outputs), queues)

    def rank(ref: Ref) -> tuple[bool, ...]:
        is_label = ref in roles.labels
        is_needed = ref.node in needed or any(edge.node in needed for edge in index.readers_of(ref))
        is_setting = dtypes.name(index.type_of(ref)) == "bool" or bool(_SETTING_NAME.search(ref.node))
        has_default = roles.ops[ref.node] == "PlaceholderWithDefault"
        return is_label or not is_needed, not is_label, has_default, is_setting, not roles.reaches_weights(ref)

    return sorted(entries, key=rank)
