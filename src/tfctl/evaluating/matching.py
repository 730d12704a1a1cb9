"""Finding each input's data by itself, where that is clear."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tfctl.evaluating.classes import NUMBERED
from tfctl.execution.feeds.fitting import fit_shape
from tfctl.execution.obstacles import unfed
from tfctl.execution.options import ModelOptions
from tfctl.execution.resolving import resolve
from tfctl.files.npy import Array, storable
from tfctl.findings import Finding, TfctlError, bad_file, usage, warning
from tfctl.graphs.analysis.features import Feature, features_of, parsed_features, with_features
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.notation import Assignment, Value, flag, listing, show_shape
from tfctl.records.layout import Field
from tfctl.records.sources.source import ROW_NAMES, Block, Source, objects
from tfctl.records.steps.mapping import is_picture
from tfctl.runtime import dtypes
from tfctl.runtime.example_messages import serialize
from tfctl.runtime.graph import Ref, TensorSpec

#: The names of the columns that tfctl makes of others.
JOINED, _EXAMPLES = "(columns)", "(examples)"


@dataclass
class Matched:
    source: Source
    feeds: list[Assignment]
    #: Of the inputs that take records.
    inputs: list[TensorSpec] = field(default_factory=list)
    #: By input, in words.
    chosen: dict[str, str] = field(default_factory=dict)
    #: The fields whose values reach the model as they are.
    used: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def describe_fields(fields: Sequence[Field]) -> str:
    kinds = (
        "pictures"
        if each.is_image
        else " ".join([each.dtype, *[show_shape(each.value_shape)] * bool(each.value_shape)])
        for each in fields
    )
    return listing((f"{each.name} ({kind})" for each, kind in zip(fields, kinds, strict=True)), 12)


def _joined(names: Sequence[str], block: Block) -> Array:
    return np.concatenate(
        [storable(block.columns[name]).reshape(len(block), -1) for name in names], axis=1, dtype=np.float64
    )


def _feature_values(feature: Feature, entry: Array | None) -> list[object] | None:
    """None for a cell with nothing in it, so that the model's own default applies."""
    values = [] if entry is None else np.asarray(entry).ravel().tolist()
    if all(value == b"" or value != value for value in values):
        return None
    if feature.dtype == "int64" and all(value == round(value) for value in values):
        return list(map(int, values))
    if feature.dtype == "int64":
        raise bad_file("dtype-mismatch", f"the model takes '{feature.name}' as int64, and a record has {values[0]}")
    return (
        [value if isinstance(value, bytes) else str(value).removesuffix(".0").encode() for value in values]
        if feature.dtype == "string"
        else values
    )


def _examples(features: Sequence[Feature], block: Block) -> Array:
    columns = [(each, block.columns[each.name]) for each in features]
    records = ([(each.key, _feature_values(each, column[n])) for each, column in columns] for n in range(len(block)))
    return objects([serialize((key, values) for key, values in record if values is not None) for record in records])


class _Matcher:
    def __init__(self, source: Source, labels: Collection[str | None], feeds: Sequence[Assignment]) -> None:
        self.result, self._labels = Matched(source, list(feeds)), labels
        #: Those that an input may take.
        self._fields = [
            each
            for each in source.fields
            if each.name not in (*labels, ROW_NAMES) and not (source.is_folder and each.name == "path")
        ]

    def _unclear(self, name: str, spec: TensorSpec, reason: str = "") -> TfctlError:
        source = self.result.source
        message = f"it is not clear what the input {name} ({spec.dtype} {show_shape(spec.shape)}) takes{reason}"
        hint = [
            f"The records have {describe_fields([each for each in source.fields if each.name != NUMBERED])}.",
            *(f"{each.message}." for each in source.findings() if each.code == "dtype-mismatch"),
            f"Say it with {flag('--feed', f'{name}=record.FIELD')}",
        ]
        if not any(self._labels):
            hint.append("If one of them is the label, name it with --label.")
        return usage(message, hint, name, "missing-feed")

    def _take(self, name: str, spec: TensorSpec, part: str, words: str) -> None:
        self.result.feeds.append(Assignment(spec.name, Value(f"record.{part}" if part else "record")))
        self.result.inputs.append(spec)
        self.result.chosen[name] = words

    def _take_examples(self, name: str, spec: TensorSpec) -> None:
        source, fields = self.result.source, {each.name: each for each in self.result.source.fields}
        wanted, is_serialized = features_of(spec), source.rows.dtype == "string"
        present = [each for each in wanted if each.name in fields]
        absent = [each for each in wanted if each not in present and each.name not in self._labels]
        # A serialized record that lacks a required feature is named when it is met.
        if missing := [each.name for each in absent if not present or (each.required and not is_serialized)]:
            raise self._unclear(name, spec, f": it parses {listing(missing)}, and no field has that name")
        if defaults := listing(each.name for each in absent if not each.required):
            message = f"the data has no {defaults}, so the model takes its default for every record"
            self.result.findings.append(warning("feature-mismatch", message, "", name))
        if is_serialized:
            self._take(name, spec, "", "the serialized records")
            return
        if text := [each.name for each in present if each.dtype != "string" and not fields[each.name].is_numeric]:
            raise bad_file(
                "dtype-mismatch", f"the model takes {listing(text)} as numbers, and not every cell there is one"
            )
        width = sum(fields[each.name].bytes + len(each.name) + 16 for each in present)
        self.result.source = source.with_column(
            Field(_EXAMPLES, "bytes", (width,), width_varies=True), partial(_examples, present)
        )
        self._take(name, spec, _EXAMPLES, f"Examples of {listing(each.name for each in present)}")

    def _take_alone(self, name: str, spec: TensorSpec) -> bool:
        fields = self._fields
        pictures = [each for each in fields if each.is_image or (each.is_numeric and is_picture(each.shape))]
        if spec.dtype == "string":
            pictures = [each for each in pictures if each.is_image]
        for candidates in (fields, pictures):
            if len(candidates) == 1:
                self.take_field(name, spec, candidates[0])
                return True
        numeric = [each for each in fields if each.is_numeric and not each.is_ragged]
        size = sum(math.prod(each.shape) for each in numeric)
        shapes = [spec.shape[1:], spec.shape] if spec.shape and dtypes.is_float(spec.dtype) else []
        if pictures or not any(None not in shape and fit_shape([size], shape) for shape in shapes):
            return False
        names = [each.name for each in numeric]
        if len(names) == 1:
            self.take_field(name, spec, numeric[0])
            return True
        if self.result.source.rows.dtype == "string":  # an Example's features have no order
            raise self._unclear(name, spec, ": the features of an Example have no order to join them in")
        self.result.source = self.result.source.with_column(Field(JOINED, "float64", (size,)), partial(_joined, names))
        self.result.used.append(JOINED)
        self._take(name, spec, JOINED, f"{listing(names, 8)}, in that order")
        return True

    def take_field(self, name: str, spec: TensorSpec, taken: Field) -> None:
        self.result.used.append(taken.name)
        self._take(name, spec, taken.name, taken.name)

    def match(self, name: str, spec: TensorSpec, is_alone: bool) -> None:
        words = {name, Ref.parse(spec.name).node, Ref.parse(spec.name).node.rpartition("/")[2]}
        named = [each for each in self._fields if each.name in words]
        if features_of(spec):
            self._take_examples(name, spec)
        elif len(named) == 1:
            self.take_field(name, spec, named[0])
        elif not (is_alone and self._take_alone(name, spec)):
            raise self._unclear(name, spec)


def text_fields(model: Model, request: ModelOptions) -> set[str]:
    """The names under which the model takes strings. A table must hand those columns on as they are written."""
    index, specs = model.index, Specs(model)
    keyed = [(key, spec) for signature in model.signatures.values() for key, spec in signature.inputs.items()]
    inputs = [*keyed, *((name, specs[Ref(name, 0)]) for name in index.with_op(traits.PLACEHOLDERS))]
    strings = {word for key, spec in inputs if spec.dtype == "string" for word in (key, spec.name, key.split("/")[-1])}
    fed = {value.text.partition("record.")[2] for name, value in request.feeds if name in strings}
    return strings | fed | {each.name for each in parsed_features(index, None) if each.dtype == "string"}


def match_inputs(model: Model, request: ModelOptions, source: Source, labels: Collection[str | None]) -> Matched:
    resolved, matcher = resolve(model, request), _Matcher(source, labels, request.feeds)
    index, signature = resolved.model.index, resolved.model.signature(request.signature)
    keys = {Ref.parse(spec.name): key for key, spec in (signature.inputs if signature else {}).items()}
    needed, specs = index.needed_by([ref for ref, _ in resolved.fetches], list(resolved.feeds)), Specs(resolved.model)
    for spec, value in resolved.feeds.values():
        if value.text.partition(".")[0] == "record":
            matcher.result.inputs.append(spec)
            matcher.result.used += [value.text.partition(".")[2]]
    waiting = unfed(index, needed, resolved.feeds)
    waiting += [ref for ref in keys if ref.node in needed and ref not in waiting and ref not in resolved.feeds]
    is_alone = len(waiting) == 1 and not matcher.result.inputs
    for ref in waiting:
        matcher.match(keys.get(ref, ref.node), with_features(specs[ref], index, needed), is_alone)
    return matcher.result
