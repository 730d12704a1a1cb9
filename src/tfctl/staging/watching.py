"""`tfctl watch`: the sizes of a running job's areas. Only Size ops are sent, which neither block nor take."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfctl.findings import Finding, usage, warning
from tfctl.graphs.analysis.areas import survey
from tfctl.graphs.formats.model import Model
from tfctl.notation import did_you_mean
from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.devices import DeviceName, Place, choose_device
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session
from tfctl.staging.area import Area, AreaOps


@dataclass(frozen=True)
class Watched:
    area: Area
    dtypes: Sequence[str]
    kind: str = "OrderedMapStage"
    #: As the graph pins it; empty for the device that was asked for.
    device: str = ""


@dataclass(frozen=True)
class Sample:
    time: float
    shared_name: str
    container: str
    device: str
    size: int
    incomplete: int
    capacity: int


@dataclass(frozen=True)
class WatchReport:
    samples: list[Sample]


def areas_in(model: Model, only: str | None = None) -> tuple[list[Watched], list[Finding]]:
    areas, findings = survey(model.index)
    if not areas:
        raise usage(
            f"{model.path} has no staging area", "tfctl inspect lists a graph's areas.", model.path, "not-found"
        )
    watched = [
        # With no shared name, the area has the name of its one op.
        Watched(
            Area(
                a.capacity, a.memory_limit, a.container, a.shared_name or [*a.filled_by, *a.drained_by, *a.other_ops][0]
            ),
            a.dtypes,
            a.kind,
            device,
        )
        for a in areas
        for device in a.devices or [""]
    ]
    if only is not None and only not in (names := [each.area.shared_name for each in watched]):
        raise usage(f"{model.path} has no area '{only}'", did_you_mean(only, names), only, "unknown-name")
    return [each for each in watched if only in (None, each.area.shared_name)], findings


def defaults_warning(flags: Sequence[str]) -> Finding:
    message = f"the area's attributes come from defaults ({' and '.join(flags)} not given)"
    hint = "If the job has not touched the area yet, this watch fixes them for it. Give the job's own, or --graph."
    return warning("default-attrs", message, hint)


def _add_sizes(builder: Builder, watched: Watched, device: str) -> list[str]:
    if watched.kind == "Stage":
        size = builder.add("StageSize", "size", (), device, **vars(watched.area), dtypes=Types(watched.dtypes))
        return [size, builder.constant("none", 0, "int32", device)]
    ops = AreaOps(builder, watched.area, watched.dtypes, watched.kind.removesuffix("Stage"), device)
    return [ops.size(), ops.incomplete()]


def watch(
    areas: Sequence[Watched], place: Place, interval: float, count: int | None, show: Callable[[list[Sample]], None]
) -> WatchReport:
    """With no `count` it goes on until it is stopped, and keeps no samples."""
    builder, located = Builder(), {}
    for each in areas:
        device = (
            place.device
            if not each.device or (DeviceName.parse(each.device) or DeviceName(job="?")).overlaps(place.parts)
            else choose_device(each.device, place.others, place.target)
        )
        located[each.area.shared_name, each.area.container, each.kind, device] = each
    fetches = [name for (*_, device), each in located.items() for name in _add_sizes(builder, each, device)]
    samples: list[Sample] = []
    with Session(Graph(builder.graph_def), place.config(private=False), place.target) as session:
        call, started = Call(session, fetches), time.monotonic()
        for number in itertools.count() if count is None else range(count):
            time.sleep(max(0.0, started + number * interval - time.monotonic()))
            counts, now = iter(map(int, session.promptly(call))), time.time()
            latest = [
                Sample(now, name, container, device, next(counts), next(counts), each.area.capacity)
                for (name, container, _, device), each in located.items()
            ]
            show(latest)
            samples += latest if count else []
    return WatchReport(samples)
