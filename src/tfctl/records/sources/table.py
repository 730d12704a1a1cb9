"""Every format of record files, and opening them. A new one is a file beside this, and a row here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from tfctl.files.random_access import Input
from tfctl.findings import Exit, TfctlError, usage, warning
from tfctl.records.layout import check_layout
from tfctl.records.options import RecordOptions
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


#: The first that recognises the files reads them.
FORMATS = (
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
) -> Iterator[Source]:
    """`whole` is for an export or a score. Without --salvage, data that does not fit its layout is then refused."""
    check_layout(options.layout)
    if [*paths, options.labels].count("-") > 1:
        raise usage("standard input can be read only once")
    with ExitStack() as stack:
        inputs = [stack.enter_context(closing(Input(path))) for path in paths]
        chosen = next(each for each in FORMATS if each.recognises(inputs, options))
        source = chosen.open(
            inputs, Opening(options=options, stack=stack, parse_all=parse_all, reader=reader, rereads=rereads)
        )
        if options.labels is not None:
            inputs.append(stack.enter_context(closing(Input(options.labels))))
            source = with_labels(source, inputs[-1], stack)
        if whole and not options.salvage:
            _refuse_misfits(source, inputs)
        yield source
        if whole and not options.salvage:  # a pipe's end is only known now
            _refuse_misfits(source, inputs)
