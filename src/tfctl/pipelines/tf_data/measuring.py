"""Measuring a tf.data pipeline while it runs, from the figures that tf.data keeps for its own tuning."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tfctl.buffers.spec import BufferSpec
from tfctl.findings import Finding, note
from tfctl.graphs.analysis.dataset_order import order_faults
from tfctl.graphs.analysis.datasets import SHUFFLES, Datasets, kind_of_op
from tfctl.graphs.analysis.strings import Place
from tfctl.notation import listing
from tfctl.pipelines.chain import Chain, Held, Stage
from tfctl.pipelines.files import data_files
from tfctl.pipelines.tf_data.advice import Advisor, options_of
from tfctl.pipelines.tf_data.memory import Sizes
from tfctl.pipelines.tf_data.tallies import FUSED, Tallies, Tally
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

ADDED_PREFETCH = "automatic_prefetch"
_AUTOTUNE = -1
_INSTANT = ("TensorSliceDataset", "TensorDataset", "RangeDataset")
#: The NodeClass of an interleave with threads. The old kind has no parallelism, but a thread for each of its cycle.
_ASYNC_INTERLEAVE_MANY = 2


class _Threads(NamedTuple):
    """How a stage runs, or how the stages after it make it run."""

    number: int = 1
    autotuned: bool = False
    run_ahead: bool = False


def _value(parameter: protos.ModelProto.Node.Parameter) -> int:
    """The state is what the stage really uses. The other value is the tuner's latest trial, or a fixed setting."""
    return max(0, int(parameter.state_value if parameter.state_value > 0 else parameter.value))


def _own_threads(tally: Tally | None) -> _Threads:
    if tally is None:
        return _Threads()
    parallelism, cycle = tally.parameter("parallelism"), tally.parameter("cycle_length")
    if parallelism:
        number = min(_value(each) for each in (parallelism, cycle) if each)
        return _Threads(max(1, number), parallelism.tunable, run_ahead=True)
    if cycle and tally.latest[0].node_class == _ASYNC_INTERLEAVE_MANY:
        return _Threads(max(1, _value(cycle)), run_ahead=True)
    if tally.kind == "PrefetchDataset" and (buffer := tally.parameter("buffer_size")):
        return _Threads(run_ahead=buffer.tunable or _value(buffer) > 0)
    return _Threads()


def _prefetch_level(name: str, tally: Tally, autotuned: bool, element_bytes: float | None) -> Held:
    parameters = [each for node in tally.latest for each in node.parameters if each.name == "buffer_size"]
    size = sum(node.buffered_elements for node in tally.latest) if tally.is_running else 0
    capacity = max(1, sum(map(_value, parameters)))
    # The count also has an element on its way in or out, and one above a capacity that was just tuned down.
    return Held(
        BufferSpec(shared_name=name, kind="prefetch", capacity=capacity, autotuned=autotuned),
        max(0, min(size, capacity)),
        element_bytes,
        capacity,
    )


def _is_tuned(stages: list[Place]) -> bool:
    """Whether the options leave autotuning on. Later ones override earlier ones."""
    said = [
        options.enabled
        for options in (options_of(stage).autotune_options for stage in stages)
        if options.HasField("enabled")
    ]
    return said[-1] if said else True


def _with_unique_names(chain: Chain) -> Chain:
    uses = Counter[tuple[type, str]]()
    named: Chain = []
    for link in chain:
        name = link.name if isinstance(link, Stage) else link.buffer.shared_name
        uses[type(link), name] += 1
        if (number := uses[type(link), name]) > 1:
            name += f" ({number})"
        named.append(
            replace(link, name=name)
            if isinstance(link, Stage)
            else link._replace(buffer=replace(link.buffer, shared_name=name))
        )
    return named


def not_measured(name: str, why_not: str) -> Finding:
    return note("not-measured", f"the stages of {name} are not timed: {why_not}", "", name)


class DatasetMeter:
    """Give `read` what IteratorGetModelProto gives, from one thread at a time.

    tf.data forgets the stages that have ended, so read after the first few steps too: a small dataset ends within
    milliseconds. `sources` has the FILE:LINE of each top-level node of a program's dataset.
    """

    def __init__(self, datasets: Datasets, last: Place, name: str, sources: Mapping[str, str] | None = None) -> None:
        self.datasets, self.last, self._name = datasets, last, name
        self.tallies = tallies = Tallies(datasets, last)
        self.advisor = Advisor(datasets, tallies.stages)
        self._names, self._chain = datasets.names(tallies.stages), Chain()
        self._sources: dict[Place, str | None] = {}
        for stage in reversed(tallies.stages):
            if not stage.scope.function:
                self._sources[stage] = (sources or {}).get(stage.ref.node)
            self._sources |= dict.fromkeys((*tallies.inner[stage], *tallies.inputs[stage]), self._sources.get(stage))
        self._hide_generators()
        self._sizes = {stage: datasets.setting(stage, "buffer_size") for stage in self._names}
        nodes = datasets.graph.ancestors([last.ref.node]) if not last.scope.function else datasets.graph.nodes
        self.memory = Sizes(datasets, tallies, data_files(datasets.graph, nodes))
        self._buffers: dict[Place, Held] = {}
        #: Each stage as it was last measured.
        self.stages: dict[Place, Stage] = {}
        #: Why TensorFlow keeps no figures, if it does not.
        self.why_not = ""
        if not _is_tuned(tallies.stages):
            self.why_not = "its options turn autotuning off, and tf.data then keeps no figures"
        #: In a graph, the tensor that gives the figures.
        self.fetch: Ref | None = None

    def _hide_generators(self) -> None:
        """`from_generator` is one stage to its author, and five to tf.data."""
        datasets = self.datasets
        self._parts = {stage: [stage, *datasets.file_reader(stage)] for stage in self._names}
        for stage in filter(self.advisor.is_generator, list(self._names)):
            if stage.op == "FlatMapDataset" and datasets.length(datasets.inputs(stage)[0]) == 1:
                self._parts[stage] = [
                    stage,
                    *sorted(datasets.upstream(stage), key=lambda part: part.op == "GeneratorDataset"),
                ]
                self._names[stage] = re.sub(r"^(from_generator)_\d+$", r"\1", self._names[stage])
                for part in self._parts[stage][1:]:
                    self._names.pop(part, None)

    def name_and_source(self, stage: Place) -> tuple[str, str | None]:
        return self._names.get(stage, stage.label), self._sources.get(stage)

    def label(self, stage: Place) -> str:
        name, source = self.name_and_source(stage)
        return f"{name} ({source})" if source else name

    @property
    def faults(self) -> list[Finding]:
        return list(order_faults(self.datasets, [self.last], self.label))

    @property
    def large_buffers(self) -> list[Finding]:
        return list(self.memory.findings(self._buffers, {stage: self.label(stage) for stage in self.tallies.stages}))

    @property
    def notes(self) -> list[Finding]:
        """What is missing from the figures so far, and why."""
        if self.why_not:
            return [not_measured(self._name, self.why_not)]
        # A short list, as of file names, is always gone at once, and takes no time worth knowing.
        stages = [link for link in self._chain if isinstance(link, Stage) and link.op not in _INSTANT]
        untimed = [stage.name for stage in stages if not stage.seconds]
        if not untimed:
            return []
        message = f"there is no time for {listing(untimed, 3)}, which did not run or ended too soon to be seen"
        return [note("not-measured", message, "More data or more steps give better figures.", self._name)]

    def _surroundings(self) -> dict[Place, _Threads]:
        """For each stage, how many copies of it a parallel interleave runs, and whether a buffer comes after it."""
        tallies = self.tallies
        found = {tallies.stages[-1]: _Threads(run_ahead=bool(tallies.added_prefetch.latest))}
        for stage in reversed(tallies.stages):
            outer, own = found[stage], _own_threads(tallies.of.get(stage))
            ahead = outer.run_ahead or own.run_ahead
            found |= dict.fromkeys(tallies.inputs[stage], outer._replace(run_ahead=ahead))
            copies = _Threads(outer.number * own.number, outer.autotuned or own.autotuned, ahead)
            found |= dict.fromkeys(tallies.inner[stage], copies)
        return found

    def _buffer(self, stage: Place, tally: Tally, elements: Mapping[Place, int]) -> Held | None:
        kind, name, size = kind_of_op(stage.op), self._names[stage], self._sizes[stage]
        element_bytes = self.memory.element_bytes(stage)
        if kind == "PrefetchDataset":
            return _prefetch_level(name, tally, size == _AUTOTUNE, element_bytes) if size != 0 else None
        if kind not in (*SHUFFLES, "CacheDataset"):
            return None
        (source,) = self.tallies.inputs[stage]
        length = self.memory.length(source)
        if kind in SHUFFLES and size:
            capacity = (size if size > 0 else round(length or 0)) * len(tally.latest)
            held = sum(node.buffered_elements for node in tally.latest) if tally.is_running else 0
            spec = BufferSpec(shared_name=name, kind="shuffle", capacity=capacity)
            held = max(0, min(held, capacity or held))
            # Once it gives an element it is as full as it gets, though its input may be shorter than its buffer.
            seen = min(capacity, held + tally.seen.elements, elements[source]) if tally.seen.elements else None
            earlier = self._buffers[stage].full_size if stage in self._buffers else None
            return Held(spec, held, element_bytes, min(capacity, length) if length else earlier or seen)
        if kind == "CacheDataset" and self._is_in_memory(stage):
            is_full = source in self.tallies.of and not self.tallies.of[source].is_running and tally.is_running
            held = (
                round(length)
                if is_full and length
                else min(elements[source] or elements[stage], round(length or 2**62))
            )
            spec = BufferSpec(shared_name=name, kind="cache", capacity=round(length or 0))
            return Held(spec, held, element_bytes, length or (held if is_full else None))
        return None

    def _is_in_memory(self, cache: Place) -> bool:
        """`pipeline` has the graph choose between no name and a file of its own."""
        (path,) = cache.named_inputs()["filename"]
        if path.op == "Select":
            return self.datasets.text(path.inputs()[0], "x") == [""]
        return self.datasets.text(cache, "filename") == [""]

    def _stage(self, place: Place, elements: Mapping[Place, int], outer: _Threads) -> Stage:
        tallies, parts, tally = self.tallies, self._parts[place], self.tallies.of.get(place)
        own = _own_threads(tally)
        is_batched = tally is not None and tally.kind in FUSED
        stage = Stage(
            name=" + ".join(self._names[each] for each in (place, *tallies.fused.get(place, ()))),
            op=tally.kind if tally and is_batched else parts[-1].op,
            elements=elements[place],
            seconds=sum(tallies.of[part].seconds(elements[part]) for part in parts if part in tallies.of),
            parallelism=own.number * outer.number,
            autotuned=own.autotuned or outer.autotuned,
            source=self._sources.get(place),
            paid_once=tallies.given_at_start.get(place, 0),
            runs_ahead=own.run_ahead or outer.run_ahead,
        )
        batch = self.advisor.batch_after(place)[-1:] if stage.op == "MapAndBatchDataset" else []
        calls = (
            replace(stage, elements=stage.elements * (self.datasets.setting(batch[0], "batch_size") or 1))
            if batch
            else stage
        )
        self.stages[place] = replace(
            stage, advice=self.advisor.advice(place, calls, own.run_ahead, self.memory.whole_bytes(place))
        )
        return self.stages[place]

    def _links(self, stage: Place, elements: dict[Place, int], outer: _Threads) -> Iterator[Stage | Held]:
        if kind_of_op(stage.op) != "PrefetchDataset":
            yield self._stage(stage, elements, outer)
        if (tally := self.tallies.of.get(stage)) and (held := self._buffer(stage, tally, elements)):
            self._buffers[stage] = held
            yield held

    def read(self, model: protos.ModelProto) -> Chain:
        """The pipeline as it is now. The times and counts are those since the start."""
        tallies = self.tallies
        tallies.add(model)
        elements, surroundings = tallies.elements(), self._surroundings()
        shown = (stage for stage in self._names if stage not in tallies.idle and stage not in tallies.absorbed)
        chain = [link for stage in shown for link in self._links(stage, elements, surroundings[stage])]
        if tallies.added_prefetch.latest:
            chain.append(
                _prefetch_level(ADDED_PREFETCH, tallies.added_prefetch, True, self.memory.element_bytes(self.last))
            )
        self._chain = _with_unique_names(chain)
        return self._chain
