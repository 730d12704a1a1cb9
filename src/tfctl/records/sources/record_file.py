"""One input of the reader op, and the checks that its layout suits its bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tfctl.files import formats
from tfctl.files.random_access import Input
from tfctl.findings import bad_file, note, warning
from tfctl.notation import KIB, count
from tfctl.records import presets, suggestions
from tfctl.records.options import LayoutOptions
from tfctl.records.periods import LEAST_RECORDS, find_periods
from tfctl.records.sources.layout_choice import choose_layout, preset_name
from tfctl.records.sources.record_data import RecordData, Segment

#: So much of a file is searched for a period, to check the record size that was given.
_CHECKED_BYTES = 256 * KIB


class RecordFile:
    """It is checked before TensorFlow sees it. Only a pipe that may be endless is checked after it was read."""

    def __init__(
        self, opened: Input, request: LayoutOptions, scratch: Callable[[], str], may_stream: bool, checks_period: bool
    ) -> None:
        self.path, self.name = opened.path, opened.name
        self._data = data = RecordData(opened, request.encoding, scratch)
        needs_size = data.encoding or preset_name(data, request) in presets.WITH_HEADER
        self._is_streaming = data.is_pipe and may_stream and not needs_size
        if not self._is_streaming:
            data.measure()
        self.is_pipe, self.has_empty_member = data.is_pipe, data.has_empty_member
        self.findings = list(data.findings)
        self.records_read = 0
        #: The likely record sizes, best first, if they were looked for.
        self.periods: list[int] = []
        self._choice = choice = choose_layout(data, request)
        self.layout, self.sample_rate = choice.layout, choice.preset.sample_rate
        self._checks_period = checks_period and request.says_record_size and not choice.preset_name
        self._check_format()
        if not self._is_streaming:
            self._check_fit()

    @property
    def records(self) -> int | None:
        """None while a pipe is still being read."""
        return None if self._is_streaming else self.layout.count(self._data.size)

    @property
    def unread_bytes(self) -> int:
        """All that follows the last record."""
        layout = self.layout
        return self._data.size - layout.header_bytes - ((self.records or 0) - 1) * layout.step - layout.record_bytes

    @property
    def trailing_bytes(self) -> int:
        return 0 if self._is_streaming else self.layout.trailing(self._data.size)

    def segments(self, on_server: bool) -> Iterator[Segment]:
        yield from self._data.segments(self.layout, on_server)
        if self._is_streaming:
            self._is_streaming = False
            self._check_fit()

    def _warn(self, code: str, message: str, hint: str = "") -> None:
        self.findings.append(warning(code, message, hint, self.path))

    def _check_format(self) -> None:
        if self._choice.preset.is_unfinished:
            message = f"the header of {self.name} does not give the size of its samples, so all that follows it is read"
            hint = "It was written to a pipe, or its writer was stopped early."
            self.findings.append(note("count-mismatch", message, hint, self.path))
        if own := presets.recognise(self._data.head):
            is_likely = own != "idx" or self._data.head[4:6] == b"\0\0"  # raw data often has IDX's four bytes by chance
            if is_likely and own != self._choice.preset_name and not self.layout.header_bytes:
                message = f"{self.name} starts with a header in {own.upper()} format, which is being read as a record"
                self._warn("wrong-format", message, f"Use --preset {own}, or give --header-bytes.")
        elif not self._data.findings and (known := formats.identify(self._data.head)):
            message = f"{self.name} looks like {known.name}, so these records are probably junk"
            self._warn("wrong-format", message, known.advice)

    def _check_period(self) -> None:
        layout = self.layout
        data_bytes = self._data.size - layout.header_bytes - layout.footer_bytes
        sample = self._data.read_at(layout.header_bytes, min(data_bytes, _CHECKED_BYTES))
        fits = data_bytes % layout.record_bytes == 0
        if fits and len(sample) < LEAST_RECORDS * layout.record_bytes:
            return  # a pattern within a few records says nothing about their size
        self.periods = find_periods(sample, data_bytes, exact_only=fits)
        if suggestions.contradicts(layout.record_bytes, self.periods):
            message = (
                f"the bytes of {self.name} repeat a pattern every {self.periods[0]:,} bytes, "
                f"but a record was given {layout.record_bytes:,}"
            )
            flags = suggestions.flags_for(self.periods[0], data_bytes, layout.header_bytes)
            self.findings.append(
                note("period-mismatch", message, f"Check the layout. The bytes suggest: {flags}", self.path)
            )

    def _check_fit(self) -> None:
        layout, size, announced = self.layout, self._data.size, self._choice.announced
        too_few = f"{self.name} has {count(size, 'byte')}, too few for a header of {layout.header_bytes:,}"
        if layout.header_bytes > size:
            raise bad_file("header-too-large", too_few, "Check --header-bytes.", self.path)
        if layout.header_bytes + layout.footer_bytes > size:
            message = f"{too_few} and a footer of {layout.footer_bytes:,}"
            self._warn("header-too-large", message, "Check --footer-bytes.")
        if size == 0:
            self._warn("empty-file", f"{self.name} is empty")
        held = layout.count(size)
        if announced is not None and announced != held:
            message = f"the header of {self.name} announces {count(announced, 'record')}, but it holds {held:,}"
            self._warn("count-mismatch", message, "The file was cut short, or something was appended to it.")
        if self._checks_period and not layout.hop_bytes and not self.findings:
            self._check_period()
        trailing = layout.trailing(size)
        if trailing and held and layout.is_sliding:  # windows rarely end with the data
            message = f"{self.name} has {count(trailing, 'byte')} after the last whole window, left unread"
            self.findings.append(note("partial-record", message, "", self.path))
        elif trailing:
            message = f"{self.name} ends with {count(trailing, 'byte')} of a partial record, left unread"
            hint = suggestions.for_partial_record(layout, size, self.periods) if announced is None else ""
            self._warn("partial-record", message, hint)
