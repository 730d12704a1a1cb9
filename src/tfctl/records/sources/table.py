"""Every format of record files, and opening them. A new one is a file beside this, and a row here."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

from tfctl.files.random_access import Input
from tfctl.findings import Exit, TfctlError, bad_file, usage, warning
from tfctl.records.layout import check_layout
from tfctl.records.options import RecordOptions
from tfctl.records.sources.columns.from_folder import are_folders, open_folders
from tfctl.records.sources.columns.joining import open_columns
from tfctl.records.sources.fixed_length import open_fixed_length
from tfctl.records.sources.labels import with_labels
from tfctl.records.sources.reader_op import Reader
from tfctl.records.sources.source import Opening, Source
from tfctl.records.sources.tfrecords import are_tfrecords, open_tfrecords

#: The warnings which say that the records may not be those of the file.
_MISFITS = ("partial-record", "count-mismatch", "header-too-large", "wrong-format", "trailing-data")


class SourceFormat(NamedTuple):
    recognises: Callable[[Sequence[Input], RecordOptions], bool]
    open: Callable[[Sequence[Input], Opening], Source]


def _are_tables(name: str, signature: bytes, inputs: Sequence[Input], options: RecordOptions) -> bool:
    """Layout flags read any file as fixed-length records."""
    fitting = [file for file in inputs if re.search(name, file.path, re.IGNORECASE) and file.head.startswith(signature)]
    if not fitting or options.layout.says_record_size or options.layout.preset:
        return False
    if other := next((file for file in inputs if file not in fitting), None):
        message = f"{other.name} is not of the same format as {fitting[0].name}"
        raise bad_file("wrong-format", message, "Read the files one at a time.", other.path)
    return True


def _open_tables(format: str, inputs: Sequence[Input], opening: Opening) -> Source:
    """Each format's `read_table` is imported only now, since pyarrow is slow to load."""
    reader = importlib.import_module(f"tfctl.records.sources.columns.from_{format}")
    return open_columns(format, [reader.read_table(file, opening) for file in inputs], opening)


#: The first that recognises the files reads them.
FORMATS = (
    SourceFormat(are_folders, open_folders),
    SourceFormat(partial(_are_tables, r"\.[ct]sv(\.gz)?$", b""), partial(_open_tables, "csv")),
    SourceFormat(partial(_are_tables, "", b"PAR1"), partial(_open_tables, "parquet")),
    SourceFormat(partial(_are_tables, r"\.npz$", b"PK"), partial(_open_tables, "npz")),
    SourceFormat(are_tfrecords, open_tfrecords),
    SourceFormat(lambda inputs, options: True, open_fixed_length),
)


def _refuse_misfits(source: Source, inputs: Sequence[Input]) -> None:
    faults = [finding for finding in source.findings() if finding.severity == "warning" and finding.code in _MISFITS]
    faults += [
        warning("corrupt", f"{file.name} changed while it was read", "", file.path)
        for file in inputs
        if file.has_changed()
    ]
    if faults:
        advice = "To go on with what can be read, add: --salvage"
        raise TfctlError(Exit.BAD_FILE, *(each.at("error").with_hint([*each.hint_lines, advice]) for each in faults))


@contextmanager
def open_source(
    paths: Sequence[str],
    options: RecordOptions,
    *,
    parse_all: bool = False,
    whole: bool = False,
    reader: Reader | None = None,
    rereads: bool = False,
    as_text: Collection[str] = (),
) -> Iterator[Source]:
    """`whole` is for an export or a score. Without --salvage, data that does not fit its layout is then refused."""
    check_layout(options.layout)
    if [*paths, options.labels].count("-") > 1:
        raise usage("standard input can be read only once")
    with ExitStack() as stack:
        inputs = [stack.enter_context(closing(Input(path, may_be_folder=True))) for path in paths]
        chosen = next(each for each in FORMATS if each.recognises(inputs, options))
        source = chosen.open(
            inputs,
            Opening(options=options, stack=stack, parse_all=parse_all, reader=reader, rereads=rereads, as_text=as_text),
        )
        if options.labels is not None:
            inputs.append(stack.enter_context(closing(Input(options.labels))))
            source = with_labels(source, inputs[-1], stack)
        if whole and not options.salvage:
            _refuse_misfits(source, inputs)
        yield source
        if whole and not options.salvage:  # a pipe's end is only known now
            _refuse_misfits(source, inputs)
