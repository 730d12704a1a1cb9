import json
import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, TRAINED, cli, on_any_machine, write
from oracle import evaluate, graph_file, load, v1
from PIL import Image

from tfctl.runtime import dtypes, registry
from tfctl.staging.items.keys import Keys


def test_defaults():
    report = cli("stage")
    assert report["area"] == {"capacity": 0, "memory_limit": 0, "container": "", "shared_name": "tfctl"}
    assert (report["staged"], report["unstaged"], report["keys"], report["in_order"]) == (
        100,
        100,
        list(range(100)),
        True,
    )
    assert report["findings"] == [] and report["items_per_second"] == pytest.approx(100 / report["seconds"])


@pytest.mark.parametrize("items", [20, 3000])
def test_fill_first_sorts(items):
    report = cli(
        "stage", "--items", items, "--keys", "shuffled", "--fill-first", "--tensor", "int16:3x5", "--tensor", "bool"
    )
    assert report["keys"] == list(range(items))[:1000] and report["in_order"]
    assert (report["peak_size"], report["peak_bytes"]) == (items, items * 31)


def test_many_workers_on_the_fast_path():
    report = cli(
        "stage",
        "--items",
        5003,
        "--capacity",
        3,
        "--producers",
        5,
        "--consumers",
        6,
        "--keys",
        "descending",
        "--device",
        "cpu:1",
        "--trace",
        "t.json",
    )
    assert (report["staged"], report["unstaged"], report["in_order"]) == (5003, 5003, False)
    assert report["peak_size"] <= 3 and len(report["keys"]) == 1000 and report["device"].endswith("CPU:1")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    for op in ("put", "get"):
        assert sorted(event["args"]["key"] for event in events if event["name"] == op) == list(range(5003))


@pytest.mark.parametrize("dtype", dtypes.PLAIN)
def test_items_are_filled_with_their_key(dtype):
    assert cli("stage", "--items", 3, "--tensor", f"{dtype}:1x2x1x1x2")["unstaged"] == 3
    cli("stage", "--keys", "11,0,1", "--tensor", f"{dtype}:2", "-o", "out.npy")
    expected = np.array([[0, 0], [1, 1], [11, 11]])
    np.testing.assert_array_equal(np.load("out.npy"), expected.astype({"string": "S", "bool": bool}.get(dtype, int)))


def test_deadlock_names_who_waits_and_the_cure():
    report = cli(
        "stage",
        "--items",
        10,
        "--keys",
        "descending",
        "--take",
        "in-order",
        "--capacity",
        4,
        "--plot",
        "p.png",
        "-o",
        "out.npy",
        status=5,
    )
    assert all(
        part in report.said("deadlock")
        for part in ("4 of 4, keys 6-9", "waits for key 0", "put key 5", "--capacity 10")
    )
    assert report["needed_capacity"] == 10 and Path("p.png").exists() and not Path("out.npy").exists()
    assert cli("stage", "--items", 3, "--capacity", 2, "--fill-first", status=5)["needed_capacity"] == 3
    report = cli("stage", "--items", 3, "--memory-limit", 8, "--fill-first", status=5)
    assert (report["needed_capacity"], report["needed_memory_limit"]) == (None, 12)


def test_a_huge_run_that_deadlocks_is_explained_without_a_table_of_its_keys():
    assert (
        cli("stage", "--items", 10**10, "--keys", "shuffled", "--take", "in-order", "--capacity", 4, status=5)[
            "needed_capacity"
        ]
        > 0.99e10
    )


@pytest.mark.parametrize("size", [1, 2, 3, 17, 1000])
def test_shuffle_is_a_seeded_permutation(size):
    orders = [Keys("shuffled", size, seed).between(0, size).tolist() for seed in (1, 1, 2)]
    assert sorted(orders[0]) == list(range(size)) and orders[0] == orders[1] and (size < 17 or orders[0] != orders[2])


def test_a_certain_deadlock_does_not_wait_for_slow_workers():
    assert cli("stage", "--fill-first", "--capacity", 50, "--produce-ms", 1e7, status=5)["staged"] == 50


def test_a_slow_worker_is_not_a_deadlock():
    assert cli("stage", "--items", 1, "--produce-ms", 2200, "--take", "in-order", "--capacity", 1)["unstaged"] == 1


def test_item_above_the_limit():
    assert cli("stage", "--tensor", "uint8:9", "--tensor", "uint8", "--memory-limit", 9, status=4).codes == [
        "item-too-large"
    ]
    assert cli("stage", "--tensor", "uint8:9", "--memory-limit", 9)["peak_bytes"] == 9


@pytest.mark.parametrize("more", [(), ("--take", "in-order"), ("--tensor", "string")])
def test_the_true_memory_limit_holds_for_several_tensors(more):
    report = cli("stage", "--items", 300, "--tensor", "uint8:100", "--tensor", "uint8:4", "--memory-limit", 400, *more)
    assert (
        report["unstaged"] == 300 and 104 <= report["peak_bytes"] <= 400 and report.codes == ["memory-limit-miscount"]
    )


@pytest.mark.parametrize("more", [(), ("--memory-limit", 12)])
def test_duplicate_keys(more):
    report = cli("stage", "--keys", "1,1,1,1,2", "--fill-first", *more)
    assert (report["keys"], report["dropped"]) == ([1, 2], 3) and "key 1" in report.said("duplicate-key")
    report = cli("stage", "--keys", "2,2,1,1,3,3,4", "--take", "in-order", "--capacity", 4, *more)
    assert set(report["keys"]) == {1, 2, 3, 4} and report["unstaged"] + report["dropped"] == 7


@pytest.mark.parametrize(
    ("flags", "side", "share"),
    [
        (("--capacity", 2, "--consume-ms"), "consumer", "producer_blocked"),
        (("--produce-ms",), "producer", "consumer_starved"),
    ],
)
@on_any_machine
def test_backpressure(flags, side, share, scale=1):
    report = cli("stage", "--items", 30, *flags, 10 * scale, "--plot", "p.png")
    assert report["bottleneck"] == side and 0.5 < report[share] <= 1 and Image.open("p.png").width > 500


def room_needed(keys):
    held, awaited, room = set(), 0, 1
    for key in keys:
        held.add(key)
        room = max(room, len(held))
        while awaited in held:
            held.remove(awaited)
            awaited += 1
    return room


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_pipelines_deliver_everything_once_or_truly_deadlock(first_seed):
    for seed in range(first_seed, first_seed + 50):
        pick = random.Random(seed)
        items, order = pick.randint(1, 40), pick.choice(["ascending", "descending", "shuffled"])
        capacity, by_memory, tensors = pick.choice([0, 1, 2, 5, 30]), pick.choice([0, 0, 1, 3, 35]), pick.randint(1, 3)
        in_order, fill_first = pick.random() < 0.5, pick.random() < 0.2
        needed = (
            items if fill_first else room_needed(Keys(order, items, seed).between(0, items).tolist()) if in_order else 1
        )
        room = min(capacity or items, by_memory or items)
        flags = [
            "--items",
            items,
            "--keys",
            order,
            *["--seed", seed] * (order == "shuffled"),
            "--capacity",
            capacity,
            "--memory-limit",
            by_memory * tensors * 8,
        ]
        flags += [
            "--producers",
            pick.randint(1, 4),
            "--consumers",
            pick.randint(1, 4),
            "--consume-ms",
            pick.choice([0, 0, 0.2]),
        ]
        flags += ["--tensor", "int64"] * tensors + ["--take", "in-order"] * in_order + ["--fill-first"] * fill_first
        report = cli("stage", *flags, status=5 if room < needed else 0)
        assert report["peak_size"] <= room
        if report.status:
            assert report["needed_capacity"] == (needed if 0 < capacity < needed else None)
        else:
            assert (report["keys"] if in_order else sorted(report["keys"])) == list(range(items))


RECORDS = ("stage", "--records", SHAPES, *SHAPE_FIELDS, "--batch-size", 7, "--capacity", 2)
MODEL = ("--graph", CLASSIFIER, "--feed", "x=record.image", "--normalize", "10,255")
ROWS = np.fromfile(SHAPES, np.uint8).reshape(60, 17)


def test_records_are_batched_across_files():
    report = cli(*RECORDS, "--records", SHAPES, "--producers", 3, "--consumers", 3, "-o", "out.npz")
    assert report["staged"] == 18
    np.testing.assert_array_equal(np.load("out.npz")["image"].reshape(120, 16), np.tile(ROWS[:, 1:], (2, 1)))


@pytest.mark.parametrize("more", [(), ("--consumers", 4, "--producers", 2, "--device", "cpu:1")])
def test_a_model_behind_the_area(more):
    report = cli(*RECORDS, *MODEL, "--fetch", "probs", "--fetch", "class", "-o", "out.npz", *more)
    assert report["device"].endswith("CPU:1" if more else "CPU:0") and report["peak_size"] <= 2
    expected = evaluate(CLASSIFIER, "probs:0", {"x:0": (ROWS[:, 1:] - 10.0) / 255})
    np.testing.assert_allclose(np.load("out.npz")["probs:0"], expected, rtol=1e-5)
    assert np.load("out.npz")["class:0"].tolist() == ROWS[:, 0].tolist()


def test_a_model_with_variables_and_big_endian_fields():
    write("ids", np.array([[9, 3], [9, 7]], ">i2").tobytes())
    cli(
        "stage",
        "--records",
        "ids",
        "--field",
        "_:int16",
        "--field",
        "id:int16",
        "--endian",
        "big",
        "--batch-size",
        2,
        "--graph",
        TRAINED / "model.meta",
        "--feed",
        "ids=record",
        "-o",
        "out.npy",
    )
    np.testing.assert_array_equal(np.load("out.npy"), np.arange(40).reshape(10, 4)[[3, 7]] + 0.5)


@pytest.mark.usefixtures("overwriting")
def test_channels_are_moved_and_not_scrambled():
    with graph_file():
        tf.multiply(
            v1.placeholder(tf.float32, [None, 2, 2, 3], name="x"), v1.placeholder(tf.float32, [], name="gain"), name="y"
        )
    flags = (
        "stage",
        "--records",
        write("f", range(12)),
        "--field",
        "i:uint8:3x2x2",
        "--graph",
        "model.pb",
        "--feed",
        "x=record",
        "--feed",
        "gain=2",
        "-o",
        "y.npy",
    )
    for more in ((), ("--channels-last",)):
        assert cli(*flags, *more).codes == [] and np.load("y.npy")[0, 0, 1].tolist() == [2, 10, 18]


def test_a_declared_batch_size_matters_only_if_the_run_fails():
    with graph_file():
        x = v1.placeholder(tf.float32, [10, 16], name="x")
        tf.abs(x, name="any"), tf.reshape(x, [160], name="ten")
    flags = (*RECORDS, "--graph", "model.pb", "--feed", "x=record.image", "--fetch")
    assert cli(*flags, "any")["findings"] == []
    assert "--batch-size 10" in cli(*flags, "ten", status=4).said("run-failed")


def test_model_mistakes():
    assert "--feed x=record" in cli(*RECORDS, "--graph", CLASSIFIER, status=2).said("missing-feed")
    assert cli(*RECORDS, "--graph", CLASSIFIER, "--feed", "x=record.label", status=2).codes == ["shape-mismatch"]
    assert "image" in cli(*RECORDS, "--graph", CLASSIFIER, "--feed", "x=record.imag", status=2).said("unknown-name")
    assert cli(
        "stage",
        "--items",
        50,
        "--capacity",
        1,
        "--tensor",
        "int32:1",
        "--graph",
        TRAINED / "model.meta",
        "--feed",
        "ids=record",
        status=4,
    ).codes == ["run-failed"]


def test_emitted_graph_runs_in_tensorflow():
    cli(
        *RECORDS,
        *MODEL,
        "--memory-limit",
        "1KiB",
        "--container",
        "c1",
        "--shared-name",
        "batches",
        "--emit-graph",
        "g.pb",
    )
    report = cli("inspect", "g.pb")
    (area,) = report["staging_areas"]
    assert (area["capacity"], area["memory_limit"], area["container"], area["shared_name"]) == (
        2,
        1024,
        "c1",
        "batches",
    )
    assert report["imports"] and not [f for f in report["findings"] if f["severity"] != "info"]
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(load("g.pb"), name="")
        session.run("files/start")
        session.run("area/put", {"key:0": 0})
        assert session.run("model/class:0").tolist() == ROWS[:7, 0].tolist()


def test_the_kernel_registry_allows_the_placement():
    for op in ("Stage", "Unstage", "UnstageNoKey", "Peek", "Size", "IncompleteSize", "Clear"):
        assert {"CPU", "DEFAULT"} <= registry.kernel_devices("OrderedMap" + op)
    assert registry.kernel_devices("FixedLengthRecordReaderV2") == {"CPU"}


@pytest.mark.parametrize(
    "flags",
    [
        ("--container", "a b"),
        ("--shared-name", "_x"),
        ("--shared-name", ""),
        ("--capacity", -1),
        ("--tensor", "float32:?"),
        ("--tensor", "uint8:3000000000"),
        ("--producers", 999),
        ("--keys", "1,x"),
        ("--produce-ms", "nan"),
        ("--jitter", "nan"),
        ("--jitter", -1),
        ("--jitter", 11),
        ("--fetch", "y"),
        ("-o", "out.txt"),
    ],
)
def test_usage_errors(flags):
    cli("stage", *flags, status=2)


@pytest.mark.parametrize("workers", [(), ("--producers", 3, "--consumers", 2)])
def test_a_long_run_in_order_finishes_with_just_the_room_that_it_needs(workers):
    keys = ",".join(str(3 * (key ^ 3) - 50) for key in range(1100))
    flags = ("stage", f"--keys={keys}", "--take", "in-order", *workers, "--capacity")
    report = cli(*flags, 4, "--trace", "t.json")
    assert report["keys"] == list(range(-50, 2950, 3)) and report["in_order"]
    assert (report["unstaged"], report["peak_size"]) == (1100, 4)
    assert 0 < report["key_order_wait"] <= report["consumer_starved"] <= 1
    assert cli(*flags, 3, status=5)["needed_capacity"] == 4


def test_a_long_run_in_order_tells_key_order_from_an_empty_area():
    flags = ("stage", "--items", 2048, "--take", "in-order")
    assert cli(*flags, "--capacity", 1)["key_order_wait"] == 0
    report = cli(*flags, "--keys", "descending")
    assert report["peak_size"] >= 2047 and report["key_order_wait"] <= report["consumer_starved"]
