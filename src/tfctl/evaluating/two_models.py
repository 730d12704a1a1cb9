"""`diff --run --records`: what two models give for the same real data."""

from __future__ import annotations

import heapq
import pickle
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfctl.comparing.options import TrialOptions
from tfctl.comparing.outputs import OutputVerdict, other_interface
from tfctl.comparing.pairing import Pairing
from tfctl.comparing.quantized import steps_apart, with_steps
from tfctl.comparing.signatures import key_differences
from tfctl.comparing.trial import OutputDifference, Parted, compare, other_dtypes, places_of
from tfctl.evaluating.matching import text_fields
from tfctl.evaluating.predicting import Predictor, Task
from tfctl.execution.options import ModelOptions
from tfctl.files.npy import Array, storable
from tfctl.files.outputs import temporary_file
from tfctl.findings import bad_file, error, usage
from tfctl.graphs.analysis.differences import distances
from tfctl.graphs.formats.model import Model
from tfctl.notation import Assignment, count, listing
from tfctl.process.context import Context
from tfctl.records.read_records import Progress
from tfctl.records.sources.source import Source
from tfctl.records.sources.table import open_source
from tfctl.staging.items.source import Item

_MOST_PARTED, _USUAL_BATCH = 10, 32


class _Output:
    """One output of both models, over all the batches."""

    def __init__(self, name: str, request: TrialOptions) -> None:
        self._name, self._request = name, request
        self._worst: OutputDifference | None = None
        self._alike = self._with_classes = 0
        #: The largest differences, each with minus its record's number.
        self._parted: list[tuple[float, int]] = []
        self._first_row: Array | None = None
        self.varies = False

    def add(self, numbers: Array, a: Array, b: Array) -> None:
        found = compare(self._name, a, b, self._request)
        self._worst = max(self._worst or found, found, key=lambda each: (not each.close, each.max_abs_diff or 0))
        if a.shape != b.shape or not a.size or a.size % len(numbers):
            self.varies = True
            return
        a, b = (each.reshape(len(numbers), -1) for each in (a, b))
        if not self.varies:
            first = self._first_row = a[0] if self._first_row is None else self._first_row
            self.varies = not all(compare("", row, first, TrialOptions()).close for row in a)
        if object in (a.dtype, b.dtype):
            gaps = (a != b).any(axis=1).astype(float)
        else:
            gaps, a, b = np.asarray(distances(a, b)).max(axis=1), storable(a), storable(b)
        if a.shape[1] > 1 and a.dtype != object:
            self._count(a.real.argmax(axis=1) == b.real.argmax(axis=1))
        elif a.dtype.kind != "f":
            self._count(gaps == 0)
        elif ((a >= 0) & (a <= 1) & (b >= 0) & (b <= 1)).all():
            self._count((a > 0.5) == (b > 0.5))
        apart = zip(gaps[gaps > 0].tolist(), (-numbers[gaps > 0]).tolist(), strict=True)
        self._parted = heapq.nlargest(_MOST_PARTED, [*self._parted, *apart])

    def _count(self, are_alike: Array) -> None:
        self._alike, self._with_classes = self._alike + int(are_alike.sum()), self._with_classes + len(are_alike)

    def result(self, source: Source, records: int) -> OutputDifference:
        assert self._worst
        parted = [Parted(-number, source.locate(-number)[0], gap) for gap, number in self._parted]
        return replace(
            self._worst, agreement=self._alike / records if self._with_classes == records else None, records=parted
        )


def _predictor(
    pairing: Pairing, side: int, source: Source, request: TrialOptions, batch_size: int | None, context: Context
) -> Predictor:
    model, inputs = pairing.models[side], pairing.tensors(pairing.inputs, side)
    asked = ModelOptions(
        signature=request.signature if model.signatures else None,
        feeds=[Assignment(str(inputs[name]), value) for name, value in pairing.given.items() if name in inputs],
        fetches=list(map(str, pairing.tensors(pairing.outputs, side).values())),
    )
    data, places = replace(request.data, batch_size=batch_size), [places_of(request)[side]]
    hidden = next((each for each in source.fields if each.name == request.label), source.label_field())
    return Predictor(
        model,
        source,
        Task(request=asked, data=data, places=places, hidden=hidden, salvages=request.records.salvage),
        context,
    )


def compare_on_records(
    progress: Progress, models: Sequence[Model], request: TrialOptions, context: Context
) -> OutputVerdict:
    """The first model's outputs wait in a temporary file while the second runs."""
    context.files.reads(request.files)
    pairing = Pairing(models, request.signature, request.feeds, request.fetches)
    outputs, records = [_Output(name, request) for name in pairing.outputs], 0
    as_text = {name for model in models for name in text_fields(model, ModelOptions(feeds=request.feeds))}
    with (
        open_source(request.files, request.records, whole=True, rereads=True, as_text=as_text) as source,
        temporary_file() as spool,
    ):
        both = [_predictor(pairing, side, source, request, request.data.batch_size, context) for side in (0, 1)]
        size = min(each.batches.batch_size for each in both)
        both = [
            each if each.batches.batch_size == size else _predictor(pairing, side, source, request, size, context)
            for side, each in enumerate(both)
        ]

        def keep(item: Item, arrays: list[Array]) -> None:
            pickle.dump((item.numbers, arrays), spool)
            advance(len(item.numbers))

        def hold_against_first(item: Item, arrays: list[Array]) -> None:
            nonlocal records
            numbers, kept = pickle.load(spool) if spool.tell() < end else (np.empty(0), [])
            if not np.array_equal(numbers, item.numbers):
                raise usage(
                    "the two models can take different records of the data", "Leave out --salvage.", "--salvage"
                )
            for output, a, b in zip(outputs, kept, arrays, strict=True):
                output.add(numbers, a, b)
            records += len(numbers)
            advance(len(numbers))

        with progress(2 * (source.total or 0)) as advance:
            _, findings = both[0].run(keep)
            end = spool.tell()
            spool.seek(0)
            findings += both[1].run(hold_against_first)[1]
    if not records:
        raise bad_file("no-data", "there is no record to run the models on", "", request.files[0])
    results = [
        replace(with_steps(pairing, each.result(source, records)), key=pairing.key_of(name))
        for name, each in zip(pairing.outputs, outputs, strict=True)
    ]
    if apart := [pairing.label(each.name) for each in results if not each.close]:
        message = (
            f"on {count(records, 'record')}, {count(len(apart), 'output differs', 'outputs differ')}: {listing(apart)}"
        )
        hint = [*steps_apart(pairing, results), "--atol and --rtol set what counts as close."]
        findings.append(error("different", message, hint, ", ".join(apart)))
    elif records > 1 and not any(output.varies for output in outputs):
        message = "both models give the same answer for every record, so their agreement proves nothing"
        findings.append(error("weak-evidence", message, "Check --normalize."))
    if not request.values_only:
        findings += other_interface([*key_differences(models, request), *pairing.unpaired, *other_dtypes(pairing)])
    return OutputVerdict(
        outputs=results, findings=[*(each for each in pairing.findings if each.code != "unpaired-input"), *findings]
    )
