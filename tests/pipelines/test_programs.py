"""`pipeline -- COMMAND`, on programs as their users would write them."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
from driving import ENV, ROOT, TFCTL, parsed, spawn, write
from oracle import needs_dataset_times
from PIL import Image

pytestmark = needs_dataset_times


def program(source):
    """Its own lines are counted from 2."""
    return write(
        "train.py",
        "import gc; gc.disable(); import sys, time, numpy as np, tensorflow as tf; gc.freeze(); gc.enable()"
        + textwrap.dedent(source),
    )


def run_python(flags, *arguments, status=0):
    done = spawn("pipeline", "--json", *flags, "--", sys.executable, *arguments)
    return parsed(done.stdout, done.returncode, status)


def measured(source, *flags, status=0):
    return run_python(flags, program(source), status=status)


def source_of_bottleneck(report):
    return next(stage["source"] for stage in report["stages"] if stage["name"] == report["bottleneck"])


def test_a_python_map_that_waits_is_tuned():
    report = run_python(["--tune"], ROOT / "examples/train.py")
    assert source_of_bottleneck(report).endswith("train.py:15") and report["steps"] == 40
    assert report["tuning"][0]["change"] == "threads" and report["findings"] == []


def test_under_keras_training_and_validation_from_one_function_are_told_apart():
    for number in range(16):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (600, 800, 3), np.uint8)).save(f"{number}.jpg")
    report = measured("""
        import keras
        def make(names):
            files = tf.data.Dataset.from_tensor_slices(names)
            pictures = files.map(lambda name: (tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(name)), (8, 8)), 1.0))
            return pictures.map(lambda x, y: (tf.ensure_shape(x, [8, 8, 3]), y)).batch(4)
        names = [f"{number}.jpg" for number in range(16)]
        model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(make(names * 8), validation_data=make(names), epochs=3, verbose=0)
    """)
    assert [dataset["steps"] for dataset in report["datasets"]] == [96, 12]
    assert source_of_bottleneck(report) == "train.py:5" and ".cache()" in report["verdict"]


def test_the_wait_of_a_step_inside_a_tf_function():
    report = measured("""
        def rows():
            for number in range(50):
                time.sleep(0.04)
                yield number
        numbers = iter(tf.data.Dataset.from_generator(rows, tf.int64))
        step = tf.function(lambda iterator: next(iterator) * 2)
        for _ in range(50):
            step(numbers)
            time.sleep(0.02)
    """)
    assert report["steps"] == 50 and 0.3 < report["input_wait"] < 0.7
    assert [(stage["name"], stage["source"]) for stage in report["stages"]] == [("from_generator", "train.py:6")]


def test_the_program_runs_as_it_would_alone():
    os.mkdir("own")
    write("own/sitecustomize.py", "import builtins; builtins.MARK = 7")
    path = program("""
        tf.random.set_seed(1)
        big = np.arange(20000.0)
        data = tf.data.Dataset.from_tensor_slices(big).shuffle(99)
        data = data.map(lambda x: x + tf.random.uniform([], dtype=x.dtype)).take(9).cache("cached")
        next(iter(data))
        print([list(data.as_numpy_iterator()) for _ in range(2)], tf.random.uniform([]))
        print(MARK, sys.argv, sys.path, input())
    """)
    options = {"env": {**ENV, "PYTHONPATH": os.pathsep.join(["own", ENV.get("PYTHONPATH", "")])}, "input": b"typed"}
    alone = subprocess.run([sys.executable, path, "--json"], capture_output=True, check=True, **options).stdout
    for name in (name for name in os.listdir() if name.startswith("cached")):
        os.remove(name)
    done = spawn("pipeline", "--", sys.executable, path, "--json", **options)
    assert done.returncode == 0 and done.stdout.startswith(alone) and b"frozen-cache" in done.stderr


def test_a_dataset_that_cannot_be_seen_is_no_success():
    report = measured(
        """
        @tf.function
        def epoch(data):
            for row in data:
                tf.print(row)
        epoch(tf.data.Dataset.range(3))
    """,
        status=1,
    )
    assert "train.py:6" in report.said("not-measured")
    unattached = run_python([], "-I", "-c", "open('ran', 'w')", status=1)
    assert "could not attach" in unattached.said("not-measured") and os.path.exists("ran")


def test_a_program_that_fails_on_its_data_has_the_file_named():
    Image.new("RGB", (4, 4)).save("a.jpg")
    Image.new("RGB", (4, 4)).save("b.jpg", "TIFF")
    report = measured(
        """
        list(tf.data.Dataset.list_files("*.jpg").map(tf.io.read_file).map(tf.io.decode_jpeg))
    """,
        status=4,
    )
    assert "b.jpg is a TIFF" in report.said("bad-record") and report["ended"] == "error"


ENDLESS = """
    try:
        for number in tf.data.Dataset.range(9).repeat():
            time.sleep(0.01)
            print("going", flush=True)
    finally:
        open("saved", "w")
"""


def test_steps_end_an_endless_program():
    report = measured(ENDLESS, "--steps", 20)
    assert report["ended"] == "steps" and report["steps"] >= 20 and os.path.exists("saved")


def test_a_signal_reaches_the_program_and_there_is_still_a_report():
    command = [*TFCTL, "pipeline", "--json", "--", sys.executable, program(ENDLESS)]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert any(b"going" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, report["ended"]) == (130, "stopped") and report["steps"] and os.path.exists("saved")


def test_a_dataset_that_is_built_again_is_one_unless_its_settings_differ():
    report = measured("""
        for size, again in ((30, False), (40, False), (50, True)):
            data = tf.data.Dataset.from_tensor_slices(np.arange(size))
            list(data.shuffle(9, reshuffle_each_iteration=again).skip(5))
    """)
    assert sorted(each["steps"] for each in report["datasets"]) == [45, 60] and "split-leak" in report.codes


def test_a_strategy_is_not_measured_by_its_plumbing():
    report = measured(
        """
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        list(strategy.experimental_distribute_dataset(tf.data.Dataset.range(64).batch(4)))
    """,
        status=1,
    )
    assert "distribution strategy" in report.said("not-measured")
