"""Decoding a field of fixed-length records inside a graph, so that it happens on the device that holds them."""

from __future__ import annotations

from tfctl.findings import usage
from tfctl.records.layout import Field, Layout
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Type

_UINT8, _INT8 = Type("uint8"), Type("int8")


def add_field(builder: Builder, rows: str, layout: Layout, field: Field) -> str:
    """The field's values for all the uint8 `rows`, in order but not yet in the field's shape."""
    if not field.is_numeric or field.dtype == "int24":
        raise usage(f"a {field.dtype} field cannot be fed to a model", "", "--feed", "dtype-mismatch")
    raw = rows
    if field.bytes < layout.record_bytes:
        begin = builder.constant("field/begin", [0, dict(layout.placed())[field]], "int32")
        extent = builder.constant("field/size", [-1, field.bytes], "int32")
        # A GPU slices int8 but not uint8, for which the whole batch would go back to the host.
        raw = builder.add("Bitcast", "field/signed", [raw], T=_UINT8, type=_INT8)
        raw = builder.add("Slice", "field/slice", [raw, begin, extent], T=_INT8, Index=Type("int32"))
        raw = builder.add("Bitcast", "field/bytes", [raw], T=_INT8, type=_UINT8)
    if field.dtype == "uint8":
        return raw
    if field.dtype == "bool":
        return builder.cast("field/value", raw, "uint8", "bool")
    size = dtypes.size(field.dtype)
    if size > 1:
        if field.big_endian:
            raw = _add_swap(builder, raw, size // 2 if field.dtype.startswith("complex") else size)
        raw = builder.reshape("field/elements", raw, "uint8", [-1, size])
    return builder.add("Bitcast", "field/value", [raw], T=_UINT8, type=Type(field.dtype))


def _add_swap(builder: Builder, raw: str, word_bytes: int) -> str:
    words = builder.reshape("field/words", raw, "uint8", [-1, word_bytes])
    return builder.add("ReverseV2", "field/swapped", [words, builder.constant("field/axis", [1], "int32")], T=_UINT8)
