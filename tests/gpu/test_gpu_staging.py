"""`stage`, `read-records` and `pipeline` on a GPU."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, cli, write
from oracle import graph_file, load, node
from tensorflow.python.data.experimental.ops.testing import sleep
from tensorflow.python.ops.data_flow_ops import StagingArea

pytestmark = pytest.mark.gpu
GPU = "/job:localhost/replica:0/task:0/device:GPU:"
DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
]
RECORDS = ("--records", SHAPES, *SHAPE_FIELDS, "--batch-size", 10)
MODEL = ("--graph", CLASSIFIER, "--feed", "x=record.image", "--normalize", "0,255", "--fetch", "class")


def test_each_dtype_goes_to_the_gpu_and_comes_back(gpu):
    tensors = [part for dtype in [*DTYPES, "string"] for part in ("--tensor", f"{dtype}:3")]
    report = gpu.cli("stage", "--keys", "2,0,1", *tensors, "--device", "gpu", "-o", "out.npz")
    assert report["device"] == GPU + "0" and report.codes == []
    *numbers, text = (np.load("out.npz")[f"tensor_{number}"] for number in range(len(DTYPES) + 1))
    for dtype, array in zip(DTYPES, numbers, strict=True):
        assert array.tolist() == [[min(key, 1) if dtype == "bool" else key] * 3 for key in range(3)], dtype
    assert text.tolist() == [[b"0"] * 3, [b"1"] * 3, [b"2"] * 3]
    sizes = [3 * tf.as_dtype(dtype).size for dtype in DTYPES]
    ways = {"to-device": 3, "to-host": 3}
    gpu.assert_copies({f"{way} {size}": times * sizes.count(size) for way, times in ways.items() for size in sizes})


def test_an_item_is_copied_once_and_the_copy_is_timed(gpu):
    flags = ("--items", 300, "--capacity", 4, "--tensor", "float32:256")
    report = gpu.cli("stage", *flags, "--device", "gpu", "--emit-graph", "graph.pb")
    assert report["keys"] == list(range(300)) and 0 < report["copy_seconds"] < report["seconds"]
    gpu.assert_copies({"to-device 1024": 300})
    devices = [node(load("graph.pb"), name).device for name in ("item/value", "area/put", "area/pop")]
    assert devices == ["/device:CPU:0", "/device:GPU:0", "/device:GPU:0"]
    assert cli("stage", *flags)["copy_seconds"] is None


def test_strings_never_reach_the_gpu(gpu):
    report = gpu.cli("stage", "--items", 3, "--tensor", "string", "--device", "gpu")
    assert report.said("ran-on-cpu").startswith("info") and report["copy_seconds"] is None
    gpu.assert_copies({})


def test_stage_needs_no_spare_gpu_threads(gpu):
    workers = ("--items", 1001, "--capacity", 1, "--producers", 4, "--consumers", 4)
    assert gpu.cli("stage", *workers, "--device", "gpu", TF_GPU_THREAD_MODE="gpu_private")["unstaged"] == 1001


def test_a_script(gpu):
    script = write("script", "put 2 [3,4]\nput 1 [1,2]\npeek 2\npop\nget 2\n")
    report = gpu.cli("stage", "--script", script, "--tensor", "float32:2", "--device", "gpu")
    assert [step["values"] for step in report["steps"][2:]] == [[[3, 4]], [[1, 2]], [[3, 4]]]
    assert report["device"] == GPU + "0"
    gpu.assert_copies({"to-device 8": 2, "to-host 8": 3})


def test_records(gpu):
    gpu.cli("stage", *RECORDS, "--device", "gpu", "-o", "out.npz")
    rows = np.fromfile(SHAPES, np.uint8).reshape(-1, 17)
    assert np.array_equal(np.load("out.npz")["image"].reshape(-1, 16), rows[:, 1:])
    gpu.assert_copies({"to-device 170": 6, "to-host 170": 6})


def test_a_model_takes_its_items_on_the_gpu(gpu):
    report = gpu.cli("stage", *RECORDS, *MODEL, "--device", "gpu", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [0, 1, 2] * 20
    assert report["device"] == GPU + "0" and report["copy_seconds"] > 0
    inward = {"to-device 170": 6, "to-device 192": 1, "to-device 4": 1}  # the batches, the weights and the scale
    gpu.assert_copies({**inward, "to-host 80": 6})
    gpu.cli("stage", *RECORDS, *MODEL, "--device", "gpu")
    gpu.assert_copies({**inward, "to-host 80": 6})


def test_a_model_runs_though_nothing_is_saved(gpu):
    with graph_file():
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        tf.strings.to_number(tf.as_string(x) + " is no number", name="y")
    report = gpu.cli("stage", "--graph", "model.pb", "--feed", "x=record", "--device", "gpu", status=4)
    assert "is no number" in report.said("run-failed")


def test_read_records(gpu):
    report = gpu.cli("read-records", SHAPES, "--record-bytes", 17, "--device", "gpu", "-o", "out.bin")
    assert report["device"] == GPU + "0" and Path("out.bin").read_bytes() == SHAPES.read_bytes()
    gpu.assert_copies({"to-device 1020": 1, "to-host 1020": 1})


def test_an_area_on_the_second_gpu(two_gpus):
    report = two_gpus.cli("stage", "--items", 3, "--device", "gpu:1", "--tensor", "int64", "-o", "out.npy")
    assert report["device"] == GPU + "1" and np.load("out.npy").tolist() == [0, 1, 2]


def slow_batch():
    """So that other ops are blocked before it comes."""
    with tf.device("/cpu:0"):
        batches = tf.data.Dataset.range(8).batch(4, drop_remainder=True).apply(sleep(200_000))
        return tf.cast(tf.compat.v1.data.make_one_shot_iterator(batches).get_next(), tf.float32)


def area_on_gpu(name):
    with tf.device("/gpu:0"):
        return StagingArea([tf.float32], [[4]], capacity=1, shared_name=name)


def test_a_graphs_own_pipeline(gpu):
    with graph_file():
        batch = slow_batch()
        for name in "abcd":
            area = area_on_gpu(name)
            area.put([batch], name=f"put_{name}")
            (batch,) = area.get(name=f"get_{name}")
        tf.reduce_sum(batch, name="loss")
    report = gpu.cli("pipeline", "model.pb", "--device", "gpu", "-o", "out.npy", TF_GPU_THREAD_MODE="gpu_private")
    assert report["ended"] == "end-of-data" and np.load("out.npy").tolist() == list(range(8))
    assert {"a", "b", "c", "d"} <= {each["name"] for each in report["buffers"]}
    gpu.assert_copies({"to-device 16": 2, "to-host 16": 2})


def test_a_reader_stays_with_its_queue_of_files(gpu):
    """TensorFlow pins that queue to the CPU, and not the reader."""
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        _, record = v1.FixedLengthRecordReader(17).read(v1.train.string_input_producer([str(SHAPES)]))
        label = tf.cast(tf.io.decode_raw(record, tf.uint8)[0], tf.float32)
        tf.reduce_sum(v1.train.batch([label], 3), name="loss")
        v1.train.export_meta_graph("model.meta")
    gpu.cli("pipeline", "model.meta", "--step", "loss", "--steps", 2, "--device", "gpu", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [0 + 1 + 2] * 2


@pytest.mark.parametrize("mode", ["gpu_private", "gpu_shared"])
def test_run_frees_puts_that_outnumber_the_gpus_threads(gpu, mode):
    with graph_file():
        areas = [area_on_gpu(name) for name in "abcd"]
        tf.group([area.put([tf.ones([4])]) for area in areas], name="puts")
        with tf.control_dependencies([slow_batch()]):
            tf.add_n([area.get()[0] for area in areas], name="y")
    flags = ("--init", "puts", "--fetch", "y", "--fetch", "puts", "--device", "gpu")
    assert gpu.cli("run", "model.pb", *flags, TF_GPU_THREAD_MODE=mode)["outputs"][0]["values"] == [4] * 4


def test_a_deadlock_on_the_gpu_is_explained(gpu):
    with graph_file():
        tf.group([area_on_gpu(name).put([tf.ones([4])]) for name in "abcd"], name="puts")
    flags = ("--init", "puts", "--fetch", "puts", "--device", "gpu")
    report = gpu.cli("run", "model.pb", *flags, status=5, TF_GPU_THREAD_MODE="gpu_private")
    assert "1 of 1" in report.said("deadlock") and len(report["blocked"]) == 4


def test_the_headline_on_a_gpu(gpu):
    write("r.bin", np.random.default_rng(0).bytes(3073 * 100))
    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.compat.v1.placeholder(tf.float32, [None, 24, 24, 3], "images"), "y")
    flags = [
        *("--records", "r.bin", "--preset", "cifar10", "--epochs", 2, "--shuffle", 10000, "--batch-size", 8),
        *("--map", "random-crop:24x24", "--map", "flip", "--map", "standardize", "--area", "host,capacity=4"),
        *("--graph", write("m.pb", graph.as_graph_def().SerializeToString()), "--feed", "images=record.image"),
    ]
    report = gpu.cli("stage", *flags, "--area", "near,capacity=2,device=gpu", "-o", "gpu.npy")
    cli("stage", *flags, "-o", "cpu.npy")
    assert report["device"].endswith("GPU:0") and report["copy_seconds"] > 0
    assert "copy to near" in [stage["name"] for stage in report["stages"]]
    assert (np.load("gpu.npy") == np.load("cpu.npy")).all()


def test_two_gpus_share_a_score(two_gpus):
    flags = ("eval", CLASSIFIER, SHAPES, *SHAPE_FIELDS, "--normalize", "0,-255", "--batch-size", 2)
    report = two_gpus.cli(*flags, "--device", "all")
    assert report["devices"] == [GPU + "0", GPU + "1"] and report["accuracy"] == cli(*flags)["accuracy"]
