"""The staging areas in a user's own graph, and the mistakes that make them hang."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from tfctl.findings import Finding, warning
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import GraphIndex, Scope, attribute, text_attribute
from tfctl.notation import listing
from tfctl.runtime import constants, dtypes
from tfctl.tasks.inspect_graph import Summary, summarize

_MAP_OPS = re.compile(r"(OrderedMap|Map)(Stage|Unstage|UnstageNoKey|Peek|Size|IncompleteSize|Clear)")
_PLAIN_OPS = {"Stage": "Stage", "Unstage": "Unstage", "StagePeek": "Peek", "StageSize": "Size", "StageClear": "Clear"}


@dataclass(frozen=True)
class AreaOp:
    label: str
    kind: str
    role: str
    shared_name: str
    container: str
    device: str
    capacity: int
    memory_limit: int
    dtypes: tuple[str, ...]
    #: Whether `dtypes` describes the whole item. A get may ask for some of its tensors only.
    whole: bool
    #: The tensors that a put stages in one go.
    values: int


@dataclass(frozen=True)
class GraphArea:
    kind: str
    shared_name: str
    container: str
    capacity: int
    memory_limit: int
    dtypes: tuple[str, ...]
    devices: list[str]
    filled_by: list[str]
    drained_by: list[str]
    other_ops: list[str]


@dataclass(frozen=True)
class InspectReport(Summary):
    staging_areas: list[GraphArea]


def _indices(scope: Scope, name: str, role: str) -> list[int] | None:
    inputs = scope.data_inputs(name)[0 if role == "UnstageNoKey" else 1 :]
    if not inputs or scope.ops.get(inputs[0].node) != "Const":
        return None
    value = attribute(scope.nodes[inputs[0].node], "value").tensor
    try:
        return list(constants.read_tensor(value).ravel()) if constants.elements(value.tensor_shape) < 10_000 else None
    except ValueError:
        return None


def _area_ops(index: GraphIndex) -> Iterator[AreaOp]:
    for scope in index.scopes:
        for name in scope.with_op({op for op in scope.by_op if op in _PLAIN_OPS or _MAP_OPS.fullmatch(op)}):
            node = scope.nodes[name]
            match = _MAP_OPS.fullmatch(node.op)
            kind, role = (match[1] + "Stage", match[2]) if match else ("Stage", _PLAIN_OPS[node.op])
            types = tuple(map(dtypes.name, attribute(node, "dtypes").list.type))
            selects = bool(match) and role in ("Unstage", "UnstageNoKey", "Peek")
            yield AreaOp(
                scope.label(name),
                kind,
                role,
                text_attribute(node, "shared_name"),
                text_attribute(node, "container"),
                node.device,
                attribute(node, "capacity").i,
                attribute(node, "memory_limit").i,
                types,
                not selects or _indices(scope, name, role) == list(range(len(types))),
                len(attribute(node, "fake_dtypes").list.type) if match else len(types),
            )


def _where(ops: Sequence[AreaOp]) -> str:
    return ", ".join(op.label for op in ops[:100])


def _conflicts(name: str, ops: Sequence[AreaOp]) -> Iterator[Finding]:
    items = [op for op in ops if op.whole]
    longest = max((op.dtypes for op in items), key=len, default=())
    # Indices 0 and 1 of a three-tensor item look like a whole item of two.
    items = [
        op
        for op in items
        if op.role == "Stage"
        or op.kind == "Stage"
        or "Size" in op.role
        or op.dtypes != longest[: len(op.dtypes)]
        or op.dtypes == longest
    ]
    for key, among in (("capacity", ops), ("memory_limit", ops), ("dtypes", items)):
        first = {getattr(op, key): op.label for op in reversed(among)}
        if len(first) > 1:
            said = listing(
                f"{label} says {', '.join(value) if key == 'dtypes' else value}"
                for value, label in reversed(first.items())
            )
            hint = "Whichever op runs first fixes the area's attributes, and the others' are ignored. Make them equal."
            yield warning(
                "conflicting-attrs", f"the ops of area '{name}' disagree on {key}: {said}", hint, _where(among)
            )


def _split(name: str, ops: Sequence[AreaOp]) -> Iterator[Finding]:
    from tfctl.runtime.devices import DeviceName

    def meet(a: str, b: str) -> bool:
        first, second = (DeviceName.parse(device) or DeviceName() for device in (a, b))
        if not a or not b:  # an op that is not pinned lands on device 0 of some type
            return (first.index or second.index) in ("", "0")
        return first.overlaps(second)

    on = {op.device: op.label for op in reversed(ops)}
    if not all(meet(a, b) for a, b in combinations(list(on)[:100], 2)):
        places = listing(f"{label} on {device or 'the default device'}" for device, label in reversed(on.items()))
        hint = (
            "Each device has an area of its own, so a get waits for ever and Size says 0. Pin them all to one device."
        )
        yield warning("split-area", f"area '{name}' is split over devices: {places}", hint, _where(ops))


def _miscount(name: str, ops: Sequence[AreaOp]) -> Iterator[Finding]:
    if ops[0].kind != "Stage" and any(op.memory_limit for op in ops):
        reasons = ["a put is charged for its last tensor only"] * any(
            op.role == "Stage" and op.values > 1 for op in ops
        )
        reasons += ["a peek refunds bytes that stay in the area"] * any(op.role == "Peek" for op in ops)
        if reasons:
            message = f"TensorFlow will miscount the memory limit of area '{name}': {listing(reasons)}"
            hint = "A put can then block on an empty area. Use capacity instead, or one tensor an item and no peek."
            yield warning("memory-limit-miscount", message, hint, _where(ops))


def _one_sided(groups: dict[tuple[str, str, str], list[AreaOp]]) -> Iterator[Finding]:
    """Puts and gets under one name that still miss each other, through their container or their family of ops."""
    by_name: dict[str, list[list[AreaOp]]] = defaultdict(list)
    for ops in groups.values():
        if ops[0].shared_name:
            by_name[ops[0].shared_name].append(ops)
    for name, areas in by_name.items():
        roles = [{op.role.removesuffix("NoKey") for op in ops} & {"Stage", "Unstage"} for ops in areas]
        if {"Stage"} in roles and {"Unstage"} in roles:
            found = listing(
                f"{ops[0].label} uses {ops[0].kind} in container '{ops[0].container or 'localhost'}'" for ops in areas
            )
            hint = "Ops share an area only if their family, container and shared_name all agree."
            yield warning(
                "unshared-area",
                f"the puts and gets named '{name}' use different areas: {found}",
                hint,
                _where([ops[0] for ops in areas]),
            )


def survey(index: GraphIndex) -> tuple[list[GraphArea], list[Finding]]:
    ops = list(_area_ops(index))
    groups: dict[tuple[str, str, str], list[AreaOp]] = defaultdict(list)
    for op in ops:  # with no shared_name, TensorFlow names the area after the node
        groups[op.kind, op.container or "localhost", op.shared_name or op.label].append(op)
    areas, findings = [], list(_one_sided(groups))
    if alone := [members[0] for members in groups.values() if len(members) == 1 and not members[0].shared_name]:
        message = f"with no shared_name, each of these ops gets an area of its own: {listing(op.label for op in alone)}"
        findings.append(
            warning("unshared-area", message, "A get then waits for ever. Give them one shared_name.", _where(alone))
        )
    for (kind, _, name), members in groups.items():
        main = min(members, key=lambda op: (op.role != "Stage", not op.whole))
        fill, drain = ([op.label for op in members if op.role.startswith(role)] for role in ("Stage", "Unstage"))
        others = [op.label for op in members if not op.role.startswith(("Stage", "Unstage"))]
        devices = sorted({op.device for op in members} - {""})
        areas.append(
            GraphArea(
                kind,
                main.shared_name,
                main.container,
                main.capacity,
                main.memory_limit,
                main.dtypes,
                devices,
                fill,
                drain,
                others,
            )
        )
        findings += [*_conflicts(name, members), *_split(name, members), *_miscount(name, members)]
    return areas, findings


def inspect_graph(
    model: Model, node: str | None = None, list_nodes: bool = False, deny_ops: Sequence[str] = ()
) -> InspectReport:
    summary = summarize(model, node, list_nodes, deny_ops)
    areas, findings = survey(model.index)
    return InspectReport(**vars(replace(summary, findings=summary.findings + findings)), staging_areas=areas)
