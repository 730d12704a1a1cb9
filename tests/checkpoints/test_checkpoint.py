import itertools
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import TRAINED, cli, write
from hypothesis import given
from hypothesis import strategies as st
from oracle import save_slices
from tensorflow.core.framework.tensor_slice_pb2 import TensorSliceProto

from tfctl.files.tfrecord import masked_crc

EMB = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture
def folder():
    return Path(shutil.copytree(TRAINED, "run[1] *?"))


@pytest.mark.parametrize("name", ["", "model", "model.index", "model.data-00000-of-00001", "model.meta", "checkpoint"])
def test_every_way_to_name_it(folder, name):
    report = cli("checkpoint", folder / name, "--tensor", "emb", "--verify")
    assert report["format"] == "v2" and report["value"]["values"] == list(range(40))
    bias, emb = report["tensors"]
    assert (bias["slices"], emb["shape"], [part["spec"] for part in emb["slices"]]) == (
        [],
        [10, 4],
        ["0,4:0,4", "4,3:0,4", "7,3:0,4"],
    )


def test_folders(folder):
    (folder / "checkpoint").write_text('model_checkpoint_path: "/another/machine/model"')
    save_slices(str(folder / "other"), [("x", "", 1)])
    assert len(cli("checkpoint", folder)["tensors"]) == 2
    (folder / "checkpoint").unlink()
    assert "model and other" in cli("checkpoint", folder, status=2).said("usage")
    module = tf.Module()
    module.v = tf.Variable(3)
    tf.saved_model.save(module, "sm")
    assert cli("checkpoint", "sm/saved_model.pb", "--tensor", "v")["value"]["values"] == [3]


@pytest.mark.usefixtures("overwriting")
def test_three_spellings_of_a_slice():
    proto = TensorSliceProto(extent=[{"start": 3, "length": 3}, {}])
    for spec in ("3,3:-", "[3:6,:]", "[-7:6, ...]", "@" + write("slice.pb", proto.SerializeToString())):
        cli("checkpoint", TRAINED, "--tensor", "emb", "--slice", spec, "-o", "out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), EMB[3:6])
    for spec in ("9,2:-", "3,3", "[10]", "[::0]", "[1,2,3]", "x"):
        cli("checkpoint", TRAINED, "--tensor", "emb", "--slice", spec, status=2)


def test_a_part_points_to_its_slice():
    assert "--tensor emb --slice 4,3:0,4" in cli("checkpoint", TRAINED, "--tensor", "emb/part_1", status=2).said(
        "unknown-name"
    )


def test_gaps_and_overlaps():
    save_slices("gap", [("t", "10 4 0,4:-", EMB[:4])])
    (part,) = cli("checkpoint", "gap")["tensors"][0]["slices"]
    assert part["spec"] == "0,4:-" and part["extent"] == [{"start": 0, "length": 4}, {"start": 0, "length": 4}]
    assert TensorSliceProto.FromString(bytes.fromhex(part["proto"])).extent[0].length == 4
    for flags in (("--verify",), ("--tensor", "t")):
        assert "rows 4-9" in cli("checkpoint", "gap", *flags, status=3).said("slice-gap")
    assert cli("checkpoint", "gap", "--tensor", "t", "--slice", "[1]")["value"]["values"] == [4, 5, 6, 7]
    save_slices("twice", [("t", "10 4 0,6:-", EMB[:6]), ("t", "10 4 4,6:-", EMB[4:]), ("u", "", 1)])
    assert "slice-overlap" in cli("checkpoint", "twice", "--verify", status=3).codes


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    write(path, data)


def test_damaged_data(folder):
    data = folder / "model.data-00000-of-00001"
    flip(data, 2)
    assert cli("checkpoint", folder)["findings"] == []
    assert "'bias'" in cli("checkpoint", folder, "--verify", status=3).said("corrupt")
    os.truncate(data, 20)
    assert cli("checkpoint", folder, "--verify", status=3).codes == ["truncated"]
    data.unlink()
    assert cli("checkpoint", folder).codes == cli("checkpoint", folder, "--verify", status=3).codes == ["not-found"]


def test_a_damaged_index_is_never_a_shorter_list():
    save_slices("many", [(f"{n:05}" + "abcdefgh"[n % 8] * 200, "", n) for n in range(2000)])
    assert len(cli("checkpoint", "many")["tensors"]) == 2000
    flip("many.index", os.path.getsize("many.index") * 3 // 4)
    assert cli("checkpoint", "many", status=3).codes == ["corrupt"]
    os.truncate("many.index", 999)
    assert cli("checkpoint", "many", status=3).codes == ["truncated"]


@given(st.data())
def test_a_fuzzed_index_never_crashes(data):
    save_slices("f", [("a", "", 1.0), ("t", "10 4 0,4:-", EMB[:4]), ("t", "10 4 4,6:-", EMB[4:])])
    index = bytearray(Path("f.index").read_bytes())
    end = next(
        at
        for at in range(len(index))
        if index[at + 1 : at + 5] == struct.pack("<I", masked_crc(bytes(index[: at + 1])))
    )
    index[data.draw(st.integers(0, len(index) - 1))] = data.draw(st.integers(0, 255))
    index[end + 1 : end + 5] = struct.pack(
        "<I", masked_crc(bytes(index[: end + 1]))
    )  # so that the parser gets to see it
    write("f.index", index)
    report = cli("checkpoint", "f", status=(0, 3))
    assert report.status or report["tensors"]


@pytest.mark.usefixtures("overwriting")
@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=3),
    st.sampled_from(["float32", "int64", "float16", "uint8"]),
    st.booleans(),
    st.data(),
)
def test_random_slices_of_random_partitionings_equal_numpy(shape, dtype, v1_format, data):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    cuts = [sorted({0, size, *data.draw(st.lists(st.integers(0, size), max_size=2))}) for size in shape]
    boxes = list(itertools.product(*map(itertools.pairwise, cuts)))
    specs = [" ".join(map(str, shape)) + " " + ":".join(f"{a},{b - a}" for a, b in box) for box in boxes]
    parts = [array[tuple(slice(*axis) for axis in box)] for box in boxes]
    if v1_format:
        tf.raw_ops.SaveSlices(
            filename="v1[x]",
            tensor_names=["t"] * len(boxes),
            shapes_and_slices=specs,
            data=list(map(tf.constant, parts)),
        )
    else:
        save_slices("v2", [("t", spec, part) for spec, part in zip(specs, parts, strict=True)])
    index = tuple(data.draw(st.slices(size) | st.integers(-size, size - 1)) for size in shape)
    words = [
        ":".join("" if n is None else str(n) for n in (s.start, s.stop, s.step)) if isinstance(s, slice) else str(s)
        for s in index
    ]
    report = cli(
        "checkpoint",
        "v1[x]" if v1_format else "v2",
        "--tensor",
        "t",
        "--slice",
        f"[{','.join(words)}]",
        "-o",
        "out.npy",
    )
    np.testing.assert_array_equal(np.load("out.npy"), array[index], strict=True)
    assert len(report["tensors"][0]["slices"]) == (len(boxes) if len(boxes) > 1 else 0)


def test_v1_shards_belong_together():
    for shard, spec, rows in ((0, "10 4 0,4:-", EMB[:4]), (1, "10 4 4,6:-", EMB[4:])):
        tf.raw_ops.SaveSlices(
            filename=f"m-0000{shard}-of-00002", tensor_names=["t"], shapes_and_slices=[spec], data=[rows]
        )
    for name in ("m", "m-00001-of-00002", "."):
        assert cli("checkpoint", name, "--tensor", "t", "--verify")["value"]["values"] == list(range(40))
    os.remove("m-00000-of-00002")
    assert cli("checkpoint", "m", status=3).codes == ["not-found"]


def test_repartition_and_export():
    save_slices(
        "old",
        [
            ("emb", "", EMB),
            ("half", "4 0,2", np.ones(2, "f2")),
            ("half", "4 2,2", np.zeros(2, "f2")),
            ("text", "", [b"a", b"bc"]),
        ],
    )
    flags = ("checkpoint", "old", "--repartition", "emb=3@1", "-o")
    emb, half, _ = cli(*flags, "new/model")["tensors"]
    assert [part["spec"] for part in emb["slices"] + half["slices"]] == [
        "0,10:0,2",
        "0,10:2,1",
        "0,10:3,1",
        "0,2",
        "2,2",
    ]
    reader = tf.train.load_checkpoint("new/model")
    np.testing.assert_array_equal(reader.get_tensor("emb"), EMB)
    assert reader.get_tensor("text").tolist() == [b"a", b"bc"]
    assert "--overwrite" in cli(*flags, "new/model", status=2).said("usage")
    cli(*flags, "new/model", "--overwrite")
    assert "replace the input" in cli(*flags, "old", "--overwrite", status=2).said("usage")
    cli("checkpoint", "old", "--repartition", "emb=11", "-o", "new/other", status=2)
    assert sorted(os.listdir("new")) == ["model.data-00000-of-00001", "model.index"]
    cli("checkpoint", "new", "-o", "all.npz")
    assert {name: array.tolist() for name, array in np.load("all.npz").items()} == {
        "emb": EMB.tolist(),
        "half": [1, 1, 0, 0],
        "text": [b"a", b"bc"],
    }
