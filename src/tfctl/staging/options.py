"""The flags of `tfctl stage`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.buffers.spec import AREA, AreaOptions
from tfctl.execution.options import ModelOptions
from tfctl.findings import usage
from tfctl.flags import (
    OUTPUT,
    DeviceOptions,
    ListedName,
    Milliseconds,
    argument,
    group,
    option,
    switch,
)
from tfctl.notation import Assignment
from tfctl.records.options import RecordOptions
from tfctl.records.steps.step import Step, map_option
from tfctl.staging.areas import AreaChoice

if TYPE_CHECKING:
    from tfctl.execution.feeds.normalization import Normalization


_ITEMS, _WORKERS, _MODEL, _MODES = (
    "What is put",
    "Producers and consumers",
    "A model behind the area",
    "Other ways to run",
)
MAX_WORKERS, MAX_JITTER = 256, 10
#: ascending, descending, shuffled, or the keys themselves.
KeyOrder = str | list[int]
Capacities = list[int]


@dataclass(frozen=True, kw_only=True)
class Workers:
    producers: int = option("--producers", "N", "Threads that put.", _WORKERS, 1, least=1, most=MAX_WORKERS)
    consumers: int = option("--consumers", "N", "Threads that take.", _WORKERS, 1, least=1, most=MAX_WORKERS)
    produce_seconds: Milliseconds = option("--produce-ms", "MS", "A producer's time per item.", _WORKERS, 0.0)
    consume_seconds: Milliseconds = option("--consume-ms", "MS", "A consumer's time per item.", _WORKERS, 0.0)
    jitter: float = option(
        "--jitter", "CV", "Vary both times: log-normal, with a deviation of CV times the mean.", _WORKERS, 0.0
    )
    seed: int = option("--seed", "N", "The seed for all that is random. Default: 0.", _ITEMS, 0)
    in_order: bool = option(
        "--take",
        "smallest|in-order",
        "Take the smallest key present (default), or wait for each key in turn.",
        _WORKERS,
        False,
        choices={"smallest": False, "in-order": True},
    )
    race: bool = switch("--race", "With --take in-order, let producers put as soon as they are ready.", _WORKERS)
    fill_first: bool = switch("--fill-first", "Put everything before taking anything.", _WORKERS)

    def __post_init__(self) -> None:
        if not 0 <= self.jitter <= MAX_JITTER:
            hint = "It is the standard deviation divided by the mean, as in --jitter 0.5."
            raise usage(f"--jitter must be from 0 to {MAX_JITTER}, not {self.jitter:g}", hint, "--jitter")

    @property
    def holds_back(self) -> bool:
        """Whether a producer waits while it is so far ahead that the area could fill with later keys."""
        return self.in_order and self.producers > 1 and not (self.race or self.fill_first)

    @property
    def has_delay(self) -> bool:
        return bool(self.produce_seconds or self.consume_seconds)


@dataclass(frozen=True, kw_only=True)
class StagedModel(ModelOptions):
    """The model that is run on each item taken."""

    graph: str | None = option("--graph", "GRAPH", "The model to run on each item taken.", _MODEL)
    feeds: Sequence[Assignment] = option(
        "--feed", "NAME=record[.FIELD]", "The input that takes the items; or NAME=VALUE, as in tfctl run.", _MODEL, ()
    )
    fetches: Sequence[ListedName] = option(
        "--fetch", "TENSOR", "What to compute. Default: the likely outputs.", _MODEL, ()
    )
    normalization: Normalization | None = option(
        "--normalize", "MEAN,STD", "Feed float inputs (v - MEAN) / STD. For each channel: 124:116:104,58:57:57.", _MODEL
    )
    channels_last: bool = switch("--channels-last", "Turn CxHxW records into HxWxC.", _MODEL)
    cast: bool = switch("--cast", "Cast records to the input's dtype even where a value changes.", _MODEL)
    accuracy: bool = switch("--accuracy", "Compare the model's classes or scores with the field 'label'.", _MODEL)


@dataclass(frozen=True, kw_only=True)
class StageOptions(DeviceOptions, AreaOptions):
    more_files: Sequence[str] = argument("[FILE]...", "More record files, after --records.", ())
    items: int | None = option(
        "--items", "N", "Items to generate, each filled with its key. Default: 100.", _ITEMS, least=0, most=10**12
    )
    keys: KeyOrder = option(
        "--keys", "ORDER", "ascending, descending, shuffled, or a list such as 3,1,2.", _ITEMS, "ascending"
    )
    first_files: Sequence[str] = option(
        "--records", "FILE", "Put batches of these records, in any format that read-records takes.", _ITEMS, ()
    )
    batch_size: int = option("--batch-size", "N", "Records in an item.", _ITEMS, 1, least=1, most=2**31)
    epochs: int = option("--epochs", "N", "Passes over the records.", _ITEMS, 1, least=1, most=10**9)
    shuffle: int = option(
        "--shuffle", "N", "Shuffle each pass in a buffer of N records.", _ITEMS, 0, least=1, most=2**62
    )
    steps: Sequence[Step] = map_option("each batch", _ITEMS)
    areas: Sequence[AreaChoice] = option(
        "--area",
        "NAME[,KEY=VALUE...]",
        "One area of a chain, from the reader to the model. The keys are kind (ordered, map or fifo), capacity, "
        "memory-limit, container and device.",
        AREA,
        (),
    )
    records: RecordOptions = group(RecordOptions)
    workers: Workers = group(Workers)
    model: StagedModel = group(StagedModel)
    script: str | None = option(
        "--script",
        "FILE|-",
        "Run steps, one a line: put KEY VALUE..., get KEY [INDEX...], pop [INDEX...], peek KEY [INDEX...], "
        "size, incomplete, clear, use NAME [CONTAINER].",
        _MODES,
    )
    sweep: Capacities | None = option(
        "--sweep-capacity", "1,2,4", "Run several times at each capacity, and recommend one.", _MODES
    )
    output: str | None = option(
        "--output -o", "FILE", "Save what was taken or fetched, in key order, as .npy or .npz.", OUTPUT
    )
    plot: str | None = option("--plot", "FILE.png", "Draw how full each area was over time.", OUTPUT)
    trace: str | None = option("--trace", "FILE", "Write every put and get as a trace that Perfetto opens.", OUTPUT)
    emit_graph: str | None = option(
        "--emit-graph", "FILE", "Save the pipeline as a GraphDef, or with its queue runners as a .meta file.", OUTPUT
    )

    @property
    def files(self) -> list[str]:
        return [*self.first_files, *self.more_files]
