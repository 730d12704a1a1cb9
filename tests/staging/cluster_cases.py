"""Run by test_cluster.py, inside a network namespace of its own."""

import fcntl
import signal
import socket
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
from code_scenarios import NEED_A_SERVER, tfctl
from driving import (
    CLASSIFIER,
    CONTRACT,
    ENV,
    SHAPE_FIELDS,
    SHAPES,
    TFCTL,
    TRAINED,
    cli,
    key_paths,
    spawn_json,
    text,
    write,
)
from oracle import save, v1

TARGET = "grpc://127.0.0.1:2222"
SECOND = "/job:worker/replica:0/task:1/device:CPU:0"
SET_INTERFACE_FLAGS, UP = 0x8914, 1


@pytest.fixture(scope="module", autouse=True)
def servers():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.skip("this is not an isolated network")
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
    return [tf.distribute.Server(cluster, "worker", task) for task in range(2)]


class Job:
    """Somebody's running job, with one area."""

    def __init__(self, name, capacity=0, device=""):
        area = {"dtypes": [tf.float32], "shared_name": name, "capacity": capacity}
        with tf.Graph().as_default() as self.graph, tf.device(device):
            self._key = v1.placeholder(tf.int64, [])
            self._put = tf.raw_ops.OrderedMapStage(key=self._key, indices=[0], values=[1.0], **area)
            self._size = tf.raw_ops.OrderedMapSize(**area)
        self._session = v1.Session(TARGET, self.graph)

    def put(self, *keys):
        for key in keys:
            self._session.run(self._put, {self._key: key})

    def size(self):
        return self._session.run(self._size)


def test_a_private_area_on_the_second_worker():
    job = Job("tfctl", device=SECOND)
    job.put(1, 2)
    report = spawn_json(
        "stage",
        "--target",
        TARGET,
        "--device",
        "/job:worker/task:1",
        "--items",
        30,
        "--capacity",
        3,
        "--producers",
        4,
        "--consumers",
        4,
    )
    assert (report["device"], sorted(report["keys"]), job.size()) == (SECOND, list(range(30)), 2)
    assert cli("stage", "--target", TARGET, "--items", 2)["device"] == SECOND.replace("task:1", "task:0")
    assert cli("stage", "--target", TARGET, "--device", "/job:worker/task:2", status=6).codes == ["no-device"]


def test_a_named_area_that_holds_items_is_refused():
    (job := Job("busy")).put(5)
    assert (
        cli("stage", "--target", TARGET, "--shared-name", "busy", status=2).codes == ["area-in-use"] and job.size() == 1
    )


def test_deadlocks_and_scripts_leave_nothing_behind():
    named = ("stage", "--target", TARGET, "--shared-name", "left", "--capacity", 2)
    cli(*named, "--fill-first", status=5)
    cli(*named, "--script", write("s", "put 1 1\nget 9"), status=5)
    (job := Job("left", 2)).put(9)
    assert job.size() == 1  # no item of ours is left, and no get of ours has stolen this one


def test_an_area_with_an_older_tighter_capacity_does_not_wedge_the_server():
    assert (job := Job("tight", 1)).size() == 0
    assert cli("stage", "--target", TARGET, "--shared-name", "tight", "--items", 3, "--fill-first", status=5).codes == [
        "conflicting-attrs"
    ]
    assert job.size() == 0


def test_ctrl_c_clears_a_named_area():
    job = Job("interrupted", 4)
    process = subprocess.Popen(
        [
            *TFCTL,
            "stage",
            "--target",
            TARGET,
            "--shared-name",
            "interrupted",
            "--capacity",
            "4",
            "--consume-ms",
            "9000",
        ],
        env=ENV,
    )
    while job.size() < 4 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert (process.wait(10), job.size()) == (130, 0)


def test_watch_takes_nothing_and_uses_the_jobs_attributes():
    job = Job("watched", 5, SECOND)
    save(job.graph.as_graph_def())
    assert cli("watch", TARGET, "--graph", "model.pb")["samples"][0]["size"] == 0
    job.put(1, 2, 3)
    report = cli("watch", TARGET, "--graph", "model.pb", "--count", 2, "--interval", 0.05)
    assert [(s["shared_name"], s["device"], s["size"], s["incomplete"]) for s in report["samples"]] == [
        ("watched", SECOND, 3, 0)
    ] * 2
    assert report["findings"] == [] and job.size() == 3
    status, out, err = text("watch", TARGET, "--shared-name", "watched", "--device", SECOND, "--count", 1)
    assert (status, out) == (2, "") and "[default-attrs]" in err


class Holder:
    """A job with one area of any kind, or one queue. Its items are two integers, unlike those of tfctl's defaults."""

    def __init__(self, kind, name, capacity=3, container="", device=""):
        shared = {"shared_name": name, "capacity": capacity, "container": container}
        types = [tf.int32, tf.int32]
        with tf.Graph().as_default() as self.graph, tf.device(device):
            self._key = v1.placeholder(tf.int64, [])
            if "Queue" in kind:
                more = {"min_after_dequeue": 1} if "Shuffle" in kind else {}
                handle = getattr(tf.raw_ops, kind)(component_types=types, **shared, **more)
                ops = lambda op: getattr(tf.raw_ops, op + "V2" * kind.endswith("V2"))  # noqa: E731
                self._put = ops("QueueEnqueue")(handle=handle, components=[4, 5])
                self._get = ops("QueueDequeue")(handle=handle, component_types=types)
                self.close = ops("QueueClose")(handle=handle)
            elif kind == "Stage":
                self._put = tf.raw_ops.Stage(values=[4, 5], **shared)
                self._get = tf.raw_ops.Unstage(dtypes=types, **shared)
            else:
                shared |= {"dtypes": types, "key": self._key}
                put = getattr(tf.raw_ops, kind)
                self._put = put(indices=[0, 1], values=[4, 5], **shared)
                self.put_half = put(indices=[0], values=[4], **shared)
                self._get = getattr(tf.raw_ops, kind.replace("Stage", "Unstage"))(indices=[0, 1], **shared)
        self._session = v1.Session(TARGET, self.graph)

    def run(self, op, key=0):
        return self._session.run(op, {self._key: key})

    def put(self, *keys):
        for key in keys:
            self.run(self._put, key)

    def get(self, key):
        return list(self.run(self._get, key))


AREAS = ("OrderedMapStage", "MapStage", "Stage")
QUEUES = ("FIFOQueue", "FIFOQueueV2", "RandomShuffleQueueV2")
TWO_INTEGERS = ("--capacity", 3, "--tensor", "int32", "--tensor", "int32")
QUICKLY = ("--count", 3, "--interval", 0.05)


@pytest.mark.parametrize("kind", AREAS + QUEUES)
def test_watch_finds_a_full_buffer_of_any_kind_by_its_name(kind):
    (job := Holder(kind, name := f"full_{kind}")).put(1, 2, 3)
    report = cli(
        "watch", TARGET, "--shared-name", name, *(TWO_INTEGERS if kind in AREAS else ("--capacity", 3)), *QUICKLY
    )
    expected = (name, kind if kind in AREAS else "Queue", 3, "full")
    assert [(s["shared_name"], s["kind"], s["size"], s["state"]) for s in report["samples"]] == [expected] * 3
    assert report.codes == []
    first, *_, last = report["samples"]
    (summary,) = report["summary"]
    assert summary["unchanged_seconds"] == last["unchanged_seconds"] == pytest.approx(last["time"] - first["time"])
    assert summary["full"] == 1 and "consumers are slower, or have stopped" in summary["verdict"]
    assert job.get(1) == [4, 5]


@pytest.mark.parametrize("kind", AREAS + QUEUES)
def test_a_job_that_starts_after_the_watch_is_unharmed(kind):
    Job("makes_the_container").size()
    assert cli("watch", TARGET, "--shared-name", f"late_{kind}", "--capacity", 1, status=2).codes == ["default-attrs"]
    flags = TWO_INTEGERS if kind in AREAS else ("--capacity", 1, "--tensor", "bool")  # wrong ones do nothing to a queue
    report = cli("watch", TARGET, "--shared-name", name := f"late_{kind}", *flags)
    assert [(s["kind"], s["size"], s["state"]) for s in report["samples"]] == [("OrderedMapStage", 0, "unseen")]
    assert "name may be wrong" in report.said("nothing-seen")
    (job := Holder(kind, name)).put(1, 2)
    assert cli("watch", TARGET, "--shared-name", name, *flags)["samples"][0]["size"] == 2
    assert job.get(1) == [4, 5]


@pytest.mark.parametrize("kind", AREAS)
def test_a_name_alone_makes_no_area_before_the_job_does(kind):
    report = cli("watch", TARGET, "--shared-name", "early", "--container", kind, *QUICKLY, status=2)
    assert "--capacity" in report.said("default-attrs")
    (job := Holder(kind, "early", container=kind)).put(1)
    assert job.get(1) == [4, 5]


def test_watch_shows_the_shared_queues_of_a_graph():
    job = Holder("RandomShuffleQueueV2", "examples", container="input", device=SECOND)
    with job.graph.as_default():
        tf.raw_ops.FIFOQueueV2(component_types=[tf.string], name="file_names")
    save(job.graph.as_graph_def())

    def look():
        report = cli("watch", TARGET, "--graph", "model.pb", "--strict")
        (sample,) = report["samples"]
        assert (sample["shared_name"], sample["kind"], sample["device"]) == ("examples", "RandomShuffleQueue", SECOND)
        assert sample["capacity"] == 3 and "file_names" in report.said("private-queue")
        return sample["size"], sample["state"], "nothing-seen" in report.codes

    assert look() == look() == (0, "unseen", True)  # so the first look did not make it
    job.put(1)
    assert look() == (1, "low", False)
    job.put(2)
    assert look() == (2, "holding", False)
    job.run(job.close)
    assert look() == (2, "closed", False)


def test_watch_says_what_it_sees_on_each_line_and_at_the_end():
    job = Holder("MapStage", "halves")
    save(job.graph.as_graph_def())
    out = text("watch", TARGET, "--graph", "model.pb", *QUICKLY)[1]
    assert out.count("empty: gets wait for the producers") == 3 and out.count("unchanged for") == 2
    assert "producers are slower, or have stopped" in out.partition("Summary")[2] and "wrong" not in out
    job.run(job.put_half)
    out = text("watch", TARGET, "--shared-name", "halves", *TWO_INTEGERS, "--count", 1)[1]
    assert "MapStage" in out and "0 of 3, 1 incomplete" in out and "missing tensors" in out
    out = text("watch", TARGET, "--shared-name", "halfs", *TWO_INTEGERS, *QUICKLY)[1]
    assert "name may be wrong" in out.splitlines()[0] and "[nothing-seen]" in out


#: A server with one thread for ops. It needs a process of its own, since servers in one process share their threads.
ONE_THREAD_SERVER = """
import sys, tensorflow as tf
config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1)
server = tf.distribute.Server({"worker": ["127.0.0.1:2300"]}, config=config)
with tf.Graph().as_default():
    get = tf.raw_ops.Unstage(dtypes=[tf.float32], shared_name="never_filled")
    session = tf.compat.v1.Session(server.target)
    print("up", flush=True)
    sys.stdin.readline()
    session.run(get)
"""


def server_stuck():
    """The server blocks its only thread in the middle of a watch."""
    target, pipes = "grpc://127.0.0.1:2300", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ONE_THREAD_SERVER], **pipes) as server:
        try:
            server.stdout.readline()
            command = [*TFCTL, "watch", target, *map(str, DESCRIBED), "--count", "500", "--interval", "0.1"]
            with subprocess.Popen(command, stderr=subprocess.PIPE, env=ENV, **pipes) as watcher:
                watcher.stdout.readline(), watcher.stdout.readline()
                print(file=server.stdin, flush=True)
                out, err = watcher.communicate(timeout=600)
            assert watcher.returncode == 6 and "[server-stuck]" in err and "Summary" in out
            return cli("stage", "--target", target, status=6)
        finally:
            server.kill()


def test_records_and_runs(overwriting):
    for _ in range(2):  # a shared reader would carry on from where it stopped
        report = cli(
            "read-records",
            SHAPES,
            *SHAPE_FIELDS,
            "--target",
            TARGET,
            "--device",
            SECOND,
            "--shared-name",
            "r",
            "--limit",
            9,
            "-o",
            "out",
        )
        assert report["device"] == SECOND and np.fromfile("out", np.uint8).tobytes() == SHAPES.read_bytes()[: 9 * 17]
    report = cli("run", TRAINED / "model.meta", "--feed", "ids=[1]", "--target", TARGET, "--device", SECOND)
    assert (report["device"], report["outputs"][0]["values"]) == (SECOND, [4.5, 5.5, 6.5, 7.5])
    cli(
        "stage",
        "--records",
        SHAPES,
        *SHAPE_FIELDS,
        "--batch-size",
        9,
        "--graph",
        CLASSIFIER,
        "--feed",
        "x=record.image",
        "--fetch",
        "class",
        "--target",
        TARGET,
        "-o",
        "out.npy",
    )
    assert np.load("out.npy").tolist() == [0, 1, 2] * 20


def test_unreachable_servers():
    assert spawn_json("stage", "--target", "grpc://127.0.0.1:2999", status=6).codes == ["no-server"]
    with socket.create_server(("127.0.0.1", 2998)):  # accepts, and never answers
        assert spawn_json("watch", "grpc://127.0.0.1:2998", status=6).codes == ["no-server"]


def area_in_use():
    Job("taken").put(1)
    return tfctl("stage", "--target", TARGET, "--shared-name", "taken")


def default_attrs():
    Job("undescribed").put(1)
    return tfctl("watch", TARGET, "--shared-name", "undescribed")


SCENARIOS = {
    "area-in-use": area_in_use,
    "default-attrs": default_attrs,
    "nothing-seen": lambda: tfctl("watch", TARGET, "--shared-name", "misspelt", *TWO_INTEGERS),
    "server-stuck": server_stuck,
    "no-server": lambda: tfctl("devices", "--target", "grpc://127.0.0.1:2999"),
}
DESCRIBED = ("--shared-name", "described", "--capacity", 1, "--tensor", "float32")


@pytest.mark.parametrize("code", NEED_A_SERVER)
def test_each_finding_code_can_be_provoked(code):
    assert SCENARIOS[code]().codes == [code]


def test_the_json_keys_of_watch():
    assert set(CONTRACT["keys"]["watch"]) <= key_paths(spawn_json("watch", TARGET, *DESCRIBED))


def test_flags_that_watch_would_ignore():
    save(Job("graphed").graph.as_graph_def())
    for flags in (("--tags", "serve"), ("--clear-devices",), ("--interval", 2)):
        assert flags[0] in cli("watch", TARGET, *DESCRIBED, *flags, status=2).said("usage")
    report = cli("watch", TARGET, "--graph", "model.pb", "--container", "c", "--count", 1, status=2)
    assert "--container" in report.said("usage")


def test_an_endless_watch_says_its_findings_first():
    with Job("endless").graph.as_default() as graph:
        tf.queue.FIFOQueue(1, [tf.int32], name="private").dequeue()
    process = subprocess.Popen(
        [*TFCTL, "watch", TARGET, "--graph", save(graph.as_graph_def())],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=ENV,
    )
    first_sample = process.stdout.readline()
    process.terminate()
    err = process.communicate(timeout=600)[1]
    assert b"endless" in first_sample and b"[private-queue]" in err


SCORING = ("eval", CLASSIFIER, SHAPES, *SHAPE_FIELDS, "--normalize", "0,-255", "--batch-size", 2)


def test_each_worker_scores_a_part():
    report = spawn_json(*SCORING, "--target", TARGET, "--device", "all")
    assert len(report["devices"]) == 2 and report["accuracy"] == cli(*SCORING)["accuracy"]


def test_a_worker_that_dies_is_no_smaller_total():
    serve = (
        "import sys, tensorflow as tf; cluster = {'worker': ['127.0.0.1:2230', '127.0.0.1:2231']}; "
        "server = tf.distribute.Server(cluster, 'worker', int(sys.argv[1])); print(flush=True); server.join()"
    )
    workers = [subprocess.Popen([sys.executable, "-c", serve, task], stdout=subprocess.PIPE) for task in "01"]
    try:
        assert all(worker.stdout.readline() for worker in workers)
        flags = ("--target", "grpc://127.0.0.1:2230", "--device", "all", "--batch-size", "1", "--normalize", "0,255")
        command = [*TFCTL, "eval", CLASSIFIER, "-", *SHAPE_FIELDS, *flags]
        with subprocess.Popen(command, env=ENV, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scoring:
            scoring.stdin.write(SHAPES.read_bytes() * 200)  # returns once it reads, which is after it has connected
            time.sleep(2)
            workers[1].kill()
            assert (scoring.communicate(timeout=100)[0], scoring.returncode) == (b"", 6)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
