"""Verdicts, sweeps and jitter. The rules are tested on given numbers, since measured ones depend on the machine."""

import random
from itertools import islice

import numpy as np
import pytest
from driving import cli, on_any_machine, text
from PIL import Image

from tfctl.staging.drivers.gated import delays
from tfctl.staging.meter import Meter
from tfctl.staging.options import Workers
from tfctl.staging.sweep import Choice, choose
from tfctl.staging.verdict import judge

IN_ORDER = ("stage", "--take", "in-order")


def verdict(*, blocked=0.0, starved=0.0, for_a_key=0.0, last_put=1.0, items=100, room=0, held=2):
    """Of a run that took one second."""
    meter = Meter()
    meter.start(room, items)
    meter.seconds, meter.unstaged, meter.last_put, meter.peak_size = 1.0, items, last_put, room or held
    meter.blocked_seconds, meter.starved_seconds, meter.key_wait_seconds = blocked, starved, for_a_key
    return judge(meter, Workers())


@pytest.mark.parametrize(
    ("run", "bottleneck"),
    [
        ({"starved": 0.5, "for_a_key": 0.49, "last_put": 0.5}, "key-order"),  # the two sides took turns
        ({"starved": 0.7, "for_a_key": 0.6, "blocked": 0.5}, "key-order"),  # one late producer held up the others
        ({"starved": 0.95, "for_a_key": 0.94, "last_put": 0.95}, "key-order"),
        ({"starved": 0.95, "for_a_key": 0.7}, "producer"),  # slow producers, and keys a little out of order
        ({"starved": 0.9}, "producer"),
        ({"starved": 0.9, "held": 60}, "consumer"),  # items lay waiting, whatever the clocks say
        ({"starved": 0.05, "for_a_key": 0.05, "last_put": 0.05, "held": 100}, "consumer"),
        ({"blocked": 0.8, "room": 4}, "consumer"),
        ({"blocked": 0.7, "starved": 0.4}, "producer"),  # no consumer can block a put to an unbounded area
        ({"starved": 0.9, "items": 20}, "producer"),
        ({"starved": 0.9, "items": 19}, "none"),
    ],
)
def test_who_is_blamed(run, bottleneck):
    assert verdict(**run).bottleneck == bottleneck


def test_the_cure_for_key_order_promises_no_speed_that_the_producers_lack():
    assert "producers must be faster" in verdict(starved=0.95, for_a_key=0.94, last_put=0.95).sentence
    assert "producers" not in verdict(starved=0.5, for_a_key=0.49, last_put=0.5).sentence


@on_any_machine
def test_waiting_for_a_key_is_measured(scale=1):
    flags = (*IN_ORDER, "--items", 40, "--produce-ms", 8 * scale)
    report = cli(*flags, "--keys", "descending", "--consume-ms", 4 * scale)
    assert report["bottleneck"] == "key-order" and "--take smallest" in report["verdict"]
    assert 0 < report["key_order_wait"] <= report["consumer_starved"]
    assert cli(*flags, "--producers", 2)["bottleneck"] == "producer"
    assert cli("stage", "--keys", "descending", "--produce-ms", 0.1)["key_order_wait"] == 0


def test_a_short_run_gets_no_verdict_but_a_deadlock_does():
    report = cli("stage", "--items", 19, "--produce-ms", 2)
    assert report["bottleneck"] == "none" and "19 items are too few" in report["verdict"]
    assert cli(*IN_ORDER, "--keys", "1,0", "--capacity", 1, status=5)["verdict"] == "deadlock"


@pytest.mark.parametrize(
    ("speeds", "capacity", "settled"),
    [
        ({1: [98, 99, 97], 2: [100, 101, 99], 4: [101, 100, 102]}, 1, True),
        ({1: [70, 71, 69], 2: [90, 91, 89], 4: [99, 98, 99], 8: [100, 101, 99]}, 4, True),
        ({0: [100, 100, 100], 64: [99, 99, 99]}, 64, True),  # unbounded is the largest
        ({0: [100, 100, 100], 64: [80, 80, 80]}, 0, True),
        ({1: [80, 40, 20], 2: [100, 50, 25]}, 2, True),  # a machine that slows down hides no difference
        ({1: [80, 105, 85], 2: [100, 90, 100]}, 1, False),
        ({1: [80] * 7, 2: [100] * 6 + [30]}, 2, False),  # one disturbed run only asks for more rounds
        ({1: [80] * 11, 2: [100] * 10 + [30]}, 2, True),
        ({1: [100] * 7, 2: [100] * 6 + [300]}, 1, True),
        ({3: [5, 6, 7]}, 3, True),
    ],
)
def test_the_smallest_capacity_that_cannot_be_told_from_the_best(speeds, capacity, settled):
    assert choose(speeds) == Choice(capacity=capacity, settled=settled)


@pytest.mark.parametrize(("true_speeds", "right"), [((100, 100, 100, 100), 1), ((60, 80, 100, 100), 4)])
def test_noise_does_not_change_the_choice(true_speeds, right):
    for seed in range(50):
        noise = random.Random(seed)
        pairs = zip((1, 2, 4, 8), true_speeds, strict=True)
        speeds = {capacity: [noise.gauss(speed, 4) for _ in range(9)] for capacity, speed in pairs}
        assert choose(speeds).capacity == right


def test_a_sweep_repeats_what_finishes_and_shows_the_spread():
    keys = ",".join(str(key ^ 1) for key in range(20))
    report = cli(*IN_ORDER, "--keys", keys, "--sweep-capacity", "1,2,3", "--plot", "p.png")
    stuck, *finished = report["sweep"]
    assert (stuck["deadlock"], stuck["runs"], stuck["min_items_per_second"]) == (True, 1, None)
    assert finished[0]["runs"] == finished[1]["runs"] >= 3 and Image.open("p.png").width > 500
    for row in finished:
        assert row["min_items_per_second"] <= row["items_per_second"] <= row["max_items_per_second"]
    (chosen,) = [row for row in finished if row["capacity"] == report["recommended_capacity"]]
    assert report["items_per_second"] == chosen["items_per_second"]


def test_a_sweep_of_few_items_judges_only_what_finishes():
    flags = (*IN_ORDER, "--keys", "2,1,0,5,4,3", "--sweep-capacity")
    report = cli(*flags, "0,8,3,2")
    assert [row["deadlock"] for row in report["sweep"]] == [False, False, False, True]
    assert report["recommended_capacity"] == 3 and "20 items" in report["recommended_because"]
    assert "spread" in text(*flags, "2,3")[1] and cli(*flags, "1,2")["recommended_capacity"] is None


def drawn(jitter, seed=0, side="produce", number=100_000):
    return np.array(list(islice(delays(0.002, jitter, seed, side), number)))


@pytest.mark.parametrize("jitter", [0.1, 1.0])
def test_jitter_is_log_normal_with_the_same_mean(jitter):
    times = drawn(jitter)
    assert times.mean() == pytest.approx(0.002, rel=0.02) and times.std() == pytest.approx(0.002 * jitter, rel=0.05)
    assert np.median(times) == pytest.approx(0.002 / np.hypot(1, jitter), rel=0.02)


def test_jitter_is_seeded_and_differs_between_the_sides():
    assert set(drawn(0)) == {0.002} and (drawn(1, 7) == drawn(1, 7)).all()
    for other in (drawn(1, 8), drawn(1, 7, "consume")):
        assert abs(np.corrcoef(drawn(1, 7), other)[0, 1]) < 0.02


@pytest.mark.parametrize("side", ["produce", "consume"])
def test_workers_take_the_seeded_times(side):
    seed = next(seed for seed in range(10_000) if drawn(10, seed, side, 1)[0] > 0.2)  # a hundred times the mean
    report = cli("stage", "--items", 1, f"--{side}-ms", 2, "--jitter", 10, "--seed", seed)
    assert report["seconds"] > 0.2 and report["findings"] == []


def test_an_unbounded_area_that_holds_most_of_a_large_input():
    backwards = (*IN_ORDER, "--keys", "descending")
    large = ("--tensor", "uint8:50000")
    said = cli(*backwards, *large, "--strict").said("unbounded-area")
    assert "100 of the 100 items" in said and "--take smallest --capacity 4" in said
    slow_consumer = ("stage", "--tensor", "uint8:400000", "--items", 24, "--consume-ms", 50)
    assert "with --capacity 4" in cli(*slow_consumer).said("unbounded-area")
    for flags in (backwards, (*backwards, *large, "--capacity", 100), ("stage", *large, "--fill-first")):
        assert cli(*flags)["findings"] == []
