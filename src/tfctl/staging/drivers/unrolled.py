"""The fast way to drive an area: up to 128 puts or gets in one session run, chained by control edges.

The ops really block here. That is safe because every item is generated, keys are unique, and consumers claim their
share of the total beforehand: so each blocked op has a partner that frees it. In-order takes name their keys. They
come here only once the area is known to have the room that the key order needs, and then each side works in turn.
"""

from __future__ import annotations

import math
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from tfctl.buffers.area_ops import AreaOps, device_of_area
from tfctl.buffers.spec import BufferSpec
from tfctl.files.npy import Array
from tfctl.files.perfetto import Trace
from tfctl.notation import MIB
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session
from tfctl.staging.drivers.threads import run_all, trace_op
from tfctl.staging.items.generated import add_filled
from tfctl.staging.items.source import ItemSource
from tfctl.staging.meter import Meter
from tfctl.staging.options import Workers

_MOST_STEPS, _MOST_RUN_BYTES = 128, 4 * MIB
#: An op that takes this many times as long as the quick ones of its run was waiting.
_WAITING_FACTOR = 3


class KeyWaits:
    """Keeps four numbers an item. It is only needed for keys out of order, most of which the area has to hold too."""

    def __init__(self) -> None:
        self._keys: list[Array] = []
        self._arrivals: list[Array] = []
        self._asked: list[Array] = []
        self._waits: list[Array] = []

    def put(self, keys: Array, arrivals: Array) -> None:
        self._keys.append(keys)
        self._arrivals.append(arrivals)

    def took(self, asked: Array, waits: Array) -> None:
        self._asked.append(asked)
        self._waits.append(waits)

    def seconds(self) -> float:
        """After j takes, the area is empty until put number j. From then on it holds items, if not the one awaited."""
        arrivals = np.concatenate(self._arrivals)
        awaited_came = arrivals[np.argsort(np.concatenate(self._keys))]
        others_ready = np.maximum(arrivals, np.concatenate(self._asked))
        return float(np.clip(awaited_came - others_ready, 0.0, np.concatenate(self._waits)).sum())


def _pack(builder: Builder, tensors: list[str], dtype: str) -> str:
    return builder.add("Pack", "pack", tensors, N=len(tensors), T=Type(dtype))


def _stamp(builder: Builder, after: str) -> str:
    return builder.add("Timestamp", "time", ["^" + after])


def _put_chain(builder: Builder, ops: AreaOps, source: ItemSource, steps: int) -> tuple[str, list[str]]:
    """The keys to feed; and to fetch, the times around the puts and the size after each."""
    keys = builder.placeholder("keys", "int64", (steps,))
    columns = [builder.add("Unpack", "key", [keys], num=steps, T=Type("int64"))]
    for tensor in source.made_from_key:
        filled = add_filled(builder, keys, [steps], tensor)
        columns.append(builder.add("Unpack", "value", [filled], num=steps, T=Type(tensor.dtype)))
    times = [builder.add("Timestamp", "time", ["^" + column for column in columns])]
    sizes = []
    for step in range(steps):
        key, *values = (f"{column}:{step}" for column in columns)
        sizes.append(ops.size(after=[ops.put(key, values, after=times[-1:])]))
        times.append(_stamp(builder, sizes[-1]))
    return keys, [_pack(builder, times, "float64"), _pack(builder, sizes, "int32")]


def _pop_chain(builder: Builder, ops: AreaOps, steps: int) -> tuple[list[str], list[str]]:
    """The indices to feed; and to fetch, the times around the gets and the keys taken."""
    times = [_stamp(builder, ops.indices)]
    keys = []
    for _ in range(steps):
        keys.append(ops.pop(after=times[-1:]))
        times.append(_stamp(builder, keys[-1]))
    return [ops.indices], [_pack(builder, times, "float64"), _pack(builder, keys, "int64")]


def _get_chain(builder: Builder, ops: AreaOps, steps: int) -> tuple[list[str], list[str]]:
    """The keys to feed; and to fetch, the times around the gets."""
    keys = builder.placeholder("wanted_keys", "int64", (steps,))
    column = builder.add("Unpack", "wanted_key", [keys], num=steps, T=Type("int64"))
    times = [_stamp(builder, column)]
    for step in range(steps):
        times.append(_stamp(builder, ops.get(f"{column}:{step}", after=times[-1:])))
    return [keys], [_pack(builder, times, "float64")]


def _waits(times: Array) -> Array:
    """How long each op was blocked: what it took beyond a quick one of the same run."""
    durations = np.diff(times)
    eighth = len(durations) // 8
    quick = float(np.partition(durations, eighth)[eighth])
    quick = min(max(quick, 1e-6), 10e-6)  # at capacity 1 there are no quick ones
    waits: Array = np.where(durations > _WAITING_FACTOR * quick, durations - quick, 0.0)
    return waits


def _config(place: Place, workers: Workers) -> protos.ConfigProto:
    """A blocked op holds its thread. Ops run in the worker's own where they can, and the pool has spares where not."""
    config = place.config()
    config.inter_op_parallelism_threads = 2 * (workers.producers + workers.consumers) + 2
    config.use_per_session_threads = True
    return config


def _steps_per_run(source: ItemSource, workers: Workers) -> int:
    by_bytes = _MOST_RUN_BYTES // max(1, source.largest_item)
    each_workers_share = math.ceil(source.keys.count / max(workers.producers, workers.consumers))
    return max(1, min(_MOST_STEPS, by_bytes, each_workers_share))


def _turn(workers: Workers) -> AbstractContextManager[object]:
    """For in-order takes, one worker of a side runs at a time. While it waits, the others wait with it."""
    return threading.Lock() if workers.in_order else nullcontext()


class Unrolled:
    def __init__(
        self, area: BufferSpec, source: ItemSource, workers: Workers, place: Place, meter: Meter, trace: Trace | None
    ) -> None:
        self._source, self._workers, self._meter, self._trace = source, workers, meter, trace
        total = source.keys.count
        self._steps = _steps_per_run(source, workers)
        builder = Builder(device=place.device)
        ops = AreaOps(builder, area, source.dtypes)
        lengths = {min(self._steps, total), total % self._steps} - {0}  # of a full run, and of the last
        puts = {steps: _put_chain(builder, ops, source, steps) for steps in lengths}
        take_chain = _get_chain if workers.in_order else _pop_chain
        gets = {steps: take_chain(builder, ops, steps) for steps in lengths}
        size = ops.size()
        in_caller = protos.RunOptions(inter_op_thread_pool=-1)
        self._session = session = Session(Graph(builder.graph_def), _config(place, workers))
        self.device = device_of_area(session, size) or place.device
        self._puts = {
            steps: Call(session, fetches, [keys], options=in_caller) for steps, (keys, fetches) in puts.items()
        }
        self._gets = {
            steps: Call(session, fetches, feeds, options=in_caller) for steps, (feeds, fetches) in gets.items()
        }
        self._lock = threading.Lock()
        self._keys = source.keys.chunks(self._steps)
        #: A run takes these very keys in order, or else as many of the smallest.
        self._quotas = source.keys.ascending_chunks(self._steps)
        self._put_turn, self._get_turn = _turn(workers), _turn(workers)
        self._key_waits = KeyWaits() if workers.in_order and source.keys.order != "ascending" else None
        self._origin = 0.0
        #: Takes that wait for the other consumers' runs to end, and when each run in flight began.
        self._pending_times: Array = np.empty(0)
        self._pending_keys: Array = np.empty(0, np.int64)
        self._in_flight: dict[str, float] = {}

    def run(self, room: int) -> None:
        for call in (*self._puts.values(), *self._gets.values()):
            call.compile()
        producers = [partial(self._produce, f"producer {n}") for n in range(self._workers.producers)]
        consumers = [partial(self._consume, f"consumer {n}") for n in range(self._workers.consumers)]
        self._meter.start(room, self._source.total)
        self._origin = time.time()
        if self._workers.fill_first:
            run_all(producers)
            run_all(consumers)
        else:
            run_all(producers + consumers)
        self._meter.stop()
        self._meter.peak_bytes = self._meter.peak_size * self._source.largest_item
        if self._key_waits:
            self._meter.key_wait_seconds = self._key_waits.seconds() * self._workers.consumers
        self._session.close()  # not after a failure, when an op may be blocked and closing would wait for it

    def _produce(self, name: str) -> None:
        while True:
            with self._put_turn:
                with self._lock:
                    keys = next(self._keys, None)
                if keys is None:
                    return
                self._put(name, keys)

    def _put(self, name: str, keys: Array) -> None:
        meter = self._meter
        times, sizes = self._puts[len(keys)](keys)
        times = times - self._origin
        low, high = int(sizes.min()), max(1, int(sizes.max()))
        could_block = meter.room and high >= meter.room - 1
        waits = _waits(times) if could_block else np.zeros(len(keys))
        waiting = self._workers.producers if self._workers.in_order else 1
        with self._lock:
            meter.staged += len(keys)
            meter.blocked_seconds += float(waits.sum()) * waiting
            meter.peak_size = max(meter.peak_size, high)
            meter.last_put = max(meter.last_put, float(times[-1]))
            if self._source.keys.count <= 4 * _MOST_STEPS:  # few enough to chart each put
                for when, size in zip(times[1:].tolist(), sizes.tolist(), strict=True):
                    meter.fill.add(when, size)
            else:
                meter.fill.add(float(times[0]), int(sizes[-1]), low, high)
        if self._key_waits:
            self._key_waits.put(keys, times[1:])
        self._write_trace(name, "put", times, keys, waits, sizes)

    def _consume(self, name: str) -> None:
        while True:
            with self._get_turn:
                with self._lock:
                    quota = next(self._quotas, None)
                    self._in_flight[name] = np.inf if quota is None else time.time() - self._origin
                    self._release_takes()
                if quota is None:
                    return
                self._take(name, quota)

    def _take(self, name: str, quota: Array) -> None:
        meter, call = self._meter, self._gets[len(quota)]
        if self._workers.in_order:
            (times,) = call(quota)
            keys = quota
        else:
            times, keys = call(range(len(self._source.dtypes)))
        times = times - self._origin
        could_starve = meter.staged < self._source.keys.count or times[0] <= meter.last_put
        waits = _waits(times) if could_starve else np.zeros(len(keys))
        waiting = self._workers.consumers if self._workers.in_order else 1
        with self._lock:
            meter.starved_seconds += float(waits.sum()) * waiting
            self._pending_times = np.concatenate([self._pending_times, times[1:]])
            self._pending_keys = np.concatenate([self._pending_keys, keys])
            if meter.staged == self._source.keys.count:  # no put is left to report the size
                left = meter.staged - meter.unstaged - len(self._pending_keys)
                meter.fill.add(float(times[-1]), left)
        if self._key_waits:
            self._key_waits.took(times[:-1], waits)
        self._write_trace(name, "get", times, keys, waits, None)

    def _release_takes(self) -> None:
        """Count, in the order of time, the takes that no consumer's unfinished run can precede."""
        times, keys = self._pending_times, self._pending_keys
        settled = len(keys)
        if self._workers.consumers > 1 and not self._workers.in_order:
            order = np.argsort(times, kind="stable")
            times, keys = times[order], keys[order]
            settled = int(np.searchsorted(times, min(self._in_flight.values()), "right"))
        self._meter.took(keys[:settled].tolist())
        self._pending_times, self._pending_keys = times[settled:], keys[settled:]

    def _write_trace(self, lane: str, op: str, times: Array, keys: Array, waits: Array, sizes: Array | None) -> None:
        if self._trace is None:
            return
        for step, key in enumerate(keys.tolist()):
            start, end = float(times[step]), float(times[step + 1])
            size = None if sizes is None else int(sizes[step])
            trace_op(self._trace, lane, op, key=key, start=start, end=end, waited=float(waits[step]), size=size)
