"""Serialized Examples: writing one, and finding the record that does not fit what a graph parses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tfctl.files.npy import Array
from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.analysis.features import Feature, features_of
from tfctl.notation import count
from tfctl.runtime import protos
from tfctl.runtime.example_messages import DTYPE_OF_LIST, record_class
from tfctl.runtime.graph import TensorSpec


@dataclass(frozen=True)
class Misfit:
    #: The record's place among those that were checked, from 0.
    index: int
    #: Empty if the record is no Example at all.
    feature: str
    #: It names the feature and not the record, as in "the required feature 'size' is missing".
    message: str


def wrong_length(feature: Feature, length: int) -> str:
    """What is wrong with a list of so many values, to follow the feature's name. Empty if nothing is."""
    size = math.prod(size for size in feature.list_shape if size is not None)
    if None not in feature.list_shape:
        return "" if length == size else f"has {count(length, 'value')}, but the model takes {size:,}"
    return f"has {count(length, 'value')}, but the model takes a multiple of {size:,}" if length % (size or 1) else ""


def _wrong_list(feature: Feature, held: Any) -> str:
    word = held.WhichOneof("kind")
    if word and DTYPE_OF_LIST[word] != feature.dtype:
        return f"is {DTYPE_OF_LIST[word]}, but the model takes {feature.dtype}"
    return wrong_length(feature, len(getattr(held, word).value) if word else 0)


def _fault(feature: Feature, record: Any) -> str:
    name = feature.name
    if feature.has_steps and name in record.feature_lists.feature_list:
        for number, step in enumerate(record.feature_lists.feature_list[name].feature):
            if wrong := _wrong_list(feature, step):
                return f"step {number} of the feature '{name}' {wrong}"
        return ""
    held = None if feature.has_steps else record.context.feature.get(name)
    if held is None or held.WhichOneof("kind") is None:
        return f"the required feature '{name}' is missing" if feature.required else ""
    wrong = _wrong_list(feature, held)
    return f"the feature '{name}' {wrong}" if wrong else ""


def is_example(data: bytes) -> bool:
    return protos.parse(record_class(), data) is not None


def first_misfit(features: Sequence[Feature], records: Iterable[bytes]) -> Misfit | None:
    """It is far slower than TensorFlow's parser, so call it to explain a run that has failed."""
    for index, data in enumerate(records):
        record = protos.parse(record_class(), data)
        if record is None:
            return Misfit(index=index, feature="", message="it is not a serialized Example")
        for feature in features:
            if message := _fault(feature, record):
                return Misfit(index=index, feature=feature.name, message=message)
    return None


@contextmanager
def explaining_misfits(fed: Iterable[tuple[TensorSpec, Array]]) -> Iterator[None]:
    """If a run in the block fails and a fed Example does not fit, that is the reason given.

    They are not checked beforehand, since a parser in a branch may never see them.
    """
    try:
        yield
    except TfctlError as failure:
        if failure.status != Exit.FAILED:
            raise
        for spec, records in fed:
            if features_of(spec) and (misfit := first_misfit(features_of(spec), records.flat)):
                message = f"record {misfit.index} for {spec.name}: {misfit.message}"
                hint = ["The inspect command lists the features, and a feed can give them as JSON objects."]
                if not misfit.feature:
                    hint.append("A TFRecord file goes through a model with the stage command.")
                finding = error("feature-mismatch", message, hint, misfit.feature or spec.name)
                raise TfctlError(Exit.FAILED, finding) from None
        raise
