"""Tables of a graph's queues, datasets and features, for `inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfctl.display.console import say, table
from tfctl.notation import count, listing, show_shape

if TYPE_CHECKING:
    from tfctl.inspecting.description import InputFeature
    from tfctl.inspecting.pipelines import DatasetStage, GraphDataset, GraphQueue

_MOST = 6
#: What -1 stands for.
_SPECIAL = {
    "buffer_size": "AUTOTUNE",
    "cycle_length": "AUTOTUNE",
    "num_parallel_calls": "AUTOTUNE",
    "count": "unlimited",
}


def _queue_rows(queue: GraphQueue) -> list[tuple[str, str]]:
    capacity = f"{queue.capacity:,}" if queue.capacity else "unbounded"
    kept = f", of which {queue.min_after_dequeue:,} must stay" if queue.min_after_dequeue else ""
    return [
        ("capacity", capacity + kept),
        ("filled by", listing(queue.filled_by, 2) or "nothing"),
        ("drained by", listing(queue.drained_by, 2) or "nothing"),
    ]


def show_queues(queues: Sequence[GraphQueue]) -> None:
    for queue in queues[:_MOST]:
        table(f"Queue {queue.name} ({queue.kind})", ["", ""], _queue_rows(queue))
    _count_rest(len(queues), "queue")


def _settings(stage: DatasetStage) -> str:
    values = {word: _SPECIAL.get(word, value) if value == -1 else value for word, value in stage.settings.items()}
    return ", ".join(f"{word} {value}" for word, value in values.items())


def _title(dataset: GraphDataset) -> str:
    title = f"Dataset {dataset.name}"
    if dataset.initializer:
        title += f" (initialised by {dataset.initializer})"
    if files := listing(dataset.files, 2):
        title += f", from {files}"
    elif dataset.files_from:
        title += f", from the files in {listing(dataset.files_from, 2)}"
    return title


def show_datasets(datasets: Sequence[GraphDataset]) -> None:
    for dataset in datasets[:_MOST]:
        rows = ((stage.name, stage.op, _settings(stage)) for stage in dataset.stages)
        table(_title(dataset), ["stage", "op", "settings"], rows, empty="its stages are not in the graph", most=20)
    _count_rest(len(datasets), "dataset")


def show_features(features: Sequence[InputFeature]) -> None:
    for name in dict.fromkeys(feature.input for feature in features):
        rows = (
            (
                f.name,
                f.dtype,
                show_shape(f.shape),
                "required" if f.required else "optional",
                "in steps" if f.has_steps else "",
            )
            for f in features
            if f.input == name
        )
        table(f"Features of {name}" if name else "Features that it parses", [""] * 5, rows, most=40)


def _count_rest(number: int, noun: str) -> None:
    if number > _MOST:
        say()
        say(f"See --json for {count(number - _MOST, 'more ' + noun)}.")
