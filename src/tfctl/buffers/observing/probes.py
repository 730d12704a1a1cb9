"""Nodes that count each op that can wait, before and after it, so that a second run can see where a first one is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfctl.graphs.analysis.resources import Buffer, Kind, Use, find_buffers, roots_of
from tfctl.graphs.ir import io_ops, traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.traits import Role
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Attr, Builder, Dims, Input, Type, Types
from tfctl.runtime.graph import CONTROL, Ref

SCOPE = "tfctl/probe"
_HOST = "/device:CPU:0"
_FLOAT, _INT = Type("float64"), Type("int64")
_AREA_ATTRIBUTES = ("capacity", "memory_limit", "container", "shared_name", "dtypes")


@dataclass(frozen=True, eq=False)
class Probe:
    #: The node's name. One in a loop or a branch has the path through that.
    name: str
    op: str
    buffer: Buffer | None
    #: The top-level nodes that run it.
    roots: frozenset[str]
    #: Gives [times begun, times ended, the sum of the ends' clocks less that of the beginnings'].
    counts: Ref
    #: Gives its last key, or how many elements it last asked for, or how many it has put in all.
    detail: Ref | None
    #: What a run of the op has to run too. In a function that is seen to already.
    target: str | None
    #: Whether it is in a dataset's function, which runs in threads of its own.
    in_dataset: bool


@dataclass(frozen=True)
class Gauge:
    """The tensors that give a buffer's state."""

    buffer: Buffer
    size: Ref
    incomplete: Ref | None = None
    closed: Ref | None = None
    #: A node after which gets end with OUT_OF_RANGE once the buffer is empty, instead of waiting.
    close: str = ""


@dataclass
class Probes:
    probes: list[Probe] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)
    #: Runs once, before anything else.
    init: str = ""


def _arrivals(nodes: Builder, scope: Scope, name: str) -> list[Input]:
    """What an op waits for. In a TF1 loop or branch, every new node has to hang on that too.

    A control edge from a Switch would ignore the branch, so its tensor gets a node of its own.
    """
    return [
        nodes.apply("Identity", ref) if ref.index != CONTROL and scope.ops.get(ref.node) in traits.SWITCHES else ref
        for ref in scope.inputs[name]
    ]


def _write(nodes: Builder, op: str, variable: str, dtype: Type, value: Input) -> str:
    handle = nodes.op("VarHandleOp", shared_name=variable, dtype=dtype, shape=Dims(None))
    return nodes.op(op, handle, value, dtype=dtype)


def _count(nodes: Builder, variable: str, *, is_end: bool) -> str:
    clock, one, zero = nodes.op("Timestamp"), nodes.constant(1, "float64"), nodes.constant(0, "float64")
    parts = [zero, one, clock] if is_end else [one, zero, nodes.apply("Neg", clock)]
    return _write(nodes, "AssignAddVariableOp", variable, _FLOAT, nodes.apply("Pack", *parts, N=3))


def _note_detail(nodes: Builder, variable: str, op: str, inputs: Sequence[Ref]) -> str | None:
    area_op = traits.AREA_OPS.get(op)
    if area_op and area_op.family != "Stage" and area_op.indices_input != 0 and inputs:
        return _write(nodes, "AssignVariableOp", variable, _INT, inputs[0])
    if len(inputs) > 1 and op in traits.DEQUEUES:
        return _write(nodes, "AssignVariableOp", variable, _INT, nodes.cast(inputs[1], "int64", source="int32"))
    if len(inputs) > 1 and op in traits.BATCH_ENQUEUES:
        shape, first, int32 = nodes.apply("Shape", inputs[1], out_type=_INT), nodes.constant(0, "int32"), Type("int32")
        rows = nodes.op("GatherV2", shape, first, first, Tparams=_INT, Tindices=int32, Taxis=int32)
        return _write(nodes, "AssignAddVariableOp", variable, _INT, rows)
    return None


def _pass_token(nodes: Builder, queue: str, *, is_put: bool) -> str:
    tokens = Types(["bool"])
    handle = nodes.op("FIFOQueueV2", shared_name=queue, component_types=tokens)
    if is_put:
        return nodes.op("QueueEnqueueV2", handle, nodes.constant(True, "bool"), Tcomponents=tokens)
    return nodes.op("QueueDequeueV2", handle, component_types=tokens)


def _takes_whole_item(use: Use, buffer: Buffer) -> bool:
    return use.role is Role.DRAIN and attribute(use.scope.nodes[use.node], "dtypes") == attribute(buffer.node, "dtypes")


def _is_in_dataset(graph: GraphIndex, use: Use) -> bool:
    return bool(use.scope.function) and not all(graph.callees(graph.nodes[root])[0] for root in use.roots)


def _path(graph: GraphIndex, use: Use) -> str:
    scope, parts = use.scope, [use.node]
    seen = set()
    while scope not in seen and (calls := graph.calls_of(scope)):
        seen.add(scope)
        scope, name = calls[0]
        parts.insert(0, name)
    return "/".join(parts)


class _Installer:
    def __init__(self, editor: Editor) -> None:
        self._editor, self._graph = editor, editor.graph
        self._resets: list[Ref] = []
        self.buffers = [buffer for buffer in find_buffers(self._graph) if buffer.kind is not Kind.TABLE]
        self._numbers = {buffer: number for number, buffer in enumerate(self.buffers)}

    def _tokens(self, area: Buffer) -> str:
        return f"{SCOPE}/tokens/{self._numbers[area]}"

    def _reader(self, variable: str, dtype: Type, start: object) -> Ref:
        editor = self._editor
        attrs: dict[str, Attr] = {"shared_name": variable, "dtype": dtype, "shape": Dims(None)}
        handle = Ref(editor.add("VarHandleOp", f"{SCOPE}/state", (), _HOST, **attrs), 0)
        value = Ref(editor.add_constant(f"{SCOPE}/start", start, dtype.name, device=_HOST), 0)
        self._resets.append(
            Ref(editor.add("AssignVariableOp", f"{SCOPE}/reset", [handle, value], _HOST, dtype=dtype), CONTROL)
        )
        return Ref(editor.add("ReadVariableOp", f"{SCOPE}/read", [handle], _HOST, dtype=dtype), 0)

    def probe(self, editor: Editor, use: Use, buffer: Buffer | None, number: int, path: str) -> Probe:
        name, nodes = use.node, Builder(_HOST, editor=editor, scope=f"{SCOPE}/")
        followers = dict.fromkeys(edge.node for edge in editor.index.consumers.get(name, ()))
        counts, detail = f"{SCOPE}/{number}/counts", f"{SCOPE}/{number}/detail"
        ready, done = _arrivals(nodes, editor.index, name), nodes.waiting_for(name)
        if noted := _note_detail(nodes.waiting_for(*ready), detail, use.op, editor.index.data_inputs(name)):
            ready.append(noted)
        before, ends = _count(nodes.waiting_for(*ready), counts, is_end=False), [_count(done, counts, is_end=True)]
        if buffer and buffer.kind is Kind.AREA:
            # An area's own ops ignore that their run has failed, and would keep it from returning its error. A queue's
            # do not. So a get first waits for a token that each put leaves in a queue: without one it could not end.
            if use.role is Role.FILL:
                ends.append(_pass_token(done, self._tokens(buffer), is_put=True))
            elif _takes_whole_item(use, buffer):
                before = _pass_token(nodes.waiting_for(before), self._tokens(buffer), is_put=False)
        editor.set_inputs(name, [*editor.index.inputs[name], Ref(before, CONTROL)])
        target = nodes.waiting_for(*ends).op("NoOp")
        if function := editor.index.function:
            function.control_ret[f"tfctl_probe_{number}"] = target
            function.signature.control_output.append(f"tfctl_probe_{number}")
            for follower in followers:  # a branch that is made of plain nodes runs only what its results need
                editor.set_inputs(follower, [*editor.index.inputs[follower], Ref(target, CONTROL)])
        return Probe(
            name=path,
            op=use.op,
            buffer=buffer,
            roots=frozenset(use.roots),
            counts=self._reader(counts, _FLOAT, [0, 0, 0]),
            detail=self._reader(detail, _INT, 0) if noted else None,
            target=None if function else target,
            in_dataset=_is_in_dataset(self._graph, use),
        )

    def _area_count(self, buffer: Buffer, op: str) -> Ref:
        """With the area's own attributes, since the first op to run fixes them."""
        like = buffer.node
        name = self._editor.add(op, f"{SCOPE}/size", (), like.device)
        for key in _AREA_ATTRIBUTES:
            self._editor.index.nodes[name].attr[key].CopyFrom(attribute(like, key))
        self._editor.update(name, shared_name=buffer.name)
        return Ref(name, 0)

    def _area_gauge(self, area: Buffer) -> Gauge:
        add = self._editor.add
        attrs: dict[str, Attr] = {"shared_name": self._tokens(area), "component_types": Types(["bool"])}
        tokens = Ref(add("FIFOQueueV2", f"{SCOPE}/tokens", (), _HOST, **attrs), 0)
        close = add("QueueCloseV2", f"{SCOPE}/close", [tokens], _HOST)
        if area.family == "Stage":
            return Gauge(area, self._area_count(area, "StageSize"), close=close)
        size, incomplete = (area.family.removesuffix("Stage") + op for op in ("Size", "IncompleteSize"))
        return Gauge(area, self._area_count(area, size), self._area_count(area, incomplete), close=close)

    def gauge(self, buffer: Buffer) -> Gauge | None:
        if buffer.kind is Kind.AREA:
            return self._area_gauge(buffer)
        makers = [maker.node for maker in buffer.makers if not maker.scope.function]
        if buffer.kind is not Kind.QUEUE or not makers:
            return None
        handle = Ref(makers[0], 0)
        version = "" if dtypes.is_ref(self._graph.type_of(handle)) else "V2"
        size, closed, close = (
            self._editor.add(op + version, f"{SCOPE}/{op}", [handle])
            for op in ("QueueSize", "QueueIsClosed", "QueueClose")
        )
        return Gauge(buffer, Ref(size, 0), closed=Ref(closed, 0), close=close)

    def finish(self) -> str:
        return self._editor.add("NoOp", f"{SCOPE}/init", self._resets)


def add_probes(editor: Editor) -> Probes:
    """On each op that can block, and each that can be idle for long and must not be mistaken for one."""
    graph, installer = editor.graph, _Installer(editor)
    known = {(use.scope, use.node): buffer for buffer in installer.buffers for use in buffer.uses}
    sites = []
    for each in editor.scopes():
        scope = each.index
        for name in scope.with_op({op for op in scope.by_op if op in traits.BLOCKING or io_ops.may_idle(op)}):
            op = scope.ops[name]
            role = traits.AREA_OPS[op].role if op in traits.AREA_OPS else traits.HANDLE_ROLES.get(op, Role.OTHER)
            use = Use(scope, name, role, roots_of(graph, scope, name))
            # Inside a dataset, the op that runs the dataset speaks for what is merely slow.
            if op in traits.BLOCKING or not _is_in_dataset(graph, use):
                sites.append((each, use, _path(graph, use)))
    gauges = [gauge for buffer in installer.buffers if (gauge := installer.gauge(buffer))]
    probes = [
        installer.probe(each, use, known.get((use.scope, use.node)), number, path)
        for number, (each, use, path) in enumerate(sites)
    ]
    return Probes(probes=probes, gauges=gauges, init=installer.finish())
