"""Each test is a real process: TensorFlow reads its allocator's settings once."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, ENV, cli, spawn_json, timed_out, write
from oracle import graph_file, v1

from tfctl.runtime import allocator

MIB = 2**20


@pytest.fixture
def branches():
    with graph_file():
        x = v1.placeholder(tf.float32, [], name="x")
        held = tf.fill([3 * MIB], x, name="held")
        sums = [tf.reduce_sum(tf.fill([size * MIB], x, name=f"fill{size}")) for size in (1, 5, 2, 4)]
        tf.reduce_sum(held + tf.add_n(sums), name="y")
    return ("run", "model.pb", "--feed", "x=1")


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_limit_found_from_a_log_is_enough_for_a_real_run(branches, onednn):
    env = {**ENV, "TF_ENABLE_ONEDNN_OPTS": onednn}
    memory = spawn_json(*branches, "--log-allocations", "log", env=env)["memory"]
    assert memory["nodes"][0] == {"name": "fill5", "bytes": 20 * MIB} and 20 * MIB <= memory["peak_bytes"] < 33 * MIB
    events = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert {event["event"] for event in events if event["node"] == "fill5"} == {"allocate", "release"}
    replayed = spawn_json("alloc", "log", "--find-limit")
    limit = replayed["smallest_limit"]
    assert replayed["peak_bytes"] == memory["peak_bytes"] <= limit
    assert spawn_json(*branches, "--memory-limit", limit, env=env)["memory"] == memory
    spawn_json("alloc", "log", "--limit", limit - MIB, "--no-retry-on-failure", status=4)


def test_out_of_memory_says_what_was_asked_the_limit_and_the_holders(branches):
    report = spawn_json(*branches, "--memory-limit", "24.5MiB", "--log-allocations", "log", status=4)
    assert all(
        part in report.said("out-of-memory") for part in ("fill5 asked for 20 MiB", "limit of 25 MiB", "held (12 MiB)")
    )
    assert report["out_of_memory"]["requested_bytes"] == 20 * MIB and '"ok": false' in Path("log").read_text()


def test_out_of_memory_with_no_limit():
    with graph_file():
        tf.fill([2**45], v1.placeholder(tf.float32, [], name="x"), name="huge")
    assert "huge asked for 128 TiB" in spawn_json("run", "model.pb", "--feed", "x=1", status=4).said("out-of-memory")


def test_control_flow_gets_a_warning_and_the_right_answer():
    with graph_file():
        x = v1.placeholder(tf.float32, [], name="x")
        tf.identity(tf.cond(x > 0, lambda: x * 2, lambda: -x), name="y")
    report = spawn_json("run", "model.pb", "--feed", "x=3", "--memory")
    assert report.codes == ["unordered"] and report["outputs"][0]["values"] == [6]


@pytest.mark.parametrize("option", ["--no-retry-on-failure", "--timestamped-allocator"])
def test_gpu_options_are_refused_on_a_cpu(option):
    assert option in cli("run", CLASSIFIER, "--feed", "x=ones", option, status=2).said("usage")


def test_the_three_attributes():
    (plain,) = spawn_json("alloc", "--size", "1MiB")["allocations"]
    assert (plain["ok"], plain["logged_by_allocator"], plain["freed_by_calls"]) == (True, True, 0)
    flags = ("--size", "48MiB", "--size", "48MiB", "--limit", "100MiB", "--will-be-logged", "--freed-by", 7)
    first, second = spawn_json("alloc", *flags, "--no-retry-on-failure", status=4)["allocations"]
    assert (first["logged_by_allocator"], first["freed_by_calls"]) == (False, 1)
    assert (second["ok"], second["cause"], second["freed_by_calls"]) == (False, "fragmentation", 1)
    (retried,) = spawn_json("alloc", "--size", "2GiB", "--freed-by", 7, status=4)["allocations"]
    assert retried["cause"] == "exhaustion" and retried["freed_by_calls"] > 1 and retried["waited_seconds"] > 5


def test_a_bad_log_names_its_line():
    log = '{"event": "allocate", "id": 1, "bytes": 8}\n\n{"event": "release", "id": 2}\n'
    assert "line 3" in cli("alloc", write("log", log), status=3).said("parse-error")
    cli("alloc", status=2)


def test_an_older_struct_is_not_mistaken_for_this_one():
    header = (
        "struct AllocationAttributes {\n  // Why.\n  bool no_retry_on_failure = false;\n  bool "
        "allocation_will_be_logged = false;\n};"
    )
    assert allocator.attribute_fields(header) == ["bool no_retry_on_failure", "bool allocation_will_be_logged"]


@pytest.mark.parametrize(("limit_mib", "onednn"), [(6, "0"), (2, "1"), (6, "1"), (12, "1")])
def test_a_convolution_that_is_refused_memory_is_explained(limit_mib, onednn):
    with graph_file():
        x = v1.placeholder(tf.float32, [1, 256, 256, 4], name="x")
        wide = tf.nn.conv2d(x, tf.ones([3, 3, 4, 32]), 1, "SAME", name="wide")
        tf.reduce_sum(tf.nn.conv2d(wide, tf.ones([3, 3, 32, 32]), 1, "SAME", name="deep"), name="y")
    limited = ("--memory-limit", f"{limit_mib}MiB", "--log-allocations", "log")
    env = {**ENV, "TF_ENABLE_ONEDNN_OPTS": onednn}
    report = spawn_json("run", "model.pb", "--feed", "x=ones", *limited, env=env, status=4)
    assert f"limit of {limit_mib} MiB" in report.said("out-of-memory")
    assert '"ok": false' in Path("log").read_text()


def test_a_constant_that_does_not_fit_is_out_of_memory():
    with graph_file():
        table = tf.constant(np.arange(MIB, dtype="f"), name="table")
        tf.reduce_sum(table * v1.placeholder(tf.float32, [], name="x"), name="y")
    report = spawn_json("run", "model.pb", "--feed", "x=1", "--memory-limit", "2MiB", status=4)
    assert report["out_of_memory"]["requested_bytes"] == 4 * MIB


def test_the_log_of_a_failed_run_gives_no_limit(branches):
    spawn_json(*branches, "--memory-limit", "14MiB", "--log-allocations", "log", status=4)
    assert "ran out of memory" in spawn_json("alloc", "log", "--find-limit", status=3).said("truncated")
    assert spawn_json("alloc", "log").codes == []


def test_a_timeout_under_a_limit_tells_of_the_retries(branches):
    assert "retries for 10 s" in timed_out(*branches, "--memory-limit", "14MiB", saying="retries")
