"""The fast way to drive an area with batches of records: one producer, whose puts really block.

The gate's producer wakes just as a consumer sets out, and has to poll until that consumer's get has reached the area.
Here TensorFlow wakes it, once the model is running, and no lock is held during a run. Keys ascend, and a get is sent
only for a key whose put has returned. So a get never blocks, and a blocked put always has a consumer to free it.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial

from tfctl.buffers.area_ops import device_of_area
from tfctl.files.perfetto import Trace
from tfctl.runtime.session import Call, Session
from tfctl.staging.drivers.single_ops import OneArea
from tfctl.staging.drivers.threads import run_all, trace_op
from tfctl.staging.items.source import Item
from tfctl.staging.meter import Meter
from tfctl.staging.outputs.results import Deliver


class Streamed:
    def __init__(
        self,
        *,
        graph: OneArea,
        session: Session,
        consumers: int,
        items: Iterator[Item],
        meter: Meter,
        deliver: Deliver,
        trace: Trace | None,
    ) -> None:
        self._items, self._meter, self._deliver, self._trace = items, meter, deliver, trace
        self._put = Call(session, [graph.timed_put], graph.put_feeds)
        self._take = Call(session, graph.results, graph.take_feeds, graph.targets)
        self._clear = Call(session, [], targets=[graph.guard.clear])
        self.device = device_of_area(session, graph.guard.size)
        self._put.compile()
        self._take.compile()
        self._delivering = threading.Lock()
        #: Held during a put.
        self._putting = threading.Lock()
        #: Guards the meter, and all that follows.
        self._changed = threading.Condition(threading.Lock())
        self._producing, self._consuming = True, consumers
        #: By the key at which each came.
        self._failures: dict[int, Exception] = {}
        #: The bytes of each item that the area held after the last put, and their sum.
        self._held: deque[int] = deque()
        self._bytes = 0
        self._origin = 0.0

    def run(self) -> None:
        self._origin = time.time() - self._meter.now()
        run_all([self._producer, *(partial(self._consumer, f"consumer {n}") for n in range(self._consuming))])

    def _fail(self, key: int, failure: Exception) -> None:
        with self._changed:
            self._failures[key] = failure
            self._changed.notify_all()

    def _producer(self) -> None:
        try:
            for item in self._items:
                with self._putting:
                    if self._failures:
                        return
                    began, ended, size = self._put(item.key, *item.feeds)[0].tolist()
                self._count_put(item, int(size), began - self._origin, ended - self._origin)
        except Exception as failure:
            self._fail(self._meter.staged, failure)
        with self._changed:
            self._producing = False
            self._changed.notify_all()

    def _count_put(self, item: Item, size: int, began: float, ended: float) -> None:
        meter = self._meter
        with self._changed:
            was_full = 0 < meter.room <= len(self._held)
            waited = ended - began if was_full else 0.0
            self._held.append(item.bytes)
            self._bytes += item.bytes
            while len(self._held) > size:
                self._bytes -= self._held.popleft()
            meter.put(ended, size, self._bytes)
            meter.blocked_seconds += waited
            self._record("producer 0", "put", item.key, began, waited)
            self._changed.notify()

    def _may_go_on(self) -> bool:
        return self._meter.unstaged < self._meter.staged or not self._producing or bool(self._failures)

    def _claim(self, name: str) -> int | None:
        """The next key, once its item is in the area. None when it is time to stop."""
        meter = self._meter
        with self._changed:
            started, waited = meter.now(), 0.0
            if not self._may_go_on():
                self._changed.wait_for(self._may_go_on)
                waited = meter.now() - started
            if self._failures or meter.unstaged == meter.staged:
                return None
            key = meter.unstaged
            meter.took([key])
            meter.starved_seconds += waited
            self._record(name, "get", key, started, waited)
            return key

    def _consumer(self, name: str) -> None:
        while (key := self._claim(name)) is not None:
            try:
                arrays = self._take(key)
                with self._delivering:
                    self._deliver(key, arrays)
            except Exception as failure:
                self._fail(key, failure)
        with self._changed:
            self._consuming -= 1
            is_last = not self._consuming
        if is_last and self._failures:
            self._clear()  # frees a blocked put; any sooner, it could take the item that another get is after
            with self._putting:
                raise self._failures[min(self._failures)]

    def _record(self, lane: str, op: str, key: int, started: float, waited: float) -> None:
        meter = self._meter
        now, size = meter.now(), meter.staged - meter.unstaged
        meter.fill.add(now, size)
        if self._trace:
            trace_op(self._trace, lane, op, key=key, start=started, end=now, waited=waited, size=size)
