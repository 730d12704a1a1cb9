"""`inspect` warns of a deadlock only where TensorFlow really hangs."""

import subprocess
import sys

import hanging_graphs
import pytest
import tensorflow as tf
from driving import GRAPHS, ROOT, cli
from hanging_graphs import HANGS, NEAR_MISSES, area, fifo, key, keyed, one, shuffled
from oracle import graph_file, load, save, v1

CASES = ROOT.parent / "shared" / "cases" / "pipelines"


def warnings(path="model.pb"):
    return [finding["code"] for finding in cli("inspect", path)["findings"] if finding["severity"] == "warning"]


def test_tensorflow_ends_the_near_misses_and_no_other():
    done = subprocess.run([sys.executable, hanging_graphs.__file__], capture_output=True, text=True, timeout=120)
    assert dict(map(str.split, done.stdout.splitlines())) == dict.fromkeys(NEAR_MISSES, "ended"), done.stderr


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_gets_one_warning(name):
    build, words = HANGS[name]
    with graph_file():
        build()
    assert warnings() == ["deadlock"]
    said = cli("inspect", "model.pb", "--strict", status=1).said("deadlock")
    assert [word for word in words if word not in said] == []


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_gets_none(name):
    with graph_file():
        NEAR_MISSES[name]()
    assert warnings() == []


@pytest.mark.parametrize("minimum", [3, 4])
def test_a_shuffle_queue_with_no_room_above_its_minimum(minimum):
    with graph_file(), v1.Session() as session:
        queue = shuffled(3, minimum)
        put, _ = queue.enqueue(1.0), queue.dequeue("get")
        with pytest.raises(tf.errors.InvalidArgumentError, match="must be < capacity"):
            session.run(put)
    said = cli("inspect", "model.pb", "--strict", status=1).said("deadlock")
    assert all(word in said for word in ("get can never", "'q'", "min_after_dequeue", f"above {minimum}"))


@pytest.mark.parametrize("make", [lambda: fifo().dequeue(), lambda: area().get()[0]])
def test_a_frozen_graph_whose_input_is_a_get_passes_strict(make):
    with graph_file():
        tf.multiply(make(), 2.0, name="y")
    assert cli("inspect", "model.pb", "--strict").codes == ["queue-input"]


def test_a_dequeue_that_an_input_map_has_replaced_is_harmless():
    with graph_file():
        fifo().dequeue()
        v1.train.GradientDescentOptimizer(0.1).minimize(v1.placeholder(tf.float32, []) * v1.get_variable("w", []))
    assert warnings() == []


def test_what_another_process_may_fill_is_at_most_a_note():
    with graph_file():
        tf.function(fifo(shared_name="filled_elsewhere").dequeue)()
        tokens = fifo(shared_name="tokens")
        tokens.enqueue(tokens.dequeue())
        with tf.device("/job:ps"):
            staged = keyed()
            staged.put(key(0), [one()], [0]), staged.get(key(1))
    report = cli("inspect", "model.pb")
    assert [each["severity"] for each in report["findings"] if each["code"] == "deadlock"] == ["info", "info"]


def test_a_misspelt_shared_name_is_a_note():
    with graph_file():
        area(name="batches").put([one()]), area(name="batchs").get()
    said = cli("inspect", "model.pb", "--strict").said("deadlock")
    assert "'batches'" in said and "'batchs'" in said


def test_an_unshared_area_is_reported_once():
    assert cli("inspect", GRAPHS / "stuck_pipeline.pbtxt").codes.count("deadlock") == 0


def test_damaged_graphs_are_still_inspected():
    for name in ("wrong_key_passed_to_a_function", "circle_through_functions", "two_calls_that_put"):
        with graph_file():
            HANGS[name][0]()
        for position in range(len(load("model.pb").node)):
            without_node, in_a_cycle = load("model.pb"), load("model.pb")
            del without_node.node[position]
            in_a_cycle.node[position].input[:] = [in_a_cycle.node[-1].name]
            for graph in (without_node, in_a_cycle):
                assert cli("inspect", save(graph, "damaged.pb"))["nodes"] == len(graph.node)


@pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared/cases")
def test_the_shared_cases():
    paths = [*CASES.glob("*.pb"), *CASES.glob("*.meta")]
    assert {path.name for path in paths if "deadlock" in warnings(path)} == {"wrong_key.pb", "partial_item.pb"}
