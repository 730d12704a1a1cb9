import pytest
import tensorflow as tf
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, cli, spawn_json

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))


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
