"""The graph of a pipeline with one put and one get, and the calls on it. `--emit-graph` saves this graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tfctl.buffers.area_ops import AreaOps, device_of_area
from tfctl.buffers.spec import BufferSpec
from tfctl.files.npy import Array
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph, Ref
from tfctl.runtime.session import Call, Session
from tfctl.staging.copies import CopyTimer
from tfctl.staging.guard import Guard
from tfctl.staging.items.source import Item, ItemSource

if TYPE_CHECKING:
    from tfctl.staging.splice import Splice


def _add_timing(builder: Builder, began: str, put: str, size: str) -> str:
    ended = builder.add("Timestamp", "time", ["^" + put])
    numbers = [began, ended, builder.cast(size, "float64", source="int32", name="size")]
    return builder.add("Pack", "timing", numbers, N=len(numbers), T=Type("float64"))


class PipelineGraph:
    def __init__(
        self,
        area: BufferSpec,
        source: ItemSource,
        place: Place,
        splice: Splice | None,
        *,
        by_key: bool,
        timed: bool = False,
        to_save: bool = False,
    ) -> None:
        device, host = (place.portable, place.portable_host) if to_save else (place.device, place.host)
        builder = Builder(device=device)
        ops = AreaOps(builder, area, source.dtypes)
        if place.is_gpu:  # items start on the host, as real ones do, so that a put has their copy to make
            builder.device = host
        self.key = builder.placeholder("key", "int64", ())
        values, self.fed = source.add_values(builder, self.key, host if to_save else None)
        builder.device = device
        began = [builder.add("Timestamp", "time")] if timed else []
        put = ops.put(self.key, values, after=began)
        self.size_after_put = ops.size(after=[put])
        #: If `timed`: the clock before and after the put, and the size. One fetch costs less than three.
        self.timed_put = _add_timing(builder, began[0], put, self.size_after_put) if timed else ""
        self.copy_timer = CopyTimer(place, source.dtypes, put)
        self.guard = Guard(area, ops)
        self.by_key, self.tensor_count = by_key, len(source.dtypes)
        #: What a take feeds: its key, or else the indices, since `Call.compile` needs a feed.
        self.take_feeds = [ops.indices]
        if by_key:
            self.take_feeds = [builder.placeholder("wanted_key", "int64", ())]
            self.get = ops.get(self.take_feeds[0])
            taken = ops.outputs(self.get)
        else:
            self.get = ops.pop()
            taken = ops.outputs(self.get, first=1)
        #: The tensors that a take fetches. A model's are known once it has been imported.
        self.results = taken
        #: The nodes that a take runs.
        self.targets = [self.get]
        #: Does the work, and explains a deadlock inside a model. See `Runner.watch`.
        self.watch: Callable[..., None] = lambda work, may_go_on: work()
        self._builder, self._place = builder, place
        self._labels = splice.add_labels(builder, source, taken) if splice and not to_save else []
        #: Of the model's fetches, once it has been imported.
        self.fetch_dtypes: list[str] = []
        self.check_shapes: Callable[[list[Array]], None] = lambda arrays: None
        self._model = (splice.plan, splice.host(builder, source, self.results)) if splice else None

    def graph_def(self) -> protos.GraphDef:
        if self._model is None:
            return Graph(self._builder.graph_def).to_graph_def()
        from tfctl.execution.runner import import_plan
        from tfctl.graphs.formats.companions import typed_assets
        from tfctl.graphs.ir.editor import Editor
        from tfctl.graphs.passes.bake_assets import bake_assets

        plan, host = self._model
        editor = Editor.on_copy(plan.editor.graph)
        bake_assets(
            editor,
            paths={name: path for name, path in typed_assets(plan.model).items() if Ref(name, 0) not in plan.feeds},
        )
        return import_plan(replace(plan, editor=editor), self._builder.device, host)[0].to_graph_def()

    @contextmanager
    def session(self, *, private: bool, consumers: int = 1, threads_per_op: int = 0) -> Iterator[Session]:
        """A model is restored and initialised in it. With no `threads_per_op`, an op may use every core."""
        config = self._place.config(private=private)
        config.intra_op_parallelism_threads = threads_per_op
        if self._model is None:
            with Session(Graph(self._builder.graph_def), config, self._place.target) as session:
                yield session
            return
        from tfctl.execution.runner import Runner

        plan, host = self._model
        config.ClearField("graph_options")  # a model gets TensorFlow's usual optimisers
        with Runner(plan, self._place, config, host=host, threads=consumers) as runner:
            probes = runner.probes_of(plan.fetches)
            self.targets += runner.targets(probes)
            self.watch = partial(runner.watch, doing=runner.doing, probes=probes)
            self.results = [*runner.fetches, *self._labels]
            self.fetch_dtypes = [runner.session.graph.dtype(Ref.parse(name)) for name in runner.fetches]
            self.check_shapes = runner.check_shapes
            yield runner.session


class SingleOps:
    def __init__(self, pipeline: PipelineGraph, session: Session, has_model: bool, shared: bool, fetches: bool) -> None:
        """A `shared` area is on a server under a name that others know, so the model of it is checked at each step.

        A take that `fetches` nothing leaves its results on the device.
        """
        self._pipeline, self._session, self._shared = pipeline, session, shared
        #: Whether `take` runs a model too, and so takes too long to do under the gate's lock.
        self.has_model = has_model
        self._put = Call(session, [pipeline.size_after_put], [pipeline.key, *pipeline.fed])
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
