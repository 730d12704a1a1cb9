"""Every export format. A new one is a file beside this, and a row here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfctl.records.layout import Field
from tfctl.records.sinks import to_csv, to_jsonl, to_numpy, to_parquet, to_tfrecord
from tfctl.records.sinks.sink import Destination, Sink, Write


@contextmanager
def _raw_writer(output: Destination, fields: Sequence[Field]) -> Iterator[Write]:
    """The records' own bytes, end to end. Nothing is decoded."""
    with output.open() as file:
        yield lambda block: file.write(block.joined())


RAW = Sink(name="raw", suffixes=(".bin", ".raw", ".dat"), open=_raw_writer, parses=False)
TFRECORD = Sink(
    name="tfrecord",
    suffixes=(".tfrecord", ".tfrecords", ".record", ".records", ".tfrec", ".tfr"),
    open=to_tfrecord.writer,
    most_values=2**27,
    parses=False,
    findings=to_tfrecord.findings,
)
SINKS = (
    RAW,
    Sink(name="npy", suffixes=(".npy",), open=to_numpy.npy_writer, pads=True, findings=to_numpy.findings),
    Sink(name="npz", suffixes=(".npz",), open=to_numpy.column_writer, pads=True, findings=to_numpy.findings),
    Sink(name="csv", suffixes=(".csv",), open=to_csv.writer, most_values=2**25, most_names=2**20),
    Sink(name="jsonl", suffixes=(".jsonl", ".ndjson"), open=to_jsonl.writer, most_values=2**27),
    Sink(name="parquet", suffixes=(".parquet", ".pq"), open=to_parquet.writer, most_values=2**27),
    TFRECORD,
)
