from typing import TYPE_CHECKING, Annotated

from tfctl.commands.flags.area import AREA, AreaFlags
from tfctl.commands.flags.shared import GraphFlags, refuse
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, check_duration, flags_of, option

if TYPE_CHECKING:
    from tfctl.watching.watch import DescribedArea


def _described(area: AreaFlags) -> "DescribedArea":
    from tfctl.watching.watch import DescribedArea

    defaulted = []
    if area.capacity is None and area.memory_limit is None:
        defaulted.append("--capacity")
    if not area.tensor:
        defaulted.append("--tensor")
    return DescribedArea(area=area.area(), dtypes=[tensor.dtype for tensor in area.tensors()], defaulted=defaulted)


def command(
    job: Job,
    target: Annotated[str, argument("grpc://HOST:PORT", "A server of the running job.")],
    *,
    graph: Annotated[
        str | None, option("--graph", "GRAPH", "The job's graph. All its areas and shared queues are watched.")
    ] = None,
    interval: Annotated[float, option("--interval", "SECONDS", "Time between samples.")] = 1.0,
    count: Annotated[
        int | None, option("--count", "N", "Stop after N samples. Default: never, or 1 with --json.", min=1)
    ] = None,
    area: AreaFlags,
    device: Annotated[
        str, option("--device", "DEVICE", "The device of an area or queue that is not pinned.", AREA)
    ] = "cpu",
    loading: GraphFlags,
) -> object:
    """Watch the staging areas and shared queues of a running job.

    Shows how full each is, for how long, and what that means for the job. Takes nothing out of them.

    \b
    Examples:
      tfctl watch grpc://localhost:2222 --graph graph.pbtxt
      tfctl watch grpc://localhost:2222 --shared-name batches --capacity 8 \\
          --tensor float32
    """
    check_duration(interval, "--interval")
    if graph is None:
        job.refuse(flags_of(loading), "without --graph")
    else:
        job.refuse(["--container"], "with --graph, which has the attributes")
        refuse(
            "with --graph, which has the attributes",
            capacity=area.capacity,
            memory_limit=area.memory_limit,
            tensor=area.tensor,
        )
    if count is None and job.json:
        count = 1
    if count == 1:
        job.refuse(["--interval"], "on a single sample", "Ask for more, as with --count 10.")
    from tfctl.commands.views.watching import show_samples, show_watch
    from tfctl.watching.watch import AreasOfGraph, DescribedArea, WatchRequest, watch

    areas: DescribedArea | AreasOfGraph
    if graph is None:
        areas = _described(area)
    else:
        areas = AreasOfGraph(path=graph, loading=loading.options(), shared_name=area.shared_name)
    request = WatchRequest(target=target, areas=areas, device=device, interval=interval, count=count)
    job.view = show_watch
    job.link.unwind_when_stopped()
    return watch(request, job.context, None if job.json else show_samples)
