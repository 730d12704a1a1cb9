"""The values in a script's puts. Each is checked when the script is read, and built when its step runs."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tfctl.execution.feeds.values import parse_value
from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.notation import compatible, parse_full_shape, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.graph import TensorSpec

_GENERATED = re.compile(r"(ones|zeros|random)(?::(.*))?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Value:
    #: As a staging area counts them.
    bytes: int
    build: Callable[[], Array]


def tensor_bytes(value: Array) -> int:
    if value.dtype == object:
        return sum(dtypes.size("string") + len(text) for text in value.flat)
    return value.nbytes


def _generated_bytes(fill: str, shape_text: str | None, spec: TensorSpec) -> int:
    if shape_text is None:
        shape = tuple(1 if dim is None else dim for dim in spec.shape or ())
    else:
        shape = parse_full_shape(shape_text, spec.name)
    if not compatible(shape, spec.shape):
        message = f"{spec.name} takes shape {show_shape(spec.shape)}, but the value is {show_shape(shape)}"
        raise usage(message, f"For example: {fill}", spec.name, "shape-mismatch")
    one_element = parse_value(fill, TensorSpec(spec.name, spec.dtype, ()))
    return math.prod(shape) * tensor_bytes(one_element)


def _kept(array: Array) -> Value:
    return Value(bytes=tensor_bytes(array), build=lambda: array)


class ValueChecker:
    def __init__(self) -> None:
        self._from_files: dict[tuple[str, TensorSpec], Value] = {}

    @property
    def files(self) -> list[str]:
        return [path for path, _ in self._from_files]

    def check(self, word: str, spec: TensorSpec, seed: int) -> Value:
        if generated := _GENERATED.fullmatch(word):
            size = _generated_bytes(generated[1], generated[2], spec)
            nameless = replace(spec, name="")  # a put's values depend on its line alone
            return Value(bytes=size, build=partial(parse_value, word, nameless, seed))
        if word.startswith("@"):
            return self._check_file(word[1:], spec)
        return _kept(parse_value(word, spec))  # it takes little more memory than its text

    def _check_file(self, path: str, spec: TensorSpec) -> Value:
        if (path, spec) not in self._from_files:
            load = partial(parse_value, "@" + path, spec)
            if os.path.isfile(path):
                self._from_files[path, spec] = Value(bytes=tensor_bytes(load()), build=load)
            else:  # a pipe can be read only once
                self._from_files[path, spec] = _kept(load())
        return self._from_files[path, spec]
