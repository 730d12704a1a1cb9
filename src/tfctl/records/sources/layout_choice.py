"""The layout of one input, from the flags and from the input's own header."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfctl.files import formats
from tfctl.files.random_access import HEAD_BYTES
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB
from tfctl.records import presets, suggestions
from tfctl.records.layout import Field, Layout
from tfctl.records.options import LayoutOptions
from tfctl.records.periods import find_periods
from tfctl.records.sources.record_data import RecordData

#: So much of a file is searched for a period when no layout is given.
_SEARCHED_BYTES = 4 * MIB


@dataclass(frozen=True)
class Choice:
    layout: Layout
    #: None if the flags alone give the layout. `preset` is then empty.
    preset_name: str | None
    preset: presets.Preset
    #: How many records the header says that there are, unless the flags overrule it.
    announced: int | None


def preset_name(data: RecordData, request: LayoutOptions) -> str | None:
    if request.preset:
        return request.preset
    own = presets.recognise(data.head)
    if not request.says_record_size:
        return own
    keeps_header = request.fields and "header_bytes" not in request.sizes
    return own if own and keeps_header and _has_sound_header(data, own) else None


def _has_sound_header(data: RecordData, name: str) -> bool:
    """Raw data often starts with IDX's four bytes by chance, so there the file's size must agree too."""
    if not data.is_measured:
        return True
    try:
        preset = presets.read_preset(name, data.read_at, data.size, data.name)
    except TfctlError:
        return False
    return name != "idx" or data.size == preset.announced_bytes


def _no_layout(data: RecordData, request: LayoutOptions) -> TfctlError:
    header_bytes, data_bytes = request.sizes.get("header_bytes", 0), None
    if data.is_measured or len(data.head) < HEAD_BYTES:
        size = data.size or len(data.head)
        data_bytes = max(0, size - header_bytes - request.sizes.get("footer_bytes", 0))
    periods = find_periods(data.read_at(header_bytes, _SEARCHED_BYTES)[:data_bytes], data_bytes)
    message = f"{data.name} has no header that tells its layout"
    hint = suggestions.for_no_layout(periods, data_bytes, header_bytes)
    if known := formats.identify(data.head):
        message, hint = f"{data.name} is {known.name}, with no known record layout", [known.advice, *hint]
        if known.is_packed:
            hint, periods = [known.advice], []
    return suggestions.UnknownLayout(message, hint, data.path, periods)


def _fields(request: LayoutOptions, preset: presets.Preset, record_bytes: int) -> tuple[Field, ...]:
    if not request.fields and record_bytes != preset.record_bytes:
        return ()  # the preset's fields no longer describe the record
    if not request.fields and request.big_endian is None:
        return preset.fields
    big_endian = request.big_endian
    if big_endian is None:
        big_endian = any(each.big_endian for each in preset.fields)
    return tuple(replace(each, big_endian=big_endian) for each in request.fields or preset.fields)


def choose_layout(data: RecordData, request: LayoutOptions) -> Choice:
    """The flags win over the preset."""
    name = preset_name(data, request)
    is_unknown = not name and not request.says_record_size
    if not data.head and (is_unknown or name in presets.WITH_HEADER):
        raise bad_file("empty-file", f"{data.name} is empty", "", data.path)
    if is_unknown:
        raise _no_layout(data, request)
    preset = presets.read_preset(name, data.read_at, data.size, data.name) if name else presets.Preset(fields=())
    record_bytes = request.sizes.get("record_bytes", sum(each.bytes for each in request.fields or preset.fields))
    preset_footer = max(0, data.size - preset.end) if preset.end else 0
    layout = Layout(
        record_bytes=record_bytes,
        header_bytes=request.sizes.get("header_bytes", preset.header_bytes),
        footer_bytes=request.sizes.get("footer_bytes", preset_footer),
        hop_bytes=request.sizes.get("hop_bytes", 0),
        encoding=data.encoding,
        fields=_fields(request, preset, record_bytes),
    ).checked()
    follows_header = record_bytes == preset.record_bytes and request.sizes.keys() <= {"record_bytes"}
    return Choice(layout=layout, preset_name=name, preset=preset, announced=preset.count if follows_header else None)
