"""`tfctl run`: feed, fetch and time a graph."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tfctl.execution import profiles
from tfctl.execution.fed_failures import explaining_fed_failures
from tfctl.execution.feeds.unused import refuse_unused_feeds
from tfctl.execution.permissions import permit
from tfctl.execution.plan import Plan
from tfctl.execution.resolving import Resolved, resolve
from tfctl.execution.runner import model_config
from tfctl.files.npy import Array, check_destination, is_finite, save_arrays
from tfctl.files.outputs import FileOutput
from tfctl.files.perfetto import tracing
from tfctl.files.suffixes import ALLOCATION_LOG, ARRAYS, TRACE
from tfctl.findings import Finding, note, usage
from tfctl.graphs.analysis.datasets import serialized_dataset
from tfctl.graphs.analysis.features import with_features
from tfctl.graphs.formats.companions import own_prefix
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.loading import load_model
from tfctl.graphs.passes.for_runs.optimizer_marks import keep_apart, lower_control_flow
from tfctl.graphs.passes.for_runs.seed_random_ops import seed_random_ops
from tfctl.memory.usage import Watch, limit_in_mib, watching_allocations
from tfctl.notation import Namer, flag, listing, show_shape
from tfctl.process.context import Context
from tfctl.running.classes import Top, best_classes, read_class_names, require_scores
from tfctl.running.feeding import fed_values
from tfctl.running.measuring import (
    Runs,
    cold_note,
    execute,
    memory_of_last_run,
    placement_of,
    unmeasured_on_gpu,
)
from tfctl.running.one_order import run_in_one_order
from tfctl.running.options import RunOptions
from tfctl.running.report import Latency, Output, RunReport, output_of
from tfctl.runtime import devices, protos
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref, TensorSpec
from tfctl.runtime.settings import GpuOptions

if TYPE_CHECKING:
    from tfctl.running.find_nan import NanSearch


def rebatching_hint(resolved: Resolved, given: Mapping[Ref, TensorSpec]) -> list[str]:
    """`given` has the inputs whose values differ in the first axis only, as they would have to be."""
    model, index = resolved.model, resolved.model.original.index
    if not resolved.tensors or any(ref.node not in index.nodes for ref in given):
        return []
    needed = model.index.needed_by([ref for ref, _ in resolved.tensors], resolved.feeds)
    has_state = bool(model.index.run_by(needed, traits.VARIABLES | traits.TABLES) or own_prefix(model.location))
    namer, names = Namer(index.nodes), []
    words = [flag("tfctl import", model.label)]
    for ref, spec in given.items():
        names.append(namer.claim("new_" + re.sub(r"\W", "_", ref.node, flags=re.ASCII)))
        words.append(flag("--placeholder", f"{names[-1]}:{spec.dtype}:{show_shape(spec.shape)}"))
        words.append(flag("--input-map", f"{ref}={names[-1]}"))
    init = resolved.init
    if has_state:
        words += [*(flag("--return-tensor", ref) for ref, _ in resolved.tensors), "--freeze"]
        if resolved.checkpoint:
            words.append(flag("--checkpoint", resolved.checkpoint))
        # What sets variables is frozen in. The rest, such as what fills a queue, is kept and run again.
        setting = [name for name in init if model.index.run_by(model.index.ancestors([name]), traits.VARIABLE_WRITES)]
        init = [name for name in init if name not in setting]
        words += [*(flag("--init", name) for name in setting), *(flag("--return-node", name) for name in init)]
    command = " ".join([*words, "-o rebatched.pb"])
    again = " with " + " ".join(flag("--init", name) for name in init) if init else ""
    then = f"Then run rebatched.pb{again}, and feed {listing(names, len(names))}."
    return [f"To change the batch size: {command}", then]


def _refuse_gpu_options(place: Place) -> None:
    given = {"--no-retry-on-failure": place.gpu.no_retry, "--timestamped-allocator": place.gpu.timestamped}
    for name, is_given in given.items():
        if is_given and not place.is_gpu:
            message = f"{name} sets a GPU option, and cannot be used on a CPU"
            raise usage(message, "tfctl alloc passes the attribute to a CPU allocator.", name)


def _with_features(resolved: Resolved, plan: Plan) -> Resolved:
    index = plan.model.index
    feeds = {ref: (with_features(spec, index, plan.needed), value) for ref, (spec, value) in resolved.feeds.items()}
    return replace(resolved, feeds=feeds)


def _check_output(output: FileOutput, resolved: Resolved) -> None:
    if not resolved.tensors:
        raise usage("-o has nothing to save, since no tensor is fetched", "Fetch a tensor too.", "-o")
    check_destination(output, list(dict.fromkeys(resolved.labels)))


def _prepare(
    plan: Plan, place: Place, request: RunOptions, watch: Watch | None
) -> tuple[protos.ConfigProto, list[Finding]]:
    """Change the plan as the measurements need. Gives the session's config, and what cannot be done as asked."""
    if request.looks_at_nodes:
        lower_control_flow(plan.editor)
        keep_apart(plan.editor)
    if request.seed is not None:
        seed_random_ops(plan.editor, seed=request.seed + 1)  # to TensorFlow, 0 is no seed
    elif request.searches_nan:  # the search runs the graph again, and must meet the same numbers
        seed_random_ops(plan.editor, seed=random.randrange(1, 2**31))
    # The optimisers fold and fuse nodes, which would vanish from a profile or a memory report.
    config = model_config(place, optimize=not request.looks_at_nodes)
    findings = run_in_one_order(plan, config) if request.watches_memory else []
    if watch and watch.limit_mib and place.is_gpu and not devices.keeps_limit(place):
        message = f"--memory-limit cannot be used on {place.portable}: its plugin takes no limit"
        raise usage(message, "Compare the peak of --memory with the limit, or use --device cpu.", "--memory-limit")
    return config, findings


def _explaining_failures(
    resolved: Resolved, plan: Plan, place: Place, values: Mapping[Ref, Array], request: RunOptions
) -> AbstractContextManager[None]:
    return explaining_fed_failures(
        plan,
        place,
        values,
        {str(ref): spec for ref, (spec, _) in resolved.feeds.items()},
        made_up={str(ref) for ref, (_, value) in resolved.feeds.items() if value.has_made_up_shape},
        optimized=not request.looks_at_nodes,
        without_optimizers="To run it without them, add: --profile",
    )


def _save_trace(trace: FileOutput | None, steps: Sequence[profiles.KernelRun]) -> None:
    with tracing(trace) as events:
        if events:
            profiles.write_trace(steps, events)


def _outputs(resolved: Resolved, runs: Runs, tops: Sequence[Top | None]) -> list[Output]:
    each = zip(resolved.tensors, runs.dtypes, runs.arrays, tops, strict=True)
    return [output_of(str(ref), key, dtype, array, top) for (ref, key), dtype, array, top in each]


def _nan_search(request: RunOptions, context: Context) -> NanSearch:
    from tfctl.running.find_nan import NanSearch  # most runs need none of that code

    return NanSearch(1 + request.repeat, request.repro, context)


def _offer_search(spoilt: Sequence[str]) -> Iterator[Finding]:
    """It is a note, since an infinity can be meant, as in a mask."""
    if spoilt:
        hint = "To find the node that is to blame, add: --find-nan"
        yield note("non-finite", f"there is NaN or infinity in {listing(spoilt, 3)}", hint, spoilt[0])


def _limit_mib(request: RunOptions) -> int | None:
    return None if request.memory_limit is None else limit_in_mib(request.memory_limit, "--memory-limit")


def _about_datasets(model: Model, context: Context) -> None:
    """tf.data's buffers are no tensors of a run, so an allocator's figures would leave them out."""
    hint = f"For a dataset's buffers in bytes: {flag('tfctl pipeline', model.label)}"
    if serialized_dataset(model.index):
        raise usage(f"{model.label} is a dataset, whose memory is in its buffers and not in a run", hint, "--memory")
    if model.index.has_op(traits.ITERATOR_GETS):
        context.findings.append(note("not-measured", "the buffers of tf.data are not in these figures", hint))


def _run(request: RunOptions, context: Context, watch: Watch | None = None) -> RunReport:
    names = None if request.class_names is None else read_class_names(request.class_names)
    gpu = GpuOptions(no_retry=request.no_retry, timestamped=request.timestamped, limit_mib=_limit_mib(request) or 0)
    place = devices.resolve(request.device, request.target, gpu)  # a driver starts with all its rights
    _refuse_gpu_options(place)
    model = load_model(request.graph, request.loading, context, request.checkpoint)
    if request.watches_memory:
        _about_datasets(model, context)
    output, trace = context.files.file(request.output, ARRAYS), context.files.file(request.trace, TRACE)
    search = _nan_search(request, context) if request.searches_nan else None
    resolved = resolve(model, request, inline=request.looks_at_nodes or request.searches_nan, takes_nodes=True)
    if output:
        _check_output(output, resolved)

    plan = resolved.plan(place)
    resolved = _with_features(resolved, plan)
    config, findings = _prepare(plan, place, request, watch)
    values = fed_values(resolved.feeds, request, context, partial(rebatching_hint, resolved))
    if watch:  # decoding a picture is no part of the model's memory
        watch.start_last_run()
    refuse_unused_feeds(plan)
    permit(plan, context, deny_ops=request.deny_ops, keeps_values=request.repro is not None)
    with _explaining_failures(resolved, plan, place, values, request):
        runs = execute(plan, values, place, config, request, watch)

    tops = best_classes(resolved.labels, runs.arrays, runs.dtypes, request.top, names)
    require_scores(tops, request.top, names)
    spoilt = [label for label, array in zip(resolved.labels, runs.arrays, strict=True) if not is_finite(array)]
    blame = search.run(plan, place, values, spoilt) if search else None
    findings += blame.findings if blame else _offer_search(spoilt)

    steps = profiles.steps(runs.metadata, plan.model) if request.times_nodes or place.is_gpu else []
    _save_trace(trace, steps)
    if output:
        by_label = dict(zip(resolved.labels, runs.arrays, strict=True))
        save_arrays(output, list(by_label), by_label.values())

    memory = memory_of_last_run(watch, plan.model) if watch else None  # first, since only then is the log read
    placement = placement_of(runs.metadata, steps, place)
    findings += placement.findings
    if Place(placement.device).is_gpu:
        findings += unmeasured_on_gpu(request, steps, watch)
    return RunReport(
        device=placement.device,
        host_nodes=placement.host_nodes,
        outputs=_outputs(resolved, runs, tops),
        latency=Latency.of(runs.seconds) if runs.seconds else None,
        profile=profiles.profile(steps) if request.profile else None,
        memory=memory,
        first_nan=blame.first_nan if blame else None,
        repro=blame.repro if blame else None,
        findings=[*findings, *cold_note(plan, request)],
    )


def run_graph(request: RunOptions, context: Context) -> RunReport:
    if not request.watches_memory:
        return _run(request, context)
    log = context.files.file(request.allocation_log, ALLOCATION_LOG, evidence=True)
    limit_mib = _limit_mib(request)
    limits_gpu = limit_mib is not None and devices.will_be_gpu(request.device)
    with watching_allocations(limit_mib, limits_gpu, log) as watch:
        return _run(request, context, watch)
