"""Making the labels of a folder, or labels that are words, the model's own class numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import bad_file, usage
from tfctl.notation import count, did_you_mean, listing
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block, Source

#: The column that holds them.
NUMBERED = "(label)"


def _numbers(label: Field, folders: Sequence[str], names: Sequence[str], source: Source, block: Block) -> Array:
    known = {name: number for number, name in reversed(list(enumerate(names)))}
    given = block.columns[label.name].ravel().tolist()
    words = [folders[each] if folders else each.decode(errors="backslashreplace").strip() for each in given]
    for position, word in enumerate(words):
        if word not in known:
            place, path = source.name_record(block.index + position)
            raise bad_file(
                "class-order",
                f"{place} has the label '{word}', which --class-names lacks",
                did_you_mean(word, known),
                path,
            )
    return np.array([known[word] for word in words], np.int64)


def numbered_by_name(source: Source, label: Field, names: Sequence[str]) -> Source:
    folders = source.classes if label.is_numeric else ()
    if unknown := [name for name in folders if name not in names]:
        message = f"--class-names lacks the {'folder' if len(unknown) == 1 else 'folders'} {listing(unknown)}"
        raise usage(message, did_you_mean(unknown[0], names), "--class-names", "class-order")
    return source.with_column(Field(NUMBERED, "int64"), partial(_numbers, label, folders, names, source))


def check_class_count(names: Sequence[str], are_folders: bool, classes: int) -> None:
    """`classes` are the model's."""
    if len(names) != classes:
        have = count(len(names), "folder") if are_folders else f"{count(len(names), 'name')} in --class-names"
        hint = "Add an empty folder for each that is missing, or list the model's classes in order with --class-names."
        message = f"the model has {classes:,} classes, and there are {have}: {listing(names, 12)}"
        raise usage(message, hint if are_folders else "", "--class-names", "class-order")
