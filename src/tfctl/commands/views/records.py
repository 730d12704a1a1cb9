"""Tables for `read-records`."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

from tfctl.commands.views.devices import unless_default
from tfctl.display.console import bar, facts, show_number, show_seconds, table
from tfctl.notation import MIB, count, listing, show_shape, show_size
from tfctl.records.layout import Field, Layout
from tfctl.records.suggestions import Suggestions

if TYPE_CHECKING:
    from tfctl.records.features import FoundFeature
    from tfctl.records.head import HeadRecord
    from tfctl.records.moments import ColumnStats
    from tfctl.records.read_records import RecordsReport
    from tfctl.records.stats import FieldStats

#: With more features than this, each gets a row in place of a column.
_MOST_FEATURE_COLUMNS = 4
_MOST_FEATURES = 50
_MOST_TEXT = 60
_FORMATS = {"csv": "CSV", "parquet": "Parquet", "npz": "NumPy arrays", "pictures": "a folder of pictures"}
_MOST_COLUMN_ROWS = 16
_DUMPED_BYTES = 16
#: Significant digits. Six would show Unix times that are minutes apart as one number.
_DIGITS, _DOUBLE_DIGITS = 6, 15


def _layout(layout: Layout) -> str:
    sizes = {"header": layout.header_bytes, "footer": layout.footer_bytes, "hop": layout.hop_bytes}
    parts = [f"{layout.record_bytes:,}-byte records"]
    parts += [f"{name} {size:,}" for name, size in sizes.items() if size]
    if layout.encoding:
        parts.append(layout.encoding.lower())
    return ", ".join(parts)


def _tfrecord_layout(report: RecordsReport) -> str:
    parts = ["TFRecord", report.layout.encoding.lower()]
    if report.features:
        parts.append("SequenceExamples" if any(feature.sequence for feature in report.features) else "Examples")
    if report.records:
        parts.append(f"records of up to {count(report.layout.record_bytes, 'byte')}")
        parts.append("damage left out" if report.damage else "checksums verified")
    return ", ".join(filter(None, parts))


def _show_features(features: list[FoundFeature], parsed: int, records: int) -> None:
    rows = []
    for feature in features:
        dtype = feature.dtype if feature.content in (None, "text") else f"{feature.dtype} ({feature.content})"
        shape = show_shape(feature.shape) + (", in steps" if feature.sequence else "")
        if None in feature.shape:
            shape += f" ({feature.min_length:,} to {count(feature.max_length, 'value')})"
        rows.append([feature.name, dtype, shape, f"{feature.records:,}"])
    title = "Features" if parsed == records else f"Features of the first {parsed:,} records (--stats parses them all)"
    table(title, ["name", "dtype", "shape", ">records"], rows, most=_MOST_FEATURES)


def _type(field: Field) -> str:
    text = field.dtype
    if field.big_endian and field.bytes > math.prod(field.shape):
        text += " big-endian"
    if field.shape and not (field.width_varies and not field.value_shape):
        text += f", {show_shape(field.shape)}"
    return f"{field.name} ({text})"


def _amount(report: RecordsReport) -> str:
    text = f"{count(report.records, 'record')}, {show_size(report.bytes)}, in {show_seconds(report.seconds)}"
    if report.bytes >= 64 * MIB:
        text += f" at {show_size(int(report.bytes / report.seconds))}/s"
    return text


def _hex_dump(record: HeadRecord) -> list[str]:
    """The first bytes in hexadecimal, and as ASCII with a dot for any other byte."""
    data = bytes.fromhex(record.hex[: 2 * _DUMPED_BYTES])
    more = " ..." if len(record.hex) > 2 * _DUMPED_BYTES else ""
    return [data.hex(" ") + more, "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)]


def _digits(field: Field) -> int:
    return _DOUBLE_DIGITS if field.dtype in ("float64", "complex128") else _DIGITS


def _value(value: object, digits: int) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(_value(part, digits) for part in value) + "]"
    return f"{value:.{digits}g}" if isinstance(value, float) else show_number(value)


def _cell(record: HeadRecord, field: Field, most: int) -> str:
    value = (record.values or {})[field.name]
    if value is None:
        return "-"
    length = record.lengths[field.name]
    if field.name in record.sizes:
        what = "image" if field.is_image else "binary string"
        return f"<{what if length == 1 else count(length, what)}, {show_size(record.sizes[field.name])}>"
    if not field.value_shape:
        return _value(value, _digits(field))
    text = " ".join(_value(each, _digits(field)) for each in value[:most])
    return text + " ..." if length > most else text or "[]"


def _value_cells(record: HeadRecord, fields: tuple[Field, ...]) -> list[str]:
    values_a_row = 12 if all("int" in field.dtype for field in fields) else 6
    return [_cell(record, field, max(2, values_a_row // len(fields))) for field in fields]


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _MOST_TEXT or '"' not in cell else cell[: _MOST_TEXT - 4] + " ..."


def _column_title(field: Field) -> str:
    """A leading > would be taken as the column's alignment."""
    return " " + field.name if field.name.startswith(">") else field.name


def _key(record: HeadRecord, report: RecordsReport) -> str:
    return os.path.basename(record.key) if len(report.files) > 1 else record.key.rpartition(":")[2]


def _show_head_by_feature(report: RecordsReport) -> None:
    rows = []
    for record in report.head:
        present = [field for field in report.fields if field.name in record.lengths][:_MOST_FEATURES]
        cells = [[field.name, _shortened(_cell(record, field, 4))] for field in present] or [["-", ""]]
        rows += [["" if number else _key(record, report), *row] for number, row in enumerate(cells)]
    table("First records", [">record", "feature", "values"], rows)


def _show_head(report: RecordsReport) -> None:
    if (report.features or report.input_format in _FORMATS) and len(report.fields) > _MOST_FEATURE_COLUMNS:
        _show_head_by_feature(report)
        return
    rows = []
    for record in report.head:
        cells = _value_cells(record, report.fields) if report.fields else _hex_dump(record)
        rows.append([_key(record, report), *(cells if report.features is None else map(_shortened, cells))])
    titles = [_column_title(field) for field in report.fields] or ["bytes", "text"]
    table("First records", [">record", *titles], rows)


def _figures(of: FieldStats | ColumnStats, field: Field) -> list[str]:
    digits = _digits(field)
    if field.is_integer and of.mean is not None:  # the mean keeps its whole part
        digits = max(digits, len(f"{abs(of.mean):.0f}"))
    figures = ["" if value is None else _value(value, digits) for value in (of.min, of.max, of.mean)]
    return [*figures, "" if of.std is None else show_number(of.std)]


def _show_stats(stats: dict[str, FieldStats], fields: tuple[Field, ...]) -> None:
    titles = [">min", ">max", ">mean", ">std"]
    # Records with no layout are one field of bytes, which the report does not list.
    fields = fields or tuple(Field(name, "uint8") for name, figures in stats.items() if figures.min is not None)
    numeric = [(field, stats[field.name]) for field in fields if field.is_numeric and field.name in stats]
    rows = [[field.name, *_figures(figures, field), f"{figures.nan:,}"] for field, figures in numeric]
    table("Statistics", ["field", *titles, ">NaN"], rows, empty="No field holds numbers.")
    for field, figures in numeric:
        name = field.name
        if len(figures.columns) > 1:
            kind = "channel" if len(field.value_shape) == 3 else "column"
            rows = [[str(number), *_figures(column, field)] for number, column in enumerate(figures.columns)]
            table(f"{kind.capitalize()}s of {name}", [f">{kind}", *titles], rows, most=_MOST_COLUMN_ROWS)
    for name, figures in stats.items():
        if figures.histogram:
            top = max(figures.histogram.values())
            rows = [[value, f"{n:,}", bar(n / top, 30)] for value, n in figures.histogram.items()]
            table(f"Values of {name}", [">value", ">records", " "], rows, most=20)


def show_records(report: RecordsReport | Suggestions) -> None:
    if isinstance(report, Suggestions):  # the error's hint has them
        return
    is_tfrecord = report.input_format == "tfrecord"
    facts(
        ("read", _amount(report)),
        (
            "layout",
            _tfrecord_layout(report) if is_tfrecord else _FORMATS.get(report.input_format) or _layout(report.layout),
        ),
        ("classes", listing(report.classes or (), 12)),
        ("fields", "" if is_tfrecord else ", ".join(map(_type, report.fields))),
        ("sample rate", report.sample_rate and f"{report.sample_rate:,} Hz"),
        ("device", unless_default(report.device)),
        ("sha256", report.sha256),
        ("verified", "" if report.bad_records != [] else "every record parses and decodes"),
        (
            "shared",
            report.overlap
            and f"{count(report.overlap.records, 'record')}, by {listing(report.overlap.by) or 'their bytes'}",
        ),
        ("export", report.output and f"as {report.output_format}"),
    )
    if len(report.files) > 1 and report.input_format != "fixed-length":
        table("Files", ["path", ">records"], ((file.path, f"{file.records:,}") for file in report.files), most=20)
    elif len(report.files) > 1:
        rows = ((file.path, f"{file.records:,}", file.trailing_bytes) for file in report.files)
        table("Files", ["path", ">records", ">trailing bytes"], rows, most=20)
    if report.features and report.parsed_records:
        _show_features(report.features, report.parsed_records, report.records)
    _show_head(report)
    if report.stats:
        _show_stats(report.stats, report.fields)
    bad = ([each.path, each.record, each.field, each.problem] for each in report.bad_records or ())
    table("Bad records", ["file", ">record", "field", "problem"], bad, most=20)
    shared = (list(vars(each).values()) for each in (report.overlap.examples if report.overlap else ()))
    table("Shared records", ["file", ">record", "also in", ">record"], shared, most=10)
