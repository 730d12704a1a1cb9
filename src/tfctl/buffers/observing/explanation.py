"""Putting a standstill into words: which node waits on which buffer, why that cannot end, and the advice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.buffers import wording
from tfctl.buffers.in_graph import survey, unshared_areas
from tfctl.buffers.observing.probes import Probe
from tfctl.buffers.observing.watchdog import Standstill
from tfctl.buffers.spec import Holding
from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.analysis.resources import Buffer, Kind, Use, find_buffers
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.notation import count, flag, listing, show_size


@dataclass(frozen=True)
class Blocked:
    node: str
    buffer: str | None
    size: int | None


class DeadlockError(TfctlError):
    def __init__(self, finding: Finding, blocked: list[Blocked]) -> None:
        super().__init__(Exit.STUCK, finding)
        self.blocked = blocked


def _is_put(probe: Probe) -> bool:
    return probe.op in traits.PUTS


def _names(probes: Sequence[Probe]) -> str:
    return listing((probe.name for probe in probes), 3)


class _Case:
    """One blocked op. `whole` is the model's graph, which also has the nodes that were not run."""

    def __init__(self, probe: Probe, buffer: Buffer, standstill: Standstill, whole: GraphIndex, each_step: str) -> None:
        self._probe, self._buffer, self._standstill = probe, buffer, standstill
        self._whole, self._each_step = whole, each_step
        self._counts, self._detail = standstill.counts, standstill.counts[probe].detail
        self._fill = standstill.fills.get(buffer)
        self._what = wording.title(buffer.kind.value, buffer.title)
        #: The ops that could free it, among those of the plan.
        self._partners = [p for p in self._counts if p.buffer is buffer and _is_put(p) != _is_put(probe)]
        self._pending = [p for p in self._partners if p in standstill.active]

    def _holds(self) -> str:
        return "cannot serve it" if self._fill is None else wording.holds(self._fill.size, self._buffer.capacity)

    def _in_whole_graph(self, *roles: Role) -> list[Use]:
        same = (b for b in find_buffers(self._whole) if (b.kind, b.name) == (self._buffer.kind, self._buffer.name))
        return [use for buffer in same if buffer.family == self._buffer.family for use in buffer.uses_that(*roles)]

    def _free_nodes(self, role: Role) -> list[str]:
        """The top-level nodes that would fill or drain the buffer, and do not need the blocked one."""
        stuck = self._probe.roots | {self._probe.name}
        roots = dict.fromkeys(root for use in self._in_whole_graph(role) for root in use.roots)
        return [root for root in roots if not stuck & self._whole.ancestors([root])]

    def _with_upstream(self, put: str) -> list[str]:
        """A put, after those that fill the buffers which it takes from."""
        buffers, chain = find_buffers(self._whole), [put]
        for node in chain:  # the list grows as it is read
            needed = self._whole.ancestors([node])
            for buffer in buffers:
                fillers = buffer.roots_that(Role.FILL)
                is_drained = not needed.isdisjoint(buffer.roots_that(Role.DRAIN))
                if buffer.kind is Kind.AREA and is_drained and fillers and not {*chain, *needed} & set(fillers):
                    chain.append(fillers[0])
        return chain[::-1]

    def _items_put(self) -> tuple[int, int]:
        """In all, and by one run of a put."""
        total = runs = 0
        for put in self._partners:
            counted = self._counts[put]
            total += (counted.detail or 0) if put.op in traits.BATCH_ENQUEUES else counted.ended
            runs += counted.ended
        return total, max(1, total // max(1, runs))

    def _run_also(self, puts: Sequence[str], times: int = 1) -> str:
        nodes = self._with_upstream(puts[0])
        if self._each_step and not self._pending:
            return "Run it in each step too: " + " ".join(flag(self._each_step, node) for node in nodes)
        if times > 4:
            return f"Run {puts[0]} {times:,} more times first, or let tfctl pipeline keep it running."
        return "Run it first, by adding: " + " ".join(flag("--init", node) for node in nodes * times)

    def _advice_for_no_item(self, free: Sequence[str], times: int) -> str:
        (total, each_run), capacity = self._items_put(), self._buffer.capacity
        if not free:
            return "It needs a put that does not depend on this node."
        if not self._each_step and 0 < capacity < total + times * each_run:
            reason = f"The run takes more than the {capacity:,} that it can hold, so filling it first cannot help."
            return f"{reason} Raise its capacity, or let tfctl pipeline keep it filled."
        return self._run_also(free, times)

    def _why_never_filled(self) -> list[str]:
        if self._buffer.kind is Kind.AREA and (unshared := unshared_areas(self._whole)):
            return [f"No put uses this area, since {unshared[0].message}.", *unshared[0].hint_lines]
        for other in find_buffers(self._whole):
            puts = other.uses_that(Role.FILL)
            if other.kind is self._buffer.kind and puts and not other.uses_that(Role.DRAIN, Role.PEEK):
                reason = f"No put uses it, and {puts[0].label} fills '{other.title}', which nothing reads."
                return [reason, "If they are meant to be one, give them one shared_name and container."]
        return ["Nothing in the graph fills it. Feed this node's outputs instead."]

    def _why_no_item(self, times: int = 1) -> list[str]:
        in_graph, free = self._in_whole_graph(Role.FILL), self._free_nodes(Role.FILL)
        if not in_graph and not self._partners:
            return self._why_never_filled()
        for area in survey(self._whole)[0]:
            if area.split_over and area.buffer.name == self._buffer.name:
                return [f"The {wording.split(area.buffer.name, area.split_over)}.", wording.UNSPLIT]
        blocked = [p for p in self._pending if p in self._standstill.blocked]
        unbegun = [p for p in self._pending if self._counts[p].begun == self._counts[p].ended]
        if blocked:
            reason = f"{_names(blocked)} would fill it, but is blocked too."
        elif unbegun and not free:
            advice = wording.needs_warm_up(_names(unbegun))
            return [f"{_names(unbegun)} would fill it, but only runs after this node.", advice]
        elif any(self._counts[p].ended for p in self._partners):
            ran = [p for p in self._partners if self._counts[p].ended]
            reason = f"{_names(ran)} ran {count(sum(self._counts[p].ended for p in ran), 'time')}, which is not enough."
        elif unbegun:
            reason = f"{_names(unbegun)} would fill it, but has not been reached, so it needs a warm-up."
        else:
            nobody = "No step" if self._each_step else "No node of this run"
            reason = f"{nobody} fills it; {listing(free or [use.label for use in in_graph], 3)} would."
        return [reason, self._advice_for_no_item(free, times)]

    def _is_full_of_later_keys(self, fill: Holding) -> bool:
        """One put alone says only that its key is another."""
        puts = [self._counts[put] for put in self._partners if self._counts[put].ended]
        is_full = 0 < self._buffer.capacity <= fill.size or any(put.inside for put in puts)
        return is_full and sum(put.begun for put in puts) > 1

    def _absent_key(self, fill: Holding) -> tuple[str, list[str]]:
        keys = {p: self._counts[p].detail for p in self._partners if self._counts[p].ended}
        wanted = wording.wanted(self._detail)
        state = self._holds()
        if fill.incomplete and (self._detail is None or self._detail in keys.values() or not fill.size):
            state += f", and {count(fill.incomplete, 'incomplete item')}"
            tensors = count(len(attribute(self._buffer.node, "dtypes").list.type), "tensor")
            hint = [f"An item is only there once all its {tensors} are put, and {_names(list(keys))} gave only some."]
            others = [node for node in self._free_nodes(Role.FILL) if not any(node in p.roots for p in keys)]
            hint.append(self._run_also(others) if others else wording.put_the_rest(_names(list(keys))))
        elif self._is_full_of_later_keys(fill):
            state += ", so it is full of later keys"
            hint = [
                f"That key was overtaken, and now {_names(list(keys))} has no room for it.",
                "A larger capacity only makes this rarer. Take any item with UnstageNoKey, or hold producers back: "
                "a FIFOQueue of the area's capacity, with an enqueue before each read and a dequeue after each get.",
            ]
        elif fill.size and keys:
            puts = listing((f"{p.name} last staged key {key}" for p, key in keys.items()), 3)
            hint = [
                f"No item has that key: {puts}.",
                "Make the put's and the get's keys agree, or take any item with UnstageNoKey.",
            ]
        else:
            hint = self._why_no_item()
        return f"waits for {wanted}, and {self._what} {state}", hint

    def _too_few(self) -> tuple[str, list[str]]:
        wanted, minimum = self._detail or 1, attribute(self._buffer.node, "min_after_dequeue").i
        total, each_run = self._items_put()
        message = f"wants {count(wanted, 'item')}"
        if minimum:
            message += f" above a minimum of {minimum:,}"
        message += f", and {self._what} {self._holds()}"
        if 0 < self._buffer.capacity <= minimum:
            return message, ["Its capacity leaves no room above min_after_dequeue. Raise the one, or lower the other."]
        if not total:
            return message, self._why_no_item()
        missing = max(1, wanted + minimum - total)
        hint = [
            f"{count(total, 'item was', 'items were')} put in all. A dequeue that waits has already taken what it can."
        ]
        hint += self._why_no_item(times=-(-missing // each_run))
        closes = [use.label for use in self._in_whole_graph(Role.OTHER) if use.op in traits.QUEUE_CLOSES]
        if minimum and total >= wanted:
            hint.append(
                f"Or close the queue, which lifts the minimum: {flag('--init', closes[0])}"
                if closes
                else "Or lower min_after_dequeue."
            )
        return message, hint

    def _no_room(self) -> tuple[str, list[str]]:
        message = f"waits for room, and {self._what} is full: it {self._holds()}"
        limit, raise_it = attribute(self._buffer.node, "memory_limit").i, "Raise its capacity"
        if limit and self._fill and not 0 < self._buffer.capacity <= self._fill.size:
            message = f"waits for memory, and {self._what} {self._holds()} under a limit of {show_size(limit)}"
            raise_it = "Raise its memory_limit, which TensorFlow miscounts for items of several tensors"
        if blocked := [p for p in self._pending if p in self._standstill.blocked]:
            reason = f"{_names(blocked)} would make room, but is blocked too."
        elif self._pending and not self._free_nodes(Role.DRAIN):
            reason = f"{_names(self._pending)} would make room, but only runs after this put."
        elif takers := self._free_nodes(Role.DRAIN):
            reason = f"Too little is taken out of it; {listing(takers, 3)} would make room."
        else:
            reason = "Nothing takes from it while this put runs."
        earlier = sum(c.ended for p, c in self._counts.items() if p.buffer is self._buffer and _is_put(p))
        return message, [
            reason,
            f"{raise_it}, or run fewer puts first: {count(earlier, 'put has', 'puts have')} ended so far.",
        ]

    def finding(self) -> Finding:
        if _is_put(self._probe):
            message, hint = self._no_room()
        elif self._buffer.kind is Kind.QUEUE:
            message, hint = self._too_few()
        elif self._fill and self._buffer.family != "Stage":
            message, hint = self._absent_key(self._fill)
        else:
            message, hint = f"waits for an item, and {self._what} {self._holds()}", self._why_no_item()
        return error("deadlock", f"deadlock: {self._probe.name} {message}", hint, self._probe.name)


def _root_first(standstill: Standstill) -> list[Probe]:
    """A get on a buffer that is full, or that no blocked op stands before, is the cause. The others follow from it."""

    def rank(probe: Probe) -> tuple[bool, bool]:
        partners = [p for p in standstill.active if p.buffer is probe.buffer and _is_put(p) != _is_put(probe)]
        is_held_up = any(p not in standstill.blocked and not standstill.counts[p].ended for p in partners)
        return is_held_up, _is_put(probe)

    return sorted(standstill.blocked, key=rank)


def explain_standstill(standstill: Standstill, whole: GraphIndex, each_step: str = "") -> DeadlockError:
    """`each_step` is the flag that adds a node to every step, if the command has one."""
    first, *others = ordered = _root_first(standstill)
    if first.op in traits.WAITS_FOR_PEER:
        partner = "a Send of the same tensor_name" if first.op == "Recv" else "the other members of its group"
        message = f"deadlock: {first.name} ({first.op}) waits for {partner}, which this run does not have"
        hint = "The graph is one worker's part of a larger job. Feed this node's output, or run it there with --target."
        finding = error("deadlock", message, hint, first.name)
    elif first.buffer is None:
        message = f"deadlock: {first.name} ({first.op}) waits, and nothing else can run"
        finding = error("deadlock", message, "Run what it waits for first, with --init.", first.name)
    else:
        finding = _Case(first, first.buffer, standstill, whole, each_step).finding()
    if others:
        finding = finding.with_hint([*finding.hint_lines, f"Also blocked: {_names(others)}."])
    blocked = []
    for probe in ordered:
        fill = standstill.fills.get(probe.buffer) if probe.buffer else None
        title = probe.buffer.title if probe.buffer else None
        blocked.append(Blocked(node=probe.name, buffer=title, size=fill.size if fill else None))
    return DeadlockError(finding, blocked)
