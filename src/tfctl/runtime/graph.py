"""TF_Graph, and TensorFlow's importer with all its options and results."""

from __future__ import annotations

import _thread
import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p
from dataclasses import dataclass, field
from typing import NamedTuple

from tfctl.notation import MIB, Shape
from tfctl.runtime import dtypes, protos
from tfctl.runtime.capi import Handle, Output, OwnedBuffer, TensorFlowError, borrow, checked, decode, encode, tf

CONTROL = -1


class Ref(NamedTuple):
    """A node's output, or with `index` CONTROL the node itself."""

    node: str
    index: int  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"^{self.node}" if self.index == CONTROL else f"{self.node}:{self.index}"

    @classmethod
    def parse(cls, name: str) -> Ref:
        if name.startswith("^"):
            return cls(name[1:], CONTROL)
        node, colon, index = name.rpartition(":")
        if colon and index.isascii() and index.isdigit() and len(index) < 10:
            return cls(node, int(index))
        return cls(name, 0)


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class ImporterOptions:
    prefix: str = ""
    input_map: Mapping[Ref, Ref] = field(default_factory=dict)
    return_tensors: Sequence[Ref] = ()
    return_nodes: Sequence[str] = ()
    control_deps: Sequence[str] = ()
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    default_device: str = ""
    validate_colocation: bool = True


@dataclass(frozen=True)
class ImportResults:
    tensors: list[Ref]
    nodes: list[str]
    missing_unused_keys: list[Ref]


def _delete_in_background(pointer: int) -> None:
    """Freeing a large graph takes a third as long as importing it, and the process is usually about to end."""
    with suppress(RuntimeError):  # the interpreter is shutting down
        _thread.start_new_thread(tf.DeleteGraph, (pointer,))


class Graph(Handle):
    def __init__(self, graph_def: protos.GraphDef | None = None) -> None:
        super().__init__(tf.NewGraph(), tf.DeleteGraph)
        tf.SetRequireShapeInferenceFns(self, False)  # as Python does: many custom ops have no shape function
        if graph_def is not None:
            self.import_graph_def(graph_def.SerializeToString())

    def has(self, ref: Ref) -> bool:
        operation = tf.GraphOperationByName(self, encode(ref.node))
        return bool(operation) and CONTROL <= ref.index < tf.OperationNumOutputs(operation)

    def output(self, ref: Ref) -> Output:
        if not self.has(ref):  # a null operation or a wild index would crash TensorFlow
            raise KeyError(str(ref))
        return Output(tf.GraphOperationByName(self, encode(ref.node)), ref.index)

    def operation(self, name: str) -> int:
        return int(self.output(Ref(name, CONTROL)).oper)

    def dtype(self, ref: Ref) -> str:
        return dtypes.name(tf.OperationOutputType(self.output(ref)))

    def is_reference(self, ref: Ref) -> bool:
        return dtypes.is_ref(tf.OperationOutputType(self.output(ref)))

    def shape(self, ref: Ref) -> Shape:
        output = self.output(ref)
        try:
            rank = checked(tf.GraphGetTensorNumDims, self, output)
        except TensorFlowError:  # some nodes get no shape inference
            return None
        if rank < 0:
            return None
        dims = (ctypes.c_int64 * rank)()
        checked(tf.GraphGetTensorShape, self, output, dims, rank)
        return tuple(None if dim < 0 else dim for dim in dims)

    def spec(self, ref: Ref) -> TensorSpec:
        return TensorSpec(str(ref), self.dtype(ref), self.shape(ref))

    def to_graph_def(self) -> protos.GraphDef:
        buffer = OwnedBuffer()
        checked(tf.GraphToGraphDef, self, buffer)
        return protos.GraphDef.FromString(buffer.read())

    def _options(self, options: ImporterOptions) -> Handle:
        handle = Handle(tf.NewImportGraphDefOptions(), tf.DeleteImportGraphDefOptions)
        tf.ImportGraphDefOptionsSetPrefix(handle, encode(options.prefix))
        tf.ImportGraphDefOptionsSetDefaultDevice(handle, encode(options.default_device))
        tf.ImportGraphDefOptionsSetUniquifyNames(handle, options.uniquify_names)
        tf.ImportGraphDefOptionsSetUniquifyPrefix(handle, options.uniquify_prefix)
        tf.ImportGraphDefOptionsSetValidateColocationConstraints(handle, options.validate_colocation)
        for source, target in options.input_map.items():
            if source.index == CONTROL:
                tf.ImportGraphDefOptionsRemapControlDependency(handle, encode(source.node), self.operation(target.node))
            else:
                tf.ImportGraphDefOptionsAddInputMapping(handle, encode(source.node), source.index, self.output(target))
        for name in options.control_deps:
            tf.ImportGraphDefOptionsAddControlDependency(handle, self.operation(name))
        for ref in options.return_tensors:
            tf.ImportGraphDefOptionsAddReturnOutput(handle, encode(ref.node), ref.index)
        for name in options.return_nodes:
            tf.ImportGraphDefOptionsAddReturnOperation(handle, encode(name))
        return handle

    def import_graph_def(self, data: bytes, options: ImporterOptions | None = None) -> ImportResults:
        pointer = checked(
            tf.GraphImportGraphDefWithResults, self, borrow(data), self._options(options or ImporterOptions())
        )
        if len(data) > MIB:
            self._destructor = _delete_in_background
        results = Handle(pointer, tf.DeleteImportGraphDefResults)
        count, outputs, operations = c_int(), POINTER(Output)(), POINTER(c_void_p)()
        names, indexes = POINTER(c_char_p)(), POINTER(c_int)()
        tf.ImportGraphDefResultsReturnOutputs(results, byref(count), byref(outputs))
        tensors = [Ref(decode(tf.OperationName(outputs[i].oper)), outputs[i].index) for i in range(count.value)]
        tf.ImportGraphDefResultsReturnOperations(results, byref(count), byref(operations))
        nodes = [decode(tf.OperationName(operations[i])) for i in range(count.value)]
        tf.ImportGraphDefResultsMissingUnusedInputMappings(results, byref(count), byref(names), byref(indexes))
        return ImportResults(tensors, nodes, [Ref(decode(names[i]), indexes[i]) for i in range(count.value)])
