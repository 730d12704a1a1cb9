"""For each finding code, the least that provokes it. A scenario runs tfctl in an empty folder, and gives its report."""

import os
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, ENV, GRAPHS, ROOT, SHAPES, TFCTL, TRAINED, UNIT_LENGTH, cli, parsed, spawn_json, write
from oracle import example_bytes, graph_file, needs_dataset_times, save_module, save_slices, v1
from PIL import Image

#: Their scenarios are in staging/cluster_cases.py.
NEED_A_SERVER = ("area-in-use", "default-attrs", "no-server", "nothing-seen", "server-stuck")
#: The tests in gpu/ provoke these.
NEED_A_GPU = ("ran-on-cpu",)

FLOAT, INT = "attr { key: 'T' value { type: DT_FLOAT } }", "attr { key: 'T' value { type: DT_INT32 } }"
X = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
BADLY_FROZEN = GRAPHS / "badly_frozen.pbtxt"
ANY_EXIT = tuple(range(256))


def tfctl(*args):
    return cli(*args, status=ANY_EXIT)


def in_a_process(*args, **options):
    return spawn_json(*args, status=ANY_EXIT, **options)


def put_and_get():
    tf.raw_ops.Stage(values=[tf.ones([])], shared_name="area", name="put")
    return tf.raw_ops.Unstage(dtypes=[tf.float32], shared_name="area", name="get")[0]


def iterate(dataset):
    return v1.data.make_one_shot_iterator(dataset).get_next()


def inspect_dataset(make):
    return tfctl("inspect", built(lambda: iterate(make(tf.data.Dataset.range(9)))))


def large_buffer():
    if needs_dataset_times.args[0]:
        pytest.skip(needs_dataset_times.kwargs["reason"])
    return tfctl("pipeline", built(lambda: iterate(tf.data.Dataset.range(10**12).cache())))


def untuned():
    options = tf.data.Options()
    options.autotune.enabled = False
    return iterate(tf.data.Dataset.range(3).with_options(options))


def import_text(text):
    return tfctl("import", write("g.pbtxt", text))


def import_node(fields):
    return import_text(f"{X} node {{ name: 'y' {fields} }}")


def built(build, name="model.pb"):
    """Save the graph in which `build` gives the tensor y."""
    with graph_file(name):
        tf.identity(build(), name="y")
    return name


def placeholder(name="x"):
    return v1.placeholder(tf.float32, [], name=name)


def untaken():
    return tf.raw_ops.Switch(data=1.0, pred=v1.placeholder(tf.bool, [], name="on"))[1]


def variable():
    return v1.Variable(1.0, name="v", use_resource=True)


def empty_list():
    """A variant tensor."""
    return tf.raw_ops.EmptyTensorList(element_shape=[1], max_num_elements=1, element_dtype=tf.float32)


def freeze(build):
    with graph_file():
        tf.identity(build(), name="y")
        tf.group(v1.global_variables_initializer(), name="start")
    return tfctl("convert", "model.pb", "--freeze", "--init", "start", "--outputs", "y", "-o", "out.pb")


def inspect_area(put, get, get_device=""):
    with graph_file():
        with tf.device("/cpu:0"):
            tf.raw_ops.Stage(values=[1.0], **put)
        with tf.device(get_device):
            tf.raw_ops.Unstage(dtypes=[tf.float32], **get)
    return tfctl("inspect", "model.pb")


def records(data, *flags):
    return tfctl("read-records", write("records", data), *flags)


def verify_slices(*specs):
    pieces = [("w", f"4 {start},{length}", np.ones(length, np.float32)) for start, length in specs]
    return tfctl("checkpoint", save_slices("sliced", pieces), "--verify")


def asset_whose_path_is_needed():
    module = tf.Module()
    module.lines = tf.saved_model.Asset(write("lines.txt", "one"))
    module.serve = tf.function(lambda: tf.strings.length(module.lines))
    return tfctl("convert", save_module(module, "saved"), "--freeze", "-o", "frozen")


def convert_model_with_state():
    class Model(tf.Module):
        def __init__(self):
            self.scale = tf.Variable(2, dtype=tf.int64)
            whole_line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
            words = tf.lookup.TextFileInitializer(write("words", "a\nb\n"), tf.string, whole_line, tf.int64, number)
            self.table = tf.lookup.StaticHashTable(words, -1)

        @tf.function
        def serve(self, word):
            return self.table.lookup(word) * self.scale

    folder = save_module(Model(), "saved", tf.TensorSpec([], tf.string))
    return tfctl("convert", folder, "--signature", "serving_default", "--freeze", "-o", "out.pb")


def model_without_its_variables():
    convert_model_with_state()
    os.remove("saved/variables/variables.data-00000-of-00001")
    return tfctl("inspect", "saved")


def count_mismatch():
    np.save("a.npy", np.zeros((3, 4), np.uint8))
    return records(Path("a.npy").read_bytes()[:-4])


def signalled(send, status):
    os.mkfifo("pipe")
    process = subprocess.Popen([*TFCTL, "import", "pipe", "--json"], stdout=subprocess.PIPE, env=ENV)
    with open("pipe", "wb"):  # this returns once tfctl is reading
        send(process)
        return parsed(process.communicate(timeout=100)[0], process.returncode, status)


def abort_the_worker(process):
    worker = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, check=True).stdout
    os.kill(int(worker), signal.SIGABRT)


def timeout():
    os.mkfifo("pipe")
    return in_a_process("import", "pipe", "--timeout", 0.1)


def no_allocator():
    """The same wheel, without the headers by which tfctl confirms the allocator's interface."""
    wheel = Path(tf.__file__).parent
    Path("site/tensorflow").mkdir(parents=True)
    for entry in wheel.iterdir():
        if entry.name != "include":
            Path("site/tensorflow", entry.name).symlink_to(entry)
    search_path = os.pathsep.join([os.path.abspath("site"), *sys.path])
    return in_a_process("alloc", "--size", 1, env={**ENV, "PYTHONPATH": search_path})


def no_tensorflow():
    program = "import sys; sys.modules['tensorflow'] = None; from tfctl.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "devices", "--json"], capture_output=True, env=ENV)
    return parsed(done.stdout, done.returncode, 6)


def not_exported():
    tf.raw_ops.SaveV2(prefix="c", tensor_names=["n", "state"], shape_and_slices=["", ""], tensors=[1.0, empty_list()])
    return tfctl("checkpoint", "c", "-o", "all.npz")


def averaged_weights():
    save_slices("ckpt", [("v", "", 1.0), ("v/ExponentialMovingAverage", "", 2.0)])
    return tfctl("convert", built(variable), "--checkpoint", "ckpt", "--freeze", "--outputs", "y", "-o", "out.pb")


def other_checkpoint():
    shutil.copytree(TRAINED, "train")
    os.rename("train/model.meta", "train/model-900.meta")
    return tfctl("run", "train/model-900.meta", "--feed", "ids=[1]")


def side_effect():
    with graph_file(), tf.control_dependencies([tf.io.write_file("written.txt", "text")]):
        tf.constant(1, name="y")
    return tfctl("run", "model.pb", "--fetch", "y")


def unreadable():
    os.symlink("loop", "loop")
    return tfctl("import", "loop")


def unordered():
    model = built(lambda: v1.while_loop(lambda n: n < 3, lambda n: n + 1, [placeholder()]))
    return in_a_process("run", model, "--feed", "x=0", "--fetch", "y", "--memory")


def diff_run(a, b):
    return tfctl("diff", built(a, "a.pb"), built(b, "b.pb"), "--run", "--fetch", "y")


def no_common_output():
    with graph_file():
        tf.constant(1, name="p"), tf.constant(2, name="q")
    return tfctl("diff", CLASSIFIER, "model.pb", "--run")


def queue_input():
    return tfctl("inspect", built(lambda: tf.nn.softmax(tf.queue.FIFOQueue(1, [tf.float32], [[]]).dequeue_many(2))))


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


def without_signature():
    tf.saved_model.save(tf.Module(), "unsigned")
    return tfctl("run", "unsigned")


def bad_record():
    from PIL import Image

    Image.new("RGB", (4, 4)).save("small.png")
    with tf.io.TFRecordWriter("pictures.tfrecord") as writer:
        writer.write(Path("small.png").read_bytes())
    return tfctl("stage", "--records", "pictures.tfrecord", "--map", "crop:8x8")


def private_queue():
    with graph_file():
        tf.raw_ops.FIFOQueueV2(component_types=[tf.float32])
    return tfctl("watch", "never contacted", "--graph", "model.pb")


def parse_size():
    features = {"size": tf.io.FixedLenFeature([], tf.float32)}
    return tf.io.parse_example(v1.placeholder(tf.string, [None], "x"), features)["size"]


def fed_a_picture():
    Image.new("L", (4, 4)).save("grey.png")
    return tfctl("run", CLASSIFIER, "--feed", "x=@grey.png")


def lists_of_two_lengths():
    with tf.io.TFRecordWriter("lists.tfrecord") as writer:
        for values in ([1], [1, 2]):
            writer.write(example_bytes(n={"int64_list": {"value": values}}))
    return "lists.tfrecord"


SCENARIOS = {
    # Usage, files and the process
    "usage": lambda: tfctl("import"),
    "unknown-name": lambda: tfctl("run", CLASSIFIER, "--fetch", "absent"),
    "missing-feed": lambda: tfctl("run", CLASSIFIER),
    "incomplete": model_without_its_variables,
    "not-found": lambda: tfctl("import", "absent.pb"),
    "unreadable": unreadable,
    "unwritable": lambda: tfctl("import", CLASSIFIER, "-o", write("file", "") + "/out.pb"),
    "empty-file": lambda: import_text(""),
    "lfs-pointer": lambda: import_text(LFS_POINTER),
    "truncated": lambda: records(zlib.compress(bytes(range(256)))[:-9], "--record-bytes", 4, "--encoding", "zlib"),
    "corrupt": lambda: records(zlib.compress(bytes(8))[:-4] + b"oops", "--record-bytes", 4, "--encoding", "zlib"),
    "wrong-format": lambda: tfctl("import", SHAPES),
    "parse-error": lambda: import_text("node { name: 'x' op: 'NoOp' colour: 1 }"),
    "too-large": lambda: tfctl("stage", "--tensor", "uint8:3000000000"),
    "timeout": timeout,
    "interrupted": lambda: signalled(subprocess.Popen.terminate, 143),
    "crash": lambda: signalled(abort_the_worker, 70),
    "out-of-memory": lambda: in_a_process("alloc", "--size", "2MiB", "--limit", "1MiB", "--no-retry-on-failure"),
    "no-device": lambda: tfctl("stage", "--device", "gpu:99"),
    "no-tensorflow": no_tensorflow,
    "no-allocator": no_allocator,
    # Importing
    "missing-key": lambda: tfctl("import", CLASSIFIER, "-m", "absent=new"),
    "unused-key": lambda: tfctl("import", write("g.pbtxt", X), "-m", "x=new"),
    "dead-branch": lambda: tfctl("import", built(untaken), "--set", "on=false", "-t", "y"),
    "named-like-value": lambda: tfctl("import", CLASSIFIER, "-m", "x=1.0"),
    "name-clash": lambda: tfctl("import", CLASSIFIER, "--into", CLASSIFIER),
    "shape-mismatch": lambda: tfctl("run", CLASSIFIER, "--feed", "x=[1]"),
    "dtype-mismatch": lambda: import_node(f"op: 'Identity' input: 'x' {INT}"),
    "unknown-op": lambda: import_node("op: 'NoSuchOp'"),
    "dangling-input": lambda: import_node("op: 'NoOp' input: '^absent'"),
    "duplicate-name": lambda: import_text(X + X),
    "invalid-name": lambda: import_text("node { name: 'a b' op: 'NoOp' }"),
    "cycle": lambda: import_node(f"op: 'Identity' input: 'y' {FLOAT}"),
    "missing-attr": lambda: import_node("op: 'Identity' input: 'x'"),
    "input-count": lambda: import_node(f"op: 'Add' input: 'x' {FLOAT}"),
    "import-rejected": lambda: import_node("op: 'Softmax' input: 'x' attr { key: 'T' value { s: 'text' } }"),
    "version": lambda: import_text(X + "versions { min_consumer: 1000000 }"),
    "ref-mismatch": lambda: tfctl("import", BADLY_FROZEN),
    "stale-colocation": lambda: tfctl("import", BADLY_FROZEN),
    "unknown-attr": lambda: import_node("op: 'NoOp' attr { key: 'shiny' value { b: true } }"),
    "device-pin": lambda: import_node("op: 'NoOp' device: '/device:GPU:99'"),
    "python-op": lambda: tfctl("import", built(lambda: v1.py_func(abs, [placeholder()], tf.float32))),
    "denied-op": lambda: tfctl("inspect", CLASSIFIER, "--deny-op", "Softmax"),
    "queue-input": queue_input,
    # Running, freezing and comparing
    "run-failed": lambda: tfctl("run", TRAINED / "model.meta", "--feed", "ids=[99]"),
    "no-signature": without_signature,
    "uninitialized": lambda: tfctl("run", built(variable), "--fetch", "y"),
    "unordered": unordered,
    "side-effect": side_effect,
    "feature-mismatch": lambda: tfctl("run", built(parse_size), "--feed", "x={}"),
    "picture-fitted": fed_a_picture,
    "non-finite": lambda: tfctl("run", UNIT_LENGTH, "--feed", "x=zeros"),
    "variable-write": lambda: freeze(lambda: variable().assign_add(1.0)),
    "mutable-table": lambda: freeze(lambda: tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0).lookup(1)),
    "not-freezable": lambda: freeze(lambda: v1.Variable(empty_list(), use_resource=True)),
    "not-frozen": lambda: tfctl("convert", TRAINED / "model.meta", "-o", "out.pb"),
    "table-init": convert_model_with_state,
    "assets": asset_whose_path_is_needed,
    "different": lambda: diff_run(lambda: 1, lambda: 2),
    "weak-evidence": lambda: tfctl("diff", UNIT_LENGTH, UNIT_LENGTH, "--run", "--feed", "x=zeros"),
    "random-op": lambda: diff_run(lambda: tf.random.normal([9]), lambda: tf.random.normal([9])),
    "no-common-output": no_common_output,
    "paired-output": lambda: tfctl("diff", CLASSIFIER, built(placeholder), "--run"),
    "unpaired-input": lambda: diff_run(placeholder, lambda: placeholder() + placeholder("more")),
    # Staging
    "deadlock": lambda: tfctl("stage", "--capacity", 1, "--fill-first"),
    "duplicate-key": lambda: tfctl("stage", "--keys", "1,1"),
    "item-too-large": lambda: tfctl("stage", "--memory-limit", 3),
    "memory-limit-miscount": lambda: tfctl("stage", "--memory-limit", 99, "--tensor", "int8", "--tensor", "int8"),
    "unbounded-area": lambda: tfctl("stage", "--tensor", "uint8:50000", "--keys", "descending", "--take", "in-order"),
    "bad-record": bad_record,
    "private-queue": private_queue,
    "producer-race": lambda: tfctl("stage", "--capacity", 200, "--producers", 2, "--take", "in-order", "--race"),
    "unshared-area": lambda: inspect_area({}, {}),
    "split-area": lambda: inspect_area({"shared_name": "a"}, {"shared_name": "a"}, "/cpu:1"),
    "conflicting-attrs": lambda: inspect_area({"shared_name": "a"}, {"shared_name": "a", "capacity": 2}),
    # A graph's own pipeline
    "no-overlap": lambda: tfctl("pipeline", built(put_and_get), "--step", "put", "--step", "get"),
    "unused-feed": lambda: tfctl("run", CLASSIFIER, "--feed", "x=ones", "--feed", "probs=ones", "--fetch", "logits"),
    "chosen-pipeline": lambda: tfctl("pipeline", GRAPHS / "two_pipelines.pbtxt", "--files", SHAPES),
    "split-leak": lambda: inspect_dataset(lambda numbers: numbers.shuffle(9).skip(2)),
    "frozen-cache": lambda: inspect_dataset(lambda numbers: numbers.shuffle(9).cache()),
    "endless-cache": lambda: inspect_dataset(lambda numbers: numbers.repeat().cache()),
    "unseeded-shard": lambda: inspect_dataset(lambda numbers: numbers.shuffle(9).shard(2, 0)),
    "large-buffer": large_buffer,
    "overlap": lambda: tfctl("read-records", write("t.csv", "a\n1"), "--against", "t.csv"),
    "schema-drift": lambda: tfctl("read-records", write("t.csv", "a\n1"), write("u.csv", "b\n1")),
    "class-order": lambda: tfctl("read-records", write("t.csv", "label\n" + "0\n" * 4 + "1\n" * 4), "--verify"),
    "keras-export": lambda: tfctl("import", shutil.copy(ROOT / "examples/inherited/shapes.h5", "m.h5")),
    "training-mode": lambda: tfctl("inspect", built(lambda: tf.nn.dropout(v1.placeholder(tf.float32, [2], "x"), 0.5))),
    "no-data": lambda: tfctl("pipeline", built(lambda: iterate(tf.data.Dataset.range(0)))),
    "not-measured": lambda: tfctl("pipeline", built(untuned)),
    # Records and checkpoints
    "partial-record": lambda: records(bytes(5), "--record-bytes", 4),
    "header-too-large": lambda: records(bytes(5), "--record-bytes", 4, "--header-bytes", 6),
    "count-mismatch": count_mismatch,
    "trailing-data": lambda: records(zlib.compress(bytes(8)) + b"more", "--record-bytes", 4, "--encoding", "zlib"),
    "stored-as-bytes": lambda: records(bytes(8), "--field", "z:complex64", "-o", "out.tfrecord"),
    "padded": lambda: tfctl("read-records", lists_of_two_lengths(), "-o", "out.npz"),
    "period-mismatch": lambda: tfctl("read-records", SHAPES, "--record-bytes", 20),
    "slice-gap": lambda: verify_slices((0, 1), (2, 2)),
    "slice-overlap": lambda: verify_slices((0, 3), (2, 2)),
    "not-exported": not_exported,
    "other-checkpoint": other_checkpoint,
    "averaged-weights": averaged_weights,
}
