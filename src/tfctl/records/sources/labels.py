"""A second file, joined to a source record by record as the field `label`."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from tfctl.files import compression, formats
from tfctl.files.inputs import became_shorter
from tfctl.files.npy import Array
from tfctl.files.random_access import Inflated, Input, ReadAt
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.notation import MIB, count
from tfctl.records import presets
from tfctl.records.layout import Field
from tfctl.records.sources import label_text
from tfctl.records.sources.source import LABEL, Source

_TEXT_NAME = re.compile(r"\.(txt|csv|tsv)(\.gz)?$", re.IGNORECASE)
#: Fewer lines than this could be one-byte labels by chance.
_CONVINCING_LINES = 4


class LabelFile:
    """IDX, NPY or text, or else a byte for each record; plain or compressed."""

    def __init__(self, file: Input, records: int, stack: ExitStack) -> None:
        """The number of `records` settles which kind an ambiguous file is. It can be read until `stack` closes."""
        self._file, self._records = file, records
        stored = stack.enter_context(file.stored())
        self._read: ReadAt = stored
        if encoding := compression.detect_encoding(file.head):
            self._read = Inflated(stored, encoding, file.path)
        size = self._measure(is_plain_file=not encoding and not file.pipe)
        lines = self._text_lines(size)
        self._is_text = bool(lines)
        if lines:
            numbers = label_text.read_labels(lines, file.name).tobytes()
            self._read = lambda offset, length: numbers[offset : offset + length]
            preset = presets.Preset((Field(LABEL, "int64"),), count=len(numbers) // 8)
            size = preset.announced_bytes
        else:
            preset = self._header(size, records)
        if len(preset.fields) > 1:
            message = f"{file.name} holds a structured array, so it has no single label for a record"
            raise bad_file("wrong-format", message, "Save the one field that is the label.", file.path)
        self.field = replace(preset.fields[0], name=LABEL)
        self._header_bytes = preset.header_bytes
        held, spare = divmod(size - preset.header_bytes, self.field.bytes)
        if preset.count is not None and (held != preset.count or spare):
            message = f"the header of {file.name} announces {count(preset.count, 'label')}, but it holds {held:,}"
            if spare:
                message += f" and {count(spare, 'byte')} more"
            raise bad_file("count-mismatch", message, "It was cut short, or something was appended to it.", file.path)
        self._held, self._is_bytes = held, preset.count is None

    def _text_lines(self, size: int) -> list[str] | None:
        """None if it is not text."""
        is_named_text = bool(_TEXT_NAME.search(self._file.path))
        if presets.recognise(self._read(0, 12)) and not is_named_text:
            return None
        lines = label_text.text_lines(self._read(0, size))
        if lines is None and is_named_text:
            message = f"{self._file.name} has the name of a text file, and is not text in UTF-8 or UTF-16"
            raise bad_file("wrong-format", message, "If each byte is a label, end its name in .bin.", self._file.path)
        may_be_bytes = size == self._records and len(lines or ()) < _CONVINCING_LINES and not is_named_text
        return None if may_be_bytes else lines

    def _measure(self, is_plain_file: bool) -> int:
        if is_plain_file:
            return os.path.getsize(self._file.path)
        size = 0
        while data := self._read(size, MIB):
            size += len(data)
        if isinstance(self._read, Inflated) and self._read.failure:
            raise self._read.failure
        return size

    def _header(self, size: int, records: int) -> presets.Preset:
        one_byte = presets.Preset((Field(LABEL, "uint8"),))
        name = presets.recognise(self._read(0, 12))
        if name not in ("idx", "npy"):
            return one_byte
        # The labels 0, 0, 8, 1 are also the start of an IDX file.
        may_be_bytes = name == "idx" and size == records
        try:
            preset = presets.read_preset(name, self._read, size, self._file.name)
        except TfctlError:
            if may_be_bytes:
                return one_byte
            raise
        return one_byte if may_be_bytes and size != preset.announced_bytes else preset

    def check_count(self, source: Source) -> None:
        """There must be a label for every record. Where damage hides their number, for every one before it."""
        if self._held == self._records:
            return
        gap = source.gap
        if gap is None:
            raise self._mismatch(count(self._records, "record"))
        if self._held < gap.index:
            raise self._mismatch(f"the {count(gap.index, 'record')} before the damage at {gap.place}")
        if gap.selected != source.total:
            message = (
                f"the damage at {gap.place} took an unknown number of records, "
                f"so those after it cannot be matched with the {count(self._held, 'label')} of {self._file.name}"
            )
            hint = ["Copy or download it again, or leave out --labels."]
            if gap.selected:
                hint.append(f"To keep the records before the damage with their labels, use: --limit {gap.selected}")
            raise bad_file("count-mismatch", message, hint, self._file.path)

    def _mismatch(self, records: str) -> TfctlError:
        message = f"{self._file.name} has {count(self._held, 'label')} for {records}"
        hint = ["There must be a label for every record of the files, whichever of them are read."]
        if self._is_text:
            hint.append("It is text, so each line counts as a label.")
        elif self._is_bytes:
            known = formats.identify(self._read(0, formats.HEAD_BYTES))
            what = f"{known.name}, not IDX or NPY" if known else "neither IDX nor NPY, nor text"
            hint.append(f"It is {what}, so each byte counts as a label.")
        return bad_file("count-mismatch", message, hint, self._file.path)

    def values(self, first: int, records: int) -> Array:
        size = self.field.bytes
        data = self._read(self._header_bytes + first * size, records * size)
        if len(data) < records * size:
            raise became_shorter(self._file.name, self._file.path)
        return self.field.decode(np.frombuffer(data, np.uint8).reshape(records, size))


def with_labels(source: Source, file: Input, stack: ExitStack) -> Source:
    labels = LabelFile(file, sum(records or 0 for _, records in source.files), stack)
    labels.check_count(source)
    if any(field.name == LABEL for field in source.fields):
        message = f"the records already have a field '{LABEL}', so --labels cannot add one"
        raise usage(message, "Leave out --labels, or give that field another name.", "--labels")

    return source.with_column(labels.field, lambda block: labels.values(block.index, len(block)))
