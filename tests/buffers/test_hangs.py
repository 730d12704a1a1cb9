"""A run that can never end is explained, and one that is merely slow is left alone."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from driving import DEPTH, ENV, ROOT, SHAPES, cli, spawn_json, timed_out, write
from oracle import graph_file, v1
from tensorflow.python.ops.data_flow_ops import MapStagingArea, StagingArea


def area(name="area", capacity=1):
    return StagingArea([tf.float32], [[]], capacity=capacity, shared_name=name)


def stuck(*args):
    report = cli("run", "model.pb", *args, status=5)
    return report["blocked"], report.said("deadlock")


def test_a_full_area():
    with graph_file():
        staged = area()
        with tf.control_dependencies([staged.put([tf.constant(1.0)], name="put")]):
            tf.identity(staged.get(name="get")[0], "out")
    blocked, said = stuck("--init", "put", "--fetch", "out")
    assert blocked == [{"node": "put", "buffer": "area", "size": 1}] and "full" in said and "capacity" in said


@pytest.mark.parametrize(
    ("dtypes", "key", "size", "words"),
    [([tf.float32], 0, 1, ["waits for key 0", "staged key 1"]), ([tf.float32, tf.int32], 1, 0, ["1 incomplete item"])],
)
def test_a_wrong_key_and_an_incomplete_item(dtypes, key, size, words):
    with graph_file():
        staged = MapStagingArea(dtypes, capacity=2, ordered=True, shared_name="area")
        staged.put(tf.constant(1, tf.int64), [tf.ones([])], [0], name="put")
        tf.identity(staged.get(tf.constant(key, tf.int64), name="get")[1][0], "out")
    blocked, said = stuck("--init", "put", "--fetch", "out")
    assert blocked == [{"node": "get", "buffer": "area", "size": size}] and all(word in said for word in words)


def test_an_underfilled_shuffle_queue_and_its_cure():
    with graph_file():
        queue = tf.queue.RandomShuffleQueue(50, 10, [tf.int32], [[]], name="shuffle")
        queue.enqueue_many([tf.range(12)], name="fill")
        queue.dequeue_many(4, name="out")
    blocked, said = stuck("--init", "fill", "--fetch", "out")
    assert blocked == [{"node": "out", "buffer": "shuffle", "size": 10}]
    assert "wants 4 items above a minimum of 10" in said and "12 items were put" in said and "--init fill" in said
    assert cli("run", "model.pb", "--init", "fill", "--init", "fill", "--fetch", "out")["outputs"][0]["shape"] == [4]


def test_a_missing_warm_up_names_the_puts_in_order():
    with graph_file():
        first, second = area("first"), area("second")
        first.put([tf.constant(3.0)], name="put_first")
        second.put(first.get(), name="put_second")
        tf.identity(second.get(name="get")[0], "out")
        area("other").put([tf.constant(0.0)], name="put_other")
    _, said = stuck("--init", "put_other", "--fetch", "out")
    cure = ["--init", "put_first", "--init", "put_second"]
    assert " ".join(cure) in said
    assert cli("run", "model.pb", *cure, "--fetch", "out")["outputs"][0]["values"] == [3]


def test_unshared_areas():
    with graph_file():
        tf.raw_ops.Stage(values=[tf.ones([])], name="put")
        tf.raw_ops.Unstage(dtypes=[tf.float32], name="get")
    assert "shared_name" in stuck("--init", "put", "--fetch", "get")[1]


def test_areas_of_two_names():
    with graph_file():
        area("a").put([tf.ones([])], name="put")
        area("b").get(name="get")
    assert "put fills 'a', which nothing reads" in stuck("--init", "put", "--fetch", "get")[1]


def test_a_batch_above_the_capacity_is_not_cured_by_filling_first():
    with graph_file():
        queue = tf.queue.FIFOQueue(4, [tf.int32], [[]])
        queue.enqueue(1, name="put")
        queue.dequeue_many(6, name="out")
    _, said = stuck("--init", "put", "--fetch", "out")
    assert "Raise its capacity" in said and "--init" not in said


def test_a_get_inside_a_loop_inside_a_function():
    with graph_file():
        queue = tf.queue.FIFOQueue(9, [tf.int32], [[]], name="queue")
        queue.enqueue_many([tf.range(2)], name="fill")

        @tf.function(autograph=False)
        def total():
            return tf.while_loop(lambda n, _: n < 3, lambda n, t: (n + 1, t + queue.dequeue(name="take")), (0, 0))[1]

        tf.identity(total(), "out")
    (blocked,), _ = stuck("--init", "fill", "--fetch", "out")
    assert blocked["node"].endswith("/take") and (blocked["buffer"], blocked["size"]) == ("queue", 0)


def test_a_hang_in_the_model_of_stage():
    with graph_file():
        x, staged = v1.placeholder(tf.float32, [None, 17], name="x"), area()
        staged.put([tf.constant(1.0)], name="put")
        tf.add(x, staged.get(name="get")[0], name="out")
    records = ["--records", SHAPES, "--record-bytes", 17, "--batch-size", 2]
    report = cli("stage", *records, "--graph", "model.pb", "--feed", "x=record", "--init", "put", status=5)
    assert "get waits for an item" in report.said("deadlock")


def test_an_unfilled_queue_is_still_refused_before_it_runs():
    with graph_file():
        tf.queue.FIFOQueue(1, [tf.int32], [[]]).dequeue(name="out")
    assert "tfctl pipeline model.pb" in cli("run", "model.pb", "--fetch", "out", status=5).said("deadlock")


def test_the_fixed_order_of_memory_causes_no_hang():
    with graph_file():
        staged = area(capacity=0)
        taken, work = staged.get()[0], tf.random.normal([50, 50])
        with tf.control_dependencies([staged.put([tf.reduce_sum(work @ work) * 0 + 1])]):
            tf.identity(taken, "out")
    assert spawn_json("run", "model.pb", "--fetch", "out", "--memory")["outputs"][0]["values"] == [1]


def test_a_put_that_waits_for_a_pipe_is_no_deadlock():
    os.mkfifo("pipe")
    with graph_file():
        staged = area()
        staged.put([tf.cast(tf.size(tf.io.read_file("pipe")), tf.float32)], name="put")
        staged.get(name="get")

    def write_late():
        time.sleep(2)
        open("pipe", "w").close()

    threading.Thread(target=write_late, daemon=True).start()
    assert cli("run", "model.pb", "--fetch", "get", "--fetch", "put")["outputs"][0]["values"] == [1]


def test_a_timeout_says_what_was_running_and_an_endless_loop_is_no_deadlock():
    with graph_file():
        staged = area()
        staged.put([tf.while_loop(lambda x: x >= 0, lambda x: [x * 1], [1.0], name="spin")[0]], name="put")
        staged.get(name="get")
    said = timed_out("run", "model.pb", "--fetch", "get", "--fetch", "put", saying="inside get")
    assert "still running get:0 and put" in said and "spin" in said


def test_a_node_with_no_output_is_run_and_timed():
    with graph_file():
        counter = v1.Variable(0, name="counter")
        tf.group(counter.assign_add(1), name="step")
    report = cli("run", "model.pb", "--init", "counter/Assign", "--fetch", "step", "--repeat", 3)
    assert report["outputs"] == [] and report["latency"]["runs"] == 3


def test_feeding_the_leftover_constant_of_a_one_shot_iterator():
    with graph_file():
        names = tf.constant([write("a.txt", "a\n")], name="names")
        v1.data.make_one_shot_iterator(tf.data.TextLineDataset(names)).get_next(name="line")
    report = cli("run", "model.pb", "--fetch", "line", "--feed", 'names=["b.txt"]', status=2)
    assert "--files" in report.said("unused-feed")


# Random graphs, against a model that tries every order.


def random_case(seed):
    """Capacities, and the ops as (buffer, +1 or -1, the ops that it comes after). Those before `first` are --init."""
    rng = random.Random(seed)
    capacities = [rng.choice([0, 1, 1, 2, 3]) for _ in range(rng.randint(1, 3))]
    first = rng.randint(0, 2)
    ops = [(rng.randrange(len(capacities)), 1, []) for _ in range(first)]
    for buffer in range(len(capacities)):
        changes = rng.choice([[1, -1], [-1, 1], [-1, 1], [1, 1, -1, -1], [1, -1, -1], [1, 1, -1]])
        for change in changes:
            ops.append((buffer, change, [n for n in range(first, len(ops)) if rng.random() < 0.2]))
    return capacities, ops, first


def possible_ends(capacities, ops, runs):
    """None for finishing, and the number of each op that can be blocked for ever."""
    ends, seen, todo = set(), set(), [(0, frozenset(), (0,) * len(capacities))]
    while todo:
        if (state := todo.pop()) in seen:
            continue
        seen.add(state)
        run, done, sizes = state
        if run == len(runs):
            ends.add(None)
            continue
        ready = [n for n in runs[run] if n not in done and done.issuperset(ops[n][2])]
        able = [n for n in ready if 0 <= sizes[ops[n][0]] + ops[n][1] <= (capacities[ops[n][0]] or 99)]
        if not ready:
            todo.append((run + 1, frozenset(), sizes))
        elif not able:
            ends.update(ready)
        for n in able:
            after = tuple(size + (ops[n][1] if b == ops[n][0] else 0) for b, size in enumerate(sizes))
            todo.append((run, done | {n}, after))
    return ends


def build(path, seed, capacities, ops, first):
    with graph_file(path):
        is_queue = [(seed // 2 + n) % 2 for n in range(len(capacities))]
        buffers = [
            tf.queue.FIFOQueue(capacity or -1, [tf.float32], [[]]) if queue else area(f"area{n}", capacity)
            for n, (capacity, queue) in enumerate(zip(capacities, is_queue, strict=True))
        ]
        nodes = []
        for n, (b, change, after) in enumerate(ops):
            put, get = (buffers[b].enqueue, buffers[b].dequeue) if is_queue[b] else (buffers[b].put, buffers[b].get)
            with tf.control_dependencies([nodes[earlier] for earlier in after]):
                nodes.append(put([tf.ones([])], name=f"op{n}") if change > 0 else tf.group(get(name=f"op{n}")))
        tf.group(nodes[first:], name="step")


def in_forks(commands):
    script = [sys.executable, ROOT / "tests" / "forked.py"]
    return json.loads(
        subprocess.run(script, input=json.dumps(commands), env=ENV, capture_output=True, text=True).stdout
    )


def test_random_graphs_finish_or_get_a_true_deadlock():
    commands, expected = [], []
    for seed in range(70 * DEPTH):
        capacities, ops, first = random_case(seed)
        build(path := f"{seed}.pb", seed, capacities, ops, first)
        init = [word for n in range(first) for word in ("--init", f"op{n}")]
        steps = 2 if seed % 2 else 1
        how = ["pipeline", path, "--step", "step", "--steps", "2"] if steps == 2 else ["run", path, "--fetch", "step"]
        commands.append([*how, *init])
        expected.append(possible_ends(capacities, ops, [[n] for n in range(first)] + [range(first, len(ops))] * steps))
    with ThreadPoolExecutor(5) as pool:
        results = [
            each
            for part in pool.map(in_forks, [commands[n : n + 14] for n in range(0, len(commands), 14)])
            for each in part
        ]
    for command, ends, (status, said) in zip(commands, expected, results, strict=True):
        named = int(said.partition("deadlock: op")[2].split()[0]) if "deadlock: op" in said else None
        assert status == (0 if named is None else 5) and named in ends, (command, said)
    assert 0.2 < sum(status == 5 for status, _ in results) / len(results) < 0.8


def test_a_put_that_only_a_branchs_result_waits_for_is_seen():
    with graph_file():
        staging = area()

        def put():
            with tf.control_dependencies([staging.put([tf.constant(2.0)])]):
                return tf.identity(1.0)

        tf.identity(tf.cond(v1.placeholder(tf.bool, [], name="wanted"), put, lambda: 0.0), name="first")
        tf.identity(staging.get()[0], name="second")
    report = cli("run", "model.pb", "--feed", "wanted=true", "--init", "first", "--fetch", "second")
    assert report["outputs"][0]["values"] == [2]
