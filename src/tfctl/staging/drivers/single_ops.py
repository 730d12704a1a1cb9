"""A pipeline of one area, with one call for each put and each get."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from tfctl.buffers.area_ops import device_of_area
from tfctl.files.npy import Array
from tfctl.runtime.graph import Graph, Ref
from tfctl.runtime.session import Call, Session
from tfctl.staging.copies import CopyTimer
from tfctl.staging.graph import PipelineGraph
from tfctl.staging.guard import Guard
from tfctl.staging.items.source import Item
from tfctl.staging.outputs.results import Results
from tfctl.staging.setup import StageSetup


class OneArea:
    """What the drivers of one area need of its graph."""

    def __init__(self, setup: StageSetup, *, is_gated: bool) -> None:
        # With a model the get runs outside the gate's lock, so it must name its key.
        by_key = not is_gated or setup.splice is not None
        self._setup = setup
        self._graph = graph = PipelineGraph(setup, by_key=by_key, is_gated=is_gated, timed=not is_gated)
        (area,) = graph.areas
        self.put_feeds = [graph.key, *graph.fed]
        self.size_after_put = area.ops.size(after=[area.put])
        self.timed_put = area.timed_put
        self.copy_timer = CopyTimer(setup.place, setup.source.dtypes, area.put)
        self.guard = Guard(setup.in_tensorflow(setup.area, is_gated), area.ops)
        self.by_key, self.tensor_count = bool(area.take.wanted), len(setup.source.dtypes)
        #: What a take feeds: its key, or else the indices, since `Call.compile` needs a feed.
        self.take_feeds = [area.take.wanted or area.ops.indices]
        #: The tensors that a take fetches, and the nodes that it runs. A model's are known once it has been imported.
        self.results, self.targets = area.take.tensors, [area.take.node]
        #: Does the work, and explains a deadlock inside a model. See `Runner.watch`.
        self.watch: Callable[..., None] = lambda work, may_go_on: work()

    @contextmanager
    def session(self, results: Results, threads_per_op: int = 0) -> Iterator[Session]:
        """A model is restored and initialised in it. With no `threads_per_op`, an op may use every core."""
        setup, config = self._setup, self._setup.config()
        config.intra_op_parallelism_threads = threads_per_op
        if setup.splice is None:
            with Session(Graph(self._graph.builder.graph_def), config, setup.place.target) as session:
                yield session
            return

        from tfctl.execution.runner import Runner

        plan = setup.splice.plan
        with Runner(plan, setup.place, config, host=self._graph.host, threads=setup.workers.consumers) as runner:
            probes = runner.probes_of(plan.fetches)
            self.targets += runner.targets(probes)
            self.watch = partial(runner.watch, doing=runner.doing, probes=probes)
            self.results = [*runner.fetches, *self._graph.labels]
            results.expect(runner)
            yield runner.session


class SingleOps:
    def __init__(self, pipeline: OneArea, session: Session, has_model: bool, shared: bool, fetches: bool) -> None:
        """A `shared` area is on a server under a name that others know, so the model of it is checked at each step.

        A take that `fetches` nothing leaves its results on the device.
        """
        self._pipeline, self._session, self._shared = pipeline, session, shared
        #: Whether `take` runs a model too, and so takes too long to do under the gate's lock.
        self.has_model = has_model
        self._put = Call(session, [pipeline.size_after_put], pipeline.put_feeds)
        take_feeds = pipeline.take_feeds
        if fetches:
            self._take = Call(session, pipeline.results, take_feeds, pipeline.targets)
        else:
            nodes = [*pipeline.targets, *(Ref.parse(result).node for result in pipeline.results)]
            self._take = Call(session, [], take_feeds, list(dict.fromkeys(nodes)))
        self._size = Call(session, [pipeline.guard.size])
        self.device = device_of_area(session, pipeline.guard.size)

    def warm_up(self) -> None:
        """A run is compiled when first used, which would count as the workers' time."""
        if not self._session.target:
            self._put.compile()
            self._take.compile()

    def _send_put(self, item: Item) -> int:
        values, timer = (item.key, *item.feeds), self._pipeline.copy_timer
        if not timer.wants_more:
            return int(self._put(*values)[0])
        (size,), metadata = self._put.traced(*values)
        timer.add(metadata)
        return int(size.array())

    def size(self) -> int:
        return int(self._size()[0])

    def put(self, item: Item, expected_size: int) -> int:
        guard = self._pipeline.guard
        watched = guard.putting(self._session, item.bytes) if self._shared else nullcontext()
        with watched:
            size = self._send_put(item)
        guard.expect(size, expected_size)
        return size

    def take(self, key: int, expected_size: int) -> list[Array]:
        if self._shared and not self.has_model:
            self._pipeline.guard.expect(self.size(), expected_size)
        return self._take(key if self._pipeline.by_key else range(self._pipeline.tensor_count))
