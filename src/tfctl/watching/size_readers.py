"""Reading the sizes of a running job's areas and queues, with ops that neither block nor take.

A queue is asked for by name, which makes nothing. An area cannot be: its size op makes it if it is not there.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tfctl.buffers.area_ops import AreaOps
from tfctl.buffers.spec import FIFO, BufferSpec
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.device_names import DeviceName
from tfctl.runtime.devices import Place, choose_device
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session
from tfctl.watching.samples import Reading


def _container(area: BufferSpec, device: str) -> str:
    """On a server the default container is named after the device's job."""
    return area.container or Place(device).parts.job


def _device_of(watched: BufferSpec, place: Place) -> str:
    if not watched.device:
        return place.device
    pin = DeviceName.parse(watched.device)
    if pin is not None and pin.overlaps(place.parts):
        return place.device
    return choose_device(watched.device, place.others, place.target)


def _by_name(candidates: Sequence[BufferSpec], place: Place) -> list[list[BufferSpec]]:
    """Those that share a name and a device, with that device's full name. Two pins can be spellings of one device."""
    groups: dict[tuple[str, str, str], dict[str, BufferSpec]] = {}
    for watched in candidates:
        device = _device_of(watched, place)
        key = watched.shared_name, _container(watched, device), device
        groups.setdefault(key, {})[watched.kind] = replace(watched, device=device)
    return [list(kinds.values()) for kinds in groups.values()]


def _add_area_probe(builder: Builder, watched: BufferSpec) -> list[str]:
    """The counts of its whole items and of its incomplete ones."""
    ops = AreaOps(builder, watched, watched.dtypes)
    return [
        ops.size(),
        builder.constant(0, "int32", name="none", device=watched.device) if watched.kind == FIFO else ops.incomplete(),
    ]


def _add_queue_probe(builder: Builder, watched: BufferSpec) -> list[str]:
    """Its size, and whether it is closed.

    A queue op would make the queue, and fail the job's own if an attribute differed. But the first version of the ops
    takes a reference to a container and a name as its handle, and finds a queue of either version by them.
    """
    device, string = watched.device, Type("string")
    names = [_container(watched, device), watched.shared_name]
    value = builder.constant(list(map(encode, names)), "string", name="queue/names", device=device)
    variable = builder.add("TemporaryVariable", "queue/variable", (), device, dtype=string, shape=Dims([2]))
    handle = builder.add("Assign", "queue/handle", [variable, value], device, T=string)
    size = builder.add("QueueSize", "queue/size", [handle], device)
    # After the size, so that an absent queue is one warning in the server's log, and not two.
    return [size, builder.add("QueueIsClosed", "queue/closed", [handle, "^" + size], device)]


class SizeReader:
    """Reads every kind that one name may stand for on one device."""

    def __init__(self, session: Session, fetches: Sequence[tuple[BufferSpec, list[str]]], guessed: bool) -> None:
        self._session, self._guessed = session, guessed
        self._queues = [(watched, Call(session, names)) for watched, names in fetches if not watched.is_area]
        self._areas = [(watched, Call(session, names)) for watched, names in fetches if watched.is_area]
        self._container_is_missing = False

    def _read_queue(self, call: Call) -> Reading:
        self._container_is_missing = False
        try:
            size, closed = self._session.run_promptly(call)
        except TensorFlowError as problem:
            if problem.code != Code.NOT_FOUND:
                raise
            self._container_is_missing = bool(re.search(r"Container \S+ does not exist", problem.text))
            return Reading()
        return Reading(size=int(size), closed=bool(closed), exists=True)

    def _read_area(self, call: Call) -> Reading:
        if self._guessed and self._container_is_missing:
            return Reading()  # the job has made nothing there yet, so asking could only fix the area's attributes
        size, incomplete = map(int, self._session.run_promptly(call))
        return Reading(size=size, incomplete=incomplete, exists=bool(size or incomplete) or not self._guessed)

    def finds_queue(self) -> bool:
        return any(self._read_queue(call).exists for _, call in self._queues)

    def leave_areas_alone(self) -> None:
        self._areas = []

    def read(self) -> list[tuple[BufferSpec, Reading]]:
        queues = [(watched, self._read_queue(call)) for watched, call in self._queues]
        areas = [(watched, self._read_area(call)) for watched, call in self._areas]
        if any(reading.exists for _, reading in areas):
            # The name is an area's, and each vain search for a queue is a failed step on the job's server.
            pairs = zip(self._queues, queues, strict=True)
            self._queues = [probe for probe, (_, reading) in pairs if reading.exists or not self._guessed]
        return areas + queues


@contextmanager
def open_size_readers(candidates: Sequence[BufferSpec], place: Place, *, guessed: bool) -> Iterator[list[SizeReader]]:
    """A probe for each name and device. Nothing is run until one is used."""
    builder = Builder()

    def add(watched: BufferSpec) -> tuple[BufferSpec, list[str]]:
        add_probe = _add_queue_probe if not watched.is_area else _add_area_probe
        return watched, add_probe(builder, watched)

    groups = [list(map(add, group)) for group in _by_name(candidates, place)]
    with Session(Graph(builder.graph_def), place.config(private=False), place.target) as session:
        yield [SizeReader(session, group, guessed) for group in groups]
