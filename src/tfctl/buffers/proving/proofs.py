"""A check for each kind of hang. A false warning would fail a sound graph under --strict, so doubt means silence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tfctl.buffers import wording
from tfctl.buffers.proving.circles import GetsAndPuts, circular_waits
from tfctl.buffers.proving.counts import ItemsBefore
from tfctl.buffers.proving.facts import (
    Facts,
    capacity_of,
    closes_of,
    gets_of,
    has_other_users,
    is_shared,
    item_size,
    puts_of,
)
from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.endpoints import Endpoints
from tfctl.graphs.analysis.resources import Buffer, Kind, Use
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.notation import count, listing


def _title(buffer: Buffer) -> str:
    return wording.title(buffer.kind.value, buffer.name)


def _labels(uses: Sequence[Use]) -> str:
    return listing(use.label for use in uses)


def _finding(buffer: Buffer, get: Use, message: str, advice: str) -> Finding:
    if has_other_users(buffer):
        return note("deadlock", message, [advice, "All is well if another process sees to it."], get.label)
    return warning("deadlock", message, advice, get.label)


def _unfilled(facts: Facts, buffer: Buffer) -> Finding | None:
    """A cut or frozen graph has lost its puts, and its get is simply its input."""
    if puts_of(buffer) or buffer.kind is Kind.AREA or is_shared(buffer) or not facts.is_all_known(buffer):
        return None
    inputs, outputs = ([ref.node for ref in refs] for refs in (facts.endpoints.inputs, facts.endpoints.outputs))
    for get in filter(facts.has_one_buffer_a_run, gets_of(buffer)):
        if get.scope.function:
            is_certain = get.scope in facts.always_called and not closes_of(buffer)
        elif get.node in inputs:
            is_certain = facts.is_uncut and get.node == inputs[0]
        else:
            is_certain = get.node in facts.before_puts or ([get.node] == outputs and not closes_of(buffer))
        if is_certain:
            message = f"{get.label} waits for ever, because nothing in the graph fills {_title(buffer)}"
            advice = "Add an enqueue op, or give the queue a shared_name if another process is to fill it."
            return warning("deadlock", message, advice, get.label)
    return None


def _no_room(facts: Facts, buffer: Buffer) -> Finding | None:
    capacity, gets = capacity_of(buffer), list(filter(facts.has_one_buffer_a_run, gets_of(buffer)))
    if buffer.kind is Kind.AREA or capacity is None or not puts_of(buffer) or not gets:
        return None
    minimum = buffer.min_after_dequeue
    if minimum < capacity:
        return None
    message = f"{gets[0].label} can never get an item, because {_title(buffer)} has a capacity of {capacity}"
    advice = f"Raise its capacity above {minimum}."
    if minimum:
        message += f" and must keep {minimum} (min_after_dequeue)"
        advice += " TensorFlow refuses to make such a queue."
    return warning("deadlock", message, advice, gets[0].label)


def _too_many_to_sort(facts: Facts, buffer: Buffer) -> Finding | None:
    """The other kinds of queue hand a large batch over bit by bit."""
    capacity = capacity_of(buffer)
    is_sorted = any(maker.op in traits.PRIORITY_QUEUES for maker in buffer.makers)
    if not is_sorted or capacity is None or not puts_of(buffer):
        return None
    for get in filter(facts.has_one_buffer_a_run, gets_of(buffer)):
        if get.op in traits.BATCH_DEQUEUES and (wanted := min(facts.integers(get, 1) or [0])) > capacity:
            message = (
                f"{get.label} can never get its batch, because {_title(buffer)} must hold all {wanted} items "
                f"to sort them, and has a capacity of {capacity}"
            )
            return warning("deadlock", message, f"Raise its capacity to {wanted} or more.", get.label)
    return None


def _peek_past_capacity(facts: Facts, buffer: Buffer) -> Finding | None:
    if (capacity := capacity_of(buffer)) is None:
        return None
    for peek in gets_of(buffer):
        if peek.op == "StagePeek" and (position := min(facts.integers(peek, 0) or [0])) >= capacity:
            message = (
                f"{peek.label} waits for ever for index {position} of {_title(buffer)}, whose capacity is {capacity}"
            )
            return _finding(buffer, peek, message, f"Indices start at 0. Raise the capacity above {position}.")
    return None


def _wrong_key(facts: Facts, buffer: Buffer) -> Finding | None:
    puts = [put for put in puts_of(buffer) if put.op in traits.KEYED_PUTS]
    put_keys = [facts.integers(put, 0) for put in puts]
    if not puts or not all(put_keys):
        return None
    staged = {key for keys in put_keys for key in keys or ()}
    for get in gets_of(buffer):
        if get.op in traits.KEYED_GETS and (wanted := facts.integers(get, 0)) and not wanted & staged:
            message = f"{get.label} waits for ever for key {min(wanted)}, which nothing puts in {_title(buffer)}"
            advice = (
                f"Get a key that is staged by {_labels(puts)} ({listing(sorted(staged))}), or put key {min(wanted)}."
            )
            return _finding(buffer, get, message, advice)
    return None


def _incomplete_item(facts: Facts, buffer: Buffer) -> Finding | None:
    """An area hands out no part of an item before all its tensors are in."""
    puts, size = [put for put in puts_of(buffer) if put.op in traits.KEYED_PUTS], item_size(buffer)
    if not puts or size is None:
        return None
    whole = set(range(size))
    by_key: dict[int | None, set[int]] = defaultdict(set)  # None stands for any key
    for put in puts:
        indices = facts.integers(put, 1) or whole
        for key in facts.integers(put, 0) or [None]:
            by_key[key] |= indices
    under_any_key = set[int]().union(*by_key.values())
    for get in gets_of(buffer):
        keys = facts.integers(get, 0) if get.op in traits.KEYED_GETS else None
        supplied = by_key[None].union(*(by_key[key] for key in keys)) if keys else under_any_key
        if missing := sorted(whole - supplied):
            message = (
                f"{get.label} waits for ever on an incomplete item of {_title(buffer)}: "
                f"of its {count(size, 'tensor')}, no put supplies index {listing(missing)}"
            )
            advice = wording.put_the_rest(_labels(puts))
            return _finding(buffer, get, message, advice)
    return None


def _overfilled(facts: Facts, buffer: Buffer, items_before: ItemsBefore) -> Finding | None:
    capacity, gets = capacity_of(buffer), [get for get in gets_of(buffer) if get.role is Role.DRAIN]
    if capacity is None or not gets or not puts_of(buffer) or not facts.is_all_known(buffer):
        return None
    devices = {use.scope.nodes[use.node].device for use in buffer.uses}
    if buffer.kind is Kind.AREA and (len(devices) > 1 or buffer.uses_that(Role.OTHER)):
        return None  # each device has an area of its own, and a Clear makes room
    if any(items_before.of(get, buffer) <= capacity for get in gets):
        return None
    items = items_before.of(gets[0], buffer)
    message = (
        f"{gets[0].label} waits for {count(items, 'item')} to be put in {_title(buffer)}, "
        f"whose capacity is {capacity}, and no get can make room before that"
    )
    advice = f"Raise the capacity to {items}, or drop the get's control dependency on {_labels(puts_of(buffer))}."
    return _finding(buffer, gets[0], message, advice)


def _circles(facts: Facts, buffers: Sequence[Buffer]) -> Iterator[Finding]:
    buffers = [buffer for buffer in buffers if puts_of(buffer) and facts.is_all_known(buffer)]
    groups = [
        GetsAndPuts(gets=list(filter(facts.has_one_buffer, gets_of(each))), puts=puts_of(each)) for each in buffers
    ]
    for circle in circular_waits(facts.index, groups):
        members, gets = [buffers[number] for number, _ in circle], [get for _, get in circle]
        waited_for = f"{_labels(gets[1:])}, and so for it" if gets[1:] else "it"
        message = f"{gets[0].label} waits for ever, because every put to {_title(members[0])} waits for {waited_for}"
        advice = wording.needs_warm_up(_labels(puts_of(members[0])))
        yield _finding(max(members, key=has_other_users), gets[0], message, advice)


def _misnamed(facts: Facts) -> Iterator[Finding]:
    """A shared buffer that is only drained is usual, but less so beside one that is only filled."""
    shared = list(filter(is_shared, facts.buffers))
    filled = [buffer for buffer in shared if puts_of(buffer) and not gets_of(buffer)]
    names, kinds = {buffer.name for buffer in filled}, {buffer.kind: buffer for buffer in filled}
    for buffer in shared:
        is_explained = buffer.name in names  # as an unshared area
        if buffer.kind in kinds and (gets := gets_of(buffer)) and not puts_of(buffer) and not is_explained:
            message = f"{gets[0].label} waits until another graph or process fills {_title(buffer)}"
            advice = (
                f"This graph fills {_title(kinds[buffer.kind])} and never drains it. If they are one, use one name."
            )
            yield note("deadlock", message, advice, gets[0].label)


def proved_hangs(index: GraphIndex, endpoints: Endpoints) -> list[Finding]:
    """At most one finding for each buffer."""
    if not index.has_op(traits.WAITS_FOR_ITEM):
        return []
    facts, findings, sound = Facts(index, endpoints), [], []
    checks: list[Callable[[Facts, Buffer], Finding | None]] = [_unfilled, _no_room, _too_many_to_sort, _wrong_key]
    checks += [_incomplete_item, _peek_past_capacity, partial(_overfilled, items_before=ItemsBefore(facts))]
    for buffer in facts.buffers:
        for check in checks:
            if finding := check(facts, buffer):
                findings.append(finding)
                break
        else:
            sound.append(buffer)
    return [*findings, *_circles(facts, sound), *_misnamed(facts)]
