"""The one way to run a user's graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import TracebackType

from tfctl.checkpoints.values import restorable, unreadable
from tfctl.files.npy import Array
from tfctl.findings import TfctlError
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.analysis.faults import Subject
from tfctl.graphs.execution import failures
from tfctl.graphs.execution.plan import Plan
from tfctl.graphs.ir import traits
from tfctl.runtime import protos
from tfctl.runtime.capi import TensorFlowError, encode
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph, ImportOptions, Ref
from tfctl.runtime.session import Call, Session, disable_optimizers
from tfctl.runtime.tensors import Tensor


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
    index, path = plan.editor.graph, plan.model.path
    if host is None:
        graph, _ = import_or_explain(Subject(index, path), path, ImportOptions(default_device=device))
        return graph, [str(ref) for ref in plan.fetches]
    input_map = {plan.feeds[ref]: source for ref, source in host.sources.items()}
    subject = Subject(index, path, mapped={ref: index.type_of(ref) for ref in input_map})
    options = ImportOptions(host.scope, input_map, plan.fetches, default_device=device)
    try:
        graph, results = import_or_explain(subject, path, options, destination=lambda: Graph(host.graph_def))
    except TfctlError as failure:
        findings = (each.with_hint(host.failure_hint or each.hint_lines) for each in failure.findings)
        raise TfctlError(failure.status, *findings) from None
    return graph, [str(ref) for ref in results.tensors]


class Runner:
    """A context manager that imports, restores and initialises once, and then runs as often as it is asked.

    `values` are for initialisers that take an input. A failure of TensorFlow inside the block is explained.
    """

    def __init__(
        self,
        plan: Plan,
        place: Place,
        config: protos.ConfigProto | None = None,
        values: Mapping[Ref, Array] | None = None,
        host: Host | None = None,
    ) -> None:
        self._plan, self._place, self._values, self._host = plan, place, values or {}, host
        self._config = model_config(place) if config is None else config
        self._scope = host.scope + "/" if host else ""

    def __enter__(self) -> Runner:
        graph, self.fetches = import_plan(self._plan, self._place.device, self._host)
        self.session = Session(graph, self._config, self._place.target)
        try:
            self._restore()
            self._initialize()
        except BaseException as problem:
            self.__exit__(None, problem, None)
            raise
        return self

    def __exit__(self, kind: object, problem: BaseException | None, traceback: TracebackType | None) -> None:
        self.session.close()
        if isinstance(problem, TensorFlowError):
            failure = failures.explain(self._plan, problem)
            hint = self._host.failure_hint if self._host else ""
            raise TfctlError(failure.status, *(f.with_hint(f.hint_lines or hint) for f in failure.findings)) from None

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

    def _initialize(self) -> None:
        plan = self._plan
        inputs = plan.setup_nodes.intersection(plan.model.index.with_op(traits.PLACEHOLDERS))
        feeds = {self._feed_name(ref): value for ref, value in self._values.items() if ref.node in inputs}
        if plan.setup.initializers:
            self.session.run([], feeds, [self._scope + name for name in plan.setup.initializers])
        for name in plan.setup.user_init:
            self.session.run([], feeds, [self._scope + name])

    def _feed_name(self, ref: Ref) -> str:
        return self._scope + str(self._plan.feeds[ref])

    def prepare(
        self, values: Mapping[Ref, Array], options: protos.RunOptions | None = None
    ) -> tuple[Call, list[Tensor]]:
        """A call and its arguments, for runs that are timed and so should spend nothing on getting ready."""
        call = Call(self.session, self.fetches, list(map(self._feed_name, values)), options=options)
        return call, call.prepare(list(values.values()))

    def run(self, values: Mapping[Ref, Array] | None = None) -> list[Array]:
        call, inputs = self.prepare(values or {}, protos.RunOptions(report_tensor_allocations_upon_oom=True))
        return call(*inputs)
