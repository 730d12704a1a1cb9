"""`--verify`: parsing every record and decoding every picture, as TensorFlow would."""

from __future__ import annotations

import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfctl.files.inputs import label
from tfctl.files.npy import Array, storable
from tfctl.findings import Finding, error, warning
from tfctl.notation import count, listing
from tfctl.records import features
from tfctl.records.checking import fingerprints
from tfctl.records.checking.pictures import PictureCheck
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block, Source
from tfctl.runtime.example_messages import DTYPE_OF_LIST

_MOST_LISTED = 1000
#: With fewer records for each class, a set may be in order by chance.
_RECORDS_FOR_A_CLASS = 4


@dataclass(frozen=True)
class BadRecord:
    path: str
    #: Within its file; None where the record is the file.
    record: int | None
    field: str | None
    problem: str


class _Kinds:
    """The dtypes and lengths that the features have in each file."""

    def __init__(self) -> None:
        #: By file and feature: each dtype, and the least and the greatest length.
        self._seen: dict[str, dict[str, tuple[set[str], set[int]]]] = {}
        self._records, self._having = Counter[str](), Counter[tuple[str, str]]()

    def add(self, path: str, found: list[tuple[str, str, int]]) -> None:
        self._records[path] += 1
        for name, dtype, length in found:
            dtypes, lengths = self._seen.setdefault(path, {}).setdefault(name, (set(), set()))
            self._having[path, name] += 1
            dtypes.add(dtype)
            if len(lengths) < 2:
                lengths.add(length)

    def findings(self) -> Iterator[Finding]:
        """A length or a feature that varies within a file too is the data's own way."""
        for name in dict.fromkeys(name for own in self._seen.values() for name in own):
            own = {path: kinds[name] for path, kinds in self._seen.items() if name in kinds}
            is_fixed = all(len(lengths) == 1 and self._records[path] > 1 for path, (_, lengths) in own.items())
            said = {
                path: " or ".join(sorted(dtypes)) + (f" of {count(min(lengths), 'value')}" if is_fixed else "")
                for path, (dtypes, lengths) in own.items()
            }
            if all(self._having[path, name] == self._records[path] for path in own):
                said = {path: said.get(path, "absent") for path in self._seen}
            first_with = {text: path for path, text in reversed(said.items())}
            if len(first_with) > 1 or any(len(dtypes) > 1 for dtypes, _ in own.values()):
                message = (
                    f"'{name}' is {listing(f'{text} in {label(path)}' for text, path in reversed(first_with.items()))}"
                )
                yield error("schema-drift", message, "One parser cannot read them all.", name)


class Verifier:
    def __init__(self, source: Source) -> None:
        self._source, self._label = source, source.label_field()
        self._are_examples = bool(source.summary().features) if source.rows.dtype == "string" else False
        self.bad_records: list[BadRecord] = []
        self._bad = self._runs = 0
        self._kinds, self._fingerprints = _Kinds(), array.array("Q")
        #: By field: how many records have a NaN, and the first of them.
        self._with_nan: dict[str, tuple[int, int]] = {}
        self._labels: set[object] = set()
        self._last_label: object = None

    @cached_property
    def _pictures(self) -> PictureCheck:
        return PictureCheck()

    def _note(self, block: Block, position: int, field: str | None, problem: str) -> None:
        self._bad += 1
        if len(self.bad_records) < _MOST_LISTED:
            path, number = self._source.locate(block.index + position)
            self.bad_records.append(BadRecord(path, None if self._source.is_folder else number, field, problem))

    def _canonical(self, block: Block, position: int, payload: bytes) -> bytes:
        """Writers may put the same features in another order."""
        record = features.parse(payload)
        if record is None:
            self._note(block, position, None, "is not an Example")
            return payload
        found = []
        for name, feature in record.context.feature.items():
            if kind := feature.WhichOneof("kind"):
                found.append((name, DTYPE_OF_LIST[kind], len(getattr(feature, kind).value)))
        self._kinds.add(block.path, found)
        return bytes(record.SerializeToString(deterministic=True))

    def _check_pictures(self, block: Block, field: Field, column: Array) -> None:
        for position, entry in enumerate(column):
            files = [] if entry is None else entry.ravel().tolist() if isinstance(entry, np.ndarray) else [entry]
            if fault := next(filter(None, map(self._pictures.fault, files)), None):
                self._note(block, position, field.name, fault)

    def _check_numbers(self, block: Block, field: Field, column: Array) -> None:
        if field.is_ragged:
            has_nan = np.array([entry is not None and np.isnan(entry).any() for entry in column], bool)
        else:
            has_nan = np.asarray(np.isnan(storable(column)).reshape(len(column), -1).any(axis=1))
        if has_nan.any():
            records, first = self._with_nan.get(field.name, (0, block.index + int(has_nan.argmax())))
            self._with_nan[field.name] = records + int(has_nan.sum()), first

    def _follow_labels(self, column: Array) -> None:
        for value in map(str, column.tolist()) if len(self._labels) < 100_000 else ():
            if value != self._last_label:
                self._runs, self._last_label = self._runs + 1, value
                self._labels.add(value)

    def add(self, block: Block) -> None:
        source = self._source
        if self._are_examples:
            prints = fingerprints.of_bytes(self._canonical(block, *each) for each in enumerate(block.rows))
        elif source.has_rows:
            prints = fingerprints.of_bytes(map(bytes, block.rows))
        else:
            prints = fingerprints.of_fields(
                block, [each for each in source.fields if each.name == "image" or not source.is_folder]
            )
        self._fingerprints.frombytes(prints.tobytes())
        for field in source.fields:
            if field.is_image:
                self._check_pictures(block, field, block.columns[field.name])
            elif "float" in field.dtype:
                self._check_numbers(block, field, block.columns[field.name])
        if self._label and not source.is_folder:
            self._follow_labels(labels := block.columns[self._label.name])
            for position, entry in enumerate(labels if self._label.is_ragged else ()):
                if entry is None:
                    self._note(block, position, self._label.name, "is missing")

    @cached_property
    def duplicates(self) -> int:
        """How many records repeat an earlier one. Ask once all are added."""
        ordered = np.sort(np.frombuffer(self._fingerprints, np.uint64))
        return int(np.count_nonzero(ordered[1:] == ordered[:-1]))

    def findings(self) -> Iterator[Finding]:
        if self.bad_records:
            first = self.bad_records[0]
            place = label(first.path) + ("" if first.record is None else f": record {first.record}")
            what = f"its '{first.field}'" if first.field and first.record is not None else "it"
            message = f"{count(self._bad, 'record')} cannot be used. The first is {place}: {what} {first.problem}"
            yield error("bad-record", message, "eval and stage leave such records out with --salvage.", first.path)
        yield from self._kinds.findings()
        for name, (records, first_with_nan) in self._with_nan.items():
            place, _ = self._source.name_record(first_with_nan)
            message = f"'{name}' is NaN or missing in {count(records, 'record')}. The first is {place}"
            yield warning("non-finite", message, "", name)
        if self.duplicates:
            yield warning(
                "overlap", f"{count(self.duplicates, 'record repeats', 'records repeat')} an earlier one exactly"
            )
        classes = len(self._labels)
        if self._label and 1 < classes == self._runs and len(self._fingerprints) >= _RECORDS_FOR_A_CLASS * classes:
            message = f"the records are sorted by '{self._label.name}', in {count(classes, 'class', 'classes')}"
            yield warning("class-order", message, "A shuffle buffer smaller than the set cannot mix them for training.")
