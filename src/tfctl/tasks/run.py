"""`tfctl run`: feed, fetch and time a graph."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfctl.files.npy import Array, check_destination, save_arrays
from tfctl.files.outputs import FileOutput
from tfctl.files.perfetto import tracing
from tfctl.findings import NOT_IN_JSON, Exit, Finding, TfctlError, usage, warning
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.shapes import Names, Specs
from tfctl.graphs.execution import profiles as profiling
from tfctl.graphs.execution.plan import Runnable, prepare
from tfctl.graphs.execution.values import parse_value
from tfctl.graphs.formats.model import Model, Signature
from tfctl.graphs.passes.fix_order import fix_order
from tfctl.notation import listing
from tfctl.runtime import protos
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import ImportOptions, Ref, TensorSpec
from tfctl.runtime.session import Call, Session, disable_optimizers, placed_on
from tfctl.runtime.tensor_report import TensorReport, report_tensor


@dataclass(frozen=True)
class ModelRequest:
    """How to run a model, as typed."""

    feeds: Sequence[tuple[str, str]] = ()
    fetches: Sequence[str] = ()
    init: Sequence[str] = ()
    signature: str | None = None
    checkpoint: str | None = None


@dataclass(frozen=True)
class Resolved:
    #: Each fed tensor, and its VALUE as typed.
    feeds: dict[Ref, tuple[TensorSpec, str]]
    #: Each fetch, and its key in the signature.
    fetches: list[tuple[Ref, str | None]]
    init: list[str]

    @property
    def labels(self) -> list[str]:
        """A name for each fetch in an .npz file."""
        return [key or str(ref) for ref, key in self.fetches]

    def prepare(self, model: Model, place: Place, checkpoint: str | None, sample_value: str = "") -> Runnable:
        specs = {ref: spec for ref, (spec, _) in self.feeds.items()}
        return prepare(model, specs, [ref for ref, _ in self.fetches], place, checkpoint, self.init, sample_value)


def default_outputs(model: Model, signature: Signature | None) -> list[tuple[Ref, str | None]]:
    if signature:
        return [(Ref.parse(spec.name), key) for key, spec in signature.outputs.items()]
    if model.signatures:  # they may change the model's state, so do not run them all
        raise usage(
            f"{model.path} has several signatures, and no default",
            f"Pick one with --signature: {listing(model.signatures, 10)}.",
            "--signature",
        )
    if not (outputs := likely_endpoints(model).outputs):
        raise usage(f"{model.path} has no likely output", "Name the tensors; tfctl inspect --nodes lists them.")
    return [(ref, None) for ref in outputs]


def resolve(model: Model, request: ModelRequest) -> Resolved:
    signature, names, specs = model.signature(request.signature), Names(model), Specs(model)
    inputs, outputs = (signature.inputs, signature.outputs) if signature else ({}, {})
    fed = [(names.tensor(name, "feed", inputs, may_dangle=True), text) for name, text in request.feeds]
    fetched = [names.tensor(name, "fetch", outputs) for name in request.fetches]
    init = names.nodes(request.init, "init node")
    names.check()
    if len(dict(fed)) < len(fed):
        twice = next(ref for n, (ref, _) in enumerate(fed) if ref in dict(fed[:n]))
        raise usage(f"{twice} is fed twice", "", "--feed")
    keys = {Ref.parse(spec.name): key for key, spec in outputs.items()}
    fetches = [
        (ref, name if name in outputs else keys.get(ref)) for name, ref in zip(request.fetches, fetched, strict=True)
    ]
    if not fetches:
        fetches = default_outputs(model, signature)
        for ref, _ in fetches:
            names.tensor(str(ref), "the signature's output")
        names.check()
    return Resolved({ref: (specs[ref], text) for ref, text in fed}, fetches, init)


def parse_feeds(feeds: Mapping[Ref, tuple[TensorSpec, str]]) -> dict[Ref, Array]:
    """Every feed's value, or every reason why not."""
    values, failures = {}, []
    for seed, (ref, (spec, text)) in enumerate(feeds.items()):
        try:
            values[ref] = parse_value(text, spec, seed)
        except TfctlError as failure:
            failures.append(failure)
    if failures:
        raise TfctlError(Exit(max(f.status for f in failures)), *(finding for f in failures for finding in f.findings))
    return values


def model_config(place: Place, *, private: bool = True, optimize: bool = True) -> protos.ConfigProto:
    """For a user's graph: TensorFlow's own optimisers and thread pool."""
    config = place.config(private=private)
    config.ClearField("inter_op_parallelism_threads")
    config.ClearField("graph_options")
    if not optimize:
        disable_optimizers(config)
    return config


@dataclass(frozen=True)
class Measures:
    repeat: int = 0
    profile: bool = False
    fixed_order: bool = False


@dataclass(frozen=True)
class Output(TensorReport):
    key: str | None


@dataclass(frozen=True)
class RunReport:
    device: str
    outputs: list[Output]
    latency: profiling.Latency | None
    profile: profiling.Profile | None
    findings: list[Finding]
    arrays: list[Array] = field(metadata=NOT_IN_JSON)
    memory: object = None


def execute(
    runnable: Runnable,
    resolved: Resolved,
    values: Mapping[Ref, Array],
    place: Place,
    measures: Measures,
    trace: FileOutput | None = None,
) -> RunReport:
    model, findings = runnable.model, []
    if measures.fixed_order:
        findings = fix_order(runnable.graph_def, runnable.needed - runnable.setup_nodes)
    graph = import_or_explain(runnable.graph_def, model.path, ImportOptions(default_device=place.device))
    # The optimisers fold and fuse nodes, which would vanish from a profile or a memory report.
    config = model_config(place, optimize=not (measures.profile or measures.fixed_order or trace))
    if measures.fixed_order and not place.target:
        config.inter_op_parallelism_threads = -1
    feeds = {str(runnable.feeds[ref]): value for ref, value in values.items()}
    options = protos.RunOptions(report_tensor_allocations_upon_oom=not measures.repeat)
    seconds = []
    with Session(graph, config, place.target) as session:
        try:
            runnable.set_up(session, feeds)
            call = Call(session, [str(ref) for ref in runnable.fetches], list(feeds), options=options)
            inputs = call.prepare(list(feeds.values()))
            tensors, metadata = call.traced(*inputs)
            for number in range(measures.repeat):
                del tensors  # or two runs' outputs would count towards the peak
                started = time.perf_counter()
                if number == measures.repeat - 1 and (measures.profile or trace):
                    tensors, metadata = call.traced(*inputs)
                else:
                    tensors = call.tensors(*inputs)
                seconds.append(time.perf_counter() - started)
        except TensorFlowError as problem:
            raise runnable.explain(problem) from None
    ran = profiling.steps(metadata, model.index.ops) if measures.profile or trace else []
    with tracing(trace) as events:
        if events:
            profiling.write_trace(ran, events)
    arrays = [tensor.array() for tensor in tensors]
    outputs = [
        Output(**vars(report_tensor(str(ref), tensor.dtype, array)), key=key)
        for (ref, key), tensor, array in zip(resolved.fetches, tensors, arrays, strict=True)
    ]
    latency = profiling.Latency.of(seconds) if seconds else None
    return RunReport(
        placed_on(metadata) or place.device,
        outputs,
        latency,
        profiling.profile(ran) if measures.profile else None,
        findings,
        arrays,
    )


def run_graph(
    model: Model,
    request: ModelRequest,
    place: Place,
    measures: Measures,
    output: FileOutput | None = None,
    trace: FileOutput | None = None,
) -> RunReport:
    resolved = resolve(model, request)
    if output:
        check_destination(output, list(dict.fromkeys(resolved.labels)))
    runnable = resolved.prepare(model, place, request.checkpoint)
    report = execute(runnable, resolved, parse_feeds(resolved.feeds), place, measures, trace)
    if output:
        arrays = dict(zip(resolved.labels, report.arrays, strict=True))
        save_arrays(output, list(arrays), arrays.values())
    if place.parts.type != "GPU":
        for name in filter(
            None, ("--no-retry-on-failure" * place.gpu.no_retry, "--timestamped-allocator" * place.gpu.timestamped)
        ):
            report.findings.append(
                warning(
                    "no-effect",
                    f"{name} sets a GPU option, and has no effect on a CPU",
                    "tfctl alloc passes the attribute to a CPU allocator.",
                    name,
                )
            )
    return report
