"""The message that holds an Example or a SequenceExample, for reading records and for feeding them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tfctl.runtime import protos

#: A feature holds one of these lists.
DTYPE_OF_LIST = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
LIST_OF_DTYPE = {dtype: name for name, dtype in DTYPE_OF_LIST.items()}


@cache
def record_class() -> Any:
    """A SequenceExample that has only a context has the bytes of an Example, so this one class serves for both."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(protos.Example.DESCRIPTOR.file.message_types_by_name["SequenceExample"])


class FeatureKey(NamedTuple):
    name: str
    #: int64, float32 or string.
    dtype: str
    #: Whether it is a feature list of a SequenceExample.
    has_steps: bool = False


def serialize(values: Iterable[tuple[FeatureKey, Sequence[Any]]]) -> bytes:
    """One record. Each feature has a flat list of values, or if it has steps, such a list for each."""
    record = record_class()()
    for (name, dtype, has_steps), given in values:
        if has_steps:
            steps = record.feature_lists.feature_list[name].feature
            targets = [(steps.add(), step) for step in given]
        else:
            targets = [(record.context.feature[name], given)]
        for target, flat in targets:
            held = getattr(target, LIST_OF_DTYPE[dtype])
            held.SetInParent()
            held.value.extend(flat)
    return bytes(record.SerializeToString(deterministic=True))
