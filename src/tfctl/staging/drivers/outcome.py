"""What a driver learned, beside the meter's totals."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from tfctl.buffers.history import FillHistory
from tfctl.pipelines.chain import Stage
from tfctl.staging.deadlocks import Explanation
from tfctl.staging.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Outcome:
    device: str
    dropped: Counter[int] = field(default_factory=Counter)
    deadlock: Explanation | None = None
    copy_seconds: float | None = None
    #: From the files to the model, and the verdict on it, if its stages were timed.
    chain: list[Stage | FillHistory] = field(default_factory=list)
    verdict: Verdict | None = None
