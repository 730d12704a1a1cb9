"""Decoding a field of a batch inside a graph, so that it happens on the device that holds it."""

from __future__ import annotations

from dataclasses import replace

from tfctl.findings import usage
from tfctl.records.declared_features import Storage
from tfctl.records.layout import Field, Layout
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Dims, Shapes, Type, Types
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import TensorSpec

_UINT8, _INT8 = Type("uint8"), Type("int8")


def add_field(builder: Builder, rows: str, layout: Layout, field: Field) -> str:
    """The field's values for all the uint8 `rows`, in order but not yet in the field's shape."""
    if field.dtype == "int24":
        raise usage(
            "TensorFlow has no int24, so a model cannot take that field",
            "Export it as .npy first.",
            "--feed",
            "dtype-mismatch",
        )
    raw = rows
    if field.bytes < layout.record_bytes:
        begin = builder.constant([0, dict(layout.placed())[field]], "int32", name="field/begin")
        extent = builder.constant([-1, field.bytes], "int32", name="field/size")
        # A GPU slices int8 but not uint8, for which the whole batch would go back to the host.
        raw = builder.add("Bitcast", "field/signed", [raw], T=_UINT8, type=_INT8)
        raw = builder.add("Slice", "field/slice", [raw, begin, extent], T=_INT8, Index=Type("int32"))
        raw = builder.add("Bitcast", "field/bytes", [raw], T=_INT8, type=_UINT8)
    if field.dtype == "uint8":
        return raw
    if not field.is_numeric:
        return _add_strings(builder, raw, field)
    if field.dtype == "bool":
        return builder.cast(raw, "bool", source="uint8", name="field/value")
    size = dtypes.size(field.dtype)
    if size > 1:
        if field.big_endian:
            raw = _add_swap(builder, raw, size // 2 if field.dtype.startswith("complex") else size)
        raw = builder.reshape(raw, [-1, size], dtype="uint8", name="field/elements")
    return builder.add("Bitcast", "field/value", [raw], T=_UINT8, type=Type(field.dtype))


def add_substring(builder: Builder, strings: str, start: int, length: int) -> str:
    """A length of -1 takes the rest. Like all that works on strings, it has a CPU kernel only."""
    host = Place(builder.device).host
    limits = [
        builder.constant(value, "int32", name=f"substring/{n}", device=host) for n, value in enumerate((start, length))
    ]
    return builder.add("Substr", "substring", [strings, *limits], host, T=Type("int32"))


def add_feature(builder: Builder, examples: str, name: str, dtype: str, shape: tuple[int, ...]) -> str:
    """A feature that every one of the serialized `examples` must have, in this shape."""
    host = Place(builder.device).host
    nothing = builder.constant([], "string", name="feature/nothing", device=host)
    key = builder.constant([name.encode()], "string", name="feature/key", device=host)
    no_default = builder.constant([], dtype, name="feature/default", device=host)
    return builder.add(
        "ParseExampleV2",
        "feature/value",
        [examples, nothing, nothing, key, nothing, no_default],
        host,
        Tdense=Types([dtype]),
        num_sparse=0,
        sparse_types=Types([]),
        ragged_value_types=Types([]),
        ragged_split_types=Types([]),
        dense_shapes=Shapes([shape]),
    )


def add_check(builder: Builder, tensor: str, dtype: str, holds: str, message: str) -> str:
    """The same tensor, once all of `holds` is found true."""
    flat = builder.reshape(holds, [-1], dtype="bool", name="check/flat")
    every = builder.add("All", "check/all", [flat, builder.constant(0, "int32", name="check/axis")])
    said = builder.constant(
        message.encode(errors="replace"), "string", name="check/message", device=Place(builder.device).host
    )
    check = builder.add("Assert", "check", [every, said], T=Types(["string"]))
    return builder.add("Identity", "checked", [tensor, "^" + check], T=Type(dtype))


def add_exact_cast(builder: Builder, tensor: str, source: str, target: str) -> str:
    """A cast that fails the run where `dtypes.changed_by_cast` would say so."""
    cast = builder.cast(tensor, target, source=source, name="cast")
    if source == target or dtypes.always_fits(source, target):
        return cast
    back = builder.cast(cast, source, source=target, name="cast/back")
    if dtypes.may_round(source, target):
        if not dtypes.is_float(source):
            return cast
        before, after = (builder.add("IsFinite", "cast/finite", [each], T=Type(source)) for each in (tensor, back))
        holds = builder.add("Equal", "cast/same", [before, after], T=Type("bool"))
    else:
        holds = builder.add("Equal", "cast/same", [tensor, back], T=Type(source))
    if source.startswith("uint") != target.startswith("uint") and "int" in source and "int" in target:
        signed, dtype = (cast, target) if source.startswith("uint") else (tensor, source)  # -1 and 255 share their bits
        positive = builder.add(
            "GreaterEqual", "cast/positive", [signed, builder.constant(0, dtype, name="cast/zero")], T=Type(dtype)
        )
        holds = builder.add("LogicalAnd", "cast/fits", [holds, positive])
    return add_check(builder, cast, target, holds, f"a {source} value does not fit in {target}")


def add_packed(builder: Builder, strings: str, field: Field, storage: Storage) -> str:
    """The values of a feature that is one string of their bytes."""
    if storage.prefix:
        starts = add_substring(builder, strings, 0, len(storage.prefix))
        prefix = builder.constant(storage.prefix, "string", name="tensor/prefix", device=Place(builder.device).host)
        same = builder.add("Equal", "tensor/same", [starts, prefix], Place(builder.device).host, T=Type("string"))
        strings = add_check(builder, strings, "string", same, f"'{field.name}' differs in dtype or shape")
        strings = add_substring(builder, strings, len(storage.prefix), -1)
    rows = builder.add("DecodeRaw", "feature/bytes", [strings], Place(builder.device).host, out_type=_UINT8)
    sized = builder.add("EnsureShape", "feature/sized", [rows], T=_UINT8, shape=Dims([None, field.bytes]))
    stored = replace(field, big_endian=storage.big_endian)
    return add_field(builder, sized, Layout(field.bytes, fields=(stored,)), stored)


def _add_strings(builder: Builder, raw: str, field: Field) -> str:
    """No op turns bytes into a string, so each byte is looked up, and those of a row are joined."""
    host, width, int32 = Place(builder.device).host, field.shape[-1], Type("int32")
    codes = builder.cast(
        builder.reshape(raw, [-1, width], dtype="uint8", name="field/rows"), "int32", source="uint8", name="field/codes"
    )
    letters = builder.constant([bytes([code]) for code in range(256)], "string", name="field/letters", device=host)
    zero, one = (builder.constant(axis, "int32", name="field/axis") for axis in (0, 1))
    spelt = builder.add(
        "GatherV2", "field/spelt", [letters, codes, zero], host, Tparams=Type("string"), Tindices=int32, Taxis=int32
    )
    joined = builder.add("ReduceJoin", "field/joined", [spelt, one], host)
    if field.dtype == "bytes":
        return joined
    # A string is padded with zero bytes, and ends with its last other one.
    ends = builder.constant(list(range(1, width + 1)), "int32", name="field/ends")
    used = builder.add("Mul", "field/used", [builder.add("Sign", "field/sign", [codes], T=int32), ends], T=int32)
    lengths = builder.add("Max", "field/lengths", [used, one], T=int32)
    starts = builder.add("ZerosLike", "field/starts", [lengths], T=int32)
    return builder.add("Substr", "field/value", [joined, starts, lengths], host, T=int32)


def column_spec(name: str, field: Field) -> TensorSpec:
    """Of what `add_field` gives for one record."""
    return TensorSpec(name, field.dtype if field.is_numeric else "string", field.value_shape)


def _add_swap(builder: Builder, raw: str, word_bytes: int) -> str:
    words = builder.reshape(raw, [-1, word_bytes], dtype="uint8", name="field/words")
    return builder.add(
        "ReverseV2", "field/swapped", [words, builder.constant([1], "int32", name="field/axis")], T=_UINT8
    )
