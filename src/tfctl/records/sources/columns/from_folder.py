"""A folder of pictures, with a class for each subfolder. Classes and files are in the order that Keras gives them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfctl.files.inputs import reading
from tfctl.files.random_access import Input
from tfctl.findings import Finding, bad_file, note, warning
from tfctl.notation import MIB, count, listing
from tfctl.records.layout import Field
from tfctl.records.options import RecordOptions
from tfctl.records.sources.columns.joining import Table, open_columns
from tfctl.records.sources.source import LABEL, Columns, Opening, Source, objects

#: Those that TensorFlow cannot decode are among them, so that they are named and not passed over.
_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".gif",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".heic",
    ".avif",
    ".ppm",
    ".pgm",
)
_LEFT_BY_SYSTEMS = ("__MACOSX", "@eaDir", "__pycache__", "Thumbs.db", "desktop.ini")
_BLOCK_BYTES, _BLOCK_FILES = 4 * MIB, 256


def are_folders(inputs: Sequence[Input], options: RecordOptions) -> bool:
    if any(each.is_folder for each in inputs) and (file := next((each for each in inputs if not each.is_folder), None)):
        raise bad_file("wrong-format", f"{file.name} is a file among folders", "Name only the one kind.", file.path)
    return inputs[0].is_folder


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The names of its subfolders, and of its files."""
    with reading(folder), os.scandir(folder) as scan:
        entries = sorted((each.name, each.is_dir()) for each in scan)
    entries = [(name, is_folder) for name, is_folder in entries if name[0] != "." and name not in _LEFT_BY_SYSTEMS]
    return [name for name, is_folder in entries if is_folder], [name for name, is_folder in entries if not is_folder]


def _is_picture(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _files_under(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) not in above:  # a link may lead back
        folders, files = _entries(folder)
        yield from (os.path.join(folder, name) for name in files)
        for name in folders:
            yield from _files_under(os.path.join(folder, name), (*above, real))


def _read(path: str) -> bytes:
    with reading(path), open(path, "rb") as file:
        return file.read()


def _parts(paths: Sequence[str], labels: Sequence[int], first: int) -> Iterator[tuple[int, Columns]]:
    while first < len(paths):
        files, size = [], 0
        for path in paths[first : first + _BLOCK_FILES]:
            files.append(_read(path))
            if (size := size + len(files[-1])) > _BLOCK_BYTES:
                break
        last = first + len(files)
        names = objects(list(map(os.fsencode, paths[first:last])))
        yield first, {"image": objects(files), LABEL: np.array(labels[first:last], np.int64), "path": names}
        first = last


def _findings(folder: str, classes: Sequence[str], loose: Sequence[str], others: Sequence[str]) -> Iterator[Finding]:
    if others:
        message = f"{count(len(others), 'file is', 'files are')} left out for want of a picture's suffix"
        yield note("wrong-format", f"{message}: {listing(others, 3)}", "", folder)
    if classes and loose:
        message = f"{folder} has {count(len(loose), 'picture')} outside its classes' folders: {listing(loose, 3)}"
        yield warning("wrong-format", message, "Those have no label, and are left out.", folder)
    if all(name.isdecimal() for name in classes) and list(map(int, classes)) != sorted(map(int, classes)):
        message = f"the classes are sorted as text, as Keras sorts them: {listing(classes)}"
        yield note("class-order", message, "If the model counts them otherwise, list them with --class-names.", folder)


def _table(folder: str, classes: Sequence[str], paths: list[str]) -> Table:
    """It adds its pictures to `paths`."""
    own, loose = _entries(folder)
    if own != classes:
        message = f"{folder} has other classes than the folder before it: {listing(sorted({*own} ^ {*classes}))}"
        raise bad_file("schema-drift", message, "Give each the same subfolders, even if some are empty.", folder)
    files = [(path, number) for number, name in enumerate(classes) for path in _files_under(os.path.join(folder, name))]
    found, loose = [each for each in files if _is_picture(each[0])], list(filter(_is_picture, loose))
    others = [path for path, _ in files if not _is_picture(path)]
    names = [path for path, _ in found] if classes else [os.path.join(folder, name) for name in loose]
    if not names:
        hint = f"For files of records, name them: {os.path.join(shlex.quote(folder), '*')}"
        raise bad_file("wrong-format", f"{folder} is a folder with no pictures", hint, folder)
    with reading(folder):
        sizes = [os.path.getsize(path) if os.path.exists(path) else 0 for path in names]
    paths += names
    fields = [
        Field("image", "bytes", (max(1, *sizes),), width_varies=True, is_image=True),
        *([Field(LABEL, "int64")] if classes else []),
        Field("path", "string", (max(len(os.fsencode(path)) for path in names),), width_varies=True),
    ]
    parts = partial(_parts, names, [number for _, number in found])
    return Table(folder, fields, len(names), parts, sum(sizes), list(_findings(folder, classes, loose, others)))


def open_folders(inputs: Sequence[Input], opening: Opening) -> Source:
    classes, paths = _entries(inputs[0].path)[0], list[str]()
    source = open_columns("pictures", [_table(each.path, classes, paths) for each in inputs], opening, classes)
    return replace(source, files=[(path, 1) for path in paths], is_folder=True)
