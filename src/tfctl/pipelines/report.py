"""What `tfctl pipeline` reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfctl.buffers.history import FillHistory
from tfctl.buffers.observing.explanation import Blocked
from tfctl.findings import NOT_IN_JSON, Finding
from tfctl.pipelines.chain import Stage
from tfctl.pipelines.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class DatasetReport:
    #: In a program, the FILE:LINE of the last stage that its author wrote.
    source: str | None = None
    steps: int
    #: After the first step, which fills the buffers.
    steps_per_second: float
    input_wait: float
    buffers: list[FillHistory]
    stages: list[Stage]
    bottleneck: str | None
    verdict: str
    #: From the files to the model.
    chain: Sequence[Stage | FillHistory] = field(metadata=NOT_IN_JSON)

    @classmethod
    def of(
        cls,
        chain: Sequence[Stage | FillHistory],
        verdict: Verdict,
        steps: int,
        per_second: float,
        input_wait: float,
        source: str | None = None,
    ) -> DatasetReport:
        return cls(
            source=source,
            steps=steps,
            steps_per_second=per_second,
            input_wait=input_wait,
            buffers=[link for link in chain if not isinstance(link, Stage)],
            stages=[link for link in chain if isinstance(link, Stage)],
            bottleneck=verdict.bottleneck,
            verdict=verdict.text,
            chain=chain,
        )


@dataclass(frozen=True, kw_only=True)
class Tuning:
    change: str
    stage: str
    source: str | None
    #: How many times as fast the dataset became.
    gain: float
    #: What to write.
    line: str


@dataclass(frozen=True, kw_only=True)
class PipelineReport(DatasetReport):
    """It repeats the first of its `datasets`."""

    ended: str
    datasets: list[DatasetReport]
    tuning: list[Tuning] | None = None
    blocked: list[Blocked] = field(default_factory=list)
    findings: list[Finding]
    #: Empty for a program.
    step: Sequence[str] = field(default=(), metadata=NOT_IN_JSON)
    #: Whether anything was there to wait for the input.
    has_model: bool = field(default=True, metadata=NOT_IN_JSON)

    def tuned(self, tuning: list[Tuning] | None) -> PipelineReport:
        """What was measured takes the place of the verdict's advice."""
        advice = next((stage.advice for stage in self.stages if stage.name == self.bottleneck), "")
        return (
            self if tuning is None else replace(self, tuning=tuning, verdict=self.verdict.removesuffix(advice).rstrip())
        )
