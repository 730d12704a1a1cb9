"""`tfctl eval`: from a model and its data to a score."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from tfctl.evaluating import classes
from tfctl.evaluating.exporting import Predictions
from tfctl.evaluating.matching import describe_fields, text_fields
from tfctl.evaluating.options import EvalOptions
from tfctl.evaluating.predicting import Predictor, Task
from tfctl.evaluating.scores import Errors, Mistake, Score
from tfctl.files.npy import Array
from tfctl.findings import NOT_IN_JSON, Finding, bad_file, usage, warning
from tfctl.graphs.loading import load_model
from tfctl.notation import Namer, did_you_mean
from tfctl.process.context import Context
from tfctl.records.layout import Field
from tfctl.records.read_records import Progress
from tfctl.records.sample import as_images
from tfctl.records.sinks.export import open_export
from tfctl.records.sources.source import Source
from tfctl.records.sources.table import open_source
from tfctl.running.classes import read_class_names
from tfctl.runtime import devices
from tfctl.staging.items.source import Item
from tfctl.staging.report import Accuracy


@dataclass(frozen=True, kw_only=True)
class WorstRecord:
    record: int
    path: str
    label: str
    predicted: str
    #: A picture file, or pixels.
    picture: bytes | Array | None = field(metadata=NOT_IN_JSON)


@dataclass(frozen=True, kw_only=True)
class EvalReport:
    records: int
    records_per_second: float
    devices: list[str]
    #: What tfctl chose for each input that --feed did not name.
    inputs: dict[str, str]
    label: str | None
    scored: str | None
    accuracy: Accuracy | None
    error: Errors | None
    worst: list[WorstRecord]
    findings: list[Finding]
    is_folder: bool = field(metadata=NOT_IN_JSON)
    score: Score | None = field(metadata=NOT_IN_JSON)


def _label_of(source: Source, name: str | None) -> Field | None:
    if name is None:
        return source.label_field()
    fields = {each.name: each for each in source.fields}
    if name not in fields:
        hint = did_you_mean(name, fields) or f"They have {describe_fields(source.fields)}."
        raise usage(f"--label: the records have no field '{name}'", hint, "--label", "unknown-name")
    return fields[name]


class _Evaluation:
    def __init__(self, predictor: Predictor, source: Source, names: Sequence[str], are_folders: bool) -> None:
        self._predictor, self._source, self._names, self._are_folders = predictor, source, names, are_folders
        self.records, self.score = 0, None
        if predictor.new_scorer:
            scorer = predictor.new_scorer()
            scorer.class_names, self.score = names, Score(scorer)

    def add(self, item: Item, arrays: list[Array]) -> dict[str, Array]:
        """Returns the columns to export."""
        splice, records = self._predictor.splice, len(item.numbers)
        columns = {"record": np.asarray(item.numbers)}
        if self._source.is_folder:
            columns["path"] = self._predictor.batches.column(item, "path")
        if self.score:
            output, columns["label"] = arrays[self.score.number], arrays[-1]
            if self._names and not self.records and self.score.classifying:
                classes.check_class_count(
                    self._names,
                    self._are_folders,
                    self.score.classifying.scorer.class_count(output, records) or len(self._names),
                )
            self.score.add(item, output, arrays[-1], splice.takes_batches)
            if (width := output.size // records) > 1 and arrays[-1].size == records:
                columns["predicted"] = output.reshape(records, width).argmax(axis=1)
        namer = Namer(columns)
        for name, array in zip(self._predictor.names, arrays, strict=False):
            has_rows = splice.takes_batches or records > 1
            rows = np.atleast_1d(array) if has_rows else array[None]
            columns[namer.claim(name.removesuffix(":0"))] = rows.ravel() if rows.size == len(rows) else rows
        self.records += records
        return columns

    def _picture(self, record: Item) -> bytes | Array | None:
        batches = self._predictor.batches
        for name in (name for name in self._predictor.matched.used if name in batches.fields):
            column = batches.column(record, name)
            if batches.fields[name].is_image:
                return bytes(column.item())
            if column.dtype != object and (images := as_images(column)) is not None:
                return np.asarray(images[0])
        return None

    def worst(self, mistakes: Sequence[Mistake]) -> list[WorstRecord]:
        return [
            WorstRecord(
                record=-each.minus_number,
                path=self._source.locate(-each.minus_number)[0],
                label=each.label,
                predicted=each.answer,
                picture=self._picture(each.record),
            )
            for each in mistakes
        ]


def _doubts(score: Score, name: str) -> list[Finding]:
    labels = score.regressing.points[:, 0]
    if score.classifying:
        return score.classifying.scorer.findings
    if len(set(labels.tolist())) > 2 or (labels != labels.round()).any():
        return []
    message = f"the labels look like two classes, but {name} is scored by its error, since {score.reason}"
    return [
        warning("dtype-mismatch", message, "For an accuracy, fetch one probability, and count the labels from 0.", name)
    ]


def evaluate(
    request: EvalOptions, context: Context, progress: Progress, draw: Callable[[EvalReport], None] | None
) -> EvalReport:
    context.files.reads(filter(None, [*request.files, request.records.labels, request.class_names]))
    export = None if request.output is None else open_export(request.output, None, context.files)
    places = devices.resolve_all(request.devices, request.target)
    model = load_model(request.graph, request.loading, context, request.checkpoint, takes_lite=True)
    with ExitStack() as stack:
        as_text = text_fields(model, request)
        source = stack.enter_context(open_source(request.files, request.records, whole=True, as_text=as_text))
        context.files.reads(path for path, _ in source.files)
        label = _label_of(source, request.label)
        if label is None and (draw or request.class_names or not export):
            hint = [
                f"They have {describe_fields(source.fields)}.",
                "Name it with --label or --labels. To only predict, add -o FILE.",
            ]
            raise usage("the records have no label to score by", hint, "--label", "unknown-name")
        names = read_class_names(request.class_names).lines if request.class_names else source.classes
        fetched, data = label.name if label else None, source
        if label and request.class_names and (source.classes or not label.is_numeric):
            data, fetched = classes.numbered_by_name(source, label, names), classes.NUMBERED
        task = Task(
            request=request,
            data=request.data,
            places=places,
            label=fetched,
            hidden=label,
            salvages=request.records.salvage,
        )
        predictor = Predictor(model, data, task, context)
        evaluation = _Evaluation(predictor, source, names, are_folders=not request.class_names)
        path_bytes = max((each.bytes for each in source.fields if each.name == "path"), default=0)
        predictions, advance = (
            export and Predictions(export, stack, path_bytes),
            stack.enter_context(progress(source.total)),
        )

        def receive(item: Item, arrays: list[Array]) -> None:
            columns = evaluation.add(item, arrays)
            if predictions:
                predictions.add(columns)
            advance(len(item.numbers))

        seconds, findings = predictor.run(receive)
        if not evaluation.records:
            raise bad_file("no-data", "there is no record to run the model on", "", request.files[0])
    score = evaluation.score
    scored, kind = (
        predictor.names[score.number] if score else None,
        score and (score.classifying or score.regressing),
    )
    if request.class_names:
        findings = [each for each in findings if each.code != "class-order"]
    report = EvalReport(
        records=evaluation.records,
        records_per_second=evaluation.records / seconds if seconds else math.inf,
        devices=[place.device for place in places],
        inputs=predictor.matched.chosen,
        label=label.name if label else None,
        scored=scored,
        accuracy=score.classifying.scorer.report() if score and score.classifying else None,
        error=score.regressing.errors(lambda record: predictor.batches.name_record(record, 0)[0])
        if score and not score.classifying
        else None,
        worst=evaluation.worst(kind.worst.mistakes) if kind else [],
        findings=[*findings, *(_doubts(score, scored or "") if score else [])],
        is_folder=source.is_folder,
        score=score,
    )
    if draw:
        draw(report)
    return report
