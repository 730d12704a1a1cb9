"""What `tfctl stage` reports."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfctl.buffers.history import FillHistory
from tfctl.buffers.spec import BufferSpec
from tfctl.findings import NOT_IN_JSON, Finding
from tfctl.pipelines.chain import Stage
from tfctl.runtime.tensor_report import TensorReport

#: In a shorter run, starting up and winding down decide who waits.
FEWEST_ITEMS_TO_JUDGE = 20


@dataclass(frozen=True, kw_only=True)
class SweepRow:
    capacity: int
    deadlock: bool
    runs: int
    #: This and the counts below are those of the run of median speed.
    items_per_second: float | None
    min_items_per_second: float | None
    max_items_per_second: float | None
    peak_size: int
    peak_bytes: int
    producer_blocked: float
    consumer_starved: float


@dataclass(frozen=True)
class FetchedTensor(TensorReport):
    #: Its key in the signature.
    key: str | None
    #: Whether it is the mean, weighted by batch size, of a scalar that came for each batch.
    averaged: bool


@dataclass(frozen=True, kw_only=True)
class Confusion:
    label: int | str | None
    #: None where the scores held a NaN.
    predicted: int | str | None
    count: int


@dataclass(frozen=True, kw_only=True)
class ClassScore:
    name: str
    #: Those with this label.
    records: int
    #: None where the model never gave the class, or no record has it.
    precision: float | None
    recall: float | None


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    #: The output that was compared with the labels.
    scored: str
    correct: int
    total: int
    #: From 0 to 1. None if there were no records.
    score: float | None
    top5: float | None
    classes: list[ClassScore]
    #: The first record numbers.
    misclassified: list[int]
    #: The commonest first.
    confusions: list[Confusion]


@dataclass(frozen=True, kw_only=True)
class StageReport:
    device: str
    area: BufferSpec
    staged: int
    unstaged: int
    dropped: int
    keys: list[int]
    in_order: bool
    peak_size: int
    peak_bytes: int
    seconds: float
    items_per_second: float
    #: Those taken. This and their rate are None if the items are generated.
    records: int | None
    records_per_second: float | None
    #: What a model gave, over all the items.
    outputs: list[FetchedTensor] | None
    accuracy: Accuracy | None
    #: How long an item takes to reach a GPU.
    copy_seconds: float | None
    producer_blocked: float
    consumer_starved: float
    #: The part of `consumer_starved` in which other items than the awaited one were ready.
    key_order_wait: float
    bottleneck: str
    verdict: str
    findings: list[Finding]
    #: The most items that fit, by either limit; 0 if unbounded.
    room: int = field(metadata=NOT_IN_JSON)
    buffers: list[FillHistory]
    #: Empty where one plain area was run, and nothing was timed. `chain` has both, from the files to the model.
    stages: list[Stage]
    chain: list[Stage | FillHistory] = field(metadata=NOT_IN_JSON)
    needed_capacity: int | None = None
    needed_memory_limit: int | None = None
    sweep: list[SweepRow] | None = None
    recommended_capacity: int | None = None
    recommended_because: str | None = None

    @property
    def deadlocked(self) -> bool:
        return self.verdict == "deadlock"
