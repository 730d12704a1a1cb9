"""One try of a search: a copy of the plan that notes a summary of some tensors, or keeps those of one node.

Inside a loop or a branch nothing can be fetched. So summaries go to a variable and kept tensors to a staging area,
both of which a node finds by name, wherever it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tfctl.execution.blame.flow import Site
from tfctl.execution.plan import Plan
from tfctl.execution.runner import Runner, model_config
from tfctl.files.npy import Array
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.for_runs.disarm import disarm
from tfctl.graphs.passes.for_runs.optimizer_marks import lower_control_flow
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Attr, Builder, Dims, Input, Type, Types, after
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref

#: Given the tensor, gives the tensor that its users take instead, and then what they must wait for.
Detour = Callable[[Builder, Input], Sequence[Input]]
SCOPE = "tfctl/tap"
_FLOAT64, _INT32 = Type("float64"), Type("int32")


@dataclass(frozen=True)
class Summary:
    """A row of float64 numbers for each tensor."""

    width: int
    compute: Callable[[Builder, Input], Input]
    #: The op that joins a row with those of a loop's earlier rounds, and what a row holds before the first.
    join: str
    initial: float


def _read_references(plan: Plan) -> list[Ref]:
    """Give each read of a TF1 variable a node, whose tensor can be tapped. Returns the fetches."""
    editor, graph = plan.editor, plan.editor.graph

    def read(ref: Ref, waits: Sequence[Ref] = ()) -> Ref:
        if not dtypes.is_ref(graph.type_of(ref)):
            return ref
        dtype = Type(dtypes.name(graph.type_of(ref)))
        return Ref(editor.add("Identity", f"{ref.node}/read", [ref, *waits], T=dtype), 0)

    for name in sorted(graph.needed_by(plan.fetches, plan.feeds.values())):
        if graph.ops[name] != "Identity" and any(dtypes.is_ref(graph.type_of(ref)) for ref in graph.inputs[name]):
            waits = graph.control_inputs(name)
            inputs = [
                ref if dtypes.is_ref(graph.input_type(name, position)) else read(ref, waits)
                for position, ref in enumerate(graph.data_inputs(name))
            ]
            editor.set_inputs(name, inputs + waits)
    return list(map(read, plan.fetches))


def _copy_what_is_read(editor: Editor) -> None:
    """A read of a TF1 variable shares its memory, so a training step would change the tensor before it is looked at."""
    graph = editor.graph
    if graph.with_op(traits.VARIABLE_WRITES):
        for name in graph.with_op({"Identity"}):
            if any(dtypes.is_ref(graph.type_of(ref)) for ref in graph.data_inputs(name)):
                editor.update(name, "DeepCopy")


def for_searching(plan: Plan) -> Plan:
    """Changes the plan's graph so that it can run many times: it writes no file, and a loop's rounds take turns."""
    disarm(plan.editor)
    lower_control_flow(plan.editor)
    for editor in plan.editor.scopes():
        for name in editor.index.with_op(traits.LOOPS | traits.LOOP_ENTRIES):
            editor.update(name, parallel_iterations=1)
    fetches = _read_references(plan)
    _copy_what_is_read(plan.editor)
    return replace(plan, fetches=fetches)


class Taps:
    def __init__(self, plan: Plan, place: Place) -> None:
        self._plan, self._place = plan, place
        self._editor = Editor.on_copy(plan.editor.graph)
        self._top = Builder(place.host, editor=self._editor, scope=f"{SCOPE}/")
        #: What the users of a diverted tensor take instead.
        self._diverted: dict[Site, Ref] = {}
        self._resets: list[str] = []

    def _editor_of(self, site: Site) -> Editor:
        return self._editor.body(site.scope.function.signature.name) if site.scope.function else self._editor

    def inputs_of(self, site: Site) -> list[Ref]:
        """What the tensor's node takes in this copy."""
        return self._editor_of(site).index.data_inputs(site.ref.node)

    def divert(self, site: Site, detour: Detour) -> None:
        """Users wait for the detour, so it sees tensors in the order of their causes, and holds none for long."""
        editor, ref = self._editor_of(site), self._diverted.get(site, site.ref)
        gate = Ref(editor.add("Identity", f"{SCOPE}/gate", T=Type(site.dtype)), 0)
        editor.replace_uses({ref: gate})
        # A control edge from the tensor's own node would run that node even if the tensor is fed.
        builder = Builder(self._place.host, editor=editor, scope=f"{SCOPE}/")
        seen = builder.apply("Identity", ref)
        editor.set_inputs(gate.node, [Ref.parse(str(each)) for each in detour(builder.waiting_for(seen), seen)])
        self._diverted[site] = gate

    @contextmanager
    def running(self, values: Mapping[Ref, Array]) -> Iterator[Try]:
        """A new session, so a model with state starts from the same state each time. Optimisers would move the taps."""
        graph = self._plan.editor.graph
        fetches = [self._diverted.get(Site(graph, ref), ref) for ref in self._plan.fetches]
        plan = replace(self._plan, editor=self._editor, fetches=fetches, first=self._resets)
        with Runner(plan, self._place, model_config(self._place, optimize=False), values) as runner:
            attempt = Try(runner, self._resets)
            attempt.forget()  # what the initialisers computed
            yield attempt

    @contextmanager
    def after_running(self, rounds: Sequence[Mapping[Ref, Array]]) -> Iterator[Try]:
        """Only what the last run noted is left. The runs before it bring a model with state to where it was."""
        with self.running(rounds[0]) as attempt:
            for values in rounds:
                attempt.forget()
                attempt.run(values)
            yield attempt

    def table(self, summary: Summary, rows: int) -> Table:
        table = Table(self._editor, self._top, summary, rows)
        self._resets.append(table.reset)
        return table

    def keep(self, site: Site, key: Callable[[Builder, Input, Input], Input]) -> Kept:
        """Keeps the tensor and its node's inputs, the first time for each key.

        `key` is an int64 scalar, made from the tensor and the number of keys so far.
        """
        inputs = [] if site.ref in self._plan.feeds.values() and not site.scope.function else site.inputs
        positions = [position for position, source in enumerate(inputs) if not source.is_handle]
        types = Types([site.dtype, *(inputs[position].dtype for position in positions)])
        area: dict[str, Attr] = {"dtypes": types, "shared_name": f"{SCOPE}/kept"}

        def put(builder: Builder, tensor: Input) -> list[Input]:
            values = [tensor, *(self.inputs_of(site)[position] for position in positions)]
            size = builder.cast(builder.op("OrderedMapSize", **area), "int64")
            indices = builder.constant(list(range(len(values))), "int32")
            stage = builder.op(
                "OrderedMapStage", key(builder, tensor, size), indices, *values, fake_dtypes=types, **area
            )
            return [tensor, after(stage)]

        self.divert(site, put)
        self._resets.append(self._top.op("OrderedMapClear", **area))
        indices = self._top.constant(list(range(len(types.names))), "int32")
        take = self._top.op("OrderedMapUnstageNoKey", indices, **area)
        return Kept(size=self._top.op("OrderedMapSize", **area), take=take, positions=positions)


class Table:
    """The variable that holds the summaries. One function for each dtype fills it, which keeps the graph small."""

    def __init__(self, editor: Editor, top: Builder, summary: Summary, rows: int) -> None:
        self._editor, self._device, self._summary = editor, top.device, summary
        self._shape = [rows, summary.width]
        self._functions: dict[str, str] = {}
        size, initial = top.constant(self._shape, "int32"), top.constant(summary.initial, "float64")
        empty = top.op("Fill", size, initial, T=_FLOAT64)
        self.reset = top.op("AssignVariableOp", self._handle(top), empty, dtype=_FLOAT64)
        self.value = top.op("ReadVariableOp", self._handle(top), dtype=_FLOAT64)

    def _handle(self, builder: Builder) -> Input:
        return builder.op("VarHandleOp", dtype=_FLOAT64, shape=Dims(self._shape), shared_name=f"{SCOPE}/summaries")

    def _add_function(self, dtype: str) -> str:
        body = self._editor.add_function(f"tfctl_summarize_{dtype}", {"tensor": dtype, "row": "int32"})
        builder, row = Builder(self._device, editor=body, scope=f"{SCOPE}/"), Ref("row", 0)
        numbers = self._summary.compute(builder, Ref("tensor", 0))
        join = builder.op(self._summary.join, self._handle(builder), row, numbers, dtype=_FLOAT64, Tindices=_INT32)
        return body.finish_function([Ref(builder.apply("Identity", row, after(join)), 0)])

    def note(self, builder: Builder, tensor: Input, row: int) -> Input:
        """Returns what to wait for."""
        dtype = builder.dtype(tensor)
        if dtype not in self._functions:
            self._functions[dtype] = self._add_function(dtype)
        return after(builder.op(self._functions[dtype], tensor, builder.constant(row, "int32")))


@dataclass(frozen=True)
class Kept:
    size: str
    take: str
    #: Those of the node's inputs that have values.
    positions: list[int]


@dataclass(frozen=True)
class Snapshot:
    """What a node gave, and what it took, by position."""

    output: Array
    inputs: dict[int, Array]


class Try:
    def __init__(self, runner: Runner, resets: Sequence[str]) -> None:
        self._runner, self._resets = runner, resets

    def run(self, values: Mapping[Ref, Array]) -> list[Array]:
        """What it notes is joined with what earlier runs noted, as for the rounds of a loop."""
        return self._runner.run(values)

    def forget(self) -> None:
        self._runner.session.run([], targets=self._resets)

    def summaries(self, table: Table) -> Array:
        return self._runner.session.run([table.value])[0]

    def snapshots(self, kept: Kept) -> dict[int, Snapshot]:
        """By key. They are taken out."""
        (size,) = self._runner.session.run([kept.size])
        take = self._runner.step([Ref(kept.take, number) for number in range(len(kept.positions) + 2)], {})
        found = {}
        for _ in range(int(size)):
            key, output, *inputs = take.call()
            found[int(key)] = Snapshot(output=output, inputs=dict(zip(kept.positions, inputs, strict=True)))
        return found
