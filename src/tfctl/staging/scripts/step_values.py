"""The values in a script's puts. Each is checked when the script is read, and built when its step runs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tfctl.execution.feeds.values import to_array
from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.notation import Value, compatible, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.graph import TensorSpec


@dataclass(frozen=True, kw_only=True)
class PutValue:
    #: As a staging area counts them.
    bytes: int
    build: Callable[[], Array]


def tensor_bytes(value: Array) -> int:
    if value.dtype == object:
        return sum(dtypes.size("string") + len(text) for text in value.flat)
    return value.nbytes


def _generated_bytes(value: Value, spec: TensorSpec) -> int:
    shape = tuple(1 if dim is None else dim for dim in spec.shape or ()) if value.shape is None else value.shape
    if not compatible(shape, spec.shape):
        message = f"{spec.name} takes shape {show_shape(spec.shape)}, but the value is {show_shape(shape)}"
        raise usage(message, f"For example: {value.fill}", spec.name, "shape-mismatch")
    one_element = to_array(value._replace(shape=None), TensorSpec(spec.name, spec.dtype, ()))
    return math.prod(shape) * tensor_bytes(one_element)


def _kept(array: Array) -> PutValue:
    return PutValue(bytes=tensor_bytes(array), build=lambda: array)


class ValueChecker:
    def __init__(self) -> None:
        self._from_files: dict[tuple[str, TensorSpec], PutValue] = {}

    @property
    def files(self) -> list[str]:
        return [path for path, _ in self._from_files]

    def check(self, word: str, spec: TensorSpec, seed: int) -> PutValue:
        value = Value.parse(word, spec.name)
        if value.fill:
            size = _generated_bytes(value, spec)
            nameless = replace(spec, name="")  # a put's values depend on its line alone
            return PutValue(bytes=size, build=partial(to_array, value, nameless, seed))
        if value.file is not None:
            return self._check_file(value.file, spec)
        return _kept(to_array(value, spec))  # it takes little more memory than its text

    def _check_file(self, path: str, spec: TensorSpec) -> PutValue:
        if (path, spec) not in self._from_files:
            load = partial(to_array, Value("@" + path, file=path), spec)
            if os.path.isfile(path):
                self._from_files[path, spec] = PutValue(bytes=tensor_bytes(load()), build=load)
            else:  # a pipe can be read only once
                self._from_files[path, spec] = _kept(load())
        return self._from_files[path, spec]
