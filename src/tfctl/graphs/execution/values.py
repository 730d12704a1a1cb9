"""VALUE as typed on a command line. Nothing is ever evaluated or unpickled."""

from __future__ import annotations

import io
import json
import math
import re
from typing import Any

import numpy as np

from tfctl.files import formats
from tfctl.files.inputs import open_input, read_all, reading
from tfctl.files.npy import Array
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.notation import GIB, MAX_RANK, compatible, parse_full_shape, show_shape, show_size
from tfctl.runtime import dtypes
from tfctl.runtime.capi import encode
from tfctl.runtime.graph import TensorSpec

MAX_GENERATED_BYTES = 8 * GIB
_FORMS = "A value is JSON, @file.npy, @file, or ones, zeros or random with an optional :SHAPE."


def load_npy(path: str) -> Array:
    with open_input(path) as file, reading(path):
        source = file if file.seekable() else io.BytesIO(file.read())
        head = source.read(formats.HEAD_BYTES)
        formats.refuse_lfs_pointer(head, path)
        if not head.startswith(b"\x93NUMPY"):
            known = formats.identify(head)
            message = (
                f"{path} is {known.name + ', not' if known else 'not'} an .npy array" if head else f"{path} is empty"
            )
            raise bad_file("wrong-format" if head else "empty-file", message, "Write it with numpy.save.", path)
        source.seek(0)
        try:
            array: Array = np.lib.format.read_array(source, allow_pickle=False)  # type: ignore[no-untyped-call,unused-ignore]
        except Exception as problem:  # NumPy's header parser raises half a dozen kinds
            code = (
                "wrong-format"
                if "pickle" in str(problem)
                else "truncated"
                if re.search("read|EOF|reshape", str(problem))
                else "corrupt"
            )
            raise bad_file(
                code, f"cannot load {path}: {problem}", "Save it again as a plain numeric or string array.", path
            ) from None
    if not dtypes.from_numpy(array.dtype):
        raise bad_file(
            "wrong-format",
            f"{path} holds {array.dtype}, which no tensor can",
            "Save it as a plain numeric array.",
            path,
        )
    if array.dtype.kind in "SU":
        return (np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _mismatch(spec: TensorSpec, got: str, hint: str = "") -> TfctlError:
    return usage(f"{spec.name} takes {spec.dtype}, but {got}", hint, spec.name, "dtype-mismatch")


def _cast(array: Array, spec: TensorSpec) -> Array:
    """Convert, unless that would change a value by more than a float's rounding."""
    target = dtypes.to_numpy(spec.dtype)
    if array.dtype == target:
        return array
    if object in (array.dtype, target) or (array.dtype.kind == "c" and target.kind != "c"):
        raise _mismatch(spec, f"the value is {dtypes.from_numpy(array.dtype)}")
    with np.errstate(all="ignore"):
        cast = array.astype(target)
        if dtypes.is_float(spec.dtype) or target.kind == "c":
            lost = np.isfinite(array) & ~np.isfinite(cast)
        else:
            lost = (cast.astype(array.dtype) != array) | ((cast.astype(np.float64) < 0) != (array < 0))
    if lost.any():
        raise _mismatch(spec, f"{array[lost].flat[0]} does not fit in it")
    return cast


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


def from_literal(text: str, spec: TensorSpec) -> Array:
    try:
        value = json.loads(
            text if spec.dtype == "string" else re.sub(r'(?i)(?<![\w"])(-?inf|nan|true|false)\b', r'"\1"', text)
        )
    except (ValueError, RecursionError) as problem:
        if text.lstrip()[:1] in ("[", '"') and (spec.dtype != "string" or text.lstrip()[:2] == '["'):
            raise usage(f"the value for {spec.name} is not valid JSON: {problem}", _FORMS, spec.name) from None
        value = text  # a bare word: the shell has eaten its quotes
    if spec.dtype == "string" and not isinstance(value, str | list):
        value = text
    if (parsed := _leaves(value)) is None:
        raise usage(
            f"the lists given for {spec.name} do not form a tensor",
            "Rows must be equally long.",
            spec.name,
            "shape-mismatch",
        )
    leaves, shape = parsed
    if spec.dtype == "string":
        try:
            return np.array(
                [encode(leaf if isinstance(leaf, str) else json.dumps(leaf)) for leaf in leaves], object
            ).reshape(shape)
        except UnicodeEncodeError:
            raise _mismatch(spec, "the value is not valid Unicode") from None
    numbers = [_number(leaf, spec) for leaf in leaves]
    try:
        exact = spec.dtype in ("int64", "uint64") and all(
            isinstance(n, int) and (n >= 0 or spec.dtype == "int64") for n in numbers
        )
        array = np.array(
            numbers, spec.dtype if exact else complex if any(isinstance(n, complex) for n in numbers) else float
        )
    except OverflowError:
        raise _mismatch(spec, "a number does not fit in it") from None
    return _cast(array, spec).reshape(shape)


def _generate(kind: str, shape_text: str | None, spec: TensorSpec, seed: int) -> Array:
    shape = (
        tuple(1 if dim is None else dim for dim in spec.shape or ())
        if shape_text is None
        else parse_full_shape(shape_text, spec.name)
    )
    if (size := math.prod(shape) * dtypes.size(spec.dtype)) > MAX_GENERATED_BYTES:
        message = f"{kind} for {spec.name} would take {show_size(size)}; the limit is {show_size(MAX_GENERATED_BYTES)}"
        raise usage(message, "Give a smaller :SHAPE.", spec.name, "too-large")
    if kind != "random":
        filler = {"ones": b"1", "zeros": b""}[kind] if spec.dtype == "string" else kind == "ones"
        return np.full(shape, filler, dtypes.to_numpy(spec.dtype))
    generator = np.random.default_rng(seed)
    if dtypes.is_float(spec.dtype) or "complex" in spec.dtype:
        return np.asarray(generator.random(shape, np.float32)).astype(dtypes.to_numpy(spec.dtype))
    # Integers are often indices, so stay small; but let bytes look like an image.
    numbers = np.asarray(generator.integers(0, {"uint8": 256, "bool": 2}.get(spec.dtype, 2), shape, np.uint8))
    return numbers.astype("S").astype(object) if spec.dtype == "string" else numbers.astype(dtypes.to_numpy(spec.dtype))


def parse_value(text: str, spec: TensorSpec, seed: int = 0) -> Array:
    """The value, in the tensor's dtype and checked against its shape, which the C API would not do."""
    if spec.dtype in (*dtypes.OPAQUE, "unknown", "invalid"):
        raise usage(
            f"{spec.name} is of dtype {spec.dtype}, which cannot be fed",
            "Feed a tensor further on.",
            spec.name,
            "dtype-mismatch",
        )
    if generated := re.fullmatch(r"(ones|zeros|random)(?::(.*))?", text, re.IGNORECASE):
        array = _generate(generated[1].lower(), generated[2], spec, seed)
    elif text.startswith("@") and (text.lower().endswith(".npy") or spec.dtype != "string"):
        array = _cast(load_npy(text[1:]), spec)
    elif text.startswith("@"):
        array = np.empty((1,) * len(spec.shape or ()), object)
        array.fill(read_all(text[1:], 2 * GIB - 1, "a string"))
    else:
        array = from_literal(text, spec)
    if not compatible(array.shape, spec.shape):
        message = f"{spec.name} takes shape {show_shape(spec.shape)}, but the value is {show_shape(array.shape)}"
        hint = "Add a batch axis in front." if compatible((1, *array.shape), spec.shape) else ""
        raise usage(message, hint, spec.name, "shape-mismatch")
    return array
