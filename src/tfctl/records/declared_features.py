"""`--field` on TFRecords: a feature's real dtype and shape, which an Example does not record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import TfctlError, bad_file, usage
from tfctl.notation import count, show_shape
from tfctl.records.layout import TENSOR, Field
from tfctl.runtime import constants, dtypes, protos


@dataclass(frozen=True)
class Storage:
    """How an Example holds a feature."""

    #: That of its list.
    dtype: str
    #: Whether the list is one string of the values' bytes, and what comes before those.
    is_packed: bool = False
    prefix: bytes = b""
    big_endian: bool = False


def _misfit(field: Field, what: str) -> TfctlError:
    return bad_file("feature-mismatch", f"--field {field.name}: in a record it {what}", "Check --field.", field.name)


def _from_tensor(field: Field, data: bytes) -> tuple[Array, Storage]:
    tensor = protos.parse(protos.TensorProto, data)
    if tensor is None or dtypes.name(tensor.dtype) not in dtypes.PLAIN or dtypes.name(tensor.dtype) == "string":
        raise _misfit(field, "is no serialized tensor of numbers")
    if len(tensor.tensor_content) != constants.elements(tensor.tensor_shape) * dtypes.size(dtypes.name(tensor.dtype)):
        raise _misfit(field, "is not what tf.io.serialize_tensor writes")
    return constants.read_tensor(tensor), Storage(
        "string", is_packed=True, prefix=data[: len(data) - len(tensor.tensor_content)]
    )


def _from_bytes(field: Field, data: bytes) -> Array:
    size = replace(field, shape=()).bytes
    if len(data) % size:
        raise _misfit(field, f"has {count(len(data), 'byte')}, which are no whole {field.dtype} values")
    return replace(field, shape=()).decode(np.frombuffer(data, np.uint8).reshape(-1, size))


def _from_list(field: Field, stored: str, values: Sequence[Any]) -> Array:
    """Version 1 of an export kept a uint64 by its bits."""
    array = np.array(values, stored)
    if (stored, field.dtype) == ("int64", "uint64"):
        return array.view(np.uint64)
    if (lost := dtypes.changed_by_cast(array, field.dtype)).any():
        raise _misfit(field, f"has the value {array[lost][0]}, which does not fit in {field.dtype}")
    return array.astype(dtypes.to_numpy(field.dtype))


def decode_feature(field: Field, stored: str, values: Sequence[Any]) -> tuple[Array, Storage]:
    """One record's values as `field` declares them. They are flat unless the field or the tensor has a shape."""
    if not field.is_numeric or field.dtype == "int24":
        raise usage(f"--field {field.name}: a feature cannot be decoded as {field.dtype}", "Leave it out.", "--field")
    if stored != "string":
        if field.dtype == TENSOR:
            raise _misfit(field, f"is a list of {stored}, and no serialized tensor")
        array, storage = _from_list(field, stored, values), Storage(stored)
    elif len(values) != 1:
        raise _misfit(field, f"is {count(len(values), 'string')}, and only one can be decoded")
    elif field.dtype == TENSOR:
        return _from_tensor(field, values[0])
    else:
        array, storage = _from_bytes(field, values[0]), Storage(stored, is_packed=True, big_endian=field.big_endian)
    if field.shape and array.size != math.prod(field.shape):
        raise _misfit(field, f"has {count(array.size, 'value')}, which do not make {show_shape(field.shape)}")
    return array.reshape(field.shape or -1), storage
