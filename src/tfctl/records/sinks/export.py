"""Choosing the format of an export, by --format or by the file's name."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from tfctl.files.ledger import Ledger
from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import OutputKind, split_suffix
from tfctl.findings import usage
from tfctl.records.layout import Field
from tfctl.records.sinks.sink import Destination, Sink, Write
from tfctl.records.sinks.table import RAW, SINKS, TFRECORD

_EXPORT = OutputKind(
    "an export",
    (*(suffix for sink in SINKS for suffix in sink.suffixes), ""),
    may_be_gzip=True,
    advice="For any other name, say what the file holds, as with: --format raw",
)


@dataclass(frozen=True)
class Export:
    output: FileOutput
    sink: Sink
    is_gzip: bool
    #: Whether --format chose the sink.
    is_asked: bool

    def of_tfrecords(self) -> Export:
        """Joined without their lengths they could not be told apart again, so they are raw only on request."""
        return replace(self, sink=TFRECORD) if self.sink is RAW and not self.is_asked else self

    @property
    def format(self) -> str:
        """As --format takes it."""
        return f"{self.sink.name}.gz" if self.is_gzip else self.sink.name

    def open(self, fields: Sequence[Field]) -> AbstractContextManager[Write]:
        return self.sink.open(
            Destination(output=self.output, suffix=f".{self.sink.name}", is_gzip=self.is_gzip), fields
        )


def open_export(path: str, asked: str | None, files: Ledger) -> Export:
    """`asked` is --format. It may not contradict the name, and a name that ends in .gz is always compressed."""
    suffix, is_gzip = split_suffix(path)
    named = next((sink for sink in SINKS if suffix in sink.suffixes), RAW)
    if asked is None:
        return Export(output=files.writes(FileOutput(path, _EXPORT)), sink=named, is_gzip=is_gzip, is_asked=False)
    sink = next(sink for sink in SINKS if sink.name == asked.removesuffix(".gz"))
    if named not in (sink, RAW):  # .bin and its like promise no format
        message = f"--format {asked} contradicts the name {path}, which means {named.name}"
        raise usage(message, f"End the name in {sink.suffixes[0]}, or leave out --format.", "--format")
    output = files.writes(FileOutput(path, None))
    if asked.endswith(".gz") and named is not RAW and not (is_gzip or output.direct or sink is TFRECORD):
        raise usage(f"--format {asked} compresses, and {path} does not say so", "Add .gz to the name.", "--format")
    return Export(output=output, sink=sink, is_gzip=is_gzip or asked.endswith(".gz"), is_asked=True)
