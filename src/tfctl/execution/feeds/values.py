"""The array that a VALUE stands for. Nothing is ever evaluated or unpickled."""

from __future__ import annotations

import io
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from tfctl.execution.feeds import json_examples
from tfctl.execution.feeds.fitting import fit_shape
from tfctl.execution.feeds.generator import Fill, check_feedable, generate
from tfctl.execution.feeds.normalization import Normalization, normalized
from tfctl.files import formats
from tfctl.files.inputs import open_input, read_all, reading
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, Hint, TfctlError, bad_file, error, usage
from tfctl.graphs.analysis.features import ExampleSpec
from tfctl.notation import GIB, MAX_RANK, Value, compatible, show_shape
from tfctl.records.steps.step import Step
from tfctl.runtime import dtypes
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import Ref, TensorSpec

_FORMS = "A value is JSON, @file.npy, @file, or ones, zeros or random with an optional :SHAPE."


@dataclass(frozen=True)
class Feeding:
    """What is done to fed files, and where that is told."""

    normalization: Normalization | None = None
    findings: list[Finding] = field(default_factory=list)
    steps: Sequence[Step] = ()
    seed: int = 0


class _OtherBatchSize(TfctlError):
    def __init__(self, finding: Finding, fitting: TensorSpec) -> None:
        super().__init__(Exit.USAGE, finding)
        #: The input that would take the value.
        self.fitting = fitting


@contextmanager
def _seekable(path: str) -> Iterator[BinaryIO]:
    with open_input(path) as file, reading(path):
        yield file if file.seekable() else io.BytesIO(file.read())


def _read_npy(source: BinaryIO, path: str, wanted: str) -> Array:
    head = source.read(formats.HEAD_BYTES)
    formats.refuse_lfs_pointer(head, path)
    if not head:
        raise bad_file("empty-file", f"{path} is empty", "Write it with numpy.save.", path)
    if not head.startswith(b"\x93NUMPY"):
        known = formats.identify(head)
        message = f"{path} is {known.name}, not {wanted}" if known else f"{path} is not {wanted}"
        raise bad_file("wrong-format", message, "Write it with numpy.save.", path)
    source.seek(0)
    try:
        array: Array = np.lib.format.read_array(source, allow_pickle=False)  # type: ignore[no-untyped-call,unused-ignore]
    except Exception as problem:  # NumPy's header parser raises half a dozen kinds
        code = "corrupt"
        if "pickle" in str(problem):
            code = "wrong-format"
        elif re.search("read|EOF|reshape", str(problem)):
            code = "truncated"
        hint = "Save it again as a plain numeric or string array."
        raise bad_file(code, f"cannot load {path}: {problem}", hint, path) from None
    return array


def _load_npy(source: BinaryIO, path: str, wanted: str = "an .npy array") -> Array:
    array = _read_npy(source, path, wanted)
    if not dtypes.from_numpy(array.dtype):
        message = f"{path} holds {array.dtype}, which no tensor can"
        raise bad_file("wrong-format", message, "Save it as a plain numeric array.", path)
    if array.dtype.kind == "U":
        array = np.char.encode(array)
    if array.dtype.kind == "S":
        return array.astype(object)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def load_npy(path: str) -> Array:
    with _seekable(path) as source:
        return _load_npy(source, path)


def _mismatch(spec: TensorSpec, got: str, hint: str = "") -> TfctlError:
    return usage(f"{spec.name} takes {spec.dtype}, but {got}", hint, spec.name, "dtype-mismatch")


def _cast(array: Array, spec: TensorSpec) -> Array:
    """Convert, unless that would change a value by more than a float's rounding."""
    target = dtypes.to_numpy(spec.dtype)
    if array.dtype == target:
        return array
    if object in (array.dtype, target) or (array.dtype.kind == "c" and target.kind != "c"):
        raise _mismatch(spec, f"the value is {dtypes.from_numpy(array.dtype)}")
    if (lost := dtypes.changed_by_cast(array, spec.dtype)).any():
        raise _mismatch(spec, f"{array[lost].flat[0]} does not fit in it")
    return array.astype(target)


def _arranged(array: Array, spec: TensorSpec) -> tuple[Array, list[tuple[int, ...]]]:
    """The value in a shape that the input takes, if there is one, and a record's shape before and after.

    It is tried as a batch of records, then as one record, and last as a whole with no batch.
    """
    wanted = spec.shape
    if wanted is None or compatible(array.shape, wanted):
        is_one_picture = array.ndim == 3 and wanted is not None and wanted[0] is not None
        return array, [array.shape[1:], array.shape] if is_one_picture else [array.shape[array.ndim > 1 :]]
    tries = [(array, wanted[1:]), (array[None], wanted[1:])] if wanted and array.ndim else []
    for number, (batch, record) in enumerate([*tries, (array[None], wanted)]):
        has_batch = number < len(tries)
        if (fit := fit_shape(batch.shape[1:], record)) and not (has_batch and wanted[0] not in (None, len(batch))):
            moved = batch.transpose(0, *(axis + 1 for axis in fit.order)) if fit.order else batch
            return moved.reshape((len(batch), *fit.shape) if has_batch else fit.shape), [moved.shape[1:], fit.shape]
        if fit and number == 0:  # a batch of another size is not to be folded into something else
            break
    return array, []


def _leaves(value: object) -> tuple[list[Any], list[int]] | None:
    """The scalars and shape of nested lists, or None if they are ragged."""
    level, shape = [value], list[int]()
    while level and all(isinstance(item, list) for item in level):
        lists: list[Any] = level
        if len({len(item) for item in lists}) > 1 or len(shape) == MAX_RANK:
            return None
        shape.append(len(lists[0]))
        level = [leaf for item in lists for leaf in item]
    return None if any(isinstance(item, list) for item in level) else (level, shape)


def _number(leaf: object, spec: TensorSpec) -> int | float | complex:
    if isinstance(leaf, int | float):
        return leaf
    if isinstance(leaf, str):
        if leaf.lower() in ("true", "false"):
            return leaf.lower() == "true"
        for kind in (int, float, complex):
            try:
                return kind(leaf)
            except ValueError:
                continue
    raise _mismatch(spec, f"'{str(leaf)[:60]}' is not a number", _FORMS)


def _parse_json(text: str, spec: TensorSpec) -> object:
    is_string = spec.dtype == "string"
    # JSON has no word for some numbers, and one spelling of true and false. As strings, `_number` takes them all.
    quoted = text if is_string else re.sub(r'(?i)(?<![\w"])(-?inf|nan|true|false)\b', r'"\1"', text)
    try:
        value = json.loads(quoted)
    except (ValueError, RecursionError) as problem:
        if text.lstrip().startswith('["' if is_string else ("[", '"')):
            raise usage(f"the value for {spec.name} is not valid JSON: {problem}", _FORMS, spec.name) from None
        return text  # a bare word: the shell has eaten its quotes
    if is_string and not isinstance(value, str | list):
        return text
    return value


def _strings(leaves: list[Any], spec: TensorSpec) -> Array:
    try:
        return np.array([encode(leaf if isinstance(leaf, str) else json.dumps(leaf)) for leaf in leaves], object)
    except UnicodeEncodeError:
        raise _mismatch(spec, "the value is not valid Unicode") from None


def _numbers(leaves: list[Any], spec: TensorSpec) -> Array:
    numbers = [_number(leaf, spec) for leaf in leaves]
    if "int64" in spec.dtype:
        numbers = [int(each) if isinstance(each, float) and each.is_integer() else each for each in numbers]
    whole = [number for number in numbers if isinstance(number, int)]
    is_64_bit = spec.dtype == "int64" or (spec.dtype == "uint64" and min(whole, default=0) >= 0)
    carrier = "float64"
    if is_64_bit and len(whole) == len(numbers):  # a float would round them
        carrier = spec.dtype
    elif any(isinstance(number, complex) for number in numbers):
        carrier = "complex128"
    try:
        return _cast(np.array(numbers, carrier), spec)
    except OverflowError:
        raise _mismatch(spec, "a number does not fit in it") from None


def from_literal(text: str, spec: TensorSpec) -> Array:
    if (parsed := _leaves(_parse_json(text, spec))) is None:
        message = f"the lists given for {spec.name} do not form a tensor"
        raise usage(message, "Rows must be equally long.", spec.name, "shape-mismatch")
    leaves, shape = parsed
    flat = _strings(leaves, spec) if spec.dtype == "string" else _numbers(leaves, spec)
    return flat.reshape(shape)


def _from_picture(source: BinaryIO, path: str, spec: TensorSpec, feeding: Feeding) -> Array | None:
    from tfctl.execution.feeds.picture_files import open_picture
    from tfctl.execution.feeds.pictures import fit_picture

    if (picture := open_picture(source, path)) is None:
        return None
    value, finding = fit_picture(picture, spec, feeding.normalization, feeding.steps, feeding.seed)
    if finding not in feeding.findings:  # diff feeds it to each of two graphs
        feeding.findings.append(finding)
    return _cast(value, spec)


def _from_array_file(path: str, spec: TensorSpec, feeding: Feeding) -> Array:
    with _seekable(path) as source:
        if path.lower().endswith(".npy"):
            array = _load_npy(source, path)
        elif (pixels := _from_picture(source, path, spec, feeding)) is not None:
            return pixels
        else:
            source.seek(0)
            array = _load_npy(source, path, "an .npy array or a picture that tfctl can decode")
    array, shapes = _arranged(_cast(array, spec), spec)
    if feeding.normalization and dtypes.is_float(spec.dtype) and shapes:
        return _cast(normalized(array, feeding.normalization, spec, shapes), spec)
    return array


def _from_string_file(path: str, spec: TensorSpec) -> Array:
    data = read_all(path, 2 * GIB - 1, "a string")
    if isinstance(spec, ExampleSpec) and json_examples.is_json_file(path, data):
        return json_examples.from_json_file(path, data, spec)
    array = np.empty((1,) * len(spec.shape or ()), object)
    array.fill(data)
    return array


def _parse(value: Value, spec: TensorSpec, seed: int, feeding: Feeding | None) -> Array:
    text, file = value.text, value.file
    if value.fill:
        array = generate(Fill(value.fill), spec, [seed], value.shape)
    elif file is not None and (file.lower().endswith(".npy") or spec.dtype != "string"):
        array = _from_array_file(file, spec, feeding or Feeding())
    elif file is not None:
        array = _from_string_file(file, spec)
    elif isinstance(spec, ExampleSpec) and json_examples.is_json_literal(text):
        array = json_examples.from_json_literal(text, spec)
    else:
        array = _arranged(from_literal(text, spec), spec)[0]
    if not compatible(array.shape, spec.shape):
        message = f"{spec.name} takes shape {show_shape(spec.shape)}, but the value is {show_shape(array.shape)}"
        if spec.shape and array.shape and compatible(array.shape[1:], spec.shape[1:]):
            fitting = replace(spec, shape=(array.shape[0], *spec.shape[1:]))
            raise _OtherBatchSize(error("shape-mismatch", message, "", spec.name), fitting)
        hint = "tfctl reshapes only from or to a flat shape, or by axes of 1."
        raise usage(message, hint, spec.name, "shape-mismatch")
    return array


def to_array(value: Value, spec: TensorSpec, seed: int = 0, feeding: Feeding | None = None) -> Array:
    """The value, in the tensor's dtype and checked against its shape, which the C API would not do."""
    check_feedable(spec)
    text = value.text
    if value.file is not None or value.fill or not os.path.isfile(text):
        return _parse(value, spec, seed, feeding)
    hint = f"Did you mean {shlex.quote('@' + text)}?"
    if spec.dtype == "string":
        as_text = f"To feed the name itself, quote it as JSON: {shlex.quote(json.dumps(text))}"
        raise usage(f"{spec.name} would get the name {text} as text, and not that file", [hint, as_text], spec.name)
    try:
        return _parse(value, spec, seed, feeding)
    except TfctlError as failure:
        raise TfctlError(failure.status, *(finding.with_hint(hint) for finding in failure.findings)) from None


def to_arrays(
    feeds: Mapping[Ref, tuple[TensorSpec, Value]],
    rebatching: Callable[[Mapping[Ref, TensorSpec]], Hint] = lambda fitting: "",
    feeding: Feeding | None = None,
) -> dict[Ref, Array]:
    """Every feed's value, or every reason why not. `rebatching` gives the hint for values of another batch size."""
    values, failures = {}, dict[Ref, TfctlError]()
    for ref, (spec, value) in feeds.items():
        try:
            values[ref] = to_array(value, spec, feeding.seed if feeding else 0, feeding)
        except TfctlError as failure:
            failures[ref] = failure
    if fitting := {ref: each.fitting for ref, each in failures.items() if isinstance(each, _OtherBatchSize)}:
        last = list(fitting)[-1]
        failures[last] = TfctlError(Exit.USAGE, failures[last].findings[0].with_hint(rebatching(fitting)))
    if failures:
        findings = [finding for each in failures.values() for finding in each.findings]
        raise TfctlError(Exit(max(each.status for each in failures.values())), *findings)
    return values
