"""The one way to run a user's graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Protocol, TypeVar

from tfctl.buffers.observing.explanation import explain_standstill
from tfctl.buffers.observing.probes import Probe, Probes, add_probes
from tfctl.buffers.observing.watchdog import StuckError, Watchdog
from tfctl.checkpoints.values import restorable, unreadable
from tfctl.execution import failures, scaling
from tfctl.execution.plan import Plan
from tfctl.files.npy import Array
from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.analysis.calls import calls_in
from tfctl.graphs.analysis.checking.diagnosis import import_or_explain
from tfctl.graphs.analysis.checking.faults import Subject
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.inline import inline
from tfctl.notation import compatible, listing, show_shape
from tfctl.runtime import activity, protos, settings
from tfctl.runtime.capi import TensorFlowError, encode
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import CONTROL, Graph, ImporterOptions, Ref
from tfctl.runtime.session import Call, Session, disable_optimizers
from tfctl.runtime.tensors import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Host:
    """A graph of tfctl's own that the model is imported into, and that supplies its inputs."""

    graph_def: protos.GraphDef
    #: The name scope that the model gets.
    scope: str
    #: The host's tensor for each of the plan's feeds.
    sources: Mapping[Ref, Ref]
    #: What to suggest if the model then fails for no reason that tfctl knows.
    failure_hint: str = ""


def model_config(place: Place, *, private: bool = True, optimize: bool = True) -> protos.ConfigProto:
    """For a user's graph: TensorFlow's own optimisers and thread pool."""
    config = place.config(private=private)
    config.ClearField("inter_op_parallelism_threads")
    config.ClearField("graph_options")
    if not optimize:
        disable_optimizers(config)
    return config


def import_plan(plan: Plan, device: str, host: Host | None = None) -> tuple[Graph, list[str]]:
    """The graph, with `device` for the nodes that name none, and the names of the fetches in it."""
    index, path = plan.editor.graph, plan.model.label
    if host is None:
        graph, _ = import_or_explain(Subject(index, path), path, ImporterOptions(default_device=device))
        return graph, [str(ref) for ref in plan.fetches]
    input_map = {plan.feeds[ref]: source for ref, source in host.sources.items()}
    subject = Subject(index, path, mapped={ref: index.type_of(ref) for ref in input_map})
    # What merely waits for an input must wait for its source, or the placeholder would run, and fail.
    waits = {
        Ref(ref.node, CONTROL): Ref(source.node, CONTROL)
        for ref, source in input_map.items()
        if index.ops[ref.node] in traits.INPUTS
    }
    options = ImporterOptions(host.scope, input_map | waits, plan.fetches, default_device=device)
    try:
        graph, results = import_or_explain(subject, path, options, destination=lambda: Graph(host.graph_def))
    except TfctlError as failure:
        findings = (each.with_hint(host.failure_hint or each.hint_lines) for each in failure.findings)
        raise TfctlError(failure.status, *findings) from None
    return graph, [str(ref) for ref in results.tensors]


@dataclass(frozen=True)
class PreparedRun:
    """One kind of run, looked up once. Threads may share it."""

    call: Call
    inputs: list[Tensor]
    #: Those that it passes.
    probes: list[Probe]


def _with_probes(plan: Plan) -> tuple[Plan, Probes]:
    """On a copy, since a plan may be run again or saved. Calls are inlined, so that a blocked op has its usual name."""
    editor = Editor.on_copy(plan.editor.graph)
    graph = editor.graph
    calls = {name for name in calls_in(graph, graph) if graph.ops_needed_by([name]) & traits.BLOCKING}
    inline(editor, path=plan.model.label, only=calls)
    return replace(plan, editor=editor), add_probes(editor)


class Runnable(Protocol):
    """What runs a model, whatever its format."""

    @property
    def inputs(self) -> Sequence[Ref]: ...

    @property
    def outputs(self) -> Sequence[Ref]: ...

    def run(self, values: Mapping[Ref, Array]) -> list[Array]:
        """An array for each of the outputs."""


class Runner:
    """A context manager that imports, restores and initialises once, and then runs as often as it is asked.

    `values` are for initialisers that take an input. A failure of TensorFlow inside the block is explained, and so is
    a deadlock inside `watch`. A graph gets probes if something in it can block, unless `probed` says otherwise.
    """

    def __init__(
        self,
        plan: Plan,
        place: Place,
        config: protos.ConfigProto | None = None,
        values: Mapping[Ref, Array] | None = None,
        host: Host | None = None,
        *,
        probed: bool | None = None,
        threads: int = 1,
    ) -> None:
        """`threads` is how many will run it at once."""
        self.inputs, self.outputs = list(plan.feeds), [ref for ref in plan.fetches if ref.index != CONTROL]
        self._place, self._values, self._host = place, values or {}, host
        self._config = model_config(place) if config is None else config
        if scaling.has_wide_node(plan):
            scaling.drop_quadratic_optimizers(self._config)
        self._plan = plan = scaling.with_few_functions(plan)
        self._scope = host.scope + "/" if host else ""
        self._probes = Probes()
        #: The flag that a hint may offer for adding a node to every step.
        self.each_step_flag = ""
        can_block = any(scope.with_op(traits.BLOCKING) for scope in plan.editor.graph.scopes)
        if (
            can_block if probed is None else probed
        ) and not place.target:  # on a server, another client may yet fill or drain a buffer
            self._plan, self._probes = _with_probes(plan)
            self._spare_threads(threads * sum(probe.op in traits.AREA_OPS for probe in self._probes.probes))

    def _spare_threads(self, held: int) -> None:
        """Each op that waits on an area holds a thread. With too few, the op that would free them could never run."""
        if held:
            self._config.inter_op_parallelism_threads = (os.cpu_count() or 1) + held
            self._config.use_per_session_threads = True
            settings.spare_gpu_threads(held)

    def __enter__(self) -> Runner:
        activity.announce(f"setting up {self._plan.model.label}")
        graph, self.fetches = import_plan(self._plan, self._place.device, self._host)
        imported = zip(self._plan.fetches, map(Ref.parse, self.fetches), strict=True)
        self._shapes = [(ref, graph.shape(inside)) for ref, inside in imported if ref.index != CONTROL]
        self.session = Session(graph, self._config, self._place.target)
        self.watchdog = Watchdog(self.session, self._probes, self._scope)
        try:
            if self._probes.probes:
                self.session.run([], targets=[self._scope + self._probes.init])
            if self._plan.first:
                self.session.run([], targets=[self._scope + name for name in self._plan.first])
            self._restore()
            for nodes in self._plan.setup.steps:
                self.run_nodes(nodes)
        except BaseException as problem:
            self.__exit__(None, problem, None)
            raise
        return self

    def __exit__(self, kind: object, problem: BaseException | None, traceback: TracebackType | None) -> None:
        self.session.close()
        if isinstance(problem, TensorFlowError):
            hint = self._host.failure_hint if self._host else ""
            raise failures.with_hint(failures.explain(self._plan, problem), hint) from None

    def _restore(self) -> None:
        restore = self._plan.setup.restore
        if restore is None or not self._plan.savers:
            return
        with restorable(restore.checkpoint) as prefix:
            for saver in self._plan.savers:
                try:
                    self.session.run([], {self._scope + saver.prefix: encode(prefix)}, [self._scope + saver.restore_op])
                except TensorFlowError as problem:
                    raise unreadable(restore.checkpoint, problem) from None

    def probes_of(self, wanted: Sequence[Ref], fed: Collection[Ref] = ()) -> list[Probe]:
        if not self._probes.probes:
            return []
        needed = self._plan.editor.graph.needed_by(wanted, fed)
        return [probe for probe in self._probes.probes if probe.in_dataset or not needed.isdisjoint(probe.roots)]

    def targets(self, probes: Sequence[Probe]) -> list[str]:
        return [self._scope + probe.target for probe in probes if probe.target]

    def step(
        self, wanted: Sequence[Ref], values: Mapping[Ref, Array] | list[Ref], options: protos.RunOptions | None = None
    ) -> PreparedRun:
        """`wanted` are tensors and nodes of the plan's graph. Feeds that come without values get them at each call."""
        fed = [self._plan.feeds[ref] for ref in values]
        probes = self.probes_of(wanted, fed)
        fetches = [f"{self._scope}{ref}" for ref in wanted if ref.index != CONTROL]
        targets = [self._scope + ref.node for ref in wanted if ref.index == CONTROL] + self.targets(probes)
        call = Call(self.session, fetches, [f"{self._scope}{ref}" for ref in fed], targets, options)
        inputs = [] if isinstance(values, list) else call.prepare(list(values.values()))
        return PreparedRun(call=call, inputs=inputs, probes=probes)

    def watch(
        self,
        work: Callable[[], T],
        doing: str,
        probes: Collection[Probe] = (),
        tick: Callable[[], None] | None = None,
        may_go_on: Callable[[int], bool] = lambda waiting: False,
    ) -> T:
        """Does `work`, whose runs pass `probes`, and explains it if they can never end. See `Watchdog.watch`."""
        activity.announce(doing)
        if not probes and tick is None:
            return work()
        try:
            with self.watchdog.running(probes):
                return self.watchdog.watch(work, doing, tick or (lambda: None), may_go_on)
        except StuckError as stuck:
            self.session.abandon()
            raise explain_standstill(stuck.standstill, self._plan.model.index, self.each_step_flag) from None
        except TensorFlowError:
            raise
        except BaseException:
            self.session.abandon()  # the work may still be running
            raise

    def setup_step(self, nodes: Sequence[str]) -> PreparedRun:
        """Only placeholders are fed to it. Any other fed tensor that the set-up needs has to be itself there."""
        ops, needed = self._plan.model.index.ops, self._plan.setup_nodes
        values = {ref: v for ref, v in self._values.items() if ref.node in needed and ops[ref.node] in traits.INPUTS}
        return self.step([Ref(name, CONTROL) for name in nodes], values)

    def run_nodes(self, nodes: Sequence[str]) -> None:
        step = self.setup_step(nodes)
        self.watch(lambda: step.call(*step.inputs), f"running {listing(nodes, 3)}", step.probes)

    @property
    def doing(self) -> str:
        """For a run of the plan's fetches."""
        plan = self._plan
        doing = f"running {listing((str(ref).removeprefix('^') for ref in plan.fetches), 3)}"
        loops = [scope.label(name) for scope, name in plan.model.index.run_by(plan.needed, traits.LOOPS | {"LoopCond"})]
        return f"{doing}, which needs the loop {listing(loops, 3)}" if loops else doing

    def check_shapes(self, arrays: Sequence[Array]) -> None:
        """For the plan's fetches. With oneDNN, a convolution that has no room gives garbage of its input's shape."""
        for (ref, shape), array in zip(self._shapes, arrays, strict=True):
            if not compatible(array.shape, shape):
                message = (
                    f"{ref} came out as {show_shape(array.shape)}, and the graph says that it is {show_shape(shape)}"
                )
                hint = "Its values cannot be trusted. Is an input too small for the model?"
                raise TfctlError(Exit.FAILED, error("shape-mismatch", message, hint, str(ref)))

    def run(self, values: Mapping[Ref, Array] | None = None) -> list[Array]:
        step = self.step(self._plan.fetches, values or {}, protos.RunOptions(report_tensor_allocations_upon_oom=True))
        arrays = self.watch(lambda: step.call(*step.inputs), self.doing, step.probes)
        self.check_shapes(arrays)
        return arrays
