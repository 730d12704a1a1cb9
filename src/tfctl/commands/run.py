from typing import Annotated

from tfctl.commands.flags.shared import (
    OUTPUT,
    VALUE_HELP,
    ByPosition,
    Checkpoint,
    DenyOp,
    GraphFlags,
    GraphPath,
    Init,
    Overwrite,
    PlaceFlags,
    Signature,
    Trust,
    feeds_from,
    names_from,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.parsing import option, switch
from tfctl.notation import parse_size

_CLASSES, _NAN, _TIME, _MEMORY = "Pictures and classes", "NaN and infinity", "Time", "Memory"
_FEED_HELP = (
    f"Give a tensor or a signature's input a value. {VALUE_HELP}"
    " A numeric input also takes @picture.jpg, and an input of Examples takes JSON objects."
)


def command(
    job: Job,
    graph: GraphPath,
    *,
    feed: Annotated[list[str] | None, option("--feed", "NAME=VALUE", _FEED_HELP)] = None,
    fetch: Annotated[
        list[str] | None,
        option(
            "--fetch", "TENSOR", "What to compute, or a node to run. Default: the signature's or the likely outputs."
        ),
    ] = None,
    signature: Signature = None,
    checkpoint: Checkpoint = None,
    init: Init = None,
    deny_op: DenyOp = None,
    by_position: ByPosition = False,
    trust: Trust = False,
    loading: GraphFlags,
    place: PlaceFlags,
    normalize: Annotated[
        str | None,
        option(
            "--normalize",
            "MEAN,STD",
            "Feed (value - MEAN) / STD from pictures and .npy files to float inputs.",
            _CLASSES,
        ),
    ] = None,
    top: Annotated[int | None, option("--top", "K", "Show the K best classes of each row.", _CLASSES, min=1)] = None,
    class_names: Annotated[
        str | None, option("--class-names", "FILE", "Name the best classes: one name on each line.", _CLASSES)
    ] = None,
    find_nan: Annotated[
        bool, switch("--find-nan", "Name the node that a NaN or infinity in the outputs comes from.", _NAN)
    ] = False,
    repro: Annotated[
        str | None, option("--repro", "DIR", "Find that node, and write it as a graph with its real inputs.", _NAN)
    ] = None,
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
    overwrite: Overwrite = False,
) -> object:
    """Run a graph, and see its outputs, time and memory.

    \b
    Examples:
      tfctl run saved_model/ --feed x=@batch.npy -o out.npz
      tfctl run saved_model/ --feed image=@cat.jpg --normalize 0,255 --top 3
      tfctl run saved_model/ --feed x=@batch.npy --find-nan
      tfctl run model.pb --feed x=random:32x784 --repeat 100 --profile --memory
    """
    job.allow(overwrite=overwrite, trust=trust, by_position=by_position)
    from tfctl.runtime import wheel

    if not memory and memory_limit is None and log_allocations is None:  # these have settings to make first
        wheel.preload("numpy")
    from tfctl.commands.views.runs import show_run
    from tfctl.execution.feeds.normalization import Normalization
    from tfctl.execution.resolving import ModelRequest
    from tfctl.memory.usage import limit_in_mib
    from tfctl.running.options import RunRequest
    from tfctl.running.run_graph import run_graph
    from tfctl.runtime.settings import GpuOptions

    limit = 0 if memory_limit is None else limit_in_mib(parse_size(memory_limit, "--memory-limit"), "--memory-limit")
    if place.target:
        reason = "with --target, since a server's allocator is its own"
        refuse(reason, memory=memory, memory_limit=memory_limit, log_allocations=log_allocations)
        job.link.unwind_when_stopped()
    find_nan = find_nan or repro is not None
    if find_nan:
        reason = "with --find-nan, which adds nodes and runs the graph several times"
        refuse(reason, memory=memory, memory_limit=memory_limit, log_allocations=log_allocations)
    model = ModelRequest(
        feeds=feeds_from(job, feed), fetches=fetch or (), init=init or (), signature=signature, checkpoint=checkpoint
    )
    request = RunRequest(
        graph=graph,
        loading=loading.options(),
        model=model,
        device=place.device,
        target=place.target,
        allocator=GpuOptions(no_retry=no_retry_on_failure, timestamped=timestamped_allocator, limit_mib=limit),
        repeat=repeat or 0,
        profile=profile,
        trace=trace,
        memory=memory,
        allocation_log=log_allocations,
        output=output,
        deny_ops=names_from(deny_op),
        normalization=None if normalize is None else Normalization.parse(normalize),
        top=top,
        class_names=class_names,
        find_nan=find_nan,
        repro=repro,
    )
    job.needs_report(["--repeat", "--profile", "--memory"], [output, trace, log_allocations])
    report = run_graph(request, job.context)
    job.view = show_run  # only now: a run that is out of memory has another report, for --json alone
    return report
