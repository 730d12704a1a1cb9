"""Measuring a tf.data pipeline while it runs, from the figures that tf.data keeps for its own tuning."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tfctl.buffers.spec import BufferSpec
from tfctl.findings import Finding, note
from tfctl.graphs.analysis.datasets import Datasets
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.notation import listing
from tfctl.pipelines.chain import Chain, Held, Stage
from tfctl.pipelines.tf_data.advice import advice
from tfctl.pipelines.tf_data.kinds import kind_of_op
from tfctl.pipelines.tf_data.tallies import FUSED, Tallies, Tally
from tfctl.runtime import protos, registry
from tfctl.runtime.graph import Ref

ADDED_PREFETCH = "automatic_prefetch"
_AUTOTUNE = -1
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


def _prefetch_level(name: str, tally: Tally, autotuned: bool) -> Held:
    parameters = [each for node in tally.latest for each in node.parameters if each.name == "buffer_size"]
    size = sum(node.buffered_elements for node in tally.latest) if tally.is_running else 0
    capacity = max(1, sum(map(_value, parameters)))
    # The count also has an element on its way in or out, and one above a capacity that was just tuned down.
    return Held(
        BufferSpec(shared_name=name, kind="prefetch", capacity=capacity, autotuned=autotuned),
        max(0, min(size, capacity)),
    )


def _is_tuned(stages: list[Place]) -> bool:
    """Whether the options leave autotuning on. Later ones override earlier ones."""
    enabled = True
    for stage in stages:
        if stage.op == "OptionsDataset":
            options = protos.parse(protos.Options, attribute(stage.node, "serialized_options").s)
            if options and options.autotune_options.HasField("enabled"):
                enabled = options.autotune_options.enabled
    return enabled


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
            else Held(replace(link.buffer, shared_name=name), link.size)
        )
    return named


class DatasetMeter:
    """`iterator` is the handle that a get takes, and `initializer` its MakeIterator, or None for a one-shot iterator.

    Fetch `fetch` once the iterator is initialised, and give the bytes to `read`, from one thread at a time. tf.data
    forgets the stages that have ended, so read after the first few steps too: a small dataset ends within milliseconds.
    """

    def __init__(self, editor: Editor, iterator: Ref, initializer: str | None) -> None:
        graph = editor.graph
        #: None where TensorFlow keeps no figures.
        self.fetch: Ref | None = None
        self._name, self._chain, self._why_not = iterator.node, Chain(), ""
        makers = [initializer] if initializer else Datasets(graph, [iterator.node]).makers(iterator)
        self._datasets = Datasets(graph, graph.ancestors(makers))
        last = [stage for maker in makers for stage in self._datasets.taken_by(maker)]
        if not registry.op_def("IteratorGetModelProto"):
            self._why_not = f"TensorFlow {registry.version()} does not give out tf.data's figures"
        elif len(last) != 1 or graph.ops[makers[0]] not in ("MakeIterator", "OneShotIterator"):
            self._why_not = "the graph does not show which dataset it reads"
        elif "gpu" in graph.nodes[makers[0]].device.lower():
            self._why_not = "tf.data keeps no figures for an iterator on a GPU"
        elif not _is_tuned(self._datasets.chain(last)):
            self._why_not = "its options turn autotuning off, and tf.data then keeps no figures"
        else:
            self._add_fetch(editor, makers[0], last)

    def _add_fetch(self, editor: Editor, maker: str, last: list[Place]) -> None:
        self._tallies = Tallies(self._datasets, last[0])
        self._names = self._datasets.names(self._tallies.stages)
        self._sizes = {stage: self._datasets.setting(stage, "buffer_size") for stage in self._names}
        self._parts = {stage: [stage, *self._datasets.file_reader(stage)] for stage in self._names}
        # Old releases wrote a ModelDataset, which keeps the figures to itself. The iterator now does its tuning.
        for stage in self._tallies.stages:
            if stage.op == "ModelDataset":
                editor.of(stage.scope).update(stage.ref.node, "OptionsDataset", serialized_options=b"")
                for key in ("algorithm", "cpu_budget", "ram_budget"):
                    stage.node.attr.pop(key, None)
        graph = editor.graph
        handle = graph.data_inputs(maker)[1] if graph.ops[maker] == "MakeIterator" else Ref(maker, 0)
        device = graph.nodes[handle.node].device
        self.fetch = Ref(editor.add("IteratorGetModelProto", "tfctl/dataset_figures", [handle], device), 0)

    @property
    def notes(self) -> list[Finding]:
        """What is missing from the figures so far, and why."""
        if self._why_not:
            return [note("not-measured", f"the stages of {self._name} are not timed: {self._why_not}", "", self._name)]
        # A short list, as of file names, is always gone at once, and takes no time worth knowing.
        stages = [link for link in self._chain if isinstance(link, Stage) and link.op != "TensorSliceDataset"]
        untimed = [stage.name for stage in stages if not stage.seconds]
        if not untimed:
            return []
        message = f"there is no time for {listing(untimed, 3)}, which did not run or ended too soon to be seen"
        return [note("not-measured", message, "More data or more steps give better figures.", self._name)]

    def _surroundings(self) -> dict[Place, _Threads]:
        """For each stage, how many copies of it a parallel interleave runs, and whether a buffer comes after it."""
        tallies = self._tallies
        found = {tallies.stages[-1]: _Threads(run_ahead=bool(tallies.added_prefetch.latest))}
        for stage in reversed(tallies.stages):
            outer, own = found[stage], _own_threads(tallies.of.get(stage))
            ahead = outer.run_ahead or own.run_ahead
            found |= dict.fromkeys(tallies.inputs[stage], outer._replace(run_ahead=ahead))
            copies = _Threads(outer.number * own.number, outer.autotuned or own.autotuned, ahead)
            found |= dict.fromkeys(tallies.inner[stage], copies)
        return found

    def _links(self, stage: Place, elements: dict[Place, int], outer: _Threads) -> Iterator[Stage | Held]:
        tallies, name = self._tallies, self._names[stage]
        tally, size, parts = tallies.of.get(stage), self._sizes[stage], self._parts[stage]
        if kind_of_op(stage.op) == "PrefetchDataset":
            if tally and size != 0:
                yield _prefetch_level(name, tally, autotuned=size == _AUTOTUNE)
            return
        op = tally.kind if tally and tally.kind in FUSED else parts[-1].op
        own = _own_threads(tally)
        parallelism, autotuned = own.number * outer.number, own.autotuned or outer.autotuned
        yield Stage(
            name=name,
            op=op,
            elements=elements[stage],
            seconds=sum(tallies.of[part].seconds(elements[part]) for part in parts if part in tallies.of),
            parallelism=parallelism,
            autotuned=autotuned,
            advice=advice(parts[-1].op, parallelism=parallelism, is_parallel=own.run_ahead, autotuned=own.autotuned),
            runs_ahead=own.run_ahead or outer.run_ahead,
        )
        if tally and kind_of_op(stage.op) in ("ShuffleDataset", "ShuffleAndRepeatDataset") and size and size > 0:
            capacity = size * len(tally.latest)
            held = sum(node.buffered_elements for node in tally.latest) if tally.is_running else 0
            yield Held(BufferSpec(shared_name=name, kind="shuffle", capacity=capacity), max(0, min(held, capacity)))

    def read(self, data: bytes) -> Chain:
        """The pipeline as it is now. The times and counts are those since the start."""
        tallies = self._tallies
        tallies.add(protos.ModelProto.FromString(data))
        elements, surroundings = tallies.elements(), self._surroundings()
        shown = (stage for stage in self._names if stage not in tallies.idle and stage not in tallies.absorbed)
        chain = [link for stage in shown for link in self._links(stage, elements, surroundings[stage])]
        if tallies.added_prefetch.latest:
            chain.append(_prefetch_level(ADDED_PREFETCH, tallies.added_prefetch, autotuned=True))
        self._chain = _with_unique_names(chain)
        return self._chain
