"""The queues and the tf.data pipelines of a graph, for `inspect`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tfctl.buffers.in_graph import AreaSurvey
from tfctl.findings import Finding
from tfctl.graphs.analysis.dataset_order import order_faults
from tfctl.graphs.analysis.datasets import Datasets, serialized_dataset
from tfctl.graphs.analysis.file_lists import file_lists
from tfctl.graphs.analysis.resources import Buffer, Kind, find_buffers
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.ir.walk import walk

#: The inputs of a dataset op that say how it runs.
_SETTINGS = ("batch_size", "buffer_size", "count", "cycle_length", "num_parallel_calls", "num_shards", "record_bytes")


@dataclass(frozen=True)
class GraphQueue:
    name: str
    kind: str
    #: 0 if it is unbounded.
    capacity: int
    min_after_dequeue: int
    filled_by: list[str]
    drained_by: list[str]


@dataclass(frozen=True)
class DatasetStage:
    name: str
    op: str
    #: Those that are constants.
    settings: dict[str, int]


@dataclass(frozen=True)
class GraphDataset:
    #: Of its iterator, or of the node that returns a serialized dataset.
    name: str
    #: None if it needs none.
    initializer: str | None
    #: Paths and patterns, as the graph has them.
    files: list[str]
    #: The nodes that hold the names, such as a placeholder.
    files_from: list[str]
    #: From the files to the model.
    stages: list[DatasetStage]


def _queue(buffer: Buffer) -> GraphQueue:
    return GraphQueue(
        name=buffer.name,
        kind=buffer.type_name,
        capacity=buffer.capacity,
        min_after_dequeue=buffer.min_after_dequeue,
        filled_by=[use.label for use in buffer.uses_that(Role.FILL)],
        drained_by=[use.label for use in buffer.uses_that(Role.DRAIN)],
    )


def queues_of(index: GraphIndex) -> list[GraphQueue]:
    if not index.has_op(traits.QUEUES):
        return []
    return [_queue(buffer) for buffer in find_buffers(index) if buffer.kind == Kind.QUEUE]


def _stage(datasets: Datasets, stage: Place, name: str) -> DatasetStage:
    parts = datasets.file_reader(stage)
    main = parts[-1] if parts else stage
    values = ((word, datasets.setting(part, word)) for part in (stage, main) for word in _SETTINGS)
    settings = {word: value for word, value in values if value is not None}
    if main.op in traits.RECORD_DATASETS:  # its buffer holds bytes, where any other holds elements
        settings.pop("buffer_size", None)
    return DatasetStage(name=name, op=main.op, settings=settings)


def _takers(index: GraphIndex) -> list[str]:
    """The top-level nodes at which a dataset ends."""
    result = serialized_dataset(index)
    return [result] if result else index.with_op(traits.ITERATOR_INITIALIZERS | {"OneShotIterator"})


def datasets_of(index: GraphIndex) -> Iterator[GraphDataset]:
    for taker in _takers(index):
        nodes = index.ancestors([taker])
        datasets, lists = Datasets(index, nodes), file_lists(index, nodes)
        names = datasets.names(datasets.chain(datasets.taken_by(taker)))
        handles = index.data_inputs(taker)[1:2] if index.ops[taker] in traits.ITERATOR_INITIALIZERS else []
        yield GraphDataset(
            name=handles[0].node if handles else taker,
            initializer=taker if handles else None,
            files=list(dict.fromkeys(name.text for found in lists for name in found.names)),
            files_from=list(dict.fromkeys(found.holder.label for found in lists)),
            stages=[_stage(datasets, stage, name) for stage, name in names.items()],
        )


def dataset_faults(index: GraphIndex) -> Iterator[Finding]:
    for taker in _takers(index):
        datasets = Datasets(index, index.ancestors([taker]))
        yield from order_faults(datasets, datasets.taken_by(taker))


def with_producers(index: GraphIndex, needed: set[str]) -> set[str]:
    """These nodes, and those that fill the queues, areas and iterators that they read, as far as the files."""
    if result := serialized_dataset(index):
        return needed | index.ancestors([result])
    if not index.run_by(needed, traits.PIPELINE_ENDS):
        return needed
    fillers: dict[str, list[str]] = {}
    for buffer in find_buffers(index):
        puts = buffer.roots_that(Role.FILL)
        for root in buffer.roots_that(Role.DRAIN):
            fillers.setdefault(root, []).extend(puts)

    def causes(name: str) -> list[str]:
        return [ref.node for ref in index.inputs[name] if ref.node in index.nodes] + fillers.get(name, [])

    return set(walk(needed, causes))


@dataclass(frozen=True)
class GraphArea:
    kind: str
    shared_name: str
    container: str
    capacity: int
    memory_limit: int
    dtypes: tuple[str, ...]
    devices: list[str]
    filled_by: list[str]
    drained_by: list[str]
    other_ops: list[str]


def area_report(found: AreaSurvey) -> GraphArea:
    uses, area = found.buffer.uses, found.area
    return GraphArea(
        *(area.kind, area.shared_name, area.container, area.capacity, area.memory_limit, area.dtypes),
        devices=found.devices,
        filled_by=[use.label for use in uses if use.role is Role.FILL],
        drained_by=[use.label for use in uses if use.role is Role.DRAIN],
        other_ops=[use.label for use in uses if use.role not in (Role.FILL, Role.DRAIN)],
    )
