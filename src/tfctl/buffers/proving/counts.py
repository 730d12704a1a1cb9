"""The puts that a get waits for within one run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from tfctl.buffers.proving.facts import Facts, item_size, puts_of
from tfctl.graphs.analysis.calls import callee
from tfctl.graphs.analysis.resources import Buffer, Use
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import Scope
from tfctl.runtime import constants
from tfctl.runtime.graph import CONTROL

#: Of one scope. Leaving some out only makes a count lower, and keeps the cost linear.
_MOST_PUTS = 4096


def _ended_before(scope: Scope, marks: Mapping[str, int]) -> dict[str, int]:
    """For each node, the bits of the marked nodes that have ended in the same run by the time it starts."""
    before: dict[str, int] = {}
    for name in scope.order:
        op, bits = scope.ops[name], 0
        if op not in traits.NEED_NOT_WAIT:
            is_call = op in traits.CALLING or op in scope.functions
            for ref in scope.control_inputs(name) if is_call else scope.inputs[name]:
                bits |= before.get(ref.node, 0)
                if ref.index == CONTROL:
                    bits |= marks.get(ref.node, 0)
        if bits:
            before[name] = bits
    return before


class ItemsBefore:
    """How many items a run is sure to have put by the time that it starts a get."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._marks: dict[Scope, dict[str, int]] = defaultdict(dict)
        #: For each scope and buffer, the puts that are followed: their bit, and how many items they add.
        self._counted: dict[tuple[Scope, int], list[tuple[int, int]]] = defaultdict(list)
        self._bits_used: Counter[Scope] = Counter()
        self._effects: dict[Scope, set[str]] = {}
        for buffer in facts.buffers:
            for put, items in self._sure_puts(buffer):
                for scope, name in self._places(put):
                    self._mark(scope, name, buffer, items)
        self._before = {scope: _ended_before(scope, marks) for scope, marks in self._marks.items()}

    def _sure_puts(self, buffer: Buffer) -> Iterator[tuple[Use, int]]:
        facts, keys, size = self._facts, set[int](), item_size(buffer)
        for put in filter(facts.has_one_buffer, puts_of(buffer)):
            if put.op in traits.KEYED_PUTS:  # a repeated key adds nothing, and a part of an item takes no room
                key, indices = facts.integers(put, 0), facts.constants(put, 1) or []
                is_whole = {constants.elements(each.tensor_shape) for each in indices} == {size}
                if key and is_whole and not key & keys and not put.scope.function:
                    keys |= key
                    yield put, 1
            elif put.op in traits.BATCH_ENQUEUES:
                shapes = [value.tensor_shape for value in facts.constants(put, 1) or []]
                yield put, min((shape.dim[0].size for shape in shapes if shape.dim), default=0)
            else:
                yield put, 1

    def _places(self, put: Use) -> Iterator[tuple[Scope, str]]:
        """The put, and the calls that cannot end before it."""
        index, scope = self._facts.index, put.scope
        yield scope, put.node
        if not scope.function or scope.with_op(traits.SWITCHES):
            return
        if scope not in self._effects:
            self._effects[scope] = scope.ancestors(scope.control_results())
        if put.node in self._effects[scope]:
            yield from ((outer, call) for outer, call in index.calls_of(scope) if callee(index, outer.nodes[call]))

    def _mark(self, scope: Scope, name: str, buffer: Buffer, items: int) -> None:
        if name in scope.consumers and self._bits_used[scope] < _MOST_PUTS:
            bit = 1 << self._bits_used[scope]
            self._bits_used[scope] += 1
            self._marks[scope][name] = self._marks[scope].get(name, 0) | bit
            self._counted[scope, id(buffer)].append((bit, items))

    def _within(self, scope: Scope, name: str, buffer: Buffer) -> int:
        bits = self._before.get(scope, {}).get(name, 0)
        return sum(items for bit, items in self._counted[scope, id(buffer)] if bits & bit) if bits else 0

    def of(self, get: Use, buffer: Buffer) -> int:
        items = self._within(get.scope, get.node, buffer)
        if get.scope.function:
            items += min(self._within(self._facts.index, root, buffer) for root in get.roots)
        return items
