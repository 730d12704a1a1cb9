"""`run` and `devices` on a GPU."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, ENV, cli
from oracle import dense_graph, evaluate, graph_file, save, v1

pytestmark = pytest.mark.gpu
HERE = "/job:localhost/replica:0/task:0/device:"

#: Runs tfctl, and then prints the GPU limits of each session that sees GPUs, and each run's trace level.
LISTENING = """
import json, sys
from tfctl.cli import main
from tfctl.runtime import protos
from tfctl.runtime.session import Call, Session

limits, levels, make, run = [], [], Session.__init__, Call._run

def make_and_note(self, graph, config=None, target=""):
    if config is not None and "GPU" not in config.device_count:
        limits.append([list(each.memory_limit_mb) for each in config.gpu_options.experimental.virtual_devices])
    make(self, graph, config, target)

def run_and_note(self, values, options, metadata):
    levels.append(protos.RunOptions.FromString(options).trace_level)
    return run(self, values, options, metadata)

Session.__init__, Call._run = make_and_note, run_and_note
main(sys.argv[1:])
print(json.dumps([limits, levels]))
"""


def test_devices(two_gpus):
    report = two_gpus.cli("devices")
    assert [each["name"] for each in report["devices"]][:3] == [HERE + "CPU:0", HERE + "GPU:0", HERE + "GPU:1"]
    assert report.codes == []
    assert "GPU:1" in two_gpus.cli("stage", "--device", "gpu:63", status=6).said("no-device")


def test_values_placement_and_copies(gpu):
    x = np.linspace(0, 1, 20, dtype=np.float32).reshape(5, 4)
    np.save("x.npy", x)
    report = gpu.cli("run", save(dense_graph()), "--feed", "x=@x.npy", "--device", "auto", "-o", "y.npy")
    assert (report["device"], report["host_nodes"], report.codes) == (HERE + "GPU:0", [], [])
    np.testing.assert_allclose(np.load("y.npy"), evaluate("model.pb", "probs:0", {"x:0": x}), rtol=1e-2)
    gpu.assert_copies({"to-device 80": 1, "to-device 48": 1, "to-host 60": 1})
    assert cli("run", "model.pb", "--feed", "x=ones")["host_nodes"] is None


def test_the_gpu_is_reported_if_it_did_any_work(gpu):
    with graph_file():
        text = tf.strings.strip(tf.strings.lower(v1.placeholder(tf.string, [], "x"), name="lower"), "strip")
        tf.identity(text, "text")
        tf.square(tf.strings.to_number(text, name="number"), "y")
    flags = ("run", "model.pb", "--feed", 'x=" 3E0"', "--device", "gpu")
    report = gpu.cli(*flags, "--fetch", "y")
    assert (report["device"], report["host_nodes"]) == (HERE + "GPU:0", ["lower", "number", "strip"])
    assert report["outputs"][0]["values"] == [9] and report.codes == []
    report = gpu.cli(*flags, "--fetch", "text", "--strict")
    assert report["device"] == HERE + "CPU:0" and "StringLower" in report.said("ran-on-cpu")


def test_a_graph_on_two_gpus(two_gpus):
    with graph_file():
        with tf.device("/gpu:0"):
            square = tf.square(v1.placeholder(tf.float32, [2], "x"))
        tf.negative(square, "y")
    report = two_gpus.cli("run", "model.pb", "--feed", "x=[2,3]", "--device", "gpu:1")
    assert report["device"] == HERE + "GPU:1" and report["outputs"][0]["values"] == [-4, -9]
    two_gpus.assert_copies({"to-device 8": 1, "between-devices 8": 1, "to-host 8": 1})


def test_memory_is_the_gpus(gpu):
    options = ("--memory", "--no-retry-on-failure", "--timestamped-allocator")
    report = gpu.spawn("run", CLASSIFIER, "--feed", "x=ones:1000x16", "--device", "gpu", *options)
    by_node = {each["name"]: each["bytes"] for each in report["memory"]["nodes"]}
    assert by_node["logits"] >= 1000 * 3 * 4 and "(feeds)" not in by_node and report.codes == []


def test_auto_leaves_the_host_unlimited_when_it_picks_a_gpu(gpu):
    with graph_file():
        with tf.device("/cpu:0"):
            total = tf.reduce_sum(v1.placeholder(tf.float32, [8_000_000], "x"))
        tf.negative(total, "y")
    run = ("run", "model.pb", "--feed", "x=ones", "--device", "auto", "--memory-limit", "16MiB")
    if gpu.is_simulated:  # the run gets as far as the GPU, so the host had room for x
        assert "its plugin takes no limit" in gpu.spawn(*run, status=2).said("usage")
        return
    report = gpu.spawn(*run)
    assert report["outputs"][0]["values"] == [-8e6] and report["memory"]["peak_bytes"] < 2**20
    assert report.codes == []


def test_each_gpu_is_sent_the_limit_and_its_kernels_are_traced(two_gpus):
    flags = ("run", CLASSIFIER, "--feed", "x=ones", "--device", "gpu:1", "--memory-limit", "64MiB", "--profile")
    done = subprocess.run(
        [sys.executable, "-c", LISTENING, *flags, "--json"], env={**ENV, **two_gpus.env}, capture_output=True
    )
    report, (limits, levels) = map(json.loads, done.stdout.splitlines())
    count = 2 if two_gpus.is_simulated else len(tf.config.list_physical_devices("GPU"))
    assert limits and all(each == [[64]] * count for each in limits)
    if two_gpus.is_simulated:  # its plugin ignores the limit, which is refused
        assert [finding["code"] for finding in report["findings"]] == ["usage"]
        command = [sys.executable, "-c", LISTENING, *flags[:-3], "--profile", "--json"]
        done = subprocess.run(command, env={**ENV, **two_gpus.env}, capture_output=True)
        report, (_, levels) = map(json.loads, done.stdout.splitlines())
    assert report["ok"] and levels[-1:] == [v1.RunOptions.HARDWARE_TRACE]
    assert report["device"] == HERE + "GPU:1" and "logits" in [each["name"] for each in report["profile"]["nodes"]]
    codes = [finding["code"] for finding in report["findings"]]
    assert codes == (["not-measured"] if two_gpus.is_simulated else [])
