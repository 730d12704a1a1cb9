"""How a file divides into records, and a record into typed fields."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tfctl.findings import NOT_IN_JSON, usage
from tfctl.notation import GIB, show_size
from tfctl.records.options import LayoutOptions
from tfctl.runtime import dtypes

if TYPE_CHECKING:
    from tfctl.files.npy import Array

PADDING = "_"
#: In place of a dtype, for a feature that `tf.io.serialize_tensor` wrote.
TENSOR = "tensor"
#: The reader op keeps record + footer in a 32-bit int.
MAX_RECORD_BYTES = 2 * GIB - 1
_ELEMENT_BYTES = {"string": 1, "bytes": 1, "int24": 3, TENSOR: 1}


@dataclass(frozen=True)
class Field:
    """For `string`, which is padded with zero bytes, and `bytes`, which is not, the last dimension is the width."""

    name: str
    dtype: str
    shape: tuple[int, ...] = ()
    big_endian: bool = False
    #: Whether some records lack it, or have fewer entries than `shape` says. This and the next are for features.
    is_ragged: bool = field(default=False, metadata=NOT_IN_JSON)
    #: Whether some of its strings are shorter than the width.
    width_varies: bool = field(default=False, metadata=NOT_IN_JSON)
    #: Whether its strings are image files, such as JPEG.
    is_image: bool = field(default=False, metadata=NOT_IN_JSON)

    @property
    def bytes(self) -> int:
        element_bytes = _ELEMENT_BYTES.get(self.dtype) or dtypes.size(self.dtype)
        return math.prod(self.shape) * element_bytes

    @property
    def is_numeric(self) -> bool:
        return self.dtype not in ("string", "bytes")

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype or self.dtype == "bool"

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.shape if self.is_numeric else self.shape[:-1]

    def empty(self) -> Array:
        """The column of no records, which still has the dtype and shape."""
        import numpy as np

        if self.is_ragged:
            return np.empty(0, object)
        if self.width_varies:
            return np.empty((0, *self.value_shape), object)
        return self.decode(np.empty((0, self.bytes), np.uint8))

    def decode(self, raw: Array) -> Array:
        """This field's bytes, one record a row, as values in native byte order."""
        import numpy as np

        shape = (len(raw), *self.value_shape)
        if self.dtype == "bool":
            return np.asarray(raw != 0).reshape(shape)
        if self.dtype == "int24":
            triples = raw.reshape(-1, 3)
            if self.big_endian:
                triples = triples[:, ::-1]
            words = np.ascontiguousarray(np.pad(triples, ((0, 0), (1, 0)))).view("<i4")
            return np.asarray(words >> 8, np.int32).reshape(shape)
        if not self.is_numeric:
            kind = "S" if self.dtype == "string" else "V"  # S drops trailing zero bytes, and V keeps them
            return np.ascontiguousarray(raw).view(f"{kind}{self.shape[-1]}").reshape(shape)
        dtype = dtypes.to_numpy(self.dtype)
        values = np.ascontiguousarray(raw).view(dtype).reshape(shape)
        return values.byteswap() if self.big_endian and dtype.itemsize > 1 else values


@dataclass(frozen=True)
class Layout:
    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    hop_bytes: int = 0
    encoding: str = ""
    fields: tuple[Field, ...] = field(default=(), metadata=NOT_IN_JSON)

    @property
    def step(self) -> int:
        return self.hop_bytes or self.record_bytes

    @property
    def is_sliding(self) -> bool:
        return self.step < self.record_bytes

    def count(self, size: int) -> int:
        """The records in `size` bytes of (decompressed) file."""
        room = size - self.header_bytes - self.footer_bytes - self.record_bytes
        return room // self.step + 1 if room >= 0 else 0

    def trailing(self, size: int) -> int:
        """The bytes of a last record that is not whole, which the reader drops without a word."""
        used = 0
        if records := self.count(size):
            used = (records - 1) * self.step + max(self.step, self.record_bytes)
        return max(0, size - self.header_bytes - self.footer_bytes - used)

    def placed(self) -> list[tuple[Field, int]]:
        """The named fields with their offsets. Without fields, the record is one row of bytes called `data`."""
        offset, placed = 0, []
        for each in self.fields or [Field("data", "uint8", (self.record_bytes,))]:
            if each.name != PADDING:
                placed.append((each, offset))
            offset += each.bytes
        return placed

    def decode(self, records: Array) -> dict[str, Array]:
        return {each.name: each.decode(records[:, offset : offset + each.bytes]) for each, offset in self.placed()}

    def checked(self) -> Layout:
        if self.record_bytes == 0:
            raise usage("a record cannot have 0 bytes", "TensorFlow's reader would never end.", "--record-bytes")
        if (size := self.record_bytes + self.footer_bytes) > MAX_RECORD_BYTES:
            message = f"a record and the footer take {show_size(size)}; together they must stay under 2 GiB"
            raise usage(message, "TensorFlow's reader counts them in 32 bits.", "--record-bytes")
        if (needed := sum(each.bytes for each in self.fields)) > self.record_bytes:
            raise usage(
                f"the fields take {needed:,} bytes, but a record has {self.record_bytes:,}",
                "Leave out --record-bytes to use the fields' size.",
                "--field",
            )
        return self


def check_layout(given: LayoutOptions) -> None:
    """Refuse what is wrong whatever the file holds."""
    names = [each.name for each in given.fields if each.name != PADDING]
    if len(set(names)) < len(names) or (given.fields and not names):
        raise usage("--field: the names must differ, and one must be other than _", "", "--field")
    record_bytes = given.sizes.get("record_bytes", max(1, sum(each.bytes for each in given.fields)))
    Layout(record_bytes, footer_bytes=given.footer_bytes or 0, fields=tuple(given.fields)).checked()
