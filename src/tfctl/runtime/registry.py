"""What this TensorFlow knows: its version, ops and kernels, and custom op libraries."""

from __future__ import annotations

import os
from functools import cache

from tfctl.files.inputs import open_input
from tfctl.findings import bad_file
from tfctl.runtime import protos
from tfctl.runtime.capi import OwnedBuffer, TensorFlowError, checked, decode, encode, tf
from tfctl.runtime.graph import Graph

#: The ops that came from a user's library. tfctl knows nothing of what they do.
custom_ops: set[str] = set()


def version() -> str:
    return decode(tf.Version())


@cache
def _empty_graph() -> Graph:
    return Graph()


@cache
def graph_version() -> int:
    """The GraphDef version that this TensorFlow writes and consumes."""
    buffer = OwnedBuffer()
    checked(tf.GraphVersions, _empty_graph(), buffer)
    return protos.VersionDef.FromString(buffer.read()).producer


@cache
def op_def(op: str) -> protos.OpDef | None:
    buffer = OwnedBuffer()
    try:
        checked(tf.GraphGetOpDef, _empty_graph(), encode(op), buffer)
    except TensorFlowError:
        return None
    definition = protos.OpDef.FromString(buffer.read())
    return definition if definition.name == op else None  # a zero byte would cut the C string short


@cache
def op_names() -> list[str]:
    return [op.name for op in protos.OpList.FromString(OwnedBuffer(tf.GetAllOpList()).read()).op]


def kernel_devices(op: str) -> set[str]:
    """The device types that have a kernel for an op. DEFAULT stands for every device but the CPU."""
    buffer = OwnedBuffer(checked(tf.GetRegisteredKernelsForOp, encode(op)))
    return {kernel.device_type for kernel in protos.KernelList.FromString(buffer.read()).kernel}


def load_op_library(path: str) -> None:
    open_input(path).close()
    before = set(op_names())
    try:
        checked(tf.LoadLibrary, os.fsencode(os.path.abspath(path)))
    except TensorFlowError as problem:
        hint = f"It must be a shared library built against TensorFlow {version()}."
        raise bad_file("wrong-format", f"cannot load the op library {path}: {problem.summary}", hint, path) from None
    op_def.cache_clear()
    op_names.cache_clear()
    custom_ops.update(set(op_names()) - before)
