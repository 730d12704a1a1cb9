"""The areas and queues of a user's own graph, and the mistakes in their attributes that make them hang."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from tfctl.buffers import wording
from tfctl.buffers.spec import BufferSpec
from tfctl.findings import Finding, warning
from tfctl.graphs.analysis.resources import Buffer, Kind, Use, find_buffers
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.notation import listing
from tfctl.runtime import constants, dtypes, protos

#: A constant of a few bytes can declare any length.
_MOST_INDICES = 10_000


class _Op(NamedTuple):
    """One op, and what it says of its area."""

    label: str
    role: Role
    area: BufferSpec
    #: Whether it chooses among an item's tensors.
    selects: bool
    #: Whether its dtypes may describe the whole item. A get may ask for some of its tensors only.
    whole: bool
    #: The tensors that a put to a map stages in one go.
    values: int


@dataclass(frozen=True)
class AreaSurvey:
    """What all the ops of an area come to."""

    #: As its first put has it.
    area: BufferSpec
    buffer: Buffer
    devices: list[str]
    #: Whether its ops disagree on its attributes, so that the first to run decides them.
    has_conflicts: bool
    #: In words, the devices of its ops, if they make it several areas.
    split_over: str


def _spec(node: protos.NodeDef, kind: str) -> BufferSpec:
    return BufferSpec(
        kind=kind,
        shared_name=text_attribute(node, "shared_name"),
        container=text_attribute(node, "container"),
        capacity=attribute(node, "capacity").i,
        memory_limit=attribute(node, "memory_limit").i,
        dtypes=tuple(map(dtypes.name, attribute(node, "dtypes").list.type)),
        device=node.device,
        reserve=attribute(node, "min_after_dequeue").i,
    )


def spec_of(buffer: Buffer) -> BufferSpec:
    """An unbounded queue says -1, and gets 0."""
    return replace(_spec(buffer.node, buffer.type_name), capacity=buffer.capacity)


def _indices(use: Use, position: int) -> list[int] | None:
    inputs = use.scope.data_inputs(use.node)
    value = use.scope.constant(inputs[position]) if position < len(inputs) else None
    if value is None or constants.elements(value.tensor_shape) >= _MOST_INDICES:
        return None
    try:
        return list(constants.read_tensor(value).ravel())
    except ValueError:
        return None


def _describe(use: Use) -> _Op:
    node, (family, role, indices_input) = use.scope.nodes[use.node], traits.AREA_OPS[use.op]
    area = _spec(node, family)
    return _Op(
        label=use.label,
        role=role,
        area=area,
        selects=indices_input is not None,
        whole=indices_input is None or _indices(use, indices_input) == list(range(len(area.dtypes))),
        values=len(attribute(node, "fake_dtypes").list.type),
    )


def _where(ops: Sequence[_Op]) -> str:
    return ", ".join(op.label for op in ops[:100])


def _describing_whole_items(ops: Sequence[_Op]) -> list[_Op]:
    whole = [op for op in ops if op.whole]
    longest = max((op.area.dtypes for op in whole), key=len, default=())

    def may_be_a_part(op: _Op) -> bool:  # indices 0 and 1 of a three-tensor item look like a whole item of two
        return op.selects and op.area.dtypes != longest and op.area.dtypes == longest[: len(op.area.dtypes)]

    return [op for op in whole if not may_be_a_part(op)]


def _conflicts(name: str, ops: Sequence[_Op]) -> Iterator[Finding]:
    hint = "Whichever op runs first fixes the area's attributes, and the others' are ignored. Make them equal."
    for key, among in (("capacity", ops), ("memory_limit", ops), ("dtypes", _describing_whole_items(ops))):
        said_by: dict[object, str] = {}
        for op in among:
            said_by.setdefault(", ".join(op.area.dtypes) if key == "dtypes" else getattr(op.area, key), op.label)
        if len(said_by) > 1:
            said = listing(f"{label} says {value}" for value, label in said_by.items())
            message = f"the ops of area '{name}' disagree on {key}: {said}"
            yield warning("conflicting-attrs", message, hint, _where(among))


def _may_be_one_device(a: str, b: str) -> bool:
    from tfctl.runtime.device_names import DeviceName

    first, second = (DeviceName.parse(device) or DeviceName() for device in (a, b))
    if not a or not b:  # an op that is not pinned lands on device 0 of some type
        return (first.index or second.index) in ("", "0")
    return first.overlaps(second)


def _split_over(ops: Sequence[_Op]) -> str:
    first_on: dict[str, str] = {}
    for op in ops:
        first_on.setdefault(op.area.device, op.label)
    if all(_may_be_one_device(a, b) for a, b in combinations(list(first_on)[:100], 2)):
        return ""
    return listing(f"{label} on {device or 'the default device'}" for device, label in first_on.items())


def _miscount(name: str, ops: Sequence[_Op]) -> Iterator[Finding]:
    if ops[0].area.kind == "Stage" or not any(op.area.memory_limit for op in ops):
        return
    reasons = []
    if any(op.values > 1 for op in ops):
        reasons.append(wording.LAST_TENSOR_ONLY)
    if any(op.role is Role.PEEK for op in ops):
        reasons.append(wording.PEEK_REFUNDS)
    if reasons:
        message = f"TensorFlow will miscount the memory limit of area '{name}': {listing(reasons)}"
        yield warning("memory-limit-miscount", message, wording.AVOID_MISCOUNTS, _where(ops))


def _one_sided(areas: Sequence[list[_Op]]) -> Iterator[Finding]:
    """Puts and gets under one name that still miss each other, through their container or their family of ops."""
    by_name: dict[str, list[list[_Op]]] = defaultdict(list)
    for ops in areas:
        if ops[0].area.shared_name:
            by_name[ops[0].area.shared_name].append(ops)
    for name, namesakes in by_name.items():
        sides = [{op.role for op in ops} & {Role.FILL, Role.DRAIN} for ops in namesakes]
        if {Role.FILL} in sides and {Role.DRAIN} in sides:
            firsts = [ops[0] for ops in namesakes]
            found = listing(
                f"{op.label} uses {op.area.kind} in container '{op.area.container or 'localhost'}'" for op in firsts
            )
            message = f"the puts and gets named '{name}' use different areas: {found}"
            hint = "Ops share an area only if their family, container and shared_name all agree."
            yield warning("unshared-area", message, hint, _where(firsts))


def _nameless(areas: Sequence[list[_Op]]) -> Iterator[Finding]:
    if alone := [ops[0] for ops in areas if len(ops) == 1 and not ops[0].area.shared_name]:
        message = f"with no shared_name, each of these ops gets an area of its own: {listing(op.label for op in alone)}"
        yield warning("unshared-area", message, "A get then waits for ever. Give them one shared_name.", _where(alone))


def _ops_by_area(index: GraphIndex) -> dict[Buffer, list[_Op]]:
    return {each: list(map(_describe, each.uses)) for each in find_buffers(index) if each.kind is Kind.AREA}


def unshared_areas(index: GraphIndex) -> list[Finding]:
    areas = list(_ops_by_area(index).values())
    return [*_one_sided(areas), *_nameless(areas)]


def survey(index: GraphIndex) -> tuple[list[AreaSurvey], list[Finding]]:
    areas, findings = [], unshared_areas(index)
    for buffer, ops in _ops_by_area(index).items():
        conflicts, split_over = list(_conflicts(buffer.name, ops)), _split_over(ops)
        findings += conflicts
        if split_over:
            findings.append(warning("split-area", wording.split(buffer.name, split_over), wording.UNSPLIT, _where(ops)))
        findings += _miscount(buffer.name, ops)
        main = min(ops, key=lambda op: (op.role is not Role.FILL, not op.whole))
        devices = sorted({op.area.device for op in ops} - {""})
        areas.append(AreaSurvey(main.area, buffer, devices, has_conflicts=bool(conflicts), split_over=split_over))
    return areas, findings
