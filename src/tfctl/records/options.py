"""The flags that say how files divide into records, which of those are read, and what `read-records` does with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.files.compression import GZIP, ZLIB
from tfctl.flags import (
    OUTPUT,
    DeviceOptions,
    Size,
    argument,
    emit_graph_option,
    group,
    option,
    switch,
)

if TYPE_CHECKING:
    from tfctl.records.layout import Field


LAYOUT, WHICH = "Record layout", "Which records"
#: I/N.
Shard = tuple[int, int]
_EXPORTS = ("raw", "npy", "npz", "csv", "jsonl", "parquet", "tfrecord")
_EXPORT_ALIASES = {"ndjson": "jsonl", "tfrecords": "tfrecord"} | {f".{name}": name for name in _EXPORTS}


@dataclass(frozen=True, kw_only=True)
class LayoutOptions:
    """What is absent is left to a preset, or to the file's own header."""

    record_bytes: Size | None = option("--record-bytes", "SIZE", "Bytes in a record.", LAYOUT)
    header_bytes: Size | None = option("--header-bytes", "SIZE", "Bytes to skip at the start of each file.", LAYOUT)
    footer_bytes: Size | None = option("--footer-bytes", "SIZE", "Bytes to skip at the end of each file.", LAYOUT)
    hop_bytes: Size | None = option("--hop-bytes", "SIZE", "Bytes from one record's start to the next one's.", LAYOUT)
    encoding: str | None = option(
        "--encoding",
        "NAME",
        "How the file is compressed: none, gzip, zlib, or auto (default) to detect it.",
        LAYOUT,
        choices={"auto": None, "none": "", "gzip": GZIP, "zlib": ZLIB},
        aliases={"": "none"},  # TensorFlow's own word for it
    )
    fields: Sequence[Field] = option(
        "--field",
        "NAME:DTYPE[:SHAPE]",
        "One part of a record, in the stored order; the name _ is padding. Of a TFRecord, how to decode a "
        "feature; NAME:tensor reads a serialized tensor.",
        LAYOUT,
        (),
    )
    big_endian: bool | None = option(
        "--endian",
        "little|big",
        "The fields' byte order. Default: little.",
        LAYOUT,
        choices={"little": False, "big": True},
    )
    preset: str | None = option(
        "--preset",
        "NAME",
        "A known layout: cifar10, cifar100, idx, wav or npy. The last three are recognised without this flag.",
        LAYOUT,
        choices={name: name for name in ("cifar10", "cifar100", "idx", "wav", "npy")},
        aliases={"mnist": "idx"},
    )

    @property
    def sizes(self) -> dict[str, int]:
        """Those that are given."""
        return {name: size for name, size in vars(self).items() if name.endswith("_bytes") and size is not None}

    @property
    def says_record_size(self) -> bool:
        return self.record_bytes is not None or bool(self.fields)


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """`skip` and `limit` choose a run of records; a shard is then one of several consecutive parts of that run."""

    layout: LayoutOptions = group(LayoutOptions)
    labels: str | None = option(
        "--labels",
        "FILE",
        "Join as the field 'label': IDX, NPY, text or CSV of integers, or a byte for each record.",
        LAYOUT,
    )
    skip: int = option("--skip", "N", "Pass over the first N records of all the files.", WHICH, 0, least=0)
    limit: int | None = option("--limit", "N", "Read at most N records.", WHICH, least=0)
    shard: Shard | None = option("--shard", "I/N", "Read part I, from 0, of N consecutive parts.", WHICH)
    salvage: bool = switch("--salvage", "Use what is sound of a damaged or ill-fitting file.", WHICH)

    @property
    def is_sharded(self) -> bool:
        return self.shard is not None and self.shard[1] > 1

    def span(self, total: int | None) -> tuple[int, int | None]:
        """The first record and the one after the last, which is None for all of a pipe."""
        stop = None if self.limit is None else self.skip + self.limit
        if total is None:
            return self.skip, stop
        start, (shard, shards) = min(self.skip, total), self.shard or (0, 1)
        length = (total if stop is None else min(stop, total)) - start
        return start + length * shard // shards, start + length * (shard + 1) // shards


@dataclass(frozen=True, kw_only=True)
class ReadOptions(DeviceOptions):
    files: Sequence[str] = argument(
        "FILE...", "TFRecords, fixed-length records, CSV, Parquet, .npz or folders of pictures; - is standard input."
    )
    records: RecordOptions = group(RecordOptions)
    container: str = option("--container", "NAME", "The reader's resource container.", LAYOUT, "")
    shared_name: str = option("--shared-name", "NAME", "The reader's shared name.", LAYOUT, "")
    head: int = option("--head", "N", "Records to show.", OUTPUT, 5, least=0, most=100_000)
    checksum: bool = switch("--checksum", "Show the SHA-256 of the records joined.", OUTPUT)
    stats: bool = switch("--stats", "Show range, mean, deviation and label counts.", OUTPUT)
    verify: bool = switch("--verify", "Parse every record and decode every picture, and list what is wrong.", OUTPUT)
    against: Sequence[str] = option("--against", "DATA...", "Exit 1 if any record is in this set too.", OUTPUT, ())
    preview: str | None = option("--preview", "FILE.png", "Draw a contact sheet of images, or a line plot.", OUTPUT)
    output: str | None = option(
        "--output -o",
        "FILE",
        "Export as .npy, .npz, .csv, .jsonl, .parquet or .tfrecord; add .gz to compress. .bin, .raw, .dat, "
        "no suffix or - gets raw bytes, or TFRecords from a TFRecord file.",
        OUTPUT,
    )
    output_format: str | None = option(
        "--format",
        "NAME",
        "The format of -o, if its name does not say: csv, csv.gz, raw and so on.",
        OUTPUT,
        choices={name + gz: name + gz for gz in ("", ".gz") for name in _EXPORTS},
        aliases={alias + gz: name + gz for gz in ("", ".gz") for alias, name in _EXPORT_ALIASES.items()},
    )
    emit_graph: str | None = emit_graph_option()
