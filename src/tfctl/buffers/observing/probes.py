"""Nodes that count each op that can wait, before and after it, so that a second run can see where a first one is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfctl.graphs.analysis.resources import Buffer, Kind, Use, find_buffers, roots_of
from tfctl.graphs.ir import io_ops, traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Attr, Dims, Type, Types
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


class _Site:
    """Adds nodes beside one op."""

    def __init__(self, editor: Editor, name: str) -> None:
        self._editor, self._name = editor, name
        self._inputs = editor.index.data_inputs(name)
        #: What the op waits for. In a TF1 loop or branch every new node has to hang on it too.
        self.ready = [self._arrival(ref) for ref in editor.index.inputs[name]]
        self.done = [Ref(name, CONTROL)]

    def _arrival(self, ref: Ref) -> Ref:
        index = self._editor.index
        if ref.index != CONTROL and index.ops.get(ref.node) in traits.SWITCHES:  # its control edge ignores the branch
            ref = self.add("Identity", [ref], T=Type(dtypes.name(index.type_of(ref))))
        return Ref(ref.node, CONTROL)

    def add(self, op: str, inputs: Sequence[Ref], **attrs: Attr) -> Ref:
        return Ref(self._editor.add(op, f"{SCOPE}/{op}", inputs, _HOST, **attrs), 0)

    def constant(self, value: object, dtype: str, after: Sequence[Ref]) -> Ref:
        return Ref(self._editor.add_constant(f"{SCOPE}/Const", value, dtype, after, _HOST), 0)

    def write(self, op: str, variable: str, dtype: Type, value: Ref, after: Sequence[Ref]) -> Ref:
        handle = self.add("VarHandleOp", after, shared_name=variable, dtype=dtype, shape=Dims(None))
        return Ref(self.add(op, [handle, value], dtype=dtype).node, CONTROL)

    def count(self, variable: str, *, is_end: bool) -> Ref:
        after = self.done if is_end else self.ready
        clock = self.add("Timestamp", after)
        one, zero = self.constant(1, "float64", after), self.constant(0, "float64", after)
        parts = [zero, one, clock] if is_end else [one, zero, self.add("Neg", [clock], T=_FLOAT)]
        return self.write("AssignAddVariableOp", variable, _FLOAT, self.add("Pack", parts, N=3, T=_FLOAT), after)

    def note_detail(self, variable: str) -> Ref | None:
        op, inputs = self._editor.index.ops[self._name], self._inputs
        area_op = traits.AREA_OPS.get(op)
        if area_op and area_op.family != "Stage" and area_op.indices_input != 0 and inputs:
            return self.write("AssignVariableOp", variable, _INT, inputs[0], self.ready)
        if len(inputs) < 2:
            return None
        if op in traits.DEQUEUES:
            wanted = self.add("Cast", inputs[1:2], SrcT=Type("int32"), DstT=_INT)
            return self.write("AssignVariableOp", variable, _INT, wanted, self.ready)
        if op in traits.BATCH_ENQUEUES:
            dtype = Type(dtypes.name(self._editor.index.type_of(inputs[1])))
            shape = self.add("Shape", inputs[1:2], T=dtype, out_type=_INT)
            first = self.constant(0, "int32", self.ready)
            rows = self.add(
                "GatherV2", [shape, first, first], Tparams=_INT, Tindices=Type("int32"), Taxis=Type("int32")
            )
            return self.write("AssignAddVariableOp", variable, _INT, rows, self.ready)
        return None

    def pass_token(self, queue: str, *, is_put: bool) -> Ref:
        after, tokens = self.done if is_put else self.ready, Types(["bool"])
        handle = self.add("FIFOQueueV2", after, shared_name=queue, component_types=tokens)
        if is_put:
            node = self.add("QueueEnqueueV2", [handle, self.constant(True, "bool", after)], Tcomponents=tokens).node
        else:
            node = self.add("QueueDequeueV2", [handle], component_types=tokens).node
        return Ref(node, CONTROL)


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
        name, site = use.node, _Site(editor, use.node)
        followers = dict.fromkeys(edge.node for edge in editor.index.consumers.get(name, ()))
        counts, detail = f"{SCOPE}/{number}/counts", f"{SCOPE}/{number}/detail"
        noted = site.note_detail(detail)
        if noted:
            site.ready.append(noted)
        before, after = [site.count(counts, is_end=False)], [site.count(counts, is_end=True)]
        if buffer and buffer.kind is Kind.AREA:
            # An area's own ops ignore that their run has failed, and would keep it from returning its error. A queue's
            # do not. So a get first waits for a token that each put leaves in a queue: without one it could not end.
            tokens, site.ready = self._tokens(buffer), before
            if use.role is Role.FILL:
                after.append(site.pass_token(tokens, is_put=True))
            elif _takes_whole_item(use, buffer):
                before = [site.pass_token(tokens, is_put=False)]
        editor.set_inputs(name, [*editor.index.inputs[name], *before])
        target = site.add("NoOp", after).node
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
