"""The C signatures that tfctl uses, and the one path from a TF_Status to an exception."""

from __future__ import annotations

import ctypes
import re
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_ubyte, c_void_p
from enum import IntEnum
from typing import Any

from tfctl.findings import Exit, TfctlError, error
from tfctl.runtime import wheel


class Output(ctypes.Structure):
    _fields_ = (("oper", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


P = c_void_p  # any handle, array or status
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # name without TF_: (result, *arguments)
    "Version": (c_char_p,),
    "NewStatus": (P,),
    "DeleteStatus": (None, P),
    "GetCode": (c_int, P),
    "Message": (c_char_p, P),
    "NewBuffer": (P,),
    "DeleteBuffer": (None, P),
    "NewGraph": (P,),
    "DeleteGraph": (None, P),
    "GraphOperationByName": (P, P, c_char_p),
    "GraphToGraphDef": (None, P, P, P),
    "GraphGetOpDef": (None, P, c_char_p, P, P),
    "GraphVersions": (None, P, P, P),
    "GraphGetTensorNumDims": (c_int, P, Output, P),
    "GraphGetTensorShape": (None, P, Output, P, c_int, P),
    "SetRequireShapeInferenceFns": (None, P, ctypes.c_bool),
    "OperationName": (c_char_p, P),
    "OperationNumOutputs": (c_int, P),
    "OperationOutputType": (c_int, Output),
    "NewImportGraphDefOptions": (P,),
    "DeleteImportGraphDefOptions": (None, P),
    "ImportGraphDefOptionsSetPrefix": (None, P, c_char_p),
    "ImportGraphDefOptionsSetDefaultDevice": (None, P, c_char_p),
    "ImportGraphDefOptionsSetUniquifyNames": (None, P, c_ubyte),
    "ImportGraphDefOptionsSetUniquifyPrefix": (None, P, c_ubyte),
    "ImportGraphDefOptionsSetValidateColocationConstraints": (None, P, c_ubyte),
    "ImportGraphDefOptionsAddInputMapping": (None, P, c_char_p, c_int, Output),
    "ImportGraphDefOptionsRemapControlDependency": (None, P, c_char_p, P),
    "ImportGraphDefOptionsAddControlDependency": (None, P, P),
    "ImportGraphDefOptionsAddReturnOutput": (None, P, c_char_p, c_int),
    "ImportGraphDefOptionsAddReturnOperation": (None, P, c_char_p),
    "GraphImportGraphDefWithResults": (P, P, P, P, P),
    "ImportGraphDefResultsReturnOutputs": (None, P, P, POINTER(POINTER(Output))),
    "ImportGraphDefResultsReturnOperations": (None, P, P, POINTER(POINTER(P))),
    "ImportGraphDefResultsMissingUnusedInputMappings": (None, P, P, POINTER(POINTER(c_char_p)), P),
    "DeleteImportGraphDefResults": (None, P),
    "GetAllOpList": (P,),
    "GetRegisteredKernelsForOp": (P, c_char_p, P),
    "LoadLibrary": (P, c_char_p, P),
    "LoadPluggableDeviceLibrary": (P, c_char_p, P),
    "NewSessionOptions": (P,),
    "DeleteSessionOptions": (None, P),
    "SetTarget": (None, P, c_char_p),
    "SetConfig": (None, P, c_char_p, c_size_t, P),
    "NewSession": (P, P, P, P),
    "CloseSession": (None, P, P),
    "DeleteSession": (None, P, P),
    "SessionRun": (None, P, P, P, P, c_int, P, P, c_int, P, c_int, P, P),
    "SessionListDevices": (P, P, P),
    "DeleteDeviceList": (None, P),
    "DeviceListCount": (c_int, P),
    "DeviceListName": (c_char_p, P, c_int, P),
    "DeviceListType": (c_char_p, P, c_int, P),
    "DeviceListMemoryBytes": (c_int64, P, c_int, P),
    "AllocateTensor": (P, c_int, P, c_int, c_size_t),
    "TensorFromProto": (None, P, P, P),
    "DeleteTensor": (None, P),
    "TensorType": (c_int, P),
    "NumDims": (c_int, P),
    "Dim": (c_int64, P, c_int),
    "TensorByteSize": (c_size_t, P),
    "TensorData": (P, P),
    "StringCopy": (None, P, c_char_p, c_size_t),
    "StringGetDataPointer": (P, P),
    "StringGetSize": (c_size_t, P),
}
# Everything else returns at once. Giving up the GIL for such a call costs a thread switch and gains nothing.
_SLOW = {
    "DeleteGraph",
    "SessionRun",
    "NewSession",
    "CloseSession",
    "DeleteSession",
    "SessionListDevices",
    "GraphImportGraphDefWithResults",
}


class _Functions:
    """Binds each function on first use, so that importing this module loads nothing."""

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        prototype = (ctypes.CFUNCTYPE if name in _SLOW else ctypes.PYFUNCTYPE)(*_SIGNATURES[name])
        try:
            function = prototype(("TF_" + name, wheel.library()))
        except AttributeError:
            raise wheel.unavailable(f"TensorFlow {wheel.version()} does not export TF_{name}") from None
        setattr(self, name, function)
        return function


tf = _Functions()


class Code(IntEnum):
    """The status codes that tfctl tells apart."""

    CANCELLED = 1
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    OUT_OF_RANGE = 11
    UNAVAILABLE = 14
    DATA_LOSS = 15


class TensorFlowError(TfctlError):
    """A status that was not OK. `text` is TensorFlow's whole message, `summary` the part worth reading."""

    def __init__(self, code: int, text: str) -> None:
        self.code, self.text, self.summary = code, text, _summarise(text)
        nodes = re.findall(r"\{\{node ([^}\s]+)\}\}", text)
        self.node = nodes[0] if nodes else ""
        if code in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED):
            finding = error("no-server", f"the server stopped answering: {self.summary}", "Check the job's workers.")
            super().__init__(Exit.UNAVAILABLE, finding)
            return
        kind = "out-of-memory" if code == Code.RESOURCE_EXHAUSTED else "run-failed"
        at = f" at {self.node}" if self.node else ""
        super().__init__(Exit.FAILED, error(kind, f"TensorFlow failed{at}: {self.summary}", "", self.node))


def _summarise(text: str) -> str:
    text = re.split(r"\n\s*(?:Additional GRPC error|Registered (?:devices|kernels)|Hint:|\(1\) )", text)[0]
    text = re.sub(r"^\d+ root error\(s\) found\.\s*\(0\) [A-Z_a-z ]+: |Graph execution error:", "", text)
    text = re.sub(
        r"\[\[.*?\]\]|\{\{function_node [^}]*\}\}|Detected at node.*\n| in binary running on \S+(?=\.)", "", text
    )
    text = " ".join(re.sub(r"\{\{node ([^}]*)\}\}", r"\1", text).split())
    return text if len(text) <= 700 else text[:700] + " ..."


def checked(function: Any, *arguments: object) -> Any:
    """Call a function whose last argument is a TF_Status."""
    status = tf.NewStatus()
    try:
        result = function(*arguments, status)
        if code := tf.GetCode(status):
            raise TensorFlowError(code, decode(tf.Message(status)))
        return result
    finally:
        tf.DeleteStatus(status)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


class Handle:
    """The one owner of a C object. ctypes accepts it wherever a pointer is due."""

    def __init__(self, pointer: int, destructor: Any) -> None:
        self._as_parameter_ = c_void_p(pointer)
        self.pointer = pointer
        self._destructor = destructor

    def __del__(self) -> None:
        self._destructor(self.pointer)


class OwnedBuffer(Handle):
    """A TF_Buffer that TensorFlow fills."""

    def __init__(self, pointer: int | None = None) -> None:
        super().__init__(pointer or tf.NewBuffer(), tf.DeleteBuffer)

    def read(self) -> bytes:
        buffer = Buffer.from_address(self.pointer)
        return ctypes.string_at(buffer.data, buffer.length) if buffer.length else b""


def borrow(data: bytes) -> Any:
    """A TF_Buffer argument that points into `data`, which the caller keeps alive."""
    return ctypes.byref(Buffer(ctypes.cast(c_char_p(data), c_void_p), len(data), None))
