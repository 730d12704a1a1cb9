"""What export, preview, statistics and staging need of records, whatever kind of file holds them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tfctl.files.inputs import label
from tfctl.files.npy import Array
from tfctl.findings import Finding
from tfctl.records.layout import Field, Layout
from tfctl.records.options import RecordOptions
from tfctl.runtime.devices import LOCAL_CPU

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature
    from tfctl.records.features import FoundFeature
    from tfctl.records.sources.datasets import Dataset
    from tfctl.records.sources.reader_op import Reader

if TYPE_CHECKING:
    from tfctl.runtime.builder import Builder
    from tfctl.runtime.graph import TensorSpec

#: By field name, in the fields' order: an array with one entry of its first axis for each record.
#: The strings of a TFRecord file are `bytes` in an array of objects. The column of a field that `is_ragged` is a 1-D
#: array of objects: None where the record lacks it, and else an array of one or more dimensions. `Rectangular` pads it.
Columns = dict[str, Array]
LABEL = "label"
#: What pandas calls a first column with no name, which is its index of the rows.
ROW_NAMES = "Unnamed: 0"


def objects(values: Sequence[object]) -> Array:
    """A 1-D array of these very objects, whatever their own shapes."""
    return np.fromiter(values, object, len(values))


def stored_bytes(rows: Array) -> int:
    """The size of a batch's records. For strings, `nbytes` would count only the pointers."""
    return sum(map(len, rows)) if rows.dtype == object else rows.nbytes


@dataclass(frozen=True)
class Block:
    """Consecutive records of one file. They are decoded only if `columns` is asked for."""

    path: str
    #: The number of its first record within its file.
    first: int
    #: The same within all the files, whichever records were selected.
    index: int
    #: The records as they are stored: rows of uint8, or the payloads of a TFRecord file as `bytes`.
    rows: Array
    decode: Callable[[Array], Columns]
    #: Columns from another file.
    added: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_serialized(self) -> bool:
        return bool(self.rows.dtype == object)

    @property
    def bytes(self) -> int:
        return stored_bytes(self.rows)

    @cached_property
    def columns(self) -> Columns:
        return {**self.decode(self.rows), **self.added}

    def joined(self) -> memoryview:
        """The records' bytes, end to end."""
        return memoryview(b"".join(self.rows)) if self.is_serialized else np.ascontiguousarray(self.rows).data

    def part(self, start: int, stop: int) -> Block:
        if start == 0 and stop >= len(self):
            return self
        added = {name: column[start:stop] for name, column in self.added.items()}
        return replace(
            self, first=self.first + start, index=self.index + start, rows=self.rows[start:stop], added=added
        )

    def pieces(self, size: int, record_bytes: int = 1) -> Iterator[Block]:
        """The same records in blocks of about `size` bytes, where a record counts as at least `record_bytes`."""
        records = max(1, size * len(self) // max(self.bytes, record_bytes * len(self)))
        for start in range(0, len(self), records):
            yield self.part(start, start + records)


class StoredRows(Protocol):
    """How a graph reads and takes apart the `rows` of a block: a uint8 matrix, or a string for each record."""

    @property
    def dtype(self) -> str: ...

    @property
    def record_bytes(self) -> int:
        """The size of the largest record."""

    @property
    def main_field(self) -> Field | None:
        """What `record` alone means: a serialized record, or else the only field. None if there are several."""

    def decode(self, rows: Array) -> Columns: ...

    def add_reader(self, builder: Builder, size: int, host: str, container: str = "", shared_name: str = "") -> str:
        """For a saved graph: one reader that gives batches of all the files."""

    def add_dataset(self, builder: Builder) -> Dataset:
        """For a saved graph: the selected records, each as one string or several."""

    def add_column(self, builder: Builder, rows: str, field: Field) -> TensorSpec:
        """Add the nodes that decode one field. The shape is one record's; the tensor's own may differ."""

    def parsed_features(self, field: Field, by_model: Sequence[Feature]) -> Sequence[Feature]:
        """What a record must have for that field to be fed to an input from which a model parses these."""


@dataclass(frozen=True)
class FileReport:
    path: str
    records: int
    trailing_bytes: int = 0


@dataclass(frozen=True)
class DamageReport:
    """What --salvage left out of one file."""

    path: str
    stretches: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What `read-records` reports of the files themselves, once they have been read."""

    device: str = LOCAL_CPU.device
    input_format: str
    #: For TFRecords, `record_bytes` is the size of the largest.
    layout: Layout
    features: list[FoundFeature] | None = None
    #: How many records were parsed to find the features.
    parsed_records: int | None = None
    records: int
    bytes: int
    files: list[FileReport]
    damage: list[DamageReport] = field(default_factory=list)
    #: The periods of the bytes, best first, where the layout came from flags.
    suggested_record_bytes: list[int] = field(default_factory=list)
    #: Of a WAV file, in Hz.
    sample_rate: int | None = None
    #: Of a folder of pictures, in the order of their labels.
    classes: Sequence[str] | None = None
    seconds: float


@dataclass(frozen=True)
class Gap:
    """Damage that has taken an unknown number of records."""

    #: Such as "record 5 of train.tfrecord".
    place: str
    #: The records before it in all the files, lost ones too.
    index: int
    #: The selected records before it.
    selected: int


@dataclass(frozen=True, kw_only=True)
class Source:
    """The selected records of some files. Each format's `open` gives one."""

    #: The named columns of a record.
    fields: Sequence[Field]
    #: Every record, in blocks of whatever size is fastest to read.
    blocks: Callable[[], Iterator[Block]]
    #: None for a pipe, which can be read only once.
    total: int | None
    #: Each file's path and its number of records, with those that are lost or not selected.
    files: Sequence[tuple[str, int | None]]
    #: What is wrong with the files. Reading may add to it.
    findings: Callable[[], list[Finding]]
    summary: Callable[[], Summary]
    rows: StoredRows
    #: The last of the `fields`: those that come as arrays of their own, and not inside the rows.
    added: Sequence[Field] = ()
    #: Whether nothing is known of a record but its bytes, and whether opening has verified and counted every record.
    is_opaque: bool = False
    is_verified: bool = False
    gap: Gap | None = None
    #: Where records may lack fields: for some rows, the flat values of each field that each one has.
    present: Callable[[Array], Iterator[tuple[str, Sequence[object] | Array]]] | None = None
    #: For a folder of pictures, what each label stands for.
    classes: Sequence[str] = ()
    #: Whether each record is a file of its own.
    is_folder: bool = False

    @property
    def has_rows(self) -> bool:
        """A table or a folder has only columns, and no bytes that are the record."""
        return self.rows.dtype == "string" or self.rows.record_bytes > 0

    def name_record(self, index: int) -> tuple[str, str]:
        """In words, and its file."""
        path, number = self.locate(index)
        return label(path) if self.is_folder else f"{label(path)}: record {number}", path

    def label_field(self) -> Field | None:
        """Many TFRecord files call it `image/class/label`."""
        named = [each for each in self.fields if each.name == LABEL]
        named = named or [each for each in self.fields if each.name.endswith("/" + LABEL)]
        return named[0] if len(named) == 1 else None

    def with_column(self, added: Field, make: Callable[[Block], Array]) -> Source:
        """It takes the place of any added column of that name."""

        def blocks() -> Iterator[Block]:
            for block in self.blocks():
                others = {name: column for name, column in block.added.items() if name != added.name}
                yield replace(block, added={**others, added.name: make(block)})

        fields, columns = ([each for each in own if each.name != added.name] for own in (self.fields, self.added))
        return replace(self, fields=[*fields, added], added=[*columns, added], blocks=blocks, is_opaque=False)

    def with_only(self, names: Collection[str]) -> Source:
        """Without the other added columns."""

        def blocks() -> Iterator[Block]:
            for block in self.blocks():
                yield replace(block, added={name: column for name, column in block.added.items() if name in names})

        fields = [each for each in self.fields if each.name in names or each not in self.added]
        return replace(self, fields=fields, added=[each for each in self.added if each.name in names], blocks=blocks)

    def locate(self, index: int) -> tuple[str, int]:
        """The path of a record's file, and its number there. `index` counts through all the files."""
        for path, records in self.files:
            if records is None or index < records:
                return path, index
            index -= records
        raise IndexError(index)


@dataclass(frozen=True, kw_only=True)
class Opening:
    """What a format's `open` gets beside the files."""

    options: RecordOptions
    #: What is entered on it stays open for as long as the source does.
    stack: ExitStack
    #: Whether every record will be decoded. Otherwise the fields of a large TFRecord file come from its first records.
    parse_all: bool = False
    reader: Reader | None = None
    #: Whether even a pipe's records must be counted first, and be there to read again.
    rereads: bool = False
    #: The columns of a text file that are wanted as they are written, even if they look like numbers.
    as_text: Collection[str] = ()

    @property
    def counts_all(self) -> bool:
        """Labels are matched against all the records, selected or not."""
        return self.options.labels is not None
