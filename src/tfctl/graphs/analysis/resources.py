"""Each queue, staging area, lookup table and iterator of a graph, with what fills and drains it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.ir.walk import walk
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref


class Kind(Enum):
    QUEUE = "queue"
    AREA = "area"
    TABLE = "table"
    ITERATOR = "iterator"


_MAKERS = (
    dict.fromkeys(traits.QUEUES, Kind.QUEUE)
    | dict.fromkeys(traits.TABLES, Kind.TABLE)
    | dict.fromkeys(traits.ITERATORS, Kind.ITERATOR)
)


@dataclass(frozen=True)
class Use:
    scope: Scope
    node: str
    role: Role
    #: The top-level nodes that run it: the node itself, or the calls that lead to its function.
    roots: tuple[str, ...]

    @property
    def op(self) -> str:
        return self.scope.ops[self.node]

    @property
    def label(self) -> str:
        return self.scope.label(self.node)


@dataclass(frozen=True, eq=False)
class Buffer:
    kind: Kind
    #: Its shared name, else the label of its node.
    name: str
    #: The nodes that give its handle. An area has none.
    makers: list[Use] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)

    @property
    def title(self) -> str:
        """Its name in reports: an area's shared name, else its node's."""
        return self.makers[0].label if self.makers else self.name

    @property
    def node(self) -> protos.NodeDef:
        """The node with its attributes. For an area that is a put, which names all of an item's tensors."""
        use = [*self.makers, *self.uses_that(Role.FILL), *self.uses][0]
        return use.scope.nodes[use.node]

    @property
    def family(self) -> str:
        """The op that makes it, or that fills such an area."""
        op = self.node.op
        return traits.AREA_OPS[op].family if op in traits.AREA_OPS else op

    @property
    def type_name(self) -> str:
        """Its family as reports give it, without the op's version."""
        return self.family.removesuffix("V2").removesuffix("V3")

    @property
    def capacity(self) -> int:
        """0 if it is unbounded."""
        return max(0, attribute(self.node, "capacity").i)

    @property
    def min_after_dequeue(self) -> int:
        """How many items a shuffling queue keeps back. 0 for any other buffer."""
        return attribute(self.node, "min_after_dequeue").i

    def uses_that(self, *roles: Role) -> list[Use]:
        return [use for use in self.uses if use.role in roles]

    def roots_that(self, *roles: Role) -> list[str]:
        """The top-level nodes that run those uses, each once."""
        return list(dict.fromkeys(root for use in self.uses_that(*roles) for root in use.roots))


def roots_of(graph: GraphIndex, scope: Scope, node: str) -> tuple[str, ...]:
    """The top-level nodes that run a node."""
    reached = walk([(scope, node)], lambda place: graph.calls_of(place[0]))
    return tuple(name for outer, name in reached if not outer.function)


class _Handle(NamedTuple):
    """A tensor that holds a buffer's handle while the top-level node `root` runs."""

    scope: Scope
    ref: Ref
    root: str


class _Tracer:
    def __init__(self, graph: GraphIndex) -> None:
        self._graph = graph

    def _passed_on(self, handle: _Handle) -> Iterator[_Handle]:
        scope, ref, root = handle
        for edge in scope.readers_of(ref):
            op = traits.WITHOUT_REFERENCE.get(scope.ops[edge.node], scope.ops[edge.node])
            for number in range(traits.PASS_THROUGH.get(op, 0)):
                yield _Handle(scope, Ref(edge.node, number), root)
            if op == "IdentityN":
                yield _Handle(scope, Ref(edge.node, edge.position), root)
            functions, first = self._graph.callees(scope.nodes[edge.node])
            for body in map(self._graph.body, functions):
                if 0 <= edge.position - first < len(body.arguments):
                    argument = list(body.arguments)[edge.position - first]
                    yield _Handle(body, Ref(argument, 0), root if scope.function else edge.node)
        returned = [number for number, result in enumerate(scope.results()) if result == ref]
        for number in returned:
            for outer, call in self._graph.calls_of(scope):
                if outer.function:
                    yield _Handle(outer, Ref(call, number), root)
                elif call == root:
                    yield _Handle(outer, Ref(call, number), "")

    def uses(self, maker: Use) -> Iterator[Use]:
        """The ops that get the handle, through identities, branches, loops and calls."""
        roots = maker.roots if maker.scope.function else ("",)
        first = [_Handle(maker.scope, Ref(maker.node, 0), root) for root in roots]
        found: dict[tuple[Scope, str], dict[str, None]] = defaultdict(dict)
        for scope, ref, root in walk(first, self._passed_on):
            for edge in scope.readers_of(ref):
                found[scope, edge.node][root or edge.node] = None
        for (scope, node), callers in found.items():
            op = traits.WITHOUT_REFERENCE.get(scope.ops[node], scope.ops[node])
            hands_on = op in traits.PASS_THROUGH or op == "IdentityN" or self._graph.callees(scope.nodes[node])[0]
            if not hands_on:
                yield Use(scope, node, traits.HANDLE_ROLES.get(op, Role.OTHER), tuple(callers))


def find_buffers(graph: GraphIndex) -> list[Buffer]:
    """Nodes with one shared name and container stand for one buffer. With none, TensorFlow names it after the node."""
    tracer = _Tracer(graph)
    buffers: dict[tuple[object, str, str], Buffer] = {}

    def buffer_of(scope: Scope, name: str, kind: Kind, family: object) -> Buffer:
        node = scope.nodes[name]
        own_name = text_attribute(node, "shared_name") or scope.label(name)
        key = family, text_attribute(node, "container") or "localhost", own_name
        return buffers.setdefault(key, Buffer(kind, own_name))

    for scope in graph.scopes:
        for name in scope.with_op(traits.AREA_OPS):
            area_op = traits.AREA_OPS[scope.ops[name]]
            use = Use(scope, name, area_op.role, roots_of(graph, scope, name))
            buffer_of(scope, name, Kind.AREA, area_op.family).uses.append(use)
        for name in scope.with_op(_MAKERS):
            kind, maker = _MAKERS[scope.ops[name]], Use(scope, name, Role.OTHER, roots_of(graph, scope, name))
            buffer = buffer_of(scope, name, kind, kind)
            buffer.makers.append(maker)
            buffer.uses.extend(tracer.uses(maker))
    return list(buffers.values())


def variable_uses(graph: GraphIndex) -> dict[str, list[Use]]:
    """The ops that get each top-level variable, inside functions too."""
    tracer = _Tracer(graph)
    return {name: list(tracer.uses(Use(graph, name, Role.OTHER, (name,)))) for name in graph.with_op(traits.VARIABLES)}


def table_initializers(graph: GraphIndex, needed: set[str]) -> list[str]:
    """The top-level nodes that fill the static lookup tables which the nodes in `needed` use."""
    roots: list[str] = []
    for buffer in find_buffers(graph):
        if any(maker.op in traits.STATIC_TABLES and needed.intersection(maker.roots) for maker in buffer.makers):
            roots += [root for use in buffer.uses if use.op in traits.TABLE_INITIALIZERS for root in use.roots]
    return [name for name in dict.fromkeys(roots) if name not in needed]


def set_up_by(graph: GraphIndex, needed: set[str], main_op: Sequence[str]) -> list[str]:
    """The nodes of a SavedModel's main op that fill a buffer which the nodes in `needed` read."""
    running, roots = graph.ancestors(main_op), list[str]()
    for buffer in find_buffers(graph):
        if needed.intersection(buffer.roots_that(Role.DRAIN, Role.PEEK)):
            roots += [root for root in buffer.roots_that(Role.FILL) if root in running]
    return [name for name in dict.fromkeys(roots) if name not in needed]
