from typing import Annotated

from tfctl.commands.area_flags import AREA, AreaFlags
from tfctl.commands.flags import GraphFlags, PlaceFlags, refuse
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, check_duration, option


def command(
    job: Job,
    target: Annotated[str, argument("grpc://HOST:PORT", "A server of the running job.")],
    *,
    graph: Annotated[
        str | None, option("--graph", "GRAPH", "The job's graph. All its areas are watched, with their own attributes.")
    ] = None,
    interval: Annotated[float, option("--interval", "SECONDS", "Time between samples.")] = 1.0,
    count: Annotated[
        int | None, option("--count", "N", "Stop after N samples. Default: never, or 1 with --json.", min=1)
    ] = None,
    area: AreaFlags,
    device: Annotated[str, option("--device", "DEVICE", "The device of an area that is not pinned.", AREA)] = "cpu",
    loading: GraphFlags,
) -> object:
    """Watch the staging areas of a running job.

    Takes nothing out of them.

    \b
    Examples:
      tfctl watch grpc://localhost:2222 --graph graph.pbtxt
      tfctl watch grpc://localhost:2222 --shared-name batches --capacity 8 \\
          --tensor float32
    """
    check_duration(interval, "--interval")
    from tfctl.display import console
    from tfctl.display.staging import sample_printer
    from tfctl.staging.watching import Watched, areas_in, defaults_warning, watch

    if graph is None:
        areas = [Watched(area.area(), [tensor.dtype for tensor in area.tensors()])]
        unset = ["--capacity"] * (area.capacity is None and area.memory_limit is None) + ["--tensor"] * (
            not area.tensor
        )
        findings = [defaults_warning(unset)] if unset else []
    else:
        refuse(
            "with --graph, which has the attributes",
            capacity=area.capacity,
            memory_limit=area.memory_limit,
            tensor=area.tensor,
        )
        areas, findings = areas_in(loading.load(job, graph), area.shared_name)
    place = PlaceFlags(device, target).resolve(job)
    count = count or (1 if job.json else None)
    if count is None and not job.context.strict:  # such a watch has no end at which to say it
        console.show_findings(findings)
    else:
        job.context.findings += findings
    if findings and job.context.strict:  # the warning is about what the first sample would do to the job
        return None
    return watch(areas, place, interval, count, (lambda samples: None) if job.json else sample_printer())
