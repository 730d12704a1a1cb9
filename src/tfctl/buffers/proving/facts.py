"""What is certain about the queues and areas of a graph, and about their ops."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from tfctl.graphs.analysis.calls import callee
from tfctl.graphs.analysis.endpoints import Endpoints
from tfctl.graphs.analysis.resources import Buffer, Kind, Use, find_buffers
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.call_edges import ScopedRef, always_passed_as
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.device_names import DeviceName

#: Of a constant that is read.
_MOST_ELEMENTS = 10_000


def puts_of(buffer: Buffer) -> list[Use]:
    return buffer.uses_that(Role.FILL)


def gets_of(buffer: Buffer) -> list[Use]:
    """Those that some run can reach."""
    return [use for use in buffer.uses_that(Role.DRAIN, Role.PEEK) if use.roots]


def attribute_of(use: Use, name: str) -> protos.AttrValue:
    return attribute(use.scope.nodes[use.node], name)


def capacity_of(buffer: Buffer) -> int | None:
    """None if it has no limit, or its ops disagree."""
    said = {attribute_of(use, "capacity").i for use in buffer.makers or buffer.uses}
    least = 0 if buffer.kind is Kind.QUEUE else 1
    return said.pop() if len(said) == 1 and min(said) >= least else None


def item_size(buffer: Buffer) -> int | None:
    """How many tensors make an item of an area. None if that depends on which op runs first."""
    said = {len(attribute_of(use, "dtypes").list.type) for use in buffer.uses}
    return said.pop() if len(said) == 1 else None


def is_shared(buffer: Buffer) -> bool:
    return any(text_attribute(use.scope.nodes[use.node], "shared_name") for use in buffer.makers or buffer.uses)


def has_other_users(buffer: Buffer) -> bool:
    """Whether another process may well use it. Python names every area, so for an area a name is no sign of that."""
    if buffer.kind is Kind.QUEUE:
        return is_shared(buffer)
    devices = (DeviceName.parse(use.scope.nodes[use.node].device) for use in buffer.uses)
    return any(device and device.job not in ("", "localhost") for device in devices)


def closes_of(buffer: Buffer) -> list[Use]:
    return [use for use in buffer.uses if use.op in traits.QUEUE_CLOSES]


class Facts:
    def __init__(self, index: GraphIndex, endpoints: Endpoints) -> None:
        self.index, self.endpoints = index, endpoints
        self.buffers = [buffer for buffer in find_buffers(index) if buffer.kind in (Kind.QUEUE, Kind.AREA)]
        uses = [use for buffer in self.buffers for use in buffer.uses]
        self._buffers_of_op = Counter((use.scope, use.node) for use in uses)
        self._buffers_of_run = Counter((use.scope, use.node, root) for use in uses for root in use.roots)
        queue_ops = traits.ENQUEUES | traits.DEQUEUES | traits.READS
        self._has_stray_op = any(
            (scope, name) not in self._buffers_of_op for scope in index.scopes for name in scope.with_op(queue_ops)
        )
        self._constants: dict[ScopedRef, list[protos.TensorProto] | None] = {}

    def is_all_known(self, buffer: Buffer) -> bool:
        """False for a queue whose handle may reach a put or get by a way that cannot be followed."""
        others = (use for use in buffer.uses_that(Role.OTHER) if use.op not in traits.QUEUE_CONTROLS)
        return buffer.kind is Kind.AREA or not (self._has_stray_op or any(others))

    def has_one_buffer(self, use: Use) -> bool:
        return self._buffers_of_op[use.scope, use.node] == 1

    def has_one_buffer_a_run(self, use: Use) -> bool:
        """Also true in a function that is called once for each of several queues."""
        return all(self._buffers_of_run[use.scope, use.node, root] == 1 for root in use.roots)

    def _origins(self, tensor: ScopedRef) -> list[ScopedRef]:
        """The tensors of which this one is a copy. None is listed unless all are known."""
        scope, ref = tensor
        if scope.ops.get(ref.node) == "Identity":
            return [(scope, source) for source in scope.data_inputs(ref.node)]
        return always_passed_as(self.index, scope, ref.node) if ref.node in scope.arguments else []

    def constants(self, use: Use, position: int) -> list[protos.TensorProto] | None:
        """Every value that an input can have, one for each caller. None unless all are constants."""
        inputs = use.scope.data_inputs(use.node)
        if position >= len(inputs):
            return None
        tensor = use.scope, inputs[position]
        if tensor not in self._constants:
            firsts = [each for each in walk([tensor], self._origins) if not self._origins(each)]
            values = [value for scope, ref in firsts if (value := scope.constant(ref)) is not None]
            self._constants[tensor] = values if values and len(values) == len(firsts) else None
        return self._constants[tensor]

    def integers(self, use: Use, position: int) -> set[int] | None:
        """All the numbers that an input can hold."""
        if (values := self.constants(use, position)) is None:
            return None
        numbers: set[int] = set()
        for value in values:
            is_small = constants.elements(value.tensor_shape) <= _MOST_ELEMENTS
            if not is_small or dtypes.name(value.dtype) not in ("int32", "int64"):
                return None
            try:
                numbers.update(constants.read_tensor(value).ravel().tolist())
            except ValueError:
                return None
        return numbers

    @cached_property
    def before_puts(self) -> set[str]:
        return self.index.ancestors(root for buffer in self.buffers for root in buffer.roots_that(Role.FILL))

    @cached_property
    def always_called(self) -> set[Scope]:
        """The functions that the graph reaches with no branch or loop on the way."""

        def called(scope: Scope) -> list[Scope]:
            functions = (callee(self.index, node) for node in scope.nodes.values())
            return [self.index.body(function) for function in functions if function]

        top: Scope = self.index
        return set(walk([top], called))

    @cached_property
    def is_uncut(self) -> bool:
        """Cutting or freezing leaves no optimiser together with the initialisers."""
        return bool(self.index.with_op(traits.TRAINING_STEPS) and self.index.with_op(traits.ASSIGNMENTS))
