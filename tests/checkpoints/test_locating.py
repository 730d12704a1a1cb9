"""No checkpoint is chosen silently."""

import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from driving import cli, write
from google import protobuf
from hypothesis import given
from hypothesis import strategies as st
from oracle import save_slices

STATE = 'model_checkpoint_path: "model-100"\nall_model_checkpoint_paths: "model-100"\nlast_preserved_timestamp: 1.5\n'


@pytest.fixture(autouse=True)
def train(in_scratch_folder):
    save_slices("train/model-100", [("step", "", 100)])


def step(path, *flags, status=0):
    report = cli("checkpoint", path, "--tensor", "step", *flags, status=status)
    return report["value"]["values"][0], report.codes


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ('model_checkpoint_path: "model-900"', "names model-900"),
        ('model_checkpoint_path: "model-1', "does not parse"),
        (b"\xff\xfe\x00", "does not parse"),
        ("", "names no checkpoint"),
        ("version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_a_state_file_that_does_not_lead_to_the_checkpoint(state, reason):
    write("train/checkpoint", state)
    said = cli("checkpoint", "train", status=3).said("other-checkpoint")
    assert reason in said and "If you mean train/model-100" in said
    assert cli("checkpoint", "train/checkpoint", status=3).codes == ["other-checkpoint"]
    assert step("train/model-100") == (100, [])
    save_slices("train/model-200", [("step", "", 200)])
    assert reason in cli("checkpoint", "train", status=2).said("other-checkpoint")


def test_the_last_entry_wins_as_in_tensorflow():
    save_slices("train/model-200", [("step", "", 200)])
    write("train/checkpoint", STATE + 'model_checkpoint_path: "model-200"')
    assert tf.train.latest_checkpoint("train") == "train/model-200" and step("train") == (200, [])


def test_a_copied_folder_gives_its_own_checkpoint():
    write("train/checkpoint", f'model_checkpoint_path: "{os.path.abspath("train/model-100")}"')
    shutil.copytree("train", "copy")
    assert step("train") == step("copy") == (100, [])
    save_slices("copy/model-100", [("step", "", 101)])
    assert step("copy") == (101, [])
    shutil.rmtree("train")
    assert step("copy") == (101, [])


@pytest.mark.parametrize("v1_name", ["model-100", "model-100-00000-of-00001"])
def test_a_hidden_v1_checkpoint(v1_name):
    tf.raw_ops.Save(filename=f"train/{v1_name}", tensor_names=["step"], data=[1])
    assert step("train/model-100") == step("train") == (100, ["other-checkpoint"])
    assert step("train/model-100.index") == (100, [])


def test_other_things_called_checkpoint():
    os.mkdir("train/checkpoint")
    assert step("train") == (100, [])
    tf.raw_ops.Save(filename="train/checkpoint/checkpoint", tensor_names=["step"], data=[1])
    assert step("train/checkpoint") == (1, [])


NESTED_LISTS = pytest.mark.skipif(protobuf.__version__.startswith("4."), reason="protobuf 4 refuses the first of them")


@pytest.mark.parametrize("opening", ["a {", "a <", pytest.param("a: [{", marks=NESTED_LISTS)])
def test_a_deeply_nested_state_file(opening):
    write("train/checkpoint", opening * 5000)
    assert cli("checkpoint", "train", status=3).codes == ["too-large"]


@given(
    st.lists(
        st.tuples(st.integers(0, len(STATE)), st.binary(max_size=2) | st.sampled_from([b"\\", b"\\u", b"[", b"/"]))
    )
)
def test_a_damaged_state_file_never_crashes(edits):
    state = bytearray(STATE.encode())
    for at, new in edits:
        state[at : at + 1] = new
    write("train/checkpoint", state)
    report = cli("checkpoint", "train", status=(0, 3))
    assert report.codes == ["other-checkpoint"] if report.status else report["prefix"].endswith("model-100")


@pytest.mark.parametrize("name", ["checkpoint", "model-100.index", "model-100.data-00000-of-00001"])
def test_files_found_through_the_state_file_are_protected(name):
    write("train/checkpoint", STATE)
    before = Path("train", name).read_bytes()
    os.symlink(f"train/{name}", "out.npz")
    assert "would replace the input" in cli("checkpoint", "train", "-o", "out.npz", status=2).said("usage")
    assert Path("train", name).read_bytes() == before
