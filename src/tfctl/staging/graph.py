"""The one graph of a pipeline: an item's tensors, a put and a take for each area, and the model.

A run feeds it the keys and the records. A graph that is saved can read those itself, and waits in queues beside its
areas: an area cannot be closed or cancelled, and each op that waits in one holds a thread of the session.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.buffers.area_ops import AreaOps
from tfctl.buffers.spec import FIFO
from tfctl.runtime.builder import Builder, Type, Types, after
from tfctl.runtime.devices import Place
from tfctl.staging.setup import StageSetup

START = "files/start"


class Tokens:
    """A queue that only counts."""

    def __init__(self, builder: Builder, name: str, capacity: int) -> None:
        self._builder, self._name, self._types = builder, name, Types(["bool"])
        size = capacity if 0 < capacity < 2**31 else -1
        self.queue = builder.add("FIFOQueueV2", name, component_types=self._types, capacity=size)

    def add(self, waits: Sequence[str] = ()) -> str:
        inputs = [self.queue, self._builder.constant(True, "bool", name=self._name + "/token"), *map(after, waits)]
        return self._builder.add("QueueEnqueueV2", self._name + "/enqueue", inputs, Tcomponents=self._types)

    def remove(self, waits: Sequence[str] = ()) -> str:
        inputs = [self.queue, *map(after, waits)]
        return self._builder.add("QueueDequeueV2", self._name + "/dequeue", inputs, component_types=self._types)

    def close(self, cancels: bool) -> str:
        name = self._name + ("/cancel" if cancels else "/close")
        return self._builder.add("QueueCloseV2", name, [self.queue], cancel_pending_enqueues=cancels)


@dataclass(frozen=True)
class Take:
    #: The area's own op, and the node to run.
    op: str
    node: str
    key: str
    tensors: list[str]
    #: The placeholder of the key that it waits for, if it takes by key.
    wanted: str = ""
    #: In a timed graph, gives the clock before and after it, and the size after that. So does `timed_put`.
    timed: str = ""


@dataclass(frozen=True)
class AreaNodes:
    ops: AreaOps
    put: str
    timed_put: str
    take: Take
    #: A token for each item that is there, and for each that is there or on its way.
    ready: Tokens | None
    slots: Tokens | None


class PipelineGraph:
    def __init__(
        self,
        setup: StageSetup,
        *,
        by_key: bool = False,
        is_gated: bool = False,
        timed: bool = False,
        to_save: bool = False,
    ) -> None:
        """`by_key` has takes name their key even where any item would do."""
        self._setup, self._by_key, self._is_gated, self._timed, self._to_save = setup, by_key, is_gated, timed, to_save
        source, first = setup.source, setup.areas[0].place
        host = first.portable_host if to_save else first.host
        # Items start on the host, as real ones do, so that a put on a GPU has their copy to make.
        self.builder = builder = Builder(host if first.is_gpu or to_save or source.stages else first.device)
        self._on_host = builder.within("")
        self._on_host.device = builder.device if len(setup.areas) == 1 and not first.is_gpu else host
        room = 0 if setup.ordering is None else setup.room_in(setup.areas[setup.ordering].spec)
        holds_back = room and setup.workers.holds_back and not (is_gated or source.keys.has_duplicates)
        #: A token for each item that has been begun and not yet taken in order. So there is always room for the next.
        self.slots = Tokens(self._on_host, "area/slots", room) if holds_back else None
        #: What a producer runs before it reads an item, if it is held back.
        self.reserve = self.slots.add() if self.slots else ""
        #: Each keeps a slot when it finds that the items have ended, so there must be one for each.
        self.producers = min(setup.workers.producers, room) if self.slots else setup.workers.producers
        self._starts: list[str] = []
        read: list[str] = []
        if to_save:
            start, read = source.add_dataset(self._on_host.within("files/")).iterate(
                [self.reserve] if self.slots else []
            )
            self._starts.append(start)
        self.key = builder.placeholder("key", "int64", (), default=read[0] if read else None)
        tensors, self.fed = source.add_values(builder, self.key, read[1:])
        self.areas: list[AreaNodes] = []
        key = self.key
        for number in range(len(setup.areas)):
            self.areas.append(self._add_area(number, key, tensors))
            key, tensors = self.areas[-1].take.key, self.areas[-1].take.tensors
        if to_save:
            self._on_host.add("NoOp", START, list(map(after, self._starts)))
        builder.device = self._device(setup.place)
        splice = setup.splice
        #: Fetched with the model's outputs.
        self.labels = splice.add_labels(builder, source, tensors) if splice else []
        self.host = splice.host(builder, source, tensors) if splice else None

    def _device(self, place: Place) -> str:
        return place.portable if self._to_save else place.device

    def _add_area(self, number: int, key: str, tensors: list[str]) -> AreaNodes:
        """The first put is `area/put`, and the last take `area/pop` or `area/get`. Others have their area's name."""
        setup, area = self._setup, self._setup.areas[number]
        scope = re.sub(r"[^\w.]", "_", area.spec.shared_name, flags=re.ASCII) + "/"
        is_last = number == len(setup.areas) - 1
        spec = replace(setup.in_tensorflow(area.spec, self._is_gated), device=self._device(area.place))
        ops, room = AreaOps(self.builder, spec, setup.source.dtypes), setup.room_in(area.spec)
        ready, slots = None, self.slots if number == setup.ordering else None
        began = waits = self._add_clock([key, *tensors])
        if self._to_save and not setup.source.keys.has_duplicates:  # an area drops a duplicate, and a queue would not
            ready, waits = (
                Tokens(self._on_host, f"area/{scope}ready", room),
                [self.reserve] * bool(self.slots and not number),
            )
            if room and not slots:
                slots = Tokens(self._on_host, f"area/{scope}slots", room)
                waits = [slots.add([key, *tensors, *waits])]
        name = scope + "put" if number else "put"
        put = ops.put(key, tensors, after=waits, name=name + "/stage" if ready else name)
        if ready:
            put = self.builder.add("NoOp", "area/" + name, [after(ready.add([put]))], ops.device)
        has_keys = spec.kind != FIFO
        by_key = has_keys and (setup.workers.in_order or self._by_key)
        take = self._add_take(ops, "" if is_last else scope, by_key, ready, slots)
        if self._to_save and is_last and has_keys:
            self._add_take(ops, "", not by_key, ready, slots)
        return AreaNodes(ops, put, self._add_timing(ops, began, put), take, ready, slots)

    def _add_wanted(self, scope: str) -> str:
        default = None
        if self._to_save:
            start, (default,) = self._setup.source.keys.add_dataset(
                self._on_host.within("keys/"), ascending=True
            ).iterate()
            self._starts.append(start)
        return self._on_host.placeholder(
            f"area/{scope}wanted_key" if scope else "wanted_key", "int64", (), default=default
        )

    def _add_take(self, ops: AreaOps, scope: str, by_key: bool, ready: Tokens | None, slots: Tokens | None) -> Take:
        name, wanted = scope + ("get" if by_key else "pop"), self._add_wanted(scope) if by_key else ""
        waits = [ready.remove([wanted] if wanted else [])] if ready else self._add_clock([])
        own_name = name + "/unstage" if slots else name
        node = op = ops.get(wanted, after=waits, name=own_name) if by_key else ops.pop(after=waits, name=own_name)
        if slots:
            types = [*([] if by_key else ["int64"]), *self._setup.source.dtypes]
            inputs = [*(f"{op}:{number}" for number in range(len(types))), after(slots.remove([op]))]
            node = self.builder.add("IdentityN", "area/" + name, inputs, ops.device, T=Types(types))
        timed = self._add_timing(ops, waits, op)
        if by_key:
            return Take(op, node, wanted, ops.outputs(node), wanted, timed)
        return Take(op, node, node + ":0", ops.outputs(node, first=1), timed=timed)

    def _add_clock(self, waits: Sequence[str]) -> list[str]:
        return [self._on_host.add("Timestamp", "time", list(map(after, waits)))] if self._timed else []

    def _add_timing(self, ops: AreaOps, began: list[str], op: str) -> str:
        """One fetch costs less than three."""
        if not self._timed:
            return ""
        size = self._on_host.cast(ops.size(after=[op]), "float64", source="int32", name="size")
        return self._on_host.add("Pack", "timing", [*began, *self._add_clock([op]), size], N=3, T=Type("float64"))
