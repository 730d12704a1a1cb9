"""What a script reports, in bounded memory however large its values are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tfctl.buffers.spec import BufferSpec
from tfctl.files.npy import Array
from tfctl.findings import Finding
from tfctl.runtime.tensor_report import SHOWN_VALUES, to_lists

MAX_LISTED_ELEMENTS = 2**22
_STRING_BYTES_PER_ELEMENT = 64


@dataclass(frozen=True, kw_only=True)
class StepResult:
    line: int
    op: str
    key: int | None
    values: list[Any] | None
    size: int
    incomplete: int
    shared_name: str
    container: str


@dataclass(frozen=True, kw_only=True)
class ScriptReport:
    device: str
    area: BufferSpec
    steps: list[StepResult]
    findings: list[Finding]
    needed_capacity: int | None = None


def _elements(array: Array) -> int:
    elements = math.prod(max(1, dim) for dim in array.shape)  # a shape of 9x0 is still nine lists
    if array.dtype == object:
        elements += sum(map(len, array.flat)) // _STRING_BYTES_PER_ELEMENT
    return elements


class ValueLister:
    """Turns values into nested lists, until the large ones have used up the allowance."""

    def __init__(self) -> None:
        self._allowance = MAX_LISTED_ELEMENTS
        self.has_shortened = False

    def listed(self, array: Array | None) -> Any:
        if array is None:
            return None
        elements = _elements(array)
        if elements <= SHOWN_VALUES:
            return to_lists(array)
        if elements <= self._allowance:
            self._allowance -= elements
            return to_lists(array)
        self.has_shortened = True
        first = to_lists(array.reshape(-1)[:SHOWN_VALUES])
        return [text[:SHOWN_VALUES] for text in first] if array.dtype == object else first
