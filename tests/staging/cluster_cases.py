"""Run by test_cluster.py, inside a network namespace of its own."""

import fcntl
import signal
import socket
import struct
import subprocess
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
    assert status == 0 and out.rstrip().endswith("3") and "[default-attrs]" in err


def test_records_and_runs():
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
    assert spawn_json("stage", "--target", "grpc://127.0.0.1:2999", "--timeout", 10, status=6).codes == ["no-server"]
    with socket.create_server(("127.0.0.1", 2998)):  # accepts, and never answers
        assert spawn_json("watch", "grpc://127.0.0.1:2998", "--timeout", 10, status=6).codes == ["no-server"]


def area_in_use():
    Job("taken").put(1)
    return tfctl("stage", "--target", TARGET, "--shared-name", "taken")


SCENARIOS = {
    "area-in-use": area_in_use,
    "default-attrs": lambda: tfctl("watch", TARGET, "--shared-name", "undescribed"),
    "no-server": lambda: tfctl("devices", "--target", "grpc://127.0.0.1:2999"),
}
DESCRIBED = ("--shared-name", "described", "--capacity", 1, "--tensor", "float32")


@pytest.mark.parametrize("code", NEED_A_SERVER)
def test_each_finding_code_can_be_provoked(code):
    assert SCENARIOS[code]().codes == [code]


def test_the_json_keys_of_watch():
    assert set(CONTRACT["keys"]["watch"]) <= key_paths(spawn_json("watch", TARGET, *DESCRIBED))


def test_flags_that_watch_ignores():
    report = cli("watch", TARGET, *DESCRIBED, "--tags", "serve", "--clear-devices", "--interval", 2, "--strict")
    assert [(f["code"], f["where"]) for f in report["findings"]] == [
        ("no-effect", flag) for flag in ("--tags", "--clear-devices", "--interval")
    ]
    save(Job("graphed").graph.as_graph_def())
    status, out, err = text("watch", TARGET, "--graph", "model.pb", "--container", "c", "--count", 1)
    assert (status, err) == (0, "") and "note: --container has no effect" in out


def test_an_endless_watch_says_its_findings_first():
    process = subprocess.Popen(
        [*TFCTL, "watch", TARGET, "--tags", "serve"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENV
    )
    first_sample = process.stdout.readline()
    process.terminate()
    err = process.communicate(timeout=10)[1]
    assert b"tfctl" in first_sample and b"[default-attrs]" in err and b"[no-effect]" in err
