"""The general way to drive an area: one op an item, issued only when a model of the area says it cannot block.

Workers wait on the model instead of inside TensorFlow. So a deadlock is proved (everyone is waiting, and nobody's
wish can be met) and not timed out, and a server is never left with a blocked op.
"""

from __future__ import annotations

import heapq
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tfctl.buffers.area_model import AreaModel
from tfctl.buffers.spec import BufferSpec
from tfctl.files.perfetto import Trace
from tfctl.staging.drivers.single_ops import SingleOps
from tfctl.staging.drivers.threads import run_all, trace_op
from tfctl.staging.items.source import Item
from tfctl.staging.meter import Meter
from tfctl.staging.options import Workers
from tfctl.staging.outputs.results import Deliver

_POLL_SECONDS = 0.0005


def delays(mean: float, jitter: float, seed: int, side: str) -> Iterator[float]:
    """Log-normal times with this mean, whose standard deviation is `jitter` times the mean.

    Each `side` has a sequence of its own, or producers and consumers would be slow on the same items.
    """
    generator = random.Random(f"{side} {seed}")
    variance = math.log1p(jitter**2)
    while True:
        yield mean * generator.lognormvariate(-variance / 2, math.sqrt(variance)) if jitter else mean


@dataclass(frozen=True)
class Deadlock:
    held: list[int]
    held_bytes: int
    #: The items that producers cannot put, and the key that consumers wait for.
    blocked: list[Item]
    awaited: int | None


class _Halt(Exception):
    pass


class _Stopwatch:
    """The total time for which some condition has held."""

    def __init__(self) -> None:
        self._total = 0.0
        self._since: float | None = None

    def read(self) -> float:
        return self._total if self._since is None else self._total + time.perf_counter() - self._since

    def run_if(self, holds: bool) -> None:
        self._total = self.read()
        self._since = time.perf_counter() if holds else None


class Gate:
    def __init__(
        self,
        *,
        ops: SingleOps,
        area: BufferSpec,
        workers: Workers,
        room: int,
        items: Iterator[Item],
        ascending: Iterator[int],
        meter: Meter,
        deliver: Deliver,
        trace: Trace | None = None,
    ) -> None:
        self._ops, self._area, self._workers = ops, area, workers
        self._most_ahead = room if workers.holds_back else 0
        self._meter, self._deliver, self._trace = meter, deliver, trace
        self._items = enumerate(items)
        # Each is drawn from under a lock, so the nth item gets the same delay whichever thread has it.
        self._produce_delays = delays(workers.produce_seconds, workers.jitter, workers.seed, "produce")
        self._consume_delays = delays(workers.consume_seconds, workers.jitter, workers.seed, "consume")
        self._source_lock, self._delivering = threading.Lock(), threading.Lock()
        #: Guards all that follows.
        self._changed = threading.Condition(threading.Lock())

        # To the model, an item is one tensor, so that it keeps the true limit. The keys are also kept as a heap.
        self._model = AreaModel(area)
        self._held = self._model.held
        self._smallest: list[int] = []
        #: Whether a get has been issued outside the lock, and may not have reached TensorFlow yet.
        self._gets_in_flight = False

        # For in-order takes: the next key to take, and dropped keys to pass over.
        self._ascending, self._awaited = ascending, next(ascending, None)
        self._not_coming = Counter[int]()
        self._only_others_ready = _Stopwatch()

        # The workers: how many have not finished, and by name what each waiting one waits for.
        self._producing, self._consuming = workers.producers, workers.consumers
        self._wishes: dict[str, Callable[[], bool]] = {}
        self._blocked: dict[str, Item] = {}
        self._halted = False

        self.dropped = Counter[int]()
        self.deadlock: Deadlock | None = None

    def run(self) -> None:
        producers = [partial(self._producer, f"producer {n}") for n in range(self._workers.producers)]
        consumers = [partial(self._consumer, f"consumer {n}") for n in range(self._workers.consumers)]
        try:
            run_all(producers + consumers)
        except _Halt:
            pass
        finally:
            self._halted = True
            if self._changed.acquire(timeout=0.3):  # let an op that is under way finish before anything is cleared
                self._changed.notify_all()
                self._changed.release()

    def _producer(self, name: str) -> None:
        self._produce(name)
        with self._changed:
            self._producing -= 1
            self._changed.notify_all()

    def _consumer(self, name: str) -> None:
        self._consume(name)
        with self._changed:
            self._consuming -= 1
            self._changed.notify_all()

    def _nobody_can_go_on(self) -> bool:
        all_wait = len(self._wishes) == self._producing + self._consuming
        return all_wait and not any(wish() for wish in self._wishes.values())

    def _declare_deadlock(self) -> None:
        awaits_a_key = self._workers.in_order and not self._workers.fill_first
        self.deadlock = Deadlock(
            held=sorted(self._held),
            held_bytes=self._model.true_bytes,
            blocked=list(self._blocked.values()),
            awaited=self._awaited if awaits_a_key else None,
        )
        self._halted = True

    def _wait_until(self, name: str, wish: Callable[[], bool]) -> float:
        """With the lock held. Returns the seconds waited."""
        if wish() and not self._halted:
            return 0.0
        started, self._wishes[name] = time.perf_counter(), wish
        while not self._halted and not wish():
            if self._nobody_can_go_on():
                self._declare_deadlock()
            else:
                self._changed.wait()
        del self._wishes[name]
        if self._halted:
            raise _Halt
        return time.perf_counter() - started

    def _is_near(self, position: int) -> bool:
        """Whether an item may be begun. The graph that is saved holds a producer back in just this way."""
        return position < self._meter.unstaged + self._meter.dropped + self._most_ahead

    def _has_room(self, item: Item) -> bool:
        return self._model.put_waits_for({0: item.bytes}) is None

    def _wait_to_put(self, name: str, item: Item, wish: Callable[[], bool]) -> float:
        self._blocked[name] = item
        waited = self._wait_until(name, wish)
        del self._blocked[name]
        self._meter.blocked_seconds += waited
        return waited

    def _time_key_order(self) -> None:
        """After a change: see whether items are ready, but not the one that in-order takes wait for."""
        if not self._workers.in_order:
            return
        self._pass_over_dropped_keys()
        self._only_others_ready.run_if(bool(self._held) and self._awaited not in self._held)

    def _settle(self) -> None:
        """Wait, keeping the lock, until the gets in flight have left TensorFlow's area too."""
        while self._gets_in_flight and self._ops.size() > len(self._held):
            if self._halted:
                raise _Halt
            time.sleep(_POLL_SECONDS)
        self._gets_in_flight = False

    def _produce(self, name: str) -> None:
        meter = self._meter
        while not self._halted:
            with self._source_lock:
                position, item = next(self._items, (0, None))
                delay = next(self._produce_delays)
            if item is None:
                return
            if self._most_ahead:
                with self._changed:
                    self._wait_to_put(name, item, partial(self._is_near, position))
            if delay:
                time.sleep(delay)
            with self._changed:
                started = meter.now()
                waited = self._wait_to_put(name, item, partial(self._has_room, item))
                self._settle()
                self._put(item)
                self._record(name, "put", item.key, started, waited)

    def _put(self, item: Item) -> None:
        meter = self._meter
        if item.key in self._held:
            # TensorFlow drops the value but charges its bytes for ever, so under a limit it is not sent.
            if not self._area.memory_limit:
                self._ops.put(item, len(self._held))
            self.dropped[item.key] += 1
            self._not_coming[item.key] += 1
            meter.dropped += 1
            return
        size = self._ops.put(item, len(self._held) + 1)
        self._model.put(item.key, {0: item.bytes})
        heapq.heappush(self._smallest, item.key)
        meter.put(meter.now(), size, self._model.true_bytes)

    def _pass_over_dropped_keys(self) -> None:
        while self._awaited is not None and self._awaited not in self._held and self._not_coming[self._awaited]:
            self._not_coming[self._awaited] -= 1
            self._awaited = next(self._ascending, None)

    def _may_take(self) -> bool:
        if not self._producing:
            return True  # everything left is here, or it is time to stop
        if self._workers.fill_first:
            return False
        if self._workers.in_order:
            self._pass_over_dropped_keys()
            return self._awaited in self._held
        return bool(self._held)

    def _claim_smallest(self) -> int:
        key = heapq.heappop(self._smallest)
        self._model.take(key)
        self._awaited = next(self._ascending, None)
        self._meter.took([key])
        return key

    def _consume(self, name: str) -> None:
        meter = self._meter
        while True:
            with self._changed:
                started, key_wait_before = meter.now(), self._only_others_ready.read()
                waited = self._wait_until(name, self._may_take)
                if not self._held:
                    return
                if not self._workers.fill_first:
                    meter.starved_seconds += waited
                    meter.key_wait_seconds += min(waited, self._only_others_ready.read() - key_wait_before)
                size_before = len(self._held)
                key, delay = self._claim_smallest(), next(self._consume_delays)
                if self._ops.has_model:
                    self._gets_in_flight = True
                else:
                    arrays = self._ops.take(key, size_before)
                self._record(name, "get", key, started, waited)
            if self._ops.has_model:
                try:
                    arrays = self._ops.take(key, size_before)
                except BaseException:
                    self._halted = True  # or a producer would wait for ever for this item to leave
                    raise
            with self._delivering:
                self._deliver(key, arrays)
            if delay:
                time.sleep(delay)

    def _record(self, lane: str, op: str, key: int, started: float, waited: float) -> None:
        now, size = self._meter.now(), len(self._held)
        self._meter.fill.add(now, size)
        self._time_key_order()
        if self._trace:
            trace_op(self._trace, lane, op, key=key, start=started, end=now, waited=waited, size=size)
        self._changed.notify_all()
