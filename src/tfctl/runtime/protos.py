"""TensorFlow's message classes, built on first use from the descriptors in the wheel's generated files.

Importing a `*_pb2` module would run `import tensorflow`. The classes live in a private pool, so they are not the
same objects as TensorFlow's own.
"""

from __future__ import annotations

import ast
import os
import re
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from tfctl.runtime import wheel

if TYPE_CHECKING:
    from tensorflow.core.example.example_pb2 import Example as Example
    from tensorflow.core.framework.attr_value_pb2 import AttrValue as AttrValue
    from tensorflow.core.framework.attr_value_pb2 import NameAttrList as NameAttrList
    from tensorflow.core.framework.dataset_metadata_pb2 import Metadata as Metadata
    from tensorflow.core.framework.dataset_options_pb2 import Options as Options
    from tensorflow.core.framework.function_pb2 import FunctionDef as FunctionDef
    from tensorflow.core.framework.graph_pb2 import GraphDef as GraphDef
    from tensorflow.core.framework.kernel_def_pb2 import KernelList as KernelList
    from tensorflow.core.framework.model_pb2 import ModelProto as ModelProto
    from tensorflow.core.framework.node_def_pb2 import NodeDef as NodeDef
    from tensorflow.core.framework.op_def_pb2 import OpDef as OpDef
    from tensorflow.core.framework.op_def_pb2 import OpList as OpList
    from tensorflow.core.framework.tensor_pb2 import TensorProto as TensorProto
    from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto as TensorShapeProto
    from tensorflow.core.framework.tensor_slice_pb2 import TensorSliceProto as TensorSliceProto
    from tensorflow.core.framework.variable_pb2 import VariableDef as VariableDef
    from tensorflow.core.framework.versions_pb2 import VersionDef as VersionDef
    from tensorflow.core.protobuf.config_pb2 import ConfigProto as ConfigProto
    from tensorflow.core.protobuf.config_pb2 import RunMetadata as RunMetadata
    from tensorflow.core.protobuf.config_pb2 import RunOptions as RunOptions
    from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef as AssetFileDef
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef as MetaGraphDef
    from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef as SignatureDef
    from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo as TensorInfo
    from tensorflow.core.protobuf.queue_runner_pb2 import QueueRunnerDef as QueueRunnerDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel as SavedModel
    from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObject as SavedObject
    from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObjectGraph as SavedObjectGraph
    from tensorflow.core.protobuf.struct_pb2 import StructuredValue as StructuredValue
    from tensorflow.core.protobuf.struct_pb2 import TypeSpecProto as TypeSpecProto
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto as BundleEntryProto
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleHeaderProto as BundleHeaderProto
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph as TrackableObjectGraph
    from tensorflow.core.util.event_pb2 import Event as Event
    from tensorflow.core.util.saved_tensor_slice_pb2 import SavedTensorSlices as SavedTensorSlices

_FILES = {
    "core/example/example": "Example",
    "core/framework/attr_value": "AttrValue NameAttrList",
    "core/framework/dataset_metadata": "Metadata",
    "core/framework/dataset_options": "Options",
    "core/framework/function": "FunctionDef",
    "core/framework/graph": "GraphDef",
    "core/framework/kernel_def": "KernelList",
    "core/framework/model": "ModelProto",
    "core/framework/node_def": "NodeDef",
    "core/framework/op_def": "OpDef OpList",
    "core/framework/tensor": "TensorProto",
    "core/framework/tensor_shape": "TensorShapeProto",
    "core/framework/tensor_slice": "TensorSliceProto",
    "core/framework/variable": "VariableDef",
    "core/framework/versions": "VersionDef",
    "core/protobuf/config": "ConfigProto RunMetadata RunOptions",
    "core/protobuf/meta_graph": "AssetFileDef MetaGraphDef SignatureDef TensorInfo",
    "core/protobuf/queue_runner": "QueueRunnerDef",
    "core/protobuf/saved_model": "SavedModel",
    "core/protobuf/saved_object_graph": "SavedObject SavedObjectGraph",
    "core/protobuf/struct": "TypeSpecProto StructuredValue",
    "core/protobuf/tensor_bundle": "BundleEntryProto BundleHeaderProto",
    "core/protobuf/trackable_object_graph": "TrackableObjectGraph",
    "core/util/event": "Event",
    "core/util/saved_tensor_slice": "SavedTensorSlices",
    "python/training/checkpoint_state": "CheckpointState",
}
_FILE_OF = {name: f"tensorflow/{file}.proto" for file, names in _FILES.items() for name in names.split()}
_added: set[str] = set()
_lock = threading.Lock()


@cache
def pool() -> Any:
    from google.protobuf import descriptor_pool

    return descriptor_pool.DescriptorPool()


def _descriptor(file: str) -> bytes:
    stem = file.removesuffix(".proto") + "_pb2"
    if file.startswith("google/"):
        import importlib

        return bytes(importlib.import_module(stem.replace("/", ".")).DESCRIPTOR.serialized_pb)
    for prefix in ("..", "compiler", "."):
        path = os.path.join(wheel.folder(), prefix, stem + ".py")
        if os.path.exists(path):
            with open(path, encoding="utf-8") as source:
                if match := re.search(r"AddSerializedFile\((b'.*')\)", source.read()):
                    return bytes(ast.literal_eval(match[1]))
    raise wheel.unavailable(f"the TensorFlow in {wheel.folder()} has no readable descriptor for {file}")


def _add(file: str) -> None:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    if file not in _added:
        data = _descriptor(file)
        for dependency in FileDescriptorProto.FromString(data).dependency:
            _add(dependency)
        pool().AddSerializedFile(data)
        _added.add(file)


def message_class(name: str) -> Any:
    with _lock:
        wheel.folder()  # say "install TensorFlow" before missing the protobuf package that comes with it
        from google.protobuf import message_factory

        _add(_FILE_OF[name])
        descriptor = pool().FindFileByName(_FILE_OF[name]).message_types_by_name[name]
        globals()[name] = message_factory.GetMessageClass(descriptor)
        return globals()[name]


def build_all() -> None:
    for name in _FILE_OF:
        message_class(name)


def parse(kind: Any, data: bytes) -> Any:
    """The message, or None if the bytes are not one."""
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _FILE_OF:
            raise AttributeError(name)
        return message_class(name)
