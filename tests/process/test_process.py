"""The rules for every command, on real processes: signals, deadlines, full disks, closed pipes and terminals."""

import gzip
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from driving import CLASSIFIER, ENV, ROOT, SHAPE_FIELDS, SHAPES, TFCTL, TRAINED, cli, parsed, spawn, spawn_json, write

from tfctl.findings import TfctlError
from tfctl.runtime import wheel

SLOW = ["stage", "--overwrite", "--items", "100000", "--produce-ms", "50", "-o", "out.npy", "--json"]
WITHOUT_FORK = [sys.executable, "-c", "import os; del os.fork; from tfctl.__main__ import main; main()"]


def group_members(group):
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, process_group = path.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(process_group) == group and state != "Z":
            members.append(int(path.parent.name))
    return members


def eventually(condition):
    for _ in range(1500):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def start(command):
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True, env=ENV)
    eventually(
        lambda: any("libtensorflow_cc" in Path(f"/proc/{pid}/maps").read_text() for pid in group_members(process.pid))
    )
    return process


@pytest.mark.parametrize("command", [TFCTL, WITHOUT_FORK], ids=["fork", "thread"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_signals_leave_the_old_file_and_no_process(command, stop):
    write("out.npy", "old")
    process = start([*command, *SLOW])
    os.killpg(process.pid, stop)
    out, _ = process.communicate(timeout=10)
    assert parsed(out, process.returncode, 128 + stop).codes == ["interrupted"]
    assert not group_members(process.pid) and os.listdir() == ["out.npy"] and Path("out.npy").read_text() == "old"


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_kill_in_mid_write(kill):
    write("out.bin", "old")
    process = start(
        [*TFCTL, "read-records", "/dev/zero", "--record-bytes", "64", "--stats", "-o", "out.bin", "--overwrite"]
    )
    time.sleep(1)
    kill(process.pid, signal.SIGKILL)
    process.wait()
    eventually(lambda: not group_members(process.pid))
    assert os.listdir() == ["out.bin"] and Path("out.bin").read_text() == "old"


def test_timeout_bounds_even_a_blocked_read():
    os.mkfifo("never")
    assert spawn_json("import", "never", "--timeout", 0.5, status=5).codes == ["timeout"]
    assert subprocess.run([*WITHOUT_FORK, "import", "never", "--timeout", "0.5"], capture_output=True).returncode == 5
    assert spawn_json(*SLOW[:-1], "--timeout", 1.5, status=5).codes == ["timeout"] and os.listdir() == ["never"]


@pytest.mark.parametrize(
    "args", [("--help",), ("inspect", CLASSIFIER), ("read-records", "/dev/zero", "--record-bytes", 8, "-o", "-")]
)
def test_a_closed_pipe_is_silent(args):
    reader, writer = os.pipe()
    os.close(reader)
    done = spawn(*args, capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))


@pytest.mark.parametrize(
    "args",
    [
        ("read-records", SHAPES, *SHAPE_FIELDS, "-o", "out.npz"),
        ("read-records", SHAPES, *SHAPE_FIELDS, "-o", "out.csv"),
        ("convert", CLASSIFIER, "-o", "out.pbtxt"),
        ("convert", TRAINED / "model.meta", "--to", "saved-model", "-o", "out"),
        ("stage", "--tensor", "int64:9", "-o", "out.npy"),
        ("stage", "--trace", "out.json"),
    ],
)
def test_a_full_disk(args):
    old = [] if args[-1] == "out" else [write(args[-1], "old")]
    env = {**ENV, "PYTHONDONTWRITEBYTECODE": "1"}  # or Python would leave its own cache files cut short
    assert spawn_json(*args, "--overwrite", preexec_fn=limit_file_size, env=env, status=3).codes == ["unwritable"]
    assert os.listdir() == old and all(Path(name).read_text() == "old" for name in old)


def test_places_that_cannot_be_written():
    for path in ("/proc/out.pb", "absent/out.pb", ".", "/dev/full"):
        assert cli("convert", CLASSIFIER, "-o", path, status=3).codes == ["unwritable"]
    with open("/dev/full", "wb") as full:
        assert spawn("inspect", CLASSIFIER, capture_output=False, stdout=full, stderr=subprocess.PIPE).returncode == 3


def test_outputs_keep_links_and_modes_and_spare_the_inputs():
    os.chmod(write("real.pb", "old"), 0o600)
    os.symlink("real.pb", "link.pb")
    cli("convert", CLASSIFIER, "-o", "link.pb", "--overwrite")
    assert os.path.islink("link.pb") and os.stat("real.pb").st_mode & 0o777 == 0o600
    assert "would replace the input" in cli("convert", "real.pb", "-o", "link.pb", status=2).said("usage")


def test_refusals_need_little_memory():
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))

    os.truncate(write("huge.pb", "\n"), 3 * 2**30)
    for name in ("huge.pb", write("bomb", gzip.compress(bytes(2**24)) * 130), write("deep", "node {" * 10**6)):
        assert spawn_json("import", name, preexec_fn=cap, status=3).codes == ["too-large"]


def test_a_clean_run_leaves_stderr_empty_and_verbose_does_not():
    args = ("run", CLASSIFIER, "--feed", "x=ones")
    env = {**ENV, "TF_CPP_MIN_LOG_LEVEL": "0", "TF_ENABLE_ONEDNN_OPTS": "1"}
    quiet, loud = spawn(*args, env=env), spawn("--verbose", *args, env=env)
    assert (quiet.returncode, quiet.stderr, quiet.stdout) == (0, b"", loud.stdout) and b".cc:" in loud.stderr


def on_terminal(*args, **env):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*TFCTL, *map(str, args)],
        stdout=theirs,
        stderr=theirs,
        env={**ENV, "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "", **env},
    )
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 65536):
            shown += chunk
    except OSError:
        os.close(ours)
    process.wait()
    return shown.decode()


def test_colour_and_charts_only_on_a_terminal():
    assert "\x1b[1;31m" in on_terminal("import", "absent.pb") and "\x1b[" not in on_terminal(
        "import", "absent.pb", NO_COLOR="1"
    )
    args = ("stage", "--items", 30, "--consume-ms", 10, "--capacity", 4)
    assert "area [" in (shown := on_terminal(*args)) and "Items in the area" in shown
    piped = spawn(*args).stdout.decode()
    assert "\x1b" not in piped and "Items in the area" not in piped


PROBE = """
import sys
from tfctl.cli import main
main(sys.argv[1:])
heavy = sorted({"numpy", "tensorflow", "rich"} & set(sys.modules))
print("LOADED", "libtensorflow" in open("/proc/self/maps").read(), *heavy)
"""


@pytest.mark.parametrize(
    ("args", "loaded"),
    [
        (["--help"], "False"),
        (["stage", "--help"], "False"),
        (["--version"], "False"),
        (["run", "--bogus"], "False"),
        (["checkpoint", TRAINED], "False"),
        (["import", CLASSIFIER], "True"),
        (["run", CLASSIFIER, "--feed", "x=ones"], "True numpy"),
        (["stage", "--keys", "x"], "False"),
    ],
)
def test_only_what_is_needed_is_loaded(args, loaded):
    out = subprocess.run([sys.executable, "-c", PROBE, *map(str, args)], capture_output=True, text=True).stdout
    assert out.splitlines()[-1] == "LOADED " + loaded


def test_without_tensorflow():
    code = "import sys; sys.modules['tensorflow'] = None; from tfctl.__main__ import main; main()"
    for args in (
        ["devices"],
        ["import", CLASSIFIER],
        ["stage"],
        ["checkpoint", TRAINED],
        ["read-records", SHAPES, *SHAPE_FIELDS],
        ["alloc", "--size", "1"],
    ):
        done = subprocess.run([sys.executable, "-c", code, *map(str, args), "--json"], capture_output=True)
        assert "pip install tensorflow" in parsed(done.stdout, done.returncode, 6).said("no-tensorflow")


@pytest.mark.parametrize(
    ("platform", "name"),
    [
        ("linux", "libtensorflow_cc.so.2"),
        ("darwin", "libtensorflow_cc.2.dylib"),
        ("win32", "python/_pywrap_tensorflow_common.dll"),
    ],
)
def test_the_library_is_found_in_each_platforms_layout(platform, name, tmp_path):
    with pytest.raises(TfctlError):
        wheel.library_path(str(tmp_path), platform)
    os.mkdir("python")
    write(name, "")
    assert wheel.library_path(str(tmp_path), platform) == str(tmp_path / name)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("stage --cap", "--capacity"),
        ("read-records f --encoding ", "auto none gzip zlib"),
        ("read-records f --endian b", "big"),
        ("stage --preset ci", "cifar10 cifar100"),
    ],
)
def test_shell_completion(line, offered):
    words = {"COMP_WORDS": f"tfctl {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    assert spawn(env={**ENV, "_TFCTL_COMPLETE": "complete_bash", **words}).stdout.split() == offered.encode().split()


def script(name, *args):
    done = subprocess.run([ROOT / "examples/scripts" / name, *map(str, args)], capture_output=True, text=True, env=ENV)
    return done.returncode, done.stdout


def test_example_scripts():
    assert script("check_graph.sh", CLASSIFIER, "x", "probs") == (0, "ready to deploy\n")
    assert script("check_graph.sh", CLASSIFIER, "images", "probs") == (1, "not the model that we expect\n")
    assert script("check_graph.sh", SHAPES, "x", "probs") == (3, "not a readable graph\n")
    assert script("find_capacity.sh", "3,1,2,0") == (0, "4\n")
    for _ in range(2):  # the second time, the parts exist
        assert script("export_shards.sh", 2, "parts", SHAPES, *SHAPE_FIELDS) == (0, "30 records\n" * 2)
