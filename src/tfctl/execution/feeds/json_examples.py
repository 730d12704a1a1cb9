"""JSON objects as serialized Examples, written with the dtypes that the graph parses."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfctl.execution.feeds.examples import is_example, wrong_length
from tfctl.files import formats
from tfctl.files.inputs import decode_text, label
from tfctl.files.npy import Array
from tfctl.findings import bad_file, usage
from tfctl.graphs.analysis.features import ExampleSpec, Feature
from tfctl.notation import MAX_INT64, MAX_RANK, compatible, did_you_mean, show_shape
from tfctl.runtime.capi import encode
from tfctl.runtime.example_messages import serialize

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SPACE = re.compile(r"[\s\ufeff]*")
_LARGEST_FLOAT = 2.0**128 - 2.0**103  # from here on, a float32 rounds to infinity
#: More would not make a line that anyone reads.
_MOST_SAMPLE_VALUES = 200


class _MisfitError(Exception):
    def __init__(self, name: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.name, self.hint = name, hint


def is_json_literal(text: str) -> bool:
    return re.match(r"[\s\[]*\{", text) is not None


def is_json_file(path: str, data: bytes) -> bool:
    """An Example can start with a newline and a brace too, so the content decides only if it is not one."""
    if is_example(data) and data:
        return False
    return path.lower().endswith(_SUFFIXES) or is_json_literal(decode_text(data[: formats.HEAD_BYTES]))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"an object has the key '{key}' twice")
        found[key] = value
    return found


def _documents(text: str) -> Iterator[Any]:
    """One JSON value, or several in a row, as in JSON lines."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_without_repeats), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        document, end = decoder.raw_decode(text, space.end())
        yield document


def _records(text: str) -> list[Any]:
    return [record for each in _documents(text) for record in (each if isinstance(each, list) else [each])]


def _bytes(value: Any) -> bytes | None:
    try:
        if isinstance(value, dict) and list(value) == ["b64"] and isinstance(value["b64"], str):
            return base64.b64decode(value["b64"], validate=True)
        return encode(value) if isinstance(value, str) else None
    except ValueError:
        return None


def _integer(value: Any) -> int | None:
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole and -MAX_INT64 - 1 <= value <= MAX_INT64 else None


def _float(value: Any) -> float | None:
    if value in ("nan", "inf", "-inf") or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and abs(value) < _LARGEST_FLOAT else None


_CONVERTERS = {"string": _bytes, "int64": _integer, "float32": _float}


def _flat_list(feature: Feature, given: Any, what: str) -> list[Any]:
    """`given` is one value, a flat list, or lists in the feature's shape. `what` is its name in a message."""
    level, shape = [given], list[int]()
    while level and all(isinstance(item, list) for item in level) and len(shape) < MAX_RANK:
        if len({len(item) for item in level}) > 1:
            raise _MisfitError(feature.name, f"{what} has rows of different lengths")
        shape.append(len(level[0]))
        level = [value for item in level for value in item]
    values = list(map(_CONVERTERS[feature.dtype], level))
    if None in values:
        shown = json.dumps(level[values.index(None)], ensure_ascii=False)[:60]
        raise _MisfitError(feature.name, f"{what} takes {feature.dtype}, and {shown} is not one")
    if wrong := wrong_length(feature, len(values)):
        raise _MisfitError(feature.name, f"{what} {wrong}")
    if len(shape) == len(feature.list_shape) and not compatible(shape, feature.list_shape):
        message = f"{what} has shape {show_shape(shape)}, but the model takes {show_shape(feature.list_shape)}"
        raise _MisfitError(feature.name, message)
    return values


def _values(feature: Feature, given: Any) -> list[Any]:
    what = f"the feature '{feature.name}'"
    if not feature.has_steps:
        return _flat_list(feature, given, what)
    if not isinstance(given, list):
        raise _MisfitError(feature.name, f"{what} takes a list, with an item for each step")
    return [_flat_list(feature, step, f"step {number} of {what}") for number, step in enumerate(given)]


def _example(features: Sequence[Feature], record: Any) -> bytes:
    if not isinstance(record, dict):
        raise _MisfitError("", "it is not a JSON object", 'A record looks like {"feature": value}.')
    names = dict.fromkeys(feature.name for feature in features)
    for key in record:
        if key not in names:
            raise _MisfitError(key, f"the model parses no feature '{key}'", did_you_mean(key, names))
    values = {}
    for feature in features:
        if record.get(feature.name) is not None:
            values[feature] = _values(feature, record[feature.name])
        elif feature.required:
            hint = f"It takes {feature.dtype}, of shape {show_shape(feature.shape)}."
            raise _MisfitError(feature.name, f"the required feature '{feature.name}' is missing", hint)
    return serialize((feature.key, given) for feature, given in values.items())


def _batch(records: Sequence[Any], spec: ExampleSpec, source: str) -> Array:
    examples = np.empty(len(records), object)
    for number, record in enumerate(records):
        try:
            examples[number] = _example(spec.features, record)
        except _MisfitError as misfit:
            message = f"record {number} {source}: {misfit}"
            raise usage(message, misfit.hint, misfit.name or spec.name, "feature-mismatch") from None
    if spec.likely_shape == () and len(records) == 1:
        return examples.reshape(())
    return examples.reshape(len(records), *[1] * (len(spec.likely_shape) - 1))


def from_json_literal(text: str, spec: ExampleSpec) -> Array:
    try:
        records = _records(text)
    except (ValueError, RecursionError) as problem:
        hint = "Put single quotes around the whole feed, so that the shell leaves its double quotes alone."
        raise usage(f"the value for {spec.name} is not valid JSON: {problem}", hint, spec.name) from None
    return _batch(records, spec, f"for {spec.name}")


def from_json_file(path: str, data: bytes, spec: ExampleSpec) -> Array:
    formats.refuse_lfs_pointer(data[: formats.HEAD_BYTES], path)
    hint = "Give one object, a list of objects, or an object on each line."
    try:
        records = _records(decode_text(data, "strict"))
    except UnicodeDecodeError as problem:
        raise bad_file("corrupt", f"{label(path)} is not UTF-8: {problem}", "Save it as UTF-8.", path) from None
    except (ValueError, RecursionError) as problem:
        raise bad_file("corrupt", f"{label(path)} is not valid JSON: {problem}", hint, path) from None
    if not records:
        raise bad_file("empty-file", f"{label(path)} holds no record", hint, path)
    return _batch(records, spec, f"of {label(path)}")


def _sample_shape(feature: Feature) -> list[int]:
    return [1 if size is None else size for size in feature.shape]


def sample_feed(spec: ExampleSpec) -> str:
    """A VALUE for a hint: every feature, or else the required ones, or else `ones` if even they are too long."""
    if any(feature.is_picture for feature in spec.features):
        return "ones"
    rows = (spec.likely_shape[0] or 1) if spec.likely_shape else 1
    for features in (spec.features, [feature for feature in spec.features if feature.required]):
        size = rows * max(sum(math.prod(_sample_shape(feature)) for feature in features), 1)
        if size <= _MOST_SAMPLE_VALUES:
            record = {
                feature.name: np.full(_sample_shape(feature), "1" if feature.dtype == "string" else 1).tolist()
                for feature in features
            }
            return json.dumps([record] * rows if spec.likely_shape else record, separators=(",", ":"))
    return "ones"
