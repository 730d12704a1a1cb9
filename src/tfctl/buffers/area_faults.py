"""The staging areas in a user's own graph, and the mistakes that make them hang."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from tfctl.findings import NOT_IN_JSON, Finding, warning
from tfctl.graphs.analysis.resources import Kind, Use, find_buffers
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.notation import listing
from tfctl.runtime import constants, dtypes

#: A constant of a few bytes can declare any length.
_MOST_INDICES = 10_000


@dataclass(frozen=True)
class _Op:
    """What one op says of its area."""

    label: str
    kind: str
    role: Role
    shared_name: str
    container: str
    device: str
    capacity: int
    memory_limit: int
    dtypes: tuple[str, ...]
    #: Whether it chooses among an item's tensors.
    selects: bool
    #: Whether `dtypes` may describe the whole item. A get may ask for some of its tensors only.
    whole: bool
    #: The tensors that a put to a map stages in one go.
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
    #: Whether its ops disagree on its attributes, so that the first to run decides them.
    has_conflicts: bool = field(metadata=NOT_IN_JSON)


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
    types = tuple(map(dtypes.name, attribute(node, "dtypes").list.type))
    return _Op(
        label=use.label,
        kind=family,
        role=role,
        shared_name=text_attribute(node, "shared_name"),
        container=text_attribute(node, "container"),
        device=node.device,
        capacity=attribute(node, "capacity").i,
        memory_limit=attribute(node, "memory_limit").i,
        dtypes=types,
        selects=indices_input is not None,
        whole=indices_input is None or _indices(use, indices_input) == list(range(len(types))),
        values=len(attribute(node, "fake_dtypes").list.type),
    )


def _where(ops: Sequence[_Op]) -> str:
    return ", ".join(op.label for op in ops[:100])


def _describing_whole_items(ops: Sequence[_Op]) -> list[_Op]:
    whole = [op for op in ops if op.whole]
    longest = max((op.dtypes for op in whole), key=len, default=())

    def may_be_a_part(op: _Op) -> bool:  # indices 0 and 1 of a three-tensor item look like a whole item of two
        return op.selects and op.dtypes != longest and op.dtypes == longest[: len(op.dtypes)]

    return [op for op in whole if not may_be_a_part(op)]


def _conflicts(name: str, ops: Sequence[_Op]) -> Iterator[Finding]:
    hint = "Whichever op runs first fixes the area's attributes, and the others' are ignored. Make them equal."
    for key, among in (("capacity", ops), ("memory_limit", ops), ("dtypes", _describing_whole_items(ops))):
        said_by: dict[object, str] = {}
        for op in among:
            said_by.setdefault(", ".join(op.dtypes) if key == "dtypes" else getattr(op, key), op.label)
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


def _split(name: str, ops: Sequence[_Op]) -> Iterator[Finding]:
    first_on: dict[str, str] = {}
    for op in ops:
        first_on.setdefault(op.device, op.label)
    if not all(_may_be_one_device(a, b) for a, b in combinations(list(first_on)[:100], 2)):
        places = listing(f"{label} on {device or 'the default device'}" for device, label in first_on.items())
        hint = (
            "Each device has an area of its own, so a get waits for ever and Size says 0. Pin them all to one device."
        )
        yield warning("split-area", f"area '{name}' is split over devices: {places}", hint, _where(ops))


def _miscount(name: str, ops: Sequence[_Op]) -> Iterator[Finding]:
    if ops[0].kind == "Stage" or not any(op.memory_limit for op in ops):
        return
    reasons = []
    if any(op.values > 1 for op in ops):
        reasons.append("a put is charged for its last tensor only")
    if any(op.role is Role.PEEK for op in ops):
        reasons.append("a peek refunds bytes that stay in the area")
    if reasons:
        message = f"TensorFlow will miscount the memory limit of area '{name}': {listing(reasons)}"
        hint = "A put can then block on an empty area. Use capacity instead, or one tensor an item and no peek."
        yield warning("memory-limit-miscount", message, hint, _where(ops))


def _one_sided(areas: Sequence[list[_Op]]) -> Iterator[Finding]:
    """Puts and gets under one name that still miss each other, through their container or their family of ops."""
    by_name: dict[str, list[list[_Op]]] = defaultdict(list)
    for ops in areas:
        if ops[0].shared_name:
            by_name[ops[0].shared_name].append(ops)
    for name, namesakes in by_name.items():
        sides = [{op.role for op in ops} & {Role.FILL, Role.DRAIN} for ops in namesakes]
        if {Role.FILL} in sides and {Role.DRAIN} in sides:
            firsts = [ops[0] for ops in namesakes]
            found = listing(f"{op.label} uses {op.kind} in container '{op.container or 'localhost'}'" for op in firsts)
            message = f"the puts and gets named '{name}' use different areas: {found}"
            hint = "Ops share an area only if their family, container and shared_name all agree."
            yield warning("unshared-area", message, hint, _where(firsts))


def _nameless(areas: Sequence[list[_Op]]) -> Iterator[Finding]:
    if alone := [ops[0] for ops in areas if len(ops) == 1 and not ops[0].shared_name]:
        message = f"with no shared_name, each of these ops gets an area of its own: {listing(op.label for op in alone)}"
        yield warning("unshared-area", message, "A get then waits for ever. Give them one shared_name.", _where(alone))


def _summary(ops: Sequence[_Op]) -> GraphArea:
    main = min(ops, key=lambda op: (op.role is not Role.FILL, not op.whole))
    return GraphArea(
        kind=main.kind,
        shared_name=main.shared_name,
        container=main.container,
        capacity=main.capacity,
        memory_limit=main.memory_limit,
        dtypes=main.dtypes,
        devices=sorted({op.device for op in ops} - {""}),
        filled_by=[op.label for op in ops if op.role is Role.FILL],
        drained_by=[op.label for op in ops if op.role is Role.DRAIN],
        other_ops=[op.label for op in ops if op.role not in (Role.FILL, Role.DRAIN)],
        has_conflicts=any(_conflicts(main.shared_name, ops)),
    )


def survey(index: GraphIndex) -> tuple[list[GraphArea], list[Finding]]:
    buffers = [buffer for buffer in find_buffers(index) if buffer.kind is Kind.AREA]
    areas = [list(map(_describe, buffer.uses)) for buffer in buffers]
    findings = [*_one_sided(areas), *_nameless(areas)]
    for buffer, ops in zip(buffers, areas, strict=True):
        findings += [*_conflicts(buffer.name, ops), *_split(buffer.name, ops), *_miscount(buffer.name, ops)]
    return list(map(_summary, areas)), findings
