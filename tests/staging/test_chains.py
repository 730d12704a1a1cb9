"""Chains of areas, producers that are held back, and the graph that is emitted."""

import gzip
import json

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, spawn_json, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

tf1 = tf.compat.v1
CHAIN = ("--area", "host,capacity=4", "--area", "near,kind=fifo,capacity=2,device=cpu:1")
RACERS = ("--items", 200, "--producers", 4, "--take", "in-order", "--produce-ms", 1, "--jitter", 2)


def run_in_tensorflow(path, fetches=None):
    """Every step's values, as a program with queue runners gets them."""
    with tf.Graph().as_default(), tf1.Session(config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
        tf1.train.import_meta_graph(path)
        session.run(tf1.tables_initializer())
        coordinator, steps = tf.train.Coordinator(), []
        threads = tf1.train.start_queue_runners(session, coordinator)
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                steps.append(session.run(fetches or tf1.get_collection("tfctl_step")))
        coordinator.request_stop()
        coordinator.join(threads, stop_grace_period_secs=5)
    return steps


@st.composite
def pipelines(draw):
    kinds = draw(st.lists(st.sampled_from(["ordered", "map", "fifo"]), min_size=1, max_size=3))
    flags = [f"--area=a{n},kind={kind},capacity={draw(st.integers(0, 3))}" for n, kind in enumerate(kinds)]
    for flag, most in (("batch-size", 9), ("producers", 4), ("consumers", 3)):
        flags.append(f"--{flag}={draw(st.integers(1, most))}")
    if set(kinds) != {"fifo"} and draw(st.booleans()):
        flags.append("--take=in-order")
    if shuffle := draw(st.sampled_from([0, 1, 5, 1000])):
        flags += [f"--shuffle={shuffle}", f"--seed={draw(st.integers(0, 9))}"]
    return flags + draw(st.sampled_from([[], ["--map=flip"], ["--map=pad:1", "--map=random-crop:3x3"]]))


@settings(max_examples=30)
@given(pipelines(), st.integers(1, 3), st.integers(0, 12), st.integers(0, 1), st.booleans())
def test_no_record_is_lost_or_repeated_in_the_run_or_in_its_graph(flags, epochs, skip, shard, is_tfrecord):
    images = np.arange(30, dtype=np.uint8).repeat(9).reshape(30, 3, 3)
    files = [write("a.bin", images[:11].tobytes()), write("b.bin", gzip.compress(images[11:].tobytes()))]
    source = [*files, "--field", "image:uint8:3x3"]
    if is_tfrecord:
        cli("read-records", *source, "-o", "all.tfrecord", "--overwrite")
        source = ["all.tfrecord", "--field", "image:uint8:3x3"]
    which = ("--skip", skip, "--limit", 16, "--shard", f"{shard}/2", "--epochs", epochs)
    outputs = ("-o", "out.npz", "--emit-graph", "p.meta", "--overwrite")
    labels = write("labels.txt", "".join(f"{100 + number}\n" for number in range(30)))
    report = cli("stage", "--records", *source, "--labels", labels, *which, *flags, *outputs)
    out, first = np.load("out.npz"), skip + 8 * shard
    assert np.sort(out["label"].reshape(epochs, 8) - 100).tolist() == [list(range(first, first + 8))] * epochs
    assert (out["image"][:, 1, 1].ravel() == out["label"] - 100).all()
    assert report["staged"] == report["unstaged"] and report["records"] == 8 * epochs
    assert all(buffer["peak_size"] <= (buffer["capacity"] or 99) for buffer in report["buffers"])
    assert report["in_order"] or "--take=in-order" not in flags

    steps = run_in_tensorflow("p.meta")
    assert len(steps) == report["staged"]
    labels = np.concatenate([step[-1] for step in steps])
    is_in_order = "--take=in-order" in flags or ("--producers=1" in flags and "kind=map" not in str(flags))
    assert (labels if is_in_order else np.sort(labels)).tolist() == (
        out["label"] if is_in_order else np.sort(out["label"])
    ).tolist()
    if is_in_order and "--map" in str(flags):
        assert (np.concatenate([step[0] for step in steps]) == out["image"]).all()


@pytest.mark.parametrize("layout", [("--hop-bytes", 2), ("--hop-bytes", 9), ("--header-bytes", 3, "--footer-bytes", 2)])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_emitted_graph_reads_the_same_layout(layout, pack):
    records = ("--records", write("r.bin", pack(bytes(range(100)))), "r.bin", "--record-bytes", 6, *layout, "--salvage")
    cli("stage", *records, "--batch-size", 4, "--emit-graph", "p.meta", "-o", "a.npy")
    assert np.concatenate([step[0] for step in run_in_tensorflow("p.meta")]).tolist() == np.load("a.npy").tolist()


@pytest.mark.parametrize("name", ["p.meta", "p.pb"])
@pytest.mark.parametrize("flags", [[], [*CHAIN[:3], "near,capacity=2", "--take", "in-order", "--producers", 3]])
def test_pipeline_runs_the_emitted_graph_with_the_models_weights(name, flags):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    module.call = tf.function(lambda x: {"y": x * module.scale}, input_signature=[tf.TensorSpec([None, 2], name="x")])
    tf.saved_model.save(module, "model", module.call)
    records = ("--records", write("r.bin", bytes(range(100))), "--record-bytes", 2, "--shuffle", 9, "--batch-size", 3)
    ran = cli("stage", *records, "--graph", "model", "--feed", "x=record", *flags, "--emit-graph", name, "-o", "a.npy")
    step = ("--step", "model/" + ran["outputs"][0]["name"]) if name == "p.pb" else ()
    assert spawn_json("pipeline", name, *step, "-o", "b.npy")["ended"] == "end-of-data"
    assert sorted(np.load("a.npy").ravel()) == list(range(0, 300, 3))
    assert np.load("b.npy").tolist() == np.load("a.npy").tolist()


def test_a_chain_is_reported_drawn_and_traced():
    report = cli("stage", "--items", 500, "--consume-ms", 1, *CHAIN, "--plot", "p.png", "--trace", "t.json")
    assert [(b["name"], b["kind"], b["peak_size"]) for b in report["buffers"]] == [
        ("host", "OrderedMapStage", 4),
        ("near", "Stage", 2),
    ]
    assert [stage["name"] for stage in report["stages"]] == ["put in host", "put in near", "consume"]
    assert (report["area"]["shared_name"], report["bottleneck"]) == ("near", "consumer")
    assert report["device"].endswith("CPU:1") and Image.open("p.png").width > 500
    with open("t.json") as file:
        events = json.load(file)["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "C"} == {"host", "near"}
    assert sum(event["ph"] == "X" for event in events) == 3 * 500


def test_a_slow_producer_of_a_chain_is_the_bottleneck():
    report = cli("stage", "--items", 30, "--produce-ms", 10, "--consume-ms", 1, *CHAIN)
    assert report["bottleneck"] == "producer" and "bottleneck is produce" in report["verdict"]
    stage, *_ = cli("stage", "--items", 30, "--produce-ms", 10, "--producers", 4, *CHAIN)["stages"]
    assert stage["seconds"] == pytest.approx(0.3)


def test_a_chain_tells_of_key_order_and_of_producers_that_are_held_back():
    flags = ("stage", "--items", 30, "--take", "in-order", "--produce-ms", 10, "--consume-ms", 5, "--area")
    assert cli(*flags, "a", "--area", "b", "--keys", "descending")["bottleneck"] == "key-order"
    report = cli(*flags, "a,capacity=1", "--area", "b", "--producers", 4)
    assert report["producer_blocked"] >= 0.75 and "larger capacity" in report["verdict"]


@pytest.mark.parametrize("flags", [[], ["--take", "in-order", "--producers", 2], [*CHAIN[:2], "--area", "b"]])
def test_pipeline_finds_the_step_of_an_emitted_graph_def(flags):
    cli("stage", "--records", write("r.bin", bytes(range(50))), "--record-bytes", 2, *flags, "--emit-graph", "p.pb")
    assert spawn_json("pipeline", "p.pb", "-o", "b.npz")["steps"] == 25
    assert list(np.load("b.npz").values())[-1].ravel().tolist() == list(range(50))


def test_a_sweep_changes_the_areas_that_have_no_capacity():
    flags = ("--items", 6, "--keys", "descending", "--take", "in-order", "--area", "a", "--area", "b,capacity=1")
    report = spawn_json("stage", *flags, "--sweep-capacity", "2,6")
    assert [row["deadlock"] for row in report["sweep"]] == [True, False]
    assert [buffer["capacity"] for buffer in report["buffers"]] == [6, 1] and report["keys"] == list(range(6))
    cli("stage", *CHAIN, "--sweep-capacity", "1,2", status=2)


@pytest.mark.parametrize("areas", [("--capacity", 2), ("--area", "a,capacity=2", "--area", "b,kind=map,capacity=1")])
def test_producers_are_held_back_unless_they_race(areas):
    assert cli("stage", *RACERS, *areas, "--emit-graph", "p.meta")["keys"] == list(range(200))
    assert [step[0] for step in run_in_tensorflow("p.meta")] == list(range(200))
    assert "--race" in spawn_json("stage", *RACERS, *areas, "--race", status=5).said("deadlock")


def test_records_are_bounded_unless_the_user_says_otherwise():
    flags = ("stage", "--records", write("r.bin", bytes(300)), "--record-bytes", 1, "--consume-ms", 1)
    assert cli(*flags)["peak_size"] == 4
    assert cli(*flags, "--capacity", 0)["peak_size"] > 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--area", "capacity=4"], "begins with the area's name"),
        (["--area", "a,capcity=4"], "capacity"),
        (["--area", "a", "--area", "a"], "two areas"),
        (["--area", "a", "--capacity", 3], "--capacity cannot"),
        (["--area", "a,kind=fifo", "--take", "in-order"], "knows keys"),
        ([*CHAIN, "--fill-first"], "--fill-first works"),
        (["--race"], "--race cannot"),
        (["--epochs", 2], "without --records"),
    ],
)
def test_what_would_mean_nothing_is_refused(flags, words):
    assert words in cli("stage", *flags, status=2).said("usage")
