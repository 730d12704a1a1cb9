"""The features of serialized Examples and SequenceExamples: which there are, and their values as columns."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import NOT_IN_JSON, bad_file, usage
from tfctl.notation import MAX_RANK, Namer, did_you_mean, listing, show_shape
from tfctl.records.declared_features import Storage, decode_feature
from tfctl.records.layout import Field
from tfctl.records.sources.source import Columns, objects
from tfctl.runtime import dtypes, protos
from tfctl.runtime.example_messages import DTYPE_OF_LIST, record_class

#: A feature of that name gives the shape of the one without it.
SHAPE_SUFFIX = "/shape"
MOST_FEATURES = 100_000
_IMAGE = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)|(?P<bmp>BM....\0{4})", re.S
)
IMAGE_FORMATS = tuple(_IMAGE.groupindex)


class Key(NamedTuple):
    #: "feature", "feature-list", "steps" (the lengths of a feature list's steps), or "payload" (not an Example).
    kind: str
    name: str
    dtype: str


PAYLOAD = Key("payload", "data", "string")
#: Stands for a feature with a name and no value at all, which TensorFlow's parser fails on.
VALUELESS = Key("valueless", "", "")


@dataclass(frozen=True)
class FoundFeature:
    name: str
    dtype: str
    #: None stands for a size that varies.
    shape: tuple[int | None, ...]
    #: The fewest and most values in a record that has the feature.
    min_length: int
    max_length: int
    #: How many records have it.
    records: int
    #: Whether it is a feature list of a SequenceExample. Its first dimension is then the steps.
    sequence: bool
    #: For strings: "text", "binary", "tensor" for a serialized one, or the format of an image.
    content: str | None
    #: The position of the first record that has it in another length than the first record does, or not at all.
    first_odd: int | None = field(metadata=NOT_IN_JSON)


def parse(payload: bytes) -> Any:
    """The message, or None if the bytes are not an Example. Many other messages parse as one with no features."""
    message = protos.parse(record_class(), payload)
    if message is None or message.context.feature or message.feature_lists.feature_list:
        return message
    return message if payload in (b"", b"\n\0") else None


def _as_field(data: bytes) -> bytes:
    """As field 1 of a message."""
    from google.protobuf.wrappers_pb2 import BytesValue

    return BytesValue(value=data).SerializeToString()


def _entries(payload: bytes) -> Iterator[tuple[Key, Sequence[Any]]]:
    """Each feature of a record with its values. Those of a feature list are flat."""
    message = parse(payload)
    if message is None:
        yield PAYLOAD, [payload]
        return
    by_name = message.context.feature
    for name in by_name:  # items() runs in Python, and is several times slower
        feature = by_name[name]
        if kind := feature.WhichOneof("kind"):
            yield Key("feature", name, DTYPE_OF_LIST[kind]), getattr(feature, kind).value
        elif _as_field(_as_field(name.encode())) in payload:
            yield VALUELESS, ()
    if message.HasField("feature_lists"):
        for name, steps in message.feature_lists.feature_list.items():
            for kind in {step.WhichOneof("kind") for step in steps.feature} - {None}:
                lists = [getattr(step, kind).value for step in steps.feature]
                yield Key("feature-list", name, DTYPE_OF_LIST[kind]), list(chain.from_iterable(lists))
                yield Key("steps", name, DTYPE_OF_LIST[kind]), [len(each) for each in lists]


def is_picture_file(data: bytes) -> bool:
    return _IMAGE.match(data) is not None


def _is_tensor(value: bytes) -> bool:
    tensor = protos.parse(protos.TensorProto, value) if value.startswith(b"\x08") else None
    return tensor is not None and tensor.HasField("tensor_shape") and bool(tensor.tensor_content)


def _content(value: bytes) -> str:
    if image := _IMAGE.match(value):
        return str(image.lastgroup)
    if _is_tensor(value):
        return "tensor"
    try:
        return "binary" if "\0" in value.decode() else "text"
    except UnicodeDecodeError:
        return "binary"


class _Tally:
    """What is known of one feature so far. Sizes are those of its strings, or of its steps."""

    def __init__(self, key: Key, position: int, length: int) -> None:
        self.key, self.records, self.values = key, 0, 0
        self.min_length = self.max_length = length
        self.min_size, self.max_size = 2**63, 0
        self.content = "text"
        self.first_odd: int | None = position or None

    def add(self, position: int, values: Sequence[Any]) -> None:
        length = len(values)
        if self.first_odd is None and (position != self.records or length != self.max_length):
            self.first_odd = self.records
        self.records += 1
        self.values += length
        if not self.min_length <= length <= self.max_length:
            self.min_length, self.max_length = min(self.min_length, length), max(self.max_length, length)
        if self.key.kind == "steps":
            self.min_size, self.max_size = min(self.min_size, *values), max(self.max_size, *values)
        elif self.key.dtype == "string":
            for value in values:
                self.min_size, self.max_size = min(self.min_size, len(value)), max(self.max_size, len(value))
                # One damaged file at the start does not make a feature of pictures a binary one.
                if self.content == "text" or (self.content == "binary" and is_picture_file(value)):
                    self.content = _content(value)


class Schema:
    """The features of some records, and the fields that they become."""

    def __init__(self, payloads: Iterable[bytes], declared: Sequence[Field] = ()) -> None:
        self._tallies: dict[Key, _Tally] = {}
        self._declared = {field.name: field for field in declared}
        #: By name: how a declared feature is stored, and the shapes that its records or a shape feature give.
        self.storages: dict[str, set[Storage]] = {}
        self._shapes: dict[str, set[tuple[int, ...]]] = {}
        #: The features whose shape feature differs between records in more than the first size.
        self.of_several_shapes: set[str] = set()
        self.first_valueless: int | None = None
        self.records = 0
        #: The position of the first record that is not an Example.
        self.first_other: int | None = None
        for payload in payloads:
            self._add(payload)
        if unknown := [name for name in self._declared if name not in self.storages and self.records]:
            hint = [did_you_mean(unknown[0], (key.name for key in self._tallies)), "--record-bytes reads any file raw."]
            raise usage(f"--field: the TFRecords have no feature '{unknown[0]}'", hint, "--field", "unknown-name")
        #: Whether no record has a feature. Then the one field is `data`, a record's bytes.
        self.is_opaque = self._tallies.keys() <= {PAYLOAD}
        self._names = Namer()
        self.features: list[FoundFeature] = []
        self._fields: dict[Key, Field] = {}
        if self.is_opaque:
            self._add_payload_field()
        else:
            for key in sorted(self._tallies, key=lambda key: (key.kind, key.name, -self._tallies[key].records, key)):
                if key.kind != "steps":
                    self._add_feature(key)
            self._apply_shapes()
        self.fields = list(self._fields.values())

    def _decoded(self, payload: bytes) -> Iterator[tuple[Key, Any]]:
        for key, values in _entries(payload):
            if key.kind == "feature" and key.name in self._declared:
                array, storage = decode_feature(self._declared[key.name], key.dtype, values)
                self.storages.setdefault(key.name, set()).add(storage)
                if array.ndim != 1 or storage.prefix or self._declared[key.name].shape:
                    self._shapes.setdefault(key.name, set()).add(array.shape)
                yield key._replace(dtype=dtypes.from_numpy(array.dtype)), array.ravel()
            else:
                yield key, values

    def _apply_shapes(self) -> None:
        """A shape feature that is used is no field of its own. Only the first axis may differ between records."""
        for key, flat in list(self._fields.items()):
            shape_key = Key("feature", key.name + SHAPE_SUFFIX, "int64")
            shapes = self._shapes.get(key.name) or self._shapes.get(shape_key.name)
            if key.kind != "feature" or key.name.endswith(SHAPE_SUFFIX) or not shapes:
                continue
            tally, largest, sizes = self._tallies[key], max(shapes), [math.prod(shape) for shape in shapes]
            fits = (min(sizes), max(sizes)) == (tally.min_length, tally.max_length) and min(largest, default=1) > 0
            if fits and len({(len(shape), shape[1:]) for shape in shapes}) == 1:
                self._fields[key] = replace(flat, shape=largest if flat.is_numeric else (*largest, flat.shape[-1]))
                if self._shapes.get(shape_key.name) == shapes:
                    self._fields.pop(shape_key, None)
            elif fits and key.name in self._shapes:
                message = f"'{key.name}' holds tensors of {listing(map(show_shape, sorted(shapes)), 3)}"
                hint = "Only their first size may differ. Leave it out of --field to keep its bytes."
                raise bad_file("feature-mismatch", message, hint, key.name)
            elif fits:
                self.of_several_shapes.add(key.name)

    def _add(self, payload: bytes) -> None:
        for key, values in self._decoded(payload):
            if key is VALUELESS:
                self.first_valueless = self.records if self.first_valueless is None else self.first_valueless
                continue
            if key.dtype == "int64" and key.name.endswith(SHAPE_SUFFIX) and len(values) <= MAX_RANK:
                self._shapes.setdefault(key.name, set()).add(tuple(map(int, values)))
            if key not in self._tallies:
                if len(self._tallies) >= MOST_FEATURES:
                    raise bad_file("too-large", f"the records have over {MOST_FEATURES:,} different features")
                self._tallies[key] = _Tally(key, self.records, len(values))
                if key is PAYLOAD:
                    self.first_other = self.records
            self._tallies[key].add(self.records, values)
        self.records += 1

    def _add_payload_field(self) -> None:
        tally = self._tallies.get(PAYLOAD)
        if tally is None or tally.records < self.records:  # the others are empty, or Examples with no features
            width = max(2, tally.max_size if tally else 0)
            dtype = "string" if tally and tally.content == "text" else "bytes"
            self._fields[PAYLOAD] = Field("data", dtype, (width,), width_varies=True)
        else:
            self._add_field(PAYLOAD, "data", ())

    def _add_feature(self, key: Key) -> None:
        tally = self._tallies[key]
        steps_key = key._replace(kind="steps")
        steps = self._tallies[steps_key] if key.kind == "feature-list" else None
        entries = steps or tally
        shape: tuple[int | None, ...] = (entries.max_length if entries.min_length == entries.max_length else None,)
        largest: tuple[int, ...] = (entries.max_length,)
        if steps and steps.min_size != steps.max_size:
            shape, largest = (*shape, None), (tally.max_length,)
        elif steps and steps.max_size > 1:
            shape, largest = (*shape, steps.max_size), (*largest, steps.max_size)
        elif steps and steps.max_size == 0:
            shape, largest = (*shape, 0), (0,)
        elif not steps and shape == (1,):
            shape = largest = ()
        name = self._add_field(key, key.name, largest)
        if steps and steps.min_size != steps.max_size:
            self._add_field(steps_key, f"{name}_steps", (steps.max_length,))
        if key is PAYLOAD:
            return
        first_odd = tally.first_odd
        if first_odd is None and tally.records < self.records:
            first_odd = tally.records
        feature = FoundFeature(
            name=key.name,
            dtype=key.dtype,
            shape=shape,
            min_length=tally.min_length,
            max_length=tally.max_length,
            records=tally.records,
            sequence=steps is not None,
            content=tally.content if key.dtype == "string" else None,
            first_odd=first_odd,
        )
        self.features.append(feature)

    def _add_field(self, key: Key, name: str, shape: tuple[int, ...]) -> str:
        tally = self._tallies[key]
        dtype = "int64" if key.kind == "steps" else key.dtype
        is_string = dtype == "string"
        self._fields[key] = Field(
            name=self._names.claim(name),
            dtype="bytes" if is_string and tally.content != "text" else dtype,
            shape=(*shape, max(1, tally.max_size)) if is_string else shape,
            is_ragged=tally.records < self.records or tally.min_length != tally.max_length,
            width_varies=is_string and tally.min_size != tally.max_size,
            is_image=is_string and tally.content in IMAGE_FORMATS,
        )
        return self._fields[key].name

    def key_of(self, field: Field) -> Key:
        return next(key for key, each in self._fields.items() if each.name == field.name)

    def present(self, payloads: Array) -> Iterator[tuple[str, Any]]:
        """Each field's flat values in each record that has it. Columns would take room for the absent ones too."""
        for payload in payloads:
            for key, values in [(PAYLOAD, [payload])] if self.is_opaque else self._decoded(payload):
                if key in self._fields:
                    yield self._fields[key].name, values[:]

    def decode(self, payloads: Array) -> Columns:
        if self.is_opaque:
            return {"data": payloads}
        lists: dict[Key, list[Any]] = {key: [None] * len(payloads) for key in self._fields}
        for number, payload in enumerate(payloads):
            for key, values in self._decoded(payload):
                if key in lists:
                    lists[key][number] = values[:]
        return {field.name: _column(field, lists[key]) for key, field in self._fields.items()}


def _column(field: Field, lists: list[Any]) -> Array:
    dtype = dtypes.to_numpy(field.dtype) if field.is_numeric else object
    try:
        if not field.is_ragged:
            if any(values is None for values in lists):
                raise ValueError
            return np.array(lists, dtype).reshape(len(lists), *field.value_shape)
        shape = (-1, *field.value_shape[1:])
        return objects([None if values is None else np.array(values, dtype).reshape(shape) for values in lists])
    except ValueError:
        message = f"a record lacks '{field.name}', or has it in another length than the first records do"
        hint = "tfctl read-records --stats lists the features of every record."
        raise bad_file("feature-mismatch", message, hint, field.name) from None
