"""Sampling the sizes of a running job's areas. Only Size ops are sent, which neither block nor take."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tfctl.runtime.builder import Builder, Types
from tfctl.runtime.devices import DeviceName, Place, choose_device
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session
from tfctl.staging.area import Area, AreaOps


@dataclass(frozen=True, kw_only=True)
class Watched:
    area: Area
    dtypes: Sequence[str]
    kind: str = "OrderedMapStage"
    #: As the graph pins it; empty for the device that was asked for.
    device: str = ""


@dataclass(frozen=True, kw_only=True)
class Sample:
    time: float
    shared_name: str
    container: str
    device: str
    size: int
    incomplete: int
    capacity: int


def _device_of(watched: Watched, place: Place) -> str:
    if not watched.device:
        return place.device
    pin = DeviceName.parse(watched.device)
    if pin is not None and pin.overlaps(place.parts):
        return place.device
    return choose_device(watched.device, place.others, place.target)


def _located(areas: Sequence[Watched], place: Place) -> list[Watched]:
    """Each area once, with its device's full name. Two pins can be spellings of one device."""
    unique = {}
    for watched in areas:
        device = _device_of(watched, place)
        unique[watched.area.shared_name, watched.area.container, watched.kind, device] = replace(watched, device=device)
    return list(unique.values())


def _add_sizes(builder: Builder, watched: Watched) -> list[str]:
    """The counts of its whole items and of its incomplete ones."""
    device = watched.device
    if watched.kind == "Stage":
        size = builder.add("StageSize", "size", (), device, **vars(watched.area), dtypes=Types(watched.dtypes))
        return [size, builder.constant("none", 0, "int32", device)]
    ops = AreaOps(builder, watched.area, watched.dtypes, watched.kind.removesuffix("Stage"), device)
    return [ops.size(), ops.incomplete()]


@contextmanager
def sampler(areas: Sequence[Watched], place: Place) -> Iterator[Callable[[], list[Sample]]]:
    """A function that takes one sample of each area."""
    located = _located(areas, place)
    builder = Builder()
    fetches = []
    for watched in located:
        fetches += _add_sizes(builder, watched)
    with Session(Graph(builder.graph_def), place.config(private=False), place.target) as session:
        call = Call(session, fetches)

        def sample() -> list[Sample]:
            counts = session.promptly(call)
            now = time.time()
            return [
                Sample(
                    time=now,
                    shared_name=watched.area.shared_name,
                    container=watched.area.container,
                    device=watched.device,
                    size=int(size),
                    incomplete=int(incomplete),
                    capacity=watched.area.capacity,
                )
                for watched, size, incomplete in zip(located, counts[::2], counts[1::2], strict=True)
            ]

        yield sample
