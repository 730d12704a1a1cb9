from contextlib import ExitStack
from typing import Annotated

from tfctl.commands.flags import (
    OUTPUT,
    VALUE_HELP,
    Checkpoint,
    GraphFlags,
    GraphPath,
    Init,
    PlaceFlags,
    Signature,
    feeds_from,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.parsing import option, switch
from tfctl.notation import parse_size

_TIME, _MEMORY = "Time", "Memory"


def command(
    job: Job,
    graph: GraphPath,
    *,
    feed: Annotated[
        list[str] | None, option("--feed", "NAME=VALUE", f"Give a tensor or a signature's input a value. {VALUE_HELP}")
    ] = None,
    fetch: Annotated[
        list[str] | None,
        option("--fetch", "TENSOR", "What to compute. Default: the signature's or the likely outputs."),
    ] = None,
    signature: Signature = None,
    checkpoint: Checkpoint = None,
    init: Init = None,
    loading: GraphFlags,
    place: PlaceFlags,
    repeat: Annotated[
        int | None, option("--repeat", "N", "After a warm-up, time N runs.", _TIME, min=1, max=10_000_000)
    ] = None,
    profile: Annotated[bool, switch("--profile", "Show the time by op and by node.", _TIME)] = False,
    trace: Annotated[str | None, option("--trace", "FILE", "Write a trace for Perfetto.", _TIME)] = None,
    memory: Annotated[bool, switch("--memory", "Show the peak, and the nodes that allocate most.", _MEMORY)] = False,
    memory_limit: Annotated[
        str | None, option("--memory-limit", "SIZE", "Run under a capped allocator; rounded up to a MiB.", _MEMORY)
    ] = None,
    log_allocations: Annotated[
        str | None,
        option(
            "--log-allocations", "FILE", "Write each allocation and release as JSON lines, for tfctl alloc.", _MEMORY
        ),
    ] = None,
    no_retry_on_failure: Annotated[
        bool, switch("--no-retry-on-failure", "GPU: fail at once when memory is short.", _MEMORY)
    ] = False,
    timestamped_allocator: Annotated[
        bool, switch("--timestamped-allocator", "GPU: use the allocator that honours freed_by_func.", _MEMORY)
    ] = False,
    output: Annotated[str | None, option("--output -o", "FILE", "Save the outputs as .npy or .npz.", OUTPUT)] = None,
) -> object:
    """Run a graph, and see its outputs, time and memory.

    \b
    Examples:
      tfctl run saved_model/ --feed x=@batch.npy -o out.npz
      tfctl run model.pb --feed x=random:32x784 --repeat 100 --profile --memory
    """
    from tfctl.display.runs import show_run
    from tfctl.memory.usage import Watch, limit_in_mib, watching_allocations
    from tfctl.runtime.devices import parse_device
    from tfctl.runtime.settings import GpuOptions
    from tfctl.tasks.run import Measures, ModelRequest, run_graph

    request = ModelRequest(feeds_from(job, feed), fetch or (), init or (), signature, checkpoint)
    limit = None if memory_limit is None else limit_in_mib(parse_size(memory_limit, "--memory-limit"), "--memory-limit")
    if place.target:
        refuse(
            "with --target, since a server's allocator is its own",
            memory=memory,
            memory_limit=memory_limit,
            log_allocations=log_allocations,
        )
    on_gpu = parse_device(place.device).type == "GPU"
    with ExitStack() as stack:
        watch: Watch | None = None
        if memory or limit or log_allocations:  # this has to come before anything loads TensorFlow
            watch = stack.enter_context(
                watching_allocations(limit, on_gpu, job.context.files.file(log_allocations, evidence=True))
            )
        model = loading.load(job, graph, checkpoint)
        where = place.resolve(job, GpuOptions(no_retry_on_failure, timestamped_allocator, limit or 0))
        measures = Measures(repeat or 0, profile, fixed_order=watch is not None)
        report = run_graph(
            model, request, where, measures, job.context.files.file(output), job.context.files.file(trace)
        )
        job.view = show_run
        return watch.add_to(report) if watch else report
