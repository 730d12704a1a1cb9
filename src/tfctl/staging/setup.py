"""All that the flags say of a pipeline."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfctl.buffers.spec import FIFO, ORDERED_MAP, BufferSpec
from tfctl.runtime import protos
from tfctl.runtime.devices import Place
from tfctl.staging.items.source import ItemSource
from tfctl.staging.options import Workers

if TYPE_CHECKING:
    from tfctl.staging.outputs.scoring import Scorer
    from tfctl.staging.splice import Splice


@dataclass(frozen=True)
class Area:
    spec: BufferSpec
    place: Place
    #: Whether a sweep may change its capacity.
    is_open: bool = True


@dataclass(frozen=True, kw_only=True)
class StageSetup:
    #: From the reader to the model.
    areas: Sequence[Area]
    source: ItemSource
    workers: Workers
    #: The model's.
    place: Place
    splice: Splice | None = None
    #: Makes a scorer for each run, if the accuracy is wanted.
    new_scorer: Callable[[], Scorer] | None = None
    #: On a server, whether the area is one that other clients can see.
    shared: bool = False

    @property
    def area(self) -> BufferSpec:
        return self.areas[-1].spec

    @property
    def room(self) -> int:
        return self.room_in(self.area)

    def room_in(self, area: BufferSpec) -> int:
        """The most items that fit, by either limit; 0 if unbounded."""
        limit, largest = area.memory_limit, self.source.largest_item
        by_memory = max(1, limit // largest) if limit and largest else 0
        return min((items for items in (area.capacity, by_memory) if items), default=0)

    @property
    def is_chain(self) -> bool:
        """Whether it is more than one ordered area beside its model, which is all that the special drivers know."""
        return len(self.areas) > 1 or self.area.kind != ORDERED_MAP or self.areas[0].place.device != self.place.device

    @property
    def first_on_gpu(self) -> Area | None:
        return next((area for area in self.areas if area.place.is_gpu), None)

    @property
    def ordering(self) -> int | None:
        """The number of the area that puts the keys in order: the first that knows keys, under --take in-order."""
        keyed = (number for number, area in enumerate(self.areas) if area.spec.kind != FIFO)
        return next(keyed, None) if self.workers.in_order else None

    def in_tensorflow(self, area: BufferSpec, is_gated: bool = False) -> BufferSpec:
        """TensorFlow miscounts an item of several tensors, so it gets the capacity that the limit comes to."""
        if not area.memory_limit or (len(self.source.dtypes) == 1 and area.kind != FIFO):
            return area
        keeps_limit = is_gated and "string" in self.source.dtypes  # the gate knows each item's size
        return replace(area, memory_limit=0, capacity=area.capacity if keeps_limit else self.room_in(area))

    def with_capacity(self, capacity: int) -> StageSetup:
        areas = [
            replace(each, spec=replace(each.spec, capacity=capacity)) if each.is_open else each for each in self.areas
        ]
        return replace(self, areas=areas)

    def config(self) -> protos.ConfigProto:
        """One that reaches every device of the pipeline."""
        places = [self.place, *(area.place for area in self.areas)]
        config = max(places, key=lambda place: place.is_gpu).config(private=not self.shared)
        if not self.place.target:
            config.device_count["CPU"] = max(1 if place.is_gpu else int(place.parts.index) + 1 for place in places)
            if config.device_count["CPU"] > 1:
                # A run over two devices leaves the calling thread for a pool, in which a blocked put holds a thread.
                waiting = (self.workers.producers + self.workers.consumers) * len(self.areas)
                config.inter_op_parallelism_threads = (os.cpu_count() or 1) + waiting
                config.use_per_session_threads = True
        if self.splice:  # a model gets TensorFlow's usual optimisers
            config.ClearField("graph_options")
        return config
