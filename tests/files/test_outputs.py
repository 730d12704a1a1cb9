"""An output replaces what it should, and nothing else."""

import io
import os
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, TFCTL, TRAINED, UNIT_LENGTH, cli, parsed, spawn, write
from oracle import save_slices

from tfctl.findings import TfctlError
from tfctl.graphs.formats.saved_model_files import model_output

TO_MODEL = ("convert", CLASSIFIER, "--to", "saved-model", "-o", "out")
SPLIT = ("checkpoint", TRAINED, "--repartition", "emb=2", "-o")
RAW = ("read-records", SHAPES, *SHAPE_FIELDS, "-o")


def tree(folder="."):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def put(path, content="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write(path, content)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def old_model():
    module = tf.Module()
    module.v, module.words = tf.Variable(3), tf.saved_model.Asset(write("words.txt", "old words"))
    tf.saved_model.save(module, "out")


def test_overwrite_replaces_only_the_models_own_files(old_model):
    mine = ["serve.sh", ".git/HEAD", "assets.extra/warmup", "assets/notes.txt", "variables/README"]
    for name in mine:
        put(f"out/{name}")
    put("out/saved_model.pbtxt", "stale")
    os.chmod("out", 0o750), os.chmod("out/saved_model.pb", 0o4640)
    cli(*TO_MODEL, "--overwrite")
    files = {name: content for name, content in tree("out").items() if content}
    assert files.pop("saved_model.pb") and files == dict.fromkeys(mine, b"mine")
    assert (mode("out"), mode("out/saved_model.pb")) == (0o750, 0o640)
    assert "serving_default" in tf.saved_model.load("out").signatures


def test_overwrite_does_not_reach_through_a_link(old_model):
    for name in ("variables", "assets"):
        os.rename(f"out/{name}", name), os.symlink(f"../{name}", f"out/{name}")
    shared = tree("variables"), tree("assets")
    cli(*TO_MODEL, "--overwrite")
    assert (tree("variables"), tree("assets")) == shared and sorted(tree("out")) == ["saved_model.pb", "variables"]


def test_a_source_may_lie_beside_the_old_model(old_model):
    shutil.copy(CLASSIFIER, "out/source.pbtxt")
    cli("convert", "out/source.pbtxt", *TO_MODEL[2:], "--overwrite")
    assert Path("out/source.pbtxt").read_bytes() == CLASSIFIER.read_bytes()


def staged_model():
    output = model_output("out", is_saved_model=True)
    put(f"{output.folder}/saved_model.pb", "new"), put(f"{output.folder}/assets/labels.txt", "new")
    return output


def test_a_users_file_is_not_replaced_by_a_new_asset(old_model):
    put("out/assets/labels.txt")
    with pytest.raises(TfctlError, match="in the way"):
        staged_model().prepare()


def test_a_failure_half_way_restores_the_old_model(old_model):
    before, output = tree(), staged_model()
    output.prepare()
    write("out/assets/blocker", ""), put(f"{output.folder}/assets/blocker/file")  # its folder cannot be made
    with pytest.raises(TfctlError):
        output.commit(overwrite=True)
    output.discard()
    assert tree() == before | {"out/assets/blocker": b""}


def test_a_folder_that_appears_meanwhile_is_kept():
    output = staged_model()
    put("out/thesis.tex")
    with pytest.raises(TfctlError) as failure:
        output.prepare()
    output.discard()
    assert failure.value.status == 2 and tree() == {"out": False, "out/thesis.tex": b"mine"}


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_what_takes_a_files_name_meanwhile_is_kept(make):
    def feed():
        with open("in", "wb") as pipe:  # tfctl opens its input after its output
            make("out.bin")
            pipe.write(b"data")

    os.mkfifo("in")
    with ThreadPoolExecutor() as pool:
        pool.submit(feed)
        assert cli("read-records", "in", "--record-bytes", 2, "-o", "out.bin", status=3).codes == ["unwritable"]
    assert sorted(os.listdir()) == ["in", "out.bin"] and not os.path.isfile("out.bin")


@pytest.mark.parametrize(
    ("fifo", "args"), [("out", TO_MODEL), ("out/saved_model.pb", TO_MODEL), ("m.index", (*SPLIT, "m"))]
)
def test_a_fifo_is_never_replaced(fifo, args):
    Path(fifo).parent.mkdir(exist_ok=True)
    os.mkfifo(fifo)
    assert cli(*args, "--overwrite", status=3).codes == ["unwritable"] and Path(fifo).is_fifo()


@pytest.mark.parametrize("name", ["out.npy", "out.npz"])
@pytest.mark.parametrize("args", [RAW, ("checkpoint", TRAINED, "--tensor", "emb", "-o")])
def test_arrays_go_through_a_fifo(args, name):
    cli(*args, "file" + name)
    os.mkfifo(name)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path(name).read_bytes)
        cli(*args, name)
    got, expected = np.load(io.BytesIO(received.result())), np.load("file" + name)
    np.testing.assert_equal(*(dict(each) if name.endswith("z") else each for each in (got, expected)))
    assert Path(name).is_fifo()


@pytest.mark.parametrize("v1_name", ["m", "m-00000-of-00001"])
def test_a_v1_checkpoint_is_not_shadowed(v1_name):
    tf.raw_ops.Save(filename=v1_name, tensor_names=["t"], data=[[1.0, 2.0]])
    assert "--overwrite" in cli(*SPLIT, "m", status=2).said("usage")
    own = cli("checkpoint", "m", "--repartition", "t=2", "-o", "m", "--overwrite", status=2)
    assert "replace the input" in own.said("usage")
    cli(*SPLIT, "m", "--overwrite")
    assert sorted(os.listdir()) == ["m.data-00000-of-00001", "m.index"]


def test_replacing_keeps_permissions_without_setuid():
    save_slices("m", [("t", "", 1)])
    names = [write("out.bin", "old"), "m.index", "m.data-00000-of-00001"]
    for name in names:
        os.chmod(name, 0o6750)
    cli(*RAW, "out.bin", "--overwrite"), cli(*SPLIT, "m", "--overwrite")
    assert [mode(name) for name in names] == [0o750] * 3


def test_a_failure_leaves_no_folder():
    cli("checkpoint", TRAINED, "--repartition", "emb=11", "-o", "a/b/m", status=2)
    cli(*TO_MODEL, "--outputs", "absent", status=2)
    assert os.listdir() == []
    cli(*SPLIT, "a/b/part0")
    assert sorted(os.listdir("a/b")) == ["part0.data-00000-of-00001", "part0.index"] and os.listdir() == ["a"]


def redirected(*args, **streams):
    return spawn(*args, capture_output=False, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams})


def test_dev_stdout_acts_as_a_dash():
    assert spawn(*RAW, "/dev/stdout").stdout == spawn(*RAW, "/dev/stderr").stderr == SHAPES.read_bytes()
    with open(write("log", "before "), "ab") as log:
        assert redirected(*RAW, "/dev/fd/1", stdout=log).returncode == 0
        assert redirected("read-records", "log", "--record-bytes", 1, "-o", "-", stdout=log).returncode == 2
    assert Path("log").read_bytes() == b"before " + SHAPES.read_bytes()
    assert b"both the data and --json" in spawn("convert", CLASSIFIER, "-o", "/dev/stdout", "--json").stdout
    cli(*TO_MODEL[:-1], "/dev/stdout", status=2)


def test_a_full_stderr_changes_nothing():
    partial = ("read-records", SHAPES, "--salvage", "--record-bytes", 16, "-o", "out.bin")
    with open("/dev/full", "wb") as full:
        assert redirected(*partial, stderr=full).returncode == 0 and os.path.getsize("out.bin") == 1008
        assert redirected("checkpoint", "absent", stderr=full).returncode == 3
        assert redirected("alloc", "--size", 1, "--verbose", stderr=full).returncode == 0


def test_no_output_takes_its_name_when_stdout_fails():
    write("out.bin", "old")
    reader, closed = os.pipe()
    os.close(reader)
    with open("/dev/full", "wb") as full, open(closed, "wb") as pipe:
        assert redirected(*RAW, "out.bin", "--overwrite", stdout=pipe).returncode == 141
        done = redirected(*SPLIT, "new/m", "--json", stdout=full)
    assert done.returncode == 3 and b"cannot write standard output" in done.stderr
    assert tree() == {"out.bin": b"old"}


RUN, STUCK = ("run", CLASSIFIER, "--feed", "x=ones"), CLASSIFIER.with_name("two_pipelines.pbtxt")
PIPELINE = ("pipeline", STUCK, "--step", "read", "--files", SHAPES, "--steps", 2)
#: Each flag that names an output, with a name that suits it.
OUTPUTS = [
    (("import", CLASSIFIER, "-o"), "out.pb"),
    (("convert", CLASSIFIER, "-o"), "out.pbtxt.gz"),
    (("inspect", CLASSIFIER, "--dot"), "out.dot"),
    (("inspect", CLASSIFIER, "--plot"), "out.svg"),
    ((*RUN, "-o"), "out.npz"),
    ((*RUN, "--trace"), "out.json"),
    (("stage", "--items", 2, "-o"), "out.npy"),
    (("stage", "--items", 2, "--trace"), "out.json"),
    (("stage", "--items", 2, "--plot"), "out.png"),
    (("stage", "--items", 2, "--emit-graph"), "out.pb"),
    (RAW, "out.csv"),
    ((*RAW[:-1], "--preview"), "out.png"),
    ((*RAW[:-1], "--emit-graph"), "out.pb"),
    ((*PIPELINE, "-o"), "out.npz"),
    ((*PIPELINE, "--trace"), "out.json"),
    ((*PIPELINE, "--plot"), "out.png"),
    (("checkpoint", TRAINED, "-o"), "out.npz"),
]


@pytest.mark.parametrize(("args", "name"), OUTPUTS)
def test_no_file_is_replaced_unasked_or_misnamed(args, name):
    assert "--overwrite" in cli(*args, write(name, "mine"), status=2).said("usage")
    assert Path(name).suffixes[0] in cli(*args, "out.h5", status=2).said("usage")
    assert tree() == {name: b"mine"}
    cli(*args, name, "--overwrite")
    assert Path(name).read_bytes() != b"mine"


def test_an_empty_file_and_the_environment_need_no_flag(monkeypatch):
    cli(*RAW, write("out.bin", ""))
    monkeypatch.setenv("TFCTL_OVERWRITE", "0")
    cli(*RAW, "out.bin", "--limit", 1, status=2)
    monkeypatch.setenv("TFCTL_OVERWRITE", "1")
    cli(*RAW, "out.bin", "--limit", 1)
    assert os.path.getsize("out.bin") == 17


def test_a_repro_is_not_replaced_unasked():
    search = ("run", UNIT_LENGTH, "--feed", "x=zeros", "--repro", "bug")
    cli(*search, status=1)
    assert "--overwrite" in cli(*search, status=2).said("usage")
    assert cli(*search, "--overwrite", status=1)["repro"]


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (("convert", CLASSIFIER, "-o", "saved_model.pb"), 2),
        ((*TO_MODEL[:-1], "model.onnx"), 2),
        ((*TO_MODEL[:-1], "model.final/"), 0),
        ((*TO_MODEL[:-1], "model_1.2"), 0),
        ((*SPLIT, "weights.h5"), 2),
        ((*SPLIT, "model.ckpt-900"), 0),
        ((*RUN, "-o", "out.npy.gz"), 2),
        ((*RAW, "out.parquet", "--format", "csv"), 2),
        ((*RAW, "out.csv", "--format", "csv.gz"), 2),
    ],
)
def test_names(args, status):
    cli(*args, status=status)
    assert bool(os.listdir()) == (status == 0)


@pytest.mark.parametrize(("args", "name"), [((*RAW, "out.bin"), "out.bin"), ((*SPLIT, "m"), "m.index")])
def test_of_two_commands_that_write_one_name_the_later_fails(args, name):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, b" " * 4096)
    os.set_blocking(writer, True)
    with open(reader, "rb") as out, subprocess.Popen([*TFCTL, *map(str, args), "--json"], stdout=writer) as later:
        os.close(writer)
        while not any(Path().glob(".tfctl-*")) and later.poll() is None:  # then it is past its first check
            time.sleep(0.01)
        write(name, "first")
        assert "already exists" in parsed(out.read(), later.wait(), 2).said("usage")
    assert tree() == {name: b"first"}
