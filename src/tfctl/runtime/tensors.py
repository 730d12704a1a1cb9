"""TF_Tensor to and from NumPy. Strings alone need no NumPy, which keeps it off the start-up path of `import`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfctl.runtime import constants, dtypes, protos, settings
from tfctl.runtime.capi import Handle, TensorFlowError, borrow, checked, tf

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_STRING_BYTES = dtypes.size("string")


class Tensor(Handle):
    def __init__(self, pointer: int) -> None:
        super().__init__(pointer, tf.DeleteTensor)

    def _string_addresses(self) -> range:
        count = math.prod(self.shape)
        start = tf.TensorData(self) if count else 0
        return range(start, start + count * _STRING_BYTES, _STRING_BYTES)

    @classmethod
    def _allocate(cls, dtype: str, shape: Sequence[int]) -> Tensor:
        settings.reached(settings.Moment.CPU_ALLOCATION)
        dims = (ctypes.c_int64 * len(shape))(*shape)
        size = math.prod(shape) * dtypes.size(dtype)
        pointer = tf.AllocateTensor(dtypes.code(dtype), dims, len(shape), size)
        if not pointer or (size and not tf.TensorData(pointer)):
            raise MemoryError
        return cls(pointer)

    @classmethod
    def _empty_strings(cls, shape: Sequence[int]) -> Tensor:
        """A buffer that frees its strings when its last user lets go of it.

        A string over 22 bytes lives on the heap, and an area, queue or variable goes on sharing a fed buffer after the
        run. TF_AllocateTensor's buffer is plain bytes, whose strings nobody could free at the right time. One that
        TensorFlow makes from a proto has their destructors.
        """
        proto = protos.TensorProto(dtype=dtypes.code("string"))
        constants.write_shape(proto.tensor_shape, shape)
        data = proto.SerializeToString()
        tensor = cls._allocate("string", [0])
        try:
            checked(tf.TensorFromProto, borrow(data), tensor)
        except TensorFlowError:  # all that it says of a failed allocation is that it cannot parse the proto
            raise MemoryError from None
        return tensor

    @classmethod
    def from_strings(cls, strings: Sequence[bytes], shape: Sequence[int] = ()) -> Tensor:
        tensor = cls._empty_strings(shape)
        for address, string in zip(tensor._string_addresses(), strings, strict=True):
            tf.StringCopy(address, string, len(string))
        return tensor

    @classmethod
    def from_array(cls, value: object, dtype: str) -> Tensor:
        import numpy as np

        array = np.asarray(value, dtypes.to_numpy(dtype), order="C")
        if dtype == "string":
            return cls.from_strings(array.ravel().tolist(), array.shape)
        tensor = cls._allocate(dtype, array.shape)
        if array.size:
            ctypes.memmove(tf.TensorData(tensor), array.ctypes.data, array.nbytes)
        return tensor

    @property
    def dtype(self) -> str:
        return dtypes.name(tf.TensorType(self))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(tf.Dim(self, axis) for axis in range(tf.NumDims(self)))

    def strings(self) -> list[bytes]:
        addresses = self._string_addresses()
        return [ctypes.string_at(tf.StringGetDataPointer(at), tf.StringGetSize(at)) for at in addresses]

    def _view(self, address: int, size: int, dtype: str) -> Array:
        import numpy as np

        if not size:
            return np.empty(0, dtypes.to_numpy(dtype))
        return np.asarray(_Memory(self, address, size)).view(dtypes.to_numpy(dtype))

    def string_view(self) -> Array:
        """The bytes of a scalar string as uint8, without a copy."""
        address = tf.TensorData(self)
        return self._view(tf.StringGetDataPointer(address), tf.StringGetSize(address), "uint8")

    def array(self) -> Array:
        """The value, read-only and without a copy. Resources and variants have none, and give arrays of None."""
        import numpy as np

        dtype, shape = self.dtype, self.shape
        if dtype in dtypes.OPAQUE:
            return np.empty(shape, object)
        if dtype == "string":
            return np.array(self.strings(), object).reshape(shape)
        return self._view(tf.TensorData(self), tf.TensorByteSize(self), dtype).reshape(shape)


class _Memory:
    """Lends a tensor's memory to NumPy, and keeps the tensor alive for as long as any view of it is."""

    def __init__(self, owner: Tensor, address: int, size: int) -> None:
        self._owner = owner
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}
