"""The score of a classifier or of a regressor, and the worst mistakes, in memory that does not grow."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import Exit, TfctlError, error
from tfctl.staging.items.source import Item
from tfctl.staging.outputs.scoring import Scored, Scorer

_MOST_MISTAKES, _MOST_POINTS = 12, 2000


@dataclass(frozen=True)
class Errors:
    mae: float
    rmse: float


@dataclass(frozen=True, order=True)
class Mistake:
    #: How far the answer was from the label. Of equal ones, the first record counts as the worst.
    badness: float
    minus_number: int
    label: str = field(compare=False)
    answer: str = field(compare=False)
    record: Item = field(compare=False)


class _Worst:
    def __init__(self) -> None:
        self._heap: list[Mistake] = []

    def add(self, item: Item, positions: Array, badness: Array, words: Callable[[int], tuple[str, str]]) -> None:
        for place in np.argsort(-badness, kind="stable")[:_MOST_MISTAKES]:
            if len(self._heap) == _MOST_MISTAKES and badness[place] <= self._heap[0].badness:
                break
            position = int(positions[place])
            mistake = Mistake(
                float(badness[place]), -int(item.numbers[position]), *words(position), item.part([position])
            )
            (heapq.heappushpop if len(self._heap) == _MOST_MISTAKES else heapq.heappush)(self._heap, mistake)

    @property
    def mistakes(self) -> list[Mistake]:
        return sorted(self._heap, reverse=True)


class Classifying:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.worst = scorer, _Worst()

    def _margins(self, scored: Scored) -> Array:
        """By how much each wrong answer beat the label."""
        rows, labels = scored.scores[scored.wrong], scored.labels[scored.wrong]
        if rows.dtype.kind not in "fiu":
            return np.zeros(len(rows))
        rows = rows.astype(np.float64)
        own = labels if rows.shape[1] == 1 else np.take_along_axis(rows, labels[:, None], axis=1)[:, 0]
        return np.asarray(np.nan_to_num(np.abs(rows.max(axis=1) - own), nan=np.inf))

    def add(self, item: Item, output: Array, labels: Array, takes_batches: bool) -> Scored:
        scored, name = self.scorer.add(np.asarray(item.numbers), output, labels, takes_batches), self.scorer.name_of
        self.worst.add(
            item,
            scored.wrong,
            self._margins(scored),
            lambda at: (name(scored.labels.item(at)), name(scored.answers.item(at))),
        )
        return scored


class Regressing:
    def __init__(self) -> None:
        self.worst, self._values = _Worst(), 0
        self._absolute = self._squared = 0.0
        #: Labels and answers of every `_stride`th value.
        self.points, self._stride = np.empty((0, 2)), 1

    @staticmethod
    def applies(output: Array, labels: Array) -> bool:
        are_numbers = all(each.dtype != object and each.dtype.kind != "c" for each in (output, labels))
        return are_numbers and output.size == labels.size and storable(output).dtype.kind == "f"

    def add(self, item: Item, output: Array, labels: Array) -> None:
        truth, answers = (storable(each).astype(np.float64).reshape(len(item.numbers), -1) for each in (labels, output))
        with np.errstate(all="ignore"):
            gaps = np.abs(answers - truth)
            self._absolute, self._squared = self._absolute + gaps.sum(), self._squared + np.square(gaps).sum()
        pairs = np.stack([truth.ravel(), answers.ravel()], axis=1)[-self._values % self._stride :: self._stride]
        self.points, self._values = np.concatenate([self.points, pairs]), self._values + gaps.size
        while len(self.points) > _MOST_POINTS:
            self.points, self._stride = self.points[::2], self._stride * 2
        widest, badness = gaps.argmax(axis=1), np.nan_to_num(gaps.max(axis=1), nan=np.inf)
        self.worst.add(
            item,
            np.arange(len(gaps)),
            badness,
            lambda at: (f"{truth[at, widest[at]]:.6g}", f"{answers[at, widest[at]]:.6g}"),
        )

    def errors(self, name_record: Callable[[Item], str]) -> Errors:
        if not np.isfinite(self._absolute):
            message = f"the model's answer or the label is not finite for {name_record(self.worst.mistakes[0].record)}"
            raise TfctlError(Exit.FAILED, error("non-finite", message, "To find where it starts: tfctl run --find-nan"))
        return Errors(float(self._absolute / self._values), float(np.sqrt(self._squared / self._values)))


class Score:
    """A model is a classifier unless some batch shows that it is none. Until then, both scores are kept."""

    def __init__(self, scorer: Scorer) -> None:
        self.number = scorer.number
        self.classifying: Classifying | None = Classifying(scorer)
        self.regressing = Regressing()
        #: Why it is no classifier.
        self.reason = ""

    def add(self, item: Item, output: Array, labels: Array, takes_batches: bool) -> Scored | None:
        may_regress = Regressing.applies(output, labels)
        if may_regress:
            self.regressing.add(item, output, labels)
            others = np.sort(storable(labels).reshape(len(item.numbers), -1))[:, :-1]
            if not np.allclose(others, others[:, :1]):  # smoothing gives all other classes one share
                self.classifying, self.reason = None, "the labels are not one-hot"
        try:
            return self.classifying.add(item, output, labels, takes_batches) if self.classifying else None
        except TfctlError as refusal:
            if not may_regress:
                raise
            self.classifying, self.reason = None, refusal.findings[0].message.removeprefix("cannot score: ")
            return None
