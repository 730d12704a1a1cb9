"""Compiles the simulated GPU against the installed TensorFlow. To try it by hand:

python tests/gpu/simulation/build.py /tmp/gpu
TF_PLUGGABLE_DEVICE_LIBRARY_PATH=/tmp/gpu/libsimulated_gpu.so tfctl devices
"""

import subprocess
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import kernels

HERE = Path(__file__).parent
PLUGIN = "libsimulated_gpu.so"
#: Any other op that needs a CUDA kernel fails when it is launched.
OPS = (
    *("Add", "AddN", "AddV2", "ArgMax", "BiasAdd", "BroadcastTo", "Cast", "ConcatV2", "Fill", "MatMul", "Mean", "Mul"),
    *("Neg", "Pack", "RealDiv", "Relu", "ReverseV2", "Slice", "Softmax", "Square", "StridedSlice", "Sub", "Sum"),
    *("Transpose", "Unpack"),
)
DTYPES = {
    tf.as_dtype(name).as_datatype_enum
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    )
}
LIBRARIES = ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2")


def registrations():
    """A C++ initialiser for each CUDA kernel of OPS."""
    for op in OPS:
        for kernel in kernels.get_registered_kernels_for_op(op).kernel:
            allowed = {each.name: each.allowed_values.list.type for each in kernel.constraint}
            is_plain = all(len(types) == 1 and types[0] in DTYPES for types in allowed.values())
            if kernel.device_type == "GPU" and is_plain and not kernel.label:
                dtypes = ", ".join(f'{{"{name}", {types[0]}}}' for name, types in allowed.items())
                on_host = ", ".join(f'"{name}"' for name in kernel.host_memory_arg)
                yield f'{{"{op}", {{{dtypes}}}, {{{on_host}}}}},\n'


def build(folder):
    """Returns the plugin's path."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "registrations.inc").write_text("".join(registrations()))
    # The linker takes minutes over TensorFlow's libraries. The plugin needs only their names, so it gets empty ones.
    for name in LIBRARIES:
        subprocess.run(["g++", "-shared", "-xc++", "/dev/null", f"-Wl,-soname,{name}", "-o", folder / name], check=True)
    plugin = folder / PLUGIN
    sources = [HERE / "device.cc", HERE / "kernels.cc", f"-I{folder}", f"-I{tf.sysconfig.get_include()}"]
    libraries = ["-Wl,--no-as-needed", *(folder / name for name in LIBRARIES)]
    subprocess.run(["g++", "-std=c++17", "-shared", "-fPIC", *sources, *libraries, "-o", plugin], check=True)
    return plugin


if __name__ == "__main__":
    print(build(Path(sys.argv[1])))
