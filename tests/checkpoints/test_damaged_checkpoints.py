"""Damage that the checksums do not catch. TensorFlow aborts on some of it, and believes any declared shape."""

import numpy as np
import pytest
import tensorflow as tf
from driving import cli
from hypothesis import given
from hypothesis import strategies as st
from oracle import save_slices
from tables import write_table
from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto
from tensorflow.core.util.saved_tensor_slice_pb2 import SavedTensorSlices

from tfctl.checkpoints import table
from tfctl.checkpoints.slices import slice_key

PIECES = [
    ("a", "", np.float32(1)),
    ("h", "4 0,2", np.ones(2, "f2")),
    ("h", "4 2,2", np.ones(2, "f2")),
    ("s", "", [b"a", b"bc"]),
    ("t", "5 2 0,2:-", np.ones((2, 2), "f4")),
    ("t", "5 2 2,3:-", np.ones((3, 2), "f4")),
]


def saved(version):
    """The table's file, and its entries."""
    if version == "v1":
        names, specs, values = zip(*PIECES, strict=True)
        data = [tf.constant(value) for value in values]
        tf.raw_ops.SaveSlices(filename="v1", tensor_names=names, shapes_and_slices=specs, data=data)
        return "v1", dict(table.entries("v1"))
    save_slices("v2", PIECES)
    return "v2.index", dict(table.entries("v2.index"))


@pytest.mark.parametrize("start", [0, 63, 64, 8191, 8192, 2**20, 2**48, 2**56])
def test_slice_keys_equal_tensorflows(start):
    name = b"a\xff\0b"
    save_slices("m", [(name, f"{start + 2} 1 {start},1:-", np.ones((1, 1), "f4"))])
    entries = dict(table.entries("m.index"))
    assert slice_key(name, BundleEntryProto.FromString(entries[name]).slices[0]) in entries


@pytest.mark.parametrize("change", [{"dtype": "DT_INT32"}, {"shape": {"dim": [{"size": 1}]}}])
def test_a_slice_that_contradicts_its_tensor(change):
    path, entries = saved("v2")
    key = next(key for key in entries if key.startswith(b"\0t"))
    entries[key] += BundleEntryProto(**change).SerializeToString()
    write_table(path, entries)
    assert cli("checkpoint", path, "--tensor", "t", status=3).codes == ["corrupt"]


@pytest.mark.parametrize("dims", [[2**33], [0, 2**62], [1] * 70])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_declared_shape_is_checked_before_it_is_allocated(version, dims):
    path, entries = saved(version)
    if version == "v2":
        entries[b"s"] += BundleEntryProto(shape={"dim": [{"size": size} for size in dims]}).SerializeToString()
    else:
        header = SavedTensorSlices.FromString(entries[b""])
        (strings,) = (tensor for tensor in header.meta.tensor if tensor.name == "s")
        for size in dims:
            strings.shape.dim.add(size=size), strings.slice[0].extent.add()
        entries[b""] = header.SerializeToString()
    write_table(path, entries)
    assert cli("checkpoint", path, "--tensor", "s", status=3).codes == ["too-large" if len(dims) > 32 else "corrupt"]


@given(
    st.sampled_from(["v1", "v2"]),
    st.sampled_from(["--verify", "-o out.npz", "--tensor t --slice [1:4]", "--repartition t=2@1 -o new --overwrite"]),
    st.data(),
)
def test_reading_damaged_entries_never_crashes(version, flags, data):
    path, entries = saved(version)
    key = data.draw(st.sampled_from(list(entries)))
    value = bytearray(entries[key])
    value[data.draw(st.integers(0, len(value) - 1))] = data.draw(st.integers(0, 24) | st.integers(0, 255))
    write_table(path, entries | {key: bytes(value)})
    report = cli("checkpoint", path, *flags.split(), status=(0, 2, 3))
    assert report.status or report["tensors"]
