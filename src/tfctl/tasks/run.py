"""`tfctl run`: feed, fetch and time a graph."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfctl.files.npy import Array, check_destination, save_arrays
from tfctl.files.perfetto import tracing
from tfctl.findings import Finding, warning
from tfctl.graphs.execution import profiles
from tfctl.graphs.execution.plan import Plan
from tfctl.graphs.execution.request import ModelRequest, resolve
from tfctl.graphs.execution.runner import Runner, model_config
from tfctl.graphs.execution.values import parse_feeds
from tfctl.graphs.ir import traits
from tfctl.graphs.passes.fix_order import fix_order
from tfctl.memory.usage import MemoryUse, memory_use, watching_allocations
from tfctl.notation import listing
from tfctl.runtime import devices, protos
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref
from tfctl.runtime.session import placed_on
from tfctl.runtime.settings import GpuOptions
from tfctl.runtime.tensor_report import TensorReport, report_tensor
from tfctl.tasks.clearance import let_write
from tfctl.tasks.context import Context
from tfctl.tasks.loading import LoadOptions, load_model


@dataclass(frozen=True)
class RunRequest:
    graph: str
    loading: LoadOptions
    model: ModelRequest
    device: str
    target: str
    allocator: GpuOptions
    repeat: int = 0
    profile: bool = False
    trace: str | None = None
    memory: bool = False
    allocation_log: str | None = None
    output: str | None = None
    deny_ops: Sequence[str] = ()

    @property
    def watches_memory(self) -> bool:
        return bool(self.memory or self.allocator.limit_mib or self.allocation_log)

    @property
    def times_nodes(self) -> bool:
        return self.profile or self.trace is not None


@dataclass(frozen=True)
class Output(TensorReport):
    key: str | None


@dataclass(frozen=True)
class RunReport:
    device: str
    outputs: list[Output]
    latency: profiles.Latency | None
    profile: profiles.Profile | None
    findings: list[Finding]
    memory: MemoryUse | None = None


@dataclass(frozen=True)
class _Runs:
    """What the last run gave, and how long each timed one took."""

    arrays: list[Array]
    dtypes: list[str]
    metadata: protos.RunMetadata
    seconds: list[float]


def _run_in_one_order(plan: Plan) -> Iterator[Finding]:
    nodes = plan.needed - plan.setup_nodes
    fix_order(plan.editor, nodes=nodes)
    control = traits.DATAFLOW_CONTROL | traits.LOOPS | traits.BRANCHES
    if flow := sorted(plan.model.index.ops_needed_by(nodes) & control):
        message = f"control flow ({listing(flow)}) keeps part of this graph from running in one fixed order"
        hint = "Its memory use can differ from run to run, so leave some room above a limit."
        yield warning("unordered", message, hint)


def _idle_gpu_options(place: Place) -> Iterator[Finding]:
    given = {"--no-retry-on-failure": place.gpu.no_retry, "--timestamped-allocator": place.gpu.timestamped}
    for name, is_given in given.items():
        if is_given and place.parts.type != "GPU":
            message = f"{name} sets a GPU option, and has no effect on a CPU"
            yield warning("no-effect", message, "tfctl alloc passes the attribute to a CPU allocator.", name)


def _execute(plan: Plan, values: Mapping[Ref, Array], place: Place, request: RunRequest) -> _Runs:
    # The optimisers fold and fuse nodes, which would vanish from a profile or a memory report.
    config = model_config(place, optimize=not (request.times_nodes or request.watches_memory))
    if request.watches_memory:
        config.inter_op_parallelism_threads = -1
    options = protos.RunOptions(report_tensor_allocations_upon_oom=not request.repeat)
    seconds = []
    with Runner(plan, place, config, values) as runner:
        call, inputs = runner.prepare(values, options)
        tensors, metadata = call.traced(*inputs)
        for number in range(request.repeat):
            del tensors  # or two runs' outputs would count towards the peak
            started = time.perf_counter()
            if request.times_nodes and number == request.repeat - 1:
                tensors, metadata = call.traced(*inputs)
            else:
                tensors = call.tensors(*inputs)
            seconds.append(time.perf_counter() - started)
    arrays = [tensor.array() for tensor in tensors]
    return _Runs(arrays=arrays, dtypes=[tensor.dtype for tensor in tensors], metadata=metadata, seconds=seconds)


def _run(request: RunRequest, context: Context) -> RunReport:
    model = load_model(request.graph, request.loading, context, request.model.checkpoint)
    place = devices.resolve(request.device, request.target, request.allocator)
    output, trace = context.files.file(request.output), context.files.file(request.trace)
    resolved = resolve(model, request.model)
    if output:
        check_destination(output, list(dict.fromkeys(resolved.labels)))
    plan = resolved.plan(place)
    findings = list(_run_in_one_order(plan)) if request.watches_memory else []
    values = parse_feeds(resolved.feeds)
    let_write(plan, request.deny_ops, context)
    runs = _execute(plan, values, place, request)

    steps = profiles.steps(runs.metadata, model.index.ops) if request.times_nodes else []
    with tracing(trace) as events:
        if events:
            profiles.write_trace(steps, events)
    if output:
        by_label = dict(zip(resolved.labels, runs.arrays, strict=True))
        save_arrays(output, list(by_label), by_label.values())
    outputs = [
        Output(**vars(report_tensor(str(ref), dtype, array)), key=key)
        for (ref, key), dtype, array in zip(resolved.fetches, runs.dtypes, runs.arrays, strict=True)
    ]
    return RunReport(
        device=placed_on(runs.metadata) or place.device,
        outputs=outputs,
        latency=profiles.Latency.of(runs.seconds) if runs.seconds else None,
        profile=profiles.profile(steps) if request.profile else None,
        findings=[*findings, *_idle_gpu_options(place)],
    )


def run_graph(request: RunRequest, context: Context) -> RunReport:
    on_gpu = devices.parse_device(request.device).type == "GPU"
    if not request.watches_memory:
        return _run(request, context)
    log = context.files.file(request.allocation_log, evidence=True)
    with watching_allocations(request.allocator.limit_mib or None, on_gpu, log) as watch:
        report = _run(request, context)
        return replace(report, memory=memory_use(watch.finish()))
