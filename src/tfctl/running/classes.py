"""`--top` and `--class-names`: the best classes in each row of scores."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfctl.files import formats
from tfctl.files.inputs import decode_text, label, read_all
from tfctl.files.npy import Array, storable
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.notation import MIB, count, listing
from tfctl.runtime import dtypes

_USUAL_TOP = 5


@dataclass(frozen=True)
class BestClass:
    index: int
    value: float | int
    name: str | None


#: For each row, its classes from the best down.
Top = list[list[BestClass]]


@dataclass(frozen=True)
class ClassNames:
    path: str
    lines: list[str]

    def of(self, classes: int) -> list[str] | None:
        """A blank line is a class without a name, or just a gap: the number of classes tells which."""
        readings = (self.lines, self.named)
        return next((names for names in readings if len(names) == classes), None)

    @property
    def named(self) -> list[str]:
        return [line for line in self.lines if line]


def read_class_names(path: str) -> ClassNames:
    data, hint = read_all(path, 64 * MIB, "class names"), "Give a text file with one name on each line."
    formats.refuse_lfs_pointer(data[: formats.HEAD_BYTES], path)
    text = decode_text(data)
    if "\0" in text:
        raise bad_file("wrong-format", f"{label(path)} is not text", hint, path)
    if not text.strip():
        raise bad_file("empty-file", f"{label(path)} holds no class names", hint, path)
    if re.match(r'\s*[\[{]\s*"', text):
        raise bad_file("wrong-format", f"{label(path)} is JSON, not a plain list of names", hint, path)
    return ClassNames(path=path, lines=[line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())])


def _rows(array: Array) -> Array | None:
    """Rows x classes. A convolution with channels first leaves its classes in front of a 1x1 picture."""
    if array.ndim == 4 and array.shape[2:] == (1, 1):
        array = array[:, :, 0, 0]
    if array.ndim == 0 or array.shape[-1] < 2:
        return None
    return storable(array).reshape(-1, array.shape[-1])


def _scores(arrays: Sequence[Array], types: Sequence[str]) -> dict[int, Array]:
    """By the output's number. Wide integers are mostly class ids, so they count only if there is nothing else."""
    numeric = [number for number, array in enumerate(arrays) if array.dtype != object]
    rows = {number: found for number in numeric if (found := _rows(arrays[number])) is not None}
    likely = [number for number in rows if dtypes.is_float(types[number]) or types[number].endswith("int8")]
    integers = [number for number in rows if "int" in types[number] and arrays[number].ndim > 1]
    return {number: rows[number] for number in likely or integers}


def _best(rows: Array, most: int, names: Sequence[str] | None) -> Top:
    """Of equal scores the first comes first, as in TensorFlow's TopK. NaN comes last."""
    order = np.argsort(-rows if rows.dtype.kind == "f" else ~rows, axis=1, kind="stable")[:, :most]
    values = np.take_along_axis(rows, order, axis=1)
    return [
        [
            BestClass(index=index, value=value, name=names[index] if names else None)
            for index, value in zip(indices, scores, strict=True)
        ]
        for indices, scores in zip(order.tolist(), values.tolist(), strict=True)
    ]


def _other_count(names: ClassNames, classes: Sequence[tuple[str, int]]) -> TfctlError:
    given, sizes = len(names.named), [size for _, size in classes]
    outputs = listing(f"{name} has {count(size, 'class', 'classes')}" for name, size in classes)
    hint = "The file needs one name on each line, in the order of the classes."
    if given + 1 in sizes:
        hint = "Many models keep class 0 for the background. If this one does, add a first line that says so."
    elif given - 1 in sizes:
        hint = f"If its first line, '{names.named[0][:60]}', is a heading or a background class, remove it."
    message = f"{label(names.path)} has {count(given, 'name')}, but {outputs}"
    return usage(message, hint, names.path, "shape-mismatch")


def best_classes(
    labels: Sequence[str], arrays: Sequence[Array], types: Sequence[str], most: int | None, names: ClassNames | None
) -> list[Top | None]:
    """For each output; None for one that holds no scores. The names go to those with as many classes."""
    scores = _scores(arrays, types) if most or names else {}
    fitting = {number: names.of(rows.shape[1]) if names else None for number, rows in scores.items()}
    if names and scores and not any(fitting.values()):
        raise _other_count(names, [(labels[number], rows.shape[1]) for number, rows in scores.items()])
    return [
        _best(scores[number], most or _USUAL_TOP, fitting[number]) if number in scores else None
        for number in range(len(arrays))
    ]


def require_scores(tops: Sequence[Top | None], most: int | None, names: ClassNames | None) -> None:
    if (most or names) and all(top is None for top in tops):
        flag = "--top" if most else "--class-names"
        raise usage(
            f"{flag} needs an output with scores for two classes or more", "Fetch the logits or probabilities.", flag
        )
