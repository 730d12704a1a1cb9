import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, cli, spawn_json

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


def test_devices():
    report = spawn_json("devices")
    assert report["tensorflow"] == tf.__version__ == cli("--version")["tensorflow"]
    assert [d["type"] for d in report["devices"]] == [d.device_type for d in tf.config.list_physical_devices()]
    assert report.codes == ([] if HAS_GPU else ["no-device"])


@pytest.mark.parametrize(
    ("device", "placed"),
    [
        ("CPU", "CPU:0"),
        ("cpu:2", "CPU:2"),
        ("/device:CPU:1", "CPU:1"),
        ("/job:localhost/replica:0/task:0/cpu:1", "CPU:1"),
        ("auto", "GPU:0" if HAS_GPU else "CPU:0"),
    ],
)
def test_names(device, placed):
    assert (
        cli("stage", "--items", 2, "--device", device)["device"] == "/job:localhost/replica:0/task:0/device:" + placed
    )


@pytest.mark.parametrize(
    "command", [("stage",), ("run", CLASSIFIER, "--feed", "x=ones"), ("read-records", SHAPES, *SHAPE_FIELDS)]
)
def test_there_is_no_silent_fallback(command):
    for device in ("gpu:63", "/job:worker/task:0"):
        assert cli(*command, "--device", device, status=6).codes == ["no-device"]
    cli(*command, "--device", "fast", status=2)


def test_auto_works_under_a_memory_limit():
    assert (
        spawn_json("run", CLASSIFIER, "--feed", "x=ones", "--device", "auto", "--memory-limit", "64MiB")["memory"][
            "peak_bytes"
        ]
        > 0
    )


@pytest.mark.gpu
@needs_gpu
def test_a_pipeline_on_the_gpu():
    model = ("--graph", CLASSIFIER, "--feed", "x=record.image", "--normalize", "0,255", "--fetch", "class")
    assert (
        "GPU"
        in spawn_json(
            "stage", "--records", SHAPES, *SHAPE_FIELDS, "--batch-size", 8, *model, "--device", "gpu", "-o", "out.npy"
        )["device"]
    )
    assert np.load("out.npy").tolist() == [0, 1, 2] * 20
    assert spawn_json("stage", "--items", 2000, "--capacity", 4, "--device", "gpu")["unstaged"] == 2000


@pytest.mark.gpu
@needs_gpu
def test_records_and_allocator_options_on_the_gpu():
    assert "GPU" in spawn_json("read-records", SHAPES, *SHAPE_FIELDS, "--device", "gpu")["device"]
    report = spawn_json(
        "run",
        CLASSIFIER,
        "--feed",
        "x=ones",
        "--device",
        "gpu",
        "--memory",
        "--no-retry-on-failure",
        "--timestamped-allocator",
    )
    assert "GPU" in report["device"] and report["findings"] == [] and report["memory"]["peak_bytes"] > 0
