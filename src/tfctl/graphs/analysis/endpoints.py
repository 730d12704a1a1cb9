"""A graph's real inputs and outputs. A signature settles it; otherwise they are ranked by their nodes' roles."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tfctl.findings import Exit, TfctlError, usage
from tfctl.graphs.analysis.datasets import serialized_dataset
from tfctl.graphs.analysis.roles import Roles
from tfctl.graphs.formats.model import Model, Signature
from tfctl.graphs.formats.object_graph import missing_signature
from tfctl.graphs.ir import traits
from tfctl.notation import listing
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref, TensorSpec

_OUTPUT_NAME = re.compile(r"pred|prob|out|logit|softmax|score|final|result|class|embed|^y$|^y_", re.IGNORECASE)
_SETTING_NAME = re.compile(r"keep_prob|dropout|rate|training|phase", re.IGNORECASE)
_PLUMBING = traits.SWITCHES | traits.INPUTS | {"Enter", "LoopCond", "Const"}
_MANY_ENDS = 8


@dataclass(frozen=True)
class Endpoints:
    """Likeliest first."""

    inputs: list[Ref]
    outputs: list[Ref]


def _present(model: Model, specs: Iterable[TensorSpec]) -> list[Ref]:
    return [ref for ref in dict.fromkeys(Ref.parse(spec.name) for spec in specs) if model.index.has(ref)]


def likely_endpoints(model: Model) -> Endpoints:
    signatures = model.main_signatures()
    if outputs := _present(model, (spec for each in signatures for spec in each.outputs.values())):
        return Endpoints(_present(model, (spec for each in signatures for spec in each.inputs.values())), outputs)
    if missing_signature(model):  # all that its graph holds is weights and savers
        return Endpoints([], [])
    if result := serialized_dataset(model.index):
        return Endpoints([], model.index.data_inputs(result))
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
        raise usage(f"{model.label} has several signatures, and no default", hint, "--signature")
    require_signature(model)
    if not (outputs := likely_endpoints(model).outputs):
        raise usage(f"{model.label} has no likely output", "Name the tensors; tfctl inspect --nodes lists them.")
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


def _is_statistic(roles: Roles, name: str) -> bool:
    """A number that is only plotted, in a graph that has a loss to show where its real result is."""
    users = {roles.ops[user] for user in roles.index.data_users(name)}
    return users == {"ScalarSummary"} and bool(roles.logits or (roles.gradients and roles.losses))


def _only_watches(roles: Roles, name: str, feeds_loss: set[str]) -> bool:
    """Whether an end is there for an accuracy or a summary."""
    if roles.ops[name] in traits.HEADS:
        return roles.ops[name] == "ArgMax" and name in feeds_loss
    return any(roles.ops[user] in traits.SUMMARIES for user in roles.index.data_users(name)) and name not in feeds_loss


def _only_watched(roles: Roles, results: list[str], real_ends: list[str]) -> list[str]:
    """The results that a loss judges, and that no real end stands for."""
    covered = roles.index.ancestors(real_ends) | roles.before_weight
    return [name for name in results if name not in covered and not _is_plumbing(roles, name)]


def _in_order(roles: Roles) -> list[str]:
    index = roles.index
    return index.order if len(index.order) == len(index.nodes) else list(index.nodes)


def _ends(roles: Roles) -> tuple[list[str], set[str]]:
    """The last nodes of the model proper, walking back from whatever was set aside, and those that feed a loss."""
    ends: list[str] = []
    inner: set[str] = set()  # what an end comes from
    feeds_loss: set[str] = set()
    hidden: list[str] = []  # results that a loss judges, and that an end comes from as well
    for name in reversed(_in_order(roles)):
        if name in roles.chores:
            continue
        op = roles.ops[name]
        is_head = op in traits.HEADS and name in roles.learned
        is_loss_step = op in traits.LOSS_STEPS and name not in roles.logits
        if name in roles.losses:
            feeds_loss.update(roles.sources_of(name))
        elif name in inner or op in traits.BACK_EDGES:
            inner.update(roles.sources_of(name))
            is_last_layer = (is_head or name in roles.meets_weight) and name not in roles.before_weight
            if is_last_layer and name in feeds_loss:  # logits, before an ArgMax
                ends.append(name)
            elif name in feeds_loss and name in roles.learned and not is_loss_step:
                hidden.append(name)
        else:
            is_result = name in feeds_loss and name in roles.data and not is_loss_step
            is_unused = not _is_used(roles, name) and not _is_statistic(roles, name)
            sources = [] if op in traits.SHAPE_ONLY else roles.sources_of(name)
            if (is_result or is_head or is_unused) and not _is_plumbing(roles, name):
                ends.append(name)
                inner.update(sources)
            elif name in feeds_loss:
                feeds_loss.update(sources)
    if roles.gradients or roles.logits:
        ends += _only_watched(roles, hidden, [name for name in ends if not _only_watches(roles, name, feeds_loss)])
    return ends[::-1], feeds_loss.intersection(ends)


def _deepest(roles: Roles, ends: list[str], judged: set[str]) -> set[str]:
    """The ends that come after as many layers as any that a loss judges. The others branch off half way."""
    if not judged & roles.learned:
        return set()
    depths: dict[str, int] = {}
    for name in _in_order(roles):
        if name in roles.learned:
            before = max((depths.get(source, 0) for source in roles.sources_of(name)), default=0)
            depths[name] = before + (name in roles.layers)
    full = max(depths.get(name, 0) for name in judged)
    return {name for name in ends if depths.get(name, 0) >= full}


def _likelihood(roles: Roles, name: str, *, is_deepest: bool, is_judged: bool) -> tuple[bool, bool, int]:
    op, base = roles.ops[name], name.rpartition("/")[2]
    is_for_accuracy = op == "ArgMax" and is_judged
    default_names = (op.lower(), op.lower().removesuffix("v2"), "truediv", "strided_slice")
    hints = (
        (4, _OUTPUT_NAME.search(base)),
        (1, _OUTPUT_NAME.search(name)),
        (2, re.sub(r"_\d+$", "", base).lower() not in default_names),  # someone chose its name
        (3, is_deepest),
        (2, op in traits.HEADS and not is_for_accuracy),
        (1, name in roles.from_top),
    )
    return name in roles.learned, name in roles.data, sum(points for points, holds in hints if holds)


def _outputs(roles: Roles) -> list[Ref]:
    index, (ends, judged) = roles.index, _ends(roles)
    deepest = _deepest(roles, ends, judged)
    if roles.gradients:
        # Among equals the latest comes first: unused side outputs of inner layers were made before the real one.
        # But the first tower stands for its copies.
        towers = judged & deepest
        ordered = [name for name in index.nodes if name in towers]
        ordered += [name for name in reversed(ends) if name not in towers]
        ends = [name for name in ordered if name in roles.learned] or ends
    if roles.gradients or len(ends) > _MANY_ENDS:
        ends = [name for name in ends if name in roles.data] or ends
    # A loop leaves its counters unused.
    ends = [name for name in ends if roles.ops[name] not in traits.LOOP_EXITS] or ends
    if not ends:
        sinks = [name for name in index.nodes if name not in index.consumers and index.output_types(name) != []]
        ends = [name for name in sinks if name not in roles.chores] or sinks
    scores = {name: _likelihood(roles, name, is_deepest=name in deepest, is_judged=name in judged) for name in ends}
    outputs = []
    for name in sorted(ends, key=scores.__getitem__, reverse=True):
        outputs += [Ref(name, 0)] if roles.ops[name] in traits.ONE_REAL_OUTPUT else index.outputs(name)
    return outputs


def _inputs(roles: Roles, outputs: list[Ref]) -> list[Ref]:
    index = roles.index
    defaults = [Ref(name, 0) for name in index.by_op.get("PlaceholderWithDefault", ()) if name not in roles.chores]
    if len(entries := roles.entries + defaults) < 2:
        return entries
    batches = {ref for ref in entries if ref.node in roles.gets}
    needed = index.ancestors((ref.node for ref in outputs), batches)
    needed_first = index.ancestors((ref.node for ref in outputs[:1]), batches)

    def rank(ref: Ref) -> tuple[bool, ...]:
        is_label = ref in roles.labels
        is_needed = ref.node in needed or any(edge.node in needed for edge in index.readers_of(ref))
        is_first_batch = ref in batches and any(edge.node in needed_first for edge in index.readers_of(ref))
        is_setting = dtypes.name(index.type_of(ref)) == "bool" or bool(_SETTING_NAME.search(ref.node))
        has_default = roles.ops[ref.node] == "PlaceholderWithDefault"
        is_weighted = roles.reaches_weights(ref)
        is_the_batch = is_first_batch and is_weighted
        return (  # False comes first, and an earlier line outweighs all the later ones
            is_label or not is_needed,
            not is_label,  # labels come before what nothing needs
            not is_the_batch,
            has_default,
            is_setting,
            not is_weighted,
        )

    return sorted(entries, key=rank)
