"""From paths and flags to a `Source`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from tfctl.files.random_access import Input
from tfctl.findings import Exit, TfctlError, bad_file, usage, warning
from tfctl.records.layout import LayoutRequest
from tfctl.records.sources.fixed_length import FixedLengthSource
from tfctl.records.sources.labels import LabelFile, LabelledSource
from tfctl.records.sources.selection import Selection
from tfctl.records.sources.source import Source
from tfctl.records.sources.tfrecord_file import TFRecordFile, is_tfrecord
from tfctl.records.sources.tfrecords import TFRecordSource

#: The warnings which say that the records may not be those of the file.
_MISFITS = ("partial-record", "count-mismatch", "header-too-large", "wrong-format", "trailing-data")


def _are_tfrecords(inputs: Sequence[Input], layout: LayoutRequest, salvage: bool) -> bool:
    if layout.sizes or layout.preset:
        return False
    verdicts = [is_tfrecord(file, layout.encoding, salvage and not layout.fields) for file in inputs]
    if not any(verdicts):
        return False
    for file, verdict in zip(inputs, verdicts, strict=True):
        if file.head and not verdict:
            message = f"{file.name} is not a TFRecord file, as {inputs[verdicts.index(True)].name} is"
            raise bad_file("wrong-format", message, "Read the files one at a time.", file.path)
    return True


def _refuse_misfits(records: FixedLengthSource | TFRecordSource, inputs: Sequence[Input]) -> None:
    faults = [
        finding for finding in records.file_findings if finding.severity == "warning" and finding.code in _MISFITS
    ]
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
    layout: LayoutRequest,
    selection: Selection,
    *,
    labels: str | None = None,
    salvage: bool = False,
    parse_all: bool = False,
    whole: bool = False,
) -> Iterator[Source]:
    """TFRecords if the files are such and no size or preset is given, and fixed-length records otherwise.

    The fields of a large TFRecord file come from its first records, unless `parse_all` is set. Set it if every record
    is to be decoded, or a feature that only later ones have would be left out.

    `whole` is for an export or a score. Without `salvage`, data that does not fit its layout is then refused.
    """
    if [*paths, labels].count("-") > 1:
        raise usage("standard input can be read only once")
    count_all = labels is not None
    with ExitStack() as stack:
        inputs = [stack.enter_context(closing(Input(path))) for path in paths]
        records: FixedLengthSource | TFRecordSource
        if _are_tfrecords(inputs, layout, salvage):
            files = [TFRecordFile(file, layout.encoding, salvage) for file in inputs]
            records = TFRecordSource(files, selection, count_all, parse_all, layout)
        else:
            records = stack.enter_context(FixedLengthSource(inputs, layout, selection, count_all))
        source: Source = records
        if labels is not None:
            assert records.available is not None
            inputs.append(stack.enter_context(closing(Input(labels))))
            label_file = LabelFile(inputs[-1], records.available, stack)
            label_file.check_count(records)
            source = LabelledSource(records, label_file)
        if whole and not salvage:
            _refuse_misfits(records, inputs)
        yield source
        if whole and not salvage:  # a pipe's end is only known now
            _refuse_misfits(records, inputs)
