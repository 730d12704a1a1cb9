"""A served command acts as a cold one does, and one that could not is left to run cold."""

import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from driving import CLASSIFIER, ENV, GRAPHS, ROOT, SHAPE_FIELDS, SHAPES, TFCTL, TRAINED, parsed, spawn, write
from warming import eventually, warmed

from tfctl.cli import VERBS
from tfctl.process.user_command import family, is_running
from tfctl.process.warm import VARIABLE

SAMPLES = {
    "import": ("import", CLASSIFIER, "-m", "nope=new", "-t", "probs"),
    "inspect": ("inspect", GRAPHS / "stuck_pipeline.pbtxt", "--nodes"),
    "run": ("run", CLASSIFIER, "--feed", "x=random:2x16", "-o", "out.npy", "--json"),
    "convert": ("convert", TRAINED / "model.meta", "--freeze", "-o", "out.pbtxt"),
    "diff": ("diff", CLASSIFIER, GRAPHS / "preprocess.pbtxt"),
    "eval": ("eval", CLASSIFIER, SHAPES, *SHAPE_FIELDS, "-o", "out.csv", "--json"),
    "stage": ("stage", "--script", "-"),
    "pipeline": ("pipeline", GRAPHS / "two_pipelines.pbtxt", "--step", "read", "--files", SHAPES, "--json"),
    "read-records": ("read-records", SHAPES, *SHAPE_FIELDS, "--stats", "-o", "out.csv", "--json"),
    "checkpoint": ("checkpoint", TRAINED, "--tensor", "bias"),
    "devices": ("devices", "--json"),
    "watch": ("watch", "grpc://127.0.0.1:{port}", "--shared-name", "area"),
    "alloc": ("alloc", "--size", "1MiB", "--json"),
}
TIMED = re.compile(r"second|_ms|wait|mean_size|peak_size|^size$|bottleneck|verdict")


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm") / ("longer-than-a-socket-address-" * 6)
    folder.mkdir()
    with warmed({**ENV, "TMPDIR": str(folder), "COLUMNS": "33", "OPENBLAS_NUM_THREADS": "4"}) as started:
        del started.env["TMPDIR"], started.env["COLUMNS"]
        yield started
    assert os.listdir(folder) == []


def served(warm, *args, env=(), **options):
    before = len(warm.decisions())
    done = spawn(*args, env={**warm.env, **dict(env)}, **options)
    assert warm.decisions()[before:] == [" ".join(["served: tfctl", *map(str, args)])]
    return done


def shell(warm, line):
    """The output of a line of bash, in which every tfctl is served."""
    before = len(warm.decisions())
    done = subprocess.run(["bash", "-c", line], env=warm.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert [each.split(":")[0] for each in warm.decisions()[before:]] == ["served"] * line.count("tfctl "), done
    return done.stdout


def server_of(warm):
    (server,) = [
        each for each in family(warm.process.pid)[1:3] if b"serve(" in Path(f"/proc/{each}/cmdline").read_bytes()
    ]
    return server


def blocked(warm, *args, name="never", **options):
    """A caller and its worker, which has a pipe open and waits for a graph from it. Also that pipe's other end."""
    os.mkfifo(name)
    before = family(server_of(warm))
    command = [*TFCTL, "import", name, "--json", *args]
    caller = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=warm.env, **options)
    pipe = open(name, "wb")  # noqa: SIM115
    (worker,) = set(family(server_of(warm))) - set(before)
    return caller, worker, pipe


def outcome(caller, status):
    return parsed(caller.communicate()[0], caller.returncode, status).codes


def comparable(done):
    out = done.stdout
    if out.startswith(b"{"):
        out = json.loads(out, object_hook=lambda found: {k: None if TIMED.search(k) else v for k, v in found.items()})
    files = {path.name: (path.read_bytes(), path.stat().st_mode) for path in Path().iterdir()}
    for name in files:
        os.unlink(name)
    return done.returncode, out, done.stderr, files


def test_every_verb_has_a_sample():
    assert {*SAMPLES, "warm"} == set(VERBS)


@pytest.mark.parametrize("verb", SAMPLES)
def test_both_ways_give_the_same(verb, warm):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        args = [str(argument).format(port=refusing.getsockname()[1]) for argument in SAMPLES[verb]]
        options = {"input": b"put 1 2\npop", "umask": 0o027}
        cold = comparable(spawn(*args, **options))
        again = spawn(*args, env=warm.env, **options) if verb == "alloc" else served(warm, *args, **options)
    assert comparable(again) == cold
    assert cold[0] == {"import": 1, "diff": 1, "watch": 6}.get(verb, 0), cold


def test_the_work_is_done_by_a_fork_of_a_bare_server(warm):
    caller, worker, pipe = blocked(warm)
    assert family(caller.pid) == [caller.pid]
    assert "libtensorflow" in Path(f"/proc/{worker}/maps").read_text()
    assert "libtensorflow" not in Path(f"/proc/{caller.pid}/maps").read_text()
    server = Path(f"/proc/{server_of(warm)}")
    assert len(os.listdir(server / "task")) == 1 and os.readlink(server / "cwd") == "/"
    held = {os.readlink(path).partition(":")[0] for path in (server / "fd").iterdir()}
    assert held == {"socket", "pipe", "/dev/null", str(warm.log)}
    with pipe:
        pipe.write(CLASSIFIER.read_bytes())
    assert outcome(caller, 0) == []


def test_the_socket_is_private(warm):
    address = Path(warm.env[VARIABLE])
    assert (address.parent.stat().st_mode & 0o777, address.stat().st_mode & 0o777) == (0o700, 0o600)


def test_the_worker_takes_the_callers_settings(warm):
    def prepare():
        os.nice(3)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    caller, worker, pipe = blocked(warm, preexec_fn=prepare, start_new_session=True)
    assert os.getpriority(os.PRIO_PROCESS, worker) == os.getpriority(os.PRIO_PROCESS, caller.pid)
    assert resource.prlimit(worker, resource.RLIMIT_NOFILE) == (200, 300)
    os.kill(worker, signal.SIGHUP)
    with pipe:
        pipe.write(CLASSIFIER.read_bytes())
    assert outcome(caller, 0) == []


RANDOM = """
node { name: "shape" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 8 } } } }
node { name: "y" op: "RandomUniform" input: "shape"
       attr { key: "T" value { type: DT_INT32 } } attr { key: "dtype" value { type: DT_FLOAT } } }
"""


def test_nothing_carries_over(warm):
    write("graph.pbtxt", RANDOM)
    first, second = (json.loads(served(warm, "run", "graph.pbtxt", "--json").stdout) for _ in range(2))
    assert first["outputs"][0]["values"] != second["outputs"][0]["values"]
    shutil.copy(CLASSIFIER, "graph.pbtxt")
    assert b"Softmax" in served(warm, "inspect", "graph.pbtxt").stdout


def test_the_environment_is_the_callers_alone(warm):
    def width(**env):
        return max(map(len, served(warm, "stage", "--help", env=env).stdout.splitlines()[:4]))

    assert width(COLUMNS="50") <= 50 < width()


def test_pipelines_end_and_run_in_parallel(warm):
    waiting, _, pipe = blocked(warm)
    line = f"tfctl convert {CLASSIFIER} -o - | tfctl import - -t probs --json"
    assert json.loads(shell(warm, line))["ok"]
    line = "tfctl read-records /dev/zero --record-bytes 8 -o - 2>&1 | head -c 1 | wc -c; echo ${PIPESTATUS[0]}"
    assert shell(warm, line).split() == ["1", "141"]
    pipe.close()
    assert outcome(waiting, 3) == ["empty-file"]


def test_a_later_worker_holds_nothing_of_an_earlier_one(warm):
    first, _, first_pipe = blocked(warm)
    second, _, second_pipe = blocked(warm, name="later")
    first_pipe.close()
    assert outcome(first, 3) == ["empty-file"] and second.poll() is None
    second_pipe.close()
    assert outcome(second, 3) == ["empty-file"]


def test_closed_streams(warm):
    said = shell(warm, "tfctl import - <&- 2>&1; tfctl --version >&-; echo $?; tfctl import absent 2>&-; echo $?")
    assert "nothing is piped" in said and said.split()[-2:] == ["0", "3"]


def test_other_descriptors_keep_their_numbers(warm):
    """A graph can name one, where no argument shows it."""
    graph = """
    node { name: "path" op: "Const" attr { key: "dtype" value { type: DT_STRING } }
           attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape {} string_val: "/dev/fd/4" } } } }
    node { name: "y" op: "ReadFile" input: "path" }
    """
    write("graph.pbtxt", graph), write("data", "the right file")
    assert "the right file" in shell(warm, "tfctl run graph.pbtxt 4<data 9</dev/null")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_caller(number, warm):
    caller, worker, _pipe = blocked(warm)
    caller.send_signal(number)
    assert outcome(caller, 128 + number) == ["interrupted"] and not is_running(worker)


def test_the_work_ends_with_a_killed_caller(warm):
    caller, worker, _pipe = blocked(warm)
    caller.kill()
    caller.communicate()
    eventually(lambda: not is_running(worker))


@pytest.mark.parametrize(
    ("number", "status", "code"), [(signal.SIGABRT, 70, "crash"), (signal.SIGKILL, 4, "out-of-memory")]
)
def test_a_crash_is_reported(number, status, code, warm):
    caller, worker, _pipe = blocked(warm, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    os.kill(worker, number)
    assert outcome(caller, status) == [code]


def test_timeout(warm):
    os.mkfifo("never")

    def is_served():  # on a busy machine, a command with a deadline may not wait for the server
        done = spawn("import", "never", "--timeout", 0.2, "--json", env=warm.env)
        assert parsed(done.stdout, done.returncode, 5).codes == ["timeout"]
        return "served: tfctl import never --timeout 0.2 --json" in warm.decisions()

    eventually(is_served)


def why_cold(warm, env=(), **options):
    """The command itself only shows the version, which is quick."""
    done = spawn("--version", env={**warm.env, **dict(env)}, **options)
    assert (done.returncode, done.stderr) == (0, b"") and done.stdout.startswith(b"tfctl ")
    kind, _, reason = warm.decisions()[-1].split(": ", 2)
    assert kind == "cold"
    return reason


@pytest.mark.parametrize("name", ["TF_ANY", "CUDA_VISIBLE_DEVICES", "PYTHONWARNINGS", "LD_LIBRARY_PATH"])
def test_another_variable_runs_cold(name, warm):
    assert name in why_cold(warm, env={name: "ignore"})


def test_other_circumstances_run_cold(warm):
    assert "memory" in why_cold(warm, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**40, 2**40)))
    if len(cpus := os.sched_getaffinity(0)) > 1:
        assert "affinity" in why_cold(warm, preexec_fn=lambda: os.sched_setaffinity(0, [min(cpus)]))
    os.symlink(ROOT / "src" / "tfctl", "tfctl")  # `python -m` looks in its folder first
    assert "installation" in why_cold(warm)


def test_a_memory_flag_works_because_it_runs_cold(warm):
    done = spawn("run", CLASSIFIER, "--feed", "x=ones", "--memory_limit=8MiB", "--json", env=warm.env)
    assert parsed(done.stdout, done.returncode, 0)["memory"]["peak_bytes"] > 0
    assert warm.decisions()[-1].endswith("--memory-limit is given")


def test_a_dead_server():
    with warmed() as warm:
        caller, worker, pipe = blocked(warm)
        os.kill(server := server_of(warm), signal.SIGKILL)
        eventually(lambda: not is_running(server))
        with pipe:  # it can be read only once, so a second run would hang
            pipe.write(CLASSIFIER.read_bytes())
        assert outcome(caller, 0) == []
        done = spawn("--version", env=warm.env)
        assert (done.returncode, done.stderr, len(warm.decisions())) == (0, b"", 1)
    assert not os.path.exists(os.path.dirname(warm.env[VARIABLE]))
    eventually(lambda: not is_running(worker))
    assert spawn("--version", env=warm.env).returncode == 0


def test_a_server_that_never_answers():
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind("socket")
        silent.listen()
        done = spawn("checkpoint", "absent", "--timeout", 100, env={**ENV, VARIABLE: os.path.abspath("socket")})
        assert done.returncode == 3 and silent.accept()[0].recv(1) == b""


UNFIT = """
import os, threading
from tfctl.runtime import settings
from tfctl.process.warm import loading

def why():
    try:
        loading.require_fit_to_fork(3)
    except loading.UnfitToForkError as problem:
        return problem

settings.reached(settings.Moment.LOAD)
print(why())
os.open(os.devnull, os.O_RDONLY)
print(why())
settings.gpu_options()
print(why())
threading.Thread(target=threading.Event().wait, daemon=True).start()
print(why())
"""


def test_a_server_with_a_file_a_device_or_a_thread_does_not_fork():
    fit, *unfit = subprocess.check_output([sys.executable, "-c", UNFIT], text=True).splitlines()
    assert fit == "None" and [line.split()[-1] for line in unfit] == ["open", "device", "threads"]
