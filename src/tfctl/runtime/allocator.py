"""TensorFlow's BFC allocator with explicit AllocationAttributes, through exported C++ symbols.

No C function takes these attributes, and none of this is a stable interface. So everything is confirmed against the
wheel before use, TensorFlow's objects are only ever touched through their own methods, and nothing but `tfctl alloc`
depends on this file.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_bool, c_int, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any

from tfctl.findings import Exit, TfctlError, error
from tfctl.runtime import dtypes, settings, wheel

P = c_void_p
_SYMBOLS: dict[str, tuple[Any, ...]] = {
    "state": ("_ZN10tensorflow12ProcessState9singletonEv", P),
    "allocator": ("_ZN10tensorflow12ProcessState15GetCPUAllocatorEi", P, P, c_int),
    "shape": ("_ZN10tensorflow15TensorShapeBaseINS_11TensorShapeEEC1ESt16initializer_listIlE", None, P, P, c_size_t),
    "construct": (
        "_ZN10tensorflow6TensorC1EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeERKNS1_20AllocationAttributesE",
        None,
        P,
        P,
        c_int,
        P,
        P,
    ),
    "initialized": ("_ZNK10tensorflow6Tensor13IsInitializedEv", c_bool, P),
    "destruct": ("_ZN10tensorflow6TensorD1Ev", None, P),
}
_BFC_VTABLE = "_ZTVN3tsl12BFCAllocatorE"
_HEADERS = ("xla/tsl/framework/allocator.h", "tsl/framework/allocator.h")
_FIELDS = [
    "bool retry_on_failure",
    "bool allocation_will_be_logged",
    "std::function<uint64()>* freed_by_func",
    "AllocationEnd allocation_end",
]
_Room = c_uint64 * 16  # for a Tensor (32 bytes) or a TensorShape (24)
_Invoker = CFUNCTYPE(c_uint64, P)


class _Attributes(ctypes.Structure):
    _fields_ = (
        ("retry_on_failure", c_bool),
        ("will_be_logged", c_bool),
        ("freed_by_func", P),
        ("allocation_end", c_uint8),
    )


class _Function(ctypes.Structure):
    """A std::function of our own, as libstdc++ lays it out. It is only ever called, so `manager` need only be set."""

    _fields_ = (("storage", P * 2), ("manager", _Invoker), ("invoker", _Invoker))


def _unconfirmed(reason: str) -> TfctlError:
    message = f"tfctl alloc cannot use TensorFlow {wheel.version()} here: {reason}"
    return TfctlError(Exit.UNAVAILABLE, error("no-allocator", message, "tfctl run --memory-limit works without it."))


def attribute_fields(header: str) -> list[str]:
    body = re.search(r"struct AllocationAttributes \{(.*?)\n\};", re.sub(r"//.*", "", header), re.DOTALL)
    members = re.findall(r"^  (\w[\w:<>()* ]* \w+)(?: = [^;\n]+)?;", body[1] if body else "", re.MULTILINE)
    return [member.replace("uint64_t", "uint64") for member in members]


def confirm() -> dict[str, Any]:
    """The functions, once the wheel is known to match what this file assumes. Makes no allocator yet."""
    if sys.platform != "linux":
        raise _unconfirmed("it relies on the C++ library of the Linux wheels")
    fields: list[str] = []
    for path in (os.path.join(wheel.folder(), "include", header) for header in _HEADERS):
        if not fields and os.path.exists(path):
            with open(path, encoding="utf-8") as file:
                fields = attribute_fields(file.read())
    if not fields:
        raise _unconfirmed("its headers do not describe AllocationAttributes")
    if fields not in (_FIELDS[:3], _FIELDS):
        raise _unconfirmed(f"its headers give AllocationAttributes the fields {fields}")
    library = wheel.library()
    for symbol in (_BFC_VTABLE, *(name for name, *_ in _SYMBOLS.values())):
        if not hasattr(library, symbol):
            raise _unconfirmed(f"it does not export {symbol}")
    return {key: CFUNCTYPE(*types)((name, library)) for key, (name, *types) in _SYMBOLS.items()}


class Allocator:
    """The process's CPU allocator, which `settings.cap_cpu_allocator` must have made a BFC one."""

    def __init__(self) -> None:
        self._call = confirm()
        settings.reached(settings.Moment.CPU_ALLOCATION)
        self._pointer = self._call["allocator"](self._call["state"](), -1)
        vtable = ctypes.addressof(P.in_dll(wheel.library(), _BFC_VTABLE)) + 2 * ctypes.sizeof(P)
        if P.from_address(self._pointer).value != vtable:
            raise _unconfirmed("its CPU allocator is not a BFCAllocator")

    def allocate(
        self, size: int, retry: bool, will_be_logged: bool, freed_by: Callable[[], int] | None
    ) -> object | None:
        """A block to pass to `release`, or None. It goes through Tensor's constructor, which is what logs."""
        invoker = _Invoker(lambda _: freed_by() if freed_by else 0)
        function = _Function(manager=invoker, invoker=invoker)
        attributes = _Attributes(retry, will_be_logged, ctypes.addressof(function) if freed_by else None, 0)
        shape, tensor = _Room(), _Room()
        self._call["shape"](shape, byref(c_int64(size)), 1)
        self._call["construct"](tensor, self._pointer, dtypes.code("uint8"), shape, byref(attributes))
        if self._call["initialized"](tensor):
            return tensor
        self.release(tensor)
        return None

    def release(self, block: object) -> None:
        self._call["destruct"](block)
