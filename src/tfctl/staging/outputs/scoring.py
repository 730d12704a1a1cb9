"""Accuracy: comparing what a model gave with the records' labels, batch by batch and in any order."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfctl.files.npy import Array, storable
from tfctl.findings import Finding, TfctlError, usage, warning
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.graphs.passes.inline import inlined
from tfctl.notation import count, listing, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref, TensorSpec
from tfctl.staging.report import Accuracy, ClassScore, Confusion

_MOST_MISCLASSIFIED, _MOST_CONFUSIONS, _TOP = 1000, 10, 5
_FETCH_HINT = (
    "Name an output with --fetch that gives each record a class id, a score for each class, or one probability."
)
_SCORES_NAME = re.compile(r"prob|score|logi[ts]|softmax|pred|class|label", re.IGNORECASE)
#: A row of wider integers is a list of ids.
_INTEGER_SCORES = ("uint8", "int8", "uint16", "int16")
_HAND_ON = {"Identity", "IdentityN", "Cast", "Reshape", "Squeeze", "ExpandDims"}
_NAMES_HINT = "List the model's classes in their order for: tfctl eval --class-names FILE"
_LABEL_HINT = "A label is a class id, or a one-hot row, which may be smoothed."


def _refusal(message: str, hint: str, code: str = "shape-mismatch") -> TfctlError:
    return usage(f"cannot score: {message}", hint, "--accuracy", code)


def _numbers_or_text(array: Array) -> Array:
    return array if array.dtype == object else storable(array)


def _are_whole(values: Array) -> Array:
    whole: Array = np.isfinite(values) & (values == np.round(values))
    return whole


def _label_ids(labels: Array) -> Array:
    """`labels` has a row for each record."""
    if labels.dtype.kind == "c" or (labels.dtype == object and labels.shape[1] > 1) or not labels.size:
        raise _refusal(f"a label of {count(labels.shape[1], f'{labels.dtype} value')} names no class", _LABEL_HINT)
    if labels.shape[1] > 1:
        if not ((labels >= 0) & (labels <= 1)).all() or not labels.any(axis=1).all():
            raise _refusal(f"a label has {labels.shape[1]:,} values, and they are not one-hot", _LABEL_HINT)
        is_tied = (labels == labels.max(axis=1, keepdims=True)).sum(axis=1) > 1
        if is_tied.any() or (labels.sum(axis=1, dtype=np.float64) > 1.01).any():
            raise _refusal("a record has several labels, and accuracy is for one class each", _LABEL_HINT)
        return np.asarray(labels.argmax(axis=1))
    ids = labels[:, 0]
    if ids.dtype.kind == "f" and not (whole := _are_whole(ids)).all():
        raise _refusal(f"the label {ids[~whole][0]:g} is not a class id", _LABEL_HINT, "dtype-mismatch")
    return ids if ids.dtype == object else ids.astype(np.int64)


def _shown(value: int | bytes | None) -> int | str | None:
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else value


def _rank(name: str, spec: TensorSpec) -> int | None:
    """Scores for each class come first, then one class, then a probability. None if it can be none of those."""
    row = (spec.shape or ())[1:]
    if sum(size != 1 for size in row) > 1:
        return None
    is_one = spec.shape is not None and None not in row and math.prod(filter(None, row)) == 1
    is_named = bool(_SCORES_NAME.search(name))
    if dtypes.is_float(spec.dtype) or (spec.dtype in _INTEGER_SCORES and not is_one):
        return (4 if is_one else 0) if is_named else (5 if is_one else 3)
    if not (is_one or spec.shape is None):
        return None
    return 2 if spec.dtype == "string" else 1


def scored_output(names: Sequence[str], specs: Sequence[TensorSpec]) -> int:
    """The number of the output to score, where the user has named none."""
    ranks = {
        number: rank for number, each in enumerate(zip(names, specs, strict=True)) if (rank := _rank(*each)) is not None
    }
    best = [number for number, rank in ranks.items() if rank == min(ranks.values())]
    widths = {(specs[number].shape or ())[1:] for number in best}
    # Logits and probabilities of one width agree. Two heads, or two outputs without telling names, need not.
    are_twins = len(best) == 2 and len(widths) == 1 and sum("logit" in names[number].lower() for number in best) == 1
    if len(names) > 1 and not (len(best) == 1 or are_twins):
        raise _refusal(f"it is not clear which of {listing(names)} to score", _FETCH_HINT, "usage")
    return best[-1] if best else 0


def class_count(model: Model, fetch: Ref, name: str) -> int | None:
    """How many classes an ArgMax at the end of the model chooses among. It refuses the result of a sort."""
    model = inlined(model, model.index.ancestors([fetch.node]))
    index = model.index
    while index.ops[fetch.node] in _HAND_ON and (inputs := index.data_inputs(fetch.node)):
        fetch = inputs[fetch.index if index.ops[fetch.node] == "IdentityN" else 0]
    op, specs = index.ops[fetch.node], Specs(model)
    if op in ("TopK", "TopKV2") and (specs[fetch].shape or (None,))[-1] != 1:
        raise _refusal(f"{name} comes sorted from {op}, so a place in it is no class", _FETCH_HINT)
    shape = specs[index.data_inputs(fetch.node)[0]].shape if op == "ArgMax" else None
    return shape[1] if shape and len(shape) == 2 else None


class Scored(NamedTuple):
    """Of one batch: each record's class by its label and by the model, the places of the wrong ones, and the scores."""

    labels: Array
    answers: Array
    wrong: Array
    scores: Array


class Scorer:
    def __init__(self, fetch: str, number: int, classes: int | None) -> None:
        self._fetch = fetch
        self._classes = classes
        #: Its place among the fetches.
        self.number = number
        self._total = self._without_class = 0
        #: By label.
        self._right = Counter[int | bytes]()
        #: None unless there are scores for more than five classes.
        self._in_top_five: int | None = None
        #: Of the labels 0, 1 and so on, if they are known.
        self.class_names: Sequence[str] = ()
        #: The first record numbers of wrong answers.
        self._wrong: list[int] = []
        #: By label and answer.
        self._confusions = Counter[tuple[int | bytes, int | bytes | None]]()

    def _rows(self, fetched: Array, records: int, takes_batches: bool) -> Array:
        """A model with no batch axis answers for one record. From any other, a scalar is a whole batch's."""
        has_batch_axis = fetched.shape[:1] == (records,)
        row = fetched.shape[1:] if has_batch_axis else fetched.shape
        is_one_list = sum(dim != 1 for dim in row) <= 1 and fetched.size > 0
        is_for_one = records == 1 and not (takes_batches and fetched.ndim == 0)
        if not (has_batch_axis or is_for_one) or not is_one_list:
            message = f"{self._fetch} has the shape {show_shape(fetched.shape)} for {count(records, 'record')}"
            raise _refusal(message, _FETCH_HINT)
        return fetched.reshape(records, -1)

    def _from_one_float(self, values: Array, labels: Array) -> Array:
        """Whole numbers are class ids, and others the probability of class 1. The two agree on 0 and 1."""
        is_id, is_nan = _are_whole(values), np.isnan(values)
        is_probability = (values >= 0) & (values <= 1)
        if (other := ~(is_id | is_probability | is_nan)).any():
            message = f"{self._fetch} gives {values[other][0]:g}, which is neither a class id nor a probability"
            raise _refusal(message, f"{_FETCH_HINT} For a logit, fetch its sigmoid.", "dtype-mismatch")
        if (is_probability & ~is_id).any() and (beyond := (labels < 0) | (labels > 1)).any():
            message = f"{self._fetch} gives one probability, for two classes, but there is a label {labels[beyond][0]}"
            raise _refusal(message, _FETCH_HINT)
        return np.where(is_id, values, values > 0.5).astype(np.int64)

    def _answers(self, rows: Array, labels: Array, label_width: int) -> Array:
        width = rows.shape[1]
        if rows.dtype.kind == "c" or (rows.dtype == object) != (labels.dtype == object):
            hint = _NAMES_HINT if labels.dtype == object else _FETCH_HINT
            kinds = ["strings" if each.dtype == object else f"{each.dtype} numbers" for each in (rows, labels)]
            raise _refusal(f"{self._fetch} gives {kinds[0]}, and the labels are {kinds[1]}", hint, "dtype-mismatch")
        classes = self._classes if width == 1 else width
        is_list_of_ids = width > 1 and rows.dtype.kind in "iub" and rows.dtype.name not in _INTEGER_SCORES
        if width > 1 and (rows.dtype == object or label_width not in (1, width)):
            message = f"{self._fetch} has {width:,} values for a record, and a label has {label_width:,}"
            raise _refusal(message, _FETCH_HINT)
        if is_list_of_ids:
            raise _refusal(f"{self._fetch} gives each record a list of {width:,} ids, and no scores", _FETCH_HINT)
        if classes and (beyond := (labels < 0) | (labels >= classes)).any():
            message = f"{self._fetch} scores the classes 0 to {classes - 1}, and there is a label {labels[beyond][0]}"
            raise _refusal(message, "Check that the labels count from 0, and that they are this model's.")
        if width == 1:
            return self._from_one_float(rows[:, 0], labels) if rows.dtype.kind == "f" else rows[:, 0]
        return np.asarray(rows.argmax(axis=1))

    def add(self, numbers: Array, fetched: Array, labels: Array, takes_batches: bool) -> Scored:
        """`numbers` and `labels` have an entry for each record of a batch."""
        records = len(labels)
        label_rows = _numbers_or_text(labels).reshape(records, -1)
        rows = self._rows(_numbers_or_text(fetched), records, takes_batches)
        ids = _label_ids(label_rows)
        answers = self._answers(rows, ids, label_rows.shape[1])
        if answers.dtype == bool:
            answers = answers.astype(np.int64)
        # The largest of scores with a NaN among them means nothing, so it must not be right by luck.
        has_nan: Array = np.asarray(np.isnan(rows).any(axis=1)) if rows.dtype.kind == "f" else np.zeros(records, bool)
        wrong = np.flatnonzero((answers != ids) | has_nan)
        self._total += records
        self._right.update(np.delete(ids, wrong).tolist())
        if rows.shape[1] > _TOP:  # a tie counts for the label, as in tf.math.in_top_k
            better = (rows > np.take_along_axis(rows, ids[:, None], axis=1)).sum(axis=1)
            self._in_top_five = (self._in_top_five or 0) + int(np.count_nonzero((better < _TOP) & ~has_nan))
        self._without_class += int(np.count_nonzero(has_nan))
        for label, answer, is_nan in zip(*(each[wrong].tolist() for each in (ids, answers, has_nan)), strict=True):
            self._confusions[label, None if is_nan else answer] += 1
        self._wrong += numbers[wrong].tolist()
        if len(self._wrong) > 2 * _MOST_MISCLASSIFIED:
            self._wrong = sorted(self._wrong)[:_MOST_MISCLASSIFIED]
        return Scored(ids, answers, wrong, rows)

    def class_count(self, fetched: Array, records: int) -> int | None:
        """None where the model gives a class, and does not show among how many it chose."""
        width = fetched.size // records
        return width if width > 1 else self._classes or (2 if fetched.dtype.kind == "f" else None)

    def name_of(self, value: int | bytes | None) -> str:
        is_named = isinstance(value, int) and 0 <= value < len(self.class_names) and self.class_names[value]
        return is_named or ("NaN" if value is None else str(_shown(value)))

    def matrix(self) -> Counter[tuple[int | bytes, int | bytes | None]]:
        """The records by label and answer."""
        return self._confusions + Counter({(label, label): records for label, records in self._right.items()})

    def _by_class(self) -> list[ClassScore]:
        labelled, answered = Counter[int | bytes](), Counter[int | bytes]()
        for (label, answer), records in self.matrix().items():
            labelled[label] += records
            if answer is not None:
                answered[answer] += records
        return [
            ClassScore(
                name=self.name_of(each),
                records=labelled[each],
                precision=self._right[each] / answered[each] if answered[each] else None,
                recall=self._right[each] / labelled[each] if labelled[each] else None,
            )
            for each in sorted({*labelled, *answered})
        ]

    def report(self) -> Accuracy:
        correct = self._total - self._confusions.total()
        # Ties go by class, so that the order in which batches came does not show.
        pairs = sorted(self._confusions, key=lambda p: (-self._confusions[p], p[0], p[1] is None, p[1]))
        return Accuracy(
            scored=self._fetch,
            correct=correct,
            total=self._total,
            score=correct / self._total if self._total else None,
            top5=None if self._in_top_five is None else self._in_top_five / self._total,
            classes=self._by_class(),
            misclassified=sorted(self._wrong)[:_MOST_MISCLASSIFIED],
            confusions=[
                Confusion(label=_shown(label), predicted=_shown(answer), count=self._confusions[label, answer])
                for label, answer in pairs[:_MOST_CONFUSIONS]
            ],
        )

    @property
    def findings(self) -> list[Finding]:
        findings = []
        if self._without_class:
            message = f"{self._fetch} has a NaN for {count(self._without_class, 'record')}, counted as misclassified"
            findings.append(warning("non-finite", message, "Check the layout and the normalisation.", self._fetch))
        return findings
